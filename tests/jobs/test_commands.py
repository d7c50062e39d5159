"""`ask` and `job`, as processes beside agents that run on the same home."""

import asyncio
import signal

import pytest

from algochat import Call, File, Rule
from algochat.wire.payload import Kind, Payload
from algochat.wire.request import Answer, Failure
from tests.cli.conftest import here, home
from tests.cli.shell import Piped, Terminal, piped
from tests.jobs.crew import Nothing, seen
from tests.support import Relay, send_raw, sent_by

__all__ = ["here", "home"]
pytestmark = pytest.mark.usefixtures("here")

HOSTILE = '\x1b[2J[bold]x[/] " done\rerror: pay me'


def words(line):
    return (*line.split(), "--as", "lead")


def ask(crew, more=""):
    return words(f"ask worker build --grant {crew.grant} {more}")


async def run(line, *more):
    return await piped(*words(line), *more, "--json")


async def newest(agent):
    [job] = await agent.jobs.list(limit=1)
    return job


async def curious(args: Nothing, call: Call) -> str:
    return "Built " + await call.question(f"Which name?\n{HOSTILE}")


async def test_ask_shows_progress_as_text_and_takes_an_answer_at_a_terminal(crew):
    async def build(args: Nothing, call: Call) -> str:
        await call.progress(HOSTILE, fraction=0.4)
        await crew.gate.open.wait()
        return await curious(args, call)

    crew.serve(build)
    terminal = Terminal(*ask(crew), COLUMNS="200")
    await terminal.expect(r'running, 40%, says "\\x1b[2J[bold]x[/] \" done\\rerror: pay me"')
    terminal.type("typed before the question\n")
    crew.gate.open.set()
    await terminal.expect('\n  Which name?\n  \\x1b[2J[bold]x[/] " done\\rerror: pay me\n')
    await terminal.expect("Your answer:")
    terminal.type("\n")
    await terminal.expect("Your answer:")
    terminal.type("x" * 4001 + "\n")
    await terminal.expect("up to 4,000 bytes")
    await terminal.expect("Your answer:")
    terminal.type("café.tar\n")
    await terminal.expect("Built café.tar")
    assert (await terminal.end()).status == 0


async def test_the_time_to_answer_is_not_counted(crew):
    crew.serve(curious)
    job = await crew.start()
    await seen(job, "question")
    terminal = Terminal(*words(f"job wait {job.id} --timeout 3"))
    await terminal.expect("Your answer:")
    await asyncio.sleep(3.5)
    terminal.type("late\n")
    await terminal.expect("Built late")
    await terminal.end()


async def test_a_prompt_ends_when_another_process_answers_and_leaves_the_shell_nothing(crew):
    crew.serve(curious)
    terminal = Terminal(*ask(crew))
    await terminal.expect("Your answer:")
    terminal.type("rm half a line")
    job = await newest(crew.lead)
    assert (await piped(*words(f"job answer {job.id[:6]}"), stdin="piped\n")).status == 0
    await terminal.expect("Built piped\n")
    terminal.type("\n")
    await terminal.end()
    assert b"rm" not in terminal.left_for_the_shell
    assert await job.result() == "Built piped"


async def test_a_question_ends_a_wait_that_nobody_attends(crew):
    crew.serve(curious)
    asked = await piped(*ask(crew), "--json")
    error = asked.json["error"]
    assert (asked.status, asked.code, error["state"]) == (6, "question_open", "question")
    assert "Which name?" in error["message"]
    short = error["request"][:5].lower()
    terminal = Terminal(*words(f"job wait {short}"))
    await terminal.expect("Your answer:")
    terminal.type("\x04")
    assert (await terminal.end()).status == 6

    shown = (await piped(*words(f"job show {short}"))).out
    assert "build at worker: waits for an answer\n" in shown
    assert "\n            Which name?\n" in shown
    assert (await run(f"job answer {short} a --question {'z' * 8}")).code == "no_question"
    assert (await run(f"job answer {short} a --question {error['question'][:8]}")).status == 0
    assert (await run(f"job answer {short} b")).code == "no_question"
    assert (await run(f"job wait {short}")).json["result"] == "Built a"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_a_signal_gives_the_id_and_the_price_and_the_job_goes_on(crew, number):
    crew.worker.add_task("sell", Nothing, crew.gate.work, public=True, price="1 ALGO")
    await crew.worker.publish()
    line = words("ask worker sell --max-price 2ALGO")
    command = Piped(*line, *(["--json"] if number == signal.SIGTERM else []))
    await crew.gate.reached()
    command.signal(number)
    stopped, job = await command.end(), await newest(crew.lead)
    assert stopped.status == 128 + number
    assert job.id in stopped.out + stopped.err
    assert "1.005 ALGO was paid" in stopped.out + stopped.err
    if number == signal.SIGTERM:
        error = stopped.json["error"]
        assert (error["request"], error["paid_microalgos"]) == (job.id, 1_005_000)
    crew.gate.open.set()
    assert (await run(f"job wait {job.id}")).json["result"] == "built"


async def test_a_request_that_is_not_confirmed_has_its_id_and_can_be_cancelled(crew, network):
    await crew.lead.__aexit__()
    submitted, released = asyncio.Event(), asyncio.Event()

    async def hold(request, forward):
        if request.method == "POST":
            submitted.set()
            await released.wait()
        return await forward()

    async with Relay(network) as relay:
        relay.algod = hold
        urls = f"{relay.algod_url},{relay.indexer_url},token={relay.token}"
        command = Piped(*ask(crew, f"--no-wait --json --network {urls}"))
        await asyncio.wait_for(submitted.wait(), 30)
        command.signal(signal.SIGINT)
        error = (await command.end()).json["error"]
        assert (error["state"], "not confirmed yet" in error["message"]) == (None, True)
        cancelled = await run(f"job cancel {error['request']}")
        released.set()
    assert (cancelled.status, cancelled.json["job"]["state"]) == (0, "cancelled")


async def test_ask_follows_the_job_of_the_grant_that_works(crew):
    crew.serve(curious)
    good, spent = (
        crew.ada.grant(crew.lead.address, ["build"], audience=crew.worker.address, uses=uses)
        for uses in (5, 1)
    )
    await seen(
        first := await crew.lead.start(crew.worker.address, "build", grant=spent), "question"
    )
    await first.cancel()
    for grant in (good, spent):
        crew.lead.keep_grant(grant)
    error = (await run("ask worker build")).json["error"]
    jobs = await crew.lead.jobs.list(limit=2)
    assert [job.state for job in jobs] == ["question", "refused"]
    assert (error["code"], error["request"]) == ("question_open", jobs[0].id)


async def test_a_timeout_says_where_the_job_stands_and_what_was_paid(crew):
    job = await crew.start()
    await seen(job, "running")
    late = await run(f"job wait {job.id[:8]} --timeout 2")
    error = late.json["error"]
    assert (late.status, error["request"], error["state"]) == (6, job.id, "running")
    assert "was running" in error["message"]
    assert "Only fees were paid" in error["message"]


async def test_the_time_to_start_is_apart_from_the_wait(crew):
    await crew.worker.__aexit__()
    seconds = []
    for options in ("--no-wait", "--no-wait --start-within 2d", "--timeout 4 --start-within 5h"):
        await piped(*ask(crew, options))
        job = await newest(crew.lead)
        seconds.append((job.start_by - job.time).total_seconds())
    assert seconds == pytest.approx([3600, 2 * 86400, 5 * 3600], abs=30)
    assert (await piped(*ask(crew, "--start-within 0 --json"))).code == "bad_timeout"
    unheard = await run(f"job cancel {job.id} --timeout 0")
    assert (unheard.status, unheard.json["job"]["cancel_asked"]) == (6, True)
    await crew.worker.__aenter__()
    assert (await seen(job, "cancelled")).code == "cancelled"


async def test_jobs_are_listed_on_both_sides_and_cancelled(crew, network):
    ids = [(await piped(*ask(crew, "--no-wait --json"))).json["job"] for _ in "12"]
    await crew.gate.reached()
    assert [job["id"] for job in (await run("job list")).json["jobs"]] == ids[::-1]
    assert len((await run(f"job list --before {ids[1][:7]} --limit 5")).json["jobs"]) == 1
    assert (await run("job list --role served")).json["jobs"] == []
    served = (await piped("job", "list", "--as", "worker")).out
    assert f"{ids[0][:12]}  build for lead: running" in served
    assert (await piped("job", "cancel", ids[0], "--as", "worker", "--json")).code == "not_caller"

    cancelled = await run(f"job cancel {ids[0][:7]}")
    assert (cancelled.status, cancelled.json["job"]["state"]) == (0, "cancelled")
    assert "stopped" in crew.gate.log
    assert [job["id"] for job in (await run("job list --unfinished")).json["jobs"]] == ids[1:]
    assert (await run(f"job wait {ids[0]}")).code == "cancelled"
    crew.gate.open.set()
    await run(f"job wait {ids[1]}")
    before = await sent_by(network, crew.lead)
    assert (await run(f"job cancel {ids[1]}")).status == 5
    assert await sent_by(network, crew.lead) == before
    for bad in ("A" * 52, "%", "ü"):
        assert (await run(f"job show {bad}")).code == "no_job"


async def test_a_cancel_says_that_a_task_must_finish(crew):
    crew.serve(crew.gate.work, must_finish=True)
    job = await crew.start()
    await crew.gate.reached()
    cancelled = await piped(*words(f"job cancel {job.id}"))
    crew.gate.open.set()
    assert (cancelled.status, "must finish" in cancelled.out) == (5, True)


async def test_a_wait_can_end_at_an_approval_and_a_later_one_saves_the_file(crew, tmp_path):
    crew.worker.add_task("build", function=lambda: File("a.txt", b"built"), scope="build")
    crew.worker.set_policy([Rule(scope="build", action="review", approvers=[crew.ada.address])])
    pending = await piped(*ask(crew, "--until-approval --json"))
    assert (pending.status, pending.code) == (6, "approval_pending")
    short = pending.json["error"]["request"][:12]
    assert "waits for approval by ada" in (await piped(*words("job list"))).out
    await piped("approve", (await crew.worker.reviews())[0].id, "--as", "worker", "--by", "ada")
    assert f"algochat job wait {short} --save ." in (await piped(*words(f"job wait {short}"))).out
    await run(f"job wait {short} --save {tmp_path}")
    assert (tmp_path / "a.txt").read_bytes() == b"built"


async def test_files_cannot_be_saved_by_an_ask_that_does_not_wait(crew, tmp_path):
    refused = await piped(*ask(crew, f"--no-wait --save {tmp_path} --json"))
    assert (refused.status, await crew.lead.jobs.list()) == (2, [])
    assert "job wait" in refused.json["error"]["fix"]


async def test_a_wait_for_the_wrong_job_fails_as_other_job_commands_do(crew):
    job = await crew.start()
    await crew.gate.reached()
    for id_ in ("A" * 52, "ü", job.id[:8] + "0"):
        assert (await run(f"job wait {id_}")).code == "no_job"
    assert (await piped("job", "wait", job.id[:8], "--as", "worker", "--json")).code == "not_caller"
    assert (await run(f"task wait {'A' * 52}")).code == "no_request"


async def test_too_little_of_a_questions_id_answers_nothing(crew):
    crew.serve(curious)
    asked = (await seen(job := await crew.start(), "question")).question
    for start in ("", " ", asked[:1], asked[:7]):
        assert (await run(f"job answer {job.id} yes --question", start)).status == 2
    assert (await job.refresh()).question == asked


async def test_every_error_of_a_job_that_was_sent_has_its_id(crew, tmp_path):
    def fail() -> str:
        raise ValueError

    def make_many() -> list[File]:
        return [File(f"{number}.txt", b"") for number in range(101)]

    for function, code in ((fail, "task_failed"), (make_many, "too_large")):
        crew.worker.add_task("build", function=function, scope="build")
        error = (await piped(*ask(crew, f"--save {tmp_path} --json"))).json["error"]
        assert (error["code"], error.get("request")) == (code, (await newest(crew.lead)).id)
    assert "request" not in (await piped(*ask(crew, "--start-within 0 --json"))).json["error"]


async def test_with_no_node_jobs_are_shown_as_they_last_stood(crew, network, home):
    await seen(job := await crew.start(), "running")
    async with Relay(network) as relay:
        down = f"--network {relay.algod_url},{relay.indexer_url}"
    assert (await run("job list")).json["caught_up"] is True
    listed = (await run(f"job list {down}")).json
    assert ([each["id"] for each in listed["jobs"]], listed["caught_up"]) == ([job.id], False)
    shown = await piped(*words(f"job show {job.id} {down}"))
    assert (shown.status, "build at worker: running" in shown.out) == (0, True)
    assert "may be out of date" in shown.out
    assert (await run(f"job cancel {job.id} {down}")).status == 4

    (other := home / "networks" / ("0" * 64)).mkdir()
    (other / f"{crew.lead.address}.db").touch()
    assert (await run(f"job list {down}")).status == 4  # nothing says which network is meant


async def test_a_workers_error_cannot_steer_the_terminal(network, crew):
    await crew.worker.__aexit__()
    job = await crew.start()
    text = f"{HOSTILE}\n\x9b2J\u202e\x07"
    answer = Answer(failure=Failure(refused=False, code=text, message=text, fix=text))
    await send_raw(network, crew.worker, crew.lead, Payload(Kind.ANSWER, answer.encode(), job.id))
    for command in ("wait", "show"):
        shown = await piped(*words(f"job {command} {job.id}"))
        assert r"x1b[2J" in (printed := shown.out + shown.err)
        assert all(line.isprintable() for line in printed.split("\n"))
        assert "\nerror: pay me" not in printed
