"""What another home of the same key may have started is not started again."""

import shutil

import pytest

from algochat import Agent, Rule, TaskFailed, verify_receipts
from tests.delegation.team import Edit, code, pending, posted
from tests.delegation.test_strangers import balance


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


async def test_a_new_home_refunds_or_reports_what_came_before_it(team, home, clock):
    async with home("first") as worker:
        before = await balance(worker)
    old = await posted(team.coder, team.edit())
    clock.shift(2 * 3600)
    fresh = team.human.grant(team.coder.address, "edit:auth")
    asks = [
        await posted(team.coder, team.edit(fresh)),
        await posted(team.lead, team.lead.ask(worker.address, "sell", max_price="2 ALGO")),
    ]
    unheard = await posted(team.lead, team.edit(None, team.lead))
    async with home("second") as worker:
        for ask in asks:
            with pytest.raises(TaskFailed) as caught:
                await ask
            assert caught.value.code == "interrupted"
        await worker.idle()
        assert (team.ran, await balance(worker)) == ([], before - 1000)
        await team.edit(fresh)
    assert old.cancel()
    assert unheard.cancel()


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
