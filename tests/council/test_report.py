"""The HTML report, in a real browser, with hostile text wherever others can put it."""

import asyncio
import html
import json
import os
import re
import shutil
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from algochat import AlgoChatError
from council import Position, Remark, Transcript, render_report
from council.rules.posts import Evidence
from tests.council.minds import Fixed, panel

HOSTILE = (
    "\"'></title></style></pre><script>parent.pwned=1</script>"
    '<img src="/leak" onerror="parent.pwned=1"><iframe src="/leak"></iframe>{{ 7*7 }}\u202e\x1b'
)
SHOWN = HOSTILE.replace("\u202e", "\\u202e").replace("\x1b", "\\x1b")
# The report goes in a frame, so that this page can say what the browser made of it.
PROBE = """<iframe src="/report" width="WIDTH" onload="
  const page = this.contentDocument;
  document.querySelector('pre').textContent = JSON.stringify({
    pwned: Boolean(window.pwned),
    tags: [...new Set([...page.querySelectorAll('*')].map(node => node.localName))],
    sections: [...page.querySelectorAll('section')].map(node => [node.id, node.textContent]),
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
  })"></iframe><pre></pre>"""


class Hostile(Fixed):
    label = HOSTILE

    async def speak(self, view):
        return Position(
            choice=self.choice,
            confidence=1,
            reason=HOSTILE + "W" * 500,
            evidence=[Evidence(signal=HOSTILE, weight=1, path=HOSTILE, line=1, detail=HOSTILE)],
            remarks=[Remark(to=label, text=HOSTILE) for label in view.others],
        )

    async def summarise(self, outcome):
        return HOSTILE


class Fails(Hostile):
    async def review(self, view):
        raise AlgoChatError("x", HOSTILE, HOSTILE)


@pytest.fixture
def browser():
    found = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if not found and not os.environ.get("CI"):
        pytest.skip("no Chromium on PATH")
    assert found, "CI must have Chromium"
    return found


async def look(browser, page, profile):
    asked = []

    async def serve(request):
        asked.append(request.path)
        # Without its policy, so that the escaping is tested by itself.
        bare = re.sub(r'<meta http-equiv="Content-Security-Policy".*?>', "", page, count=1)
        pages = {"/": PROBE.replace("WIDTH", "400"), "/report": bare}
        return web.Response(text=pages.get(request.path, ""), content_type="text/html")

    app = web.Application()
    app.router.add_get("/{path:.*}", serve)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += " --disable-background-networking --disable-component-update"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    async with TestServer(app) as server:
        process = await asyncio.create_subprocess_exec(
            *(browser, *flags.split(), f"--user-data-dir={profile}", str(server.make_url("/"))),
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
        )
        dom = (await process.communicate())[0].decode()
    return json.loads(html.unescape(re.search(r"<pre>(\{.*)</pre>", dom, re.S)[1])), asked


async def test_hostile_text_stays_text(browser, local, tmp_path):
    other = f"no{HOSTILE}"
    minds = {"ann": Hostile(HOSTILE, words=HOSTILE), "ben": Fails(HOSTILE), "cat": Hostile(other)}
    council = local(minds, summariser=Hostile(""))
    transcript = await council.decide(HOSTILE, options=[HOSTILE, other], material=HOSTILE)
    page = render_report(transcript)
    assert "default-src 'none'" in page

    seen, asked = await look(browser, page, tmp_path / "profile")
    assert not seen["pwned"]
    assert set(asked) <= {"/", "/report", "/favicon.ico"}
    assert not {"script", "img", "iframe", "a", "link", "form"} & set(seen["tags"])
    assert not seen["overflows"]
    sections = dict(seen["sections"])
    assert list(sections) == ["verdict", "dissent", "movement", "debate", "delegation", "cost"]
    assert all(SHOWN in sections[name] for name in ("verdict", "dissent", "movement", "debate"))
    assert "partial" in sections["verdict"]


async def test_an_open_question_and_a_stopped_run_have_reports(local):
    minds = {name: Fixed(name, "BA") for name in ("ann", "ben")}
    page = render_report(await local(minds, rounds=0).decide("Who?"))
    assert "The answer of ben" in page
    assert page.count("moved · ") == 1
    stopped = await local(panel(tokens=10), max_tokens=1).decide("Who?")
    assert "cap of 1 tokens" in render_report(stopped)


def test_a_released_transcript_has_a_report():
    file = Path(__file__).with_name("released") / "transcript-1.json"
    assert "may council:old" in render_report(Transcript.from_json(file.read_text()))
