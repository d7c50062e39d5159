"""The screen "Work", in Chromium."""

import asyncio
from dataclasses import replace

import pytest
from playwright.async_api import expect

from algochat import Call, Refused, TaskFailed
from tests.console.support import HOSTILE, PASSPHRASE, SHOWN, confirm


@pytest.fixture
async def team(ada, resident):
    lead, worker = await resident("lead"), await resident("worker")
    worker.trust_root(ada.address)
    lead.trust(ada.address)

    @worker.task(scope="build:{target}")
    async def build(target: str, call: Call, note: str = "Compiling the templates") -> None:
        await call.progress(note, fraction=0.4)
        await asyncio.Future()

    @worker.task(scope="build:{target}")
    async def package(target: str, call: Call, question: str = "What shall I call it?") -> str:
        return await call.question(question)

    return lead, worker


async def test_a_person_issues_follows_steers_and_revokes(ada, team, serve, visit, look):
    lead, worker = team
    page = await visit(await serve(), "work")
    await expect(page.get_by_text("No work yet")).to_be_visible()
    await look(page, "work-empty")

    await page.get_by_role("button", name="Issue a grant").click()
    await page.get_by_label("Holder").fill("lead")
    await page.get_by_label("Scopes").fill("build:web\nbuild:../etc")
    await page.get_by_label("Passphrase").fill(PASSPHRASE)
    await page.get_by_role("button", name="Sign as ada").click()
    await expect(page.get_by_role("alert")).to_contain_text("build:../etc")
    await look(page, "work-issue")
    await page.get_by_label("Scopes").fill("build:web\nopen-pr")
    await confirm(page, "Sign as ada")
    await lead.idle()
    [grant] = lead.grants()
    assert (grant.root, grant.steps[0].scopes) == (ada.address, ("build:web", "open-pr"))
    await page.get_by_role("button", name="Lock", exact=True).click()

    def start(task, **arguments):
        return lead.start(worker.address, task, {"target": "web"} | arguments, grant=grant)

    def row(job):
        return page.locator(f"li:has(> [data-grant='{grant.id}']) [data-job='{job.id}']")

    asking = await start("package")
    await row(asking).get_by_label("Answer").press_sequentially("web.")
    building = await start("build")
    await expect(row(building)).to_contain_text("40%")
    await look(page, "work")
    hostile = await start("build", note=HOSTILE)
    await expect(row(hostile)).to_contain_text("<script>alert(2)</script>")
    await page.keyboard.type("tar\n")  # The focus and the text have outlasted those changes.
    assert await asking.result(timeout=30) == "web.tar"

    await row(building).get_by_role("button", name="Cancel").click()
    await confirm(page, "Cancel the job")
    with pytest.raises(TaskFailed, match="cancelled"):
        await building.result(timeout=30)
    await expect(row(building)).to_contain_text("cancelled")

    await page.get_by_role("button", name="Revoke").click()
    await confirm(page, "Revoke as ada", PASSPHRASE)
    with pytest.raises(Refused, match="revoked"):
        await hostile.result(timeout=30)
    await expect(page.locator("[data-grant]")).to_contain_text("revoked")

    await page.get_by_role("button", name="Ask for receipts").click()
    await confirm(page, "Ask, and pay the fees")
    await expect(page.locator("section", has_text="Signed receipts")).to_contain_text("package")
    await look(page, "work-receipts")


async def test_a_strangers_job_stays_text_and_cannot_be_steered(team, start, serve, visit, look):
    _, worker = team

    @worker.task(public=True)
    async def echo(text: str, call: Call) -> str:
        return await call.question(text)

    await worker.idle()
    impostor = await start("ada")  # of another home
    await impostor.start(worker.address, "echo", {"text": HOSTILE + "W" * 300})
    page = await visit(await serve(), "work")
    job = page.locator("[data-job]")
    await expect(job).to_contain_text(SHOWN.replace("‹U+202E›", r"\u202e"))
    await expect(job).to_contain_text(f"asked by {impostor.address[:6]}")
    await expect(job).to_contain_text("stranger")
    await expect(job.get_by_role("button")).to_have_count(0)
    await look(page, "work-stranger")


async def test_a_forged_grant_is_not_drawn(ada, team, start, serve, connect):
    _, worker = team
    forger = await start("forger")
    own = forger.grant(forger.address, ["build:web"])
    forged = replace(own, root=ada.address)
    job = await forger.start(worker.address, "build", {"target": "web"}, grant=forged)
    work = await (await connect(await serve())).call("work_tree")
    assert (work["links"], [each["job"]["id"] for each in work["jobs"]]) == ([], [job.id])


async def test_a_child_is_under_its_parent(ada, team, resident, serve, connect):
    lead, worker = team
    planner = await resident("planner")
    planner.trust_root(ada.address)
    started = asyncio.Future()

    @planner.task(scope="build:{target}")
    async def plan(target: str, call: Call) -> None:
        child = await planner.start(worker.address, "build", {"target": target}, grant=call.passed)
        started.set_result(child)
        await child.result()

    async with ada.offline():
        grant = ada.grant(lead.address, ["build:web"])
    arguments = {"target": "web"}
    job = await lead.start(planner.address, "plan", arguments, grant=grant, pass_on="build:web")
    child = await asyncio.wait_for(started, 30)
    client = await connect(await serve())
    [link] = (await client.call("work_tree"))["links"]
    [parent] = link["jobs"]
    assert (link["step"]["issuer"], parent["job"]["id"]) == (ada.address, job.id)
    assert [each["job"]["id"] for each in parent["children"]] == [child.id]
