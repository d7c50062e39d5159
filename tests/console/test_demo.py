"""`algochat demo --console`, as a process of its own, with the user in Chromium."""

import re
import signal
from types import SimpleNamespace

import pytest
from playwright.async_api import expect

from tests.cli.shell import Piped, piped
from tests.console.support import confirm


@pytest.fixture
def demo(tmp_path):
    (folder := tmp_path / "temporary").mkdir()
    places = dict.fromkeys(("TMPDIR", "HOME", "XDG_DATA_HOME", "ALGOCHAT_HOME"), str(folder))
    demo = Piped("demo", "--console", ALGOCHAT_MNEMONIC="is not read", **places)
    demo.temporary = folder
    yield demo
    demo.process.kill()
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize(
    ("answer", "ending", "started"),
    [("Approve", "done", "write_report"), ("Deny", "refused", "none")],
)
async def test_the_users_answer_decides_a_step(demo, visit, look, answer, ending, started):
    await demo.expect("Your passphrase is demo-")
    link, url = re.search(r"((http://127\S+)/#link=\S+)", demo.shown()).groups()
    passphrase = re.search(r"demo-\d{6}", demo.shown())[0]
    assert "The chair finds agents" not in demo.shown()
    page = await visit(SimpleNamespace(link=link, url=url), "councils")
    await expect(page.locator("[aria-current=step]")).to_be_visible()
    await demo.expect("until you approve it")
    await expect(page.locator(".verdict h3")).to_have_text("review")
    await page.get_by_role("link", name="Waiting for you").click()
    await expect(page.locator("article")).to_contain_text("delegate asks to run write_report")
    await look(page, "demo")
    await page.get_by_role("button", name=answer).click()
    assert "Tasks that the worker started" not in demo.shown()
    await confirm(page, f"{answer} as person", passphrase)
    await demo.expect(f"write:reports/verdict.md {ending}")
    await demo.expect(f"Tasks that the worker started: {started}")
    await demo.expect("until Ctrl-C")
    await page.get_by_role("link", name="Agents and money").click()
    await expect(page.locator(".listed")).to_have_count(3)
    await look(page, "demo-agents")
    await page.get_by_role("link", name="Chain").click()
    await expect(page.get_by_text("A job's refusal").first).to_be_visible()
    await look(page, "demo-chain")
    demo.signal(signal.SIGINT)
    run = await demo.end()
    assert (run.status, run.err, "are gone" in run.out) == (0, "", True)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
async def test_it_leaves_nothing_if_it_is_stopped_before_anyone_looks(demo, stop):
    await demo.expect("Your passphrase is")
    assert list(demo.temporary.iterdir())
    demo.signal(stop)
    assert (await demo.end()).status == 0


async def test_it_gives_no_json():
    assert (await piped("demo", "--console", "--json")).code == "usage"


async def test_revoking_the_grant_midway_stops_the_story_and_not_the_console(demo, visit):
    await demo.expect("Your passphrase is demo-")
    link, url = re.search(r"((http://127\S+)/#link=\S+)", demo.shown()).groups()
    page = await visit(SimpleNamespace(link=link, url=url), "work")
    await demo.expect("4. The council debates")
    await page.get_by_role("button", name="Revoke").first.click()
    await confirm(page, "Revoke", re.search(r"demo-\d{6}", demo.shown())[0])
    await demo.expect("Tasks that the worker started: none")
    await demo.expect("until Ctrl-C")
    await page.get_by_role("link", name="Councils").click()
    await expect(page.locator(".verdict")).to_contain_text("its grant has ended")
    demo.signal(signal.SIGINT)
    assert (await demo.end()).status == 0
