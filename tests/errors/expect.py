from contextlib import contextmanager

import pytest


@contextmanager
def raises(cls, code):
    """As `pytest.raises`, for an error with this code."""
    with pytest.raises(cls) as caught:
        yield caught
    assert caught.value.code == code
