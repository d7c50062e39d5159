"""Junk displaces only junk, and no work starts that could not be answered."""

import asyncio

from algochat import Review
from algochat.agent.grants import approvals, store
from algochat.agent.tasks import quota
from algochat.delegation.approval import Quorum
from algochat.wire.request import Notice
from tests.delegation.team import Edit, code, pending, posted, send_notice, unanswered
from tests.delegation.test_approvals import review
from tests.support import balance, count_rows, eventually, pay


async def test_junk_evicts_no_request_of_a_root_a_delegate_or_a_buyer(
    network, team, start, alice, monkeypatch
):
    monkeypatch.setattr(quota, "FOR_WAITING", quota.Space(2, 1 << 20))
    monkeypatch.setattr(quota, "PAUSE_SECONDS", 0)
    worker = team.worker

    @worker.task(public=True, price="0.1 ALGO")
    async def sell(args: Edit):
        return "sold"

    await worker.idle()
    await worker.drain()
    team.lead.keep_grant(team.wide)
    asks = [
        await posted(team.human, team.edit(None, team.human)),
        await posted(team.coder, team.edit()),
        await posted(team.lead, team.edit(None, team.lead)),
        await posted(alice, alice.ask(worker.address, "sell", max_price="1 ALGO")),
    ]
    for grant in [None, alice.grant(alice.address, "edit:auth")] * 2:
        (await posted(alice, team.edit(grant, alice))).cancel()
    await worker.idle()
    await eventually(lambda: count_rows(network, worker, "jobs", "state = 'sent'") == len(asks) + 2)
    await team.restart()
    assert all(await asyncio.gather(*asks))


async def test_junk_reviews_and_grants_push_out_only_their_senders_own(
    network, team, alice, monkeypatch
):
    monkeypatch.setattr(approvals, "MAX_KEPT_OF_STRANGERS", 3)
    monkeypatch.setattr(store, "MAX_KEPT_OF_STRANGERS", 3)
    human = team.human
    review(team, "edit", human)
    await pending(team.edit(wait_for_approval=False))
    [real], grant = await human.reviews(), team.lead.grant(human.address, "real")
    await team.lead.send_grant(grant)
    for number in range(4):
        quorums = (Quorum(needed=1, approvers=(human.address,)),)
        junk = dict(real) | {"receiver": alice.address, "request": str(number), "quorums": quorums}
        await send_notice(network, alice, human, Notice(review=Review(**junk).encode()))
        await alice.send_grant(alice.grant(human.address, "junk"))
    kept = await human.reviews()
    human.trust(team.lead.address)
    assert (kept[0], len(kept), human.grants()) == (real, 3, [grant])


async def test_a_worker_with_no_funds_starts_nothing_and_says_so(team, network, caplog):
    worker = team.worker
    await team.edit()
    spare = await balance(network, worker) - 100_000 - 1000
    await pay(network, worker.identity, team.human.address, amount=spare)
    await worker.idle()
    assert await unanswered(team.coder, worker, team.edit())
    assert (len(team.ran), worker.audit()[-1].code) == (1, "insufficient_funds")
    assert "A task was not started" in caplog.text
    await network.fund(worker.address, 1_000_000)
    assert await team.edit()


async def test_a_grant_earns_refusals_for_only_a_day_after_it_expires(team, clock):
    clock.shift(3 * 3600)
    assert await code(team.edit()) == "expired"
    clock.shift(24 * 3600)
    assert await unanswered(team.coder, team.worker, team.edit())
