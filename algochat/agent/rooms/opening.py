"""Turns what comes to a room's address into stored posts, by rules that all members share."""

from contextlib import suppress
from functools import cache

from algochat.agent.core.runtime import Runtime, Topic
from algochat.agent.epochs.table import Epochs
from algochat.agent.messages.message import Mode
from algochat.agent.messages.pieces import assemble
from algochat.agent.messages.stored import USER_KINDS, Opened, State, StoredMessage, report_skipped
from algochat.agent.messages.table import MessageTable
from algochat.agent.peers.contacts import Contacts
from algochat.agent.peers.signers import Signers
from algochat.agent.rooms import sealed_posts
from algochat.agent.rooms.table import RoomTable
from algochat.errors import BadData
from algochat.wire import sealed
from algochat.wire.payload import Kind, Payload
from algochat.wire.payment import Payment
from algochat.wire.ratchet import step_of
from algochat.wire.room import Roster, Ticket, make_ticket

NEW_POSTS = Topic("Posts have been stored")


class PostOpener:
    """Stores the posts of those who are on the roster, and follows the roster as it changes."""

    def __init__(
        self,
        runtime: Runtime,
        contacts: Contacts,
        signers: Signers,
        messages: MessageTable,
        epochs: Epochs,
        rooms: RoomTable,
    ) -> None:
        self._runtime = runtime
        self._me = runtime.address
        self._contacts = contacts
        self._signers = signers
        self._messages = messages
        self._epochs = epochs
        self._rooms = rooms
        self._ratchets = rooms.ratchets

    async def prepare(self, address: str, payments: list[Payment]) -> None:
        """Look for evidence for any new signer among the payments that `absorb` is to get."""
        if self._rooms.is_invited(address):
            posts = (p for p in payments if p.other_key and p.note.startswith(sealed.PREFIX))
            await self._signers.meet(posts)

    def absorb(self, address: str, payments: list[Payment], *, everyone: bool) -> None:
        """Store the posts among these payments. `everyone` ignores the roster and any move."""
        ticket = self._rooms.ticket(address)
        posters, is_audible = self._allowed_to_post(ticket), self._rooms.is_audible(address)
        may_be_heard = cache(self.may_be_heard)  # which cannot change during the transaction
        times = []  # of the posts that are stored
        for payment in payments:
            if everyone or payment.sender in posters:
                try:
                    is_heard = is_audible and self._me in posters and may_be_heard(payment.sender)
                    kind = self._take(ticket, payment, is_heard)
                except BadData as error:
                    report_skipped(payment, error)
                else:
                    posters = self._allowed_to_post(ticket) if kind is Kind.ROSTER else posters
                    times += [payment.time] if kind else []
        if times and self._ratchets.is_stepped(address):
            self._epochs.mark_used(self._epochs.number, times[0])
        self._runtime.notify(NEW_POSTS)

    def has_key_for_sealed(self, address: str) -> bool:
        """Whether a key has come for some of the posts that could not be opened."""
        last = sealed_posts.last_step(self._runtime.db, address)
        oldest = None if last is None else self._ratchets.oldest(address)
        return bool(oldest and last is not None and oldest.step <= last)

    def open_sealed(self, address: str) -> None:
        """Open some of those. Call this in a transaction."""
        if oldest := self._ratchets.oldest(address):
            ticket = self._rooms.ticket(address)
            for payments, is_heard in sealed_posts.take(self._runtime.db, address, oldest.step):
                try:
                    self._open(ticket, payments, sealed.join([p.note for p in payments]), is_heard)
                except BadData as error:
                    report_skipped(payments[0], error)
            self._runtime.notify(NEW_POSTS)

    def _allowed_to_post(self, ticket: Ticket) -> set[str]:
        if self._rooms.is_closed(ticket.address):
            return set()
        return {ticket.owner, *self._rooms.roster(ticket.address)}

    def _take(self, ticket: Ticket, payment: Payment, is_heard: bool) -> Kind | None:
        """Take in one note. If it completes a post, store that and return its kind."""
        if not (whole := assemble(self._runtime.db, ticket.address, payment)):
            return None
        return self._open(ticket, *whole, is_heard)

    def _open(
        self, ticket: Ticket, payments: list[Payment], body: bytes, is_heard: bool
    ) -> Kind | None:
        payment, is_secret = payments[-1], False
        if (step := step_of(body)) is not None:
            reached = self._ratchets.step_in(payment.receiver, payment.round)
            if reached is not None and step > reached:
                raise BadData("The post is under a step that the room has not reached")
            if not (ratchet := self._ratchets.at(payment.receiver, step)):
                joined = self._rooms.step_joined(payment.receiver, self._me)
                is_missed = ticket.owner == self._me or (joined is not None and step >= joined)
                sealed_posts.add(
                    self._runtime.db, payments, step, missed=is_missed, heard=is_heard and is_missed
                )
                return None
            ticket = ticket.with_ratchet(ratchet)
            is_secret = self._ratchets.is_forward_secret(payment.receiver, step)
        # A room that is joined by ticket, as a council's is, must verify with no chain.
        accepts = self._signers.accepts if self._rooms.is_invited(payment.receiver) else None
        frame, sender = ticket.unseal(payments, accepts), payment.sender
        payload = Payload.decode(frame.payload)
        post = StoredMessage.of(Opened(Mode.ROOM, payments, payload, frame, is_secret))
        if self._messages.is_repeat(post):
            return None
        if payload.kind is Kind.ROSTER and sender == ticket.owner and step is None:
            self._take_roster(ticket, Roster.decode(payload.body), payment.round)
        elif payload.kind not in (*USER_KINDS, Kind.ENTRY):
            return None
        is_news = is_heard and payload.kind in USER_KINDS
        self.add(post, State.DEFERRED if is_news else State.DONE)
        return payload.kind

    def add(self, post: StoredMessage, state: State, *, by_bot: bool = False) -> bool:
        """Store a post, as `MessageTable.add` does. It can answer only a known post in its room.

        Ids are public and members may be strangers, so any of them could answer private mail,
        even before it has landed.
        """
        asked_at = post.reply_to and self._messages.receiver_of(post.reply_to)
        if post.reply_to and asked_at not in self._rooms.addresses(post.receiver):
            post = post._replace(reply_to=None)
        return self._messages.add(post, state, by_bot=by_bot)

    def may_be_heard(self, sender: str) -> bool:
        return not (
            sender == self._me
            or self._signers.was_rekeyed(sender)
            or self._contacts.is_blocked(sender)
        )

    def _take_roster(self, ticket: Ticket, roster: Roster, round_: int) -> None:
        move, address = roster.move, ticket.address
        self._ratchets.take_roster(address, roster, round_)
        members = move.members if move else roster.members
        self._rooms.set_roster(address, members, roster.step or 0, closing=bool(move))
        if move and ticket.owner == self._me:
            with suppress(BadData):  # a thief has moved the room, under an epoch of its own
                keys = self._epochs.keys(move.epoch)
                successor = make_ticket(self._me, keys, ticket.genesis_hash, move.nonce)
                tickets = [ticket.with_ratchet(None), successor]
                self._rooms.keep(tickets, invited=False, epoch=move.epoch)
