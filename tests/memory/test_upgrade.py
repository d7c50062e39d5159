"""A home that ran the release before memory, while others already kept entries."""

import asyncio
import sqlite3
from contextlib import closing

from algosdk.v2client.algod import AlgodClient

from algochat import Agent
from localnet import Localnet
from tests.store.test_migrations import ALICE, BOB, EVE, GENESIS, RELEASED, store  # noqa: F401


async def test_entries_that_it_read_past_are_found(store, tmp_path):  # noqa: F811
    async with Localnet(genesis=GENESIS) as net:
        for identity in (ALICE, BOB, EVE):
            await net.fund(identity.address, 10_000_000)
        for group in RELEASED["groups"]:
            await asyncio.to_thread(
                AlgodClient(net.token, net.algod_url).send_raw_transaction, group
            )
        async with Agent("alice", network=net, identity=ALICE, home=tmp_path / "new") as other:
            made = await other.memory.set("plan", "on chain", on_chain=True)
            [room] = await other.rooms()
            await other.memory.library(room).set("lesson", "shared")
        with closing(sqlite3.connect(store)) as db, db:
            db.execute("UPDATE cursors SET round = ?", [net.round])

        async with Agent("alice", network=net, identity=ALICE, home=tmp_path) as alice:
            [room] = await alice.rooms()
            assert [entry.text for entry in await alice.memory.library(room).list()] == ["shared"]
            assert [post.text for post in await room.history()] == ["post"]
            assert await alice.memory.list() == [made.entry]
            updated = await alice.memory.set("plan", "changed", on_chain=True)
            assert updated.entry.asset_id == made.entry.asset_id
