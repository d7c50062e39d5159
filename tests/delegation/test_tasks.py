import asyncio
import shutil
import sys
from functools import partial
from uuid import UUID

import pytest
from pydantic import BaseModel, Field, field_validator

from algochat import Agent, BadData, BadInput, Call, Refused, Rule, TaskFailed, Timeout
from algochat.agent.tasks import billing, server
from algochat.agent.tasks.worker import Worker
from algochat.wire.request import Ask
from tests.delegation.chains import forge, link
from tests.delegation.team import (
    Done,
    Edit,
    code,
    ignored,
    posted,
    refusal,
    send_ask,
    serve_edits,
    unanswered,
)
from tests.support import eventually, logged_codes, raises


async def test_a_covered_task_runs_and_another_never_starts(team):
    assert await team.edit() == {"edited": "auth/login.py"}
    refused = await refusal(team.edit(path="auth/other.py"))
    assert (refused.code, refused.link) == ("out_of_scope", 2)
    assert (refused.needed, refused.held) == (("edit:auth/other.py",), ("edit:auth/login.py",))
    assert team.ran == ["auth/login.py"]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"path": "auth/../billing.py"}, "bad_scope"),
        ({"path": "auth/*"}, "bad_scope"),
        ({"path": ""}, "bad_scope"),
        ({"path": ["auth/a"]}, "bad_arguments"),
    ],
)
async def test_arguments_cannot_reach_past_the_grant(team, arguments, code):
    request = team.lead.ask(team.worker.address, "edit", arguments, grant=team.wide)
    assert (await refusal(request)).code == code
    assert team.ran == []


async def test_require_stops_a_running_task(team):
    assert (await refusal(team.edit(push=True))).needed == ("push:main",)


async def test_a_root_needs_no_grant_and_can_be_limited(team):
    assert await team.edit(None, team.human, path="billing.py")
    team.worker.trust_root(team.human.address, ["edit:docs"])
    assert (await refusal(team.edit(None, team.human))).held == ("edit:docs",)
    assert (await refusal(team.edit())).held == ("edit:docs",)


async def test_revoking_stops_work_in_progress_at_its_next_require(team):
    @team.worker.task(scope="open-pr")
    async def slow(args: Edit, call: Call):
        await team.human.revoke(team.wide)
        await call.require("open-pr")
        team.ran.append("too far")

    assert (
        await refusal(team.lead.ask(team.worker.address, "slow", grant=team.wide))
    ).code == "revoked"
    assert team.ran == []


async def test_uses_are_charged_to_every_ancestor(team):
    parent = team.human.grant(
        team.lead.address, ["edit:auth"], uses=3, audience=team.worker.address
    )
    children = [
        team.lead.grant(team.coder.address, ["edit:auth"], parent=parent, uses=3) for _ in "ab"
    ]
    await refusal(team.edit(children[0], path="billing.py"))  # a refusal uses nothing up
    results = await asyncio.gather(
        *(team.edit(child) for child in children * 2), return_exceptions=True
    )
    assert [result.code for result in results if isinstance(result, Refused)] == ["used_up"]
    assert len(team.ran) == 3


async def test_a_failure_leaks_nothing(team):
    @team.worker.task(scope="open-pr")
    async def broken(args: Edit):
        raise RuntimeError("the password is hunter2")

    with pytest.raises(TaskFailed) as caught:
        await team.lead.ask(team.worker.address, "broken", grant=team.wide)
    assert "hunter2" not in str(caught.value)
    unknown = await refusal(team.lead.ask(team.worker.address, "typo", grant=team.wide))
    assert unknown.fix == "Ask for one of: edit, pay, broken"


async def test_a_restored_worker_repeats_nothing_and_recounts_nothing(team, start, tmp_path):
    counted = team.human.grant(
        team.coder.address, ["edit:auth"], uses=1, audience=team.worker.address
    )
    await team.edit(counted)
    await team.worker.__aexit__()
    restored = await start("worker", identity=team.worker.identity, home=tmp_path / "empty")
    ran = serve_edits(restored, team.human)
    assert (await refusal(team.edit(counted))).code == "uncountable"
    assert ran == []


def test_a_task_needs_a_scope_and_a_model():
    worker = Agent("worker")

    async def typed(args: Edit): ...
    async def untyped(args): ...

    for function, options in [
        (typed, {}),
        (typed, {"scope": []}),
        (typed, {"scope": "a", "public": True}),
        (typed, {"scope": "a", "price": "1 ALGO"}),
        (typed, {"scope": "a", "spends": "typo"}),
        (typed, {"scope": "a", "repeat": True}),
        (typed, {"scope": "a", "name": "algochat.tasks"}),
        (untyped, {"scope": "a"}),
    ]:
        with raises(BadInput, "bad_task"):
            worker.task(**options)(function)


async def test_a_refusal_costs_one_note_however_long_the_grant(team):
    await team.edit()
    scopes = [f"edit:auth/{n}/{'x' * 400}" for n in range(60)]
    long = team.lead.grant(team.coder.address, scopes, parent=str(team.wide))
    before = team.worker.spending().microalgos
    await refusal(team.edit(str(long)))
    assert team.worker.spending().microalgos - before == 1000


async def test_every_way_that_a_task_ends_is_answered(team):
    @team.worker.task(scope="open-pr")
    async def cancelled(args: Edit):
        raise asyncio.CancelledError

    @team.worker.task(scope="open-pr")
    async def grouped(args: Edit, call: Call):
        async with asyncio.TaskGroup() as group:
            for scope in ("push:a", "push:b"):
                group.create_task(call.require(scope))

    for task, error in [("cancelled", TaskFailed), ("grouped", Refused)]:
        with pytest.raises(error):
            await team.lead.ask(team.worker.address, task, grant=team.wide)


async def test_a_root_that_was_narrowed_stays_narrow_after_a_restart(network, start):
    human, worker = await start("human"), Agent("worker", network=network)
    serve_edits(worker, human)
    async with worker:
        worker.trust_root(human.address, ["edit:docs"])
    async with worker:
        assert (await refusal(human.ask(worker.address, "edit", {"path": "auth"}))).held == (
            "edit:docs",
        )


async def test_one_caller_cannot_take_every_slot(team, monkeypatch):
    monkeypatch.setattr(server, "MAX_RUNNING", 2)
    monkeypatch.setattr(server, "MAX_RUNNING_FOR_ONE_CALLER", 1)
    release = asyncio.Event()

    @team.worker.task(scope="open-pr")
    async def hang(args: Edit):
        await release.wait()

    asks = [team.lead.ask(team.worker.address, "hang", grant=team.wide) for _ in "ab"]
    hanging = [await posted(team.lead, ask) for ask in asks]
    assert await team.edit()
    release.set()
    await asyncio.gather(*hanging)


async def test_all_scopes_are_checked_before_the_task_starts(team):
    @team.worker.task(scope=["edit:{path}", "push:main"])
    async def refactor_and_push(args: Edit):
        team.ran.append("any of it")

    ask = team.lead.ask(
        team.worker.address, "refactor_and_push", Edit(path="auth"), grant=team.wide
    )
    refused = await refusal(ask)
    assert (refused.needed, refused.held) == (("edit:auth", "push:main"), ("edit:auth", "open-pr"))
    assert team.ran == []


async def test_validators_run_only_for_what_the_grant_covers(team):
    seen = []

    class Probe(BaseModel):
        path: str = Field(alias="file")

        @field_validator("path")
        @classmethod
        def follow(cls, path):
            seen.append(path)
            return path.replace("auth/shortcut", "billing.py")

    async def probe(args):
        team.ran.append(args.path)

    def ask(**arguments):
        return team.lead.ask(team.worker.address, "probe", arguments, grant=team.wide)

    team.worker.add_task("probe", Probe, probe, scope="edit:{path}")
    assert await code(ask(file="billing.py", path="auth/a")) == "out_of_scope"
    assert await code(ask(file="auth/shortcut")) == "out_of_scope"  # what it became is checked too
    await ask(file="auth/a")
    await team.human.revoke(team.wide)
    assert await code(ask(file="auth/b")) == "revoked"
    assert (seen, team.ran) == (["auth/shortcut", "auth/a"], ["auth/a"])


async def test_a_scope_can_hold_numbers_and_ids(team):
    class Close(BaseModel):
        ticket: int
        run: UUID = UUID(int=7)

    async def close(args): ...

    team.worker.add_task("close", Close, close, scope="close:{ticket}/{run}")
    grant = team.human.grant(team.coder.address, [f"close:12/{UUID(int=7)}"])
    await team.coder.ask(team.worker.address, "close", {"ticket": 12}, grant=grant)
    await team.coder.ask(team.worker.address, "close", Close(ticket=12), grant=grant)
    await refusal(team.coder.ask(team.worker.address, "close", {"ticket": 13}, grant=grant))


async def test_a_result_comes_back_as_the_type_asked_for(team):
    assert await team.edit(returns=Done) == Done(edited="auth/login.py")
    with raises(BadData, "bad_result"):
        await team.edit(returns=int)


async def test_a_task_can_fail_in_its_own_words_or_run_out_of_time(team):
    @team.worker.task(scope="open-pr")
    async def checked(args: Edit, call: Call):
        raise call.failure("check_failed", "Two tests fail", "Mend them")

    @team.worker.task(scope="open-pr", timeout=0.01)
    async def endless(args: Edit):
        await asyncio.Event().wait()

    with raises(TaskFailed, "check_failed", match="Two tests fail. Mend them."):
        await team.lead.ask(team.worker.address, "checked", grant=team.wide)
    with raises(TaskFailed, "task_timeout"):
        await team.lead.ask(team.worker.address, "endless", grant=team.wide)


async def test_a_task_can_be_opened_to_contacts(team):
    @team.worker.task(contacts=True)
    async def status(args: Edit, call: Call):
        return call.grant is None  # one that nobody has checked is not shown to the task

    ask = lambda: team.coder.ask(team.worker.address, "status", grant=team.narrow)  # noqa: E731
    assert await code(ask()) == "not_contact"
    team.worker.trust(team.coder.address)
    assert await ask() is True


async def test_spending_in_the_course_of_a_task_is_counted(team):
    @team.worker.task(scope="open-pr")
    async def shop(args: Edit, call: Call):
        for amount in ("0.5 ALGO", 500_000, 1):
            await call.spend(amount)
            team.ran.append(amount)

    terms = {"amount": "1 ALGO", "audience": team.worker.address}
    purse = team.human.grant(team.coder.address, "open-pr", **terms)
    assert await code(team.coder.ask(team.worker.address, "shop", grant=purse)) == "over_amount"
    assert team.ran == ["0.5 ALGO", 500_000]


async def test_a_task_delegates_only_part_of_what_it_was_passed(team):
    @team.worker.task(scope="open-pr")
    async def hand_on(args: Edit, call: Call):
        return str(call.delegate(team.coder.address, [f"edit:{args.path}"]))

    def ask(path, **options):
        arguments = {"path": path}
        return team.lead.ask(team.worker.address, "hand_on", arguments, grant=team.wide, **options)

    assert await code(ask("auth/a")) == "not_passed"
    assert await code(ask("auth/b", pass_on="edit:auth/a")) == "widened"
    with raises(BadInput, "widened", match="can only narrow"):
        await ask("billing.py", pass_on="edit:billing.py")
    assert await team.edit(await ask("auth/a", pass_on="edit:auth/a"), path="auth/a")


async def test_passing_on_never_makes_a_root_grant(team):
    @team.worker.task(scope="edit:{path}")
    async def root_of(args: Edit, call: Call):
        return call.passed.root

    ask = partial(
        team.lead.ask, team.worker.address, "root_of", {"path": "auth"}, pass_on="edit:auth"
    )
    team.worker.trust_root(team.lead.address)
    with pytest.raises(BadInput) as caught:
        await ask()
    assert (caught.value.code, team.lead.grants_sent()) == ("no_grant", [])
    assert await ask(grant=team.lead.grant(team.lead.address, "edit:auth")) == team.lead.address
    team.lead.keep_grant(team.wide)
    assert await ask() == team.human.address


async def test_a_request_that_is_not_confirmed_in_time_can_be_waited_for(team, start, relay):
    caller, released = await start("caller", network=relay), asyncio.Event()
    grant = team.human.grant(caller.address, "edit:auth")
    await team.edit(grant, caller)

    async def slow(request, forward):
        if request.method == "POST":
            await released.wait()
        return await forward()

    relay.algod = slow
    with raises(Timeout, "timeout", match="not confirmed") as late:
        await team.edit(grant, caller, timeout=0.01)
    assert f"job wait {late.value.request}" in late.value.fix
    with raises(Timeout, "timeout"):
        await caller.wait(late.value.request, timeout=0.01)
    released.set()
    assert await code(caller.wait(late.value.request)) == "too_late"


async def test_policy_blocks_what_a_grant_allows(team):
    team.worker.set_policy([Rule(scope="edit:auth/login.py", action="block")])
    assert await code(team.edit()) == await code(team.edit(None, team.human)) == "blocked"
    assert team.ran == []


async def test_a_root_that_is_removed_stops_counting(team):
    team.worker.trust(team.coder.address)
    team.worker.distrust_root(team.human.address)
    assert (await code(team.edit()), team.worker.roots()) == ("unknown_root", {})


async def test_a_request_waits_for_its_worker_but_not_past_its_deadline(team, clock):
    await team.worker.__aexit__()
    late = await posted(team.coder, team.edit(timeout=100))
    in_time = await posted(team.coder, team.edit(timeout=1000))
    clock.shift(500)
    await team.worker.__aenter__()
    assert (await code(late), await in_time) == ("too_late", {"edited": "auth/login.py"})
    assert len(team.ran) == 1


async def test_a_deadline_of_zero_has_passed(network, team):
    ask = Ask(task="edit", arguments=b"{}", deadline_ms=0)
    sent = await send_ask(network, team.human, team.worker, ask)
    assert await code(team.human.wait(sent.txid)) == "too_late"


async def test_a_caller_that_timed_out_can_wait_again(team):
    release = asyncio.Event()

    @team.worker.task(scope="open-pr")
    async def slow(args: Edit, call: Call):
        team.ran.append(call.id)
        await release.wait()
        return "done"

    asking = asyncio.ensure_future(team.lead.ask(team.worker.address, "slow", grant=team.wide))
    await eventually(lambda: team.ran)
    asking.cancel()
    with raises(Timeout, "timeout", match=team.ran[0]) as late:
        await team.lead.wait(team.ran[0], timeout=0.01)
    release.set()
    assert await team.lead.wait(late.value.request) == "done"
    with raises(BadInput, "no_request"):
        await team.coder.wait(team.ran[0])


# What is spent on callers


async def test_a_stranger_gets_no_answer_and_a_contact_gets_a_reason(team):
    made_up = team.lead.grant(team.coder.address, ["edit:auth"])
    for ask in (team.edit(None), team.edit(made_up), team.coder.tasks(team.worker.address)):
        assert await unanswered(team.coder, team.worker, ask)
    assert team.worker.audit() == []
    team.worker.trust(team.coder.address)
    assert await code(team.edit(made_up)) == "unknown_root"
    assert await code(team.edit(None)) == "no_grant"
    assert team.ran == []


async def test_a_copy_of_a_roots_grant_earns_nothing(team):
    extended = forge(team.wide, team.coder.identity, link(team.coder, expires=2**31))
    for copy in (team.wide, extended):
        assert await ignored(team.worker, team.post(copy))
    assert team.worker.audit() == []
    spent = team.coder.spending()
    assert (
        await code(team.edit(team.wide)) == "not_holder"
    )  # which an honest caller is told at once
    assert team.coder.spending() == spent


async def test_refusals_stop_before_they_drain_the_receiver(team, monkeypatch):
    monkeypatch.setattr(billing, "MAX_REFUSALS", 1)
    monkeypatch.setattr(billing, "MAX_REFUSALS_UNPROVED", 1)
    monkeypatch.setattr(billing, "HOUR", billing.DAY * 9999)
    monkeypatch.setattr(billing, "DAY", billing.DAY * 9999)
    assert await code(team.present(team.narrow, team.lead)) == "not_holder"
    assert await ignored(team.worker, team.post(team.narrow, team.lead))
    assert await code(team.edit(path="x")) == "out_of_scope"  # which has a ration of its own
    assert await unanswered(team.coder, team.worker, team.edit(path="x"))
    assert await team.edit()


async def test_work_does_not_start_when_its_answer_could_not_be_paid_for(team, start):
    frugal = await start("frugal", contact_budget="2000 microALGO")
    ran = serve_edits(frugal, team.human)

    def ask():
        return team.coder.ask(frugal.address, "edit", {"path": "auth/login.py"}, grant=team.narrow)

    for _ in range(2):
        await ask()
    assert await unanswered(team.coder, frugal, ask())
    assert (len(ran), frugal.audit()[-1].code) == (2, "sponsor_limit")


@pytest.mark.parametrize("when", ["later", "at the next start"])
@pytest.mark.localnet_only("a moved clock")
async def test_an_answer_that_could_not_be_sent_is_sent_again(
    team, start, clock, monkeypatch, caplog, network, when
):
    frugal = await start("frugal", contact_budget="2000 microALGO")
    frugal.trust_root(team.human.address)
    release = asyncio.Event()
    if when == "later":
        monkeypatch.setattr(server, "RESEND_SECONDS", 0.05)

    @frugal.task(scope="open-pr")
    async def slow(args: Edit, call: Call):
        team.ran.append(call.id)
        await release.wait()
        return "done"

    ask = partial(team.lead.ask, frugal.address, "slow", grant=team.wide)
    asks = [asyncio.ensure_future(ask()) for _ in range(3)]  # and the cap pays for two answers
    await eventually(lambda: len(team.ran) == 3)
    release.set()
    await eventually(lambda: "sponsor_limit" in logged_codes(caplog))
    assert not all(each.done() for each in asks)
    clock.shift(billing.DAY + 3600)
    await network.advance(1)
    if when != "later":
        await frugal.__aexit__()
        await frugal.__aenter__()
    assert (await asyncio.gather(*asks), len(team.ran)) == (["done"] * 3, 3)


async def test_a_home_from_a_backup_runs_nothing_that_was_answered_since(team, start, tmp_path):
    worker = await start("backed-up", home=tmp_path / "home")
    ran = serve_edits(worker, team.human)
    await worker.__aexit__()
    shutil.copytree(tmp_path / "home", tmp_path / "backup")
    async with worker:
        await team.human.ask(worker.address, "edit", timeout=3600)
        spent = worker.spending()
    restored = await start("backed-up", home=tmp_path / "backup")
    ran_again = serve_edits(restored, team.human)
    await restored.idle()
    assert (len(ran), ran_again, restored.spending()) == (1, [], spent)


async def test_a_result_that_is_too_dear_to_send_is_reported(team, start):
    frugal = await start("frugal", contact_budget="2000 microALGO")
    frugal.trust_root(team.human.address)

    @frugal.task(scope="open-pr")
    async def dump(args: Edit):
        return "x" * 50_000

    with raises(TaskFailed, "undelivered"):
        await team.lead.ask(frugal.address, "dump", grant=team.wide)


async def test_work_does_not_start_for_a_caller_whose_mail_needs_a_pre_shared_key(team):
    team.worker.create_psk(team.coder.address)
    with raises(Refused, "psk_only"):
        await team.edit()
    assert (team.ran, team.worker.audit()[-1].code) == ([], "psk_only")


# Crashes

TWO = ("once", "again")
DOOMED = """
import asyncio, sys
from pydantic import BaseModel
from algochat import Agent

class Nothing(BaseModel): ...

async def hang(args):
    print("started", flush=True)
    await asyncio.Event().wait()

worker = Agent("worker", network=sys.argv[1], home=sys.argv[2])
for name in ("once", "again"):
    worker.add_task(name, Nothing, hang, scope="open-pr")
asyncio.run(worker.run())
"""


async def test_a_killed_workers_tasks_are_reported_or_repeated(start, network, tmp_path):
    human, worker = await start("human"), await start("worker", home=tmp_path)
    worker.trust_root(human.address)
    once = human.grant(human.address, "open-pr", uses=2, audience=worker.address)
    url = f"{network.algod_url},{network.indexer_url},token={network.token}"
    command = (sys.executable, "-c", DOOMED, url, str(tmp_path))
    doomed = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    try:
        asks = [asyncio.ensure_future(human.ask(worker.address, t, grant=once)) for t in TWO]
        assert [await doomed.stdout.readline() for _ in asks] == [b"started\n"] * 2
        ran = []

        async def finish(args, call):
            ran.append(call.task)

        for name in TWO:
            worker.add_task(name, Edit, finish, scope="open-pr", repeatable=name == "again")
        await worker.idle()
        assert not any(ask.done() for ask in asks)  # a living worker keeps its jobs
    finally:
        doomed.kill()
        await doomed.wait()
    interrupted, repeated = await asyncio.gather(*asks, return_exceptions=True)
    assert (interrupted.code, repeated, ran) == ("interrupted", None, ["again"])
    assert "interrupted" in [receipt.outcome for receipt in worker.audit()]


async def test_a_task_that_keeps_dying_is_given_up(team):
    @team.worker.task(scope="open-pr", repeatable=True)
    async def fatal(args: Edit):
        team.ran.append("start")
        await asyncio.Event().wait()

    asking = asyncio.ensure_future(team.lead.ask(team.worker.address, "fatal", grant=team.wide))
    for starts in (1, 2, 3):
        await eventually(lambda starts=starts: len(team.ran) == starts)
        await team.restart()
    with raises(TaskFailed, "interrupted", match="may be partly done"):
        await asking
    assert len(team.ran) == 3


async def test_a_repeat_that_is_no_longer_allowed_is_reported_as_interrupted(team):
    @team.worker.task(scope="open-pr", repeatable=True)
    async def long(args: Edit):
        team.ran.append("start")
        await asyncio.Event().wait()

    asking = asyncio.ensure_future(team.lead.ask(team.worker.address, "long", grant=team.wide))
    await eventually(lambda: team.ran)
    team.worker.set_policy([Rule(scope="open-pr", action="block")])
    await team.restart()
    with raises(TaskFailed, "interrupted", match="may be partly done"):
        await asking
    assert team.ran == ["start"]


async def test_a_refusal_stays_one_if_the_worker_dies_just_after_sending_it(team, monkeypatch):
    team.worker.set_policy([Rule(scope="edit", action="block")])
    with monkeypatch.context() as patch:
        patch.setattr(Worker, "release", lambda *_, **__: None)
        assert await code(team.edit()) == "blocked"
        team.worker.set_policy([])
        spent = team.worker.spending()
        await team.worker.__aexit__()
    await team.worker.__aenter__()
    await team.worker.idle()
    assert (team.ran, team.worker.spending()) == ([], spent)


async def test_draining_finishes_what_runs_and_leaves_the_rest(team):
    release = asyncio.Event()

    @team.worker.task(scope="open-pr")
    async def slow(args: Edit):
        team.ran.append("slow")
        await release.wait()

    running = asyncio.ensure_future(team.lead.ask(team.worker.address, "slow", grant=team.wide))
    await eventually(lambda: team.ran)
    draining = asyncio.ensure_future(team.worker.drain())
    waiting = await posted(team.coder, team.edit())
    release.set()
    await asyncio.gather(draining, running, team.worker.idle())
    assert team.ran == ["slow"]
    await team.restart()
    assert await waiting


# Without a function, or without a request


async def test_a_pulled_request_has_passed_just_now(team):
    team.worker.add_task("edit", Edit, scope="edit:{path}")
    assert await code(team.edit(path="billing.py")) == "out_of_scope"
    revoked = await posted(team.coder, team.edit())
    await team.worker.idle()
    good = await posted(team.lead, team.edit(team.wide, team.lead, path="auth/a"))
    await team.worker.idle()
    await team.lead.revoke(team.narrow)
    call = await team.worker.next_task()
    assert (call.caller, call.arguments, call.scopes) == (
        team.lead.address,
        Edit(path="auth/a"),
        ("edit:auth/a",),
    )
    assert await code(call.require("push:main")) == "out_of_scope"
    await call.require("open-pr")
    await call.finish({"ok": True})
    assert (await code(revoked), await good) == ("revoked", {"ok": True})
    with raises(BadInput, "finished"):
        await call.fail("twice")
    with pytest.raises(Timeout):
        await team.worker.next_task(timeout=0.01)


async def test_a_pulled_request_can_fail_or_be_interrupted(team):
    team.worker.add_task("edit", Edit, scope="edit:{path}")
    asks = [await posted(team.coder, team.edit()) for _ in range(3)]
    await (await team.worker.next_task()).fail("The file is locked")
    await team.worker.next_task()
    await team.restart()
    await (await team.worker.next_task()).finish("never taken, so never interrupted")
    ends = await asyncio.gather(*asks, return_exceptions=True)
    codes = sorted(getattr(end, "code", "done") for end in ends)
    assert codes == ["done", "interrupted", "task_failed"]


async def test_a_pulled_request_borrows_no_rights_until_it_is_finished(team, start):
    ran = serve_edits(store := await start("store"), team.worker)
    team.worker.add_task("edit", Edit, scope="edit:{path}")
    asking = await posted(team.coder, team.edit())
    call = await team.worker.next_task()
    assert await code(team.worker.ask(store.address, "edit")) == "no_grant"
    await call.finish()
    await asyncio.gather(asking, team.worker.ask(store.address, "edit"))
    assert len(ran) == 1


async def test_a_tool_call_goes_through_the_same_gate(team):
    worker, coder = team.worker, team.coder
    terms = {"uses": 2, "audience": worker.address}
    grant = team.human.grant(coder.address, "edit:auth", **terms)

    def perform(path):
        return worker.perform("edit", {"path": path}, caller=coder.address)

    assert await code(perform("auth/a")) == "no_grant"
    await coder.send_grant(grant, to=worker.address)
    await worker.idle()
    await worker.check_grant(coder.address, grant, "edit:auth/a")  # which counts nothing
    assert await code(perform("billing.py")) == "out_of_scope"
    assert await perform("auth/a") == {"edited": "auth/a"}
    await worker.authorize(coder.address, "edit:auth/b", action="a tool")
    assert await code(worker.authorize(coder.address, "edit:auth/b")) == "used_up"
    outcomes = [receipt.outcome for receipt in worker.audit()]
    assert outcomes == ["refused", "refused", "allowed", "done", "allowed", "refused"]
