"""The screen "Councils", in Chromium."""

import asyncio

from playwright.async_api import expect

from council import Council, Seat
from tests.console.support import HOSTILE, SHOWN
from tests.council.minds import OPTIONS, Fixed, Held, panel, seated


class Swayed(Held):
    async def vote(self, view):
        self.ranking = ("yes",)
        return await super().vote(view)


async def test_a_run_is_followed_from_its_seal_to_its_report(resident, serve, visit, look):
    chair = await resident("chair")
    page = await visit(await serve(), "councils")
    await expect(page.get_by_text("No council has met yet")).to_be_visible()
    await look(page, "councils-empty")

    slow, late = Swayed("no", "openings"), Held("no", "review", words="The migration is untested.")
    council = Council(chair, seated(panel(slow, words="SECRET") | {"dan": late}), name="release")
    run = asyncio.create_task(council.decide("Shall we ship 2.4 today?", options=OPTIONS))
    rows = page.locator("tbody tr")
    await expect(rows).to_contain_text(["Sealed", "Sealed", "Awaited", "Sealed"])
    await expect(page.locator("[aria-current=step]")).to_have_text("Sealed openings")
    assert "SECRET" not in await page.content()
    await look(page, "councils-sealed")
    slow.go.set()
    await expect(page.locator("[aria-current=step]")).to_have_text("Review")
    await expect(rows).to_contain_text(["yes", "yes", "no", "Awaited"])
    await page.locator("summary", has_text="Openings").focus()
    await page.keyboard.press("Enter")
    await expect(page.locator(".speech").first).to_contain_text("SECRET")
    await look(page, "councils-live")
    late.go.set()
    await run
    await expect(page.locator(".verdict h3")).to_have_text("yes")
    await expect(page.get_by_text("Transcript verifies")).to_be_visible()
    await expect(page.locator("section", has_text="Dissent")).to_contain_text("is untested")
    await expect(rows.filter(has_text="moved")).to_contain_text(["cat"])
    await expect(page.locator("summary", has_text="Openings")).to_be_focused()

    await council.follow_up("And on Friday?")
    runs = page.get_by_role("navigation", name="Runs").get_by_role("link")
    await expect(runs).to_contain_text(["And on Friday?", "Shall we ship"])
    await expect(page.locator(".question")).to_contain_text("Shall we ship")  # It was being read.
    await look(page, "councils-report")
    await runs.first.click()
    await expect(page.locator(".question")).to_have_text("And on Friday?")


async def test_a_seat_sees_another_homes_run_and_its_words_stay_text(
    resident, start, serve, visit, connect, look, tmp_path
):
    ann, chair = await resident("ann"), await start("chair")
    ann.trust_root(chair.address)
    mind, other = Fixed(HOSTILE, words=HOSTILE), Fixed("constructor", words=HOSTILE)
    mind.label = HOSTILE
    console = await serve()
    page = await visit(console, "councils")
    async with Seat(ann, mind):
        seats = [ann.address, *seated({"ben": mind, "cat": other})]
        options = (HOSTILE, "constructor")
        await Council(chair, seats, name="x", rounds=0).decide(HOSTILE, options=options)
        await expect(page.locator(".verdict h3")).to_have_text(SHOWN)
    for summary in await page.locator("summary").all():
        await summary.click()
    for place in (".question", ".tally", ".positions th small", ".speech .said", ".aside-of"):
        await expect(page.locator(place).first).to_contain_text(SHOWN)
    await expect(page.locator(".council-run section").first).to_contain_text("stranger")
    await expect(page.locator("main img, main script")).to_have_count(0)
    await look(page, "councils-hostile")

    client = await connect(console)
    asked = await client.call("council_show", "ann", transcript=str(tmp_path / "run.json"))
    assert (asked["error"]["code"], (tmp_path / "run.json").exists()) == ("usage", False)
    assert (await client.call("council_run", "ann"))["error"]["code"] == "no_route"
