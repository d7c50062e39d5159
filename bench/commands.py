"""Whole commands: their start beside a Python that only imports libraries, and then their work."""

import json
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path

from bench.harness import ALGOCHAT, Row, prose
from bench.networks import Setup

Command = Sequence[str | Path]

_SIGN_OFF = Path(__file__).parents[1] / "examples/councils/sign-off.toml"
# The first page of help needs only to see whether other packages add commands.
HELP_NEEDS = "importlib.metadata"
SEND_NEEDS = ", ".join(
    (
        "aiohttp, asyncio, brotli, cyclopts, msgpack, msgspec, platformdirs, sqlite3",
        "nacl.pwhash, nacl.secret, nacl.signing",
        "cryptography.hazmat.primitives.hpke, cryptography.hazmat.primitives.kdf.hkdf",
        "cryptography.hazmat.primitives.asymmetric.mlkem",
        "cryptography.hazmat.primitives.asymmetric.x25519",
        "pydantic.fields, pydantic.main",
        # These two load with the first key and the first model.
        "cryptography.hazmat.backends.openssl.backend, pydantic.plugin._loader",
    )
)


async def measure(setup: Setup) -> AsyncIterator[Row]:
    times = 5 if setup.quick else 25
    with tempfile.TemporaryDirectory() as scratch:
        # Both sides have compiled modules, as an installed package does.
        settings = os.environ | {"PYTHONPYCACHEPREFIX": scratch, "PYTHONDONTWRITEBYTECODE": ""}
        for row in _compare("`algochat --help`", ["--help"], HELP_NEEDS, times, settings):
            yield row
        async with setup.network() as network:
            settings |= {"ALGOCHAT_NETWORK": network.as_text(), "ALGOCHAT_HOME": f"{scratch}/home"}
            for name in ("alice", "bob"):
                _cpu_millis([ALGOCHAT, "init", name], settings)
            send = ["send", "--as", "alice", "bob", "--", prose(200, seed=1)]
            for row in _compare("`algochat send`", send, SEND_NEEDS, times, settings):
                yield row
            for row in _features(Path(scratch), send, settings):
                yield row


def _features(scratch: Path, send: Command, settings: dict[str, str]) -> Iterator[Row]:
    """Each feature from the command line, beside a short `send`, which is nearly all start."""
    (large := scratch / "large").write_bytes(os.urandom(1 << 20))
    (text := scratch / "text").write_text(prose(100_000, seed=2))
    create = [ALGOCHAT, "room", "create", "bob", "--as", "alice", "--json"]
    room = json.loads(subprocess.check_output(create, env=settings))["id"]
    (diff := scratch / "diff").write_text("--- a/a.md\n+++ b/a.md\n@@ -0,0 +1 @@\n+Hello\n")
    council = ["council", "run", _SIGN_OFF, "--diff", diff, "--transcript", scratch / "run.json"]
    for work, arguments in {
        "`send` of 100 KB of prose": ["send", "bob", "--file", text],
        "`send` of a 1 MiB file": ["send", "bob", "--attach", large],
        "`room post`": ["room", "post", room, "Hello"],
        "`history` of all that": ["history"],
        "`memory set`": ["memory", "set", "key", "A lesson"],
        "`memory search`": ["memory", "search", "lesson"],
        "`grant issue`": ["grant", "issue", "bob", "edit:auth"],
        "`council run` with three local seats": council,
    }.items():
        pair = ([ALGOCHAT, *arguments, "--as", "alice"], [ALGOCHAT, *send])
        ours, short = zip(
            *([_cpu_millis(c, settings) for c in pair] for _ in range(3)), strict=True
        )
        yield Row(work, "ms of CPU", ours, "a short `send`", short)


def _compare(
    work: str, arguments: Command, libraries: str, times: int, settings: dict[str, str]
) -> Iterator[Row]:
    """Our process skips garbage collection while it starts, so a second floor does that too."""
    floors = (f"import {libraries}", f"import gc; gc.disable(); import {libraries}; gc.freeze()")
    commands = ([ALGOCHAT, *arguments], *([sys.executable, "-c", floor] for floor in floors))
    _, *samples = ([_cpu_millis(c, settings) for c in commands] for _ in range(times + 1))
    ours, plain, tuned = zip(*samples, strict=True)
    yield Row(work, "ms of CPU", ours, "importing its libraries", plain, at_most=1.3)
    yield Row(work, "ms of CPU", ours, "that, with no garbage collection", tuned, at_most=1.3)


def _cpu_millis(command: Command, settings: dict[str, str]) -> float:
    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = spent()
    subprocess.run(command, env=settings, stdout=subprocess.DEVNULL, check=True)
    return (spent() - before) * 1000
