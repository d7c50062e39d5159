"""Starting, following, answering and cancelling jobs from Discord."""

import asyncio

from algochat import Call, File
from tests.bridge.discord_mock import ADA, BOB, direct, shown


async def test_a_job_edits_one_message_and_asks_its_question_across_a_restart(
    site, discord, helper
):
    go_on = asyncio.Event()

    @helper.task(contacts=True, description="Builds it.")
    async def build(version: str, copies: int, source: File, call: Call) -> dict:
        await call.progress("```@everyone", fraction=0.4)
        await go_on.wait()
        name = await call.question("What shall I call it?")
        return {"built": [version, copies], "archive": File(name, source.data.upper())}

    bridge = await site.bridge()
    thread = await discord.ask(ADA, "!tasks")
    await discord.sees(thread, "!run build <version> <copies> <attach source>")
    await discord.say(ADA, "!run build 1.10", thread)
    await discord.sees(thread, "Those are not the task's arguments")
    await discord.say(ADA, "!run build 1.10 3", thread, files=[("a.c", b"abc")])
    card = await discord.sees(thread, "**Running**, 40%\n```\n'''@everyone\n```")
    await discord.say(ADA, "!answer too early", thread)
    await discord.sees(thread, "There is no question")

    await bridge.stop()
    discord.archive(thread)
    go_on.set()
    await site.bridge()
    question = await discord.sees(thread, "What shall I call it?")
    await discord.say(BOB, "!answer not his job", thread, reply_to=question)
    await discord.sees(thread, "unfinished job of yours")
    await discord.say(ADA, "web.tar", thread, reply_to=question)
    assert '"1.10",\n  3' in shown(await discord.sees(thread, "built"))
    assert await discord.sees(thread, "**Done**") is card
    await discord.say(ADA, "!help", thread)
    await discord.sees(thread, "`!tasks` lists")
    [result] = [post for post in discord.posts(thread) if post["attachments"]]
    assert discord.file_of(result) == ("web.tar", b"ABC")
    assert len(await helper.jobs.list()) == 1


async def test_only_its_user_cancels_a_job_and_never_by_a_guess(site, discord, helper):
    @helper.task(contacts=True)
    async def wait(label: str = "") -> None:
        await asyncio.Event().wait()

    @helper.task(contacts=True)
    async def fail() -> None:
        raise RuntimeError

    await site.bridge()
    place = direct(ADA)
    first = await discord.say(ADA, "!run wait", place)
    await discord.say(ADA, '!run wait {"label": "second"}', place)
    await discord.say(ADA, "!cancel", place)
    await discord.sees(place, "Send it as a reply")
    await discord.say(BOB, "!cancel", direct(BOB), reply_to=first)
    await discord.sees(direct(BOB), "unfinished job of yours")
    await discord.say(ADA, "!cancel", place, reply_to=first)
    await discord.sees(place, "**Cancelled**")
    second, first = await helper.jobs.list()
    assert (first.state, second.latest.is_final) == ("cancelled", False)

    await discord.say(ADA, "!run fail", place)
    await discord.sees(place, "The task 'fail' failed")
    await discord.say(ADA, "!run nothing", place)
    await discord.sees(place, "no such task")
