"""Turns a database into a stream of its rows, and such a stream into a new database.

Rows are copied, and not the file. So a backup needs no second copy on disk, and holds nothing that
was deleted but still lies in a free page or the log. A stream has only data: the tables, indexes
and triggers come from this release's own migrations.

    {"version": 7}  then for each table  {"table": name, "columns": [...]}  [row]  [row] ...
"""

import sqlite3
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from algochat.store.backup_file import damaged, from_newer_release
from algochat.store.database import VERSION, connect_existing, migration

# A virtual table is copied through its name, which fills the tables that SQLite keeps for it.
# Those that have AUTOINCREMENT come before `sqlite_sequence`, since filling them changes it.
_TABLES = """
    SELECT name FROM sqlite_master AS own WHERE type = 'table' AND NOT EXISTS (
        SELECT 1 FROM sqlite_master
        WHERE sql LIKE 'CREATE VIRTUAL %' AND own.name GLOB name || '_*')
    ORDER BY name = 'sqlite_sequence', name
"""
_ADD_LAST = "SELECT type, name, sql FROM sqlite_master WHERE type != 'table' AND sql NOT NULL"


def dump(path: Path) -> Generator[object, None, None]:
    """The database as it is at one moment. Other processes go on writing meanwhile."""
    with closing(connect_existing(path)) as sql:
        sql.execute("BEGIN")
        yield {"version": sql.execute("PRAGMA user_version").fetchone()[0]}
        for table, columns in _columns(sql).items():
            yield {"table": table, "columns": columns}
            yield from sql.execute(f"SELECT {_quoted(columns)} FROM {table}")


def load(path: Path, values: Iterable[Any], then: Sequence[str]) -> Generator[None, None, None]:
    """Fill an empty file, bring it up to date and run `then`. It pauses after each step.

    Raises BadInput if the rows do not fit. The file is of no use unless this has ended.
    """
    values = iter(values)
    version = version_of(next(values, None))
    with closing(sqlite3.connect(path, isolation_level=None)) as sql:
        sql.execute("PRAGMA journal_mode = OFF")
        sql.execute("BEGIN")
        _run(sql, _migrations(0, version))
        # A trigger would count each row a second time, and an index is quicker to build at the end.
        put_off = sql.execute(_ADD_LAST).fetchall()
        _run(sql, (f"DROP {kind} {name}" for kind, name, _ in put_off))
        try:
            yield from _insert(sql, values)
            for _, _, statement in put_off:
                sql.execute(statement)
                yield
        except (sqlite3.IntegrityError, sqlite3.ProgrammingError, OverflowError):
            raise damaged() from None
        _run(sql, [*_migrations(version, VERSION), *then, f"PRAGMA user_version = {VERSION}"])
        sql.execute("COMMIT")
        sql.execute("PRAGMA journal_mode = WAL")


def version_of(first_value: object) -> int:
    """The version of the database that a stream holds. Raises BadInput if it cannot be loaded."""
    match first_value:
        case {"version": int(version)} if version > 0:
            if version > VERSION:
                raise from_newer_release()
            return version
    raise damaged()


def _insert(sql: sqlite3.Connection, values: Iterator[Any]) -> Iterator[None]:
    unfilled, insert = _columns(sql), None
    for value in values:
        match value:
            case list() if insert:
                sql.execute(insert, value)
            case {"table": str(table), "columns": list(columns)} if table in unfilled:
                if sorted(map(str, columns)) != sorted(unfilled.pop(table)):
                    raise damaged()
                sql.execute(f"DELETE FROM {table}")
                marks = ", ".join("?" * len(columns))
                insert = f"INSERT INTO {table} ({_quoted(columns)}) VALUES ({marks})"
            case _:
                raise damaged()
        yield
    if unfilled:
        raise damaged()


def _columns(sql: sqlite3.Connection) -> dict[str, list[str]]:
    """Each table's columns, with `rowid` if it has one, since queries take that for its order."""
    tables = {}
    for (table,) in sql.execute(_TABLES).fetchall():
        names = [name for _, name, *_ in sql.execute(f"PRAGMA table_info({table})")]
        has_rowid = not sql.execute(f"PRAGMA index_info({table})").fetchall()
        tables[table] = ["rowid", *names] if has_rowid else names
    return tables


def _migrations(after: int, through: int) -> list[str]:
    return [each for step in range(after + 1, through + 1) for each in migration(step)]


def _run(sql: sqlite3.Connection, statements: Iterable[str]) -> None:
    for statement in statements:
        sql.execute(statement)


def _quoted(columns: list[str]) -> str:
    return ", ".join(f"[{column}]" for column in columns)
