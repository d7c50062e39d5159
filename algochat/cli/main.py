"""The entry point. It imports next to nothing until it knows that there is a command to run."""

import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

from algochat.cli.help import page

_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. Without `arguments`, it is the whole process."""
    if arguments is not None:
        return _dispatch(list(arguments))
    # Most of a command's time goes on imports, whose objects are never garbage. So collecting
    # starts only once a command has run for a while.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    gc.disable()
    # Pydantic's plugins are slow to find, and would see all that is validated, even key files.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    try:
        return _dispatch(sys.argv[1:])
    finally:
        gc.freeze()


def _dispatch(tokens: list[str]) -> int:
    if tokens[:1] == ["help"]:
        tokens = [*tokens[1:], "--help"]
    if tokens in ([], ["--help"], ["-h"]):
        with suppress(BrokenPipeError):
            print(page())
        return 0
    from algochat.cli.command import execute

    return execute(tokens)
