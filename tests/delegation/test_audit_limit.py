"""`audit` checks its limit as the other lists do."""

import pytest

from algochat import BadInput
from tests.support import raises


@pytest.mark.parametrize("limit", [0, -1, 1.5, "2"])
async def test_a_limit_is_a_whole_number_from_one(alice, limit):
    with raises(BadInput, "bad_limit"):
        alice.audit(limit)
