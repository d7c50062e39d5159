"""`Agent.events()`: what is published, when, and who sees it."""

import asyncio
import json

import pytest

from algochat import Agent, AlgoChatError, BadInput, Identity, Refused, Rule, SendFailed, TaskFailed
from algochat.agent.core import event_log
from algochat.agent.tasks import job_mail
from algochat.errors import StoreUnavailable
from algochat.events import JobChanged, MessageHeard, ReviewOpened, SendSettled
from algochat.store.database import Database
from tests.delegation.team import Edit, Team, code, pending, posted
from tests.support import refuse_posts, spawn

WATCHER = """
import asyncio, json, sys
from algochat import Agent, Identity, Network

async def main(phrase, algod, indexer, token, home):
    network, identity = Network(algod, indexer, token), Identity.from_mnemonic(phrase)
    async with Agent("bob", network=network, identity=identity, home=home).offline() as bob:
        events = bob.events()
        print("ready", flush=True)
        for _ in "12":
            event = await anext(events)
            print(json.dumps([type(event).__name__, event.number, event.txid]), flush=True)

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture
async def team(network, start):
    return Team(network, *[await start(name) for name in ("human", "lead", "coder", "worker")])


async def so_far(agent, kind, events=None):
    """The events of one class that the agent has, once it is idle."""
    await agent.idle()
    events, found = events or agent.events(after=0), []
    while True:
        try:
            found.append(await asyncio.wait_for(anext(events), 0.02))
        except TimeoutError:
            return [event for event in found if isinstance(event, kind)]


async def states(agent):
    return [(event.state, event.code) for event in await so_far(agent, JobChanged)]


async def test_a_message_is_settled_on_one_side_and_heard_on_the_other(alice, bob):
    sent, heard = alice.events(), bob.events()
    receipt = await alice.send(bob.address, "a secret")
    [settled] = await so_far(alice, SendSettled, sent)
    assert (settled.txid, settled.receiver) == (receipt.txid, bob.address)
    assert (settled.status, settled.round, settled.reason) == ("sent", receipt.round, None)
    event = await anext(heard)
    assert (type(event), event.sender) == (MessageHeard, alice.address)
    assert bob.message(event.txid).text == (await bob.receive(0)).text == "a secret"
    assert "secret" not in f"{settled} {event}"


async def test_a_send_that_is_refused_is_settled_too(start, bob):
    poor = await start("poor", budget="0.01 ALGO")
    with pytest.raises(SendFailed) as caught:
        await poor.send(bob.address, "too dear", pay="1 ALGO")
    [event] = await so_far(poor, SendSettled)
    assert (event.status, event.round, event.reason) == ("refused", None, caught.value.message)


async def test_a_strangers_mail_is_heard_only_once_it_is_trusted(alice, bob):
    receipts = [await bob.send(alice.address, text) for text in "ab"]
    assert await so_far(alice, MessageHeard) == []
    alice.trust(bob.address)
    assert [event.txid for event in await so_far(alice, MessageHeard)] == [r.txid for r in receipts]


async def test_a_post_is_heard_by_members_and_not_by_its_author(alice, bob):
    room = await alice.create_room([bob.address])
    receipt = await room.post("hello")
    [event] = await so_far(bob, MessageHeard)
    assert (event.txid, bob.message(event.txid).room) == (receipt.txid, room.id)
    assert await so_far(alice, MessageHeard) == []


async def test_a_job_as_each_side_sees_it(team):
    await team.edit()
    served, asked = await so_far(team.worker, JobChanged), await so_far(team.coder, JobChanged)
    assert [event.state for event in served] == ["sent", "accepted", "running", "done"]
    assert [event.state for event in asked] == ["sent", "done"]
    id_ = team.worker.audit()[-1].request
    assert {(e.job, e.role, e.peer, e.task) for e in served + asked} == {
        (id_, "served", team.coder.address, "edit"),
        (id_, "asked", team.worker.address, "edit"),
    }


async def test_asking_for_the_list_of_tasks_is_no_job(team):
    await team.coder.tasks(team.worker.address, grant=team.narrow)
    assert await states(team.worker) == await states(team.coder) == []


async def test_each_way_that_a_job_can_end(team):
    @team.worker.task(scope="edit:auth/login.py")
    async def crash(args: Edit):
        raise RuntimeError

    assert await code(team.edit(path="elsewhere")) == "out_of_scope"
    assert await code(team.edit(push=True)) == "out_of_scope"
    with pytest.raises(TaskFailed):
        await team.coder.ask(team.worker.address, "crash", grant=team.narrow)
    await team.worker.__aexit__()
    with pytest.raises(TimeoutError) as late:
        await team.edit(timeout=0.3)
    await team.worker.__aenter__()
    assert await code(team.coder.wait(late.value.request)) == "too_late"

    taken, ran = [("sent", None), ("accepted", None)], ("running", None)
    endings = [("refused", "out_of_scope")] * 2 + [
        ("failed", "task_failed"),
        ("expired", "too_late"),
    ]
    assert await states(team.worker) == [
        *(*taken, endings[0]),
        *(*taken, ran, endings[1]),
        *(*taken, ran, endings[2]),
        *(*taken, endings[3]),
    ]
    assert [state for state in await states(team.coder) if state[0] != "sent"] == endings


@pytest.mark.parametrize("scope", ["edit", "push:main"])
async def test_a_review_before_or_during_the_run(team, scope):
    human, worker = team.human, team.worker
    worker.set_policy([Rule(scope=scope, action="review", approvers=[human.address])])
    grant = human.grant(team.coder.address, ["edit:auth", "push:main"])
    request = await pending(team.edit(grant, push=True, wait_for_approval=False))
    [opened], [own] = await so_far(human, ReviewOpened), await so_far(worker, ReviewOpened)
    assert (opened.receiver, opened.caller, opened.task) == (
        worker.address,
        team.coder.address,
        "edit",
    )
    assert own.review == opened.review
    await human.approve(opened.review)
    await team.coder.wait(request)
    middle = {"edit": ["approval", "accepted"], "push:main": ["running", "approval"]}[scope]
    assert [state for state, _ in await states(worker)] == [
        "sent",
        "accepted",
        *middle,
        "running",
        "done",
    ]
    assert [state for state, _ in await states(team.coder)][:2] == ["sent", "approval"]


async def test_a_task_that_is_denied_a_further_need_is_running_again(team):
    human, worker = team.human, team.worker
    worker.set_policy([Rule(scope="push", action="review", approvers=[human.address])])

    @worker.task(scope="edit")
    async def careful(args: Edit, call):
        with pytest.raises(Refused):
            await call.require("push")

    request = await pending(human.ask(worker.address, "careful", wait_for_approval=False))
    await human.deny(*await human.reviews())
    await human.wait(request)
    assert [state for state, _ in await states(worker)][-3:] == ["approval", "running", "done"]


async def test_blocking_a_caller_ends_its_waiting_jobs_for_good(team):
    await team.worker.drain()
    (await posted(team.coder, team.edit())).cancel()
    await team.worker.idle()
    team.worker.block(team.coder.address)
    team.worker.unblock(team.coder.address)
    await team.restart()
    assert (await states(team.worker), team.ran) == ([("sent", None), ("refused", None)], [])


async def test_a_new_home_learns_how_its_old_jobs_ended_and_runs_none(team, start, tmp_path):
    await team.edit()
    await team.worker.__aexit__()
    restored = await start("worker", identity=team.worker.identity, home=tmp_path / "new")
    assert await states(restored) == [("sent", None), ("done", None)]


async def test_another_process_sees_the_same_events(network, start, alice, tmp_path):
    bob = await start("bob", identity=Identity.generate(), home=tmp_path)
    bob.trust(alice.address)
    where = (network.algod_url, network.indexer_url, network.token, tmp_path)
    watcher = await spawn("python", "-c", WATCHER, bob.identity.mnemonic(), *where)
    assert await watcher.stdout.readline() == b"ready\n", await watcher.stderr.read()
    events = bob.events()
    await alice.send(bob.address, "hello")
    await (await bob.receive(5)).reply("hello to you")
    out, _ = await asyncio.wait_for(watcher.communicate(), 10)
    ours = [await anext(events) for _ in "12"]
    assert [type(event) for event in ours] == [MessageHeard, SendSettled]
    assert list(map(json.loads, out.splitlines())) == [
        [type(event).__name__, event.number, event.txid] for event in ours
    ]


async def test_a_change_that_is_rolled_back_has_no_event(alice, bob, monkeypatch):
    await alice.send(bob.address, "first")
    await bob.idle()
    events, run, failures = bob.events(), Database.run, []

    def fail_two_commits(db, statement, *values):
        if (
            statement == "COMMIT"
            and db.owner == bob.address
            and len(failures) < 2
            and db.value("SELECT max(number) FROM events") == 2
        ):
            failures.append(statement)
            raise StoreUnavailable("store_unwritable", "The disk is full", "Free some")
        return run(db, statement, *values)

    monkeypatch.setattr(Database, "run", fail_two_commits)
    await alice.send(bob.address, "second")
    [event] = await so_far(bob, MessageHeard, events)
    assert (event.number, len(failures)) == (2, 2)


async def test_a_reader_goes_on_after_a_restart_from_where_it_stopped(alice, bob):
    receipts = [await alice.send(bob.address, text) for text in "abc"]
    first, *_ = await so_far(bob, MessageHeard)
    stopped = bob.events()
    await bob.__aexit__()
    with pytest.raises(AlgoChatError) as caught:
        await anext(stopped)
    assert caught.value.code == "not_running"
    await bob.__aenter__()
    rest = await so_far(bob, MessageHeard, bob.events(after=first.number))
    assert [event.txid for event in rest] == [receipt.txid for receipt in receipts[1:]]


@pytest.mark.parametrize("after", [-1, 10**6, "0", 0.0, True])
async def test_a_place_that_no_event_has_is_refused(alice, after):
    with pytest.raises(BadInput) as caught:
        alice.events(after=after)
    assert caught.value.code == "no_event"


async def test_a_reader_that_falls_behind_is_told_once_and_reads_on(alice, bob, monkeypatch):
    monkeypatch.setattr(event_log, "MAX_KEPT", 10)
    events = alice.events()
    await asyncio.gather(*(alice.send(bob.address, "a") for _ in range(25)))
    with pytest.raises(AlgoChatError) as caught:
        await anext(events)
    assert caught.value.code == "events_missed"
    assert [event.number for event in await so_far(alice, SendSettled, events)] == [*range(16, 26)]


async def test_events_asked_for_before_entry_begin_with_catching_up(alice, bob):
    await alice.send(bob.address, "before")
    await bob.idle()
    await bob.__aexit__()
    receipt, events = await alice.send(bob.address, "while away"), bob.events()
    with pytest.raises(AlgoChatError) as caught:
        await anext(events)
    assert caught.value.code == "not_running"
    await bob.__aenter__()
    assert [event.txid for event in await so_far(bob, MessageHeard, events)] == [receipt.txid]


@pytest.mark.parametrize("trusted_first", [True, False])
async def test_a_new_home_hears_only_what_reaches_its_inbox(
    network, alice, bob, tmp_path, trusted_first
):
    await alice.send(bob.address, "answered")
    await (await bob.receive(5)).reply("done")
    await bob.__aexit__()
    receipt = await alice.send(bob.address, "unanswered")
    restored = Agent("bob", network=network, identity=bob.identity, home=tmp_path / "new")
    if trusted_first:
        restored.trust(alice.address)
    async with restored:
        restored.trust(alice.address)
        assert [event.txid for event in await so_far(restored, MessageHeard)] == [receipt.txid]
        assert restored.message(receipt.txid).redelivered


async def test_only_a_users_own_posts_are_settled(alice, bob):
    room = await alice.create_room([bob.address])
    receipt = await room.post("hello")
    await room.remove([bob.address])
    [event] = await so_far(alice, SendSettled)
    assert (event.txid, event.status, event.round) == (receipt.txid, "sent", receipt.round)


async def test_a_send_that_is_signed_again_names_the_id_that_its_caller_was_given(
    start, relay, bob
):
    carol, held, refuse = (
        await start("carol", network=relay),
        asyncio.Event(),
        refuse_posts({0}.__contains__),
    )
    await carol.send(bob.address, "opens the channel")

    async def refuse_late(request, forward):
        if request.method == "POST":
            await held.wait()
        return await refuse(request, forward)

    relay.algod, events = refuse_late, carol.events()
    sends = (carol.send(bob.address, text, timeout=0.3) for text in "ab")
    errors = await asyncio.gather(*sends, return_exceptions=True)
    held.set()
    settled = await so_far(carol, SendSettled, events)
    assert [(e.status, e.earlier_txids) for e in settled] == [("sent", (e.txid,)) for e in errors]


async def test_requests_behind_a_backlog_are_dropped_by_a_block_too(team, monkeypatch):
    monkeypatch.setattr(job_mail, "BATCH", 1)
    await team.worker.__aexit__()
    for _ in range(3):
        (await posted(team.coder, team.edit())).cancel()
    async with team.worker.offline() as worker:
        await worker.history()
        worker.block(team.coder.address)
        worker.unblock(team.coder.address)
    await team.worker.__aenter__()
    await team.worker.idle()
    assert team.ran == []


async def test_perform_sees_a_grant_behind_a_backlog_and_files_no_request(team, monkeypatch):
    monkeypatch.setattr(job_mail, "BATCH", 1)
    await team.worker.__aexit__()
    for _ in range(3):
        (await posted(team.lead, team.edit(None, team.lead))).cancel()
    await team.coder.send_grant(team.narrow, to=team.worker.address)
    async with team.worker.offline() as worker:
        await worker.history()
        events = worker.events()
        assert await worker.perform("edit", {"path": "auth/login.py"}, caller=team.coder.address)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(events), 0.02)


async def test_a_new_home_does_not_hear_a_post_that_was_answered_after_the_room_moved(
    network, start, alice, bob, tmp_path
):
    carol = await start("carol")
    room = await alice.create_room([bob.address, carol.address])
    await room.post("answered")
    post = await bob.receive(5)
    await room.remove([carol.address])
    await bob.idle()
    await post.reply("done")
    await bob.__aexit__()
    receipt = await room.post("unanswered")
    restored = Agent("bob", network=network, identity=bob.identity, home=tmp_path / "new")
    restored.trust(alice.address)
    async with restored:
        assert [event.txid for event in await so_far(restored, MessageHeard)] == [receipt.txid]
        with restored.unread() as unread:
            assert [message.text for message in unread] == ["unanswered"]


async def test_mail_in_doubt_is_heard_in_order_though_nobody_takes_it(start, alice, tmp_path):
    carol = await start("carol")
    receipts = [await alice.send(carol.address, "before the restore")]
    await carol.__aexit__()
    restored = await start("carol", identity=carol.identity, home=tmp_path / "new")
    receipts.append(await alice.send(carol.address, "after it"))
    await restored.requests()
    await restored.drain()
    events = restored.events()
    restored.trust(alice.address)
    heard = [await asyncio.wait_for(anext(events), 5) for _ in receipts]
    assert [event.txid for event in heard] == [receipt.txid for receipt in receipts]
