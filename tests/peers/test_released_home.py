import sqlite3
from contextlib import closing
from importlib.resources import files
from pathlib import Path

from algochat import Agent, Identity, NoKey
from localnet import Localnet
from tests.peers.clients import Client
from tests.support import raises

ME, PAT, BOB = (Identity.from_seed(bytes([n]) * 32) for n in (11, 12, 13))
GENESIS = bytes(range(32))


async def test_contacts_keys_and_the_directory_outlast_the_upgrade(tmp_path):
    path = tmp_path / "networks" / GENESIS.hex() / f"{ME.address}.db"
    path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(path)) as db:
        db.executescript(files("algochat.store").joinpath("migrations/1.sql").read_text())
        db.executescript((Path(__file__).parent / "released/home-1.sql").read_text())
        db.execute("PRAGMA user_version = 1")

    async with Localnet(genesis=("dockernet-v1", GENESIS)) as net:
        async with Agent("bob", network=net, identity=BOB, skills=["review"]) as bob:
            await net.advance(20)  # past what the home has read
        async with Agent("me", network=net, identity=ME, home=tmp_path) as me:
            assert [message.text for message in await me.history()] == ["hello"]
            assert [card.address for card in await me.find("bob")] == [BOB.address]
            key = await me.peer_key(BOB.address)
            assert (key.fingerprint, key.verified) == (bob.fingerprint, True)

            pat = Client(net, PAT)  # who has announced nothing on this chain
            await me.send("pat", "again")
            assert await pat.mail() == [(None, "again")]
            await net.fund(pat.address, 10_000_000)
            pat.keys = Identity.generate()
            await pat.announce("D")
            with raises(NoKey, "key_changed"):
                await me.send("pat", "secret")
