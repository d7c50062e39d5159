"""docs/architecture.md and schema.sql say what the code does."""

import ast
import re
import tomllib
from pathlib import Path

from tests import schema

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/architecture.md").read_text()
SECTION = PAGE[PAGE.index("## The agent's layers") : PAGE.index("Only its owner")]
LAYERS = {
    layer: re.findall(r"`(\w+)`", tables)
    for layer, tables in re.findall(r"^\| `(\w+)` \|.*\|(.*)\|$", SECTION, re.M)
}
OWNERS = {table: layer for layer, tables in LAYERS.items() for table in tables}
SOURCES = [path for package in ("algochat", "council") for path in (ROOT / package).rglob("*.py")]


def tables_named_in(path):
    nodes = ast.walk(ast.parse(path.read_text()))
    texts = (n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str))
    names = re.findall(r"\b(?:FROM|JOIN|INTO|UPDATE|IGNORE|IN)\s+([a-z_]+)", "\n".join(texts))
    return set(names) & OWNERS.keys()


def test_the_schema_file_is_current():
    assert schema.FILE.read_text() == schema.render(), "Run: python -m tests.schema"


def test_each_table_has_one_owner():
    listed = [table for tables in LAYERS.values() for table in tables]
    assert sorted(listed) == [table for table, *_ in schema.objects()]


def test_only_its_owner_names_a_table():
    named = {(table, path.parent.name) for path in SOURCES for table in tables_named_in(path)}
    assert named == set(OWNERS.items())


def test_the_page_lists_the_layers_in_the_order_that_is_enforced():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    [layers] = [
        c["layers"] for c in contracts["contracts"] if c.get("containers") == ["algochat.agent"]
    ]
    names = " | ".join(layers).split(" | ")
    assert [*(name for name in names if (ROOT / "algochat/agent" / name).is_dir()), "store"] == [
        *LAYERS
    ]


def test_the_page_names_no_file_that_is_gone():
    folders = (ROOT, ROOT / "algochat", ROOT / "algochat/agent")
    named = re.findall(r"`([\w/]+\.(?:py|toml))`", PAGE)
    assert named
    assert [name for name in named if not any((at / name).exists() for at in folders)] == []


def test_every_class_of_the_agent_says_what_it_is_for():
    bare = [
        node.name
        for path in (ROOT / "algochat/agent").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ClassDef) and not ast.get_docstring(node)
    ]
    assert bare == []
