"""Alice is protected, Bob is her contact, and a thief has a copy of her home."""

import base64
import json
import shutil

import pytest
from aiohttp import web
from msgspec import convert

from algochat import Agent, Identity, RecoveryPhrase, recover
from algochat.chain.indexed import Transaction
from algochat.delegation.succession import Succession
from algochat.store import keystore
from tests.support import indexed, pay


class Story:
    def __init__(self, network, folder):
        self.network, self.folder = network, folder
        self.phrase = RecoveryPhrase.generate()
        self.stolen = self.phrase.identity()
        self.address = self.stolen.address

    def agent(self, home="alice", **options):
        return Agent("alice", network=self.network, home=self.folder / home, **options)

    def store(self, identity, home="alice"):
        keystore.Keystore(self.folder / home).add("alice", identity, None)

    def thief(self, **options):
        """An agent on a copy of her home, made when this is first called."""
        if not (self.folder / "thief").exists():
            shutil.copytree(self.folder / "alice", self.folder / "thief")
        return self.agent("thief", **options)

    async def recover(self, home="alice", phrase=None, **options):
        place = {"network": self.network, "home": self.folder / home}
        return await recover("alice", phrase or self.phrase, **place, **options)

    async def rekey(self, key=None, signer=None):
        """Rekey her account with a wallet, and return the key that signs for it now."""
        key = key or Identity.generate()
        await pay(self.network, self.stolen, key.address, rekey_to=key.address, signer=signer)
        return key


@pytest.fixture(autouse=True)
def quick_passphrases(monkeypatch):
    monkeypatch.setattr(keystore, "PASSES", 1)
    monkeypatch.setattr(keystore, "MEMORY_BYTES", 1 << 13)


@pytest.fixture
def blank(network, tmp_path):
    """A story in which nothing has happened yet."""
    return Story(network, tmp_path)


@pytest.fixture
async def bob(start):
    return await start("bob")


async def introduce(story, bob):
    async with story.agent(description="Reviews code", skills=["review"]) as alice:
        alice.trust(bob.address, "bob")
        bob.trust(alice.address, "alice")
        await alice.send("bob", "hello")
        await (await bob.receive(10)).reply("hello to you")
        assert (await alice.receive(10)).text == "hello to you"
    return story


@pytest.fixture
async def story(blank, bob):
    blank.store(blank.stolen)
    return await introduce(blank, bob)


@pytest.fixture
async def plain(blank, bob):
    """The same, but Alice has only her 25 words."""
    blank.stolen = Identity.generate()
    blank.address = blank.stolen.address
    blank.store(blank.stolen)
    return await introduce(blank, bob)


def succession(account, phrase, heir, reader, *, moves=True, generation=1, valid=(1, 1000)):
    """A note that the phrase's recovery key and the heir have signed."""
    text = Succession(account, generation, moves, heir.address, 1, phrase.signer.address, valid)
    return text.signed(reader.genesis_hash, phrase.signer, heir).encode()


async def talk(alice, bob, name="alice"):
    """Mail flows both ways."""
    await bob.send(name, "are you there?")
    while (question := await alice.receive(10)).text != "are you there?":
        pass  # mail from before a restore
    await question.reply("I am")
    answer = await bob.receive(10)
    assert (answer.text, answer.sender, answer.doubted) == ("I am", alice.address, False)
    return answer


async def show_as_signed_by(identity, sent, network, relay):
    """Have the relay's indexer give a send another signature. Returns the rows that it changes."""

    async def forge(request, forward):
        body = json.loads((await forward()).body)
        for txn in body.get("transactions", []):
            if (txn["sender"], txn["confirmed-round"]) == (identity.address, sent.round):
                payment = convert(txn, Transaction).payment().sign(identity)
                signature = {"sig": base64.b64encode(payment.signature).decode()}
                txn |= {"auth-addr": payment.other_key, "signature": signature}
                changed.append(txn)
        return web.json_response(body)

    await network.advance(10)  # so that no block is asked for
    await indexed(network)
    changed, relay.indexer = [], forge
    return changed
