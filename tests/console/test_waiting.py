"""The screen "Waiting for you", in Chromium."""

import pytest
from playwright.async_api import expect

from algochat import Identity, Refused
from algochat.store.keystore import Entry, Keystore
from tests.console.support import HOSTILE, PASSPHRASE, ask_to_push, confirm, offer_push, unlock


async def test_a_person_approves_and_denies_what_is_shown(ada, resident, serve, visit, look):
    lead, worker = await resident("lead"), await resident("worker")
    offer_push(worker, ada)
    page = await visit(await serve())
    await expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    await look(page, "waiting-empty")

    first = await ask_to_push(ada, lead, worker, message="Fix the login form")
    cards = page.locator("article")
    await expect(cards).to_contain_text(["lead asks to run push"])  # while ada is locked
    await look(page, "waiting")
    second = await ask_to_push(ada, lead, worker, message=HOSTILE, number=2**63 + 1)
    await expect(page).to_have_title("(2) Waiting for you · AlgoChat")
    await expect(cards.last).to_contain_text(r"<script>alert(2)</script>\u202egnp.exe\u200b\"&amp;")
    await expect(cards.last).to_contain_text(f'"number": {2**63 + 1}')
    await expect(cards.last).to_contain_text("ada → lead")
    place = await cards.last.evaluate("card => card.offsetTop")

    await cards.first.get_by_role("button", name="Approve").click()
    dialog = page.get_by_role("dialog")
    await expect(dialog).to_contain_text((await worker.reviews())[0].id)
    await dialog.get_by_label("Passphrase").fill("not the passphrase")
    await dialog.get_by_role("button", name="Approve as ada").click()
    await expect(dialog).to_contain_text("does not unlock")
    await look(page, "waiting-dialog")
    await confirm(page, "Approve as ada", PASSPHRASE)
    assert await first.result(timeout=30) == "pushed main"
    await expect(cards.first).to_contain_text("Approved")
    assert await cards.last.evaluate("card => card.offsetTop") == place

    await cards.last.get_by_role("button", name="Deny").focus()
    await page.keyboard.press("Enter")
    await confirm(page, "Deny as ada")
    with pytest.raises(Refused, match="denied"):
        await second.result(timeout=30)
    await expect(page).to_have_title("Waiting for you · AlgoChat")


async def test_a_review_from_another_home_shows_only_while_unlocked(ada, start, serve, visit, look):
    lead, worker = await start("lead"), await start("worker")
    offer_push(worker, ada)
    job = await ask_to_push(ada, lead, worker)
    page = await visit(await serve())
    await expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    await unlock(page)
    await expect(page.locator("article")).to_contain_text("A stranger sent this")
    await look(page, "waiting-stranger")

    await page.get_by_role("button", name="Lock", exact=True).click()
    await expect(page.locator("article")).to_have_count(0)
    await unlock(page)
    await page.get_by_role("button", name="Approve").click()
    await expect(page.get_by_role("dialog")).to_contain_text(worker.address)
    await confirm(page, "Approve as ada")
    assert await job.result(timeout=30) == "pushed main"


async def test_a_caller_carries_the_answers_of_people_with_no_agent(
    ada, resident, start, home, serve, connect
):
    people = {name: Identity.generate() for name in ("bea", "cy")}
    for name, identity in people.items():
        Keystore(home).write(name, Entry.seal(identity, PASSPHRASE, "person", "prompt"))
    lead, worker = await resident("lead"), await start("worker")
    offer_push(worker, ada)
    job = await ask_to_push(ada, lead, worker, [each.address for each in people.values()], 2)
    async for update in job.updates(timeout=30):
        if update.state == "approval" and await lead.reviews():
            break
    client = await connect(await serve())
    for name, left in (("bea", ["bea", "cy"]), ("cy", ["cy"])):
        [asked] = (await client.call("review_list"))["reviews"]
        assert (asked["ask"], asked["holder"]) == (left, "lead")
        await client.unlock(name)
        await client.call("review_answer", review=asked["action"]["id"], by=name, approve=True)
    assert await job.result(timeout=30) == "pushed main"
    assert (await client.call("review_list"))["count"] == 0
