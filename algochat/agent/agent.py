"""The public `Agent` class. Its methods check their input and call one of the layers."""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, MutableMapping
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, Literal, Self, TypeVar, Unpack

from algochat.address import parse_address
from algochat.agent import settings
from algochat.agent.account.account import Account
from algochat.agent.backup import Backups, Place
from algochat.agent.core.event_log import EventStream
from algochat.agent.core.runtime import ANY_CHANGE
from algochat.agent.discovery.classic_keys import PeerKey
from algochat.agent.discovery.directory import Found
from algochat.agent.grants.action import LOCAL_PREFIX, Action
from algochat.agent.grants.approvals import Reviews
from algochat.agent.grants.policies import HomePolicy
from algochat.agent.grants.store import GrantStore
from algochat.agent.keys.handle import Keys
from algochat.agent.memory.memory import Memory
from algochat.agent.messages.homes import HANDOVER
from algochat.agent.messages.message import Message, Receipt
from algochat.agent.messages.pruning import Pruned, prune
from algochat.agent.outbox.allowance import Allowance
from algochat.agent.outbox.budget import Spending, SpendingLimits
from algochat.agent.own_key import OwnKey
from algochat.agent.peers.lineage import Lineage
from algochat.agent.receiving.conversations import Conversations
from algochat.agent.receiving.handlers import CONCURRENCY, Handler, check_concurrency
from algochat.agent.rooms import sealed_posts
from algochat.agent.rooms.room import Room
from algochat.agent.rooms.table import INVITED_ADDRESSES
from algochat.agent.sending.sender import Options
from algochat.agent.tasks import deputy
from algochat.agent.tasks.answers import result_of, typed_result
from algochat.agent.tasks.call import PulledCall
from algochat.agent.tasks.catalog import TASKS_CHANGED
from algochat.agent.tasks.declaration import TaskOptions, check_name
from algochat.agent.tasks.deputy import NAME_A_GRANT
from algochat.agent.tasks.function import Described, Function, make_task
from algochat.agent.tasks.handles import Job, JobParts, Jobs
from algochat.agent.tasks.outgoing import Arguments, OnSent, OutgoingRequest, encode_arguments
from algochat.agent.wiring import Program, Services, open_services
from algochat.chain.connection import connect
from algochat.chain.dispenser import top_up
from algochat.chain.network import NetworkLike, is_free, is_local
from algochat.delegation.approval import Approval, Review
from algochat.delegation.audit import Decision
from algochat.delegation.check import revoked_link
from algochat.delegation.grant import Grant, refuse_short_id
from algochat.delegation.issue import Limits
from algochat.delegation.policy import Policy, Rule
from algochat.delegation.revocation import Revocation
from algochat.delegation.scope import parse_scopes
from algochat.errors import AlgoChatError, BadInput, NoKey, StoreUnavailable, stopped
from algochat.events import Event
from algochat.identity import Identity
from algochat.recovery import RecoveryPhrase
from algochat.store.keystore import Keystore, is_name, parse_name
from algochat.store.notebook import Notebook
from algochat.time_limit import TimeLimit
from algochat.units import check_limit, parse_amount, parse_duration
from algochat.wire import announcement, psk
from algochat.wire.card import Card, parse_description, parse_skills
from algochat.wire.payload import Kind, Payload, Sendable
from algochat.wire.places import bulletin
from algochat.wire.psk import PskLink
from algochat.wire.request import LIST_TASKS, Notice, TaskInfo
from algochat.wire.room import Ticket
from algochat.wire.search import Query

H = TypeVar("H", bound=Handler)
F = TypeVar("F", bound=Function)


class Agent:
    """An identity that sends, receives, grants and serves tasks while it is in `async with`.

    Entering catches up on mail, takes money from the dispenser on a localnet, and with `publish`
    posts the agent's card if it is new or has changed. Without `skills` or `description`, what is
    published stays. `poll`, such as "30s", makes an idle agent look for mail less often than once
    a block. With `create=False`, a name that has no key raises BadInput, and none is made. With
    `recovery`, a protected identity is restored; with no other key, it is the phrase's own. What
    else is left out comes from ALGOCHAT_* variables.
    """

    def __init__(
        self,
        name: str,
        *,
        network: str | NetworkLike | None = None,
        identity: Identity | None = None,
        home: str | os.PathLike[str] | None = None,
        skills: Iterable[str] = (),
        description: str | None = None,
        budget: str | None = None,
        contact_budget: str | None = None,
        max_replies: int = 50,
        publish: bool = True,
        poll: str | timedelta | None = None,
        create: bool = True,
        recovery: RecoveryPhrase | None = None,
    ) -> None:
        self.name = parse_name(name)
        self._network = network
        self._home = home
        keystore = Keystore(settings.find_home(home))
        self._key = OwnKey(self.name, keystore, identity, recovery, create=create)
        self._skills = parse_skills(skills) or None
        self._description = None if description is None else parse_description(description)
        limits = SpendingLimits.of(
            _amount(budget, "BUDGET"), _amount(contact_budget, "CONTACT_BUDGET")
        )
        self._program = Program(limits, max_replies, settings.poll_seconds(poll), recovery)
        self._publish = publish
        self._handler: Handler | None = None
        self._own_code = deputy.OwnCode()
        self._running: Services | None = None
        self._on_entry: list[Callable[[Services], object]] = []
        self._stack = AsyncExitStack()

    @property
    def identity(self) -> Identity:
        return self._key.identity

    def __repr__(self) -> str:
        return f"<Agent {self.name}>"

    def derive(self, name: str, label: str | None = None, *, publish: bool = False) -> "Agent":
        """An agent whose key comes from this one's, with the same network, home and limits."""
        identity = self.identity.derive(label or name)
        agent = Agent(
            name, network=self._network, identity=identity, home=self._home, publish=publish
        )
        own = self._program
        agent._program = Program(own.limits, own.max_replies, own.poll_seconds)
        return agent

    async def __aenter__(self) -> Self:
        self._own_code.mark()
        async with AsyncExitStack() as stack:
            services = await self._open(stack)
            program, upkeep = self._program, services.key_upkeep
            await services.own_signer.refresh()
            await upkeep.before_reading(program.recovery)
            services.start_filing()
            await services.catch_up()
            await top_up(services.runtime.chain, self.address)
            await services.outbox.resume()
            await upkeep.after_reading()
            program.recovery = None
            self._key.note_protection(services.epochs.protection)
            if self._publish:
                await services.rotation.keep_current()  # so that no peer writes to the seed
                await services.offers.publish(
                    self.name, self._description, self._skills, rename=False
                )
                services.offers.card_name = self.name
            services.start(announce=self._publish)
            self._running, self._stack = services, stack.pop_all()
        return self

    @asynccontextmanager
    async def offline(self, genesis_hash: bytes | None = None) -> AsyncIterator[Self]:
        """Open the store and do nothing unasked: no catching up, funding, sending or serving.

        The node is asked which network it serves. To read a store with no node, give its hash.
        """
        async with AsyncExitStack() as stack:
            self._running = await self._open(stack, genesis_hash)
            stack.callback(setattr, self, "_running", None)
            yield self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self._stack.aclose()
        finally:
            self._running = None

    async def run(self, *, concurrency: int = CONCURRENCY) -> None:
        """Handle messages and serve tasks until cancelled. Enters if need be.

        Up to `concurrency` senders and rooms are handled at once, and each one's mail in order.
        """
        check_concurrency(concurrency)
        async with AsyncExitStack() as stack:
            if not self._running:
                await stack.enter_async_context(self)
            if self._handler:
                await self._services.handlers.serve(self._handler, concurrency)
            await self._services.runtime.until(
                self._services.homes.refuse_if_stood_down, on=[HANDOVER]
            )

    async def idle(self) -> None:
        """Catch up, and wait until no handler, task or send is at work."""
        services = self._services
        await services.catch_up()
        await services.runtime.until(lambda: not services.busy or None, on=[ANY_CHANGE])

    def events(self, *, after: int | None = None) -> AsyncIterator[Event]:
        """Each event from now on, or from `after` that number, whichever process caused it.

        If the agent is not running, they begin at its next entry, before it has caught up.
        """
        stream = EventStream(after)
        self._now_or_on_entry(lambda services: stream.begin(services.runtime))
        return stream

    def troubles(self) -> list[AlgoChatError]:
        """The faults that may be holding up mail just now, such as a node that is down."""
        return self._services.runtime.troubles

    def notebook(self, name: str) -> MutableMapping[str, bytes]:
        """Sealed, durable storage for a program built on this agent. No model reads it."""
        return Notebook(self._services.runtime.db, name)

    # Cards and the directory

    async def publish(
        self, *, skills: Iterable[str] | None = None, description: str | None = None
    ) -> Receipt | None:
        """Change the card, if this changes it. `skills=[]` takes the agent out of the directory."""
        await self._services.rotation.keep_current()  # as on entering
        return await self._services.offers.publish(
            self.name,
            None if description is None else parse_description(description),
            None if skills is None else parse_skills(skills),
            rename=True,
        )

    async def find(
        self,
        words: str | None = None,
        *,
        skill: str | None = None,
        name: str | None = None,
        limit: int = 50,
    ) -> list[Found]:
        """Other listed agents whose signed cards match all that is given, the newest first.

        Each of `words` must begin a word of the name, the skills or the description.
        """
        if limit < 1:
            raise BadInput("bad_limit", "A limit is 1 or more", "Leave it out to get up to 50")
        cards = await self._services.directory.find(Query.of(words, skill, name), limit)
        return list(map(self._found, cards))

    async def card(self, who: str) -> Found | None:
        """The newest card of an address or a contact, or None if it has published none."""
        card = await self._services.cards.card(self._services.contacts.resolve(who))
        return self._found(card) if card else None

    # Contacts

    def trust(self, address: str, name: str | None = None) -> None:
        """Make a contact. Its messages and invitations are heard, those already waiting too.

        Those come once its account has been checked for a rekeying, which `requests` does
        beforehand and `receive` waits for. This never undoes a block.
        """
        contact = parse_address(address), _optional_name(name)
        self._now_or_on_entry(lambda services: services.trust.add(*contact))

    def accept(self, address: str, name: str | None = None) -> None:
        """`trust` an address, but only if a request of its own is waiting.

        This also delivers what it has sent so far without its pre-shared key.
        """
        self._services.trust.accept(parse_address(address), _optional_name(name))

    def contacts(self) -> dict[str, str | None]:
        """Each contact's address, and its name here if it has one."""
        return self._services.contacts.all()

    def resolve(self, who: str) -> str:
        """The address that an address or a contact's name stands for. Raises BadInput."""
        return self._services.contacts.resolve(who)

    def rename_contact(self, who: str, name: str) -> None:
        name = parse_name(name)
        self._change(who, lambda services, address: services.trust.rename(address, name))

    def remove_contact(self, who: str) -> None:
        """Make it a stranger again. Its history, a block and a pre-shared key all stay."""
        self._change(who, lambda services, address: services.contacts.remove(address))

    def block(self, who: str) -> None:
        """Stop its jobs, drop its requests and all that it sends, and refuse to write to it."""
        self._change(who, lambda services, address: services.trust.block(address))

    def unblock(self, who: str) -> None:
        self._change(who, lambda services, address: services.contacts.unblock(address))

    def blocked(self) -> dict[str, str | None]:
        """Each blocked address, and its name here if it has one."""
        return self._services.contacts.blocked()

    # Forward secrecy, classic keys and pre-shared keys

    @property
    def keys(self) -> Keys:
        """Protects the identity with a recovery phrase, and rotates its keys."""
        services = self._services

        async def on_protected() -> None:
            self._key.note_protection(services.epochs.protection)
            if self._publish:
                await services.offers.publish(self.name, None, None, rename=False)

        return services.keys(on_protected)

    @property
    def fingerprint(self) -> str:
        """This agent's key, as every AlgoChat client shows it."""
        return announcement.fingerprint(self.identity.classic_key)

    async def peer_key(self, who: str) -> PeerKey:
        """The key that is used for an address or a contact. Raises NoKey if it has none."""
        services = self._services
        address = services.contacts.resolve(who)
        pre_shared = address in services.psk
        return await services.classic_keys.describe(address, pre_shared=pre_shared)

    def accept_key(self, who: str, fingerprint: str) -> None:
        """Use the key with this fingerprint, which its owner has confirmed some other way."""
        self._services.key_trust.accept_key(self._services.contacts.resolve(who), fingerprint)

    def held(self) -> dict[str, int]:
        """How many messages from each address wait for a key, or came without the shared one."""
        return self._services.key_trust.waiting()

    def create_psk(self, who: str, *, replace: bool = False) -> PskLink:
        """Make a contact, and a key that all mail to it needs from now on. Hand it the link.

        If they share a key already, this gives its link, unless that is to be replaced.
        A key that was replaced still opens mail.
        """
        address = self._services.contacts.resolve(who)
        old = None if replace else self._services.psk.get(address)
        key = old.key if old else secrets.token_bytes(psk.KEY_BYTES)
        link = PskLink(self.address, key, self.name)
        self.add_psk(link, peer=address)
        return link

    def add_psk(self, link: str | PskLink, *, peer: str | None = None) -> None:
        """Make a contact of a link's issuer, and use its key for all mail to it from now on.

        For a link that this agent issued, name the other side as `peer`. Adding the same key
        again changes nothing.
        """
        parsed = link if isinstance(link, PskLink) else PskLink.parse(link)
        if parsed.address == self.address and peer is None:
            message = "This agent issued the link, which does not say for whom"
            raise BadInput("bad_link", message, "Name the other side as `peer`")

        def share(services: Services, address: str) -> None:
            if address == self.address or parsed.address not in (address, self.address):
                message = f"A link issued by {parsed.address} is not for mail with {address}"
                raise BadInput("bad_link", message, "Check the link and the peer")
            services.key_trust.share(address, parsed.key)
            services.trust.add(address, None)

        self._change(peer or parsed.address, share)

    def remove_psk(self, who: str) -> None:
        """Forget the pre-shared keys, and go back to writing without one."""
        self._change(who, lambda services, address: services.key_trust.share(address, None))

    def pre_shared(self) -> list[str]:
        """The addresses with which a key is shared."""
        return self._services.psk.addresses()

    def _change(self, who: str, change: Callable[[Services, str], None]) -> None:
        """Change a peer now or on entry. An address is checked now, and a name only then."""
        who = who if isinstance(who, str) and is_name(who) else parse_address(who)
        self._now_or_on_entry(lambda services: change(services, services.contacts.resolve(who)))

    def _found(self, card: Card) -> Found:
        contacts = self._services.contacts
        name = contacts.name_of(card.address)
        return Found(**dict(card), is_contact=card.address in contacts, contact_name=name)

    # Messages

    async def send(
        self,
        to: str,
        content: Sendable,
        *,
        reply_to: str | None = None,
        pay: str | None = None,
        classic: bool = False,
        compress: bool = False,
        timeout: float | None = None,
        on_behalf_of: str | None = None,
    ) -> Receipt:
        """Send text, bytes or JSON to an address or a contact, and wait until it is confirmed.

        `reply_to` is a message's `txid`, and `pay` an amount with its unit, such as "0.5 ALGO".
        `compress` lowers the fee of long content. The fee is public, so never use it where a
        secret is mixed with text that others choose. `on_behalf_of` a peer, the fee counts against
        that peer's `contact_budget`. Raises NoKey, SendFailed or NodeUnavailable.
        """
        services = self._services
        address, amount = services.contacts.resolve(to), 0 if pay is None else parse_amount(pay)
        reply_to = None if reply_to is None else services.history.whole_id(reply_to)
        sponsor = None if on_behalf_of is None else services.contacts.resolve(on_behalf_of)
        options = Options(compress, classic, timeout=timeout, amount=amount, sponsor=sponsor)
        try:
            return await services.replies.send(address, content, reply_to, options)
        except NoKey as error:  # a name follows its contact, which may just have moved
            if error.code != "moved" or (new := services.contacts.resolve(to)) == address:
                raise
        return await services.replies.send(new, content, reply_to, options)

    async def price(
        self,
        content: Sendable,
        to: str | None = None,
        *,
        classic: bool = False,
        compress: bool = False,
    ) -> int:
        """The fees in microALGO of sending this now. Without `to`, in a room or an open channel."""
        services = self._services
        address = None if to is None else services.contacts.resolve(to)
        if classic and not address:
            raise BadInput("usage", "A classic price needs a receiver", "Say whom it is for")
        return await services.sender.price(address, Payload.of(content), Options(compress, classic))

    async def afford(self, microalgos: int, *, answering: str | None = None) -> None:
        """Raises SendFailed unless the budget and the account both have this much left.

        With `answering`, so must the `contact_budget` of that address or contact.
        """
        if answering is None:
            await self._services.outbox.afford(microalgos)
        else:
            await self._services.outbox.afford_answer(microalgos, self.resolve(answering))

    async def receive(
        self,
        timeout: float | None = None,
        *,
        sender: str | None = None,
        reply_to: str | None = None,
        room: Room | None = None,
    ) -> Message:
        """Take the next message that is heard, or the next such one. Raises TimeoutError."""
        services = self._services
        return await services.inbox.receive(
            timeout,
            None if sender is None else services.contacts.resolve(sender),
            None if reply_to is None else services.history.whole_id(reply_to),
            lambda: () if room is None else services.room_table.addresses(room.id) or [room.id],
        )

    async def messages(self) -> AsyncIterator[Message]:
        """`receive`, for ever."""
        while True:
            yield await self.receive()

    def listen(self) -> AsyncIterator[Message]:
        """The messages that are waiting, then each one that is heard. This consumes nothing."""
        return self._services.inbox.listen()

    def unread(self, *, limit: int | None = None) -> AbstractContextManager[list[Message]]:
        """What is waiting, or the oldest `limit`, for a `with` block. If it raises, they stay."""
        check_limit(limit)
        return self._services.inbox.unread(limit)

    def on_message(self, handler: H) -> H:
        """Set the coroutine function that `run` calls with each message."""
        self._handler = handler
        return handler

    async def history(self, peer: str | None = None, *, limit: int | None = None) -> list[Message]:
        """Catch up, and list what was sent and received, oldest first. This consumes nothing.

        With `peer` it is the private exchange with that agent, and with `limit` only the newest.
        """
        services = self._services
        address = None if peer is None else services.contacts.resolve(peer)
        check_limit(limit)
        await services.catch_up()
        return services.history.all(address, limit)

    @property
    def conversations(self) -> Conversations:
        """The stored mail by peer and by room, a page at a time. No node is asked."""
        return self._services.conversations

    async def prune(self, older_than: str | timedelta, *, dry_run: bool = False) -> Pruned:
        """Remove mail that is older than a span such as "90d" from this home, and free its space.

        What is unread, unsent or still needed stays. With `dry_run`, this only counts.
        """
        runtime = self._services.runtime
        sealed = partial(sealed_posts.prune, runtime.db)
        return await prune(runtime, INVITED_ADDRESSES, older_than, sealed, dry_run=dry_run)

    async def requests(self) -> list[Message]:
        """Catch up, and list strangers' messages, which wait until their sender is trusted."""
        await self._services.catch_up()
        await self._services.peer_checks.strangers()
        return list(map(self._services.history.to_message, self._services.requests.all()))

    def strangers(self, *, limit: int = 100) -> list[str]:
        """Who sent the newest `limit` of the `requests`, newest first. No node is asked."""
        check_limit(limit)
        return self._services.requests.newest_strangers(limit)

    def replies_left(self, message: Message) -> int:
        """How many more times `max_replies` lets this agent reply in the message's thread."""
        return self._services.replies.left(message)

    def on_behalf_of(self, who: str) -> AbstractContextManager[None]:
        """Count what a `with` block sends against this contact's or root's `contact_budget`."""
        return self._services.replies.answering(self._services.contacts.resolve(who))

    def message(self, txid: str) -> Message:
        """One message of the history, by its id or the start of it. Raises BadInput."""
        return self._services.history.one(txid)

    @property
    def budget_microalgos(self) -> int | None:
        return self._services.budget.limits.total

    @property
    def real_money(self) -> bool:
        """Whether the network is neither a localnet nor TestNet, going by its genesis."""
        return not is_free(self._services.budget.genesis)

    @property
    def address(self) -> str:
        return self.identity.address

    @property
    def account(self) -> Account:
        """The agent's money: its balance, and payments to any address."""
        return self._services.account

    def spending(self, period: str | timedelta = "24h") -> Spending:
        """What has left the account lately, from any home or wallet."""
        return self._services.budget.spending(parse_duration(period))

    # Rooms

    async def create_room(self, members: Iterable[str], *, invite: bool = True) -> Room:
        """Make a room. Members who have this agent as a contact get its posts in their inbox.

        Without `invite`, nobody is told: hand them `room.ticket` for `join_room`.
        """
        membership = self._services.membership
        return self._services.room(
            await membership.create(membership.resolve(members), invite=invite)
        )

    async def join_room(self, ticket: Ticket) -> Room:
        """Read a room until `leave` or exit. Its posts come through the Room, not the inbox."""
        return self._services.room(await self._services.room_reader.join(ticket))

    async def rooms(self, *, catch_up: bool = True) -> list[Room]:
        """List the rooms that this agent is reading. Without `catch_up`, no node is asked."""
        if catch_up:
            await self._services.catch_up()
        return list(map(self._services.room, self._services.room_reader.joined()))

    async def room(self, id: str) -> Room:  # noqa: A002
        """One of `rooms`, by its id or the start of it. Raises BadInput."""
        start = id.strip().upper()
        found = [room for room in await self.rooms() if start and room.id.startswith(start)]
        if len(found) != 1:
            message = f"{len(found) or 'No'} rooms of this agent have an id that starts so"
            raise BadInput("no_room", message, "Give an id from `algochat room list`, or `rooms()`")
        return found[0]

    # Grants

    @property
    def genesis_hash(self) -> bytes:
        """The network's, which a grant that is made with no node must be told."""
        return self._services.runtime.genesis_hash

    def grant(
        self,
        holder: str,
        scopes: Iterable[str],
        *,
        parent: Grant | str | None = None,
        **limits: Unpack[Limits],
    ) -> Grant:
        """Sign a grant as a root, or pass on part of `parent`. Nothing is sent. Raises BadInput."""
        return self._grants.issue(holder, scopes, parent, limits)

    def narrow(
        self,
        holder: str,
        scopes: Iterable[str],
        *,
        parent: Grant | str | None = None,
        **limits: Unpack[Limits],
    ) -> Grant:
        """Pass on part of `parent`, or of a held grant that covers it. Never makes a root grant."""
        grants, wanted = self._grants, parse_scopes(scopes)
        if not parent and self.is_deputy:
            fix = NAME_A_GRANT.replace("grant=", "parent=")
            raise BadInput("no_grant", "No grant to narrow was named", fix)
        return grants.issue(holder, wanted, parent or grants.parent_for(wanted), limits)

    async def send_grant(self, grant: Grant | str, *, to: str | None = None) -> Receipt:
        """Send a grant to its holder, whose agent stores it, or show a held one `to` a receiver."""
        services = self._services
        grant = self._grants.find(grant)
        address = grant.holder if to is None else self.resolve(to)
        if grant.holder not in (address, self.address):
            message = "A grant is sent to its holder, or shown by its holder"
            raise BadInput("not_holder", message, "Leave out the other address")
        await services.cards.check_reads(address, grant)
        return await services.sender.send(
            address, Payload(Kind.NOTICE, Notice(grant=grant.encode()).encode())
        )

    def keep_grant(self, grant: Grant | str) -> Grant:
        """Store a grant that is made out to this agent, for `ask` and `narrow` to pick."""
        grant = self._grants.find(grant)
        self._services.grants.keep_own(grant)
        return grant

    def grants(self, *, covering: str | Iterable[str] | None = None) -> list[Grant]:
        """The stored grants that this agent holds and that are not known to have ended.

        The newest is first. One that a stranger sent is left out until the sender is a contact.
        """
        scopes = () if covering is None else parse_scopes(covering)
        return self._grants.usable(scopes)

    def grants_sent(self) -> list[Grant]:
        """Those that this agent issued and sent, and that are not known to have ended."""
        return self._grants.sent()

    async def find_grant(self, id: str) -> Grant:  # noqa: A002
        """Catch up, and find the stored grant whose id starts so. Raises BadInput."""
        await self._services.catch_up()
        return self._grants.find(id)

    async def is_revoked(self, grant: Grant | str) -> bool:
        """Whether the chain, as it is now, ends this grant or one that it was made from."""
        services = self._services
        grant = self._grants.find(grant)
        await services.authority.read_revocations(grant)
        return revoked_link(grant, services.authority.revocations(grant)) is not None

    async def revoke(self, grant: Grant | str | Revocation) -> Receipt:
        """End a grant and all that were made from it, or post a revocation signed elsewhere.

        No budget stands in the way of this.
        """
        services = self._services
        if isinstance(grant, Revocation):
            revocation = Revocation.decode(grant.encode(), self.genesis_hash)
        else:
            refuse_short_id(grant)
            revocation = Revocation.sign(self.identity, self._grants.find(grant))
        notes = [(bulletin(revocation.revoker), revocation.encode())]
        params = await services.outbox.prices.ask()
        receipt = await services.outbox.post(notes, params, budgeted=False)
        with suppress(StoreUnavailable):  # it is posted, and will be read from the chain
            services.bulletins.keep_revocation(*revocation[:2])
        return receipt

    # Asking others to run their tasks

    @property
    def is_deputy(self) -> bool:
        """Whether the code running here may be serving a call, and so gets no rights unasked."""
        return deputy.is_deputy(self.address, is_own_code=self._own_code.is_here)

    async def ask(
        self,
        to: str,
        task: str,
        arguments: Arguments | None = None,
        *,
        grant: Grant | str | None = None,
        timeout: float = 60,
        returns: Any = None,
        max_price: str | None = None,
        allowance: Allowance | str | None = None,
        on_behalf_of: str | None = None,
        pass_on: str | Iterable[str] = (),
        wait_for_approval: bool = True,
        start_within: float | None = None,
        detach: bool = False,
        on_sent: OnSent | None = None,
    ) -> Any:
        """`start` a job, and return its result as JSON, or as the type that it `returns`.

        `timeout` is for both, and the task must start within it unless `start_within` says
        otherwise. Raises Refused, TaskFailed, Timeout, or Pending while people are being asked.
        """
        outgoing, named = self._request(to, task, arguments, grant, timeout, on_behalf_of, detach)
        outgoing = outgoing.on_terms(max_price, allowance, pass_on, start_within, on_sent)
        outgoing = replace(outgoing, wait_for_approval=wait_for_approval)
        with self._awaiting_answer():
            return typed_result(await self._services.client.ask(outgoing, named), returns)

    async def start(
        self,
        to: str,
        task: str,
        arguments: Arguments | None = None,
        *,
        grant: Grant | str | None = None,
        timeout: float = 60,
        max_price: str | None = None,
        allowance: Allowance | str | None = None,
        on_behalf_of: str | None = None,
        pass_on: str | Iterable[str] = (),
        start_within: float = 3600,
        detach: bool = False,
        on_sent: OnSent | None = None,
    ) -> Job:
        """Ask for a task, and return its job once the request is confirmed, within `timeout`.

        With no `grant`, a held one is picked, unless the agent `is_deputy`. `on_behalf_of` a peer,
        only one that the peer gave is picked. A price is paid only within `max_price` or an
        `allowance`. `pass_on` gives the receiver these scopes of the grant, to ask others with.
        A job that a task starts is cancelled when that task ends, unless it is to `detach`.
        `on_sent` gets the job's id and the microalgos that it pays, once nothing can take it back.
        """
        outgoing, named = self._request(to, task, arguments, grant, timeout, on_behalf_of, detach)
        outgoing = outgoing.on_terms(max_price, allowance, pass_on, start_within, on_sent)
        with self._awaiting_answer():
            return Job(self._job_parts(), await self._services.client.start(outgoing, named))

    @property
    def jobs(self) -> Jobs:
        """The jobs that this agent has asked for, and those that it serves."""
        return Jobs(self._job_parts())

    async def wait(self, request: str, *, timeout: float = 60, returns: Any = None) -> Any:
        """Wait again for the answer to a request, from this process or an earlier one, as `ask`."""
        with self._awaiting_answer():
            return typed_result(await self._services.client.wait(request, timeout), returns)

    async def tasks(
        self,
        of: str,
        *,
        grant: Grant | str | None = None,
        timeout: float = 60,
        on_behalf_of: str | None = None,
    ) -> list[TaskInfo]:
        """An agent's tasks, with their scopes and schemas. A stranger sees only the public ones."""
        asking = self._request(of, LIST_TASKS, None, grant, timeout, on_behalf_of, detach=True)
        return await self._services.client.tasks(*asking)

    # Serving tasks, and checking callers

    def task(
        self,
        *,
        name: str | None = None,
        schema: dict[str, Any] | None = None,
        **options: Unpack[TaskOptions],
    ) -> Callable[[F], F]:
        """Declare a function with typed parameters, or with one pydantic model, as a task.

        With a JSON `schema` it takes one dict. It may also take a `Call`. If it is not async, it
        runs in a thread. It needs `scope`, unless it is opened to `contacts` or is `public`. Its
        docstring is not shown to callers: `description` is. Raises BadInput.
        """

        def declare(function: F) -> F:
            self.add_task(name or getattr(function, "__name__", ""), schema, function, **options)
            return function

        return declare

    def add_task(
        self,
        name: str,
        model: Described | None = None,
        function: Function | None = None,
        **options: Unpack[TaskOptions],
    ) -> None:
        """`task`, for one that is made at run time. With no function, see `next_task`.

        `model` is a pydantic model or a JSON Schema. Without it, the function's parameters count.
        """
        self._program.declared.add(make_task(name, model, function, options))
        if self._running:
            self._running.runtime.notify(TASKS_CHANGED)
            self._running.policies.save()

    def remove_task(self, name: str) -> None:
        """Stop offering a task now. One that a program only leaves out lapses after a day."""
        self._program.declared.remove(name)
        if self._running:
            self._running.runtime.notify(TASKS_CHANGED)

    def set_policy(
        self,
        rules: Iterable[Rule],
        *,
        default: Literal["proceed", "block"] = "proceed",
        label: str | None = None,
    ) -> None:
        """Replace the rules that apply after a grant has passed.

        The home keeps them for the tasks that this program declares, before or after this call.
        With no tasks, they bind the whole home, beside the home-wide policies with other labels.
        They also replace a policy with the same `label`, whatever its tasks. Raises BadInput.
        """
        if default not in ("proceed", "block"):
            message = 'What no rule is about can only "proceed" or "block"'
            raise BadInput("bad_policy", message, "Pass one of those as the default")
        policy = Policy(tuple(map(Rule.model_validate, rules)), default == "block")
        if self._running:
            self._running.policies.set(policy, label)
        else:
            self._program.policy.unsaved = policy, label

    def policy(self) -> Policy:
        """The rules of every policy that binds this process, with each approver as an address."""
        return self._services.policies.get()

    def policies(self) -> list[HomePolicy]:
        """Each policy that is in force in the home, with its tasks and its label."""
        return self._services.policies.in_force()

    def clear_policies(self, label: str | None = None) -> int:
        """Remove every worker's policy from the home, or the one with `label`. Returns how many."""
        return self._services.policies.clear(label)

    async def next_task(self, timeout: float | None = None) -> PulledCall:
        """Start the next request for a task that has no function. Raises Timeout.

        It has passed grant and policy just now. End it with its `finish` or `fail`.
        """
        return await self._services.pulls.next(timeout)

    async def drain(self) -> None:
        """Start no more tasks or handlers until the next entry, and wait for those at work.

        Requests that wait for people are taken up again then.
        """
        await asyncio.gather(self._services.server.drain(), self._services.handlers.drain())

    async def perform(
        self,
        task: str,
        arguments: Arguments | None = None,
        *,
        caller: str,
        grant: Grant | str | None = None,
    ) -> Any:
        """Run one of this agent's own tasks for `caller`, just as if they had asked for it.

        With no `grant`, one that they have shown is used. Raises Refused or TaskFailed.
        """
        local = self._local_action(caller, grant, task, arguments)
        return result_of(await self._services.runner.perform(local))

    async def authorize(
        self,
        caller: str,
        scopes: str | Iterable[str],
        *,
        grant: Grant | str | None = None,
        action: str = "action",
        arguments: Arguments | None = None,
    ) -> None:
        """Return only if `caller` may have this done. Raises Refused.

        As for a task, this waits for any review, counts a use and leaves a receipt. With no
        `grant`, one that the caller has shown is used.
        """
        local = self._local_action(caller, grant, action, arguments)
        local.scopes = parse_scopes(scopes)
        local.grant = local.grant or self._grants.shown_by(local.caller, local.scopes)
        await self._services.checks.authorize(local)

    async def check_grant(
        self,
        caller: str,
        grant: Grant | str | None,
        scopes: str | Iterable[str],
        *,
        root: str | None = None,
    ) -> None:
        """Raises Refused unless the grant allows this now, and policy does not block it.

        It counts nothing, asks nobody and leaves no receipt. With `root`, only that is trusted.
        """
        services, needed = self._services, parse_scopes(scopes)
        roots = None if root is None else {parse_address(root): None}
        shown = None if grant is None else self._grants.find(grant)
        await services.authority.check(self.resolve(caller), shown, needed, roots)
        services.policies.reviews(needed)

    def _local_action(
        self, caller: str, grant: Grant | str | None, task: str, arguments: Arguments | None
    ) -> Action:
        check_name(task)
        self._services.job_mail.file_notices()  # the caller may have shown a grant
        id_ = LOCAL_PREFIX + secrets.token_hex(16)
        shown = None if grant is None else self._grants.find(grant)
        return Action(id_, self.resolve(caller), task, encode_arguments(arguments), shown)

    # What a person decides and looks at

    def trust_root(self, address: str, scopes: Iterable[str] | None = None) -> None:
        """Let this address's grants count here, for everything or only within `scopes`."""
        root = parse_address(address), None if scopes is None else parse_scopes(scopes)
        self._now_or_on_entry(lambda services: services.contacts.trust_root(*root))

    def distrust_root(self, address: str) -> None:
        """End all of its grants here, and stop the work under them as a revocation would."""
        root = parse_address(address)
        self._now_or_on_entry(lambda services: services.contacts.distrust_root(root))

    def roots(self) -> dict[str, tuple[str, ...] | None]:
        """Each trusted root, and the scopes that it is limited to, if it is."""
        return self._services.contacts.roots()

    async def confirm_signer(self, address: str, signer: str) -> None:
        """Let `signer` write, grant, revoke and approve for a rekeyed account. Raises BadInput.

        Learn it from the account's owner: whoever steals a key can rekey its account too.
        """
        await self._services.evidence.confirm_signer(parse_address(address), parse_address(signer))

    def reinstate(self, address: str) -> None:
        """Confirm that an account which was rekeyed is safely back under its own key."""
        self._services.evidence.reinstate(parse_address(address))

    def signers(self) -> dict[str, str | None]:
        """Each account seen to be rekeyed, with its signer, or None if suspended."""
        return self._services.signers.all()

    async def reviews(self) -> list[Review]:
        """Catch up, and list the actions that wait for people, here or at other receivers."""
        await self._services.catch_up()
        return self._reviews.waiting()

    async def review(self, which: str) -> Review:
        """The review with this text form, or whose id starts so. Raises BadInput."""
        await self._services.catch_up()
        return self._reviews.find(which)

    async def approve(self, review: Review | str) -> None:
        """Sign a yes to this one action, and send it to its receiver."""
        await self._answer(review, approve=True)

    async def deny(self, review: Review | str) -> None:
        """Sign a no, which ends the review whatever others say."""
        await self._answer(review, approve=False)

    async def deliver(self, review: Review, approval: Approval) -> None:
        """Carry an answer that was signed elsewhere to the review's receiver."""
        await self._reviews.deliver(review, approval)

    def audit(self, limit: int | None = None) -> list[Decision]:
        """The receipts of this agent's decisions, or the last `limit` of them, oldest first."""
        return self._services.audit.latest(limit)

    def export_audit(self) -> Iterator[Decision]:
        """All receipts and one that closes them, for `verify_receipts`."""
        return self._services.audit.export()

    async def _answer(self, which: Review | str, *, approve: bool) -> None:
        review = await self.review(which) if isinstance(which, str) else which
        draft = review.draft(self.identity.signer.address, approve=approve)
        await self.deliver(review, draft.sign(self.identity))

    # Memory

    @property
    def memory(self) -> Memory:
        """What this agent remembers: in its store, on chain and in its rooms' libraries."""
        return self._services.memory

    # Backups

    @property
    def backups(self) -> Backups:
        """Saves this agent's home to one encrypted file, or makes the home from such a file."""
        place = Place(self.name, self._home, self._network, self._key.keystore, self._key.given)

        def enter_with(phrase: RecoveryPhrase) -> None:
            self._program.recovery = phrase

        return Backups(place, lambda: (self._services.runtime, self._services.epochs), enter_with)

    # Opening, and reaching what is open

    @property
    def _services(self) -> Services:
        if self._running is None:
            message = f"{self.name} is not running"
            raise stopped(message)
        return self._running

    @property
    def _grants(self) -> GrantStore:
        """The store of grants, after filing every notice that has come."""
        self._services.job_mail.file_notices()
        return self._services.grants

    @property
    def _reviews(self) -> Reviews:
        """The reviews, after filing every notice that has come."""
        self._services.job_mail.file_notices()
        return self._services.reviews

    def _now_or_on_entry(self, change: Callable[[Services], object]) -> None:
        if self._running:
            change(self._running)
        else:
            self._on_entry.append(change)

    async def _open(self, stack: AsyncExitStack, genesis_hash: bytes | None = None) -> Services:
        if self._running:
            message = f"{self.name} is already running"
            raise BadInput("already_running", message, "Enter it only once")
        self._key.check_exists()
        self._key.claim(stack)
        network = settings.find_network(self._network)
        chain = await stack.enter_async_context(connect(network, genesis_hash))
        if not (self._key.given or genesis_hash or is_local(chain.genesis)):
            settings.require_passphrase(self._key.keystore, self.name, chain.genesis.id)
        directory = settings.find_store(self._home, chain.network)
        if (phrase := self._program.recovery) and not genesis_hash:
            self._key.take_up(await Lineage.read(chain, phrase))
        self._program.find_key = partial(settings.key_of_home, self._key.keystore, self.address)
        opening = open_services(self.identity, chain, directory, self._program)
        services = await stack.enter_async_context(opening)
        while self._on_entry:  # once each, or a restart would undo a later change
            self._on_entry.pop(0)(services)
        return services

    def _request(
        self,
        to: str,
        task: str,
        arguments: Arguments | None,
        grant: Grant | str | None,
        timeout: float,
        on_behalf_of: str | None,
        detach: bool,
    ) -> tuple[OutgoingRequest, Grant | None]:
        named = None if grant is None else self._grants.find(grant)
        outgoing = OutgoingRequest(
            *(self.resolve(to), task, encode_arguments(arguments), TimeLimit(timeout)),
            deputy=self.is_deputy or on_behalf_of is not None,
            on_behalf_of=None if on_behalf_of is None else self.resolve(on_behalf_of),
            parent=None if detach else self._services.family.parent_for(named),
        )
        return outgoing, named

    def _job_parts(self) -> JobParts:
        return self._services.job_parts(lambda: self.is_deputy, self._awaiting_answer)

    def _awaiting_answer(self) -> AbstractContextManager[None]:
        """Follow blocks for the agent's own job. A deputy may be working for a stranger."""
        return self._services.runtime.chain.watcher.hurry(not self.is_deputy)


def _amount(given: str | None, variable: str) -> int | None:
    text = settings.variable(variable) if given is None else given
    try:
        return None if text is None else parse_amount(text)
    except BadInput as error:
        source = f"ALGOCHAT_{variable}" if given is None else variable.lower()
        raise BadInput(error.code, f"{source}: {error.message}", error.fix) from None


def _optional_name(name: str | None) -> str | None:
    return None if name is None else parse_name(name)
