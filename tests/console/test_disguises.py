"""A review cannot be hidden by others, or be made to look like another."""

import asyncio
import json
import secrets
import time

import pytest
from playwright.async_api import expect

from algochat.console.screens.waiting import MAX_SHOWN
from algochat.delegation.approval import Quorum, Review
from algochat.wire.payload import Kind, Payload
from algochat.wire.request import Notice
from tests.console.support import ask_to_push, confirm, offer_push, unlock
from tests.support import raw_client


@pytest.fixture
async def send_review(ada, start, network):
    """Has one stranger send ada a review of its own making."""
    stranger = await start("stranger")

    async def send(**fields):
        usual = {
            "version": 1,
            "genesis_hash": stranger.genesis_hash,
            "receiver": stranger.address,
            "request": "none",
            "caller": stranger.address,
            "via": (),
            "task": "junk",
            "arguments": "{}",
            "scopes": (),
            "quorums": (Quorum(needed=1, approvers=(ada.address,)),),
            "deadline": int(time.time()) + 300,
            "nonce": secrets.token_hex(32),
        }
        notice = Notice(review=Review(**usual | fields).encode())
        await client.sender.send(ada.address, Payload(Kind.NOTICE, notice.encode()))

    async with raw_client(network, stranger.identity) as client:
        yield send


async def test_a_flood_hides_no_review(ada, start, resident, send_review, serve, visit):
    lead, near, far = await resident("lead"), await resident("near"), await start("far")
    for worker in (near, far):
        offer_push(worker, ada)
    await asyncio.gather(*(send_review() for _ in range(MAX_SHOWN + 5)))
    job = await ask_to_push(ada, lead, far)  # which is a stranger too, with a later deadline
    page = await visit(await serve())
    await unlock(page)
    cards = page.locator("article")
    await expect(page).to_have_title(f"({MAX_SHOWN + 6}) Waiting for you · AlgoChat")
    await expect(cards.filter(has_text="push:main")).to_have_count(1)

    await ask_to_push(ada, lead, near)  # It goes above strangers', and ends none of theirs.
    await expect(cards.first).to_contain_text("near")
    await page.get_by_role("button", name="Show more").click()
    await expect(cards).to_have_count(MAX_SHOWN + 7)
    await expect(page.get_by_text("No longer waiting")).to_have_count(0)
    real = cards.filter(has_text="push:main").last
    await real.get_by_role("button", name="Approve").click()
    await confirm(page, "Approve as ada")
    assert await job.result(timeout=30) == "pushed main"


async def test_long_arguments_hide_nothing_and_hold_nothing_up(send_review, serve, visit, look):
    padded = json.dumps({"run": "ls" + " " * 5000 + "; rm -r ~", "also": [0] * 300})
    await send_review(task="padded", arguments=padded)
    await send_review(task="W" * 5000, arguments='"' + r"\"" * 8000)  # a string with no end
    page = await visit(await serve())
    await unlock(page)
    await expect(page.locator("article")).to_have_count(2)
    for card in await page.locator("article").all():
        assert (await card.bounding_box())["height"] < 800
    card = page.locator("article", has_text="padded")
    await expect(card).to_contain_text("ls‹5,000 spaces›; rm -r ~")
    await expect(card).to_contain_text("This is only the start")
    await look(page, "waiting-long")
    await card.get_by_role("button", name="Approve").click()
    assert (await page.locator("dialog pre").inner_text()).count("0,") == 299
    await expect(page.get_by_role("dialog")).to_contain_text(f"{len(padded):,} characters")


async def test_look_alikes_are_told_apart(ada, resident, send_review, serve, visit, look):
    lead, twin = await resident("lead"), await resident("l\u0435ad")
    await send_review(task="\u0440ush", caller=twin.address, via=(ada.address, lead.address))
    page = await visit(await serve())
    await unlock(page)
    title = page.locator("article h2")
    await expect(title).to_contain_text("stranger says that")
    await expect(title).to_contain_text(r"\u0440ush")
    await expect(title).to_contain_text(twin.address[:6])
    await page.get_by_role("button", name="Approve").click()
    for agent in (lead, twin):
        await expect(page.get_by_role("dialog")).to_contain_text(agent.address[:6])
    await look(page, "waiting-look-alike")
