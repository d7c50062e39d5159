"""Keeps rooms' ratchets, knows which step each room is at, and forgets the steps that have passed.

A ratchet is sealed under an epoch. When that is deleted, the ratchet is *carried over* to the
present one at the earliest step that can still be needed, and all before that go with the epoch.
"""

from collections.abc import Sequence

from algochat.agent.core.cursors import Cursors
from algochat.agent.core.runtime import Runtime
from algochat.agent.epochs.table import HELD_EPOCHS, Epochs
from algochat.errors import BadData
from algochat.wire.epoch import LANDING_ROUNDS
from algochat.wire.ratchet import MAX_STEPS_AT_ONCE, ROSTER_STEPS, STEP_ROUNDS, Ratchet
from algochat.wire.room import Roster

_OLDEST_HELD = f"FROM ratchets WHERE address = ? AND epoch IN {HELD_EPOCHS} ORDER BY step, epoch"


class Ratchets:
    """The owner of `ratchets` and `roster_steps`. An address is *stepped* if its rosters say so."""

    def __init__(self, runtime: Runtime, cursors: Cursors, epochs: Epochs) -> None:
        self._db = runtime.db
        self._cursors = cursors
        self._epochs = epochs
        self._recent: dict[str, Ratchet] = {}  # so that each post need not step from the oldest

    def keep(self, address: str, ratchet: Ratchet, epoch: int) -> None:
        self._db.run(
            "INSERT INTO ratchets VALUES (?, ?, ?, ?)"
            " ON CONFLICT DO UPDATE SET (step, key) = (?3, ?4) WHERE ?3 < step",
            *(address, epoch, ratchet.step, self._epochs.wrap(epoch, ratchet.key)),
        )

    def oldest(self, address: str, *, from_step: int = 0) -> Ratchet | None:
        """The earliest key that is held, or that of `from_step` if it is later."""
        if not (rows := self._db.rows(f"SELECT epoch, step, key {_OLDEST_HELD} LIMIT 1", address)):
            return None
        [(epoch, step, key)] = rows
        held = Ratchet(step=step, key=self._epochs.unwrap(epoch, key))
        return held.at(address, max(from_step, step))

    def at(self, address: str, step: int) -> Ratchet | None:
        """The key of a step, or None if only later ones are held. Raises BadData."""
        known = self._recent.get(address)
        if not known or known.step > step:
            known = self.oldest(address)
        if not known or known.step > step:
            return None
        # Posts that land together may be a few steps apart, in either order.
        self._recent[address] = known = known.at(address, max(step - 2 * ROSTER_STEPS, known.step))
        return known.at(address, step)

    def is_under_seed(self, address: str) -> bool:
        return bool(
            self._db.value("SELECT 1 FROM ratchets WHERE (address, epoch) = (?, 0)", address)
        )

    def forget(self, addresses: Sequence[str]) -> None:
        self._db.run_many("DELETE FROM ratchets WHERE address = ?", ((a,) for a in addresses))

    def drop_cache(self) -> None:
        self._recent.clear()

    # Where a room has got to

    def step_in(self, address: str, round_: int) -> int | None:
        """The step that the address was at in that round, or None if it was not yet stepped."""
        step: int | None = self._db.value(
            "SELECT max(step + (?2 - round) / ?3) FROM roster_steps"
            " WHERE address = ?1 AND round <= ?2",
            *(address, round_, STEP_ROUNDS),
        )
        return step

    def step_to_write(self, address: str, round_: int) -> int | None:
        """As `step_in`, but never before the newest roster, which a node's round may trail."""
        newest = self._db.value("SELECT max(round) FROM roster_steps WHERE address = ?", address)
        return self.step_in(address, max(round_, newest or 0))

    def is_stepped(self, address: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM roster_steps WHERE address = ?", address))

    def is_forward_secret(self, address: str, step: int) -> bool:
        query = "SELECT forward_secret FROM roster_steps WHERE address = ? AND step <= ?"
        return bool(self._db.value(f"{query} ORDER BY step DESC LIMIT 1", address, step))

    def was_forward_secret(self, address: str) -> bool:
        query = "SELECT 1 FROM roster_steps WHERE address = ? AND forward_secret"
        return bool(self._db.value(query, address))

    def take_roster(self, address: str, roster: Roster, round_: int) -> None:
        """Raises BadData for a step that would have every reader work to no purpose."""
        if roster.step is None:
            return
        now = self.step_in(address, round_)
        if roster.step > (MAX_STEPS_AT_ONCE if now is None else now + ROSTER_STEPS):
            raise BadData("The roster is too many steps ahead of the room")
        row = (address, roster.step, round_, roster.forward_secret)
        self._db.run("INSERT OR IGNORE INTO roster_steps VALUES (?, ?, ?, ?)", *row)

    # Deleting

    def under(self, epochs: Sequence[int]) -> set[str]:
        """The addresses whose ratchets are sealed under these epochs."""
        query = "SELECT address FROM ratchets WHERE epoch = ?"
        return {address for epoch in epochs for (address,) in self._db.rows(query, epoch)}

    def carry_over(self, address: str, read_through: int) -> None:
        """Seal under the present epoch what is needed for the posts that can still come.

        The rooms that are followed have been read through that round. One that was never read
        keeps its key whole, since its invitation may yet be accepted.
        """
        was_read = self._cursors.position(address)
        step = (was_read and self.step_in(address, read_through - LANDING_ROUNDS)) or 0
        try:
            ratchet = self.oldest(address, from_step=step)
        except BadData:  # its owner gave a key that is of no use
            return
        if ratchet:
            self.keep(address, ratchet, self._epochs.number)

    def trim(self) -> None:
        """Drop the rows of deleted epochs, but for the first at each address."""
        self._db.run(
            f"DELETE FROM ratchets AS old WHERE epoch NOT IN {HELD_EPOCHS} AND EXISTS (SELECT 1"
            " FROM ratchets WHERE address = old.address AND (step, epoch) < (old.step, old.epoch))"
        )
        self.drop_cache()
