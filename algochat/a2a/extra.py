"""Says how to install the `a2a` extra. This imports none of it."""

from importlib.util import find_spec

from algochat.errors import BadInput


def require_a2a(*more: str) -> None:
    """Raises BadInput unless the SDK is installed, and any `more` of the extra's packages."""
    if not all(map(find_spec, ("a2a", *more))):
        fix = 'Install the extra: pip install ".[a2a]" in a clone of the project'
        raise BadInput("no_a2a", "A2A needs a2a-sdk, which is not installed", fix)
