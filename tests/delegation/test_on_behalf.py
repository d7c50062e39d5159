"""A request on a peer's behalf has that peer's rights, and no others."""

import pytest

from algochat import Call, SendFailed
from tests.delegation.team import code, serve_edits
from tests.jobs.crew import seen
from tests.support import raises

EDIT = {"path": "auth/login.py"}


@pytest.fixture
async def cast(start):
    human, lead, worker, guest = [await start(n) for n in ("human", "lead", "worker", "guest")]
    serve_edits(worker, human)
    worker.trust(lead.address)
    for peer in (human, guest):
        lead.trust(peer.address)
    return human, lead, worker, guest


async def test_only_a_grant_that_the_peer_gave_is_picked(cast):
    human, lead, worker, guest = cast
    await human.send_grant(human.grant(lead.address, ["edit:auth"]))
    assert await lead.ask(worker.address, "edit", EDIT, on_behalf_of=human.address)
    as_guest = {"on_behalf_of": guest.address}
    assert await code(lead.ask(worker.address, "edit", EDIT, **as_guest)) == "no_grant"

    guests = human.grant(guest.address, ["edit:docs"])
    await guest.send_grant(guest.grant(lead.address, ["edit:docs"], parent=guests))
    job = await lead.start(worker.address, "edit", {"path": "docs/a"}, **as_guest)
    assert await job.result() == {"edited": "docs/a"}
    assert await code(lead.ask(worker.address, "edit", EDIT, **as_guest)) == "out_of_scope"


async def test_the_agents_own_standing_as_a_root_does_not_count(cast):
    human, lead, worker, guest = cast
    worker.trust_root(lead.address)
    assert await lead.ask(worker.address, "edit", EDIT)
    refused = lead.ask(worker.address, "edit", EDIT, on_behalf_of=guest.address)
    assert await code(refused) == "no_grant"
    await human.send_grant(human.grant(lead.address, ["edit:auth"]))
    assert await lead.ask(worker.address, "edit", EDIT, on_behalf_of=human.address)


async def test_the_fees_come_out_of_that_peers_share(start, cast):
    _, _, worker, guest = cast
    thrifty = await start("thrifty", contact_budget="0.0001 ALGO")
    with raises(SendFailed, "sponsor_limit"):
        await thrifty.start(worker.address, "edit", EDIT, on_behalf_of=guest.address)


async def test_a_spent_share_stops_an_answer_but_never_a_cancel(start, cast):
    _, _, worker, guest = cast
    thrifty = await start("thrifty", contact_budget="0.0015 ALGO")

    @worker.task(public=True)
    async def curious(call: Call) -> str:
        return await call.question("Why?")

    await worker.idle()
    job = await thrifty.start(worker.address, "curious", on_behalf_of=guest.address)
    await seen(job, "question")
    with raises(SendFailed, "sponsor_limit"):
        await job.answer("Because.")
    await job.cancel()
    await seen(job, "cancelled")
