"""A home that an earlier release left opens whole, and goes on where it stopped."""

import asyncio
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from algosdk.v2client.algod import AlgodClient

from algochat import Agent, BadInput, Identity
from algochat.store import database, rows
from localnet import Localnet
from tests.support import raises

RELEASED = json.loads(Path(__file__).with_name("version-1.json").read_text())
GENESIS = ("dockernet-v1", bytes(range(32)))
ALICE, BOB, EVE = (Identity.from_seed(bytes([n]) * 32) for n in (1, 2, 3))


@pytest.fixture
def store(tmp_path):
    path = tmp_path / "networks" / GENESIS[1].hex() / f"{ALICE.address}.db"
    path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(path)) as db:
        db.executescript("\n".join([*RELEASED["sql"], "PRAGMA user_version = 1;"]))
    return path


async def test_a_version_1_home_opens_whole(store, tmp_path):
    async with Localnet(genesis=GENESIS) as net:
        for identity in (ALICE, BOB, EVE):
            await net.fund(identity.address, 10_000_000)
        for group in RELEASED["groups"]:
            await asyncio.to_thread(
                AlgodClient(net.token, net.algod_url).send_raw_transaction, group
            )
        async with (
            Agent("bob", network=net, identity=BOB) as bob,
            Agent("alice", network=net, identity=ALICE, home=tmp_path) as alice,
        ):
            assert alice.contacts() == {BOB.address: "bob"}
            assert [(m.content, m.status) for m in await alice.history()] == [
                ("read", "received"),
                ({"a": 1}, "sent"),
                ("classic", "received"),
                ("spam", "request"),
                ("post", "sent"),
                (b"unread", "received"),
                ("unsettled", "sent"),
            ]
            assert [(await alice.receive(0)).content for _ in "12"] == ["classic", b"unread"]
            assert [card.address for card in await alice.find(skill="review")] == [BOB.address]
            [room] = await alice.rooms()
            assert room.members == [ALICE.address, BOB.address]

            bob.trust(alice.address)
            assert (await alice.send("bob", "new")).fee_microalgos == 1000  # in the old channel
            got = [(await bob.receive(5, sender=ALICE.address)) for _ in "1234"]
            assert [m.content for m in got if not m.room] == [{"a": 1}, "unsettled", "new"]
            await room.remove(["bob"])
            assert [post.text for post in await room.history()] == ["post"]


@pytest.mark.parametrize("version", [1, 2, 7, 8])
def test_an_older_home_and_its_backup_gain_the_same_conversations(version, store, tmp_path):
    def conversations(path):
        with closing(sqlite3.connect(path)) as db:
            return db.execute("SELECT * FROM conversations").fetchall()

    with closing(sqlite3.connect(store, isolation_level=None)) as db:
        for step in range(2, version + 1):
            db.executescript(
                ";\n".join([*database.migration(step), f"PRAGMA user_version = {step}"])
            )
    saved = [list(each) if isinstance(each, tuple) else each for each in rows.dump(store)]
    list(rows.load(restored := tmp_path / "restored.db", saved, ()))
    database.Database(tmp_path, ALICE, GENESIS[1]).close()
    assert conversations(restored) == conversations(store)
    assert len(conversations(store)) == 2  # with Bob and with Eve


def test_a_migration_that_fails_changes_nothing(store, tmp_path):
    with closing(sqlite3.connect(store)) as db:
        db.execute("CREATE TABLE events (in_the_way)")  # of version 4, after two steps that work
        before = list(db.iterdump())
    with raises(BadInput, "bad_store"):
        database.Database(tmp_path, ALICE, GENESIS[1])
    with closing(sqlite3.connect(store)) as db:
        assert list(db.iterdump()) == before


def test_a_home_from_a_later_release_is_left_alone(store, tmp_path):
    with closing(sqlite3.connect(store)) as db:
        db.execute(f"PRAGMA user_version = {database.VERSION + 1}")
    with raises(BadInput, "bad_store", match="newer release"):
        database.Database(tmp_path, ALICE, GENESIS[1])
