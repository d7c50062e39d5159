"""Stores every job that this agent has asked for or was asked for, and moves each along.

A job changes state only by `advance`, which applies `lifecycle` and publishes the event.

A served job is also *taken*, from when a worker claims it until its answer has been sent or given
up. That outlasts its final state, since an answer or a refund may have to be tried again.
"""

import json
import sqlite3
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Literal

from algochat.agent.core.event_log import publish
from algochat.agent.core.runtime import Runtime, Topic
from algochat.agent.grants.action import topic_of
from algochat.agent.grants.approvals import latest_deadline
from algochat.agent.peers.contacts import CONTACTS_AND_ROOTS, ROOTS
from algochat.agent.tasks import lifecycle, tracing
from algochat.agent.tasks.catalog import is_current
from algochat.agent.tasks.child_table import PARENTS_WORKERS, ChildTable
from algochat.agent.tasks.declaration import Task
from algochat.agent.tasks.lifecycle import FINAL, Step
from algochat.chain.fees import MIN_FEE
from algochat.events import JobChanged
from algochat.text import printable
from algochat.wire.request import BUILT_IN, INQUIRE, Answer, Ask, Notice, Reply, Status

JOB_WAITING = Topic("A job waits for a worker")

TWIN_SECONDS = 1800  # after a request or its last status, in which another home may answer it
LAST_SECONDS = 10  # before its deadline: time for an answer to be confirmed and read

# Both are spelled as the indexes spell them.
_IS_LISTED = f"task NOT IN {BUILT_IN}"
_IS_UNFINISHED = "state IN ('sent', 'accepted', 'approval', 'running', 'question')"

_IS_UNTAKEN = "role = 'served' AND state = 'sent'"
NEWEST_UNTAKEN = f"SELECT message FROM jobs WHERE {_IS_UNTAKEN} ORDER BY message DESC LIMIT 1"
# The jobs of strangers that no worker has taken, and perhaps none will.
# A root, a contact, a delegate and a buyer who would be owed a refund are no strangers.
STRANGERS_JOBS = f"""(
    SELECT message, size FROM jobs WHERE {_IS_UNTAKEN} AND amount <= {MIN_FEE}
        AND peer NOT IN {CONTACTS_AND_ROOTS} AND coalesce(root, '') NOT IN {ROOTS}
)"""

# `worker` gives the rules that these queries apply, and `next_for` names their parameters.
_IS_FOR_WORKER = f"""
    peer NOT IN (SELECT value FROM json_each(:busy)) AND round <= :caught_up AND iif(:own = '[]',
        iif(amount < {MIN_FEE}, task = '{INQUIRE}',
            NOT {{starts}} AND {{due}} <= :now AND EXISTS (SELECT 1 FROM tasks)),
        task IN (SELECT value FROM json_each(:own)) OR {{due}} <= :now
            OR task NOT IN (SELECT name FROM tasks WHERE {is_current(":clock")}))
"""
_IS_LEFT_TO_TWIN = f"""
    amount >= {MIN_FEE} AND round <= :doubt AND :now < min(time, deadline) + {TWIN_SECONDS}
    AND (deadline <= :now OR :now < deadline - {LAST_SECONDS}
        AND task NOT IN (SELECT value FROM json_each(:repeatable)))
    OR :now < seen_running + {TWIN_SECONDS} AND NOT cancel_asked
        AND task NOT IN (SELECT value FROM json_each(:repeatable))
"""
_ORPHAN_DUE = f"iif(answer IS NOT NULL, 0, max(deadline, {latest_deadline('jobs.id')}))"
_NEXT = f"""
    SELECT coalesce(
        (SELECT id FROM jobs INDEXED BY jobs_taken WHERE is_taken AND worker IS NULL
            AND {_IS_FOR_WORKER.format(starts="starts", due=_ORPHAN_DUE)} LIMIT 1),
        (SELECT id FROM jobs INDEXED BY jobs_untaken WHERE {_IS_UNTAKEN}
            AND {_IS_FOR_WORKER.format(starts="0", due="deadline")} AND NOT ({_IS_LEFT_TO_TWIN})
            ORDER BY message LIMIT 1))
"""


class JobTable:
    """Owns the tables `jobs` and `questions`. Call what changes it in a transaction."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self.children = ChildTable(runtime)

    def add(
        self, request: sqlite3.Row, ask: Ask, came: int, deadline: int, root: str | None
    ) -> None:
        """Make the job for a row of the message table. `root` is that of the caller's grant.

        `came` and `deadline` are times on the agent's Clock.
        """
        role: Literal["asked", "served"] = "served"
        id_, peer, task, parent = request["txid"], request["sender"], ask.task, None
        if peer == self._runtime.address:
            role, peer = "asked", request["receiver"]
            parent = self.children.landed(ask, id_)
        is_new = self.get(id_) is None  # a migration leaves the jobs in hand without these details
        self._db.run(
            "INSERT INTO jobs (message, id, role, peer, round, time, amount, size, task, deadline,"
            " root, parent) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
            " ON CONFLICT (message) DO UPDATE"
            " SET task = excluded.task, deadline = excluded.deadline, root = excluded.root",
            *(request["id"], id_, role, peer, request["round"], came),
            *(request["amount"], len(request["payload"]), task, deadline, root, parent),
        )
        if is_new:
            self._publish(JobChanged(job=id_, role=role, peer=peer, task=task, state="sent"))
            self._runtime.notify(topic_of(id_))
        if role == "served":
            self._runtime.notify(JOB_WAITING)

    def get(self, id_: str) -> sqlite3.Row | None:
        rows = self._db.rows("SELECT * FROM jobs WHERE id = ?", id_)
        return rows[0] if rows else None

    def starting_with(self, start: str) -> list[sqlite3.Row]:
        """Up to two jobs whose ids start so."""
        query = f"SELECT * FROM jobs WHERE id >= ?1 AND id < ?1 || '[' AND {_IS_LISTED} LIMIT 2"
        return self._db.rows(query, start)

    def newest(
        self,
        roles: Iterable[str],
        limit: int,
        below: int | None = None,
        *,
        unfinished: bool = False,
    ) -> list[sqlite3.Row]:
        """The newest jobs first, from those whose requests have row ids `below` one."""
        index, which = ("jobs_unfinished", _IS_UNFINISHED) if unfinished else ("jobs_listed", "1")
        query = (
            f"SELECT * FROM jobs INDEXED BY {index} WHERE role = ? AND message < ?"
            f" AND {_IS_LISTED} AND {which} ORDER BY message DESC LIMIT ?"
        )
        rows = [row for role in roles for row in self._db.rows(query, role, below or 2**62, limit)]
        return sorted(rows, key=lambda row: -row["message"])[:limit]

    def in_hand_at(self, worker: str) -> int:
        """How many of this agent's jobs a worker has accepted, and not ended."""
        query = (
            "SELECT count(*) FROM jobs INDEXED BY jobs_unfinished WHERE role = 'asked'"
            f" AND {_IS_LISTED} AND {_IS_UNFINISHED} AND state != 'sent' AND peer = ?"
        )
        return int(self._db.value(query, worker))

    def started_by(self, parent: str) -> list[sqlite3.Row]:
        return self._db.rows("SELECT * FROM jobs WHERE parent = ? ORDER BY message", parent)

    def advance(self, id_: str, step: Step, code: str | None = None) -> bool:
        """Take a step, unless the job's state does not allow it. Returns whether it was taken."""
        rows = self._db.rows("SELECT state, role, peer, task, parent FROM jobs WHERE id = ?", id_)
        if not rows or (state := lifecycle.advance(rows[0]["state"], step)) is None:
            return False
        before, role, peer, task, parent = rows[0]
        if state != before:
            self._db.run("UPDATE jobs SET state = ?, code = ? WHERE id = ?", state, code, id_)
            self._publish(
                JobChanged(job=id_, role=role, peer=peer, task=task, state=state, code=code)
            )
            self._changed(id_, parent)
            if role == "served":
                tracing.served_job_changed(id_, state, code)
        if state in FINAL:
            self._db.run("DELETE FROM questions WHERE job = ?", id_)
            self.children.forget(id_)
            self.children.parent_ended(id_)
        return True

    def advance_by(self, id_: str, reply: Answer | Notice) -> None:
        """Take in what the agent that serves a job has said about it."""
        if step := lifecycle.step_of(reply):
            self.advance(id_, step, printable(reply.failure.code[:40]) if reply.failure else None)
        elif isinstance(reply, Notice) and reply.status:
            self.show(id_, reply.status)
        elif isinstance(reply, Notice) and reply.waiting and (job := self.get(id_)):
            waiting = reply.waiting if reply.waiting.approvers else None  # none, once approved
            self.show(id_, self.status(job).model_copy(update={"waiting": waiting}))

    # Statuses, questions and cancels

    def status(self, job: sqlite3.Row) -> Status:
        return Status.decode(self._db.unseal(job["status"])) if job["status"] else Status()

    def show(self, id_: str, status: Status) -> None:
        """Store where a job stands, and move it there. It is too late once the job has ended."""
        if not (job := self.get(id_)) or job["state"] in FINAL:
            return
        if (question := status.question) and self.reply(id_, question.id) is not None:
            status = status.model_copy(update={"question": None})
        elif question:  # which takes the place of any that went unanswered
            self._db.run("DELETE FROM questions WHERE job = ? AND reply IS NULL", id_)
            self._db.run("INSERT INTO questions VALUES (?, ?, NULL)", id_, question.id)
        self._db.run("UPDATE jobs SET status = ? WHERE id = ?", self._db.seal(status.encode()), id_)
        for step in lifecycle.steps_to(status):
            self.advance(id_, step)
        self._changed(id_, job["parent"])

    def reply(self, id_: str, question: bytes) -> str | None:
        sealed = self._db.value(
            "SELECT reply FROM questions WHERE job = ? AND id = ?", id_, question
        )
        return self._db.unseal(sealed).decode() if sealed else None

    def keep_reply(self, job: sqlite3.Row, reply: Reply) -> None:
        """Take the first reply to a question that the job has asked."""
        update = "UPDATE questions SET reply = ? WHERE job = ? AND id = ? AND reply IS NULL"
        if self._db.run(update, self._db.seal(reply.text.encode()), job["id"], reply.question):
            self.show(job["id"], self.status(job))

    def ask_to_cancel(self, id_: str, now: float) -> None:
        """Record the caller's cancel. Any worker may now end a job that none has taken."""
        self._db.run(
            f"UPDATE jobs SET cancel_asked = 1, deadline = iif({_IS_UNTAKEN}, min(deadline, ?),"
            f" deadline) WHERE id = ? AND {_IS_UNFINISHED}",
            *(int(now), id_),
        )
        self._runtime.notify(topic_of(id_), JOB_WAITING)

    def status_fees(self, id_: str) -> int:
        """What has been spent on a paid job's statuses."""
        return self._db.value("SELECT status_fees FROM jobs WHERE id = ?", id_) or 0

    def spend_on_status(self, id_: str, fees: int, limit: int) -> bool:
        update = "UPDATE jobs SET status_fees = status_fees + ?1 WHERE id = ?2"
        return bool(self._db.run(f"{update} AND status_fees + ?1 <= ?3", fees, id_, limit))

    def refuse_untaken(self, caller: str) -> list[sqlite3.Row]:
        """End a caller's jobs that no worker has taken, and return the id and amount of each."""
        rows = self._db.rows(
            f"SELECT id, amount FROM jobs WHERE {_IS_UNTAKEN} AND peer = ?", caller
        )
        for id_, _ in rows:
            self.advance(id_, Step.REFUSE)
        return rows

    # Serving

    def see_running(self, id_: str, when: int) -> None:
        """Record a status in this key's name. If no worker here has the job, another home does."""
        update = "UPDATE jobs SET seen_running = max(seen_running, ?) WHERE id = ?"
        self._db.run(f"{update} AND {_IS_UNTAKEN}", when, id_)

    def next_for(
        self, tasks: Mapping[str, Task], busy: list[str], now: float, caught_up: int, doubt: int
    ) -> str | None:
        """The job that a worker with these tasks should take next, from any but `busy` callers."""
        repeatable = [*BUILT_IN, *(name for name, task in tasks.items() if task.repeatable)]
        values = {
            "own": json.dumps(list(tasks)),
            "repeatable": json.dumps(repeatable),
            "busy": json.dumps(busy),
            "now": now,
            "clock": time.time(),
            "caught_up": caught_up,
            "doubt": doubt,
        }
        id_: str | None = self._db.value_by_name(_NEXT, values)
        return id_

    def any_waiting(self) -> bool:
        orphan = "SELECT 1 FROM jobs WHERE is_taken AND worker IS NULL"
        query = f"{orphan} UNION ALL SELECT 1 FROM jobs WHERE {_IS_UNTAKEN} LIMIT 1"
        return bool(self._db.value(query))

    def take(self, id_: str, worker: int) -> sqlite3.Row:
        self.advance(id_, Step.TAKE)
        update = "UPDATE jobs SET is_taken = 1, worker = ? WHERE id = ? RETURNING *"
        return self._db.rows(update, worker, id_)[0]

    def start(self, id_: str) -> bool:
        """Count a start of its task, unless the job has ended. Returns whether it may start."""
        if may_start := self.advance(id_, Step.RUN):
            self._db.run("UPDATE jobs SET starts = starts + 1 WHERE id = ?", id_)
        return may_start

    def has_started(self, id_: str) -> bool:
        return bool(self._db.value("SELECT starts FROM jobs WHERE id = ?", id_))

    def running(self, sponsor: str | None = None) -> int:
        """How many tasks on this home, or of a contact or root, have started and have no answer."""
        query = "SELECT count(*) FROM jobs WHERE is_taken AND starts AND answer IS NULL"
        return int(self._db.value(f"{query} AND coalesce(?, peer) IN (peer, root)", sponsor))

    def answer(self, id_: str, answer: Answer) -> None:
        """End a job, and keep its answer until that has been sent."""
        self.advance_by(id_, answer)
        self._db.run("UPDATE jobs SET answer = ? WHERE id = ?", self._db.seal(answer.encode()), id_)

    def put_back(self, id_: str) -> None:
        """Leave a job that is taken to any worker."""
        self._db.run("UPDATE jobs SET worker = NULL WHERE id = ?", id_)
        self._runtime.notify(JOB_WAITING)

    def put_back_all_of(self, worker: int) -> None:
        self.children.worker_died(worker)
        if self._db.run("UPDATE jobs SET worker = NULL WHERE is_taken AND worker = ?", worker):
            self._runtime.notify(JOB_WAITING)

    def other_workers(self, worker: int | None) -> list[int]:
        query = (
            f"SELECT worker FROM jobs WHERE is_taken AND worker NOT NULL UNION {PARENTS_WORKERS}"
        )
        return [other for (other,) in self._db.rows(query) if other != worker]

    def release(self, id_: str) -> bool:
        """Record that no worker has anything left to do for a job. False if that was so already."""
        update = "UPDATE jobs SET is_taken = 0, worker = NULL, answer = NULL"
        was_taken = self._db.run(f"{update} WHERE id = ? AND is_taken", id_)
        self._db.run(f"DELETE FROM jobs WHERE id = ? AND task IN {BUILT_IN}", id_)
        return bool(was_taken)

    def _changed(self, id_: str, parent: str | None) -> None:
        self._runtime.notify(*map(topic_of, filter(None, (id_, parent))))

    def _publish(self, event: JobChanged) -> None:
        if event.task not in BUILT_IN:
            publish(self._runtime, replace(event, task=printable(event.task)))
