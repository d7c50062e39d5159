"""Memory that stays in the home."""

import asyncio
import sqlite3
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from algochat import Agent, BadInput, Identity
from algochat.agent.memory import memory as module
from algochat.wire.memory import MAX_TEXT_BYTES
from tests.support import count_rows, eventually, raises, raw_client, sent_by, stored


def keys(entries):
    return [entry.key for entry in entries]


async def write_at_once(network, agent, entries):
    """Store many entries in one transaction, which is far quicker than a `set` for each."""
    async with raw_client(network, agent.identity) as client:
        with client.runtime.db.transaction():
            client.entries.write({client.entries.slot("own", each.key): each for each in entries})


def days_later(days):
    return time_machine.travel(datetime.now(UTC) + timedelta(days=days))


async def test_entries_are_set_replaced_and_forgotten_at_no_cost(alice, network):
    memory, before = alice.memory, await sent_by(network, alice)
    assert await memory.get("project-merlin") is None
    await memory.set("project-merlin", "ships in June")
    change = await memory.set("project-merlin", "ships in July\r\n\0🦆")
    assert await memory.get("project-merlin") == "ships in July\r\n\0🦆"
    assert await memory.list() == [change.entry]
    assert (change.entry.author, change.txid, change.fee_microalgos) == (alice.address, None, 0)
    assert await memory.search("june") == []
    assert (await memory.forget("project-merlin")).entry == change.entry
    assert await memory.forget("project-merlin") is None
    assert await memory.list() == await memory.search("july") == []
    assert await sent_by(network, alice) == before


async def test_a_prefix_is_literal_and_lists_in_key_order(alice):
    for key in ("day-2", "day_1", "day-10", "day", "Day-3", "daz", "día-1"):
        await alice.memory.set(key, "text")
    assert keys(await alice.memory.list("day")) == ["day", "day-10", "day-2", "day_1"]
    assert keys(await alice.memory.list("day_")) == ["day_1"]
    assert keys(await alice.memory.list("day", limit=2, after="day")) == ["day-10", "day-2"]
    assert keys(await alice.memory.list("di\u0301a")) == ["día-1"]


async def test_search_ranks_rare_words_and_keys_first(alice):
    memory = alice.memory
    await memory.set("deploy", "Run the script from the main branch")
    await memory.set("outage", "The cache fell over after the deploy")
    await memory.set("policy", "Deployments wait for the Monday review")
    await memory.set("lunch", "The Café Straße, or 東京の寿司, or हिन्दी भोजन")
    assert keys(await memory.search("deploy")) == ["deploy", "outage", "policy"]
    assert keys(await memory.search("why did the cache fail?", limit=1)) == ["outage"]
    for query in ("CAFE", "strasse", "寿司", "भोजन", "' OR \" * --"):
        assert keys(await memory.search(query)) == ["lunch"]


async def test_a_short_term_lasts_a_week_unless_it_is_promoted_or_renewed(alice):
    memory = alice.memory
    await memory.set("long", "note")
    for key in ("lapsed", "promoted", "renewed"):
        await memory.set(key, "note", term="short")
    with days_later(6.9):
        assert await memory.get("lapsed") == "note"
        assert (await memory.promote("promoted")).entry.expires is None
        assert (await memory.set("renewed", "note again")).entry.term == "short"
    with days_later(7.1):
        assert await memory.get("lapsed") is None
        assert keys(await memory.list(limit=3)) == ["long", "promoted", "renewed"]
        assert "lapsed" not in keys(await memory.search("note"))
        with raises(BadInput, "no_entry", match="lapsed"):
            await memory.promote("lapsed")
    with days_later(3650):
        assert keys(await memory.list()) == ["long", "promoted"]


async def test_expired_entries_do_not_crowd_a_search(alice):
    await alice.memory.set("long", "a note among other words")
    for key in "abc":
        await alice.memory.set(key, "note", term="short")
    with days_later(8):
        assert keys(await alice.memory.search("note", limit=1)) == ["long"]


async def test_a_word_that_entries_share_takes_a_few_bytes_for_each(network, alice):
    entry = (await alice.memory.set("k", " ".join(f"word{n}" for n in range(50)))).entry
    many = [replace(entry, key=f"k{n}") for n in range(1000)]
    await write_at_once(network, alice, many)
    assert sum(stored(network, alice, "SELECT length(page) FROM memory_pages")) < 8 * 50 * 1000
    assert len(await alice.memory.search("word7", limit=None)) == 1001


async def test_entries_outlast_a_restart_and_expired_ones_leave_the_disk(network):
    async with Agent("alice", network=network) as alice:
        await alice.memory.set("long", "stays")
        await alice.memory.set("short", "goes", term="short")
    with days_later(8):
        async with alice:
            await eventually(lambda: count_rows(network, alice, "memory_entries") == 1)
            assert await alice.memory.get("long") == "stays"


async def test_the_disk_shows_no_key_word_or_contact(start, tmp_path):
    alice, contact = await start("alice", home=tmp_path / "home"), Identity.generate().address
    await alice.memory.set("project-merlin", "the password is swordfish")
    await alice.memory.share("project-merlin")
    await alice.memory.for_contact(contact).set("allergy", "peanuts")
    disk = b"".join(p.read_bytes() for p in (tmp_path / "home").rglob("*") if p.is_file())
    assert b"memory_entries" in disk
    for secret in ("merlin", "swordfish", "allergy", "peanuts", contact):
        assert secret.encode() not in disk


async def test_bad_input_is_refused_with_the_limit_and_costs_nothing(alice, network):
    memory, library = alice.memory, alice.memory.library(await alice.create_room([]))
    await memory.set("k", "old")
    await library.set("k", "old")
    before = await sent_by(network, alice)
    bad_keys = ("", "a b", "k\n", "k%", "\ud800", None, 7)
    cases = [
        *((key, "new", "bad_key", "1 to 128 bytes") for key in bad_keys),
        ("é" * 65, "new", "bad_key", "takes 130 bytes"),
        ("k", "é" * (MAX_TEXT_BYTES // 2 + 1), "too_large", "32,770 bytes; the limit is 32,768"),
        ("k", " \n", "bad_content", "empty"),
        ("k", b"bytes", "bad_content", "not bytes"),
        ("k", "\ud800", "bad_content", "not valid Unicode"),
    ]
    for key, text, code, said in cases:
        for write in (memory.set(key, text), memory.set(key, text, True), library.set(key, text)):
            with raises(BadInput, code, match=said):
                await write
    for call in (
        memory.set("k", "new", term="medium"),
        memory.set("k", "new", on_chain=True, term="short"),
        memory.set("k", "new", "short"),
        memory.promote("k", on_chain="false"),
        memory.list("a b"),
        memory.list(limit=0),
        memory.search(" ".join(map(str, range(257)))),
    ):
        with pytest.raises(BadInput):
            await call
    assert await memory.get("k") == (await library.get("k"))[0].text == "old"
    assert await sent_by(network, alice) == before
    await memory.set("é" * 64, "x" * MAX_TEXT_BYTES)


async def test_fetching_reads_about_as_much_from_a_large_memory_as_from_a_small_one(
    network, start, monkeypatch
):
    def connect(*arguments, **options):
        opened.append(sqlite3.Connection(*arguments, **options))
        return opened[-1]

    opened, steps = [], []
    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", connect)
        alice = await start("alice")
    sql = opened[-1]
    entry = (await alice.memory.set("day-0", "text")).entry
    for size in (200, 5000):
        many = [replace(entry, key=f"day-{n:04}") for n in range(size)]
        await write_at_once(network, alice, many)
        counted = []
        sql.set_progress_handler(lambda counted=counted: counted.append(1), 1)
        assert await alice.memory.get("day-0123") == "text"
        assert len(await alice.memory.list("day-001")) == 10
        assert len(await alice.memory.list(limit=10)) == 10
        sql.set_progress_handler(None, 1)
        steps.append(len(counted))
    assert 0 < steps[1] < steps[0] * 1.3


class TestContacts:
    @pytest.fixture
    def views(self, alice):
        return [alice.memory.for_contact(Identity.generate().address) for _ in range(2)]

    async def test_one_contact_recalls_nothing_of_another_or_of_the_owner(self, alice, views):
        bob, carol = views
        await alice.memory.set("salary", "owner secret")
        await bob.set("salary", "bob secret")
        assert await carol.get("salary") is None
        assert await carol.list() == await carol.search("secret salary") == []
        assert await carol.forget("salary") is None
        await carol.set("salary", "carol secret")
        for memory, text in ((alice.memory, "owner"), (bob, "bob"), (carol, "carol")):
            [entry] = await memory.search("secret")
            assert entry.text == await memory.get("salary") == f"{text} secret"
        assert (await bob.entry("salary")).term == "short"

    async def test_what_the_owner_shares_is_read_by_all_and_changed_by_none(self, alice, views):
        bob, carol = views
        await alice.memory.set("hours", "open at nine")
        await alice.memory.share("hours")
        await alice.memory.set("hours", "open at ten")
        assert await bob.forget("hours") is None
        await bob.set("hours", "never open")
        assert await bob.get("hours") == "never open"
        assert await carol.get("hours") == "open at ten"
        assert await carol.list() == await carol.search("open") == await alice.memory.list()
        await alice.memory.unshare("hours")
        assert await carol.get("hours") is None
        assert await carol.list() == await carol.search("open") == []

    async def test_sharing_what_a_contact_said_shares_only_that(self, alice, views):
        bob, carol = views
        contact = (await bob.set("tip", "use the side door")).entry.contact
        await alice.memory.share("tip", contact=contact)
        await bob.set("tip", "and the code is 1234")
        assert await carol.get("tip") == "use the side door"
        with raises(BadInput, "key_taken"):
            await alice.memory.share("tip", contact=contact)

    async def test_a_contact_cannot_fill_the_disk(self, views, monkeypatch):
        monkeypatch.setattr(module, "MAX_CONTACT_ENTRIES", 2)
        bob, carol = views
        await asyncio.gather(bob.set("a", "1"), bob.set("b", "2"), carol.set("c", "3"))
        with raises(BadInput, "memory_full", match="2 entries"):
            await bob.set("c", "3")
        await bob.set("b", "replaced")
        with days_later(8):
            await bob.set("c", "3")
