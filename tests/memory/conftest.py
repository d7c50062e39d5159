from itertools import count

import pytest

from algochat import Identity


@pytest.fixture
def restore(start, tmp_path):
    """Starts an agent from its 25 words, in an empty home."""
    homes = (tmp_path / f"home{n}" for n in count())
    return lambda agent, **options: start(
        agent.name,
        identity=Identity.from_mnemonic(agent.identity.mnemonic()),
        home=next(homes),
        **options,
    )
