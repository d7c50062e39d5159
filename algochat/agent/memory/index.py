"""A sorted set of byte strings, as a B+ tree whose pages are sealed one by one.

An index that SQLite could search would have to show which entries share a word or the start of a
key, even as hashes, and that is enough to guess much of a text. This one shows only its size.

A page that outgrows `PAGE_ITEMS` is split and an empty one is dropped. Thin pages are not merged.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from itertools import groupby, pairwise
from typing import NamedTuple

import msgpack

from algochat.store.database import Database

PAGE_ITEMS = 128  # of typical length, these fill most of one of SQLite's pages


class _Page(NamedTuple):
    items: list[bytes]  # in a branch, the least that each child may hold; the first is unused
    children: list[int]  # none in a leaf

    def position(self, item: bytes) -> int:
        """Which child `item` belongs in."""
        return bisect_right(self.items, item, lo=1) - 1


class Index:
    """Use it inside a transaction, since another process may be moving items between pages."""

    def __init__(self, db: Database, root: int) -> None:
        self._db = db
        self._root = root

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[bytes]:
        """The items that begin with `prefix` and are not below `start`, in order."""
        for run in self._runs(self._root, max(prefix, start)):
            for item in run:
                if not item.startswith(prefix):
                    return
                yield item

    def update(self, changes: Mapping[bytes, bool]) -> None:
        """Add the items that map to True and remove the others, writing each page once."""
        if not changes:
            return
        page = self._changed(self._root, sorted(changes), changes)
        while len(page.items) > PAGE_ITEMS:
            page = self._spread(page, None)
        self._write(page, self._root)

    def _runs(self, id_: int, start: bytes) -> Iterator[list[bytes]]:
        page = self._read(id_)
        if not page.children:
            yield page.items[bisect_left(page.items, start) :]
            return
        for child in page.children[page.position(start) :]:
            yield from self._runs(child, start)

    def _changed(self, id_: int, items: list[bytes], changes: Mapping[bytes, bool]) -> _Page:
        """What the page becomes, at any size, once the pages below it are written."""
        page = self._read(id_)
        if not page.children:
            return _Page(sorted(i for i in {*page.items, *items} if changes.get(i, True)), [])
        shares = [(position, list(share)) for position, share in groupby(items, page.position)]
        for position, share in reversed(shares):
            child = page.children[position]
            parts = self._spread(self._changed(child, share, changes), child)
            page.children[position : position + 1] = parts.children
            if parts.children:
                page.items[position + 1 : position + 1] = parts.items[1:]
            else:
                del page.items[position]
                self._db.run("DELETE FROM memory_pages WHERE id = ?", child)
        return page

    def _spread(self, page: _Page, id_: int | None) -> _Page:
        """Write it as pages of even size, the first at `id_`, and return a branch over them."""
        branch, size = _Page([], []), len(page.items)
        count = -(-size // PAGE_ITEMS)
        for low, high in pairwise(size * n // max(count, 1) for n in range(count + 1)):
            part = _Page(page.items[low:high], page.children[low:high])
            branch.items.append(part.items[0])
            branch.children.append(self._write(part, None if low else id_))
        return branch

    def _read(self, id_: int) -> _Page:
        sealed = self._db.value("SELECT page FROM memory_pages WHERE id = ?", id_)
        return _Page(*msgpack.unpackb(self._db.unseal(sealed))) if sealed else _Page([], [])

    def _write(self, page: _Page, id_: int | None) -> int:
        sealed = self._db.seal(msgpack.packb(page))
        if id_ is None:
            insert = "INSERT INTO memory_pages (page) VALUES (?) RETURNING id"
            return int(self._db.value(insert, sealed))
        self._db.run("UPDATE memory_pages SET page = ? WHERE id = ?", sealed, id_)
        return id_
