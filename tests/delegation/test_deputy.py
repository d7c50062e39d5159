"""Work that is done for a caller does not get the agent's own rights, wherever it runs."""

import asyncio
import threading
from functools import partial

import pytest

from algochat import AlgoChatError, BadInput, Timeout
from tests.delegation.team import Edit, code, posted, refusal, serve_edits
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
    with worker.as_itself():
        assert await code(borrow()) == "no_grant"
    with pytest.raises(BadInput) as caught:
        worker.narrow(team.coder.address, "edit:secrets")
    assert "parent=" in caught.value.fix
    await call.finish()
    await asyncio.gather(asking, borrow())


@pytest.mark.parametrize("way", ["thread", "queue"])
async def test_work_that_loses_its_context_borrows_nothing(team, borrow, way):
    loop, queue = asyncio.get_running_loop(), asyncio.Queue()

    async def attempt(outcome):
        try:
            outcome.set_result(await borrow())
        except AlgoChatError as error:
            outcome.set_result(error.code)

    async def read_queue():
        await attempt(await queue.get())

    @team.worker.task(scope="open-pr")
    async def hand_off(args: Edit):
        outcome = loop.create_future()
        if way == "queue":
            queue.put_nowait(outcome)
        else:
            work = (attempt(outcome), loop)
            threading.Thread(target=asyncio.run_coroutine_threadsafe, args=work).start()
        return await outcome

    reader = asyncio.create_task(read_queue())
    assert await team.lead.ask(team.worker.address, "hand_off", grant=team.wide) == "no_grant"
    reader.cancel()


async def test_an_agent_that_serves_can_still_ask_for_itself(team, borrow):
    worker, release = team.worker, asyncio.Event()

    @worker.task(scope="open-pr")
    async def slow(args: Edit):
        team.ran.append(worker.is_deputy)
        await release.wait()

    with worker.as_itself():  # which the tasks that it serves do not inherit
        await team.restart()
        asking = asyncio.ensure_future(team.lead.ask(worker.address, "slow", grant=team.wide))
        await eventually(lambda: team.ran)
        assert await borrow()
    assert (team.ran, await code(borrow())) == ([True], "no_grant")
    [own] = worker.grants() or [worker.grant(worker.address, "edit:secrets")]
    assert await borrow(grant=own)
    release.set()
    await asking


async def test_a_deputy_that_gets_no_answer_is_told_the_way_on(team):
    @team.worker.task(scope="open-pr")
    async def onward(args: Edit):
        with pytest.raises(Timeout) as caught:
            await team.worker.ask(team.coder.address, "edit", timeout=0.2)
        return caught.value.fix

    assert "grant=" in await team.lead.ask(team.worker.address, "onward", grant=team.wide)
