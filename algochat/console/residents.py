"""Keeps the home's agents open and up to date, through a node's outages.

They only watch: none serves a task, takes mail or sends anything until a person presses a button.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from algochat.agent import passphrases
from algochat.agent.agent import Agent
from algochat.agent.watch import Watch
from algochat.chain.connection import connect
from algochat.chain.network import is_local
from algochat.cli.output import explain
from algochat.console.home import ServedHome
from algochat.errors import AlgoChatError, BadInput, NodeUnavailable
from algochat.identity import Identity
from algochat.store.keystore import Entry

RETRY_SECONDS = 3.0  # between tries to reach a node, or to open a store
_OPEN_SECONDS = 10  # that a call waits for an agent that is still opening

MakeAgent = Callable[[str, Identity], Agent]


def needs_typing(entry: Entry) -> bool:
    """Whether the key opens only in the page, whatever the environment holds."""
    return entry.unlock == "prompt" or (entry.role == "person" and entry.is_protected)


class Resident:
    """One agent of the home, from when its key is opened until `close`."""

    def __init__(
        self, home: ServedHome, name: str, entry: Entry, identity: Identity, make: MakeAgent
    ) -> None:
        self.name = name
        self.is_throwaway = not entry.is_protected  # when its key was opened
        self.identity = identity
        self.agent = make(name, identity)
        self.watch: Watch | None = None  # while its store is open
        self.is_current = False  # whether it has caught up with the chain, and follows it
        self._fault: AlgoChatError | None = None
        self._home = home
        self._introduced: set[str] = set()  # the home's addresses, when this store last met them
        self._tried = asyncio.Event()
        self._keeping = asyncio.create_task(self._keep_open())

    @property
    def trouble(self) -> AlgoChatError | None:
        """Why what it shows may be out of date."""
        return self.watch.trouble if self.watch and self.is_current else self._fault

    def signing_key(self) -> Identity:
        """Its key, if that may be used on the network that the node last served."""
        self._home.refuse_other_network()
        if self.is_throwaway and (genesis := self._home.last_genesis) and not is_local(genesis):
            message = f"The key of {self.name} has no passphrase, and {genesis.id} is no localnet"
            fix = f"Give it one with `algochat identity passphrase --as {self.name}`"
            raise BadInput("passphrase_needed", message, fix)
        return self.identity

    async def stored(self) -> Agent:
        """The agent, with its store open. Raises what keeps that shut."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._tried.wait(), _OPEN_SECONDS)
        if not self.watch:
            raise self._why_not()
        self._introduce()
        return self.agent

    async def current(self, *, to_send: bool) -> Agent:
        """The agent, once it has read the chain. Raises NodeUnavailable if it cannot."""
        agent = await self.stored()
        if not (self.watch and self.is_current):
            raise self._why_not()
        if to_send:
            await self.watch.prepare_to_send()
        return agent

    async def close(self) -> None:
        self._keeping.cancel()
        await asyncio.wait([self._keeping])

    def _introduce(self) -> None:
        """Only when the home has new agents, since each write makes the page draw again."""
        if (addresses := set(self._home.addresses.values())) != self._introduced:
            self._home.introduce(self.agent)
            self._introduced = addresses

    def _why_not(self) -> AlgoChatError:
        message = f"{self.name} is still catching up with the chain"
        return (self._fault or NodeUnavailable("node_behind", message, "Wait")).with_traceback(None)

    async def _keep_open(self) -> None:
        while True:
            try:
                try:
                    await self._follow()
                    continue
                except NodeUnavailable as error:
                    self._fault = error
                    await self._show_what_is_stored()
                    continue
            except Exception as error:  # noqa: BLE001  The page shows it, and others go on.
                self._fault = explain(error)
            self._tried.set()
            await asyncio.sleep(RETRY_SECONDS)

    async def _follow(self) -> None:
        await self._home.genesis()
        self.signing_key()  # or it is not opened at all
        try:
            async with self.agent.offline():
                self.watch, self._introduced = Watch(self.agent), set()
                self._introduce()
                await self.watch.start()
                self.is_current, self._fault = True, None
                self._tried.set()
                # After a localnet's reset, the agent is opened again on the new chain's store.
                while not self._home.was_reset(self.agent.genesis_hash):
                    await self.watch.check(RETRY_SECONDS)
        finally:
            self.watch, self.is_current = None, False

    async def _show_what_is_stored(self) -> None:
        """Keep the store open until a node answers, if it is clear which store is meant."""
        network = self._home.network_name
        if not (genesis_hash := self._home.acting_as(self.name).stored_network(network)):
            raise self._why_not()
        try:
            async with self.agent.offline(genesis_hash):
                self.watch = Watch(self.agent)
                self._tried.set()
                while True:
                    await asyncio.sleep(RETRY_SECONDS)
                    with suppress(NodeUnavailable):
                        async with connect(await self._home.find_network()) as chain:
                            await chain.heights()
                            return
        finally:
            self.watch = None


class Residents:
    """The agents whose keys open with nothing typed, which every browser with a token may use."""

    def __init__(self, home: ServedHome, make: MakeAgent) -> None:
        self.open: dict[str, Resident] = {}
        self.entries: dict[str, Entry] = {}
        self._home = home
        self._make = make
        self._tried: dict[str, Entry] = {}

    async def look(self) -> None:
        """Open the keys that are new to the home, and close those that have left it.

        A throwaway that has been given a passphrase counts as both, so it opens only by that.
        """
        entries = self._home.keystore.entries()
        for name, resident in list(self.open.items()):
            entry = entries.get(name)
            is_same = entry and entry.address == resident.identity.address
            was_sealed = entry and entry.is_protected and resident.is_throwaway
            if not entry or not is_same or was_sealed or needs_typing(entry):
                await self.open.pop(name).close()
                del self._tried[name]
        for name, entry in entries.items():
            if not (name in self.open or needs_typing(entry) or self._tried.get(name) == entry):
                self._tried[name] = entry
                if identity := await asyncio.to_thread(self._unlock, name, entry):
                    self.open[name] = Resident(self._home, name, entry, identity, self._make)
        self.entries = entries

    async def close(self) -> None:
        await asyncio.gather(*(resident.close() for resident in self.open.values()))

    def _unlock(self, name: str, entry: Entry) -> Identity | None:
        try:
            passphrase = passphrases.without_asking(entry) if entry.is_protected else None
            return self._home.keystore.open(name, entry, passphrase)
        except BadInput:  # It can be typed in the page.
            return None
