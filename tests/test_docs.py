"""The manual's programs run and print what it says, and it names all that is public."""

import re
import shlex
from pathlib import Path

import pytest

import algochat.sync
import council
from algochat.cli.catalog import operations
from tests import api_page
from tests.cli.shell import piped
from tests.support import cli

ROOT = Path(__file__).parents[1]
PAGES = {
    path: path.read_text() for path in [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
}
MANUAL = "\n".join(PAGES.values())
PROGRAMS = [
    pytest.param(code, output, id=path.name)
    for path, text in PAGES.items()
    for code, output in re.findall(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", text, re.S)
]


@pytest.mark.parametrize(("code", "output"), PROGRAMS)
async def test_program(code, output, monkeypatch):
    monkeypatch.chdir(ROOT)
    run = await cli("-c", code, program="python")
    assert (run.status, run.err) == (0, "")
    assert run.out == output if output else run.out


async def test_the_readmes_commands(tmp_path, monkeypatch):
    [script] = re.findall(r"```sh\n(algochat .*?)```", PAGES[ROOT / "README.md"], re.S)
    for folder in ("examples", "council"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)
    runs = [await piped(*shlex.split(line)[1:]) for line in script.replace("\\\n", "").splitlines()]
    assert [run.status for run in runs] == [
        0,
        0,
        0,
        0,
        5,
        0,
        0,
    ]  # the council wants a person's review
    assert "Can you look at this?" in runs[3].out
    assert "Dissent" in (tmp_path / "run.html").read_text()


def test_the_api_page_has_every_public_name_and_no_other():
    assert PAGES[api_page.PAGE] == api_page.render(), "Run: python -m tests.api_page"


@pytest.mark.parametrize(
    ("variable", "cls"),
    [
        ("agent", algochat.sync.Agent),  # which adds `open` and `close`
        ("room", algochat.MailboxRoom),
        ("message", algochat.Message),
        ("memory", algochat.Memory),
        ("council", council.Council),
    ],
)
def test_no_page_calls_a_method_that_is_gone(variable, cls):
    called = set(re.findall(rf"\b{variable}\.(\w+)\(", MANUAL))
    assert called
    assert called <= set(dir(cls))


def test_no_page_names_a_command_that_is_gone():
    commands = {op.command for op in operations()}
    groups = {command.split()[0] for command in commands}
    for first, second in re.findall(
        r"(?:^|`|\| )algochat ([a-z0-9-]+)(?: ([a-z][a-z-]*))?", MANUAL, re.M
    ):
        assert first in groups or first.startswith("-")
        assert first in commands or not second or f"{first} {second}" in commands or first[0] == "-"


def test_every_command_is_in_the_manual():
    named = set(re.findall(r"(?=(?:`|algochat )([a-z0-9-]+(?: [a-z-]+)?))", MANUAL))
    named |= {words.split()[0] for words in named}
    assert [op.command for op in operations() if op.command not in named] == []


def test_links_lead_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", PAGES[page], re.M)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    links = [
        ((path.parent / file).resolve() if file else path, anchor)
        for path, text in PAGES.items()
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", text)
    ]
    assert links
    assert [page for page, _ in links if not page.exists()] == []
    assert [
        (page, anchor) for page, anchor in links if anchor and anchor not in anchors(page)
    ] == []
