"""The bridge's agents: its own, which pays, and one for each user, whose key comes from that."""

import time
from pathlib import Path

from algochat import Agent, BadInput, Identity, terminal
from algochat.address import parse_address
from algochat.agent import passphrases
from algochat.bridge.config import BridgeConfig
from algochat.bridge.records import Book, Said
from algochat.cli import Context, blaming, suggest
from algochat.store.keystore import Entry, is_name

_CARD_NAME = "discord-user"  # A card is public, so it has neither a user's name nor their id.


class Household:
    """Making it resolves the file's names, with no node or key. Raises BadInput."""

    def __init__(self, config: BridgeConfig, file: Path, context: Context) -> None:
        self._config, self._file, self._context = config, file, context
        context.household.refuse_person(config.name)
        with blaming(file, "agent"):
            self.peer = self._address(config.agent)
            own = [
                *map(context.addresses().get, (config.name, *map(config.key_name, config.users)))
            ]
            if given := context.household.given:
                own.append(given.address)
            if self.peer in own:
                fix = "Name the agent that the users are to talk to"
                raise BadInput("self_send", "That is one of the bridge's own agents", fix)
        with blaming(file, "receivers"):
            self._receivers = [self.peer, *map(self._address, config.receivers)]
        self.names: dict[int, str] = {}  # of the users' keys that the home holds

    def known(self) -> dict[str, str]:
        """Whose reviews are shown, each with a name: the home's agents, and the file's."""
        named = {address: name for name, address in self._context.addresses().items()}
        return {address: address[:8] for address in self._receivers} | named

    @property
    def is_peer_at_home(self) -> bool:
        return self.peer in self._context.addresses().values()

    async def own_agent(self) -> Agent:
        budget = self._config.budget
        return await self._context.agent(self._config.name, budget=budget, contact_budget=budget)

    async def user_agent(self, own: Agent, user: int, budget: str | None = None) -> Agent:
        budget = budget or self._config.user_budget or self._config.budget
        options = {"budget": budget, "contact_budget": budget, "publish": False}
        return await self._context.agent(_CARD_NAME, identity=identity_of(own, user), **options)

    def store_keys(self, own: Agent) -> None:
        """Make each user an agent of the home, whom its agents hear and its files can name.

        Their keys are sealed as the bridge's is. If that is not on disk, then nor are they.
        """
        keystore = self._context.household.keystore
        if not (entry := keystore.entry(self._config.name)) or entry.address != own.address:
            return
        passphrase = None
        earlier = {address: name for name, address in keystore.addresses().items()}
        for user, id_ in self._config.users.items():
            identity, name = identity_of(own, id_), self._config.key_name(user)
            # Policies name this key, so it must never stand for someone else than in the file.
            # The disk is asked, since it may take two spellings of a name for one file.
            if (named := keystore.entry(name)) and named.address != identity.address:
                message = f"{self._file}: the home's {name} is not the identity of user {id_}"
                raise BadInput("name_taken", message, "Give this user another name")
            name = self.names[id_] = earlier.get(identity.address, name)
            stored = keystore.entry(name)
            if not stored or (entry.is_protected and not stored.is_protected):
                if entry.is_protected:
                    passphrase = passphrase or self._passphrase(entry)
                passphrases.store(keystore, name, identity, passphrase, how=entry.unlock)

    def _passphrase(self, entry: Entry) -> str:
        """The bridge's own. The environment's may be another, which the home's agents know."""
        name = self._config.name
        fix = f"Run this at a terminal, or set ALGOCHAT_PASSPHRASE to that of {name}"
        if (known := passphrases.without_asking(entry)) and entry.open(known):
            return known
        question = f"Passphrase for {name} again, to seal its users' keys:"
        if not entry.open(typed := terminal.ask(question, fix=fix, secret=True)):
            message = f"The passphrase does not unlock the key of {name}"
            raise BadInput("wrong_passphrase", message, fix)
        return typed

    def _address(self, who: str) -> str:
        addresses = self._context.addresses()
        if who in addresses or not is_name(who):
            return addresses.get(who) or parse_address(who)
        fix = f"{suggest(who, addresses, 'Give its address')}, or run `algochat init {who}`"
        raise BadInput("no_agent", f"This home has no agent called {who}", fix)


def identity_of(own: Agent, user: int) -> Identity:
    return own.identity.derive(f"discord/{user}")


class Roster:
    """Everyone who was ever listed, and since when. That is 0 for one who was removed."""

    def __init__(self, own: Agent) -> None:
        self._since = Book(own, "users", float)

    def everyone(self) -> list[int]:
        return [int(key) for key, _ in self._since.items()]

    def keep_only(self, users: list[int]) -> None:
        for user in set(self.everyone()).difference(users):
            self._since[user] = 0

    def since(self, user: int, unsent: Book[Said]) -> float:
        """For a user who is listed again, what was left from before is dropped."""
        if not (since := self._since.get(user)):
            for key, _ in unsent.items():
                unsent.remove(key)
            self._since[user] = since = time.time()
        return since
