"""`agent.conversations` lists mail by peer and room, in pages, and consumes none."""

import sqlite3
from contextlib import closing

from algochat import BadInput, SendFailed
from algochat.store.database import migration
from tests.support import raises, store_of, stored


async def texts(page):
    return [message.text for message in await page]


async def test_peers_and_rooms_are_listed_by_their_newest_message(alice, bob, start):
    carol, dave = await start("carol"), await start("dave")
    room = await alice.create_room([bob.address, dave.address])
    await alice.send(bob.address, "first")
    await room.post("before the move")
    await bob.send(carol.address, "to carol")
    await room.remove([dave.address])
    await room.post("after the move")
    await dave.send(bob.address, "a request")
    await bob.send(alice.address, "last")
    await bob.idle()

    lists = bob.conversations
    assert await texts(lists.recent()) == ["last", "after the move", "to carol"]
    *_, post = await lists.recent(limit=2)
    assert await texts(lists.recent(before=post.txid)) == ["to carol"]
    room = await bob.room(post.room)
    assert await texts(lists.messages(room)) == ["after the move", "before the move"]
    assert await texts(lists.messages(room, before=post.txid)) == ["before the move"]
    assert await texts(lists.requests()) == ["a request"]
    assert (await bob.receive(timeout=5)).text == "first"


async def test_pages_of_messages_add_up_to_the_history(alice, bob):
    for number in range(3):
        await alice.send(bob.address, f"to bob {number}")
        await bob.send(alice.address, f"to alice {number}")
    whole, paged, before = await bob.history(alice.address), [], None
    while page := await bob.conversations.messages(alice.address, limit=4, before=before):
        paged, before = paged + page, page[-1].txid
    assert paged == whole[::-1]
    with raises(BadInput, "no_message"):
        await bob.conversations.messages(alice.address, before="A" * 52)


async def test_the_list_follows_accepting_blocking_and_pruning(bob, start, network):
    carol, dave = await start("carol"), await start("dave")
    for stranger in (carol, dave, carol):
        await stranger.send(bob.address, f"from {stranger.name}")
    await bob.requests()
    lists = bob.conversations
    assert await lists.recent() == []
    assert await texts(lists.requests()) == ["from carol", "from dave"]
    bob.accept(carol.address)
    bob.block(dave.address)
    assert await lists.requests() == []
    await bob.send(carol.address, "an answer")
    await bob.idle()
    assert await texts(lists.recent()) == ["an answer"]

    kept = stored(network, bob, "SELECT * FROM conversations")
    with closing(sqlite3.connect(store_of(network, bob))) as db, db:
        db.execute("UPDATE messages SET time = time - 86400 * 100")
        [fill] = [each for each in migration(9) if "REPLACE INTO conversations" in each]
        db.execute(fill)  # as an upgrade would
    assert stored(network, bob, "SELECT * FROM conversations") == kept
    await bob.prune("90d")  # which leaves what is unread
    assert await texts(lists.recent()) == ["from carol"]
    with bob.unread():
        pass
    await bob.prune("90d")
    assert await lists.recent() == []


async def test_a_failed_send_is_outgoing(bob, start):
    poor = await start("poor", budget="0.02 ALGO")
    with raises(SendFailed, "over_budget"):
        await poor.send(bob.address, "x" * 100_000)
    [failed] = await poor.conversations.outgoing(bob.address)
    assert (failed.status, len(failed.text)) == ("refused", 100_000)
    assert await poor.conversations.outgoing() == [failed]
    assert await poor.conversations.outgoing(poor.address) == []


async def test_a_home_from_before_the_list_gains_it(bob, start, network):
    carol = await start("carol")
    await carol.send(bob.address, "a request")
    await bob.requests()
    await bob.__aexit__()
    with closing(sqlite3.connect(store_of(network, bob))) as db:
        for trigger in ("added", "heard", "pruned", "deleted"):
            db.execute(f"DROP TRIGGER conversations_{trigger}")
        db.executescript("DROP TABLE conversations; PRAGMA user_version = 8")
    async with bob:
        assert await texts(bob.conversations.requests()) == ["a request"]
