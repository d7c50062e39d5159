"""Keeps a signed receipt of each decision, chained to the one before."""

import hashlib
import time
from collections.abc import Iterator
from typing import Any

from algochat.agent.core.runtime import Runtime, log
from algochat.agent.grants.action import Action
from algochat.delegation.audit import OTHER_HOME, Decision, Outcome
from algochat.text import printable
from algochat.units import check_limit

_PAGE = 500


class AuditLog:
    """Writes and exports the receipts. It owns the `receipts` table."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._db = runtime.db

    def record(self, action: Action, outcome: Outcome, **details: Any) -> None:
        """Append a receipt. Call this in the transaction that puts the decision into effect."""
        judged = action.verified or outcome == "refused"  # an open task starts with no check
        usual = {
            "request": action.id,
            "caller": action.caller,
            "task": _line(action.task),
            "arguments_sha256": hashlib.sha256(action.arguments).hexdigest(),
            "scopes": action.scopes,
            "grant": str(action.grant) if action.grant and judged else None,
        }
        if code := details.get("code"):
            details["code"] = _line(code)
        self._mark_gap()
        receipt = self._append(outcome, usual | details)
        why = f" ({receipt.code})" if receipt.code else ""
        log.info("Task %s for %s: %s%s", receipt.task, action.caller, outcome, why)

    def latest(self, limit: int | None) -> list[Decision]:
        check_limit(limit)
        query = "SELECT receipt FROM receipts ORDER BY number DESC LIMIT ?"
        rows = self._db.rows(query, -1 if limit is None else limit)
        return [Decision.decode(self._db.unseal(sealed)) for (sealed,) in reversed(rows)]

    def export(self) -> Iterator[Decision]:
        """Every receipt so far, and then one that says that there were no more."""
        with self._db.transaction():
            self._mark_gap()
        closing = self._next("exported", {})
        query = "SELECT receipt FROM receipts WHERE number >= ? AND number < ? ORDER BY number"
        for start in range(1, closing.number, _PAGE):
            for (sealed,) in self._db.rows(query, start, min(start + _PAGE, closing.number)):
                yield Decision.decode(self._db.unseal(sealed))
        yield closing

    def _mark_gap(self) -> None:
        """Mark a gap in the record if another home has used this key since the last receipt.

        After a backup is put back, the record goes on from the backup's last receipt. It lacks
        what was decided in between, and differs from an export that was made then.
        """
        before = self._db.value("SELECT birth_ms FROM receipts ORDER BY number DESC LIMIT 1")
        if before not in (None, self._db.birth_ms):
            self._append("interrupted", {"code": OTHER_HOME})

    def _append(self, outcome: Outcome, details: dict[str, Any]) -> Decision:
        receipt = self._next(outcome, details)
        row = (receipt.number, receipt.id, self._db.seal(receipt.encode()), self._db.birth_ms)
        self._db.run("INSERT INTO receipts VALUES (?, ?, ?, ?)", *row)
        return receipt

    def _next(self, outcome: Outcome, details: dict[str, Any]) -> Decision:
        last = self._db.rows("SELECT number, id FROM receipts ORDER BY number DESC LIMIT 1")
        number, previous = last[0] if last else (0, None)
        return Decision(
            version=1,
            genesis_hash=self._runtime.genesis_hash,
            receiver=self._runtime.address,
            number=number + 1,
            previous=previous,
            time=int(time.time()),
            outcome=outcome,
            **details,
        ).signed_by(self._runtime.identity)


def _line(text: str) -> str:
    return printable(text).encode("ascii", "backslashreplace").decode()
