"""Entries in the store: sealed, and found by key, by prefix or by word.

Each entry is in one space: the owner's, a contact's or a library's. One of the owner's that is
shared is also indexed under `SHARED`. A reader names its spaces, and no other is looked at.

    key index   space(8) key 00    id
    word index  space(8) word 00   id << 8 | weight
"""

import asyncio
import heapq
import math
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from hashlib import blake2b
from itertools import islice
from typing import NoReturn
from weakref import WeakValueDictionary

import msgpack

from algochat.agent.memory.entry import Entry
from algochat.agent.memory.index import Index, Item, Run
from algochat.errors import BadInput
from algochat.identity import Identity
from algochat.store.database import Database
from algochat.units import to_datetime
from algochat.wire.memory import MAX_TEXT_BYTES, parse_key
from algochat.wire.words import split_words

OWN, SHARED = "own", "shared"
MAX_QUERY_WORDS = 256
_SPACE_BYTES, _SLOT_BYTES = 8, 16
_SHORTEST_STEM = 4  # characters: a word this long also finds those that begin with it
_WEIGHTS = [float(n) for n in range(256)]
_STEM_WEIGHTS = [n / 2 for n in range(256)]
_KEY_REPEATS = 3  # a word of the key counts as this many in the text
# BM25's usual constants. The usual length is fixed, so that a weight never needs rewriting.
_K1, _B, _USUAL_WORDS = 1.2, 0.75, 50

_SWEEP_ENTRIES = 100  # at a time, so that nothing else waits long
_SWEEP_PAUSE_SECONDS = 0.1
_SWEEP_EVERY_SECONDS = 3600


def space_of(contact: str | None = None, room: str | None = None) -> str:
    return f"room {room}" if room else f"contact {contact}" if contact else OWN


class EntryTable:
    """Stores, lists and searches entries. It owns `memory_entries` and its two indexes."""

    def __init__(self, db: Database, identity: Identity) -> None:
        self._db = db
        self._address = identity.address
        self._secret = identity.secret(b"storage-memory")
        self._keys, self._words = Index(db, root=1), Index(db, root=2)
        self._turns = WeakValueDictionary[bytes, asyncio.Lock]()

    def turn(self, slot: bytes) -> asyncio.Lock:
        """The lock for writes to one entry, which keeps them in the order of their calls."""
        return self._turns.setdefault(slot, asyncio.Lock())

    def slot(self, space: str, key: str, author: str | None = None) -> bytes:
        """Where an entry is kept. Each author has their own, so none can take another's."""
        return self._hash(f"{space}\0{key}\0{author or self._address}", _SLOT_BYTES)

    def get(self, slot: bytes) -> Entry | None:
        return self._live("slot", slot)

    def count(self, space: str) -> int:
        query = "SELECT count(*) FROM memory_entries WHERE space = ? AND ifnull(expires > ?, 1)"
        return int(self._db.value(query, self._tag(space), time.time()))

    def under(self, space: str, key: str) -> list[Entry]:
        """Every author's entry under one key, the latest first."""
        with self._snapshot():
            runs = self._keys.scan(self._tag(space) + parse_key(key).encode() + b"\0")
            return list(self._load(_numbers(runs)))[::-1]

    def starting(
        self, spaces: Sequence[str], prefix: str, limit: int | None, after: str
    ) -> list[Entry]:
        """The entries whose keys start with `prefix` and come after `after`, in their order.

        A limit counts keys, so that paging with `after` never parts the entries under one.
        """
        low = parse_key(prefix, whole=False).encode()
        start = parse_key(after, whole=False).encode() + b"\1"
        _check_limit(limit)
        found: list[Entry] = []
        keys = 0
        with self._snapshot():
            scans = (self._keys.scan(tag + low, tag + start) for tag in map(self._tag, spaces))
            runs = heapq.merge(*scans, key=lambda run: run[0][_SPACE_BYTES:])
            for entry in self._load(_numbers(runs)):
                keys += not found or entry.key != found[-1].key
                if limit is not None and keys > limit:
                    break
                found.append(entry)
        return found

    def search(
        self, spaces: Sequence[str], query: str, limit: int | None, withheld: Collection[int] = ()
    ) -> list[Entry]:
        """The entries that have any of the words, by BM25, and the latest first among equals.

        Those in the `withheld` assets are left out, and do not count towards the limit.
        """
        wanted = _parse_query(query)
        _check_limit(limit)
        with self._snapshot():
            scores = _scores([self._matches(spaces, word) for word in wanted])
            most = len(scores) if limit is None else limit + self._count_expired()
            most += len(withheld)
            ranked = heapq.nlargest(most, zip(scores.values(), scores, strict=True))
            found = self._load(id_ for _, id_ in ranked)
            return list(islice((each for each in found if each.asset_id not in withheld), limit))

    def write(self, changes: Mapping[bytes, Entry | None]) -> None:
        """Put each entry in its slot, or empty the slot. Call this in a transaction."""
        keys: dict[Item, bool] = {}
        terms: dict[Item, bool] = {}

        def mark(id_: int, entry: Entry, *, present: bool) -> None:
            weights = _weigh(entry.key, entry.text)
            for space in [space_of(entry.contact, entry.room)] + [SHARED] * entry.shared:
                tag = self._tag(space)
                keys[tag + entry.key.encode() + b"\0", id_] = present
                for word, weight in weights.items():
                    terms[tag + word.encode() + b"\0", id_ << 8 | weight] = present

        remove = "DELETE FROM memory_entries WHERE slot = ? RETURNING id, entry"
        insert = "INSERT INTO memory_entries VALUES (NULL, ?, ?, ?, ?) RETURNING id"
        for slot, entry in changes.items():
            for id_, sealed in self._db.rows(remove, slot):
                mark(id_, self._open(sealed), present=False)
            if entry:
                space = self._tag(space_of(entry.contact, entry.room))
                expires = entry.expires.timestamp() if entry.expires else None
                id_ = self._db.value(insert, slot, space, expires, self._seal(entry))
                mark(id_, entry, present=True)
        self._keys.update(keys)
        self._words.update(terms)

    async def keep_swept(self) -> NoReturn:
        """Delete expired entries from the disk as time passes. Reads hide them already."""
        while True:
            is_more = self.sweep(_SWEEP_ENTRIES) == _SWEEP_ENTRIES
            await asyncio.sleep(_SWEEP_PAUSE_SECONDS if is_more else _SWEEP_EVERY_SECONDS)

    def sweep(self, most: int) -> int:
        """Delete up to this many entries that have expired, and say how many that was."""
        query = "SELECT slot FROM memory_entries WHERE expires <= ? LIMIT ?"
        if not self._db.rows(query, time.time(), 1):
            return 0
        with self._db.transaction():
            rows = self._db.rows(query, time.time(), most)
            self.write({slot: None for (slot,) in rows})
        return len(rows)

    def _matches(self, spaces: Sequence[str], word: str) -> dict[int, float]:
        """The weight that `word` has in each entry that has it."""
        exact = word.encode() + b"\0"
        prefix = word.encode() if len(word) >= _SHORTEST_STEM else exact
        runs = [run for tag in map(self._tag, spaces) for run in self._words.scan(tag + prefix)]
        weights: dict[int, float] = {}
        for term, numbers in reversed(runs):  # the word itself comes last, and so prevails
            worth = _WEIGHTS if term[_SPACE_BYTES:] == exact else _STEM_WEIGHTS
            for number in numbers:
                weights[number >> 8] = worth[number & 255]
        return weights

    def _count_expired(self) -> int:
        """How many entries have expired and are still in the indexes."""
        query = "SELECT count(*) FROM memory_entries WHERE expires <= ?"
        return int(self._db.value(query, time.time()))

    def _load(self, ids: Iterable[int]) -> Iterator[Entry]:
        return filter(None, (self._live("id", id_) for id_ in ids))

    def _live(self, column: str, value: object) -> Entry | None:
        query = f"SELECT entry FROM memory_entries WHERE {column} = ? AND ifnull(expires > ?, 1)"
        sealed = self._db.value(query, value, time.time())
        return self._open(sealed) if sealed else None

    def _seal(self, entry: Entry) -> bytes:
        fields = vars(entry) | {"updated": int(entry.updated.timestamp())}
        return self._db.seal(msgpack.packb({k: v for k, v in fields.items() if v is not None}))

    def _open(self, sealed: bytes) -> Entry:
        fields = msgpack.unpackb(self._db.unseal(sealed))
        return Entry(**fields | {"updated": to_datetime(fields["updated"])})

    def _tag(self, space: str) -> bytes:
        return self._hash(space, _SPACE_BYTES)

    def _hash(self, text: str, size: int) -> bytes:
        return blake2b(text.encode(), key=self._secret, digest_size=size).digest()

    @contextmanager
    def _snapshot(self) -> Iterator[None]:
        """Read one state of the store, without keeping writers out."""
        self._db.run("SAVEPOINT reading")
        try:
            yield
        finally:
            self._db.run("RELEASE reading")


def _weigh(key: str, text: str) -> dict[str, int]:
    """Each word of an entry, with its weight from 1 to 255."""
    counts = Counter(split_words(key) * _KEY_REPEATS + split_words(text))
    damping = _K1 * (1 - _B + _B * counts.total() / _USUAL_WORDS)
    return {word: 1 + int(255 * count / (count + damping)) for word, count in counts.items()}


def _numbers(runs: Iterable[Run]) -> Iterator[int]:
    return (number for _, numbers in runs for number in numbers)


def _scores(matches: Sequence[Mapping[int, float]]) -> dict[int, float]:
    scores: dict[int, float] = {}
    for weights in matches:
        scores.update(dict.fromkeys(weights, 0.0))
    for weights in filter(None, matches):
        rarity = math.log((len(scores) + 1) / len(weights))
        for id_, weight in weights.items():
            scores[id_] += rarity * weight
    return scores


def _parse_query(query: str) -> list[str]:
    if isinstance(query, str) and len(query) <= MAX_TEXT_BYTES:
        wanted = sorted(set(split_words(query)))
        if len(wanted) <= MAX_QUERY_WORDS:
            return wanted
    message = (
        f"A search is text of up to {MAX_QUERY_WORDS} different words"
        f" and {MAX_TEXT_BYTES:,} characters"
    )
    raise BadInput("bad_query", message, "Search for the few words that matter")


def _check_limit(limit: int | None) -> None:
    if limit is not None and not (isinstance(limit, int) and 0 < limit < 2**63):
        raise BadInput("bad_limit", "A limit is a whole number above zero", "Pass 1 or more")
