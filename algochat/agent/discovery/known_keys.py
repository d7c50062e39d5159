"""What this home knows of other addresses' classic keys.

An address's key is pinned once it has been looked up. A different key from it is then a change,
which waits for the user. Until then the key is only what the address's own mail to us said.

Anyone can announce, and validly sign, a key that they do not hold. So a key has one holder here,
and any other address that shows it *disputes* it until the chain has said who showed it first.
"""

from enum import StrEnum
from typing import NamedTuple

from algochat.agent.core.runtime import Runtime, log
from algochat.agent.messages.requests import MessageRequests
from algochat.wire.announcement import ANNOUNCED, IN_HEADER, SeenKey, fingerprint


class Standing(StrEnum):
    """How good an address's claim to a key is."""

    CONFIRMED = "confirmed"  # by the user, which nothing on chain overrules
    HOLDS = "holds"
    DISPUTES = "disputes"
    COPIED = "copied"


class Known(NamedTuple):
    """The key in use for an address. The fields are columns of `classic_keys`."""

    key: bytes
    evidence: int
    has_card: bool
    read_through: int | None
    shown_round: int
    changed_to: bytes | None  # the key that it showed last, if that is another

    @property
    def is_pinned(self) -> bool:
        return bool(self.has_card) or self.read_through is not None


_UNDATED = 1 << 62  # the round of a claim that release 0.1.0 stored
_COLUMNS = ", ".join(Known._fields)
_VALUES = "VALUES (?, ?, ?, ?, ?, ?, ?)"


def disputes(address: str, key: str) -> str:
    """SQL for whether an address uses a key that it disputes, given the SQL for each."""
    return (
        "EXISTS (SELECT 1 FROM key_claims CROSS JOIN classic_keys USING (address, key)"
        f" WHERE address = {address} AND key = {key} AND standing = 'disputes')"
    )


class KnownKeys:
    """Records who has shown which key, in the tables `classic_keys` and `key_claims`."""

    def __init__(self, runtime: Runtime, requests: MessageRequests) -> None:
        self._requests = requests
        self._identity = runtime.identity
        self._db = runtime.db

    def get(self, address: str) -> Known | None:
        query = f"SELECT {_COLUMNS} FROM classic_keys WHERE address = ?"
        return next((Known(*row) for row in self._db.rows(query, address)), None)

    def is_unpinned(self, address: str) -> bool:
        """Whether the address's mail has shown a key that has not been looked up yet."""
        known = self.get(address)
        return bool(known and not known.is_pinned)

    def observe(self, address: str, seen: SeenKey, round_: int) -> tuple[Known, Standing]:
        """Take in a key from a transaction that the address signed. Call this in a transaction.

        Returns what is now known of the address, and its standing for the key that was seen.
        """
        old, standing = self.get(address), self._claim(address, seen.key, round_)
        new = Known(seen.key, seen.strength, seen.has_card, None, round_, None)
        if old is None:
            pass
        elif seen.key == old.key:
            new = old._replace(
                evidence=max(old.evidence, seen.strength),
                has_card=old.has_card or seen.has_card,
                shown_round=max(old.shown_round, round_),
                changed_to=old.changed_to if round_ < old.shown_round else None,
            )
        elif (seen.strength == ANNOUNCED and not old.is_pinned) or (
            self.standing(address, old.key) is Standing.COPIED
        ):  # the old key was never its own
            self._drop_requests(address)
            has_card = old.has_card or seen.has_card
            new = new._replace(has_card=has_card, read_through=old.read_through)
        elif standing in (Standing.HOLDS, Standing.CONFIRMED) and round_ >= old.shown_round:
            if seen.key != old.changed_to and old.is_pinned:
                line = "%s now shows the key %s in place of %s."
                log.warning(line, address, fingerprint(seen.key), fingerprint(old.key))
            new = old._replace(shown_round=round_, changed_to=seen.key)
        else:  # someone else's key, or one from before the pinned one
            new = old
        if new != old:
            self._db.run(
                f"REPLACE INTO classic_keys (address, {_COLUMNS}) {_VALUES}", address, *new
            )
        return new, standing

    def mark_read(self, address: str, through: int) -> None:
        self._db.run("UPDATE classic_keys SET read_through = ? WHERE address = ?", through, address)

    def accept(self, address: str, key: bytes) -> None:
        """Pin one of the keys that the address has shown, on the user's word.

        The next look-up reads its last showing again, to learn whether the address signed it.
        """
        self._db.run(
            "UPDATE classic_keys SET evidence = iif(key = ?1, evidence, ?2), key = ?1,"
            " changed_to = NULL, read_through = max(shown_round - 1, 0)"
            " WHERE address = ?3",
            *(key, IN_HEADER, address),
        )
        self._db.run(
            "UPDATE key_claims SET standing = iif(address = ?, 'confirmed', 'copied')"
            " WHERE key = ?",
            *(address, key),
        )

    def forget(self, address: str) -> None:
        """Drop the address's keys, except a pinned one and any that others dispute."""
        self._db.run(
            "DELETE FROM key_claims AS claim WHERE address = ?1 AND standing != 'confirmed'"
            " AND NOT (standing = 'holds' AND EXISTS"
            " (SELECT 1 FROM key_claims WHERE key = claim.key AND address != ?1))"
            " AND NOT EXISTS (SELECT 1 FROM classic_keys WHERE address = ?1"
            " AND (has_card OR read_through IS NOT NULL) AND claim.key IN (key, changed_to))",
            address,
        )
        self._db.run(
            "DELETE FROM classic_keys WHERE address = ?1 AND NOT has_card AND read_through IS NULL"
            " AND key NOT IN (SELECT key FROM key_claims WHERE address = ?1)",
            address,
        )

    def shown_by(self, address: str) -> list[bytes]:
        return [
            k for (k,) in self._db.rows("SELECT key FROM key_claims WHERE address = ?", address)
        ]

    def was_known_before(self, address: str, round_: int) -> bool:
        """Whether this home has seen the address show any key in an earlier round."""
        query = "SELECT 1 FROM key_claims WHERE address = ? AND (round < ? OR round = ?)"
        return bool(self._db.value(query, address, round_, _UNDATED))

    def claimants(self, key: bytes) -> list[str]:
        return [a for (a,) in self._db.rows("SELECT address FROM key_claims WHERE key = ?", key)]

    def claim_round(self, address: str, key: bytes) -> int:
        """A round by which a claimant had shown the key."""
        query = "SELECT round FROM key_claims WHERE key = ? AND address = ?"
        return int(self._db.value(query, key, address))

    def standing(self, address: str, key: bytes) -> Standing | None:
        query = "SELECT standing FROM key_claims WHERE key = ? AND address = ?"
        return Standing(value) if (value := self._db.value(query, key, address)) else None

    def holder(self, key: bytes) -> str | None:
        if key == self._identity.classic_key:
            return self._identity.address
        query = (
            "SELECT address FROM key_claims WHERE key = ? AND standing IN ('holds', 'confirmed')"
        )
        address: str | None = self._db.value(query, key)
        return address

    def decide(self, key: bytes, owner: str, copier: str) -> None:
        """End a dispute. Call this in a transaction."""
        log.warning("%s shows the key %s, which is %s's.", copier, fingerprint(key), owner)
        change = "UPDATE key_claims SET standing = ? WHERE key = ? AND address = ?"
        self._db.run(change, Standing.HOLDS, key, owner)
        self._db.run(change, Standing.COPIED, key, copier)
        if (known := self.get(copier)) and known.key == key:
            self._drop_requests(copier)

    def _claim(self, address: str, key: bytes, round_: int) -> Standing:
        if standing := self.standing(address, key):
            return standing
        holder = self.holder(key)
        if holder in (None, address):
            standing = Standing.HOLDS
        elif holder == self._identity.address or self.standing(holder, key) is Standing.CONFIRMED:
            standing = Standing.COPIED
        else:
            standing = Standing.DISPUTES
        self._db.run("INSERT INTO key_claims VALUES (?, ?, ?, ?)", key, address, standing, round_)
        return standing

    def _drop_requests(self, address: str) -> None:
        """Delete what a stranger sent under a key that has turned out not to be its own."""
        if count := self._requests.drop_classic(address):
            log.warning("Dropped %d requests from %s, under a key not its own.", count, address)
