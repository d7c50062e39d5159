"""A store that fails for a moment, at each write of a job in turn, changes nothing."""

import asyncio
from contextlib import contextmanager
from itertools import count

import pytest

from algochat import Call, Refused, Rule
from algochat.errors import StoreUnavailable
from algochat.store.database import Database
from tests.delegation.team import Edit
from tests.support import balance, stored


class Fault:
    """Fails one commit, or one write outside a transaction, as a full disk does."""

    def __init__(self, agent, monkeypatch):
        self.countdown = None
        run, transaction, in_transaction = Database.run, Database.transaction, set()

        @contextmanager
        def tracked(db, **options):
            with transaction(db, **options):
                in_transaction.add(db)
                try:
                    yield
                finally:
                    in_transaction.remove(db)

        def failing(db, statement, *values):
            is_write = statement.startswith(("INSERT", "UPDATE", "DELETE", "REPLACE"))
            is_commit = statement == "COMMIT" or (is_write and db not in in_transaction)
            if db.owner == agent.address and is_commit and self.countdown:
                self.countdown -= 1
                if not self.countdown:
                    raise StoreUnavailable("store_unwritable", "The disk is full", "Free some")
            return run(db, statement, *values)

        monkeypatch.setattr(Database, "transaction", tracked)
        monkeypatch.setattr(Database, "run", failing)


@pytest.mark.parametrize("kind", ["function", "pulled", "reviewed", "refused", "refunded"])
async def test_a_job_ends_the_same_whichever_write_fails(network, team, monkeypatch, kind):
    worker, ran = team.worker, []

    async def work(args, call: Call):
        ran.append(call.id)
        await call.require("open-pr")
        return "done"

    async def pull():
        call = await worker.next_task()
        await call.finish(await work(None, call))

    async def approve():
        while not (reviews := await team.human.reviews()):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        await team.human.approve(*reviews)

    async def ask():
        path = {"refused": "elsewhere", "refunded": 0}.get(kind, "auth")
        options = {"grant": grant, "max_price": "1 ALGO", "timeout": 10}
        try:
            return await team.coder.ask(worker.address, "work", {"path": path}, **options)
        except Refused as refusal:
            return refusal.code

    terms = (
        {"public": True, "price": "0.1 ALGO"} if kind == "refunded" else {"scope": "edit:{path}"}
    )
    worker.add_task("work", Edit, None if kind == "pulled" else work, **terms)
    if kind == "reviewed":
        worker.set_policy([Rule(scope="edit", action="review", approvers=[team.human.address])])
    await worker.idle()
    expected = {"refused": "out_of_scope", "refunded": "bad_arguments"}.get(kind, "done")
    helpers = {"pulled": [pull], "reviewed": [approve]}.get(kind, [])
    fault, before = Fault(worker, monkeypatch), await balance(network, worker)
    for write in count(1):
        limits = {"uses": 1, "audience": worker.address}
        grant = team.human.grant(team.coder.address, ["edit:auth", "open-pr"], **limits)
        fault.countdown = write
        outcome, *_ = await asyncio.gather(ask(), *(helper() for helper in helpers))
        try:
            await worker.idle()
        except StoreUnavailable:  # the fault fell on a write of `idle` itself
            await worker.idle()
        assert (outcome, len(ran)) == (expected, write * (expected == "done"))
        if fault.countdown:
            break
    assert write > 5
    answers = stored(network, worker, "SELECT reply_to FROM messages WHERE kind = 'answer'")
    assert len(answers) == len(set(answers)) <= write
    assert kind != "refunded" or await balance(network, worker) == before
