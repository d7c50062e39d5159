"""The screen "Agents and money", in Chromium."""

import re

import pytest
from playwright.async_api import expect

from algochat import Agent, SendFailed, format_amount
from tests.console.support import HOSTILE, SHOWN, confirm, unlock
from tests.support import refuse_posts


async def test_balances_and_spending_follow_the_chain(
    ada, resident, serve, visit, look, monkeypatch
):
    lead = await resident("lead", budget="3 ALGO")
    await resident("lead", budget="50 ALGO", publish=False)  # as a passing command does
    page = await visit(await serve(), "agents")
    person, agent = page.locator(".purse").nth(0), page.locator(".purse").nth(1)
    await expect(agent).to_contain_text("spent in 24 h")
    await expect(agent).to_contain_text(re.compile(r"was given: 2\.99\d+ ALGO left of 3 ALGO"))
    await expect(person).to_contain_text("999.8")  # which is public
    await expect(person).to_contain_text("Its spending is sealed")
    await expect(page.get_by_text("No other agent is listed")).to_be_visible()
    await look(page, "agents-empty")

    await lead.account.pay(ada.address, "2 ALGO")
    await expect(agent).to_contain_text(f"{format_amount(lead.spending().microalgos)} spent")
    await expect(agent).to_contain_text(f"{format_amount(lead.account.budget_left())} left of 3")
    balance = await lead.account.balance()
    await expect(agent).to_contain_text(format_amount(balance.spendable_microalgos))
    monkeypatch.setenv("ALGOCHAT_BUDGET", "5 ALGO")
    await unlock(page)
    await expect(person).to_contain_text(re.compile(r"console's budget: \S+ ALGO left of 5 ALGO"))


async def test_a_card_is_a_strangers_word(
    resident, start, network, serve, visit, look, monkeypatch
):
    lead = await resident("lead")
    await resident("worker", skills=["build"], description="Builds and tests each branch")
    eve = Agent("worker", network=network, skills=["<b>x\u200b"], description=HOSTILE)

    @eve.task(public=True, price="0.25 ALGO", description=HOSTILE)
    async def translate(text: str) -> str:
        return text

    async with eve:
        await lead.account.pay(eve.address, "0.85 ALGO")
    monkeypatch.setenv("ALGOCHAT_BUDGET", "1 ALGO")
    page = await visit(await serve(), "agents")
    cards = page.locator(".listed")
    await expect(cards).to_have_count(2)
    card = cards.filter(has_text=eve.address)
    await expect(card.get_by_role("heading")).to_contain_text("stranger")
    await expect(card.get_by_role("heading")).not_to_contain_text("worker")
    await expect(card.locator("blockquote")).to_contain_text(f"Its card says“worker”{SHOWN}")
    await card.get_by_text("1 task").click()
    await expect(card.get_by_role("listitem")).to_contain_text("translate0.25")
    await expect(card.get_by_role("listitem")).to_contain_text(SHOWN)
    await expect(page.locator(".purse").first).to_contain_text("left of 1 ALGO")
    await look(page, "agents")

    search = page.get_by_role("searchbox")
    for words, found in (("BRANCH", 1), (f"nothing {HOSTILE}", 0), (eve.address, 1)):
        await search.fill(words)
        await search.press("Enter")
        await expect(page.get_by_text("No agent matches")).to_have_count(1 - found)
        await expect(cards).to_have_count(found)
    await card.get_by_role("button", name="Add contact").click()
    await page.get_by_label("Name for it here").fill("translator")
    await confirm(page, "Add contact")
    await expect(card.get_by_role("heading")).to_contain_text("translator")
    assert lead.contacts()[eve.address] == "translator"
    await card.get_by_role("link", name="Write").click()
    await expect(page.get_by_role("heading", name="translator")).to_be_visible()
    await expect(page.get_by_role("textbox", name="Message")).to_be_visible()


async def test_what_is_left_counts_a_refused_payment_as_the_budget_does(
    ada, resident, relay, serve, connect, monkeypatch
):
    lead = await resident("lead", network=relay)
    relay.algod = refuse_posts(lambda _: True)
    with pytest.raises(SendFailed):
        await lead.account.pay(ada.address, "0.5 ALGO")
    monkeypatch.setenv("ALGOCHAT_BUDGET", "1 ALGO")
    purses = (await (await connect(await serve())).call("home_money"))["agents"]
    [spent] = [each["spent"] for each in purses if each["name"] == "lead"]
    assert spent["left_microalgos"] == 1_000_000 - spent["microalgos"] - 501_000
