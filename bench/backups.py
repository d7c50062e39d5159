"""The time and memory of `backup` and `restore`, as commands, at two sizes of home."""

import asyncio
import os
import sqlite3
import statistics
import sys
import time
from collections.abc import AsyncIterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from algochat import Agent, Identity
from bench.harness import ALGOCHAT, Remark, fresh, prose
from bench.networks import Setup

BURST = 2000
# A child's peak starts at its parent's, so a small process stands between us and the command.
_PEAK = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


async def measure(setup: Setup) -> AsyncIterator[Remark]:
    yield Remark("| Messages | Database | File | `backup` | `restore` |\n" + "| --- " * 5 + "|")
    with TemporaryDirectory() as folder:
        home, file, key = Path(folder, "old"), Path(folder, "backup"), Identity.generate()
        async with setup.network() as network, fresh(network) as writer:
            variables = {
                "ALGOCHAT_NETWORK": f"{network.algod_url},{network.indexer_url},{network.kmd_url}",
                "ALGOCHAT_TOKEN": network.token,
                "ALGOCHAT_MNEMONIC": key.mnemonic(),
            }
            async with Agent("agent", network=network, identity=key, home=home) as agent:
                agent.trust(writer.address)
                texts = (prose(200, seed) for seed in range(BURST))
                await asyncio.gather(*(writer.send(agent.address, text) for text in texts))
                await agent.idle()
            for count in (10_000,) if setup.quick else (10_000, 100_000):
                sizes = [multiply(home, count)]
                saves = [await run(variables, home, "backup", file, "--replace") for _ in range(3)]
                homes = (Path(folder, f"{count}-{number}") for number in range(3))
                restores = [await run(variables, new, "restore", file) for new in homes]
                cells = [f"{size / 1e6:.0f} MB" for size in (*sizes, os.stat(file).st_size)]  # noqa: PTH116
                yield Remark(
                    f"| {count:,} | {' | '.join([*cells, *map(cell, (saves, restores))])} |"
                )


def multiply(home: Path, count: int) -> int:
    """Copy the messages under new ids until there are so many. Returns the database's size."""
    [path] = home.glob("networks/*/*.db")
    with closing(sqlite3.connect(path)) as sql:
        names = [name for _, name, *_ in sql.execute("PRAGMA table_info(messages)")]
        new = {"id": "NULL", "txid": "hex(randomblob(26))", "writer": "randomblob(8)"}
        copy = (
            f"INSERT INTO messages SELECT {', '.join(new.get(n, n) for n in names)} FROM messages"
        )
        while missing := count - sql.execute("SELECT count(*) FROM messages").fetchone()[0]:
            sql.execute(f"{copy} LIMIT ?", [missing])
        sql.commit()
    return path.stat().st_size


async def run(variables: dict[str, str], home: Path, *words: str | Path) -> tuple[float, float]:
    """A command's seconds, and its peak memory in MB."""
    start = time.perf_counter()
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", _PEAK, ALGOCHAT, *words, "--home", home),
        stdout=asyncio.subprocess.PIPE,
        env=os.environ | variables,
    )
    peak, _ = await process.communicate()
    return time.perf_counter() - start, int(peak) / (1e6 if sys.platform == "darwin" else 1e3)


def cell(samples: list[tuple[float, float]]) -> str:
    seconds, megabytes = map(statistics.median, zip(*samples, strict=True))
    return f"{seconds:.1f} s, {megabytes:.0f} MB"
