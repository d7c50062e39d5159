"""Payments, through py-algorand-sdk. It blocks, so each call to it runs in a thread."""

import asyncio
import base64
import math
from typing import NamedTuple

from algosdk import transaction
from algosdk.v2client.algod import AlgodClient
from algosdk.v2client.indexer import IndexerClient

from .keys import raw

INDEXER_WAIT_SECONDS = 60


class Txn(NamedTuple):
    """A transaction. Only a payment has a receiver."""

    sender: str
    receiver: str | None
    note: bytes
    txid: str = "A" * 52
    round: int = 0
    offset: int = 0

    @property
    def place(self):
        """Sorts in chain order."""
        return self.round, self.offset, raw(self.txid)


def fee(note, min_fee, falcon):
    return min_fee * (3 if falcon else 1) + math.ceil(min_fee * max(0, len(note) - 1024) / 10_000)


class Chain:
    def __init__(self, net):
        self._algod = AlgodClient(net.token, net.algod_url)
        self._indexer = IndexerClient(net.token, net.indexer_url)

    async def pay(self, keys, receiver, notes, amount):
        """Confirm one payment for each note, as one group, and return their ids."""
        params = await asyncio.to_thread(self._algod.suggested_params)
        params.flat_fee = True
        payments = []
        for note in notes:
            params.fee = fee(note, params.min_fee, keys.falcon)
            payments.append(
                transaction.PaymentTxn(keys.address, params, receiver, amount, note=note)
            )
        if len(payments) > 1:
            transaction.assign_group_id(payments)
        signed = keys.signer.sign_transactions(payments, range(len(payments)))
        first = await asyncio.to_thread(self._algod.send_transactions, signed)
        await asyncio.to_thread(transaction.wait_for_confirmation, self._algod, first, 10)
        return [payment.get_txid() for payment in payments]

    async def history(self, address):
        """Every transaction of an address up to the node's latest round, in chain order."""
        latest = (await asyncio.to_thread(self._algod.status))["last-round"]
        async with asyncio.timeout(INDEXER_WAIT_SECONDS):
            while (await asyncio.to_thread(self._indexer.health))["round"] < latest:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        found, token = [], None
        while True:
            page = await asyncio.to_thread(
                self._indexer.search_transactions, address=address, next_page=token
            )
            found += map(_txn, page["transactions"])
            token = page.get("next-token")
            if not (token and page["transactions"]):
                return sorted(found, key=lambda txn: txn.place)


def _txn(found):
    return Txn(
        found["sender"],
        found.get("payment-transaction", {}).get("receiver"),
        base64.b64decode(found.get("note", "")),
        found["id"],
        found["confirmed-round"],
        found["intra-round-offset"],
    )
