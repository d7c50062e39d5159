"""The manual's programs run and print what it says, and it names all that is public."""

import re
from pathlib import Path

import pytest

import algochat
import council
from algochat.cli.catalog import operations
from tests.support import cli

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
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


@pytest.mark.parametrize("package", [algochat, council])
def test_every_public_name_exists_and_is_in_the_manual(package):
    assert all(getattr(package, name) for name in package.__all__)
    assert [name for name in package.__all__ if f"`{name}" not in MANUAL] == []


def test_every_command_is_in_the_manual():
    named = set(re.findall(r"(?=(?:`|algochat )([a-z-]+(?: [a-z-]+)?))", MANUAL))
    named |= {words.split()[0] for words in named}
    assert [op.command for op in operations() if op.command not in named] == []


def test_links_lead_somewhere():
    links = [
        path.parent / link
        for path, text in PAGES.items()
        for link in re.findall(r"\]\(([\w./-]+)[#)]", text)
    ]
    assert links
    assert [link for link in links if not link.exists()] == []
