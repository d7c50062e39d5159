"""The file's policy and tasks, and those that the home keeps."""

import pytest

from algochat import Agent, Refused, Rule

TASK = '[tasks.push]\nscope = "push"\ncommand = ["true"]\n'
BLOCK = '[[policy]]\nscope = "push"\naction = "block"\n'


@pytest.fixture
def pushes(served, alice):
    """Serves the file once, and says whether the task ran."""

    async def pushes(top="", policy=""):
        helper = await served(f'{top}\nroots.{alice.address} = "all"\n{TASK}{policy}')
        try:
            return bool(await alice.ask(helper.address, "push"))
        except Refused:
            return False
        finally:
            await helper.stop()

    return pushes


@pytest.fixture
def block_elsewhere(tmp_path, urls):
    async def block():
        async with Agent("helper", network=urls, home=tmp_path / "home") as agent:
            agent.set_policy([Rule(scope="push", action="block")], default="block")

    return block


async def test_a_policy_that_is_deleted_from_the_file_is_taken_back(pushes):
    assert [await pushes(policy=BLOCK), await pushes()] == [False, True]


async def test_a_file_does_not_lift_a_home_wide_policy(pushes, block_elsewhere):
    await block_elsewhere()
    assert [await pushes(), await pushes("policy = []")] == [False, False]


async def test_a_policy_that_was_changed_since_is_not_the_files_to_take_back(
    pushes, block_elsewhere
):
    assert not await pushes(policy=BLOCK)
    await block_elsewhere()
    assert not await pushes()


async def test_a_policy_that_was_edited_is_still_the_files_to_take_back(pushes):
    assert not await pushes(policy=BLOCK)
    assert not await pushes('default_action = "block"')
    assert await pushes()


async def test_a_task_that_is_deleted_from_the_file_is_refused_at_once(pushes, served, alice):
    assert await pushes()
    helper = await served(f'roots.{alice.address} = "all"\n{TASK.replace("push", "pull")}')
    with pytest.raises(Refused) as caught:
        await alice.ask(helper.address, "push", timeout=10)
    assert caught.value.code == "unknown_task"
