"""The newest messages cost the same to list however many are stored: in Python, a shell and MCP."""

import os
import sqlite3
import sys
from contextlib import closing
from functools import partial

import pytest
from mcp import Client, StdioServerParameters
from pydantic import BaseModel

from algochat import Agent, BadInput
from tests.cli import counting
from tests.support import cli, raises

# Copies of each stored message, in its round. The rooms and kinds that are not asked for are last.
COPY = """
    WITH RECURSIVE copies (n) AS (
        VALUES (:first) UNION ALL SELECT n + 1 FROM copies WHERE n < :last)
    INSERT INTO messages (txid, round, position, time, sender, receiver, mode, kind, writer,
        sequence, amount, thread, state, payload)
    SELECT txid || n, round, n, time, sender, receiver, mode, kind, randomblob(8), 0, 0, thread,
        'done', payload
    FROM messages, copies WHERE length(txid) = 52 AND kind IN ('text', 'ask', 'answer')
"""
KINDS = 8  # of message, that are copied


class Nothing(BaseModel):
    pass


@pytest.mark.usefixtures("here")
async def test_a_limited_history_costs_the_same_at_any_size(start, home, tmp_path, monkeypatch):
    alice, carol = [await start(name, home=tmp_path / name) for name in ("alice", "carol")]
    async with Agent("bob") as bob:
        bob.trust(alice.address)
        bob.trust(carol.address)
        room = await alice.create_room([bob.address])
        await room.post("a post")
        await alice.send(bob.address, "to bob")
        await bob.send(alice.address, "to alice")
        await carol.send(bob.address, "from carol")
        aside = await bob.create_room([alice.address], invite=False)
        await aside.post("not in the history")
        await aside.post("nor this")

        @alice.task(contacts=True)
        async def ping(_: Nothing) -> str:
            return "pong"

        alice.trust(bob.address)
        await bob.ask(alice.address, "ping")
        await bob.idle()
    [store] = home.rglob(f"{bob.address}.db")
    count, steps = tmp_path / "count", counting.Steps()
    counted = [counting.__file__, str(count)]

    async def measure():
        costs = {}
        with monkeypatch.context() as patch:
            patch.setattr(sqlite3, "connect", steps.connect)
            async with Agent("bob") as bob:
                for name, history in (
                    ("all", bob.history),
                    ("peer", partial(bob.history, alice.address)),
                    ("room", (await bob.room(room.id)).history),
                ):
                    before = steps.count
                    assert len(await history(limit=20)) == 20
                    costs[name] = steps.count - before
        for words in (["history"], ["history", alice.address], ["room", "history", room.id]):
            run = await cli(*counted, *words, "--limit", 20, "--json", program="python")
            assert len(run.json["messages"]) == 20
            costs[f"command {len(words)}"] = int(count.read_text())
        count.unlink()
        server = StdioServerParameters(
            command=sys.executable, args=[*counted, "mcp"], env=dict(os.environ)
        )
        async with Client(server) as client:
            for tool, arguments in (
                ("history", {}),
                ("history", {"peer": alice.address}),
                ("room_history", {"room": room.id}),
            ):
                result = await client.call_tool(tool, arguments)
                assert len(result.structured_content["untrusted"]["messages"]) == 20
        return costs | {"mcp": int(count.read_text())}

    costs, copied = [], 0
    for size in (1000, 100_000):
        with closing(sqlite3.connect(store)) as db, db:
            db.execute(COPY, {"first": copied + 1, "last": (copied := size // KINDS)})
            assert db.execute("SELECT count(*) FROM messages").fetchone()[0] >= size
        costs.append(await measure())
    print(costs)
    # Background loops add a little. One step for each message of one kind would add 12,000.
    assert {name: cost for name, cost in costs[1].items() if cost > costs[0][name] + 5000} == {}


async def test_a_limit_gives_the_end_of_the_whole_history(alice, bob, start):
    carol = await start("carol")
    room = await alice.create_room([bob.address, carol.address])
    for number in range(3):
        await room.post(f"post {number}")
        await alice.send(bob.address, f"to bob {number}")
        await bob.send(alice.address, f"to alice {number}")
        if number == 1:
            await room.remove([carol.address])
    room = await bob.room(room.id)
    for history, size in (
        (bob.history, 9),
        (partial(bob.history, alice.address), 6),
        (room.history, 3),
    ):
        whole = await history()
        assert [each.round for each in whole] == sorted({each.round for each in whole})
        assert len(whole) == size
        for limit in range(1, size + 2):
            assert await history(limit=limit) == whole[-limit:]
        with raises(BadInput, "bad_limit"):
            await history(limit=0)
