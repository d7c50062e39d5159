"""Knows which epochs this account has had, and seals other keys under those that are held.

- A secret is on disk before its note is signed, and is used once the note is read from the chain.
- The agent's own address shows each note before any mail that is sealed to it. A note whose secret
  is not here stops that read, so nothing is skipped for want of a key.
"""

import secrets
import sqlite3
import time
from collections.abc import Sequence
from typing import Literal

from nacl.secret import Aead

from algochat.agent.core.runtime import Runtime, log
from algochat.agent.epochs.secret_files import SecretFiles
from algochat.errors import BadData, BadInput
from algochat.identity import SEED_BYTES, Identity, Protection
from algochat.recovery import RecoveryPhrase
from algochat.wire import epoch
from algochat.wire.epoch import EpochNote
from algochat.wire.payment import Payment
from algochat.wire.places import bulletin

Reason = Literal["daily", "asked", "restored"]

HELD_EPOCHS = "(SELECT 0 UNION ALL SELECT number FROM epochs WHERE is_held)"  # for others' queries
_NEWEST = "FROM epochs WHERE is_confirmed ORDER BY number DESC LIMIT 1"
NEWEST_EPOCH = f"SELECT * {_NEWEST}"


class KeyDeleted(BadData):
    """Mail names an epoch that is no longer held."""

    def __init__(self) -> None:
        super().__init__("It is sealed under a key that has been deleted")


class Epochs:
    """The owner of the `epochs` table, and of the files that hold the secrets."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._files = SecretFiles(runtime.db)
        self._keys: dict[int, Identity] = {}
        self._phrase: RecoveryPhrase | None = None
        self.takes_over = False  # whether to read past an epoch that cannot be opened

    def newest(self) -> sqlite3.Row | None:
        """The row of the account's present epoch, unless that is 0."""
        return next(iter(self._db.rows(NEWEST_EPOCH)), None)

    @property
    def number(self) -> int:
        return self._db.value(f"SELECT number {_NEWEST}") or 0

    @property
    def protection(self) -> Protection | None:
        """What the next epoch is sealed to: the newest phrase of this store or of the identity.

        The identity's is the newer if it is not that of any epoch here, and could not be.
        """
        db, given = self._db, self._runtime.identity.protection
        known = "FROM epochs WHERE is_confirmed AND recovery_key"
        is_old = f"SELECT 1 {known} = ? UNION ALL SELECT 1 {known} IS NULL LIMIT 1"
        if given and not db.value(is_old, given.recovery_key):
            return given
        query = f"SELECT archive_key, recovery_key {known} NOT NULL ORDER BY number DESC LIMIT 1"
        return next((Protection(db.unseal(key), other) for key, other in db.rows(query)), given)

    def keys(self, number: int) -> Identity:
        """An epoch's keys. Raises KeyDeleted, or BadData if there never was such an epoch."""
        if not number:
            return self._runtime.identity
        if number not in self._keys:
            is_held = self._db.value("SELECT is_held FROM epochs WHERE number = ?", number)
            if is_held is None:
                raise BadData("The message names a key that this account never had")
            if not is_held:
                raise KeyDeleted
            if not (keys := self._files.read(number)):
                raise _recovery_needed()
            self._keys[number] = keys
        return self._keys[number]

    def wrap(self, number: int, secret: bytes) -> bytes:
        """Seal a secret for the store, so that it goes when the epoch does."""
        return bytes(self._box(number).encrypt(secret)) if number else self._db.seal(secret)

    def unwrap(self, number: int, wrapped: bytes) -> bytes:
        """Raises KeyDeleted."""
        return self._box(number).decrypt(wrapped) if number else self._db.unseal(wrapped)

    def held(self) -> list[int]:
        return [n for (n,) in self._db.rows("SELECT number FROM epochs WHERE is_held ORDER BY 1")]

    def before(self, round_: int, limit: int) -> list[int]:
        """The newest held epochs that the account had made by a round, and then 0."""
        return [*[n for n in reversed(self.held()) if n <= round_][:limit], 0]

    def last_made(self, reason: Reason) -> int:
        """The number of the newest confirmed epoch that was made for this reason, or 0."""
        query = "SELECT max(number) FROM epochs WHERE is_confirmed AND reason = ?"
        return self._db.value(query, reason) or 0

    def last_try(self) -> int:
        """The time at which an epoch was made that is not confirmed, or 0."""
        query = "SELECT max(made) FROM epochs WHERE number > ?"
        return self._db.value(query, self.number) or 0

    def check_held(self) -> None:
        """Raises BadInput if a secret that the store counts on is missing, as in a backup."""
        for number in self.held():
            self.keys(number)
        newest = self.newest()
        if newest and not (newest["is_held"] or self.takes_over):
            raise _recovery_needed()

    def _stop_unless_restoring(self) -> None:
        """Call this on finding the account's mail under a key that this home never had."""
        if not (self._phrase or self.takes_over):
            raise _recovery_needed()

    # What follows is called in a transaction

    def pass_foreign_opening(self) -> None:
        """Go on past a thief's channel only to rotate, since its receiver is writing in it."""
        self._stop_unless_restoring()
        log.warning("Someone else has written as this account. Run `algochat identity recover`.")
        self._db.run("UPDATE epochs SET reason = 'restored' WHERE number = ?", self.number)

    def add(self, number: int, protection: Protection, reason: Reason) -> EpochNote:
        """Make an epoch and keep its secret. One that failed in the same round is used again."""
        runtime, query = self._runtime, "SELECT is_held FROM epochs WHERE number = ?"
        keys = self._files.read(number) if self._db.value(query, number) else None
        keys = keys or Identity(secrets.token_bytes(SEED_BYTES))
        note = EpochNote.of(number, keys, protection, runtime.genesis_hash, runtime.address)
        self._keep(note, keys, protection, reason)
        return note

    def mark_used(self, number: int, timestamp: int) -> None:
        update = "UPDATE epochs SET used = ? WHERE number = ? AND used IS NULL"
        self._db.run(update, min(timestamp, int(time.time())), number)

    def observe(self, sent: Sequence[Payment]) -> None:
        """Take in the epochs among this account's transactions. Raises `recovery_needed`."""
        runtime, db = self._runtime, self._db
        if not (posted := [p for p in sent if p.note.startswith(epoch.PREFIX)]):
            return
        place = bulletin(runtime.address)
        own = [p for p in posted if p.receiver == place and runtime.is_authentic(p)]
        for note in epoch.epochs_in(own):
            if note.number <= self.number:  # peers go by the highest, and by the first of equals
                continue
            stored = db.value("SELECT note FROM epochs WHERE number = ?", note.number)
            if not stored or EpochNote.decode(stored).hybrid_key != note.hybrid_key:
                self._take_unknown(note)
            db.run("UPDATE epochs SET is_confirmed = 1 WHERE number = ?", note.number)
            db.run(
                "UPDATE epochs SET replaced = ?, replaced_round = ?"
                " WHERE is_held AND number < ? AND replaced IS NULL",
                *(int(time.time()), max(runtime.chain.follower.round, own[-1].round), note.number),
            )

    def restore(self, phrase: RecoveryPhrase, *, has_sealed_mail: bool = False) -> None:
        """Bring back the secrets that are needed, and those of the notes that are read next.

        A backup needs the ones that were held when it was made. Those that were erased come back
        only for sealed mail, and never with a backup. All are kept as if just replaced.
        """
        self._phrase, newest = phrase, self.number
        missing = {number for number in self.held() if not self.holds(number)}
        is_backup = missing or self.last_made("restored") == newest
        wants_erased = has_sealed_mail and not is_backup
        for number, data, is_held in self._db.rows("SELECT number, note, is_held FROM epochs"):
            if not (number in missing if is_held else wants_erased or number == newest):
                continue
            if keys := self._open(EpochNote.decode(data)):
                self._files.write(number, keys)
            self._db.run(
                "UPDATE epochs SET is_held = ?1, reason = iif(number = ?2, 'restored', reason),"
                " replaced = iif(number < ?2, ?3, NULL),"
                " replaced_round = coalesce(replaced_round, 0) WHERE number = ?4",
                *(bool(keys), newest, int(time.time()), number),
            )

    def opens_an_old_one(self, phrase: RecoveryPhrase) -> bool:
        runtime, rows = self._runtime, self._db.rows("SELECT note FROM epochs ORDER BY number")
        notes = (EpochNote.decode(data) for (data,) in rows)
        return any(
            note.open(phrase.archive, runtime.genesis_hash, runtime.address) for note in notes
        )

    def holds(self, number: int) -> bool:
        is_held = self._db.value("SELECT is_held FROM epochs WHERE number = ?", number)
        return bool(is_held and self._files.read(number))

    def forget_phrase(self) -> None:
        self._phrase, self.takes_over = None, False

    def replaced_before(self, seconds: float, round_: int) -> list[int]:
        """The held epochs that were replaced by that Unix time and by that round."""
        query = "SELECT number FROM epochs WHERE is_held AND replaced <= ? AND replaced_round <= ?"
        return [number for (number,) in self._db.rows(query, seconds, round_)]

    def give_up(self, numbers: Sequence[int]) -> None:
        """Stop using these epochs. Once this is committed, call `erase`."""
        rows = ((number,) for number in numbers)
        self._db.run_many("UPDATE epochs SET is_held = 0 WHERE number = ?", rows)

    def erase(self) -> None:
        """Erase the secrets of the epochs that were given up, here or by a process that died."""
        if through := self._db.value("SELECT max(number) FROM epochs WHERE NOT is_held"):
            self._files.erase(through, sparing=set(self.held()))
        self.drop_cache()

    def drop_cache(self) -> None:
        self._keys = {number: self._keys[number] for number in self.held() if number in self._keys}

    def _take_unknown(self, note: EpochNote) -> None:
        """Take an epoch that this store did not make. Its file is here if the store is a copy."""
        protection, keys = self.protection, self._files.read(note.number)
        if not (protection and keys and keys.hybrid_key == note.hybrid_key):
            keys = self._open(note)
            protection = self._phrase.protection if self._phrase and keys else None
        if not keys:
            self._stop_unless_restoring()
        self._keep(note, keys, protection, "restored")

    def _keep(
        self, note: EpochNote, keys: Identity | None, protection: Protection | None, reason: Reason
    ) -> None:
        self._keys.pop(note.number, None)
        if keys:
            self._files.write(note.number, keys)
        self._db.run(
            "REPLACE INTO epochs VALUES (?, ?, ?, ?, 0, ?, ?, ?, NULL, NULL, NULL)",
            *(note.number, note.encode(), protection and protection.recovery_key),
            protection and self._db.seal(protection.archive_key),
            *(bool(keys), reason, int(time.time())),
        )

    def _open(self, note: EpochNote) -> Identity | None:
        runtime, phrase = self._runtime, self._phrase
        return note.open(phrase.archive, runtime.genesis_hash, runtime.address) if phrase else None

    def _box(self, number: int) -> Aead:
        return Aead(self.keys(number).secret(b"storage"))


def _recovery_needed() -> BadInput:
    return BadInput(
        "recovery_needed",
        "This identity's mail is now sealed to a key that this home lacks",
        "Restore it with its recovery phrase: `algochat init NAME --phrase-file FILE`, or Agent's "
        "`recovery`. If no other home of yours has used it, its key was stolen: run "
        "`algochat identity recover`",
    )
