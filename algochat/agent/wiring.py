"""Builds the objects of a running agent, from the lowest layer up, and starts their loops.

Each constructor is given the objects that it uses, and only `Agent` is given them all. A lower
layer can call upward only to have the chain read, through `read_own`, `catch_up`, `_check_peer` and
`_read_bulletin`, and to have a contact follow what was read there, through `_move_contact`.
"""

from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from algochat.agent.account.account import Account
from algochat.agent.account.low_funds import LowFunds
from algochat.agent.classic.held import HeldEnvelopes
from algochat.agent.classic.hybrid_sealing import HybridSealer
from algochat.agent.classic.opening import ClassicOpener
from algochat.agent.classic.psk import PreSharedKeys
from algochat.agent.classic.sealing import ClassicSealer
from algochat.agent.classic.sessions import Sessions
from algochat.agent.core.clock import Clock
from algochat.agent.core.cursors import Absorb, Cursors
from algochat.agent.core.runtime import Runtime
from algochat.agent.discovery.announcer import Announcer
from algochat.agent.discovery.bulletins import Bulletins
from algochat.agent.discovery.cards import Cards
from algochat.agent.discovery.classic_keys import ClassicKeys
from algochat.agent.discovery.directory import Directory
from algochat.agent.discovery.evidence import Evidence
from algochat.agent.discovery.kem_keys import KemKeys
from algochat.agent.discovery.known_keys import KnownKeys
from algochat.agent.epochs.rotation import Rotation
from algochat.agent.epochs.table import Epochs
from algochat.agent.grants.approvals import Reviews
from algochat.agent.grants.audit import AuditLog
from algochat.agent.grants.authority import Authority
from algochat.agent.grants.checks import Checks
from algochat.agent.grants.policies import Policies, ProgramPolicy
from algochat.agent.grants.store import GrantStore
from algochat.agent.grants.trail import Trail
from algochat.agent.keys.handle import Keys
from algochat.agent.keys.upkeep import KeyUpkeep
from algochat.agent.memory.assets import Assets
from algochat.agent.memory.library import Libraries
from algochat.agent.memory.memory import Memory
from algochat.agent.memory.revisions import Revisions
from algochat.agent.memory.table import EntryTable
from algochat.agent.messages.homes import OtherHomes
from algochat.agent.messages.posts import Posts
from algochat.agent.messages.requests import MessageRequests
from algochat.agent.messages.table import MessageTable
from algochat.agent.messages.unread import Unread
from algochat.agent.outbox.budget import Budget, SpendingLimits
from algochat.agent.outbox.copies import adopt_copies
from algochat.agent.outbox.outbox import Outbox
from algochat.agent.outbox.table import OutboxTable
from algochat.agent.peers.contacts import Contacts
from algochat.agent.peers.own_signer import FindKey, OwnSigner
from algochat.agent.peers.signers import Signers
from algochat.agent.peers.successions import Successions
from algochat.agent.receiving.conversations import Conversations
from algochat.agent.receiving.filing import Filing, Reread
from algochat.agent.receiving.handlers import Handlers
from algochat.agent.receiving.history import History
from algochat.agent.receiving.inbox import Inbox
from algochat.agent.receiving.peer_checks import CheckSchedule, PeerChecker
from algochat.agent.receiving.quota import StrangerQuota
from algochat.agent.receiving.receiver import Receiver
from algochat.agent.receiving.rereading import Rereading
from algochat.agent.receiving.sorting import Sorter
from algochat.agent.receiving.trust import KeyTrust, Trust
from algochat.agent.receiving.upkeep import Upkeep
from algochat.agent.rooms.exposure import Exposure
from algochat.agent.rooms.hearing import Hearing
from algochat.agent.rooms.key_maker import KeyMaker
from algochat.agent.rooms.mailbox_counters import PostCounters
from algochat.agent.rooms.mailbox_opening import MailboxOpener
from algochat.agent.rooms.mailbox_posting import MailboxPoster
from algochat.agent.rooms.mailbox_reader import MailboxReader
from algochat.agent.rooms.mailbox_room import MailboxRoom
from algochat.agent.rooms.mailbox_table import MailboxTable
from algochat.agent.rooms.membership import Membership
from algochat.agent.rooms.opening import PostOpener
from algochat.agent.rooms.posting import Poster
from algochat.agent.rooms.ratchets import Ratchets
from algochat.agent.rooms.reader import RoomReader
from algochat.agent.rooms.room import Room
from algochat.agent.rooms.table import RoomTable
from algochat.agent.sending.channels import Channels
from algochat.agent.sending.replies import Replies
from algochat.agent.sending.sender import Sender
from algochat.agent.tasks.admission import Admission
from algochat.agent.tasks.billing import Billing
from algochat.agent.tasks.catalog import Catalog, Declared
from algochat.agent.tasks.client import TaskClient
from algochat.agent.tasks.endings import Endings
from algochat.agent.tasks.family import Family
from algochat.agent.tasks.handler import JobHandler
from algochat.agent.tasks.handles import JobParts
from algochat.agent.tasks.inquirer import Inquirer
from algochat.agent.tasks.job_mail import JobMail
from algochat.agent.tasks.offers import OfferPublisher
from algochat.agent.tasks.pull_queue import PullQueue
from algochat.agent.tasks.quota import RequestQuota
from algochat.agent.tasks.requester import Requester
from algochat.agent.tasks.responder import Responder
from algochat.agent.tasks.runner import Runner
from algochat.agent.tasks.server import TaskServer
from algochat.agent.tasks.steering import Steering
from algochat.agent.tasks.table import JobTable
from algochat.agent.tasks.task_checks import TaskChecks
from algochat.agent.tasks.task_list import TaskLister
from algochat.agent.tasks.waiter import Waiter
from algochat.agent.tasks.witness import Witness
from algochat.agent.tasks.worker import Worker
from algochat.chain.connection import Chain
from algochat.identity import Identity
from algochat.recovery import RecoveryPhrase
from algochat.store.database import Database


@dataclass
class Program:
    """What the program has told its agent. It outlasts a stop and a start."""

    limits: SpendingLimits
    max_replies: int
    poll_seconds: int | None = None
    recovery: RecoveryPhrase | None = None  # for the next entry only
    find_key: FindKey = lambda address: None
    declared: Declared = field(default_factory=Declared)
    policy: ProgramPolicy = field(init=False)

    def __post_init__(self) -> None:
        self.policy = ProgramPolicy(self.declared.tasks.keys())


@asynccontextmanager
async def open_services(
    identity: Identity, chain: Chain, directory: Path, program: Program
) -> AsyncIterator["Services"]:
    """Open the store and build everything on it. Nothing is read, sent or served unasked."""
    async with AsyncExitStack() as stack:
        db = await Database.open(directory, identity, chain.genesis.hash)
        stack.callback(db.close)
        runtime = Runtime(identity, chain, db, program.poll_seconds)
        services = Services(runtime, program)
        stack.callback(services.cursors.save)
        stack.push_async_callback(runtime.close)
        runtime.keep_running(runtime.watch_store)
        yield services


class Services:
    """All that does the work of one running agent."""

    def __init__(self, runtime: Runtime, program: Program) -> None:
        self.runtime = runtime
        db, identity = runtime.db, runtime.identity
        read_own, catch_up = self.read_own, self.catch_up
        self.cursors = cursors = Cursors(runtime)

        # peers
        self.contacts = contacts = Contacts(runtime)
        self.signers = signers = Signers(runtime, cursors, self._read_bulletin)
        successions = Successions(runtime, signers, self._move_contact)
        self.own_signer = OwnSigner(runtime, signers, program.find_key)

        # messages
        self.homes = homes = OtherHomes(runtime, cursors)
        self.messages = messages = MessageTable(runtime, homes)
        self.requests = requests = MessageRequests(runtime, contacts, messages)
        self.posts = posts = Posts(db, messages)

        # outbox
        self.budget = budget = Budget(runtime, program.limits)
        outbox_table = OutboxTable(runtime, budget)
        self.outbox = outbox = Outbox(runtime, cursors, budget, outbox_table, read_own)

        # discovery
        known_keys = KnownKeys(runtime, requests)
        self.bulletins = bulletins = Bulletins(runtime, cursors, signers, successions, known_keys)
        self.evidence = evidence = Evidence(runtime, contacts, signers, successions, bulletins)
        self.directory = Directory(runtime, cursors, bulletins)
        kem_keys = KemKeys(runtime, messages)
        self.classic_keys = keys = ClassicKeys(runtime, known_keys, bulletins, kem_keys)
        self.announcer = announcer = Announcer(runtime, contacts, bulletins, outbox, read_own)
        self.cards = cards = Cards(runtime, signers, bulletins, known_keys, keys, announcer, outbox)

        # epochs
        self.epochs = epochs = Epochs(runtime)
        self.rotation = rotation = Rotation(runtime, epochs, outbox, read_own)

        # classic
        held, sessions = HeldEnvelopes(runtime), Sessions(runtime)
        self.psk = psk = PreSharedKeys(runtime, messages, held)
        opener = ClassicOpener(runtime, contacts, known_keys, keys, announcer, psk, sessions, held)
        sealer = ClassicSealer(
            identity, keys, bulletins, announcer, psk, held, outbox, read_own, self._check_peer
        )
        hybrid = HybridSealer(
            runtime, messages, outbox, bulletins, keys, kem_keys, announcer, sessions
        )

        # sending
        self.channels = channels = Channels(runtime, cursors, bulletins, epochs)
        self.sender = sender = Sender(
            runtime, contacts, signers, cards, psk, sealer, hybrid, channels, rotation, outbox
        )
        self.replies = replies = Replies(
            runtime, messages, budget, outbox_table, sender, program.max_replies
        )

        # rooms
        self.room_table = rooms = RoomTable(runtime, epochs, Ratchets(runtime, cursors, epochs))
        mailboxes, counters = MailboxTable(runtime, contacts, rooms), PostCounters(db)
        hearing = Hearing(runtime, signers, posts, rooms, mailboxes)
        post_opener = PostOpener(runtime, contacts, signers, messages, epochs, rooms)
        mailbox_opener = MailboxOpener(runtime, cursors, rooms, mailboxes, counters, post_opener)
        mailbox_reader = MailboxReader(runtime, cursors, mailboxes, mailbox_opener)
        self.room_reader = reader = RoomReader(
            runtime,
            cursors,
            homes,
            posts,
            outbox_table,
            rooms,
            post_opener,
            mailboxes,
            mailbox_reader,
            hearing,
            read_own,
        )
        room_keys = KeyMaker(
            runtime, contacts, outbox, cards, epochs, rotation, channels, rooms, posts
        )
        exposure = Exposure(runtime, signers, cards, posts, rooms)
        self.membership = membership = Membership(
            runtime,
            cursors,
            contacts,
            signers,
            sender,
            replies,
            rooms,
            posts,
            reader,
            hearing,
            room_keys,
            exposure,
        )
        mailbox_poster = MailboxPoster(
            runtime, outbox_table, sender, mailboxes, counters, mailbox_opener, reader
        )
        poster = Poster(
            runtime,
            signers,
            outbox_table,
            sender,
            replies,
            rooms,
            reader,
            membership,
            mailbox_poster,
        )

        def room(origin: str) -> Room:
            parts = (runtime, posts, rooms, reader, membership, poster, origin)
            return MailboxRoom(*parts, mailboxes) if mailboxes.address(origin) else Room(*parts)

        self.room = cache(room)

        # memory
        self.entries = entries = EntryTable(db, identity)
        revisions = Revisions(db)
        self.assets = assets = Assets(runtime, outbox, entries, revisions, read_own)
        libraries = Libraries(runtime, posts, rooms, reader, poster, entries, revisions)
        self.memory = Memory(runtime, contacts, entries, assets, libraries, catch_up)

        # account
        self._low_funds = low = LowFunds(runtime, budget, outbox.funds)
        self.account = Account(
            runtime, contacts, signers, budget, outbox_table, outbox, replies, low
        )

        # grants
        clock = Clock(runtime.chain)
        self.authority = authority = Authority(runtime, contacts, signers, bulletins, clock)
        self.grants = grants = GrantStore(runtime, contacts, signers, authority)
        self.policies = policies = Policies(db, contacts.resolve, program.policy)
        self.audit = audit = AuditLog(runtime)
        self.reviews = reviews = Reviews(runtime, signers, cards, sender, authority, audit)
        self.checks = checks = Checks(runtime, authority, policies, reviews, audit)

        # tasks
        catalog, jobs = Catalog(db, program.declared), JobTable(runtime)
        budget.kept_back = jobs.children.cancel_fees
        self.offers = OfferPublisher(runtime, cards, catalog, program.declared)
        self.request_quota = quota = RequestQuota(runtime, messages)
        self.job_mail = JobMail(
            runtime, contacts, messages, authority, grants, reviews, jobs, quota
        )
        self.worker = worker = Worker(
            runtime, homes, messages, clock, reviews, catalog, jobs, quota
        )
        self.family = family = Family(runtime, jobs, worker)
        waiter = Waiter(runtime, messages, outbox_table, clock, jobs)
        requester = Requester(
            runtime, messages, outbox_table, sender, replies, clock, grants, family, cards, waiter
        )
        self.client = TaskClient(
            runtime,
            contacts,
            cards,
            budget,
            authority,
            grants,
            jobs,
            self.job_mail,
            requester,
            waiter,
            catch_up,
        )
        self._steering = Steering(runtime, cards, budget, outbox_table, sender, jobs, read_own)
        trail = Trail(runtime, contacts, signers, messages)
        inquirer = Inquirer(runtime, contacts, signers, cards, grants, trail, requester, catch_up)
        self.job_parts = partial(
            JobParts, runtime, messages, jobs, waiter, self._steering, inquirer, catch_up
        )
        billing = Billing(runtime, budget, outbox, jobs)
        task_checks = TaskChecks(contacts, authority, checks, catalog)
        self.runner = runner = Runner(runtime, grants, checks, audit, task_checks, family)
        self.pulls = pulls = PullQueue(runtime, grants, checks, runner, worker, family)
        lister = TaskLister(contacts, authority, catalog, billing)
        admission = Admission(
            psk, clock, checks, task_checks, jobs, self.job_mail, billing, runner, pulls
        )
        endings = Endings(authority, checks, reviews, catalog, jobs, billing, runner)
        responder = Responder(
            runtime, messages, budget, outbox_table, sender, audit, catalog, billing, worker
        )
        handler = JobHandler(
            runtime,
            authority,
            checks,
            reviews,
            catalog,
            jobs,
            lister,
            Witness(runtime, contacts, budget, authority, trail, billing),
            admission,
            endings,
            responder,
            catch_up,
        )
        self.server = TaskServer(runtime, reviews, worker, pulls, handler, responder)

        # receiving
        new_quota = partial(StrangerQuota, db, contacts, messages, channels, sessions, rooms)
        new_sorter = partial(
            Sorter,
            db.owner,
            contacts,
            signers,
            messages,
            requests,
            known_keys,
            psk,
            held,
            rooms,
            mailboxes,
        )

        def new_filing(unchecked: Collection[str] = (), reread: Reread | None = None) -> Filing:
            quota = new_quota(unchecked)
            sorter = new_sorter(quota, is_rereading=bool(reread))
            return Filing(
                db,
                contacts,
                signers,
                messages,
                opener,
                sessions,
                epochs,
                channels,
                rooms,
                quota,
                sorter,
                reread,
            )

        # Another home shows by what the budget has no record of, so `homes` must look first.
        on_sent: list[Absorb] = [
            epochs.observe,
            partial(homes.observe, recorded=budget.recorded),
            partial(adopt_copies, outbox_table, budget, runtime.signing_keys),
            budget.observe,
            assets.absorb,
        ]
        self.receiver = Receiver(
            runtime,
            cursors,
            contacts,
            signers,
            homes,
            outbox_table,
            opener,
            self.job_mail,
            new_filing,
            on_sent=on_sent,
            on_any=[announcer.observe, low.observe],
            before=[self.own_signer.observe, evidence.take_hints],
        )
        self._checker = PeerChecker(
            runtime,
            cursors,
            contacts,
            signers,
            requests,
            known_keys,
            keys,
            held,
            hearing,
            new_filing,
        )
        self.peer_checks = schedule = CheckSchedule(runtime, held, self._checker)
        rereading = Rereading(runtime, cursors, contacts, signers, opener, new_filing)
        self._upkeep = Upkeep(
            runtime,
            cursors,
            signers,
            homes,
            outbox.prices,
            reader,
            hearing,
            self.receiver,
            rereading,
            schedule,
            new_filing,
        )
        self.key_trust = KeyTrust(db, requests, keys, psk, held, rooms, mailboxes)
        self.trust = Trust(
            db,
            contacts,
            requests,
            known_keys,
            held,
            channels,
            hearing,
            self.job_mail,
            self.key_trust,
            new_quota,
        )
        self.history = History(db, messages, outbox_table, replies, poster)
        self.conversations = Conversations(db, contacts, outbox_table, rooms, self.history)
        unread = Unread(runtime)
        self.inbox = Inbox(runtime, homes, unread, self.history, replies, outbox, schedule)
        self.handlers = Handlers(
            runtime, homes, unread, outbox, replies, rooms, self.history, self.inbox
        )

        # keys
        self.key_upkeep = KeyUpkeep(
            runtime, cursors, bulletins, epochs, rotation, channels, sender, rooms, catch_up
        )
        self.keys = partial(Keys, runtime, epochs, rotation, channels, self.key_upkeep, evidence)

    @property
    def busy(self) -> bool:
        """Whether anything is left to do that needs neither a person nor the program."""
        parts = (self.sender, self.outbox, self.handlers, self.job_mail, self.server, self.offers)
        return any(part.busy for part in (*parts, self._steering))

    async def read_own(self, through: int | None) -> None:
        await self.receiver.read(through)

    async def catch_up(self) -> None:
        through = await self.homes.end_of_chain()
        await self.assets.read_missed(through)
        await self._upkeep.catch_up(through)

    def start_filing(self) -> None:
        """Start the loops that bound what strangers store, which a long first read needs."""
        self.runtime.keep_running(self.job_mail.follow)
        self.runtime.keep_running(self.request_quota.keep_trimmed)

    def start_reading(self) -> None:
        """Start the loops that follow the chain. They spend nothing, and take no mail or task."""
        self.runtime.follow(self.outbox.trailing.keep_up, lambda: [self.runtime.address])
        for loop in (
            self._upkeep.keep_up,
            self._upkeep.watch_node,
            self.peer_checks.watch,
            self.room_reader.accept_invitations,
        ):
            self.runtime.keep_running(loop)

    def start(self, *, announce: bool) -> None:
        """Start all the other loops. `announce` keeps the keys where other clients look."""
        self.start_reading()
        self.policies.save()
        self.runtime.spawn(self.server.serve())
        for loop in (
            self.worker.watch_others,
            self.worker.watch_deadlines,
            self._steering.cancel_orphans,
            self.offers.keep_current,
            self.offers.let_tasks_lapse,
            self.entries.keep_swept,
            self._low_funds.watch,
            self.key_upkeep.keep_up,
            self.homes.keep_publishing,
            self.handlers.watch_lock,
        ):
            self.runtime.keep_running(loop)
        if announce:  # as a service does, and a passing command does not
            self.budget.note_total()
            self.runtime.keep_running(self.announcer.keep)

    async def _read_bulletin(self, address: str, through: int) -> None:
        await self.bulletins.read(address, through)

    def _move_contact(self, old: str, new: str) -> None:
        self.trust.move(old, new)

    async def _check_peer(self, address: str) -> None:
        await self._checker.check(address)
