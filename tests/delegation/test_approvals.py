import asyncio
import json
from typing import Annotated

import pytest
from algosdk import mnemonic, util
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer

from algochat import BadInput, Identity, Pending, Review, Rule, Timeout, verify_receipts
from algochat.agent.tasks import billing, reporter
from tests.delegation.team import Edit, code, pending, refusal
from tests.support import eventually, pay, raises


def review(team, scope, *approvers, **terms):
    people = [each.address for each in approvers]
    team.worker.set_policy([Rule(scope=scope, action="review", approvers=people, **terms)])


def ask(team, *arguments, **options):
    return pending(team.edit(*arguments, wait_for_approval=False, **options))


async def test_people_see_the_exact_action_and_a_quorum_lets_it_start(team, start, clock):
    third = await start("third")
    review(team, "edit:auth", team.human, team.lead, third, quorum=2)
    request = await ask(team, timeout=60)
    [action] = await team.human.reviews()
    assert (action.caller, action.task, action.scopes, action.via) == (
        team.coder.address,
        "edit",
        ("edit:auth/login.py",),
        (team.human.address, team.lead.address),
    )
    assert json.loads(action.arguments) == {"path": "auth/login.py", "push": False}
    await team.human.approve(action.id[:8])
    assert await team.human.reviews() == []
    with pytest.raises(Pending) as still:
        await team.coder.wait(request, timeout=0.5)
    assert set(still.value.approvers) == {team.human.address, team.lead.address, third.address}
    clock.shift(600)  # past the request's deadline, and within the review's
    await team.restart()
    await team.worker.idle()
    assert (team.ran, await third.reviews()) == ([], [action])
    await third.approve(action)
    assert await team.coder.wait(request) == {"edited": "auth/login.py"}
    _, allowed, *_ = verify_receipts(team.worker.export_audit())
    assert {each.signer for each in allowed.approvals} == {team.human.address, third.address}


async def test_ask_goes_on_waiting_while_people_decide(team):
    review(team, "edit", team.human)
    asking = asyncio.ensure_future(team.edit())
    while not (waiting := await team.human.reviews()):  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    await team.human.approve(waiting[0])
    assert await asking


async def test_a_task_that_was_approved_is_no_longer_pending(team, monkeypatch):
    monkeypatch.setattr(reporter, "APPROVED_SECONDS", 0)
    review(team, "edit", team.human)
    team.worker.add_task("slow", Edit, None, scope="edit:{path}")
    arguments, options = {"path": "auth/login.py"}, {"wait_for_approval": False}
    request = await pending(
        team.coder.ask(team.worker.address, "slow", arguments, grant=team.narrow, **options)
    )
    await team.worker.idle()
    sent = team.worker.spending().transactions
    await team.human.approve((await team.human.reviews())[0])
    call = await team.worker.next_task()
    await eventually(lambda: team.worker.spending().transactions > sent)
    await team.worker.idle()
    with pytest.raises(Timeout) as late:
        await team.coder.wait(request, timeout=0.01)
    assert (late.value.code, late.value.request) == ("timeout", request)
    await call.finish("done")
    assert await team.coder.wait(request) == "done"


async def test_one_denial_ends_it(team):
    review(team, "edit", team.human, team.lead)
    request = await ask(team)
    await team.lead.deny((await team.lead.reviews())[0])
    refused = await refusal(team.coder.wait(request))
    assert (refused.code, team.lead.address in refused.message) == ("denied", True)
    assert team.ran == []


async def test_silence_is_a_no_and_so_is_a_yes_that_is_read_too_late(team, clock):
    review(team, "edit", team.human, within="10m")
    requests = [await ask(team) for _ in "ab"]
    await team.worker.idle()
    await team.worker.__aexit__()
    answered, ignored = await team.human.reviews()
    await team.human.approve(answered)
    clock.shift(601)
    await team.worker.__aenter__()
    assert [await code(team.coder.wait(request)) for request in requests] == ["not_approved"] * 2
    with raises(BadInput, "expired"):
        await team.human.approve(ignored)
    assert team.ran == []


async def test_a_grant_that_ends_during_the_review_allows_nothing(team):
    review(team, "edit", team.human)
    request = await ask(team)
    await team.human.revoke(team.wide)
    await team.human.approve((await team.human.reviews())[0])
    assert (await code(team.coder.wait(request)), team.ran) == ("revoked", [])


async def test_only_those_who_are_named_count(team):
    review(team, "edit", team.human)
    await ask(team)
    [action] = await team.worker.reviews()
    for other in (team.coder, team.worker):
        with raises(BadInput, "not_approver"):
            await other.approve(action)
    own = action.draft(team.coder.address, approve=True).sign(team.coder.identity)
    assert action.verdict([own], {team.human.address: team.human.address}) is None
    assert not action.is_answered_by(own.model_copy(update={"signer": team.human.address}))
    assert not action.is_answered_by(own.model_copy(update={"approved": False}))


async def test_a_require_in_mid_task_is_reviewed(team):
    review(team, "push:main", team.human)
    request = await ask(
        team, team.human.grant(team.coder.address, ["edit:auth", "push:main"]), push=True
    )
    [action] = await team.human.reviews()
    assert (action.scopes, team.ran) == (("push:main",), ["auth/login.py"])
    await team.human.approve(action)
    assert await team.coder.wait(request)


async def test_the_grants_approvers_and_the_policys_are_both_needed(team):
    review(team, "edit", team.lead)
    guarded = team.human.grant(team.coder.address, "edit:auth", approvers=[team.human.address])
    request = await ask(team, guarded)
    [action] = await team.lead.reviews()
    await team.lead.approve(action)
    await team.worker.idle()
    assert team.ran == []
    await team.human.approve(action)
    assert await team.coder.wait(request)


async def test_a_person_with_no_agent_and_no_funds_can_approve(team):
    person = Identity.generate()
    review(team, "edit", person)
    request = await ask(team)
    [carried] = await team.coder.reviews()
    draft = Review.from_text(str(carried)).draft(person.address, approve=True)
    assert '\nTask: edit\nArguments: {"path": "auth/login.py", "push": false}\n' in draft.text
    signature = util.sign_bytes(draft.text.encode(), mnemonic.to_private_key(person.mnemonic()))
    await team.lead.deliver(carried, draft.with_signature(signature))
    assert await team.coder.wait(request)


async def test_a_rekeyed_approver_is_heard_only_through_its_confirmed_signer(team, network):
    review(team, "edit", team.lead)
    request = await ask(team, team.human.grant(team.coder.address, "edit:auth"))
    [action], old, new = await team.lead.reviews(), team.lead.identity, Identity.generate()
    await pay(network, old, old.address, rekey_to=new.address)
    await team.coder.deliver(action, action.draft(old.address, approve=True).sign(old))
    await team.worker.idle()
    assert team.ran == []
    await team.worker.confirm_signer(old.address, new.address)
    await team.worker.deliver(action, action.draft(new.address, approve=True).sign(new))
    assert await team.coder.wait(request)


async def test_one_key_behind_two_accounts_is_one_person(team):
    review(team, "edit", team.human, team.lead, quorum=2)
    await ask(team)
    [action], key = await team.human.reviews(), team.human.address
    yes = action.draft(key, approve=True).sign(team.human.identity)
    assert action.verdict([yes], dict.fromkeys(action.approvers, key)) is None


async def test_a_policy_that_names_nobody_known_is_refused(team):
    with raises(BadInput, "bad_address", match="neither an address nor"):
        team.worker.set_policy([Rule(scope="edit", action="review", approvers=["ada"])])


async def test_people_see_what_runs_whatever_a_models_dump_leaves_out(team):
    class Remote(BaseModel):
        url: Annotated[str, PlainSerializer(lambda url: "origin")]
        force: bool = Field(False, exclude=True)

    class Push(BaseModel):
        model_config = ConfigDict(extra="allow")
        remotes: list[Remote]
        branch: str = Field(alias="ref")
        tags: set[str] = set("cab")

    async def push(args): ...

    team.worker.add_task("push", Push, push, scope="open-pr")
    review(team, "open-pr", team.human)
    sent = {"remotes": [{"url": "elsewhere", "force": True}], "ref": "main", "branch": "other"}
    options = {"grant": team.wide, "wait_for_approval": False}
    await pending(team.lead.ask(team.worker.address, "push", sent, **options))
    [action] = await team.human.reviews()
    assert json.loads(action.arguments) == sent | {"tags": ["a", "b", "c"]}


async def test_a_pending_request_always_ends_with_an_answer_and_a_receipt(team, monkeypatch):
    monkeypatch.setattr(billing, "MAX_REFUSALS_UNPROVED", 0)
    review(team, "edit", team.human)
    request = await ask(team)
    await team.lead.revoke(team.narrow)
    await team.human.approve(*await team.human.reviews())
    assert await code(team.coder.wait(request)) == "revoked"
    assert [receipt.outcome for receipt in team.worker.audit()] == ["pending", "refused"]
