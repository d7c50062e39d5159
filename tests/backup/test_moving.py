"""What a restore brings back, and what it makes of all that the old home did afterwards."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from aiohttp import web

from algochat import Agent, Identity, Refused, Rule, SendFailed, TaskFailed, verify_receipts
from algochat.store.database import VERSION
from algochat.sync import Agent as BlockingAgent
from localnet import Faults, Localnet
from tests.support import balance, eventually, raises, sent_by


def waiting(agent):
    with agent.unread() as messages:
        return [(message.text, message.redelivered) for message in messages]


def contents(home):
    [path] = home.glob("networks/*/*.db")
    with closing(sqlite3.connect(path)) as sql:
        assert sql.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert sql.execute("PRAGMA user_version").fetchall() == [(VERSION,)]
        return sorted(line for line in sql.iterdump() if "listing_terms_" not in line)


async def test_all_that_is_only_in_the_home_comes_back(move, old, alice, start, skill):
    junk = Identity.generate().address
    await start("carol", skills=[skill])
    old.block(junk)
    old.trust_root(alice.address, ["read:*"])
    old.set_policy([Rule(scope="read:payroll", action="block")], label="house")
    old.notebook("mine")["page"] = b"kept"
    await old.memory.set("plan", "Friday at noon")
    await old.authorize(alice.address, "read:notes")
    room = await old.create_room([alice.address])
    await room.post("welcome")
    await old.send("alice", "hello", pay="1 ALGO")
    await old.find(skill=skill)
    history, record, policy = await old.history(), old.audit(), old.policy()
    await old.__aexit__()
    async with old.offline():
        saved = await old.backups.save(move.file)
        before = contents(move.folder / "old")
    assert (saved.size_bytes, saved.protected) == (move.file.stat().st_size, False)

    new = await move.restored(moved=True)
    assert contents(move.folder / "new") == before
    async with new:
        assert (new.contacts(), list(new.blocked())) == ({alice.address: "alice"}, [junk])
        assert (new.roots(), new.policy()) == ({alice.address: ("read:*",)}, policy)
        assert [entry.key for entry in await new.memory.search("noon")] == ["plan"]
        assert new.notebook("mine")["page"] == b"kept"
        assert [m.txid for m in await new.history()] == [m.txid for m in history]
        assert new.audit() == record != []
        verify_receipts(new.export_audit())
        assert [found.name for found in await new.find(skill=skill)] == ["carol"]
        [same] = await new.rooms()
        assert [post.text for post in await same.history()] == ["welcome"]
        await new.send("alice", "moved")
    assert {(await alice.receive(5)).text for _ in range(3)} == {"welcome", "hello", "moved"}


@pytest.mark.parametrize("moved", [True, False])
async def test_unread_mail_comes_once_and_read_mail_does_not(move, old, alice, moved):
    for text in ("read", "unread"):
        await alice.send(old.address, text)
    await old.receive(5)
    await old.idle()
    await old.backups.save(move.file)
    await old.__aexit__()
    await alice.send(old.address, "meanwhile")
    async with await move.restored(moved=moved) as new:
        await alice.send(new.address, "since")
        await new.idle()
        assert waiting(new) == [("unread", not moved), ("meanwhile", not moved), ("since", False)]
    async with new:
        assert waiting(new) == []


async def test_doubt_ends_at_the_first_start_though_nothing_had_come(move, old, alice):
    await old.backups.save(move.file)
    await old.__aexit__()
    async with await move.restored() as new:
        pass
    await alice.send(new.address, "later")
    async with new:
        assert waiting(new) == [("later", False)]


async def test_what_the_old_home_went_on_to_answer_or_pass_is_history(move, old, alice):
    for text in "ab":
        await alice.send(old.address, text)
    await old.idle()
    with old.unread(limit=1) as [claimed]:
        await old.backups.save(move.file)
        await claimed.reply("a is done")
    for text in "cde":
        await alice.send(old.address, text)
    await old.receive(5)
    await (await old.receive(5)).reply("c is done")
    await old.receive(5)
    await old.__aexit__()
    async with await move.restored() as new:
        assert waiting(new) == [("d", True), ("e", True)]
        assert len(await new.history()) == 7


async def test_a_post_that_the_old_home_went_on_to_answer_is_history(move, old, alice):
    room = await alice.create_room([old.address])
    await old.idle()
    for text in ("answered", "unanswered"):
        await room.post(text)
    await old.idle()
    await old.backups.save(move.file)
    await (await old.receive(5)).reply("done")
    await old.__aexit__()
    async with await move.restored() as new:
        assert waiting(new) == [("unanswered", True)]


async def test_mail_that_the_backup_shows_unread_is_not_taken_for_passed(move, old, alice):
    await alice.send(old.address, "skipped")
    later = await alice.send(old.address, "later")
    await old.idle()
    await old.send("alice", "an answer out of turn", reply_to=later.txid)
    await old.idle()
    await old.backups.save(move.file)
    await old.__aexit__()
    async with await move.restored() as new:
        assert waiting(new) == [("skipped", True)]


class TestWithTimedBlocks:
    """Only there does a send get a short window, and so get signed again."""

    @pytest.fixture
    async def network(self):
        async with Localnet(block_time=0.15) as net:
            yield net

    @pytest.mark.parametrize("old_home", ["stops", "signs it again", "signed it again long ago"])
    async def test_a_send_with_no_outcome_yet_lands_once(self, move, old, alice, network, old_home):
        await old.send("alice", "open")
        notes = len(await sent_by(network, old))
        network.faults = Faults(ungossiped=1)
        sending = asyncio.create_task(old.send("alice", "stuck"))
        await eventually(lambda: network.injected["ungossiped"])
        await old.backups.save(move.file)
        network.faults = Faults()
        if old_home != "stops":
            await asyncio.wait_for(sending, 20)
        await old.__aexit__()
        await asyncio.gather(sending, return_exceptions=True)
        if "long ago" in old_home:
            await network.advance(1000)
        async with asyncio.timeout(20), await move.restored() as new:
            await new.idle()
            assert [(m.text, m.status) for m in await new.history()][1:] == [("stuck", "sent")]
        assert len(await sent_by(network, old)) == notes + 1
        await alice.idle()
        assert waiting(alice) == [("open", False), ("stuck", False)]


@pytest.mark.parametrize("backup_is", ["before the request", "during the job"])
async def test_a_job_that_the_old_home_started_is_not_run_again(move, old, alice, backup_is):
    runs = []

    async def build() -> str:
        runs.append("started")
        await asyncio.Event().wait()

    old.task(scope="build")(build)
    old.trust_root(alice.address)
    if backup_is == "before the request":
        await old.backups.save(move.file)
    job = await alice.start(old.address, "build")
    await eventually(lambda: runs)
    if backup_is == "during the job":
        await old.backups.save(move.file)
    move.network.faults = Faults(server_errors=1)  # so that it stops without a word
    await old.__aexit__()
    move.network.faults = Faults()
    new = await move.restored()
    new.task(scope="build")(build)
    async with new:
        with raises(TaskFailed, "interrupted"):
            await job.result(timeout=20)
    assert runs == ["started"]


@pytest.mark.parametrize(("moved", "code"), [(True, "used_up"), (False, "uncountable")])
async def test_a_counted_grant_gets_no_more_uses(move, old, alice, start, moved, code):
    carol = await start("carol")
    old.trust_root(alice.address)
    grant = alice.grant(carol.address, "read", uses=1, audience=old.address)
    if moved:
        await old.authorize(carol.address, "read", grant=grant)
    await old.backups.save(move.file)
    if not moved:
        await old.authorize(carol.address, "read", grant=grant)
    await old.__aexit__()
    async with await move.restored(moved=moved) as new:
        with raises(Refused, code):
            await new.authorize(carol.address, "read", grant=grant)
        await new.authorize(
            carol.address,
            "read",
            grant=alice.grant(carol.address, "read", uses=1, audience=old.address),
        )


async def test_backups_under_a_stream_of_mail_each_lose_nothing(move, old, alice):
    texts = [str(number) for number in range(60)]

    async def write():
        for text in texts:
            await alice.send(old.address, text)

    writing, files = asyncio.create_task(write()), []
    while not writing.done():
        files.append(move.folder / f"{len(files)}.backup")
        await old.backups.save(files[-1])
    await old.__aexit__()
    for move.file in (files[0], files[len(files) // 2], files[-1]):
        async with await move.restored(move.file.stem) as new:
            assert [text for text, _ in waiting(new)] == texts


async def test_the_key_comes_back_too_and_the_blocking_api_has_it_all(network, tmp_path):
    file, options = tmp_path / "backup", {"network": network}

    def go():
        with BlockingAgent("bob", home=tmp_path / "old", **options) as bob:
            bob.memory.set("plan", "Friday")
            bob.backups.save(file)
        new = BlockingAgent("bob", home=tmp_path / "new", **options)
        assert new.backups.restore(file, bob.identity).address == bob.address
        return bob.address

    address = await asyncio.to_thread(go)
    async with Agent("bob", home=tmp_path / "new", create=False, **options) as bob:
        assert (bob.address, await bob.memory.get("plan")) == (address, "Friday")


class TestAPaymentInTheBackup:
    """The old home was told that it had failed, just after the backup."""

    @pytest.fixture
    async def payee(self, move, relay):
        payee = Identity.generate()

        async def save_and_refuse(request, forward):
            if request.method != "POST":
                return await forward()
            await old.backups.save(move.file)
            return web.json_response({"message": "TransactionPool.Remember: no"}, status=400)

        async with move.bob("old", network=relay) as old:
            relay.algod = save_and_refuse
            with raises(SendFailed, "node_refused"):
                await old.account.pay(payee.address, "1 ALGO", once="rent")
        return payee

    async def test_it_is_reported_and_not_made_again(self, move, network, payee, caplog):
        async with move.bob("old") as old:
            await old.account.pay(payee.address, "1 ALGO")
        async with asyncio.timeout(10), await move.restored() as new:
            await new.idle()
            assert [(p.receiver, p.status) for p in new.account.unsettled()] == [
                (payee.address, "watched")
            ]
            assert f"1 ALGO to {payee.address}" in caplog.text
            await network.advance(1100)
            await eventually(lambda: "was never made, and has expired" in caplog.text)
            assert [p.status for p in new.account.unsettled()] == ["failed"]
        async with new:
            assert new.account.unsettled() == []
        assert await balance(network, payee) == 1_000_000

    async def test_it_does_not_pass_for_paid(self, move, network, payee):
        async with asyncio.timeout(10), await move.restored() as new:
            await new.account.pay(payee.address, "1 ALGO", once="rent")
        assert await balance(network, payee) == 1_000_000

    @pytest.mark.parametrize("by", ["a home that was moved", "a twin"])
    async def test_it_counts_once_it_has_landed(self, move, network, payee, by):
        async with await move.restored(moved=by != "a twin") as new:
            if by == "a twin":
                async with await move.restored("twin", moved=True):
                    await new.idle()
            assert [p.status for p in new.account.unsettled()] == ["sent"]
            with raises(SendFailed, "already_paid"):
                await new.account.pay(payee.address, "1 ALGO", once="rent")
        assert await balance(network, payee) == 1_000_000
