"""Known answers, which must never change, and what the first release stored."""

import base64
import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path

from algosdk import util

from algochat import Agent, Decision, Grant, Review, Revocation, verify_grant, verify_receipts
from localnet import Localnet
from tests.delegation.chains import CODER, HELPER, HUMAN, NET, NOW, PEOPLE
from tests.delegation.team import Edit, code

V = json.loads((Path(__file__).parents[1] / "vectors/delegation.json").read_text())


def test_a_grant_with_every_limit():
    grant = verify_grant(V["grant"]["text_form"], at=datetime.fromtimestamp(NOW, UTC))
    assert {"text_form": str(grant), "signed_text": grant.texts[0], "id": grant.id} == V["grant"]
    [step] = grant.steps
    assert (step.uses, step.amount_microalgos, step.quorum) == (3, 5_000_000, 2)


def test_a_review_and_its_approval():
    review = Review.from_text(V["review"]["text_form"])
    draft = review.draft(HUMAN.address, approve=True)
    assert V["review"] == {
        "text_form": str(review),
        "id": review.id,
        "approval_text": draft.text,
        "approval": draft.sign(HUMAN).encode().decode(),
    }


def test_receipts():
    receipts = list(verify_receipts(Decision.decode(r["line"].encode()) for r in V["receipts"]))
    assert [{"line": r.encode().decode(), "signed_text": r.text} for r in receipts] == V["receipts"]
    for receipt in receipts:
        signature = base64.b64encode(receipt.signature)
        assert util.verify_bytes(receipt.text.encode(), signature, receipt.receiver)


async def test_a_released_grant_keeps_its_count_in_a_released_database(tmp_path):
    released = V["released_grant"]  # two uses, at HELPER
    grant = Grant.from_text(released["text_form"])
    assert [id_.hex() for id_ in grant.ids] == released["ids"]
    assert Revocation.sign(HUMAN, grant).encode().hex() == released["revocation"]
    path = tmp_path / "networks" / NET.hex() / f"{HELPER.address}.db"
    path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript((files("algochat.store") / "migrations/1.sql").read_text())
        db.execute("PRAGMA user_version = 1")
        db.execute("INSERT INTO birth VALUES (0, 0)")
        db.execute("INSERT INTO roots VALUES (?, '[\"edit:auth\"]')", [HUMAN.address])
        db.execute("INSERT INTO uses VALUES (?, 1)", [grant.ids[0]])
        db.execute("INSERT INTO rekeyed VALUES (?)", [PEOPLE[9].address])
    async with (
        Localnet(genesis=("dockernet-v1", NET)) as net,
        Agent("coder", network=net, identity=CODER) as coder,
        Agent("worker", network=net, identity=HELPER, home=tmp_path) as worker,
    ):

        @worker.task(scope="edit:{path}")
        async def edit(args: Edit): ...

        def ask():
            return coder.ask(worker.address, "edit", {"path": "auth/login.py"}, grant=grant)

        await ask()
        assert await code(ask()) == "used_up"
        assert worker.roots() == {HUMAN.address: ("edit:auth",)}
        assert worker.signers() == {PEOPLE[9].address: None}
