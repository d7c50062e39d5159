"""Acts on what other homes have done with this key, as the chain records it.

The other home may be the one before a restore, this one before a backup was put back, or a *twin*:
one that is running now. Each shows as a note signed by this key that this store never signed.

- Nothing is handed over until the chain has been read to its end, since the answer to a message
  may lie a few rounds further on.
- What has come by the end of a read that showed another home is *in doubt*. If the chain shows
  that it was handled, it goes to the history. Otherwise it is marked `redelivered`.
- A home made from a backup need not wait for such a note, since the old home may have read mail
  and sent nothing. All that waits at its first catching up is in doubt.
- When two running homes answer the same message, the second *stands down*: it takes no more mail.
"""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

from algochat.agent.core.clock import Clock
from algochat.agent.core.cursors import Cursors
from algochat.agent.core.event_log import publish_rows
from algochat.agent.core.runtime import Runtime, Topic, log
from algochat.agent.messages.listing import IS_LISTED, LISTED_ROUND, PLACE
from algochat.agent.messages.stored import IS_USER_KIND
from algochat.delegation import succession
from algochat.errors import AlgoChatError, NodeUnavailable
from algochat.events import MessageHeard
from algochat.store.database import UNBORN
from algochat.wire import classic, hybrid, room_post, sealed
from algochat.wire.payment import Payment

HANDOVER = Topic("More may be handed over to the program, or this home has stood down")

# A condition on `messages`: the chain was read to its end after this one had its turn.
IS_CAUGHT_UP = f"{LISTED_ROUND} <= (SELECT round FROM caught_up WHERE address = receiver)"

# What a restore does to a backup's rows, unless the old home is known not to have run since.
AFTER_A_RESTORE = (
    f"UPDATE doubt SET round = max(round, 1), restored = {UNBORN},"
    " backed_up = (SELECT coalesce(max(round), 0) FROM messages)",
    "DELETE FROM caught_up",
    "UPDATE messages SET state = 'new' WHERE state = 'handling'",
)

# A home that went on sending for this long after a message came is taken to have dealt with it.
HANDLED_AFTER_SECONDS = 24 * 3600

# How the notes of a home start, and those of a wallet do not.
_FROM_A_HOME = (
    sealed.PREFIX[:1],
    *classic.PREFIXES,
    *hybrid.PREFIXES,
    room_post.POST,
    b"algochat/",
)
_REMEMBERED_ROUNDS = 30_000  # about a day, which is how late a twin's answer is still noticed
_UNJUDGED = "state = 'new' AND NOT redelivered AND round <= (SELECT round FROM doubt)"
_ANY_UNJUDGED = f"""
    SELECT 1 FROM messages INDEXED BY messages_unjudged WHERE {_UNJUDGED} AND {IS_CAUGHT_UP} LIMIT 1
"""
_SET_ASIDE = Topic("The event of a message waits for doubt to be resolved")
_ANY_SET_ASIDE = "SELECT 1 FROM heard_in_doubt LIMIT 1"
_DOUBT = "UPDATE doubt SET round = max(round, ?)"

_IS_WAITING = "state IN ('new', 'request', 'deferred')"
_ANSWERED = f"""
    UPDATE messages SET state = 'done'
    WHERE {_IS_WAITING} AND round <= (SELECT round FROM doubt)
        AND EXISTS (SELECT 1 FROM messages AS own
            WHERE own.reply_to = messages.txid AND own.sender = ? AND own.kind != 'notice')
"""
# In the next two, the earlier home's work is what the key sent after round ?3 and up to round ?2.
# An earlier home's answer shows that it had got past all before that message in its *line*: what
# one sender wrote to one address in one mode, between two messages that the key sent it unprompted.
# Only there is mail sure to be taken in order: `receive` can pick a sender or a room, a mode can be
# held for lack of the pre-shared key, and writing to a stranger lets in only what follows.
# An answer to a reply, which can be picked too, or to mail that lacked that key shows nothing.
# A message that overtook another is first on the chain and second by id, so one is "before" another
# only if it is so in both.
_PASSED = f"""
    UPDATE messages SET state = 'done' WHERE {_IS_WAITING} AND id IN (
        WITH answered AS (
            SELECT reply_to || (mode = 'psk') FROM messages
            WHERE sender = ?1 AND round > ?3 AND round <= ?2 AND {IS_USER_KIND}),
        exchanges AS (
            SELECT id, sender, receiver, mode, kind, (round << 20) + position AS on_chain,
                reply_to IS NULL AND txid || (mode = 'psk') IN answered AS is_answered,
                count(*) FILTER (WHERE sender = ?1 AND reply_to IS NULL) OVER (
                    PARTITION BY iif(sender = ?1, receiver, sender) ORDER BY round, position
                ) AS prompts
            FROM messages WHERE round <= ?2),
        mail AS (
            SELECT id, on_chain, max(on_chain) FILTER (WHERE is_answered) OVER (
                PARTITION BY sender, receiver, mode, prompts ORDER BY id DESC) AS reached
            FROM exchanges WHERE sender != ?1 AND {IS_USER_KIND})
        SELECT id FROM mail WHERE on_chain <= reached)
"""
# An answer shows how far the home had got in its mail, and any other message when it was running.
# It takes senders side by side, so a message's day starts only once the home is seen at work.
_OUTLIVED = """
    UPDATE messages SET state = 'done' WHERE state = 'new' AND round < (
        SELECT max(round) FROM messages
        WHERE sender = ?1 AND round > ?3 AND round <= ?2 AND time + ?4 < (
            SELECT max(coalesce(parent.time, own.time))
            FROM messages AS own LEFT JOIN messages AS parent ON parent.txid = own.reply_to
            WHERE own.sender = ?1 AND own.round <= ?2))
"""
# The first time that both homes answered one message: its round, and whether this one was second.
# An answer that was signed before this home started is no sign of a twin, since it may have waited
# in the pool while its home was stopped. So `sent_elsewhere` has the round of each signing. Such
# a pair still counts as judged, since a twin that is running may have stood down for it.
_BOTH_ANSWERED = """
    SELECT max(ours.round, theirs.round),
        (ours.round, ours.position) > (theirs.round, theirs.position) AND sent_elsewhere.round > ?1
    FROM sent_elsewhere CROSS JOIN messages AS theirs USING (txid)
    CROSS JOIN messages AS parent ON parent.txid = theirs.reply_to
    CROSS JOIN messages AS ours ON ours.reply_to = parent.txid AND ours.sender = theirs.sender
    WHERE theirs.round > ?1 AND parent.round > ?2
        AND ours.txid NOT IN (SELECT txid FROM sent_elsewhere)
    ORDER BY max((ours.round << 20) + ours.position, (theirs.round << 20) + theirs.position) LIMIT 1
"""


def _is_from_a_home(note: bytes) -> bool:
    return note.startswith(_FROM_A_HOME) and not note.startswith(succession.PREFIX)


class OtherHomes:
    """Decides what the program may get, and publishes `MessageHeard` when it may.

    It owns `doubt`, `heard_in_doubt`, `caught_up` and `sent_elsewhere`.
    """

    def __init__(self, runtime: Runtime, cursors: Cursors) -> None:
        self._cursors = cursors
        self._runtime = runtime
        self._db = runtime.db
        self._indexer_round: int | None = None  # at the start; mail waits until algod reaches it
        self._started_at: int | None = None  # the round after which another home is a twin
        self._judged_at = 0  # the twin may still answer what came by then, though it has stood down
        self.has_stood_down = False
        self._has_warned = False

    @property
    def has_started(self) -> bool:
        """Whether this process has yet read the chain to its end."""
        return self._started_at is not None

    def doubt_round(self) -> int:
        """Another home may have acted on what came in this round, or before."""
        return int(self._db.value("SELECT round FROM doubt"))

    def caught_up_round(self, address: str) -> int:
        """The last round at which a read of the address reached the end of the chain."""
        return self._db.value("SELECT round FROM caught_up WHERE address = ?", address) or 0

    def may_hand_over(self) -> bool:
        """Judge what is in doubt, and say if mail up to `caught_up_round` may be taken."""
        if self._db.value(_ANY_UNJUDGED):
            with self._db.transaction():
                self._resolve_doubt()
        return not self.has_stood_down

    async def keep_publishing(self) -> NoReturn:
        """Resolve doubt for the sake of the events, in case no program is taking mail."""
        while True:
            await self._runtime.until(lambda: self._db.value(_ANY_SET_ASIDE), on=[_SET_ASIDE])
            await self._runtime.read(self.may_hand_over)
            await self._runtime.store(self._publish_set_aside)

    def refuse_if_stood_down(self) -> None:
        """Raises `twin` if this home has stood down, so that its program does not wait for ever."""
        if self.has_stood_down:
            raise _twin_error()

    async def end_of_chain(self) -> int:
        """The round to read up to. At the start this also asks the indexer, as algod may trail."""
        chain = self._runtime.chain
        if self.has_started:
            return await chain.latest_round()
        heights = await chain.heights()
        if self._indexer_round is not None:
            if heights.indexer:  # it is only ever lowered, so that one false answer does no harm
                self._indexer_round = min(self._indexer_round, heights.indexer)
            return heights.algod
        self._indexer_round = heights.indexer
        if heights.algod < self._indexer_round:
            with suppress(NodeUnavailable):
                return await chain.now()
        return heights.algod

    async def skip_gap_if_new(self) -> bool:
        """Skip the rounds that the indexer has pruned, if that is safe. Returns whether it was.

        It is safe only for a new home of an empty account. Any other would lose its channels' keys,
        and might not count what it has spent.
        """
        runtime, chain = self._runtime, self._runtime.chain
        if self._db.birth_round != UNBORN or (await chain.account(runtime.address)).amount:
            return False
        self._cursors.skip_to(runtime.address, await chain.reader.first_round() - 1)
        return True

    def observe(self, own: Sequence[Payment], recorded: Callable[[list[str]], set[str]]) -> None:
        """Look for other homes in this key's transactions. Call this in a transaction.

        `recorded` gives those of some ids that this store has signed, or has seen before.
        """
        db, runtime = self._db, self._runtime
        known = recorded([payment.txid for payment in own])
        foreign = [p for p in own if p.txid not in known and _is_from_a_home(p.note)]
        last = next((p for p in reversed(foreign) if runtime.is_authentic(p)), None)
        if last is None:
            return
        db.run(_DOUBT, last.round)
        # The other home may have used grants, so only those issued later can be counted here.
        db.set_birth_ms(int(Clock(runtime.chain).made_by(last.time) * 1000))
        if db.birth_round != UNBORN:
            db.run("DELETE FROM sent_elsewhere WHERE round < ?", last.round - _REMEMBERED_ROUNDS)
            rows = ((payment.txid, payment.signed_in) for payment in foreign)
            db.run_many("INSERT OR IGNORE INTO sent_elsewhere VALUES (?, ?)", rows)
            self._warn_of_other_home(last)

    async def reached(self, address: str, through: int) -> None:
        """Record that an address is read up to `through`. The agent's own must come first."""
        runtime, is_own = self._runtime, address == self._runtime.address
        if self._indexer_round is None:
            await self.end_of_chain()
        if not self.has_started and through < (goal := self._indexer_round or 0):
            message = f"The node is at round {through} and the indexer at {goal}, so mail must wait"
            runtime.report(self, NodeUnavailable("node_behind", message, "Wait, or use another"))
            return
        is_behind = min(self._cursors.stored(address), through) > self.caught_up_round(address)
        if is_behind or (is_own and not self.has_started and self._db.birth_round > through):
            await runtime.store(lambda: self._catch_up(address, through), from_chain=True)
            runtime.notify(HANDOVER)
        if is_own and not self.has_started:
            self._started_at = through
            runtime.report(self, None)
            runtime.notify(HANDOVER)
        self._look_for_twin()

    def _catch_up(self, address: str, through: int) -> None:
        db, before = self._db, self.caught_up_round(address)
        db.run("REPLACE INTO caught_up VALUES (?, ?)", address, max(before, through))
        is_own, waited = address == self._runtime.address, f"receiver = ? AND {LISTED_ROUND} > ?"
        first = db.value(
            f"SELECT min(+id) FROM messages INDEXED BY messages_listed WHERE {PLACE} = ?"
            f" AND {IS_LISTED} AND state = 'new' AND NOT redelivered AND {waited}",
            *("" if is_own else address, address, before),
        )
        if is_own:
            db.set_birth_round(through)
            if db.run("UPDATE doubt SET restored = ? WHERE restored = ?", through, UNBORN):
                db.set_birth_ms(int(time.time() * 1000))  # as in `observe`
            # The other home may have been at work until now, without sending anything more.
            if db.run(f"{_DOUBT} WHERE round > ?", through, before):
                self._resolve_doubt()
        if first:
            self.publish_heard(waited, address, before, first_id=first)

    def publish_heard(self, condition: str, *values: object, first_id: int = 0) -> None:
        """Publish for the new messages that meet a condition, in order.

        Call this in the transaction that makes them `new`. One that is not caught up yet gets its
        event later. One that is in doubt is set aside, and so are all that follow it. Doubt is not
        resolved here, since the evidence may be in a room that is still to be read.
        """
        db = self._db
        due = f"FROM messages WHERE {condition} AND +state = 'new' AND {IS_CAUGHT_UP} AND id >= ?"
        first_doubted = f"SELECT min(+id) {due} AND +({_UNJUDGED})"
        doubted = db.value(_ANY_UNJUDGED) and db.value(first_doubted, *values, first_id)
        stop = first_id if db.value(_ANY_SET_ASIDE) else doubted
        rows = f"{due} AND id < coalesce(?, id + 1) ORDER BY id"
        publish_rows(
            self._runtime, MessageHeard, rows, *values, first_id, stop, txid="txid", sender="sender"
        )
        if stop is not None:
            db.run(f"INSERT OR IGNORE INTO heard_in_doubt SELECT id {due}", *values, stop)
            self._runtime.notify(HANDOVER, _SET_ASIDE)

    def _resolve_doubt(self) -> None:
        """Put what was handled in the history, and mark the rest of what is in doubt."""
        db, me = self._db, self._runtime.address
        [(after, birth)] = db.rows(
            "SELECT backed_up, coalesce(restored, ?) FROM doubt", db.birth_round
        )
        db.run(_ANSWERED, me)
        unsorted = f"{_IS_WAITING} AND NOT redelivered AND round <= ?"
        if db.value(f"SELECT 1 FROM messages WHERE {unsorted} LIMIT 1", birth):
            count = db.run(_PASSED, me, birth, after)
            if count := count + db.run(_OUTLIVED, me, birth, after, HANDLED_AFTER_SECONDS):
                line = "%d messages that an earlier home had got past are left in the history."
                log.warning(line, count)
        db.run(f"UPDATE messages SET redelivered = 1 WHERE {_UNJUDGED} AND {IS_CAUGHT_UP}")
        self._publish_set_aside()

    def _publish_set_aside(self) -> None:
        ids = [id_ for (id_,) in self._db.rows("DELETE FROM heard_in_doubt RETURNING message")]
        self.publish_heard("id IN (SELECT value FROM json_each(?))", json.dumps(ids))

    def _look_for_twin(self) -> None:
        """Stand down if this home answered second. The twin judges by the same two answers."""
        if self.has_stood_down or not self.has_started:
            return
        for round_, was_second in self._db.rows(_BOTH_ANSWERED, self._started_at, self._judged_at):
            self._judged_at, self.has_stood_down = round_, bool(was_second)
        if self.has_stood_down:
            self._runtime.report(self, _twin_error())
            self._runtime.notify(HANDOVER)

    def _warn_of_other_home(self, payment: Payment) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "This key sent %s from another home: it is in use elsewhere, or this home was put"
                " back from a backup. What may have been handled there comes marked `redelivered`.",
                payment.txid,
            )


def _twin_error() -> AlgoChatError:
    message = "Another home is answering for this key, so this one has stopped taking mail"
    return AlgoChatError("twin", message, "Stop the other home, and start this one again")
