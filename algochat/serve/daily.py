"""Counts what a served agent does for others in a day."""

from datetime import UTC, datetime

from algochat import Agent


class DailyCounts:
    """A count for each key, which starts again at midnight UTC and not at a restart."""

    def __init__(self, agent: Agent, what: str) -> None:
        self._counts = agent.notebook(f"served/{what}")
        self._pruned_on = ""

    def __getitem__(self, key: str) -> int:
        day, _, count = self._counts.get(key, b"").decode().partition(" ")
        return int(count) if day == _today() else 0

    def add(self, key: str) -> int:
        """Add one, and return the new count."""
        if self._pruned_on != (today := _today()):
            self._pruned_on = today
            for old in [each for each in self._counts if not self[each]]:
                self._counts.pop(old, None)
        count = self[key] + 1
        self._counts[key] = f"{today} {count}".encode()
        return count


def _today() -> str:
    return str(datetime.now(UTC).date())
