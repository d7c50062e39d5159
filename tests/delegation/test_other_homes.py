"""What another home of the same key may have started is not started again."""

import asyncio
import shutil
from functools import partial

import pytest

from algochat import Agent, Rule, TaskFailed, verify_receipts
from algochat.agent.tasks.table import LAST_SECONDS, TWIN_SECONDS
from tests.delegation.team import Edit, code, pending, posted
from tests.support import balance, eventually


@pytest.fixture
def home(team, network, tmp_path):
    """Makes the team's worker afresh in the named home. All of them record in `team.ran`."""

    def make(name, **options):
        worker = Agent(
            "worker", network=network, identity=team.worker.identity, home=tmp_path / name
        )
        worker.trust_root(team.human.address)

        async def work(args):
            team.ran.append(name)

        worker.add_task("edit", Edit, work, scope="edit:{path}", **options)
        worker.add_task("sell", Edit, work, public=True, price="1 ALGO")
        return worker

    return make


@pytest.fixture(autouse=True)
async def stopped(team):
    await team.worker.__aexit__()


async def test_a_new_home_refunds_or_reports_what_came_before_it(network, team, home, clock):
    async with home("first") as worker:
        before = await balance(network, worker)
    old = await posted(team.coder, team.edit())
    clock.shift(2 * 3600)
    fresh = team.human.grant(team.coder.address, "edit:auth")
    asks = [
        await posted(team.coder, team.edit(fresh)),
        await posted(team.lead, team.lead.ask(worker.address, "sell", max_price="2 ALGO")),
    ]
    unheard = await posted(team.lead, team.edit(None, team.lead))
    clock.shift(60 - LAST_SECONDS + 1)
    async with home("second") as worker:
        for ask in asks:
            with pytest.raises(TaskFailed) as caught:
                await ask
            assert caught.value.code == "interrupted"
        await worker.idle()
        assert (team.ran, await balance(network, worker)) == ([], before - 1000)
        await team.edit(fresh)
    assert old.cancel()
    assert unheard.cancel()


async def test_a_new_home_answers_an_unpaid_request_at_once(team, home):
    async with home("first"):
        pass
    waiting = await posted(team.coder, team.edit(timeout=600))
    async with home("second"), asyncio.timeout(10):
        with pytest.raises(TaskFailed) as caught:
            await waiting
    assert (caught.value.code, team.ran) == ("interrupted", [])


async def test_a_new_home_runs_what_is_safe_to_repeat(team, home):
    waiting = await posted(team.coder, team.edit())
    async with home("new", repeatable=True):
        await waiting
    assert team.ran == ["new"]


async def test_a_backup_does_not_start_what_it_holds_as_waiting_for_approval(team, home, tmp_path):
    first = home("home")
    first.set_policy([Rule(scope="edit", action="review", approvers=[team.human.address])])
    first.add_task("edit", Edit, scope="edit:{path}")
    async with first:
        request = await pending(team.edit(wait_for_approval=False))
        await team.human.approve(*await team.human.reviews())
        await first.idle()
    shutil.copytree(tmp_path / "home", tmp_path / "backup")
    async with first:
        await first.next_task()
        await first.send(team.human.address, "Started")
    async with home("backup"):
        with pytest.raises(TaskFailed) as caught:
            await team.coder.wait(request)
    assert (caught.value.code, team.ran) == ("interrupted", [])


@pytest.mark.localnet_only("a moved clock")
async def test_a_backup_cannot_count_a_grant_and_its_record_shows_the_gap(
    team, home, tmp_path, clock
):
    async with home("home") as worker:
        clock.shift(5)
        counted = team.human.grant(team.coder.address, "edit:auth", uses=1, audience=worker.address)
        await team.edit()
    shutil.copytree(tmp_path / "home", tmp_path / "backup")
    async with worker:
        await team.edit(counted)
    async with home("backup") as worker:
        assert await code(team.edit(counted)) == "uncountable"
        record = [(each.outcome, each.code) for each in verify_receipts(worker.export_audit())]
    assert record[2:4] == [("interrupted", "other_home"), ("refused", "uncountable")]
    assert team.ran == ["home", "home"]


@pytest.mark.parametrize(
    ("twin", "seconds"), [("no tasks", 2 * TWIN_SECONDS), ("tasks", 0), ("tasks", 100)]
)
async def test_a_second_home_leaves_a_running_task_alone(
    team, home, network, tmp_path, clock, twin, seconds
):
    first = home("first")
    first.add_task("sell", Edit, public=True, price="1 ALGO")
    options = {"network": network, "identity": first.identity, "home": tmp_path / "laptop"}
    async with first:
        before = await balance(network, first)
        buying = await posted(team.lead, team.lead.ask(first.address, "sell", max_price="2 ALGO"))
        call = await first.next_task()
        clock.shift(seconds)
        second = Agent("worker", **options, publish=False)
        if twin == "tasks":
            second.add_task("sell", Edit, public=True, price="1 ALGO")
        async with second:
            await second.idle()
            await call.finish("sold")
            assert await buying == "sold"
            clock.shift(TWIN_SECONDS)
            await second.idle()
        assert (team.ran, await balance(network, first)) == ([], before + 1_004_000)


async def test_old_requests_cost_a_new_home_only_the_refunds_that_are_owed(
    network, team, home, clock
):
    async with home("first") as worker:
        buy = partial(team.lead.ask, worker.address, "sell", max_price="2 ALGO")
        await asyncio.gather(*(buy() for _ in range(20)), team.edit())
        assert await code(buy({"path": 1})) == "bad_arguments"
        before = await balance(network, worker)
    owed = await posted(team.lead, buy())
    unpaid = await posted(team.coder, team.edit())
    clock.shift(60 * 24 * 3600)
    team.ran.clear()
    for name in ("second", "third"):
        async with home(name) as worker:
            await worker.idle()
            assert len(worker.audit()) == (name == "second")
            assert (team.ran, await balance(network, worker)) == ([], before)
    await eventually(owed.done)
    assert (owed.exception().code, unpaid.cancel()) == ("interrupted", True)
