"""The tasks that the processes on this home have declared, which outlast their workers.

A worker that is down looks just like a program that has dropped a task. So each running agent marks
the tasks that it lacks as missed, and a worker clears the mark on its own. A task that stays missed
for a day has lapsed: it leaves the card, and requests for it are refused at once.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from algochat.agent.core.runtime import Topic
from algochat.agent.tasks.declaration import Task, cost
from algochat.errors import BadInput
from algochat.store.database import Database
from algochat.wire.card import MAX_OFFERS, Offer
from algochat.wire.request import TaskInfo

TASKS_CHANGED = Topic("The program has declared or removed a task, or one may have lapsed")

LAPSE_SECONDS = 24 * 3600
_KEPT_SECONDS = 31 * 24 * 3600  # as long as a request for it can wait, since a refund needs a price


def is_current(now: str) -> str:
    """SQL for whether a row of `tasks` has not lapsed, given the SQL for the time."""
    return f"(missed IS NULL OR missed > {now} - {LAPSE_SECONDS})"


@dataclass
class Declared:
    """What the program has said that it serves. It outlasts a stop and a start."""

    tasks: dict[str, Task] = field(default_factory=dict)
    removed: set[str] = field(default_factory=set)  # removals that are not yet stored

    def add(self, task: Task) -> None:
        """Declare a task. Raises BadInput if a card could not show all the public ones."""
        offers = {name: other.offer for name, other in (self.tasks | {task.name: task}).items()}
        if task.offer and sum(map(bool, offers.values())) > MAX_OFFERS:
            message = f"A card shows up to {MAX_OFFERS} public tasks"
            raise BadInput("too_large", message, "Make fewer of them public")
        self.tasks[task.name] = task
        self.removed.discard(task.name)

    def remove(self, name: str) -> None:
        self.tasks.pop(name, None)
        self.removed.add(name)

    @property
    def offers(self) -> tuple[Offer, ...]:
        return tuple(filter(None, (self.tasks[name].offer for name in sorted(self.tasks))))


class Catalog:
    """Lists the tasks of all this home's workers. It owns `tasks` and `old_prices`."""

    def __init__(self, db: Database, declared: Declared) -> None:
        self._db = db
        self._declared = declared
        self._saved: dict[str, Task] = {}

    @property
    def own(self) -> Mapping[str, Task]:
        """The tasks that this process serves."""
        return self._declared.tasks

    @property
    def is_behind(self) -> bool:
        """Whether `save` has something to do."""
        own = self._declared.tasks
        if own != self._saved or self._declared.removed:
            return True
        return bool(own) and not own.keys().isdisjoint(self._names("missed IS NOT NULL"))

    def save(self) -> None:
        """Store this process's tasks, and say that it serves them."""
        db, declared = self._db, self._declared
        if not self.is_behind:
            return
        with db.without_waiting(), db.transaction():
            for name, task in declared.tasks.items():
                if self._saved.get(name) is not task:
                    info = db.seal(task.info.model_dump_json(exclude_defaults=True).encode())
                    offer = task.offer and task.offer.encode()
                    self._remember_price(name)
                    db.run("REPLACE INTO tasks VALUES (?, ?, ?, NULL)", name, info, offer)
            marks: list[tuple[int | None, str]] = [(None, name) for name in declared.tasks]
            marks += [(int(time.time()) - LAPSE_SECONDS, name) for name in declared.removed]
            db.run_many("UPDATE tasks SET missed = ? WHERE name = ?", marks)
        self._saved = dict(declared.tasks)
        declared.removed.clear()

    def mark_others(self) -> None:
        """Mark the tasks that this process lacks as missed."""
        db, now = self._db, int(time.time())
        if others := set(self._names("missed IS NULL")) - self._declared.tasks.keys():
            with db.without_waiting(), db.transaction():
                db.run("DELETE FROM tasks WHERE missed < ?", now - _KEPT_SECONDS)
                db.run_many(
                    "UPDATE tasks SET missed = ? WHERE name = ?", ((now, n) for n in others)
                )

    def tasks(self) -> dict[str, TaskInfo]:
        """This process's tasks, and then those of the home's other workers."""
        tasks = {name: task.info for name, task in self._declared.tasks.items()}
        query = f"SELECT name, info FROM tasks WHERE {is_current('?')} ORDER BY name"
        for name, info in self._db.rows(query, time.time()):
            if name not in tasks:
                tasks[name] = TaskInfo.model_validate_json(self._db.unseal(info))
        return tasks

    def names(self) -> list[str]:
        stored = self._names(is_current("?"), time.time())
        return list(dict.fromkeys([*self._declared.tasks, *stored]))

    def offer(self, name: str) -> Offer | None:
        if task := self._declared.tasks.get(name):
            return task.offer
        return next(iter(self._offers(f"name = ? AND {is_current('?')}", name, time.time())), None)

    def offers(self) -> tuple[Offer, ...] | None:
        """What the card should show. An agent with no tasks changes it only if one has lapsed."""
        current, now = is_current("?"), time.time()
        if not (self._declared.tasks or self._offers(f"NOT {current}", now)):
            return None
        return self._offers(current, now)

    def highest_price(self) -> int:
        """The highest price of any task that is on offer, or was lately."""
        query = "SELECT max(microalgos) FROM old_prices WHERE replaced >= ?"
        old = self._db.value(query, time.time() - _KEPT_SECONDS) or 0
        return max([old, *map(cost, (*self._declared.offers, *self._offers("1")))])

    def _remember_price(self, name: str) -> None:
        """Keep a task's price for later refunds. Call this before its offer is replaced."""
        now = int(time.time())
        for offer in self._offers("name = ?", name):
            self._db.run("DELETE FROM old_prices WHERE replaced < ?", now - _KEPT_SECONDS)
            self._db.run("REPLACE INTO old_prices VALUES (?, ?)", cost(offer), now)

    def _names(self, condition: str, *values: object) -> list[str]:
        query = f"SELECT name FROM tasks WHERE {condition} ORDER BY name"
        return [name for (name,) in self._db.rows(query, *values)]

    def _offers(self, condition: str, *values: object) -> tuple[Offer, ...]:
        query = f"SELECT offer FROM tasks WHERE offer IS NOT NULL AND {condition} ORDER BY name"
        return tuple(Offer.decode(offer) for (offer,) in self._db.rows(query, *values))
