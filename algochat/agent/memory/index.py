"""A sorted set of terms with their numbers, as a B+ tree whose pages are sealed one by one.

An index that SQLite could search would have to show which entries share a word or the start of a
key, even as hashes, and that is enough to guess much of a text. This one shows only its size.

A page that outgrows `PAGE_BYTES` is split and an empty one is dropped. Thin pages are not merged.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import msgpack

from algochat.store.database import Database

PAGE_BYTES = 2000  # two, with their seals, fit one of SQLite's pages

Item = tuple[bytes, int]
Run = tuple[bytes, list[int]]  # a term, and those of its numbers that one page has, in order


class _Page(NamedTuple):
    """One node of the tree. A branch holds each child's least item, and a leaf the items."""

    terms: list[bytes]
    numbers: list[list[int]]  # for each term
    children: list[int]  # none in a leaf

    def position(self, item: Item) -> int:
        """The index of the child that an item belongs in. The first has no lower bound."""
        term, number = item
        low, high = bisect_left(self.terms, term, lo=1), bisect_right(self.terms, term, lo=1)
        return bisect_right(self.numbers, [number], low, high) - 1

    def cut(self) -> list["_Page"]:
        """Split the page until each part is small enough. An empty page gives no parts."""
        terms, numbers, children = self
        if len(msgpack.packb(self)) <= PAGE_BYTES:
            return [self] if terms else []
        if len(terms) == 1:
            half = len(numbers[0]) // 2
            terms, numbers = terms * 2, [numbers[0][:half], numbers[0][half:]]
        halves = slice(len(terms) // 2), slice(len(terms) // 2, None)
        return [part for h in halves for part in _Page(terms[h], numbers[h], children[h]).cut()]


class Index:
    """One tree. Use it in a transaction, as another process may move items between pages."""

    def __init__(self, db: Database, root: int) -> None:
        self._db = db
        self._root = root

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[Run]:
        """The terms that begin with `prefix` and are not below `start`, in order."""
        for run in self._runs(self._root, max(prefix, start)):
            if not run[0].startswith(prefix):
                return
            yield run

    def update(self, changes: Mapping[Item, bool]) -> None:
        """Add the items that map to True and remove the others, writing each page once."""
        if changes and (page := self._changed(self._root, sorted(changes), changes)) is not None:
            while len(parts := page.cut()) > 1:
                page = self._spread(parts, None)
            self._write(page, self._root)

    def _runs(self, id_: int, start: bytes) -> Iterator[Run]:
        page = self._read(id_)
        if not page.children:
            first = bisect_left(page.terms, start)
            yield from zip(page.terms[first:], page.numbers[first:], strict=True)
        for child in page.children[page.position((start, 0)) :]:
            yield from self._runs(child, start)

    def _changed(self, id_: int, items: list[Item], changes: Mapping[Item, bool]) -> _Page | None:
        """What the page becomes, at any size, once those below it are written. None if it stays."""
        page = self._read(id_)
        if not page.children:
            return _changed_leaf(page, items, changes)
        before = page.children.copy()
        shares = [(position, list(share)) for position, share in groupby(items, page.position)]
        for at, share in reversed(shares):
            if (child := self._changed(before[at], share, changes)) is None:
                continue
            parts = self._spread(child.cut(), before[at])
            page.children[at : at + 1] = parts.children
            if parts.children:
                page.terms[at + 1 : at + 1] = parts.terms[1:]
                page.numbers[at + 1 : at + 1] = parts.numbers[1:]
            else:
                del page.terms[at], page.numbers[at]
                self._db.run("DELETE FROM memory_pages WHERE id = ?", before[at])
        return None if page.children == before else page

    def _spread(self, parts: list[_Page], id_: int | None) -> _Page:
        """Write the pages, the first at `id_`, and return a branch over them."""
        return _Page(
            [part.terms[0] for part in parts],
            [part.numbers[0][:1] for part in parts],
            [self._write(part, None if n else id_) for n, part in enumerate(parts)],
        )

    def _read(self, id_: int) -> _Page:
        sealed = self._db.value("SELECT page FROM memory_pages WHERE id = ?", id_)
        return _Page(*msgpack.unpackb(self._db.unseal(sealed))) if sealed else _Page([], [], [])

    def _write(self, page: _Page, id_: int | None) -> int:
        sealed = self._db.seal(msgpack.packb(page))
        if id_ is None:
            insert = "INSERT INTO memory_pages (page) VALUES (?) RETURNING id"
            return int(self._db.value(insert, sealed))
        self._db.run("UPDATE memory_pages SET page = ? WHERE id = ?", sealed, id_)
        return id_


def _changed_leaf(page: _Page, items: list[Item], changes: Mapping[Item, bool]) -> _Page:
    for term, share in groupby(items, itemgetter(0)):
        at = bisect_left(page.terms, term)
        end = bisect_right(page.terms, term, at)
        numbers = page.numbers[at] if end > at else []
        for item in share:
            low, high = bisect_left(numbers, item[1]), bisect_right(numbers, item[1])
            numbers[low:high] = [item[1]] if changes[item] else []
        page.terms[at:end], page.numbers[at:end] = ([term], [numbers]) if numbers else ([], [])
    return page
