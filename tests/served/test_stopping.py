"""A cancel or a revocation kills a task's command, unless the task must finish."""

import os

import pytest

from algochat import TaskFailed
from tests.jobs.crew import seen
from tests.support import raises

# A child of the command reads the pipe, so the pipe shows whether all of it has been killed.
TASK = """
[tasks.wait]
scope = "wait"
directory = "work"
command = ["sh", "-c", "echo run >> runs; cat pipe; true"]
"""


@pytest.fixture
def begin(served, alice, carol, folder):
    (folder / "work").mkdir()
    os.mkfifo(folder / "work" / "pipe")

    async def begin(more=""):
        helper = await served(f'roots.{alice.address} = "all"\n{TASK}{more}')
        grant = alice.grant(carol.address, ["wait"])
        return helper, grant, await carol.start(helper.address, "wait", grant=grant)

    return begin


@pytest.mark.parametrize("code", ["cancelled", "revoked"])
async def test_the_command_and_its_children_are_killed(begin, alice, pipe, code):
    _, grant, job = await begin()
    with await pipe() as writer:
        await (job.cancel() if code == "cancelled" else alice.revoke(grant))
        await seen(job, "cancelled", code=code)
        with pytest.raises(BrokenPipeError):
            os.write(writer.fileno(), b"anyone?")


@pytest.mark.parametrize("code", ["cancelled", "revoked"])
async def test_a_command_that_must_finish_does(begin, alice, pipe, code):
    _, grant, job = await begin("must_finish = true")
    with await pipe() as writer:
        await (job.cancel() if code == "cancelled" else alice.revoke(grant))
        await seen(job, finishing=True)
        writer.write("whole")
    assert (await job.result(timeout=30))["output"] == "whole"


async def test_one_that_must_finish_is_not_begun_after_its_cancel(begin, carol, pipe, runs):
    helper, grant, first = await begin("must_finish = true\nseconds = 20")
    with await pipe():
        second = await carol.start(helper.address, "wait", grant=grant)
        await helper.until("queued")
        await second.cancel()
        await seen(second, finishing=True)
    await first.result(timeout=30)
    with raises(TaskFailed, "cancelled"):
        await second.result(timeout=30)
    assert runs() == 1
