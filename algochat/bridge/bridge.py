"""Checks, runs or sweeps the bridge that a file describes."""

import asyncio
import os
import re
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from algochat import Agent, AlgoChatError, BadInput, events, format_amount
from algochat.bridge.config import BridgeConfig
from algochat.bridge.household import Household, Roster, identity_of
from algochat.bridge.link import Link
from algochat.bridge.listener import Listener
from algochat.bridge.pace import log, patiently
from algochat.bridge.poster import Poster
from algochat.bridge.records import Book
from algochat.bridge.sending import Sender
from algochat.bridge.user import User
from algochat.cli import Context, read_config
from algochat.files import explained, make_private_directory
from algochat.notify.review_notice import ReviewNotice
from algochat.store.lock import Lock

_DAY_SECONDS = 24 * 3600
_SWEEP_BUDGET = "1000000 ALGO"  # What goes back to the bridge is not spent.
_START_MICROALGOS = 210_000  # that a user's first top-up takes, with its fee and room to spare


class Bridge:
    """Making it checks the file, with no node or key. Raises BadInput."""

    def __init__(self, file: Path, context: Context) -> None:
        self._file, self._context = file, context
        self._config = read_config(file, BridgeConfig)
        self._household = Household(self._config, file, context)
        self.token = os.environ.get(self._config.token_env, "").strip()

    async def check(self) -> None:
        """Try Discord and the node, make the keys, and say what is left to set up."""
        channel = await self._link().check()
        log.info("The bot can work in #%s", channel)
        config, household = self._config, self._household
        own = await household.own_agent()
        async with own.offline():
            household.store_keys(own)
            log.info("The bridge is %s, at %s", config.name, own.address)
            addresses = {name: identity_of(own, id_).address for name, id_ in config.users.items()}
            for name, id_ in config.users.items():
                log.info("%s acts as %s", name, household.names.get(id_) or addresses[name])
            if household.is_peer_at_home and household.names:
                log.info("They are agents of this home, so %s hears them.", config.agent)
            else:
                log.info("Add this to the agent's file, or run `algochat contact add` for each:")
                log.info("[contacts]")
                for name, address in addresses.items():
                    log.info('"%s" = "%s"', config.key_name(name), address)
            example = household.names.get(next(iter(config.users.values())))
            example = example or config.key_name(next(iter(config.users)))
            log.info('To let a button count, a [[policy]] says: approvers = ["%s"]', example)
            if not await own.card(household.peer):
                log.warning("%s has no card yet. Start it once before the bridge.", config.agent)
            spendable = (await own.account.balance()).spendable_microalgos
            if own.real_money:
                line = "The bridge has %s to spend. A first start pays the users about %s."
                needed = _START_MICROALGOS * len(addresses)
                log.info(line, format_amount(spendable), format_amount(needed))
            self._require_budget(own)
        log.info("%s is in order. Nothing was spent.", self._file)

    async def sweep(self) -> None:
        """Pay back to the bridge what every user's identity holds, those now removed too."""
        self._claim()
        own = await self._household.own_agent()
        async with own.offline():
            users = {*Roster(own).everyone(), *self._config.users.values()}
        for user in sorted(users):
            async with await self._household.user_agent(own, user, _SWEEP_BUDGET) as agent:
                paid = await agent.account.sweep(own.address)
            log.info("User %s gave back %s", user, format_amount(paid.microalgos if paid else 0))
        log.info("`algochat sweep ADDRESS --as %s` takes it from the bridge.", self._config.name)

    async def run(self) -> None:
        """Serve until cancelled. An outage of Discord or the node is waited out."""
        link = self._link()
        self._claim()
        channel = await patiently(link.check)
        own = await patiently(self._household.own_agent)
        await patiently(partial(self._prepare, own))
        await patiently(partial(self._context.start, own))
        ids = list(self._config.users.values())
        roster = Roster(own)
        roster.keep_only(ids)
        senders = {id_: await self._start_user(own, id_, roster) for id_ in ids}
        try:
            async with asyncio.TaskGroup() as group:
                self._serve(own, link, senders, roster, group.create_task)
                log.info("#%s is the front door of %s", channel, self._config.agent)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _prepare(self, own: Agent) -> None:
        async with own.offline():
            self._require_budget(own)
            self._household.store_keys(own)

    async def _start_user(self, own: Agent, user: int, roster: Roster) -> Sender:
        agent = await self._household.user_agent(own, user)
        await patiently(partial(self._context.resources.enter_async_context, agent))
        sender = Sender(agent, self._household.peer, own)
        roster.since(user, sender.unsent)  # before it is paid, so that a sweep will find it

        async def publish() -> None:  # so that agents can write first, and send reviews
            if not await agent.card(agent.address):
                await sender.fund()
                await agent.publish()

        await patiently(publish)
        return sender

    def _serve(
        self,
        own: Agent,
        link: Link,
        senders: Mapping[int, Sender],
        roster: Roster,
        spawn: Callable[[Coroutine[Any, Any, None]], object],
    ) -> None:
        poster, users = Poster(own, link, senders, spawn), {}
        for name, id_ in self._config.users.items():
            sender, known = senders[id_], self._household.known
            since = roster.since(id_, sender.unsent)
            users[id_] = user = User(id_, name, since, sender, poster, known, spawn)
            spawn(user.run())
            spawn(user.watch())
        listener = Listener(own, link, poster, users, self._config.messages_per_minute)
        handlers = (listener.connected, listener.hear, listener.edited)
        spawn(patiently(lambda: link.listen(*handlers, lambda p: users[p.user].press(p))))
        spawn(listener.run())
        spawn(patiently(partial(self._read_own_mail, own, users)))
        books = [book for user in users.values() for book in (user.origins, user.reviews.ended)]
        spawn(patiently(partial(_forget_daily, poster.posted, poster.last, listener.seen, *books)))

    async def _read_own_mail(self, own: Agent, users: Mapping[int, User]) -> None:
        """A review that the bridge itself is told of goes to the owner, and to those it asks."""
        config, stream = self._config, own.events()
        owner = config.owner or (next(iter(config.users)) if len(users) == 1 else None)
        while True:
            for address in self._household.known().keys() - {own.address, *own.contacts()}:
                own.trust(address)
            with own.unread() as messages:
                for message in messages:
                    if not (notice := ReviewNotice.read(message)):
                        continue
                    review = notice.review
                    told = [
                        user
                        for user in users.values()
                        if not review
                        or user.name == owner
                        or user.agent.address in review.approvers
                    ]
                    for user in told:
                        user.reviews.notice(notice, message.sender)
                        user.wake()
                    if not told:
                        log.warning("Review %s goes to nobody. Name an `owner`.", notice.id)
            try:
                async with asyncio.timeout(5):  # after which the home may have a new agent
                    if isinstance(event := await anext(stream), events.FundsLow):
                        left = format_amount(event.spendable_microalgos)
                        log.warning("The bridge has %s left. Fund %s.", left, own.address)
            except TimeoutError:
                pass
            except AlgoChatError as error:
                if error.code != "events_missed":
                    raise

    def _link(self) -> Link:
        config = self._config
        if not re.fullmatch(r"[\w.-]+", self.token, re.ASCII):
            # The variable's name is not shown, in case the token itself was written there.
            message = "The variable that `token_env` names, or DISCORD_TOKEN, holds no bot's token"
            fix = "Set it to the token from the Bot page of Discord's Developer Portal, and no more"
            raise BadInput("bad_bot", message, fix)
        link = Link(self.token, config.channel, set(config.users.values()))
        self._context.resources.push_async_callback(link.close)
        return link

    def _require_budget(self, own: Agent) -> None:
        if own.real_money and own.budget_microalgos is None:
            message = f"{self._file} has no `budget`, and this network's money is real"
            fix = 'Add the most that the bridge may spend in a day, as in budget = "1 ALGO"'
            raise BadInput("bad_config", message, fix)

    def _claim(self) -> None:
        """Keep a second process from posting and sending the same things."""
        folder = self._context.household.path.absolute() / "bridge"
        with explained(f"make {folder}", "Check the home's permissions"):
            make_private_directory(folder)
        if not (lock := Lock(folder / f"{self._config.name}.lock")).acquire():
            message = f"The bridge {self._config.name} is already running from this home"
            raise BadInput("already_running", message, "Stop it, or give this one another `name`")
        self._context.resources.callback(lock.release)


async def _forget_daily(*books: Book[Any]) -> None:
    while True:
        for book in books:
            for _ in book.forget_old():
                await asyncio.sleep(0)
        await asyncio.sleep(_DAY_SECONDS)
