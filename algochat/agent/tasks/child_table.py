"""Remembers which job started which, so that a kill cannot leave a child running unwatched.

A child is recorded before its request is sent, when it has no id yet. So it is known by the hash of
that request until the request is read back from the chain. Once its parent's run is over, it is an
*orphan*, and any process on the home cancels it.
"""

import sqlite3
import time

from algochat.address import digest
from algochat.agent.core.runtime import Runtime, Topic
from algochat.chain.fees import MIN_FEE
from algochat.wire.request import MAX_TIMEOUT_SECONDS, Ask

ORPHANED = Topic("A job is to be cancelled, because the one that started it has ended")

PARENTS_WORKERS = "SELECT worker FROM children WHERE worker IS NOT NULL"


class ChildTable:
    """Owns the `children` table. Call what changes it in a transaction."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._db = runtime.db

    def expect(self, request: Ask, parent: str, worker: int, grant_expires: int) -> Ask:
        """Record a request that is about to be sent. Send the one that this returns."""
        now = int(time.time())
        never_landed = "DELETE FROM children WHERE job IS NULL AND time < ?"
        self._db.run(never_landed, now - MAX_TIMEOUT_SECONDS)
        insert = (
            "INSERT OR IGNORE INTO children (request, parent, worker, time, grant_expires)"
            " VALUES (?, ?, ?, ?, ?)"
        )
        values = (parent, worker, now, grant_expires)
        while not self._db.run(insert, digest(request.encode()), *values):
            request = request.model_copy(update={"deadline_ms": request.deadline_ms + 1})
        return request

    def landed(self, request: Ask, job: str) -> str | None:
        """Give a recorded request its id, and return its parent."""
        update = "UPDATE children SET job = ? WHERE request = ? AND job IS NULL RETURNING parent"
        parent: str | None = self._db.value(update, job, digest(request.encode()))
        if parent:
            self._runtime.notify(ORPHANED)  # the parent may have ended meanwhile
        return parent

    def waiting(self, parent: str) -> list[sqlite3.Row]:
        """The jobs of the parent's present run that may be in review, each with `grant_expires`."""
        query = (
            "SELECT jobs.*, grant_expires FROM children JOIN jobs ON jobs.id = job"
            " WHERE children.parent = ? AND cancel_at IS NULL AND state IN ('approval', 'question')"
        )
        return self._db.rows(query, parent)

    def cancel_fees(self) -> int:
        """What it would cost to cancel every child. The budget keeps that back."""
        query = "SELECT count(*) FROM children WHERE job NOT NULL OR cancel_at IS NULL"
        return MIN_FEE * int(self._db.value(query))

    def forget(self, job: str) -> None:
        self._db.run("DELETE FROM children WHERE job = ?", job)

    def not_sent(self, request: Ask) -> None:
        """Keep nothing back for a request that failed, and cancel it if it lands after all."""
        self._orphan("request = ?", digest(request.encode()))

    def parent_ended(self, parent: str) -> None:
        self._orphan("parent = ?", parent)

    def worker_died(self, worker: int) -> None:
        self._orphan("worker = ?", worker)

    def next_cancel_time(self) -> int | None:
        query = "SELECT min(cancel_at) FROM children WHERE cancel_at NOT NULL AND +job NOT NULL"
        when: int | None = self._db.value(query)
        return when

    def claim_orphans(self, seconds: int) -> list[str]:
        """The jobs to cancel now. They come up again after `seconds`, unless they are forgotten."""
        update = (
            "UPDATE children SET cancel_at = ?1 + ?2 WHERE cancel_at <= ?1 AND +job NOT NULL"
            " RETURNING job"
        )
        return [job for (job,) in self._db.rows(update, int(time.time()), seconds)]

    def _orphan(self, condition: str, value: object) -> None:
        update = "UPDATE children SET worker = NULL, cancel_at = 0 WHERE cancel_at IS NULL"
        if self._db.run(f"{update} AND {condition}", value):
            self._runtime.notify(ORPHANED)
