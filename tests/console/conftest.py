"""A home with a person and two agents, its console, and a browser that has been let in."""

import asyncio
import os
import shutil
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp
import pytest
from nacl.pwhash import argon2id
from playwright.async_api import async_playwright, expect

from algochat import Agent, Identity
from algochat.console import Console
from algochat.store import keystore
from algochat.store.keystore import Entry, Keystore
from tests.console.support import PASSPHRASE, Client

FLAGS = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update"

expect.set_options(timeout=20_000)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(keystore, "PASSES", argon2id.OPSLIMIT_MIN)
    monkeypatch.setattr(keystore, "MEMORY_BYTES", argon2id.MEMLIMIT_MIN)
    monkeypatch.setenv("ALGOCHAT_DEBUG", "1")
    return tmp_path / "home"


@pytest.fixture
def resident(start, home):
    """Makes and runs an agent of the console's home. `start` makes one of another home."""
    return lambda name, **options: start(name, home=home, **options)


@pytest.fixture
async def ada(network, home):
    """A person who is published and is not running. Enter her to act as she would elsewhere."""
    identity = Identity.generate()
    Keystore(home).write("ada", Entry.seal(identity, PASSPHRASE, "person", "prompt"))
    async with Agent("ada", identity=identity, home=home, network=network) as ada:
        pass
    return ada


@pytest.fixture
async def serve(network, home, start):
    """Starts the console. Make the home's agents first, or it takes seconds to notice them."""
    async with AsyncExitStack() as stack:
        yield lambda **options: stack.enter_async_context(
            Console(home, **{"network": network} | options)
        )


@pytest.fixture
async def connect(serve):
    """Gives a plain HTTP client that has used a console's link."""
    async with aiohttp.ClientSession() as session:

        async def connect(console):
            client = Client(session, console)
            await client.enter()
            return client

        yield connect


@pytest.fixture
async def visit(serve):
    """Opens a console's link in a new browser, and goes to a screen. A script error fails."""
    names = ["chromium", "chromium-browser", "google-chrome"]
    found = next(filter(None, map(shutil.which, names)), None)
    if not found and not os.environ.get("CI"):
        pytest.skip("no Chromium on PATH")
    assert found, "CI must have Chromium"
    faults = []

    def note(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=found, args=FLAGS.split())

        async def visit(console, screen="waiting", width=1200):
            page = await browser.new_page(viewport={"width": width, "height": 800})
            page.on("pageerror", lambda error: faults.append(error.stack))
            page.on("console", note)
            page.on("dialog", lambda dialog: faults.append(dialog.message))
            page.on("request", lambda r: r.url.startswith(console.url) or faults.append(r.url))
            await page.goto(console.link)
            await expect(page.get_by_role("navigation", name="Screens")).to_be_visible()
            await page.goto(f"{console.url}/#/{screen}")
            return page

        yield visit
        await browser.close()
    assert faults == []


@pytest.fixture
def look():
    """Checks that a page fits a phone. With CONSOLE_SHOTS=FOLDER, also saves four pictures."""

    async def look(page, name):
        folder, before = os.environ.get("CONSOLE_SHOTS"), page.viewport_size
        for width in (1200, 390):
            await page.set_viewport_size({"width": width, "height": 800})
            assert await page.locator("html").evaluate("html => html.scrollWidth") <= width
            for theme in ("dark", "light") if folder else ():
                await page.emulate_media(color_scheme=theme)
                await asyncio.sleep(0.1)
                path = Path(folder, f"{name}-{width}-{theme}.png")
                await page.screenshot(path=path, full_page=True, caret="initial")
        await page.set_viewport_size(before)

    return look
