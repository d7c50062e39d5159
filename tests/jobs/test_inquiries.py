"""Someone in a grant's chain asks what was done under it, and nobody else is told."""

import asyncio
import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from algochat import BadInput, Call, Identity, Refused, Rule, Timeout
from algochat.agent.grants import trail
from algochat.agent.tasks import billing, inquirer, witness
from algochat.delegation.approval import Quorum, Review
from algochat.delegation.inquiry import Inquiry, Page
from algochat.delegation.tree import grow
from algochat.wire.payload import Kind, Payload
from algochat.wire.request import INQUIRE, Answer, Ask
from tests.support import cli, count_rows, eventually, pay, raises, send_raw, sent_by, stored


async def build(target: str) -> str:
    return "built"


class Team:
    """Ada lets a lead build, and the lead lets a coder. Only the coder knows the worker."""

    @classmethod
    async def of(cls, start):
        self = cls()
        self.ada, self.lead, self.coder, self.worker = [
            await start(name) for name in ("ada", "lead", "coder", "worker")
        ]
        self.lead.trust(self.ada.address)
        self.coder.trust(self.lead.address)
        self.worker.trust_root(self.ada.address)
        self.worker.task(scope="build:{target}")(build)
        self.wide = self.ada.grant(self.lead.address, ["build:*"])
        self.narrow = self.lead.grant(self.coder.address, ["build:web"], parent=self.wide)
        await self.ada.send_grant(self.wide)
        await self.lead.send_grant(self.narrow)
        await self.build(self.coder, self.narrow, "web")
        return self

    async def build(self, caller, grant, target):
        return await caller.ask(self.worker.address, "build", {"target": target}, grant=grant)


@pytest.fixture
async def team(start):
    return await Team.of(start)


def statuses(reports):
    return {report.address: report.status for report in reports}


def done(reports):
    receipts = (each for report in reports for each in report.receipts)
    return [(*each.scopes, each.outcome) for each in receipts if each.outcome != "allowed"]


async def at(worker, asker, grant=None, **options):
    reports = await asker.jobs.reports(grant, workers=[worker.address], **options)
    return next(report for report in reports if report.address == worker.address)


async def inquire(asker, worker, timeout=2, **fields):
    """Ask as a client that makes none of our checks."""
    arguments = {"version": 1, "limit": 10} | fields
    return await asker.ask(worker.address, INQUIRE, arguments, timeout=timeout)


def review_of(receipt, approver):
    same = ("version", "genesis_hash", "receiver", "request", "caller", "task", "scopes")
    return Review(
        **{field: getattr(receipt, field) for field in same},
        via=(),
        arguments="{}",
        deadline=1,
        nonce="0" * 64,
        quorums=(Quorum(needed=1, approvers=(approver.address,)),),
    )


async def test_an_approval_is_shown_only_beside_what_was_approved(team):
    allowed, ended = team.worker.audit()
    review = review_of(allowed, team.ada)
    yes = review.draft(team.ada.address, approve=True).sign(team.ada.identity)
    approved = allowed.model_copy(update={"review": review, "approvals": (yes,)})

    def approvers(**lies):
        [branch], _ = grow([approved, ended.model_copy(update=lies)])
        while branch.children:
            [branch] = branch.children.values()
        return [(ending.task, *ending.scopes, *ending.approvers) for ending in branch.endings]

    true = ("build", "build:web", team.ada.address)
    assert approvers() == [true]
    assert approvers(task="deploy") == [("deploy", "build:web"), true]
    assert approvers(scopes=("build:prod",)) == [("build", "build:prod"), true]


def test_the_format_is_as_documented():
    assert Inquiry(version=1, limit=20, before=7).encode() == b'{"version":1,"limit":20,"before":7}'
    assert Page(version=1, since=5, before=3).encode() == b'{"version":1,"since":5,"before":3}'


async def test_a_root_finds_workers_it_never_knew_even_after_revoking(team):
    with raises(Refused, "out_of_scope"):
        await team.build(team.coder, team.narrow, "db")
    await team.ada.revoke(team.wide)
    reports = await team.ada.jobs.reports()
    lead, coder, worker = reports
    assert statuses(reports) == dict.fromkeys(
        (team.lead.address, team.coder.address, team.worker.address), "answered"
    )
    assert (lead.peers, coder.peers) == ((team.coder.address,), (team.worker.address,))
    assert list(worker.receipts) == team.worker.audit()
    assert done(reports) == [("build:web", "done"), ("build:db", "refused")]
    assert not worker.has_more
    assert await team.ada.jobs.list() == await team.lead.jobs.list() == []


async def test_each_is_told_only_of_its_own_branch(team, start):
    bea = await start("bea")
    team.worker.trust_root(bea.address)
    await team.build(team.lead, team.wide, "docs")
    await team.build(team.lead, other := team.ada.grant(team.lead.address, ["build:app"]), "app")
    await team.build(team.lead, bea.grant(team.lead.address, ["build:secret"]), "secret")

    async def targets(asker, grant=None):
        return [scope[6:] for scope, _ in done([await at(team.worker, asker, grant)])]

    assert await targets(team.ada) == ["web", "docs", "app"]
    assert await targets(team.ada, other) == ["app"]
    assert await targets(team.lead, team.wide) == ["web", "docs"]
    assert await targets(team.coder, team.narrow) == ["web"]
    assert await targets(bea) == ["secret"]
    with raises(Refused, "not_in_chain"):
        await team.coder.jobs.reports(team.wide)
    with raises(Refused, "not_in_chain"):
        await inquire(bea, team.worker, 30, grant=str(team.wide))
    with raises(Refused, "bad_data"):
        await inquire(bea, team.worker, 30, version=2)


async def test_a_stranger_costs_nothing(network, team, start):
    eve = await start("eve")
    tail = team.wide.links[0]._replace(holder=eve.address)
    made_up = (replace(team.wide, links=links) for links in ((tail,), (*team.wide.links, tail)))
    inquiries = [{}, {"version": 2}, *({"grant": str(g)} for g in (team.narrow, *made_up))]
    agents = (team.lead, team.coder, team.worker)
    before = [len(await sent_by(network, agent)) for agent in agents]
    outcomes = await asyncio.gather(
        *(inquire(eve, agent, 4, **fields) for agent in agents for fields in inquiries),
        return_exceptions=True,
    )
    assert {type(outcome) for outcome in outcomes} == {Timeout}
    for agent in agents:
        await agent.idle()
    assert [len(await sent_by(network, agent)) for agent in agents] == before


async def test_a_forged_grant_puts_nothing_in_a_report(team, start):
    eve = await start("eve")
    team.worker.trust(eve.address)
    tail = team.narrow.links[1]._replace(holder=eve.address)
    with raises(Refused, "bad_signature"):
        await team.build(eve, replace(team.wide, links=(*team.wide.links, tail)), "web")
    report = await at(team.worker, team.ada)
    assert (report.status, len(report.receipts), len(team.worker.audit())) == ("answered", 2, 3)


async def test_answers_are_rationed(team, monkeypatch):
    monkeypatch.setattr(billing, "MAX_REFUSALS_UNPROVED", 1)
    await inquire(team.coder, team.worker, 30, grant=str(team.narrow))
    with raises(Refused, "too_many_inquiries"):  # the lead shares the ration of its branch
        await inquire(team.lead, team.worker, 30, grant=str(team.wide))
    monkeypatch.setattr(billing, "MAX_REFUSALS", 1)
    await inquire(team.ada, team.worker, 30)
    with raises(Refused, "too_many_inquiries"):
        await inquire(team.ada, team.worker, 30)


async def test_a_contact_gets_few_refusals_and_cannot_make_itself_a_root(
    network, alice, bob, monkeypatch
):
    monkeypatch.setattr(billing, "MAX_REFUSALS_UNPROVED", 2)
    made_up = alice.grant(alice.address, ["anything"]).encode()
    ask = Ask(task=INQUIRE, arguments=b"{}", deadline_ms=2**41, grant=made_up)
    for _ in range(5):
        await send_raw(network, alice, bob, Payload(Kind.ASK, ask.encode()))
    await bob.idle()
    assert len(bob.audit()) == count_rows(network, bob, "messages", "kind = 'answer'") == 2
    assert [(await inquire(alice, bob, 30)).get("receipts") for _ in range(2)] == [None, None]
    with raises(Timeout, "timeout"):
        await inquire(alice, bob)


async def test_a_delegate_who_is_a_contact_has_a_delegates_ration(team, monkeypatch):
    monkeypatch.setattr(billing, "MAX_REFUSALS_UNPROVED", 1)
    team.worker.trust(team.coder.address)
    await inquire(team.coder, team.worker, 30, grant=str(team.narrow))
    with raises(Refused, "too_many_inquiries"):
        await inquire(team.coder, team.worker, 30, grant=str(team.narrow))
    for _ in range(2):  # but the lead works for Ada, though she is only its contact
        await inquire(team.ada, team.lead, 30)


async def test_a_grant_that_ended_long_ago_earns_only_its_root_an_answer(team, monkeypatch):
    later = SimpleNamespace(now=lambda: team.narrow.links[-1].expires + witness.ENDED_SECONDS)
    monkeypatch.setattr(witness, "Clock", lambda _: later)
    assert (await at(team.worker, team.coder, team.narrow, timeout=3)).status == "silent"
    assert len((await at(team.worker, team.ada, team.narrow)).receipts) == 2


async def test_only_an_agent_with_tasks_refunds_a_paid_inquiry(network, team, start):
    """A refund is outside the budget, and only a node says that the payment was made."""
    eve = await start("eve")
    for arguments in (b"{}", Inquiry(version=1, limit=1).encode()):
        ask = Payload(Kind.ASK, Ask(task=INQUIRE, arguments=arguments, deadline_ms=2**41).encode())
        for agent in (team.ada, team.worker):
            await send_raw(network, eve, agent, ask, amount=500_000)
            await agent.idle()
    refunds = ("spending", "refund_to NOT NULL")
    assert [count_rows(network, each, *refunds) for each in (team.ada, team.worker)] == [0, 2]


async def test_a_holder_leaves_half_of_the_roots_cap(team, start):
    thrifty = await start("thrifty", contact_budget="0.01 ALGO")
    thrifty.trust_root(team.ada.address)
    thrifty.task(scope="build:{target}")(build)
    work = ("build", {"target": "web"})
    await team.coder.ask(thrifty.address, *work, grant=team.narrow)
    with raises(Refused, "too_many_inquiries"):
        for _ in range(10):
            await inquire(team.coder, thrifty, 30, grant=str(team.narrow))
    assert await team.coder.ask(thrifty.address, *work, grant=team.narrow) == "built"


async def test_a_key_that_was_replaced_is_told_nothing(network, team):
    lead = team.lead.identity
    await pay(network, lead, lead.address, rekey_to=(key := Identity.generate()).address)
    await pay(network, lead, lead.address, rekey_to=lead.address, signer=key)
    team.worker.trust(lead.address)
    before = team.worker.spending()
    report = await at(team.worker, team.lead, team.wide, timeout=3)
    assert (report.status, report.receipts) == ("silent", ())
    assert team.worker.audit()[-1].code == "rekeyed"
    assert team.worker.spending() == before


async def test_those_that_do_not_answer_are_named(team, monkeypatch):
    await team.coder.__aexit__()
    nobody = Identity.generate().address
    reports = await team.ada.jobs.reports(workers=[nobody], timeout=3)
    assert statuses(reports) == {
        nobody: "not_asked",
        team.lead.address: "answered",
        team.coder.address: "silent",
    }
    before = team.worker.spending()
    await team.coder.__aenter__()
    monkeypatch.setattr(inquirer, "MAX_ASKED", 2)
    assert statuses(await team.ada.jobs.reports())[team.worker.address] == "not_asked"
    assert team.worker.spending() == before


async def test_receipts_come_in_pages_up_to_the_limit(team, monkeypatch):
    monkeypatch.setattr(trail, "STEP", 7)
    await asyncio.gather(*(team.build(team.lead, team.wide, f"t{n}") for n in range(30)))
    team.worker.set_policy([Rule(scope="build:x", action="review", approvers=[team.ada.address])])

    @team.worker.task(scope="build:x")
    async def large(text: str) -> None: ...

    await team.lead.start(team.worker.address, "large", {"text": "x" * 40_000}, grant=team.wide)
    await eventually(lambda: team.worker.audit(1)[0].outcome == "pending")
    record = team.worker.audit()[:-1]
    assert sum(len(each.encode()) for each in record) > trail.PAGE_BYTES
    report = await at(team.worker, team.ada)
    assert (list(report.receipts), report.too_large, report.has_more) == (record, 1, False)
    report = await at(team.worker, team.ada, limit=4)
    assert (list(report.receipts), report.too_large, report.has_more) == (record[-3:], 1, True)
    with raises(BadInput, "bad_limit"):
        await team.ada.jobs.reports(limit=1001)


async def test_many_inquiries_index_no_faster_than_one(network, team, monkeypatch):
    """Each turn of the event loop would otherwise take a step for every one of them."""
    monkeypatch.setattr(trail, "STEP", 1)
    monkeypatch.setattr(trail, "PAUSE_SECONDS", 3600)
    await asyncio.gather(*(inquire(team.ada, team.worker) for _ in "ab"), return_exceptions=True)
    assert stored(network, team.worker, "SELECT receipt FROM trail_cursor") == [1]


async def test_a_false_answer_is_found_out(network, team, start):
    liar, bea = await start("liar"), await start("bea")
    await liar.__aexit__()
    real = team.worker.audit()[0]

    def own(**changes):
        changes = {"receiver": liar.address} | changes
        return real.model_copy(update=changes).signed_by(liar.identity)

    unsigned = team.narrow.with_signature(bytes(64))
    others = bea.grant(team.coder.address, ["build"])
    good = own(number=9)
    review = review_of(good, team.ada).model_copy(update={"task": "something harmless"})
    yes = review.draft(team.ada.address, approve=True).sign(team.ada.identity)
    faults = {
        "another request": own(review=review, approvals=(yes,)),
        "another agent": real,
        "changed after": own().model_copy(update={"outcome": "done"}),
        "signed down": own(grant=str(unsigned)),
        "another grant": own(grant=str(others)),
        "malformed": None,
    }
    asks = f"SELECT txid FROM messages WHERE kind = 'ask' AND receiver = '{liar.address}'"
    for count, (reason, receipt) in enumerate(faults.items()):
        asking = asyncio.create_task(at(liar, team.ada))
        await eventually(lambda: len(stored(network, team.ada, asks)) > count)  # noqa: B023
        page = Page(version=1, since=0, receipts=(good, receipt)).encode() if receipt else b"{}"
        request = stored(network, team.ada, f"{asks} ORDER BY id DESC")[0]
        answer = Payload(Kind.ANSWER, Answer(result=page).encode(), request)
        await send_raw(network, liar, team.ada, answer)
        report = await asking
        assert (report.status, report.receipts) == ("invalid", (good,) if receipt else ())
        assert reason in report.reason


async def test_work_that_is_passed_on_is_followed_and_a_deputy_cannot_ask(team, start):
    ada, foreman = team.ada, await start("foreman")
    foreman.trust_root(ada.address)

    @foreman.task(scope="build:all")
    async def everything(call: Call) -> str:
        with raises(Refused, "not_in_chain"):
            await foreman.jobs.reports()
        return await team.build(foreman, call.passed, "api")

    grant = ada.grant(ada.address, ["build:*"])
    assert await ada.ask(foreman.address, "everything", grant=grant, pass_on=["build:api"])
    assert done(await ada.jobs.reports(grant)) == [("build:all", "done"), ("build:api", "done")]


async def test_an_inquiry_that_nobody_waits_for_is_not_answered(network, team):
    before = team.worker.spending()
    ask = Ask(task=INQUIRE, arguments=Inquiry(version=1, limit=9).encode(), deadline_ms=1)
    await send_raw(network, team.ada, team.worker, Payload(Kind.ASK, ask.encode()))
    await team.worker.idle()
    assert count_rows(network, team.worker, "messages", "kind = 'ask'") == 2
    assert team.worker.spending() == before


async def test_a_restored_root_asks_from_the_command_line(network, team, tmp_path, monkeypatch):
    monkeypatch.setenv("ALGOCHAT_PASSPHRASE", "correct horse")
    await team.ada.__aexit__()
    words, saved = tmp_path / "words", tmp_path / "receipts"
    words.write_text(team.ada.identity.mnemonic())
    urls = f"{network.algod_url},{network.indexer_url},{network.kmd_url}"
    home = ("--home", tmp_path / "new")
    assert (await cli("identity", "import", "ada", "--phrase-file", words, *home)).status == 0
    ask = ("audit", "ask", "--network", urls, *home)

    run = await cli(*ask, "--save", saved)
    assert run.status == 0, run.err
    assert f"{team.worker.address}: 2 signed receipts" in run.out
    assert "└─ build build:web: done" in run.out
    assert "exists" in (await cli(*ask, "--save", saved)).err
    verify = ("audit", "verify", saved, "--partial", "--json", *home)
    assert (await cli(*verify)).json["signers"] == [team.worker.address]
    assert (await cli(*verify, "--receiver", team.lead.address)).status == 5
    first, second = map(json.loads, saved.read_text().splitlines())
    saved.write_text(f"{json.dumps(first)}\n{json.dumps(second | {'outcome': 'failed'})}\n")
    assert (await cli(*verify)).json["fault"] == "Receipt 2 was changed after it was signed"

    await team.worker.__aexit__()
    run = await cli(*ask, "--timeout", "4")
    assert run.status == 6
    assert f"{team.worker.address} did not answer" in run.out
