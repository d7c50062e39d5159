import asyncio
from types import SimpleNamespace

import pytest
from aiohttp import web
from pydantic import BaseModel

from algochat import Agent, BadInput, Call, Identity, Refused, TaskFailed
from algochat.agent.tasks import serving, sponsors
from tests.support import on_chain, pay


class Edit(BaseModel):
    path: str = "secrets/key"
    push: bool = False


class Done(BaseModel):
    edited: str


def serve_edits(worker, human):
    ran = []
    worker.trust_root(human.address)

    @worker.task(scope="edit:{path}")
    async def edit(args: Edit, call: Call) -> Done:
        ran.append(args.path)
        if args.push:
            await call.require("push:main")
        return Done(edited=args.path)

    return ran


@pytest.fixture
async def team(start, relay):
    human, lead, coder = [await start(name) for name in ("human", "lead", "coder")]
    worker = await start("worker", network=relay)
    wide = human.grant(lead.address, ["edit:auth", "open-pr"], expires="2h")
    narrow = lead.grant(coder.address, ["edit:auth/login.py"], parent=wide)

    async def edit(grant=narrow, caller=coder, timeout=5, **arguments):
        arguments = {"path": "auth/login.py"} | arguments
        return await caller.ask(worker.address, "edit", arguments, grant=grant, timeout=timeout)

    ran = serve_edits(worker, human)
    return SimpleNamespace(**locals())


async def refusal(request):
    with pytest.raises(Refused) as caught:
        await request
    return caught.value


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
        ({}, "out_of_scope"),  # the default counts too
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


async def test_only_the_holder_can_use_a_grant(team):
    assert (await refusal(team.edit(team.wide))).code == "not_holder"


async def test_revoking_cuts_off_what_is_below_and_nothing_else(team):
    sibling = team.lead.grant(team.coder.address, ["edit:auth/login.py"], parent=team.wide)
    await team.edit()
    await team.human.revoke(team.narrow)
    assert (await refusal(team.edit())).code == "revoked"
    await team.edit(sibling)
    await team.human.revoke(team.wide)
    assert (await refusal(team.edit(sibling))).link == 1
    assert len(team.ran) == 2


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


async def test_a_receiver_that_cannot_see_revocations_refuses(team, relay):
    async def fail(request, forward):
        return (
            web.Response(status=403)
            if request.path == f"/v2/accounts/{team.human.address}"
            else await forward()
        )

    relay.algod = fail
    assert (await refusal(team.edit())).code == "stale"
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


async def test_a_rekeyed_issuer_stays_suspended_when_its_key_is_back(team, network):
    human, other = team.human.identity, Identity.generate()
    await pay(network, human, human.address, rekey_to=other.address)
    assert (await refusal(team.edit())).code == "rekeyed"
    await pay(network, human, human.address, rekey_to=human.address, signer=other)
    assert (await refusal(team.edit())).code == "rekeyed"


async def test_a_stranger_gets_no_answer_and_a_contact_gets_a_reason(team):
    made_up = team.lead.grant(team.coder.address, ["edit:auth"])
    spent = team.worker.spending()
    for grant in (None, made_up):
        with pytest.raises(TimeoutError, match="trusts the grant's root"):
            await team.edit(grant, timeout=0.2)
    assert team.worker.spending() == spent
    team.worker.trust(team.coder.address)
    assert (await refusal(team.edit(made_up))).code == "unknown_root"
    assert (await refusal(team.edit(None))).code == "no_grant"
    assert team.ran == []


async def test_refusals_stop_before_they_drain_the_receiver(team, monkeypatch):
    monkeypatch.setattr(sponsors, "MAX_REFUSALS", 1)
    await refusal(team.edit(path="x"))
    with pytest.raises(TimeoutError):
        await team.edit(path="x", timeout=0.2)
    assert await team.edit()


async def test_a_failure_leaks_nothing(team):
    @team.worker.task(scope="open-pr")
    async def broken(args: Edit):
        raise RuntimeError("the password is hunter2")

    with pytest.raises(TaskFailed) as caught:
        await team.lead.ask(team.worker.address, "broken", grant=team.wide)
    assert "hunter2" not in str(caught.value)
    unknown = await refusal(team.lead.ask(team.worker.address, "typo", grant=team.wide))
    assert unknown.fix == "Ask for one of: edit, broken"


async def test_a_request_runs_once_however_it_is_repeated(team, network):
    await team.edit()
    request = (await on_chain(network, address=team.coder.address, address_role="sender"))[0]
    await pay(network, team.coder.identity, team.worker.address, request["note"])
    await team.edit()
    assert len(team.ran) == 2


async def test_a_request_waits_for_its_worker_but_not_past_its_deadline(network, start):
    human, worker = await start("human"), Agent("worker", network=network)
    ran = serve_edits(worker, human)
    async with worker:
        pass
    with pytest.raises(TimeoutError):
        await human.ask(worker.address, "edit", {"path": "late"}, timeout=0.1)
    waiting = asyncio.create_task(human.ask(worker.address, "edit", Edit(path="in-time")))
    await asyncio.sleep(0.05)
    async with worker:
        await waiting
    assert ran == ["in-time"]


async def test_a_restored_worker_repeats_nothing_and_recounts_nothing(team, start, tmp_path):
    counted = team.human.grant(
        team.coder.address, ["edit:auth"], uses=1, audience=team.worker.address
    )
    await team.edit(counted, timeout=60)
    await team.worker.__aexit__()
    restored = await start("worker", identity=team.worker.identity, home=tmp_path / "empty")
    ran = serve_edits(restored, team.human)
    assert (await refusal(team.edit(counted))).code == "uncountable"
    assert ran == []


def test_a_task_needs_a_scope_and_a_model():
    worker = Agent("worker")

    async def typed(args: Edit): ...
    async def untyped(args): ...
    def blocking(args: Edit): ...

    for function, scope in [(typed, []), (typed, None), (untyped, "a"), (blocking, "a")]:
        with pytest.raises(BadInput):
            worker.task(scope=scope)(function)


async def test_a_copied_grant_cannot_use_up_its_holders_refusals(team, monkeypatch):
    monkeypatch.setattr(sponsors, "MAX_REFUSALS", 1)
    monkeypatch.setattr(sponsors, "MAX_REFUSALS_UNPROVED", 1)
    await refusal(team.edit(team.wide))
    with pytest.raises(TimeoutError):
        await team.edit(team.wide, timeout=0.2)
    assert (await refusal(team.edit(path="x"))).code == "out_of_scope"


async def test_a_refusal_costs_one_note_however_long_the_grant(team):
    await team.edit()
    scopes = [f"edit:auth/{n}/{'x' * 400}" for n in range(60)]
    long = team.lead.grant(team.coder.address, scopes, parent=str(team.wide))
    before = team.worker.spending().microalgos
    await refusal(team.edit(str(long)))
    assert team.worker.spending().microalgos - before == 1000


async def test_one_caller_cannot_take_every_slot(team, monkeypatch):
    monkeypatch.setattr(serving, "MAX_RUNNING", 2)
    monkeypatch.setattr(serving, "MAX_RUNNING_FOR_ONE_CALLER", 1)

    @team.worker.task(scope="open-pr")
    async def hang(args: Edit):
        await asyncio.Event().wait()

    for _ in range(2):
        with pytest.raises(TimeoutError):
            await team.lead.ask(team.worker.address, "hang", grant=team.wide, timeout=0.2)
    assert await team.edit()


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
            await team.lead.ask(team.worker.address, task, grant=team.wide, timeout=5)


async def test_a_root_that_was_narrowed_stays_narrow_after_a_restart(network, start):
    human, worker = await start("human"), Agent("worker", network=network)
    serve_edits(worker, human)
    async with worker:
        worker.trust_root(human.address, ["edit:docs"])
    async with worker:
        assert (await refusal(human.ask(worker.address, "edit", {"path": "auth"}))).held == (
            "edit:docs",
        )
