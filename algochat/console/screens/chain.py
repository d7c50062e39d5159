"""The screen "Chain": a localnet's newest transactions, beside what this home can open of each.

One call reads a bounded number of blocks. Nothing is decrypted here: a note is open if an agent
that this page may use has it in its store.
"""

from dataclasses import dataclass
from datetime import datetime

from algochat.chain.connection import connect
from algochat.chain.network import is_local
from algochat.cli.operation import Operation
from algochat.console.route import Route, View
from algochat.console.screens.chain_notes import Opened, describe, outline
from algochat.console.visit import InConsole, Visit
from algochat.errors import BadInput
from algochat.units import to_datetime
from algochat.wire.payment import Payment

MAX_TRANSACTIONS = 30
MAX_ROUNDS = 50  # fewer than the blocks that are cached, so a second look fetches only new ones
SHOWN_BYTES = 256  # of a note


@dataclass(frozen=True)
class Transaction:  # All but `opened_by` and `opened` is there for anyone to see.
    txid: str
    round: int
    offset: int
    time: datetime
    type: str
    sender: str
    receiver: str | None
    amount_microalgos: int
    fee_microalgos: int
    note_bytes: int
    note_hex: str  # its start
    form: str | None  # what its first bytes claim that it is
    is_sealed: bool
    piece: tuple[int, int] | None  # its number from 1, and how many the message has
    opened_by: list[str]
    opened: Opened | None


@dataclass(frozen=True)
class Recent(View):  # The newest is first.
    last_round: int
    transactions: list[Transaction]
    older: tuple[int, int] | None  # the `round` and `offset` with which to go on
    names: dict[str, str]


async def recent(
    *, before_round: int | None = None, before_offset: int = 0, context: InConsole
) -> Recent:
    """List a localnet's newest transactions.

    Args:
        before_round: List only those from before this round, or before `before_offset` in it.
        before_offset: A position in that round's block.
    """
    async with connect(await context.find_network()) as chain:
        if not is_local(chain.genesis):
            message = f"Only a localnet's blocks are shown, and {chain.genesis.id} is not one"
            raise BadInput("usage", message, "Use a block explorer")
        last = await chain.latest_round()
        before = (last + 1, 0) if before_round is None else (before_round, before_offset)
        newest = min(before[0], last)
        read: list[Payment] = []  # whole blocks, which have the first piece of most messages
        shown: list[Payment] = []
        older = None
        for round_ in range(newest, max(newest - MAX_ROUNDS, 0), -1):
            by_address = (await chain.follower.block(round_)).payments
            block = {each.offset: each for some in by_address.values() for each in some}
            read += block.values()
            shown += [block[n] for n in sorted(block, reverse=True) if (round_, n) < before]
            older = (round_, 0) if round_ > 1 else None
            if len(shown) > MAX_TRANSACTIONS:
                del shown[MAX_TRANSACTIONS:]
                older = shown[-1].round, shown[-1].offset
                break
    firsts = {form.message: p for p in read if (form := outline(p)).piece and form.piece[0] == 1}
    transactions = [_transaction(each, firsts, context) for each in shown]
    seen = {address for each in shown for address in (each.sender, each.receiver)}
    known = (context.names(resident.agent) for resident in context.everyone())
    names = {address: name for each in known for address, name in each.items() if address in seen}
    return Recent(last, transactions, older, names)


def _transaction(payment: Payment, firsts: dict[object, Payment], context: Visit) -> Transaction:
    form = outline(payment)
    txid = firsts.get(form.message, payment).txid  # A message has the id of its first piece.
    copies = {
        resident.name: payload
        for resident in context.everyone()
        if resident.watch and (payload := resident.watch.payload(txid, payment.sender))
    }
    return Transaction(
        txid=payment.txid,
        round=payment.round,
        offset=payment.offset,
        time=to_datetime(payment.time),
        type=payment.kind,
        sender=payment.sender,
        receiver=payment.receiver if payment.kind == "pay" else None,
        amount_microalgos=payment.amount,
        fee_microalgos=payment.fee,
        note_bytes=len(payment.note),
        note_hex=payment.note[:SHOWN_BYTES].hex(),
        form=form.name,
        is_sealed=form.is_sealed,
        piece=form.piece,
        opened_by=list(copies),
        opened=next(map(describe, copies.values()), None),
    )


ROUTES = (Route(Operation("chain recent", recent), ["before_round", "before_offset"]),)
