"""The ledger and the archive without HTTP, where time and chain length are ours to choose."""

import sqlite3
import tracemalloc
from contextlib import closing
from dataclasses import replace

import msgpack
import pytest

from localnet.archive import Archive, Search
from localnet.ledger import CONSENSUS, Block, Genesis, Ledger, Refusal, decode_group, verify_group


@pytest.fixture
def rich(new_wallet):
    return new_wallet()


@pytest.fixture
def connections(monkeypatch):
    """The SQLite connections that have been opened during the test."""
    opened, connect = [], sqlite3.connect

    def record(*arguments, **options):
        opened.append(connect(*arguments, **options))
        return opened[-1]

    monkeypatch.setattr(sqlite3, "connect", record)
    return opened


@pytest.fixture
def archive(tmp_path, connections):
    with closing(Archive(tmp_path / "chain.sqlite", durable=False)) as archive:
        yield archive


@pytest.fixture
def ledger(rich, archive, monkeypatch):
    """Its pool holds four transactions, and its blocks 2,000 bytes."""
    monkeypatch.setattr("localnet.ledger.pool.POOL_SIZE", 4)
    genesis = Genesis(
        id="test-v1",
        hash=b"G" * 32,
        timestamp=1000,
        consensus=replace(CONSENSUS["v42"], max_block_bytes=2000),
        dispenser=rich.raw,
        dispenser_microalgos=10**12,
    )
    archive.append(first := Block.first(genesis, archive.state()))
    return Ledger(genesis, first.header, archive.state())


@pytest.fixture
def submit(ledger, rich, wire):
    def submit(**fields):
        landing = ledger.round + 1
        txn = {"type": "pay", "snd": rich.raw, "rcv": rich.raw, "fee": 1000, "gh": b"G" * 32}
        body = msgpack.packb(wire.sign(txn | {"fv": landing, "lv": landing + 5} | fields, rich))
        return ledger.submit(verify_group(decode_group(body, ledger.consensus), ledger.consensus))

    return submit


@pytest.fixture
def advance(ledger, archive):
    def advance():
        block = ledger.propose(timestamp=1000, seed=b"S" * 32)
        archive.append(block)
        ledger.commit(block)
        return block

    return advance


def test_what_overflows_a_block_waits_for_the_next_or_is_refused(submit, advance, archive):
    payee = b"P" * 32
    assert [submit(rcv=payee, amt=n * 10**6, note=b"x" * 1000) for n in (1, 2)] == [1, 2]
    with pytest.raises(Refusal, match="txn dead: round 3 outside of 1--2"):
        submit(note=b"x" * 1000, lv=2)
    advance()
    assert archive.state().account(payee).microalgos == 1_000_000
    assert submit(rcv=payee, amt=5) == 2
    advance()
    assert archive.state().account(payee).microalgos == 3_000_005


def test_a_full_pool_refuses_until_the_next_block(submit, advance):
    for amount in range(4):
        submit(amt=amount)
    with pytest.raises(Refusal, match="pool has reached capacity"):
        submit(amt=4)
    assert len(advance().entries) == 4
    submit(amt=4)
    assert len(advance().entries) == 1


def test_a_refused_transaction_holds_no_lease(submit):
    with pytest.raises(Refusal, match="overspend"):
        submit(lx=b"L" * 32, amt=10**13)
    submit(lx=b"L" * 32)
    with pytest.raises(Refusal, match="overlapping lease"):
        submit(lx=b"L" * 32, amt=1)


def test_memory_does_not_follow_the_chain(ledger, submit, advance):
    def held_after(rounds):
        for _ in range(rounds):
            submit(lx=(ledger.round + 1).to_bytes(32))
            advance()
        ours = tracemalloc.take_snapshot().filter_traces(
            [tracemalloc.Filter(True, "*/localnet/ledger/*")]
        )
        return sum(trace.size for trace in ours.traces)

    tracemalloc.start()
    try:
        early, late = held_after(100), held_after(500)
    finally:
        tracemalloc.stop()
    assert late - early < 20_000  # keeping the ids alone would take over 30,000


def test_a_page_for_an_address_takes_no_more_work_on_a_longer_chain(
    ledger, submit, advance, archive, connections
):
    [db] = connections
    quiet = b"Q" * 32

    def grow(rounds, **fields):
        for _ in range(rounds):
            submit(**fields)
            advance()

    def work(address):
        """Counted in SQLite's instructions, which do not vary with the machine's load."""
        steps = []
        db.set_progress_handler(lambda: steps.append(1), 1)
        assert len(archive.history.search(Search(address=address, limit=5))) == 5
        db.set_progress_handler(None, 1)
        return len(steps)

    grow(10, rcv=quiet)
    short = work(quiet)
    grow(500)
    assert work(quiet) < 2 * short
    assert work(ledger.genesis.dispenser) < 2 * short
