"""Writes algochat/store/schema.sql from a new home: `python -m tests.schema`.

The tables come from SQLite, and their comments from the migrations that made them.
"""

import re
import sqlite3
import textwrap
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from algochat import Identity
from algochat.store.database import VERSION, Database

STORE = Path(__file__).parents[1] / "algochat/store"
FILE = STORE / "schema.sql"
HEADING = f"""\
-- An agent's database at version {VERSION}. It is made by the files in migrations/, and this copy
-- is only for reading: `python -m tests.schema` writes it. docs/architecture.md gives each table's
-- owner. A column that is "sealed" is encrypted under the agent's storage key.
"""


def objects():
    """Each table's name and statement, and the statements of its indexes and triggers."""
    with TemporaryDirectory() as home:
        Database(Path(home), Identity.generate(), bytes(32)).close()
        with closing(sqlite3.connect(next(Path(home).rglob("*.db")))) as db:
            rows = db.execute("SELECT type, tbl_name, sql FROM sqlite_master ORDER BY 2, name")
            rows = [row for row in rows if row[2] and not re.match("sqlite_|.*_terms_", row[1])]
    return [
        (name, sql, [text for kind, table, text in rows if kind != "table" and table == name])
        for kind, name, sql in rows
        if kind == "table"
    ]


def comments():
    """The comment above each table and each added column, and after each other column."""
    text = "".join(path.read_text() for path in sorted(STORE.glob("migrations/*.sql")))
    above, found = r"((?:^-- .*\n)*)", {}
    for comment, table, body in re.findall(
        above + r"CREATE (?:VIRTUAL )?TABLE (\w+)([\s\S]*?);\n", text, re.M
    ):
        found[table] = comment
        found |= {(table, name): note for name, note in re.findall(r"\n +(\w+) .*(-- .*)", body)}
    added = re.findall(above + r"ALTER TABLE (\w+) ADD COLUMN (\w+)", text, re.M)
    found |= {(table, column): comment for comment, table, column in added}
    for old, new in re.findall(r"ALTER TABLE (\w+) RENAME TO (\w+)", text):
        found[new] = found[old]
        found |= {(new, key[1]): note for key, note in found.items() if key[0] == old}
    for table, old, new in re.findall(r"ALTER TABLE (\w+) RENAME COLUMN (\w+) TO (\w+)", text):
        found[table, new] = found[table, old]
    return {key: " ".join(comment.replace("-- ", "").split()) for key, comment in found.items()}


def wrapped(comment, indent=""):
    start = f"{indent}-- "
    return textwrap.wrap(comment or "", 100, initial_indent=start, subsequent_indent=start)


def render():
    notes, lines = comments(), [HEADING]
    for table, sql, indexes in objects():
        start, body, end = re.fullmatch(r"([^(]*)\((.*)\)(.*)", one_line(sql)).groups()
        items = [item.strip() for item in re.split(r",(?![^(]*\))", body)]
        lines += [*wrapped(notes[table]), f"{start.strip()} ("]
        for item in items:
            note, line = (
                notes.get((table, item.split()[0])),
                f"    {item}{',' * (item != items[-1])}",
            )
            is_aside = note and note[0].islower()
            lines += [f"{line} -- {note}"] if is_aside else [*wrapped(note, "    "), line]
        lines += [f"){end};", *(f"{index};" for index in indexes), ""]
    return re.sub(r'(TABLE|ON) "(\w+)"', r"\1 \2", "\n".join(lines))  # a rename adds quotes


def one_line(sql):
    return " ".join(re.sub("--.*", "", sql).split())


if __name__ == "__main__":
    FILE.write_text(render())
