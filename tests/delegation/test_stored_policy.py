"""The home keeps its policy until it is changed."""

import pytest

from algochat import Agent, BadInput, Policy, Rule
from tests.delegation.team import Edit, code, pending, posted, serve_edits
from tests.support import raises

BLOCK = Rule(scope="edit:auth", action="block")


async def test_a_policy_binds_the_next_process_and_one_that_is_running(team, start):
    team.worker.set_policy([BLOCK], default="block")
    await team.worker.__aexit__()
    successor = await start("worker")
    ran = serve_edits(successor, team.human)
    assert successor.policy() == Policy((BLOCK,), blocks_by_default=True)
    assert (await code(team.edit()), ran) == ("blocked", [])
    (await start("worker")).clear_policies()
    assert await team.edit()


async def test_an_approvers_name_keeps_its_meaning(team, network):
    def program():
        worker = Agent("worker", network=network)
        worker.set_policy([Rule(scope="edit", action="review", approvers=["ada"], within="10m")])
        return worker

    first = program()
    first.trust(team.human.address, "ada")
    async with first, program() as again:
        [rule] = again.policy().rules
    assert (rule.approvers, rule.seconds) == ((team.human.address,), 600)
    team.worker.remove_contact(team.human.address)
    team.worker.trust(team.coder.address, "ada")
    await pending(team.edit(wait_for_approval=False))
    assert [review.approvers for review in await team.worker.reviews()] == [rule.approvers]
    changed = program()
    for _ in range(2):
        with pytest.raises(BadInput) as caught:
            await changed.__aenter__()
        assert caught.value.code == "bad_policy"
    assert team.worker.policy().rules == (rule,)


async def test_a_review_that_is_added_while_a_request_waits_is_not_skipped(team):
    team.worker.add_task("edit", Edit, scope="edit:{path}")
    waiting = await posted(team.coder, team.edit())
    await team.worker.idle()
    team.worker.set_policy([Rule(scope="edit", action="review", approvers=[team.human.address])])
    with raises(TimeoutError, "timeout"):
        await team.worker.next_task(timeout=0.3)
    assert await code(waiting) == "stale"


@pytest.fixture
def worker(start, alice):
    """Starts a process on the shop's home. It sets any policy before it declares its task."""

    async def work(args):
        return "done"

    async def worker(task=None, rules=None, **options):
        agent = await start("shop")
        agent.trust_root(alice.address)
        if rules is not None:
            agent.set_policy(rules, **options)
        if task:
            agent.add_task(task, Edit, work, scope=task)
            await agent.idle()
        return agent

    return worker


def block(scope):
    return [Rule(scope=scope, action="block")]


@pytest.mark.parametrize("other", [block("deploy"), []])
@pytest.mark.parametrize("setter", ["push", None])
async def test_another_workers_policy_lifts_nothing(worker, alice, other, setter):
    first = await worker(setter, block("push"))
    if not setter:
        first = await worker("push")
    await worker("deploy", other)
    assert await code(alice.ask(first.address, "push")) == "blocked"
    await first.__aexit__()
    successor = await worker("push")
    assert await code(alice.ask(first.address, "push")) == "blocked"
    (successor if setter else await worker()).set_policy([])
    assert await alice.ask(first.address, "push") == "done"


async def test_a_policy_binds_tasks_that_have_none_and_leaves_the_others_alone(worker, alice):
    shop = await worker("deploy", [])
    await worker("push", [], default="block")
    await worker("renamed")
    assert await alice.ask(shop.address, "deploy") == "done"
    assert await code(alice.ask(shop.address, "renamed")) == "blocked"


async def test_a_process_with_no_tasks_adds_to_a_workers_policy(worker, alice):
    shop = await worker("push", block("push"))
    await worker("deploy", [])
    owner = await worker(None, block("deploy"))
    for task in ("push", "deploy"):
        assert await code(alice.ask(shop.address, task)) == "blocked"
    assert [rule.scope for rule in owner.policy().rules] == ["push", "deploy"]
    owner.set_policy([])
    assert await alice.ask(shop.address, "deploy") == "done"
    assert await code(alice.ask(shop.address, "push")) == "blocked"


async def test_a_label_replaces_and_takes_back_only_its_own_policy(worker):
    await worker("push", block("push"))
    await worker("old", block("old"), label="file")
    await worker("new", block("new"), label="file")
    owner = await worker()
    assert [rule.scope for rule in owner.policy().rules] == ["push", "new"]
    assert [owner.clear_policies("file") for _ in range(2)] == [1, 0]
    assert [rule.scope for rule in owner.policy().rules] == ["push"]


async def test_a_home_wide_policy_outlasts_a_workers_restart(worker, alice):
    first = await worker("push", block("old"))
    await worker(None, block("push"))
    await first.__aexit__()
    await worker("push", block("old"))
    assert await code(alice.ask(first.address, "push")) == "blocked"


@pytest.mark.parametrize(("label", "other"), [("owner", "seat"), (None, "seat"), ("owner", None)])
async def test_a_home_wide_policy_is_replaced_only_under_its_own_label(worker, alice, label, other):
    shop = await worker("push")
    owner = await worker(None, block("push"), label=label)
    seat = await worker()
    for number in range(40):
        seat.set_policy(block("council"), label=other and f"{other}{number}")
    assert await code(alice.ask(shop.address, "push")) == "blocked"
    owner.set_policy([], label=label)
    assert await alice.ask(shop.address, "push") == "done"


async def test_replacing_another_programs_home_wide_policy_is_logged(worker, caplog):
    owner = await worker(None, block("old"))
    owner.set_policy(block("push"))
    await worker(None, block("push"))
    await worker(None, block("council"), label="seat")
    assert caplog.records == []
    await worker(None, block("deploy"))
    assert [record.levelname for record in caplog.records] == ["WARNING"]


async def test_a_policy_that_a_worker_replaced_does_not_stay_home_wide(worker):
    await worker(None, block("push"))
    second = await worker(None, block("draft"))
    second.set_policy(block("deploy"))
    second.add_task("deploy", Edit, scope="deploy")
    assert [rule.scope for rule in second.policy().rules] == ["push", "deploy"]
