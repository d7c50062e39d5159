"""`prune` removes old mail and nothing else, and what it has removed stays away."""

import asyncio
import os
import sqlite3
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from pydantic import BaseModel

from algochat import Agent, BadInput, File, SendFailed, StoreUnavailable
from algochat.agent.messages import pruning
from tests.support import cli, raises, store_of


class Nothing(BaseModel):
    pass


@pytest.fixture
def later(monkeypatch):
    """To `prune`, two days have passed."""
    monkeypatch.setattr(pruning, "time", SimpleNamespace(time=lambda: time.time() + 2 * 86400))
    monkeypatch.setattr(pruning, "STEP", 3)


async def texts(agent):
    return [message.text for message in await agent.history()]


def dump(path):
    """Every row of every table, with its row id if it has one, less the content of mail."""
    with closing(sqlite3.connect(path)) as db:
        db.row_factory = sqlite3.Row
        tables = {}
        for name, sql in db.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'"):
            has_index = db.execute(f"PRAGMA index_list({name})").fetchall()
            columns = "rowid, *" if has_index and "WITHOUT ROWID" not in sql else "*"
            tables[name] = list(map(dict, db.execute(f"SELECT {columns} FROM {name}")))
    del tables["conversations"]  # which only points at the newest mail that is left
    for row in tables["messages"]:
        if row["kind"] in ("text", "json", "bytes"):
            del row["payload"], row["proof"], row["is_pruned"]
    return tables


@pytest.mark.usefixtures("later")
async def test_old_mail_goes_and_its_space_is_freed(network, alice, bob):
    file = await alice.send(bob.address, File("big.bin", os.urandom(300_000)))
    await alice.send(bob.address, {"a": 1})
    await (await bob.receive(10)).reply("thanks")
    await bob.receive(10)
    await bob.idle()
    assert (await bob.prune("3d")).messages == 0

    planned = await bob.prune("1d", dry_run=True)
    assert (planned.messages, planned.kept, planned.freed_bytes) == (3, 0, 0)
    assert len(await bob.history()) == 3

    def on_disk():
        path = store_of(network, bob)
        return sum(each.stat().st_size for each in path.parent.glob(f"{path.name}*"))

    before, done = on_disk(), await bob.prune("1d")
    assert (done.messages, done.content_bytes) == (3, planned.content_bytes)
    assert min(done.content_bytes, before - on_disk()) > 290_000
    assert done.freed_bytes > 290_000
    assert await bob.history() == await bob.history(alice.address, limit=5) == []
    with raises(BadInput, "no_message", "pruned"):
        bob.message(file.txid)
    assert (await bob.prune("1d")).messages == 0
    for span in ("90", "-1d", "0d", "3 months", "6m", "6 M"):
        with raises(BadInput, "bad_duration"):
            await bob.prune(span)
    assert (await bob.prune("6min")).messages == 0


@pytest.mark.usefixtures("later")
async def test_what_is_unread_unsent_or_needed_stays(start, alice):
    bob, stranger = await start("bob", budget="1 ALGO"), await start("stranger")
    bob.trust(alice.address)
    for text in ("read", "noted"):
        await alice.send(bob.address, text)
        message = await bob.receive(10)
        await message.reply(f"about {text}")
    bob.notebook("mine")[message.txid] = b""
    await bob.send(alice.address, "paid", pay="0.1 ALGO")
    with raises(SendFailed, "over_budget"):
        await bob.send(alice.address, "refused", pay="2 ALGO")
    await alice.send(bob.address, "in hand")
    await alice.send(bob.address, "unread")
    await stranger.send(bob.address, "a request")
    await bob.idle()
    before = await texts(bob)
    with bob.unread(limit=1) as [in_hand]:
        await in_hand.reply("about in hand")
        await bob.idle()
        done = await bob.prune("1d")
    assert (done.messages, done.kept) == (2, 7)
    assert {*before, "about in hand"} - {*await texts(bob)} == {"read", "about read"}
    assert "refused" in await texts(bob)
    assert (await bob.receive(10)).text == "unread"
    bob.trust(stranger.address)
    assert (await bob.receive(10)).text == "a request"


@pytest.mark.usefixtures("later")
async def test_nothing_but_the_content_of_mail_changes(network, start, alice):
    async with Agent("bob", network=network) as bob:
        bob.trust(alice.address)
        bob.trust_root(alice.address)

        @bob.task(scope="ping")
        async def ping(_: Nothing) -> str:
            return "pong"

        grant = alice.grant(alice.address, ["ping"], uses=3, audience=bob.address)
        await alice.ask(bob.address, "ping", grant=grant)
        room = await alice.create_room([bob.address])
        await room.post("a post")
        await alice.send(bob.address, "classic", classic=True)
        assert {(await bob.receive(10)).text for _ in range(2)} == {"a post", "classic"}
        aside = await bob.create_room([alice.address], invite=False)
        await aside.post("as a council's")
        await aside.history()
        ticket = aside.ticket
        await bob.idle()
    before = dump(store_of(network, bob))
    assert all(before[name] for name in ("jobs", "receipts", "uses", "spending", "members"))
    async with bob.offline():
        assert (await bob.prune("1d")).messages == 2
    assert dump(store_of(network, bob)) == before

    async with bob:
        aside = await bob.join_room(ticket)
        assert [post.text for post in await aside.history()] == ["as a council's"]
        await room.post("a new post")
        assert (await bob.receive(10)).text == "a new post"
        joined = await bob.room(room.id)
        assert joined.members == room.members
        assert (await anext(joined.posts())).text == "a new post"


@pytest.mark.usefixtures("later")
async def test_pruned_mail_stays_away_when_the_chain_is_read_again(network, alice):
    async with Agent("bob", network=network) as bob:
        bob.trust(alice.address)
        room = await alice.create_room([bob.address])
        await room.post("a post")
        await alice.send(bob.address, "sealed")
        await alice.send(bob.address, "classic", classic=True)
        await alice.send(bob.address, "long " * 2000)
        for _ in range(4):
            await bob.receive(10)
        await bob.send(alice.address, "ours")
        await bob.idle()
        assert (await bob.prune("1d")).messages == 5
    with closing(sqlite3.connect(store_of(network, bob))) as db:
        db.executescript("DELETE FROM cursors; DELETE FROM streams")
    async with bob:
        await alice.send(bob.address, "new")
        assert (await bob.receive(10)).text == "new"
        assert await texts(bob) == ["new"]


@pytest.mark.usefixtures("later")
async def test_a_thread_is_still_counted_and_a_listener_goes_on(start, alice):
    bob = await start("bob", max_replies=1)
    bob.trust(alice.address)
    await alice.send(bob.address, "one")
    await alice.send(bob.address, "two")
    await bob.idle()
    listening = bob.listen()
    assert (await anext(listening)).text == "one"
    await bob.receive(10)
    await (await bob.receive(10)).reply("answer")
    await bob.idle()
    assert (await bob.prune("1d")).messages == 3
    await (await alice.receive(10)).reply("three")
    assert (await anext(listening)).text == "three"
    with raises(SendFailed, "reply_limit"):
        await (await bob.receive(10)).reply("again")


@pytest.mark.usefixtures("later")
async def test_a_second_call_frees_what_the_first_could_not(network, alice, bob, monkeypatch):
    await alice.send(bob.address, os.urandom(100_000))
    await bob.receive(10)
    connect = sqlite3.connect
    with monkeypatch.context() as patch:
        patch.setattr(pruning, "STORE_SECONDS", 0)
        patch.setattr(
            sqlite3, "connect", lambda path, *_: connect(f"{path.as_uri()}?mode=ro", uri=True)
        )
        with raises(StoreUnavailable, "store_unwritable", "still on the disk"):
            await bob.prune("1d")
    again = await bob.prune("1d")
    assert again.messages == 0
    assert again.freed_bytes > 90_000


async def test_the_command_asks_first_and_runs_beside_the_agent(network, start, alice, tmp_path):
    home = tmp_path / "bob"
    bob = await start("bob", home=home)
    bob.trust(alice.address)
    for text in ("old", "recent"):
        await alice.send(bob.address, text)
        await bob.receive(10)
    [path] = home.rglob("*.db")
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE messages SET time = time - 86400 * 100 WHERE id = 1")
    urls = f"{network.algod_url},{network.indexer_url},{network.kmd_url}"
    command = ("prune", "--older-than", "90d", "--home", home, "--network", urls)

    unasked = await cli(*command)
    assert unasked.status != 0
    assert "--yes" in unasked.err
    assert "would remove 1 message from before" in (await cli(*command, "--dry-run")).out
    assert await texts(bob) == ["old", "recent"]
    done, _ = await asyncio.gather(cli(*command, "--yes", "--json"), alice.send(bob.address, "new"))
    assert done.json["messages"] == 1
    assert await texts(bob) == ["recent", "new"]
