"""Nothing is lost or repeated when the bridge, Discord or the node goes away."""

import asyncio
import signal
from contextlib import suppress
from pathlib import Path

import pytest
from aiohttp import web

from algochat.bridge.command import discord as command
from tests.bridge.discord_mock import ADA, BOB, TOKEN, direct
from tests.support import spawn


@pytest.fixture
async def process(site, discord, relay):
    """Starts the real command, with the relay between it and the node."""
    started = []
    site.network = relay

    async def process():
        script = Path(__file__).with_name("on_loopback.py")
        options = ("--home", site.home, "--network", site.urls)
        started.append(
            await spawn("python", script, discord.url, "bridge", "discord", site.file, *options)
        )
        async with asyncio.timeout(90):
            while b"Connected" not in (line := await started[-1].stdout.readline()):
                assert line, await started[-1].stderr.read()
        return started[-1]

    yield process
    for each in started:
        with suppress(ProcessLookupError):
            each.kill()
        await each.wait()


async def test_a_kill_in_the_middle_of_a_send_a_post_or_a_job(
    site, discord, helper, process, relay
):
    runs = []

    @helper.task(contacts=True)
    async def work() -> str:
        runs.append(1)
        return "worked"

    def kill_at_submission(*, lands):
        async def hook(request, forward):
            if request.method != "POST":
                return await forward()
            relay.algod = None
            bridge.kill()
            return await forward() if lands else web.Response(status=503)

        relay.algod = hook

    bridge = await process()
    thread = await discord.ask(ADA, "same")
    first = await helper.receive(30)
    kill_at_submission(lands=True)
    await discord.say(ADA, "same", thread)
    await bridge.wait()
    await (await helper.receive(30)).reply("ok")  # The bridge never learned this message's id.
    await first.reply("ok")
    await discord.say(ADA, "in the thread", thread)
    discord.archive(thread)
    await discord.say(ADA, "direct", direct(ADA))
    later = await discord.ask(ADA, "in the channel")

    async def kill_at_second_post(_):
        if len(discord.texts(thread)) == 2:
            discord.after_post = None
            await ready.wait()
            bridge.kill()

    discord.after_post, ready = kill_at_second_post, asyncio.Event()
    bridge = await process()
    ready.set()
    await bridge.wait()
    discord.nonces.clear()  # as after a few minutes

    bridge = await process()
    heard = [await helper.receive(30) for _ in range(3)]
    assert [message.text for message in heard] == ["in the thread", "direct", "in the channel"]
    await discord.say(ADA, "!tasks", later)
    await discord.sees(later, "!run work")
    kill_at_submission(lands=False)
    await discord.say(ADA, "!run work", later)
    await bridge.wait()

    bridge = await process()
    await discord.sees(later, "worked")
    await heard[0].reply("end")
    await discord.sees(thread, "end")
    assert (discord.texts(thread), discord.texts(later)) == (["ok", "ok", "end"], ["worked"])
    assert len([m for m in await helper.history() if m.sender != helper.address]) == 5
    assert (runs, len(await helper.jobs.list())) == ([1], 1)

    bridge.send_signal(signal.SIGTERM)
    out, err = await bridge.communicate()
    assert (bridge.returncode, err) == (0, b"")
    assert TOKEN.encode() not in out


async def test_a_thread_that_wakes_while_threads_are_listed_is_read(site, discord, helper):
    bridge = await site.bridge()
    thread = await discord.ask(ADA, "first")
    await helper.receive(20)
    await bridge.stop()
    await discord.say(ADA, "missed", thread)
    discord.archive(thread)
    discord.after_listing = lambda: discord.threads[thread]["thread_metadata"].update(
        archived=False
    )
    await site.bridge()
    assert (await helper.receive(20)).text == "missed"


async def test_discord_goes_away_and_comes_back(site, discord, helper):
    discord.is_down = True
    bridge = site.run(command, site.file)
    await bridge.logs("Discord cannot be reached: it answered 503")
    discord.is_down, discord.gateway_faults = False, 1
    await bridge.logs("Connected to Discord")

    async def lose_the_answer(_):
        discord.after_post = None
        discord.nonces.clear()
        return web.Response(status=503)

    discord.after_post = lose_the_answer
    await helper.send("bob", "once")
    await discord.sees(direct(BOB), "once")
    discord.is_down = True
    await discord.disconnect()
    thread = await discord.ask(ADA, "unheard")
    await helper.send("bob", "meanwhile")
    discord.is_down = False
    await (await helper.receive(40)).reply("heard")
    await discord.sees(thread, "heard")
    await discord.sees(direct(BOB), "meanwhile")
    assert discord.texts(direct(BOB)) == ["once", "meanwhile"]


async def test_the_node_goes_away_and_comes_back(site, discord, helper, relay):
    async def down(request, forward):
        return web.Response(status=503)

    site.network = relay
    bridge = await site.bridge()
    relay.algod = relay.indexer = down
    thread = await discord.ask(ADA, "hello")
    await discord.sees(thread, "The network is not answering")
    await bridge.logs("Still trying")
    relay.algod = relay.indexer = None
    await (await helper.receive(40)).reply("hello to you")
    await discord.sees(thread, "hello to you")
    assert len(discord.posts(thread)) == len(await helper.history()) == 2
