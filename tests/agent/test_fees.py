"""The table of fees in the manual is what the ledger charges."""

import random
import re
from pathlib import Path

import pytest

from algochat import Agent
from localnet import Localnet

PAGE = (Path(__file__).parents[2] / "docs/mainnet.md").read_text()
FEES = PAGE.split("| Action | Consensus v42 |")[1].split("\n\n")[0]
TABLE = re.findall(r"^\| [^|]+ \| ([\d,]+) \| ([\d,]+) \|$", FEES, re.M)


@pytest.mark.parametrize(("column", "consensus"), [(0, "v42"), (1, "v41")])
async def test_fees(column, consensus):
    noise = random.Random(0).randbytes
    async with (
        Localnet(consensus=consensus) as net,
        Agent("alice", network=net) as alice,
        Agent("bobby", network=net, skills=["review"]) as bob,
    ):
        publishing = alice.spending()
        assert bob.spending().transactions == publishing.transactions + 1
        receipts = [
            await alice.send(bob.address, "hello"),
            await alice.send(bob.address, noise(900)),
            await alice.send(bob.address, noise(4096)),
            await alice.revoke(alice.grant(bob.address, ["edit:auth"])),
        ]
        post = await (await alice.create_room([bob.address])).post(noise(900))
    assert post.fee_microalgos == receipts[1].fee_microalgos
    measured = [publishing.microalgos, *(receipt.fee_microalgos for receipt in receipts)]
    assert [f"{fee:,}" for fee in measured] == [row[column] for row in TABLE]
