"""The localnet's own speed, which is the floor under every other figure."""

import asyncio
import base64
import multiprocessing
import os
import random
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from multiprocessing.connection import Connection

import aiohttp
import msgpack
from algosdk.encoding import checksum, encode_address
from nacl.signing import SigningKey

from bench.harness import ALGOCHAT, Finding, LeftOut, Row, cpu_micros, stopwatch
from bench.networks import Setup
from localnet import Localnet

_GROUP = 16
_PAGE = 1000
_SHORT_CHAIN = 5000


async def measure(setup: Setup) -> AsyncIterator[Finding]:
    if setup.given:
        yield LeftOut("All of this topic", "it measures our own localnet")
        return
    repeats = 3 if setup.quick else 7
    for row in await _readiness(repeats):
        yield row
    for note_bytes, lasting in ((256, False), (256, True), (4096, False)):
        yield await _submission(note_bytes, lasting, repeats)
    for row in await _growth(50_000 if setup.quick else 500_000, repeats):
        yield row


async def _readiness(repeats: int) -> list[Row]:
    async def command(*arguments: str) -> None:
        process = await asyncio.create_subprocess_exec(
            ALGOCHAT, "localnet", *arguments, stdout=asyncio.subprocess.DEVNULL
        )
        assert await process.wait() == 0

    embedded: list[float] = []
    service: list[float] = []
    for _ in range(repeats):
        with stopwatch(embedded):
            async with Localnet() as net:
                await net.fund(encode_address(os.urandom(32)), 10**6)
        with tempfile.TemporaryDirectory() as directory:
            try:
                with stopwatch(service):
                    await command("start", "--ports=0,0,0", f"--dir={directory}")
            finally:
                await command("stop", f"--dir={directory}")
    second = [1.0] * repeats
    return [
        Row("`Localnet()`: start, fund and stop", "s", embedded, "a second", second, at_most=1),
        Row("`algochat localnet start`", "s", service, "a second", second, at_most=1),
    ]


async def _submission(note_bytes: int, lasting: bool, repeats: int) -> Row:
    key = SigningKey.generate()
    signed = key.sign(os.urandom(note_bytes + 200))  # as long as what a transaction's covers
    ours, theirs = [], []
    async with _node(lasting) as node:
        await node.grow(_SHORT_CHAIN // 5, note_bytes)
        for _ in range(repeats):
            bodies = list(node.groups(100, note_bytes))
            start = await node.cpu_seconds()
            for body in bodies:
                await node.post(body)
            ours.append((await node.cpu_seconds() - start) / (len(bodies) * _GROUP) * 1e6)
            theirs.append(cpu_micros(lambda: key.verify_key.verify(signed), 1000))
    chain = "kept in a directory" if lasting else "temporary"
    work = f"CPU for a transaction in a full group ({note_bytes:,} B note, {chain})"
    return Row(work, "µs", ours, "an Ed25519 verification", theirs, at_most=3)


async def _growth(long_chain: int, repeats: int) -> list[Row]:
    async with _node() as short, _node() as long:
        await short.grow(_SHORT_CHAIN)
        # Until the oldest transactions have left their validity window, the node must hold them.
        await long.grow(warm := 1250 * _GROUP, of=long_chain)
        early = await long.resident_megabytes()
        await long.grow(long_chain - warm, of=long_chain)
        late = await long.resident_megabytes()
        pages = [(await long.page_millis(), await short.page_millis()) for _ in range(repeats)]
    at = f"at {long_chain:,} transactions"
    ours, theirs = zip(*pages, strict=True)
    page = f"CPU for an indexer page of {_PAGE:,} for one address, {at}"
    return [
        Row(page, "ms", ours, f"at {_SHORT_CHAIN:,}", theirs, at_most=1.3),
        Row(f"Memory {at}", "MB", [late], f"at {warm:,}", [early], at_most=1.1),
    ]


class _Node:
    """A localnet in another process, and a sender who writes to many addresses."""

    def __init__(self, pipe: Connection, http: aiohttp.ClientSession, key: SigningKey) -> None:
        self._pipe, self._http, self._key = pipe, http, key
        self._algod, self._indexer = pipe.recv()
        self._round = 1
        self._random = random.Random(0)
        self._crowd = [os.urandom(32) for _ in range(500)]
        self._watched = os.urandom(32)
        self._genesis_hash = b""

    async def connect(self) -> None:
        async with self._http.get(f"{self._algod}/v2/transactions/params") as response:
            self._genesis_hash = base64.b64decode((await response.json())["genesis-hash"])

    async def grow(self, transactions: int, note_bytes: int = 256, *, of: int = 0) -> None:
        """The watched address gets about 1.5 pages, spread over a whole chain `of` so many."""
        share = 1.5 * _PAGE / (of or transactions)
        for body in self.groups(transactions // _GROUP, note_bytes, share):
            await self.post(body)

    def groups(self, count: int, note_bytes: int, watched_share: float = 0) -> Iterator[bytes]:
        for _ in range(count):
            watched = self._random.random() < watched_share
            shared = {
                "fee": 1400,
                "fv": self._round,
                "gen": "dockernet-v1",
                "gh": self._genesis_hash,
                "lv": self._round + 1000,
                "rcv": self._watched if watched else self._random.choice(self._crowd),
                "snd": bytes(self._key.verify_key),
                "type": "pay",
            }
            self._round += 1
            txns = [shared | {"note": os.urandom(note_bytes)} for _ in range(_GROUP)]
            ids = [checksum(b"TX" + _pack(txn)) for txn in txns]
            group = checksum(b"TG" + _pack({"txlist": ids}))
            yield b"".join(self._sign(txn | {"grp": group}) for txn in txns)

    async def post(self, body: bytes) -> None:
        async with self._http.post(f"{self._algod}/v2/transactions", data=body) as response:
            await response.read()

    async def page_millis(self) -> float:
        start = await self.cpu_seconds()
        query = {"address": encode_address(self._watched), "limit": str(_PAGE)}
        for _ in range(5):
            async with self._http.get(f"{self._indexer}/v2/transactions", params=query) as response:
                assert len((await response.json())["transactions"]) == _PAGE
        return (await self.cpu_seconds() - start) / 5 * 1e3

    async def cpu_seconds(self) -> float:
        return await self._read(time.process_time)

    async def resident_megabytes(self) -> float:
        return await self._read(_resident_megabytes)

    async def _read(self, gauge: Callable[[], float]) -> float:
        self._pipe.send(gauge)
        return await asyncio.to_thread(self._pipe.recv)

    def _sign(self, txn: dict[str, object]) -> bytes:
        signature = self._key.sign(b"TX" + _pack(txn)).signature
        return msgpack.packb({"sig": signature, "txn": dict(sorted(txn.items()))})


def _pack(fields: dict[str, object]) -> bytes:
    return msgpack.packb(dict(sorted(fields.items())))


@asynccontextmanager
async def _node(lasting: bool = False) -> AsyncIterator[_Node]:
    key = SigningKey.generate()
    processes = multiprocessing.get_context("spawn")
    ours, theirs = processes.Pipe()
    with tempfile.TemporaryDirectory() as directory:
        details = (theirs, encode_address(bytes(key.verify_key)), directory if lasting else None)
        process = processes.Process(target=_serve, args=details, daemon=True)
        process.start()
        try:
            headers = {"Authorization": f"Bearer {'a' * 64}"}
            async with aiohttp.ClientSession(headers=headers, raise_for_status=True) as http:
                node = _Node(ours, http, key)
                await node.connect()
                yield node
        finally:
            ours.send(None)
            await asyncio.to_thread(process.join)


def _serve(pipe: Connection, rich: str, directory: str | None) -> None:
    async def main() -> None:
        async with Localnet(directory=directory) as net:
            await net.fund(rich, 10**13)
            pipe.send((net.algod_url, net.indexer_url))
            while gauge := await asyncio.to_thread(pipe.recv):
                pipe.send(gauge())

    asyncio.run(main())


def _resident_megabytes() -> float:
    """From `ps`, since the peak that the system keeps is inherited from the parent."""
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())])) / 1e3
