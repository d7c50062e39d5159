"""The homes and the localnet's chain that release 0.2.0 left open whole, and their work goes on.

Alice serves tasks. Bob is her contact and root, and Eve is a stranger with a grant from Bob.
"""

import gzip
from pathlib import Path

import pytest
import time_machine
from pydantic import BaseModel

from algochat import Agent, Identity, Refused, Rule, verify_receipts
from localnet import Localnet

FILES = Path(__file__).with_name("version-2")
WRITTEN_AT = 1798898359
KEYS = {
    name: Identity.from_seed(bytes([n]) * 32) for n, name in enumerate(("alice", "bob", "eve"), 1)
}
WAITS_FOR_APPROVAL = "UPQCHXR5PNRMORHWETKY267OZF7QAT3HRL64KSOE4FI54UD3ZDAQ"
PAID_AND_NOT_TAKEN = "LLAWGVLORPIBKT3NSVOFUTQGS5KKCMVY6SI4MGIG3EXAB6WTHRIA"


class Edit(BaseModel):
    x: str = ""


def unpack(name, to):
    to.parent.mkdir(parents=True, exist_ok=True)
    to.write_bytes(gzip.decompress((FILES / f"{name}.sqlite.gz").read_bytes()))


@pytest.fixture
async def agents(tmp_path):
    unpack("chain", tmp_path / "chain/localnet-chain.sqlite")
    for name, key in KEYS.items():
        unpack(name, tmp_path / "networks" / bytes(range(32)).hex() / f"{key.address}.db")
    with time_machine.travel(WRITTEN_AT + 5):
        async with Localnet(directory=tmp_path / "chain") as net:
            alice, bob, eve = (
                Agent(name, network=net, identity=key, home=tmp_path) for name, key in KEYS.items()
            )
            alice.set_policy([Rule(scope="edit:prod", action="review", approvers=["bob"])])

            @alice.task(scope="edit:{x}")
            async def edit(args: Edit):
                return f"edited {args.x}"

            @alice.task(public=True, price="1 ALGO")
            async def sell(args: Edit):
                return "sold"

            async with alice, bob, eve:
                yield alice, bob, eve


async def test_mail_rooms_and_memory(agents, caplog):
    alice, bob, _ = agents
    assert alice.contacts() == {bob.address: "bob"}
    assert [(m.content[:5], m.status) for m in await alice.history()] == [
        ("read", "received"),
        ("noted", "sent"),
        ("spam", "request"),
        ("post", "sent"),
        (b"unrea", "received"),
    ]
    with alice.unread() as unread:
        assert [(m.content, m.redelivered) for m in unread] == [(b"unread", False)]
    [room] = await alice.rooms()
    await (await bob.room(room.id)).post("later")
    assert (await alice.receive(5)).text == "later"
    assert await alice.memory.get("plan") == "ships in May"
    assert await alice.memory.get("motto") == "kept on chain"
    assert alice.notebook("book") == {"key": b"value"}
    assert alice.spending().microalgos > 100_000
    assert not caplog.get_records("setup")


async def test_jobs_counts_and_receipts(agents):
    alice, bob, eve = agents
    assert await eve.wait(PAID_AND_NOT_TAKEN, timeout=10) == "sold"
    [review] = await bob.reviews()
    await bob.approve(review)
    assert await bob.wait(WAITS_FOR_APPROVAL, timeout=10) == "edited prod"

    [grant] = eve.grants()  # which has had one of its two uses
    assert await eve.ask(alice.address, "edit", {"x": "docs"}, grant=grant) == "edited docs"
    with pytest.raises(Refused) as refusal:
        await eve.ask(alice.address, "edit", {"x": "docs"}, grant=grant)
    assert refusal.value.code == "used_up"
    receipts = verify_receipts(alice.export_audit())
    assert [receipt.outcome for receipt in receipts[:3]] == ["allowed", "done", "pending"]
