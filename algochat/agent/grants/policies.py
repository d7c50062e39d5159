"""Keeps each policy in the home, with the names of the tasks that its setter declared.

A task's policy is the newest one that names it. A policy that names no task is home-wide, and the
newest such one of each label binds every process. A process is also bound by the policies of its
tasks. If it has a task with no policy, or no task at all, every policy in force binds it. So no
worker can lift a home-wide policy, or that of another worker's tasks.

Approvers are stored as addresses. The names that they were given by are kept beside them, so that
the same `set_policy` call cannot come to mean other people.
"""

import json
from collections.abc import Callable, Iterable, KeysView
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from typing import NamedTuple

from algochat.agent.core.runtime import log
from algochat.delegation.policy import Policy, Rule
from algochat.errors import BadInput
from algochat.store.database import Database

# A policy with no task or label hides the last such one only until its setter declares a task.
_KEPT_WITHOUT_TASKS = 32


class HomePolicy(NamedTuple):
    """A policy that is in force in a home. With no `tasks`, it binds the whole home."""

    policy: Policy
    tasks: tuple[str, ...]
    label: str | None


class PolicyRow(NamedTuple):
    """A row of `policies`."""

    number: int
    tasks: str
    policy: str
    names: str
    label: str | None


@dataclass
class ProgramPolicy:
    """What this program has said about policy. It outlasts a stop and a start."""

    tasks: KeysView[str]  # the names of those that it has declared, kept up to date
    unsaved: tuple[Policy, str | None] | None = None  # with its label, if it was set before entry
    saved: PolicyRow | None = None  # the last that it set


class Policies:
    """Stores the home's policies in `policies`, and finds those that bind this process."""

    def __init__(self, db: Database, resolve: Callable[[str], str], program: ProgramPolicy) -> None:
        self._db = db
        self._resolve = resolve
        self._program = program

    def reviews(self, scopes: Iterable[str]) -> list[Rule]:
        """The reviews that these scopes need. Raises Refused if any policy blocks one of them."""
        needed = tuple(scopes)
        return list(dict.fromkeys(r for policy in self._policies() for r in policy.reviews(needed)))

    def get(self) -> Policy:
        """The rules of every policy that binds this process, in one list for people to read."""
        policies = self._policies()
        rules = dict.fromkeys(rule for policy in policies for rule in policy.rules)
        return Policy(tuple(rules), any(policy.blocks_by_default for policy in policies))

    def in_force(self) -> list[HomePolicy]:
        """Each policy that binds any process on the home, with the tasks that it still has."""
        self.save()
        rows = self._rows()
        newest = _newest(rows)
        found = []
        for row in sorted({*newest.values(), *_home_wide(rows).values()}):
            tasks = tuple(sorted(name for name in _names(row.tasks) if newest[name] == row))
            policy = _decode(row.policy)
            if tasks or policy != Policy():  # an empty one keeps its tasks from the others' rules
                found.append(HomePolicy(policy, tasks, row.label))
        return found

    def set(self, policy: Policy, label: str | None) -> None:
        """Store a policy. Raises BadInput if an approver's name is unknown or reassigned."""
        names = {who: self._resolve(who) for rule in policy.rules for who in rule.approvers}
        rules = [_with_addresses(rule, names) for rule in policy.rules]
        for row in self._binding():
            for name, before in json.loads(row.names).items():
                if names.get(name, before) != before:
                    message = f"The approver {name} was {before}, and is now {names[name]}"
                    fix = "Give the address that you mean, or run `algochat policy clear` first"
                    raise BadInput("bad_policy", message, fix)
        text = json.dumps([rules, policy.blocks_by_default])
        values = (self._tasks(), text, json.dumps(names))
        if label is None and not self._program.tasks:
            self._warn_if_replacing(text)
        with self._db.transaction():
            # Otherwise this program's last one would be left home-wide when it declares a task.
            if (own := self._program.saved) and own.label == label:
                self._db.run("DELETE FROM policies WHERE number = ? AND tasks = '[]'", own.number)
            insert = "REPLACE INTO policies VALUES (NULL, ?, ?, ?, ?) RETURNING number"
            number = self._db.value(insert, *values, label)
            self._drop_replaced()
        self._program.unsaved = None
        self._program.saved = PolicyRow(number, *values, label)

    def save(self) -> None:
        """Store a policy that was set before entry, and extend it to the tasks declared since."""
        program = self._program
        if program.unsaved:
            self.set(*program.unsaved)
        elif (row := program.saved) and program.tasks - _names(row.tasks):
            row = row._replace(tasks=self._tasks(_names(row.tasks)))
            self._db.run("REPLACE INTO policies VALUES (?, ?, ?, ?, ?)", *row)
            program.saved = row

    def clear(self, label: str | None) -> int:
        self.save()
        count = self._db.run("DELETE FROM policies WHERE ?1 IS NULL OR label = ?1", label)
        if (own := self._program.saved) and label in (None, own.label):
            self._program.saved = None
        return count

    def _policies(self) -> list[Policy]:
        self.save()
        return [_decode(row.policy) for row in self._binding()]

    def _binding(self) -> list[PolicyRow]:
        rows, tasks = self._rows(), self._program.tasks
        newest = _newest(rows)
        has_own = tasks and tasks <= newest.keys()
        for_tasks = {newest[name] for name in (tasks if has_own else newest)}
        return sorted({*for_tasks, *_home_wide(rows).values()})

    def _warn_if_replacing(self, policy: str) -> None:
        """Warn before replacing the home-wide policy: the program may yet declare tasks."""
        old = _home_wide(self._rows()).get(None)
        is_own = old == self._program.saved
        if old and not is_own and old.policy != policy and _decode(old.policy) != Policy():
            log.warning(
                "This program has declared no task, so its policy replaces the home-wide one until"
                " it does. To keep both, declare the tasks first, or give the policy a label."
            )

    def _drop_replaced(self) -> None:
        rows = self._rows()
        hidden = [row for row in rows if row.label is None and not _names(row.tasks)]
        kept = {*_newest(rows).values(), *_home_wide(rows).values(), *hidden[-_KEPT_WITHOUT_TASKS:]}
        replaced = ((row.number,) for row in rows if row not in kept)
        self._db.run_many("DELETE FROM policies WHERE number = ?", replaced)

    def _rows(self) -> list[PolicyRow]:
        return [PolicyRow(*row) for row in self._db.rows("SELECT * FROM policies ORDER BY number")]

    def _tasks(self, earlier: Iterable[str] = ()) -> str:
        return json.dumps(sorted({*earlier, *self._program.tasks}))


def _newest(rows: Iterable[PolicyRow]) -> dict[str, PolicyRow]:
    return {name: row for row in rows for name in _names(row.tasks)}


def _home_wide(rows: Iterable[PolicyRow]) -> dict[str | None, PolicyRow]:
    return {row.label: row for row in rows if not _names(row.tasks)}


@lru_cache(64)
def _names(tasks: str) -> frozenset[str]:
    return frozenset(json.loads(tasks))


def _with_addresses(rule: Rule, names: dict[str, str]) -> dict[str, object]:
    approvers = list(dict.fromkeys(names[who] for who in rule.approvers))
    if approvers and len(approvers) < rule.quorum:
        message = f"The review of {rule.scope} names one person twice"
        raise BadInput("bad_policy", message, "Name as many people as its quorum")
    within = rule.seconds if isinstance(rule.within, timedelta) else rule.within
    return dict(rule) | {"approvers": approvers, "within": within}


@lru_cache(64)
def _decode(text: str) -> Policy:
    rules, blocks_by_default = json.loads(text)
    return Policy(tuple(map(Rule.model_validate, rules)), blocks_by_default)
