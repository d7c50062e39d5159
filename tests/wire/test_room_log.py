"""AlgoChat 1.6's room log: upstream's known answers, and a second reading of its rules."""

import random
from collections import Counter

import pytest

from algochat import BadData
from algochat.address import base32, encode_address
from algochat.wire.room_log import MAX_PENDING, Entry, RoomLog
from algochat.wire.room_record import NOBODY, Op, Record
from tests.peers.current_client import BotSettings, chain, room_log
from tests.wire.test_hybrid import upstream

raw = bytes.fromhex
PEOPLE = [encode_address(bytes([n]) * 32) for n in range(1, 7)]
OWNER, MAILBOX, CHANNEL_MAILBOX = PEOPLE[0], *(encode_address(bytes([n]) * 32) for n in (8, 9))


def address(text):
    return encode_address(raw(text))


class Fold:
    """Feeds notes to a log, as a reader of one mailbox would."""

    def __init__(self, mailbox, parent=None):
        self.mailbox, self.parent, self.log = mailbox, parent, None

    def take(self, txid, sender, place, note):
        above = self.parent and self.parent.log
        try:
            entry = Entry(txid, sender, place, Record.decode(note))
        except BadData:
            return False
        if not self.log:
            if is_allowed := RoomLog.allows_creation(entry, self.mailbox, above):
                self.log = RoomLog(entry)
        elif is_allowed := self.log.allows(entry, above):
            self.log.add(entry)
        return is_allowed


def fold(records):
    folded = Fold(Record.decode(raw(records[0]["note"])).mailbox)
    for case in records:
        txid, place = base32(raw(case["tx_id"])), (case["round"], case["offset"])
        is_taken = folded.take(txid, address(case["sender"]), place, raw(case["note"]))
        assert is_taken == case["accepted"]
    return folded


def bots(log):
    return {who: tuple(seat.bot) for who, seat in log.members.items() if seat.bot}


@pytest.mark.parametrize("name", ["bot_settings_changed", "bot_removed", "bot_should_reject"])
def test_upstreams_logs(name):
    case = upstream("room-log")["logs"][name]
    log, wanted = fold(case["records"]).log, case["state"]
    state = log.state
    assert (state.name, state.joining, state.epoch) == tuple(
        wanted[field] for field in ("name", "policy", "epoch")
    )
    assert (state.owner, log.head.txid) == (address(wanted["owner"]), base32(raw(wanted["head"])))
    assert state.admins == set(map(address, wanted["admins"]))
    assert log.members.keys() == set(map(address, wanted["members"]))
    assert bots(log) == {address(who): tuple(bot) for who, bot in wanted["bots"].items()}


def test_upstreams_channel_takes_its_parents_bot():
    vectors = upstream("room-log")
    case, records = vectors["channel_add_bot"], vectors["logs"]["bot_settings_changed"]["records"]
    before, record = case["before"], Record.decode(raw(case["note"]))
    assert (record.room_id, record.parent_id) == (raw(before["id"]), raw(before["parent"]))
    owner, first = address(before["owner"]), record._replace(op=Op.CREATE, subject=NOBODY, bot=None)
    log = RoomLog(Entry(base32(raw(before["head"])), owner, (5, 0), first))
    entry = Entry("T", address(case["sender"]), (6, 0), record)
    assert not log.allows(entry, fold(records[:3]).log)  # where it is no bot yet
    assert log.allows(entry, fold(records[:4]).log)
    log.add(entry)
    assert bots(log) == {address(who): tuple(bot) for who, bot in case["bots"].items()}


class Both:
    """Our fold of one mailbox, beside that of the client that shares no code with it."""

    def __init__(self, room_id, mailbox, parent=None):
        self.parent, self.ours = parent, Fold(mailbox, parent and parent.ours)
        self.theirs = room_log.State(room_id, mailbox)
        if parent:
            self.theirs.parent_id = parent.theirs.room_id

    def take(self, number, sender, record):
        note, txid = record.encode(), base32(number.to_bytes(32))
        txn = chain.Txn(sender, self.theirs.mailbox, note, txid, number)
        is_taken = self.ours.take(txid, sender, (number, 0), note)
        try:
            above = self.parent and self.parent.theirs
            self.theirs = room_log.apply(self.theirs, txn, record.decode(note), above)
        except ValueError:
            assert not is_taken, record
            return False
        assert is_taken, record
        log, theirs = self.ours.log, self.theirs
        assert (log.members.keys(), log.pending) == (theirs.members, theirs.pending)
        assert (bots(log), log.head.txid) == (theirs.bots, theirs.head)
        return True


def random_record(rng, state):
    op = Op(rng.randint(1, 14)) if state.epoch else Op.CREATE
    has_subject = op not in (Op.CREATE, Op.RENAME, Op.SET_POLICY, Op.REKEY) or rng.random() < 0.1
    subject = rng.choice([*PEOPLE, *PEOPLE, NOBODY, state.mailbox]) if has_subject else NOBODY
    sender = rng.choice([state.owner, state.owner, subject, *state.admins, rng.choice(PEOPLE)])
    bot = BotSettings(*(rng.choice([0, 1, 1, 2, 2, 3, 3, 4]) for _ in range(3)))
    record = room_log.draft(
        state,
        op,
        subject,
        bot=bot if op in (Op.ADD_BOT, Op.SET_BOT) else None,
        older_form=rng.random() < 0.2 and (state.epoch or not any(state.parent_id)),
        name=rng.choice(["a", "é" * 32, "é" * 33]),
        policy=rng.choice([1, 2, 2, 2]),
        owner=sender,
    )
    wrong = {
        "previous": rng.choice(state.heads or [state.head]),
        "epoch": record.epoch + 1,
        "name": "other",
        "policy": rng.randint(1, 3),
        "owner": rng.choice(PEOPLE),
        "admins": tuple(rng.sample(PEOPLE, 2)),
        "members": tuple(PEOPLE[:2]),
    }
    if state.epoch:
        wrong |= {"room_id": b"x" * 32, "mailbox": PEOPLE[5], "parent_id": b"x" * 32}
    return sender, record._replace(**dict(rng.sample(sorted(wrong.items()), rng.random() < 0.2)))


def test_two_readings_of_the_rules_agree_on_random_logs():
    rng, seen = random.Random(16), Counter()
    for _ in range(12):
        room = Both(b"r" * 32, MAILBOX)
        channel = Both(b"c" * 32, CHANNEL_MAILBOX, room)
        for number in range(1, 500):
            both = rng.choice([room, channel])
            sender, record = random_record(rng, both.theirs)
            if sender != NOBODY:  # which no key can sign for
                seen[record.op, both.take(number, sender, record)] += 1
    assert len(seen) == 2 * len(Op)  # each operation was both accepted and rejected


def small_room():
    both = Both(b"r" * 32, MAILBOX)

    def do(number, op, subject=NOBODY, sender=OWNER, **asked):
        return both.take(number, sender, room_log.draft(both.theirs, op, subject, **asked))

    assert do(1, Op.CREATE, owner=OWNER, policy=2)
    return both.ours.log, do


def test_the_log_says_how_the_room_stood_at_each_place():
    (log, do), member = small_room(), PEOPLE[1]
    assert [do(10, Op.ADD, member), do(20, Op.REMOVE, member), do(30, Op.ADD, member)] == [True] * 3
    places = [(9, 5), (10, 1), (19, 5), (20, 1), (30, 1)]
    assert [bool(log.seat(member, place)) for place in places] == [False, True, True, False, True]
    assert [log.state_at(place).epoch for place in places] == [1, 1, 1, 2, 2]
    added, removed = (base32(number.to_bytes(32)) for number in (10, 20))
    assert log.gives_key(added, OWNER, 1, member)  # though it is no longer the head
    assert not log.gives_key(removed, OWNER, 2, member)
    assert not log.gives_key(added, OWNER, 2, member)
    assert not log.gives_key(added, member, 1, member)
    assert not log.gives_key(added, OWNER, 1, OWNER)  # it added someone else


def test_only_so_many_may_be_waiting_to_join():
    log, do = small_room()
    for number in range(100, 101 + MAX_PENDING):
        who = encode_address(number.to_bytes(32))
        do(number, Op.REQUEST, who, who)
    assert len(log.pending) == MAX_PENDING


def test_a_record_has_no_byte_to_spare():
    state = room_log.State(b"r" * 32, MAILBOX)
    note = room_log.draft(state, Op.CREATE, owner=OWNER, name="é").encode()
    assert Record.decode(note).name == "é"
    short = (note[:length] for length in range(len(note)))
    for bad in (*short, note + b"\0", note.replace("é".encode(), b"\xff\xff")):
        with pytest.raises(BadData):
            Record.decode(bad)
