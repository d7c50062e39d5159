"""What a message costs in fees, in CPU and in time."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from functools import partial
from itertools import cycle

from algosdk import encoding

from algochat import Agent, Identity, Network, RecoveryPhrase
from algochat.chain.settle import SignedGroup
from algochat.wire import channel, classic, hybrid, multipart
from algochat.wire.payload import Payload
from algochat.wire.payment import Genesis, Transfer, sign_group
from algochat.wire.sealed import Frame, Route, Seal
from bench.harness import Finding, LeftOut, Row, cpu_micros, fresh, prose, stopwatch
from bench.networks import NEEDS_INSTANT_BLOCKS, Setup
from bench.rivals import Plain, typescript

FEE_TARGETS = {"v42": 4, "v41": 2}  # for long prose, under each version of consensus


async def measure(setup: Setup) -> AsyncIterator[Finding]:
    versions = [setup.given.consensus] if setup.given else list(FEE_TARGETS)
    for consensus in versions:
        async with setup.network("--consensus", consensus) as net:
            async for row in fees(net, consensus, samples=1 if setup.has_timed_blocks else 15):
                yield row
    async with setup.network() as net:
        for row in cpu(net, 300 if setup.quick else 2000):
            yield row
        if setup.has_timed_blocks:
            yield LeftOut("Time for each confirmed message", NEEDS_INSTANT_BLOCKS)
        else:
            async for row in throughput(net, 500 if setup.quick else 5000):
                yield row
            async for row in secrecy(net, 200 if setup.quick else 2000):
                yield row
    for consensus in FEE_TARGETS:
        if consensus not in versions:
            yield LeftOut(f"Fees under {consensus}", f"this network has {versions[0]}")


async def fees(net: Network, consensus: str, samples: int) -> AsyncIterator[Row]:
    async with fresh(net) as alice, fresh(net) as bob:
        plain = partial(Plain(net, alice.identity).send, bob.identity)
        row = partial(Row, unit="µALGO", peer="plain")
        first = (await alice.send(bob.address, "Can you look at this?")).fee_microalgos
        texts = [prose(4096, seed) for seed in range(samples)]
        theirs = list(map(plain, texts))
        for how, compress in (("", False), (", compressed on request", True)):
            sent = [await alice.send(bob.address, text, compress=compress) for text in texts]
            work = f"Fees for 4 KB of prose, {consensus}{how}"
            ours = [receipt.fee_microalgos for receipt in sent]
            yield row(work, ours=ours, theirs=theirs, at_least=FEE_TARGETS.get(consensus))
        if consensus == "v42":
            short = (await alice.send(bob.address, "On it.")).fee_microalgos
            yield row("Fees for a short message", ours=[short], theirs=[plain("On it.")], at_most=1)
            yield row("Fees for first contact", ours=[first], theirs=[plain("Hi")], at_most=1.1)
            small, large = [await post_fee(alice, members) for members in (3, 300)]
            work = "Fees for a post to 300 members"
            yield Row(work, "µALGO", [large], "to 3", [small], at_most=1)


async def post_fee(owner: Agent, members: int) -> int:
    others = [Identity.generate().address for _ in range(members - 1)]
    room = await owner.create_room(others, invite=False)
    return (await room.post(prose(200, members))).fee_microalgos


def cpu(net: Network, times: int) -> list[Row]:
    """From text to the bytes that go to the node, for a payment on its own."""
    alice, bob = Identity.generate(), Identity.generate()
    plain, texts = Plain(net, alice), cycle([prose(200, seed) for seed in range(100)])
    params, genesis = (
        plain.algod.suggested_params(),
        Genesis("dockernet-v1", secrets.token_bytes(32)),
    )
    seal = Seal(channel.Header(bytes(channel.ID_BYTES)).encode(), secrets.token_bytes(32))
    _, session = hybrid.offer(alice, hybrid.Recipient(bob.classic_key, bob.kem_key))

    def pay(notes: list[bytes]) -> None:
        transfers = [Transfer(bob.address, note, 1000) for note in notes]
        SignedGroup.of(sign_group(alice, transfers, genesis, 1))

    def in_a_channel() -> None:
        frame = Frame(bytes(8), 0, 0, Payload.of(next(texts)).encode())
        pay(seal.seal(Route(genesis.hash, alice.address, bob.address), frame, 4096))

    def in_an_envelope() -> None:
        text = classic.encode_text(classic.Text(next(texts)))
        pay([classic.seal(text, alice, bob.classic_key).encode()])

    def in_a_session() -> None:
        plaintexts = multipart.split(classic.Text(next(texts)), 4096 - hybrid.OVERHEAD_BYTES)
        pay([hybrid.seal(session, plaintext) for plaintext in plaintexts])

    def plainly() -> None:
        encoding.msgpack_encode(plain.sign(bob, next(texts).encode(), params))

    works = (in_a_channel, in_an_envelope, in_a_session, plainly)
    sealed, envelope, in_session, theirs = zip(
        *([cpu_micros(w, times) for w in works] for _ in range(5)), strict=True
    )
    return [
        Row("CPU to seal and sign 200 bytes, channel", "µs", sealed, "plain", theirs, at_least=5),
        Row("CPU to seal and sign 200 bytes, classic", "µs", envelope, "plain", theirs, at_least=2),
        Row(
            "CPU to seal and sign 200 bytes, hybrid",
            "µs",
            in_session,
            "channel",
            sealed,
            at_most=1.5,
        ),
    ]


async def throughput(net: Network, count: int) -> AsyncIterator[Row]:
    """The peers send a fifth as many: they cost the same for each, however many are queued."""
    queued, single, plain, ts = (list[float]() for _ in range(4))
    for run in range(3):
        texts = [prose(200, run * count + n) for n in range(count)]
        few = texts[: count // 5]
        async with fresh(net) as bob:
            pass
        async with fresh(net) as alice:
            await alice.send(bob.address, "Opens the channel")
            with stopwatch(queued, count * 1e-6):
                await asyncio.gather(*(alice.send(bob.address, text) for text in texts))
            await alice.idle()
            with stopwatch(single, len(few) * 1e-6):
                for text in few:
                    await alice.send(bob.address, text)
        client = Plain(net, alice.identity)
        with stopwatch(plain, len(few) * 1e-6):
            for text in few:
                client.send(bob.identity, text)
        ts.append(await typescript(net, alice.identity, bob.identity, texts=few) / len(few) * 1e6)
    work = f"Time for each confirmed message, {count:,} queued"
    yield Row(work, "µs", queued, "plain", plain, at_least=5)
    yield Row(work, "µs", queued, "ts-algochat", ts, at_least=5)
    yield Row("The same, one at a time", "µs", single, "plain", plain)


async def secrecy(net: Network, count: int) -> AsyncIterator[Row]:
    """What protection adds to all of a sender's work, from the call until it has read back."""
    queued, single = ({True: list[float](), False: list[float]()} for _ in range(2))
    for run, is_protected in enumerate([True, False] * 7):
        texts = [prose(200, run * count + n) for n in range(count)]
        keys = [
            RecoveryPhrase.generate().identity() if is_protected else Identity.generate()
            for _ in "ab"
        ]
        async with Agent("bob", network=net, identity=keys[0]) as bob:
            pass
        async with Agent("alice", network=net, identity=keys[1]) as alice:
            await alice.send(bob.address, "Opens the channel")
            for samples, batches in ((queued, [texts]), (single, [[t] for t in texts[::20]])):
                began = time.process_time()
                for batch in batches:
                    await asyncio.gather(*(alice.send(bob.address, text) for text in batch))
                await alice.idle()
                seconds = time.process_time() - began
                samples[is_protected].append(seconds * 1e6 / sum(map(len, batches)))
    work = f"CPU for each forward-secret message, {count:,} queued"
    yield Row(work, "µs", queued[True], "unprotected", queued[False], at_most=1.1)
    yield Row("The same, one at a time", "µs", single[True], "unprotected", single[False])
