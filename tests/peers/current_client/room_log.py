"""A room's state, as a fold of the records in its mailbox."""

from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from typing import NamedTuple

from .chain import Txn
from .record import INVITATION, NO_HEAD, NO_PARENT, NOBODY, ON_REQUEST, Op, Record, ascending

JOINS = (Op.ADD, Op.ACCEPT, Op.ADD_BOT)
NEW_EPOCH = (Op.TRANSFER, Op.REMOVE, Op.REKEY)


@dataclass
class State:
    """Epoch 0 is a room that nobody has created yet."""

    room_id: bytes
    mailbox: str
    parent_id: bytes = NO_PARENT
    epoch: int = 0
    name: str = ""
    policy: int = INVITATION
    owner: str = NOBODY
    admins: set = field(default_factory=set)
    members: set = field(default_factory=set)
    pending: set = field(default_factory=set)
    bots: dict = field(default_factory=dict)
    heads: tuple = ()

    @property
    def head(self):
        return self.heads[-1] if self.heads else NO_HEAD


class Entry(NamedTuple):
    txn: Txn
    record: Record
    after: State


class Log:
    """`accepted` holds the entries by transaction id. A channel needs its parent's log."""

    def __init__(self, room_id, mailbox, history, parent=None):
        self._empty = State(room_id, mailbox, parent.state.room_id if parent else NO_PARENT)
        self.state, self.accepted = self._empty, {}
        for txn in history:
            if txn.receiver == mailbox and txn.txid not in self.accepted:
                with suppress(ValueError):
                    record = Record.decode(txn.note)
                    self.state = apply(self.state, txn, record, parent and parent.before(txn))
                    self.accepted[txn.txid] = Entry(txn, record, self.state)

    def before(self, txn):
        earlier = (e.after for e in reversed(self.accepted.values()) if e.txn.place < txn.place)
        return next(earlier, self._empty)

    def vouches_for(self, delivery, sender, recipient):
        """Whether the record that a key delivery cites entitles the sender to make it."""
        if delivery.record not in self.accepted:
            return False
        txn, record, after = self.accepted[delivery.record]
        return (
            (delivery.room_id, delivery.mailbox) == (after.room_id, after.mailbox)
            and (sender, delivery.epoch) == (txn.sender, after.epoch)
            and recipient in after.members
            and (record.op in NEW_EPOCH or (record.op in JOINS and record.subject == recipient))
        )


def draft(state, op, subject=NOBODY, *, bot=None, older_form=False, **asked):
    """The record of an operation, allowed or not. `asked` holds a new name, policy or owner."""
    record = _describe(state, op, subject, bot, older_form)._replace(**asked)
    after = _effect(state, record)
    return _describe(after, op, subject, bot, older_form)


def apply(state, txn, record, parent=None):
    """The state after a record. Raises ValueError if the record is rejected."""
    after = _effect(state, record)
    expected = _describe(after, record.op, record.subject, record.bot, record.members is not None)
    if record.op == Op.REQUEST and record.previous in state.heads:
        expected = expected._replace(previous=record.previous)
    if not (
        record == expected
        and record.parent_id == state.parent_id
        and (record.op == Op.CREATE) == (state.epoch == 0)
        and state.mailbox not in {txn.sender, *after.members}
        and _allowed(state, txn.sender, record)
        and (parent is None or _allowed_in_channel(parent, txn.sender, record))
    ):
        raise ValueError("the record is rejected")
    if record.op != Op.REQUEST:
        after.heads += (txn.txid,)
    return after


def _describe(state, op, subject, bot, older_form):
    return Record(
        previous=state.head,
        room_id=state.room_id,
        mailbox=state.mailbox,
        epoch=state.epoch,
        op=op,
        name=state.name,
        policy=state.policy,
        owner=state.owner,
        admins=ascending(state.admins),
        members=ascending(state.members) if older_form else None,
        subject=subject,
        parent_id=state.parent_id,
        bot=bot,
    )


def _effect(state, record):
    state, op, subject = deepcopy(state), record.op, record.subject
    if op == Op.CREATE:
        state.epoch, state.owner, state.members = 1, record.owner, {record.owner}
    if op in (Op.CREATE, Op.RENAME):
        state.name = record.name
    if op in (Op.CREATE, Op.POLICY):
        state.policy = record.policy
    if op == Op.APPOINT:
        state.admins.add(subject)
    if op in (Op.DISMISS, Op.TRANSFER, Op.REMOVE):
        state.admins.discard(subject)
    if op == Op.TRANSFER:
        state.owner = subject
    if op == Op.REQUEST:
        state.pending.add(subject)
    if op in (*JOINS, Op.DECLINE):
        state.pending.discard(subject)
    if op in JOINS:
        state.members.add(subject)
    if op == Op.REMOVE:
        state.members.discard(subject)
        state.bots.pop(subject, None)
    if op in (Op.ADD_BOT, Op.SET_BOT):
        state.bots[subject] = record.bot
    if op in NEW_EPOCH:
        state.epoch += 1
    return state


def _allowed(state, sender, record):
    subject = record.subject
    by_owner = sender == state.owner
    by_staff = by_owner or sender in state.admins
    member, pending, bot = (subject in s for s in (state.members, state.pending, state.bots))
    other_member = member and subject != state.owner
    open_to_requests = state.policy == ON_REQUEST and len(state.pending) < 256
    return {
        Op.CREATE: sender == record.owner and subject == NOBODY,
        Op.RENAME: by_staff and subject == NOBODY,
        Op.POLICY: by_staff and subject == NOBODY,
        Op.APPOINT: by_owner and other_member and subject not in state.admins and not bot,
        Op.DISMISS: by_owner and subject in state.admins,
        Op.TRANSFER: by_owner and other_member and not bot,
        Op.ADD: by_staff and not member,
        Op.REQUEST: sender == subject and open_to_requests and not member and not pending,
        Op.ACCEPT: by_staff and pending,
        Op.DECLINE: by_staff and pending,
        Op.REMOVE: by_staff and other_member,
        Op.REKEY: by_staff and subject == NOBODY,
        Op.ADD_BOT: by_staff and not member and subject != NOBODY,
        Op.SET_BOT: by_staff and bot,
    }[record.op]


def _allowed_in_channel(parent, sender, record):
    match record.op:
        case Op.CREATE:
            apart = record.room_id != parent.room_id and record.mailbox != parent.mailbox
            return sender == parent.owner and apart
        case Op.ADD | Op.REQUEST | Op.ACCEPT:
            return record.subject in parent.members and record.subject not in parent.bots
        case Op.ADD_BOT:
            return record.subject in parent.bots
    return record.op != Op.TRANSFER
