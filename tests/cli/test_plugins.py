"""What another package can add to the first page of help and to the MCP server."""

import sys

import pytest

from algochat.cli import read_config
from algochat.cli.help import page
from algochat.cli.mcp.allowed import tools
from algochat.cli.mcp.config import config_model

COMMANDS = """
from algochat.cli import Common, Operation
from algochat.cli.operation import McpTool, McpTools

async def run(*, what: str = "", unit: str = "", settings=None, context: Common): ...

OPERATIONS = (
    *(Operation(command, run) for command in ("count", "erase", "send")),
    McpTools([McpTool("count", ["what"]), McpTool("send", ["what"])], file_parameter="settings"),
)
"""
HELP = 'HELP = {"Start": {"count": "Count things"}, "Tidy": {"erase": "Erase things"}}'
ENTRY_POINTS = """
[algochat.commands]
counting = counting_commands:OPERATIONS
[algochat.help]
counting = counting_help:HELP
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    (metadata := tmp_path / "counting-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: counting\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)
    (tmp_path / "counting_commands.py").write_text(COMMANDS)
    (tmp_path / "counting_help.py").write_text(HELP)
    yield lambda: monkeypatch.syspath_prepend(tmp_path)
    for module in ("counting_commands", "counting_help"):
        sys.modules.pop(module, None)


def tools_with(text, folder):
    (file := folder / "mcp.toml").write_text(text)
    return {tool.name: tool for tool in tools(read_config(file, config_model()))}


def test_a_package_gives_its_lines_of_help_without_loading_its_commands(install):
    install()
    assert "\n  count       Count things\n  init " in page()
    assert "\nTidy\n  erase       Erase things\n" in page()
    assert "counting_commands" not in sys.modules


def test_installing_a_package_changes_no_tool(install, tmp_path):
    before = tools_with("", tmp_path)
    install()
    after = tools_with("", tmp_path)
    assert [tool.operation for tool in after.values()] == [t.operation for t in before.values()]


def test_a_person_turns_on_only_the_tools_that_a_package_lists(install, tmp_path):
    before = tools_with("", tmp_path)
    install()
    (settings := tmp_path / "counting.toml").touch()
    after = tools_with('counting = "counting.toml"', tmp_path)
    assert after.keys() - before.keys() == {"count"}
    assert after["send"].operation == before["send"].operation
    assert (after["count"].parameters, after["count"].fixed) == (["what"], {"settings": settings})
