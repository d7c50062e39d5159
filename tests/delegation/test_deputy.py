"""Work that is done for a caller does not get the agent's own rights, wherever it runs."""

import asyncio
import contextvars
import threading
from functools import partial

import pytest

from algochat import Agent, AlgoChatError, BadInput, Timeout
from tests.delegation.team import Edit, posted, refusal, serve_edits
from tests.support import eventually


@pytest.fixture(params=["as a root", "by a grant"])
async def borrow(request, team, start):
    """Asks for something that the worker has a right to, and its callers have not."""
    store, worker = await start("store"), team.worker
    serve_edits(store, worker if request.param == "as a root" else team.human)
    if request.param == "by a grant":
        worker.keep_grant(team.human.grant(worker.address, "edit:secrets"))
    ask = partial(worker.ask, store.address, "edit")
    assert await ask()
    return ask


async def test_a_pulled_call_binds_the_whole_process(team, borrow):
    worker = team.worker
    worker.add_task("edit", Edit, scope="edit:{path}")
    asking = await posted(team.coder, team.edit())
    call = await asyncio.create_task(worker.next_task())
    refused = await refusal(borrow())
    assert (refused.code, "grant=" in refused.fix, worker.is_deputy) == ("no_grant", True, True)
    with pytest.raises(BadInput) as caught:
        worker.narrow(team.coder.address, "edit:secrets")
    assert "parent=" in caught.value.fix
    await call.finish()
    await asyncio.gather(asking, borrow())


@pytest.mark.parametrize("way", ["thread", "executor", "to_thread", "task"])
async def test_work_that_a_task_hands_on_borrows_nothing(team, borrow, way):
    loop = asyncio.get_running_loop()
    await team.restart()  # so that it serves from code that is its own

    async def attempt(outcome):
        try:
            outcome.set_result(await borrow())
        except AlgoChatError as error:
            outcome.set_result(error.code)

    @team.worker.task(scope="open-pr")
    async def hand_off(args: Edit):
        outcome = loop.create_future()
        work = partial(asyncio.run_coroutine_threadsafe, attempt(outcome), loop)
        if way == "thread":
            threading.Thread(target=work).start()
        elif way == "executor":
            await loop.run_in_executor(None, work)
        elif way == "to_thread":
            await asyncio.to_thread(work)
        else:
            work()
        return await outcome

    assert await team.lead.ask(team.worker.address, "hand_off", grant=team.wide) == "no_grant"


@pytest.mark.parametrize("mark", ["made", "entered"])
async def test_a_strangers_call_leaves_the_programs_own_code_its_rights(team, network, mark):
    release, elsewhere = asyncio.Event(), contextvars.Context()
    make = partial(Agent, "shop", network=network)
    shop = make() if mark == "made" else elsewhere.run(make)

    @shop.task(public=True)
    async def slow(args: Edit):
        team.ran.append(shop.is_deputy)
        await release.wait()

    entry = shop.__aenter__()
    await (asyncio.create_task(entry, context=elsewhere) if mark == "made" else entry)
    try:
        shop.keep_grant(team.human.grant(shop.address, "edit:auth"))
        asking = asyncio.ensure_future(team.lead.ask(shop.address, "slow"))
        await eventually(lambda: team.ran)
        assert (team.ran, contextvars.Context().run(lambda: shop.is_deputy)) == ([True], True)
        assert await asyncio.create_task(team.edit(None, shop))
        assert shop.narrow(team.coder.address, "edit:auth")
        release.set()
        await asking
    finally:
        await shop.__aexit__()


async def test_a_deputy_that_gets_no_answer_is_told_the_way_on(team):
    @team.worker.task(scope="open-pr")
    async def onward(args: Edit):
        with pytest.raises(Timeout) as caught:
            await team.worker.ask(team.coder.address, "edit", timeout=0.2)
        return caught.value.fix

    assert "grant=" in await team.lead.ask(team.worker.address, "onward", grant=team.wide)
