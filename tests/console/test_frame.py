"""The page's frame in Chromium, and the command that serves it."""

import json
import re
import signal
from pathlib import Path

import aiohttp
from aiohttp import web
from playwright.async_api import expect

from algochat import Identity
from algochat.store.keystore import Keystore
from tests.cli.shell import Piped, Terminal
from tests.console.support import PASSPHRASE, unlock

STORED = "() => JSON.stringify([{...localStorage}, Object.keys(sessionStorage), document.cookie])"


async def test_a_browser_keeps_only_its_token_and_a_reload_locks(ada, serve, visit):
    console = await serve()
    used = console.link
    page = await visit(console)
    await unlock(page)
    await expect(page.locator("#side")).to_contain_text("ada locks in 10 min")
    stored, session, cookies = json.loads(await page.evaluate(STORED))
    assert (list(stored), session, cookies) == (["token"], ["as"], "")
    await page.reload()
    await expect(page.get_by_role("button", name="Unlock ada")).to_be_visible()
    assert "link" not in page.url

    await page.evaluate("() => localStorage.clear()")
    await page.goto(used)
    await page.reload()
    await expect(page.get_by_text("Open the console's link")).to_be_visible()
    await page.goto(console.link)
    await expect(page.get_by_text("Nothing is waiting")).to_be_visible()


async def test_each_trouble_is_explained(ada, resident, home, relay, serve, visit, look):
    async def down(request, forward):
        return web.Response(text="Not a node")

    await resident("lead")
    Keystore(home).add("sealed", Identity.generate(), PASSPHRASE)
    relay.algod = down
    console = await serve(network=relay)
    page = await visit(console)
    notices = page.locator("#notices")
    await expect(notices).to_contain_text("This may be out of date")
    await expect(notices).to_contain_text("A passphrase is needed for sealed")
    await look(page, "troubles")
    relay.algod = None
    await unlock(page, "sealed")
    await expect(notices).to_be_empty()
    await console.__aexit__()
    await expect(notices).to_contain_text("The console does not answer")


async def test_the_command_keeps_its_link_out_of_a_log(home, network):
    where = ("--home", str(home), "--network", f"{network.algod_url},{network.indexer_url}")
    command = Piped("console", *where, "--json", ALGOCHAT_TOKEN=network.token)
    try:
        await command.expect("\n")
        serving = json.loads(command.shown().splitlines()[0])
        file = Path(serving["link_file"])
        code = file.read_text().strip().removeprefix(f"{serving['url']}/#link=")
        assert file.stat().st_mode & 0o077 == 0
        async with aiohttp.request(
            "POST", f"{serving['url']}/enter", json={"code": code}
        ) as answer:
            token = (await answer.json())["token"]
        await command.expect('"opened": 1')
        assert code not in file.read_text()
    finally:
        command.signal(signal.SIGTERM)
        run = await command.end()
    assert run.status == 0
    assert not re.search(f"{code}|{token}", run.out + run.err)
    assert not file.exists()


async def test_at_a_terminal_the_command_opens_the_browser(home, network, tmp_path):
    browser = tmp_path / "browser"
    browser.write_text('#!/bin/sh\necho "Browser got $1."\n')
    browser.chmod(0o700)
    where = ("--home", str(home), "--network", f"{network.algod_url},{network.indexer_url}")
    command = Terminal("console", *where, BROWSER=str(browser), ALGOCHAT_TOKEN=network.token)
    try:
        await command.expect("Browser got")
    finally:
        command.signal(signal.SIGINT)
        run = await command.end()
    printed, opened = re.findall(r"http://127\.0\.0\.1:\d+/#link=[\w-]+", run.out)
    assert (run.status, opened) == (0, printed)
