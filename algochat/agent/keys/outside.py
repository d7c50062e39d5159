"""What a store shows of its identity's keys to someone who has not unlocked the key."""

import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple, Self

from algochat.agent.epochs.rotation import DAY_SECONDS, is_spent
from algochat.agent.epochs.secret_files import FOLDER
from algochat.agent.epochs.table import NEWEST_EPOCH
from algochat.agent.outbox.budget import COUNTED_SINCE
from algochat.agent.peers.signers import SIGNER_OF
from algochat.agent.receiving.sealed_mail import SEALED_COUNT
from algochat.agent.rooms.sealed_posts import MISSED_COUNT
from algochat.store.database import connect_existing


class KeysAtRest(NamedTuple):
    """The defaults are those of a store that is missing, or that an older release wrote."""

    store: Path
    signer: str | None = None  # that the account was last known to be rekeyed to
    epoch: int = 0
    is_due: bool = False  # for a rotation
    sealed: int = 0  # messages under erased keys
    spent_microalgos: int = 0  # of today's budget

    @classmethod
    def of(cls, store: Path) -> Self:
        with suppress(sqlite3.Error), closing(connect_existing(store)) as sql:
            sql.row_factory = sqlite3.Row
            [signer] = sql.execute(SIGNER_OF, [store.stem]).fetchone() or [None]
            if newest := sql.execute(NEWEST_EPOCH).fetchone():
                [sealed] = sql.execute(f"SELECT ({SEALED_COUNT}) + ({MISSED_COUNT})").fetchone()
                [spent] = sql.execute(COUNTED_SINCE, [time.time() - DAY_SECONDS]).fetchone()
                return cls(
                    store, signer, newest["number"], is_spent(newest), int(sealed), int(spent)
                )
            return cls(store, signer)
        return cls(store)

    def has_secret(self, epoch: int) -> bool:
        return (self.store.with_suffix(FOLDER) / str(epoch)).exists()
