"""Recognizes a stored send that another home has signed again, and got onto the chain.

A backup may hold a send that had no outcome yet. If the old home went on and renewed it, the chain
has it under an id that this store does not know. It must not be sent again, or called expired.
"""

from collections.abc import Sequence

from algochat.agent.core.signing_keys import SigningKeys
from algochat.agent.outbox.budget import Budget
from algochat.agent.outbox.table import OutboxTable
from algochat.wire.payment import Payment, decode_group


def adopt_copies(
    table: OutboxTable, budget: Budget, keys: SigningKeys, sent: Sequence[Payment]
) -> None:
    """Store each such copy in place of its group. Call this before `budget` observes `sent`."""
    known = budget.recorded([payment.txid for payment in sent])
    foreign = {_content(p): p for p in sent if p.txid not in known and (p.note or p.lease)}
    for batch in table.unsettled() if foreign else ():
        for group in batch.groups:
            old = decode_group(group.data)
            found = (foreign.get(_content(payment)) for payment in old)
            new = [copy for copy in found if copy and keys.is_authentic(copy)]
            if len(new) == len(old) and table.is_wanted(group.txid):
                table.replace_group(batch, old, new, batch.expires)
                budget.supersede(old, new, shown=True)


def _content(payment: Payment) -> object:
    """What every copy of a payment has in common."""
    return payment.transfer._replace(fee=0)
