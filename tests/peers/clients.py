"""A classic client and a hybrid one, whose transactions come from py-algorand-sdk, and which can
misbehave. They use our own formats; `current_client` is the independent one.
"""

import asyncio
import base64
import json
import secrets
from pathlib import Path

from aiohttp import web
from algosdk import transaction
from algosdk.v2client.algod import AlgodClient

from algochat import Identity
from algochat.wire import classic, hybrid, psk
from algochat.wire.announcement import fingerprint, kem_announcement
from algochat.wire.payment import Genesis, Transfer, sign_group
from tests.support import funded, on_chain, pay, sdk_sign

PEERS = json.loads((Path(__file__).parents[1] / "vectors/algochat-peers.json").read_text())
SENDER, RECIPIENT = (
    Identity.from_seed(bytes.fromhex(PEERS["accounts"][name]["seed"]))
    for name in ("sender", "recipient")
)


class Client:
    """`keys` is the identity whose classic key it uses, which need not be its account's."""

    def __init__(self, net, identity):
        self.net, self.identity, self.keys = net, identity, identity
        self.address = identity.address

    @classmethod
    async def new(cls, net):
        return cls(net, await funded(net))

    @property
    def fingerprint(self):
        return fingerprint(self.keys.classic_key)

    async def post(self, to, note):
        return await pay(self.net, self.identity, to, note)

    async def announce(self, form="A"):
        key = self.keys.classic_key
        envelope = classic.seal(classic.KEY_PUBLISH, self.keys, key).encode()
        signature = self.identity.sign(key)
        notes = {"A": envelope, "B": envelope + signature, "C": key, "D": key + signature}
        await self.post(self.address, notes[form])

    def seal(self, agent, text, key=None, counter=0):
        position = psk.ratchet(key, counter) if key else None
        recipient = agent.identity.classic_key
        return classic.seal(text.encode(), self.keys, recipient, position=position).encode()

    async def say(self, agent, text, key=None, counter=0):
        await self.post(agent.address, note := self.seal(agent, text, key, counter))
        return note

    async def post_group(self, to, notes, amounts):
        def send():
            algod = AlgodClient(self.net.token, self.net.algod_url)
            params = algod.suggested_params()
            params.flat_fee, params.fee = True, 1400  # enough for the longest note
            group = transaction.assign_group_id(
                [
                    transaction.PaymentTxn(self.address, params, to, amount, note=note)
                    for note, amount in zip(notes, amounts, strict=True)
                ]
            )
            return algod.send_transactions([sdk_sign(txn, self.identity) for txn in group])

        return await asyncio.to_thread(send)

    async def flood(self, to, count):
        """Ordinary payments, signed the quick way."""

        def send():
            algod = AlgodClient(self.net.token, self.net.algod_url)
            params = algod.suggested_params()
            genesis = Genesis(params.gen, base64.b64decode(params.gh))
            for start in range(0, count, 16):
                size = min(16, count - start)
                transfers = [Transfer(to, b"n" + secrets.token_bytes(8), 1000) for _ in range(size)]
                group = sign_group(self.identity, transfers, genesis, params.first)
                algod.send_raw_transaction(base64.b64encode(b"".join(p.encode() for p in group)))

        await asyncio.to_thread(send)

    async def mail(self, key=None):
        """The counter and plaintext of each envelope sent to it, oldest first."""
        found = await on_chain(self.net, address=self.address)
        envelopes = [
            classic.Envelope.decode(txn["note"])
            for txn in reversed(found)
            if txn["sender"] != self.address and txn["note"].startswith(b"\x01")
        ]
        return [
            (e.counter, classic.unseal(e, self.keys, key and psk.ratchet(key, e.counter)).decode())
            for e in envelopes
        ]


class HybridClient(Client):
    session = None

    async def announce(self, form="D"):
        await self.post(self.address, kem_announcement(self.keys))
        await self.announce_classic(form)

    async def announce_classic(self, form="D"):
        await super().announce(form)

    def offer(self, agent):
        """A handshake, whose session is used from now on."""
        to = hybrid.Recipient(agent.identity.classic_key, agent.identity.kem_key)
        note, self.session = hybrid.offer(self.keys, to)
        return note

    async def shake(self, agent):
        await self.post(agent.address, note := self.offer(agent))
        return note

    async def say(self, agent, text):
        if not self.session:
            await self.shake(agent)
        await self.post(agent.address, note := hybrid.seal(self.session, text.encode()))
        return note

    async def mail(self):
        """The id and plaintext of each hybrid message sent to it, oldest first."""
        sessions, found = {}, []
        for txn in reversed(await on_chain(self.net, address=self.address)):
            if (note := txn["note"]) and txn["sender"] == self.address:
                continue
            if note.startswith(hybrid.HANDSHAKE):
                session = hybrid.accept(self.keys, note, is_own=False)
                sessions[session.id] = session
            elif note.startswith(hybrid.MESSAGE):
                envelope = hybrid.Envelope.decode(note)
                plaintext = hybrid.unseal(sessions[envelope.session], envelope)
                found.append((txn["id"], plaintext.decode()))
        return found


def hiding(*starts):
    """A Relay's hook for an indexer that leaves out the notes that start so."""

    async def hook(request, forward):
        answer = await forward()
        if request.path != "/v2/transactions" or answer.status != 200:
            return answer
        page = json.loads(answer.body)
        rows = page["transactions"]
        rows[:] = [
            row for row in rows if not base64.b64decode(row.get("note", "")).startswith(starts)
        ]
        return web.json_response(page)

    return hook


async def texts(agent, status="received"):
    return [message.text for message in await agent.history() if message.status == status]
