"""Gets a draft signed by a key of this home, or elsewhere with --unsigned and --signature."""

import sys
from base64 import b64decode
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from algochat.chain.network import GENESIS_HASHES
from algochat.cli.context import Context
from algochat.errors import BadInput, NodeUnavailable
from algochat.text import printable

if TYPE_CHECKING:
    from algochat.agent.agent import Agent
    from algochat.delegation.grant import Grant
    from algochat.delegation.signed import Draft

T = TypeVar("T")


@dataclass(frozen=True)
class Unsigned:
    """What a key that is kept elsewhere has to sign."""

    signer: str
    text: str
    draft: str | None = None  # of a grant, to give back with the signature

    def show(self, context: Context) -> None:
        for line in self.text.split("\n"):
            context.say(line)
        again = f"algochat grant issue --draft {self.draft}" if self.draft else "this command again"
        tell_person([f"Have {self.signer} sign that, with no final newline."])
        tell_person([f"Then run, with --signature in place of --unsigned: {again}"])


class Signing:
    """What a command needs in order to sign. It starts the agent only when it cannot do without."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._agent: Agent | None = None

    async def agent(self, *, publish: bool = False) -> "Agent":
        self._agent = self._agent or await self._context.start(publish=publish)
        return self._agent

    async def address(self, who: str | None) -> str:
        """Resolve an address or a name. None means the agent in use. A contact needs a node."""
        from algochat.address import parse_address
        from algochat.store.keystore import is_name

        context = self._context
        if who is None:
            return context.whoami()[1]
        if self._agent:
            who = context.resolve(self._agent, who)
        if not is_name(who := context.addresses().get(who, who)):
            return parse_address(who)
        contacts = (await self.agent()).contacts()
        if address := next((address for address, name in contacts.items() if name == who), None):
            return address
        message = f"{who} is not an address, a contact or an agent of this home"
        raise BadInput("bad_address", message, "Give the whole address")

    async def signer(self, account: str, given: str | None) -> str:
        """The key that is to sign for an account: the one that was named, or the agent's signer."""
        if given:
            return await self.address(given)
        context = self._context
        if not self._agent:  # only the network says which of a recovered key file's keys signs
            with suppress(BadInput):
                name, address = context.whoami()
                entry = context.household.keystore.entry(name)
                if address == account and entry and entry.has_signers:
                    await self.agent()
        is_own = self._agent and self._agent.address == account
        return self._agent.identity.signer.address if self._agent and is_own else account

    async def grant(self, text: str) -> "Grant":
        """Parse a grant's text form, or find a stored grant by its id."""
        from algochat.delegation.grant import Grant, is_id

        if is_id(text):
            return await (await self.agent()).find_grant(text)
        return Grant.from_text(text)

    async def genesis_hash(self) -> bytes:
        """Return the network's hash: a well-known one, the node's, or the one this home used."""
        from algochat.chain.connection import connect

        context = self._context
        if known := GENESIS_HASHES.get(context.network_name):
            return b64decode(known)
        if self._agent:
            return self._agent.genesis_hash
        try:
            async with connect(await context.find_network()) as chain:
                return chain.genesis.hash
        except NodeUnavailable as error:
            used = [path.name for path in context.household.path.glob("networks/" + "?" * 64)]
            public = map(b64decode, GENESIS_HASHES.values())
            if len(used) == 1 and bytes.fromhex(used[0]) not in public:
                note = "No node answers, so this is for the one network that this home has used."
                tell_person([note])
                return bytes.fromhex(used[0])
            fix = "Pass --genesis with the hash that `algochat trust list` prints for the receiver"
            raise NodeUnavailable(error.code, error.message, fix) from None

    def names(self) -> dict[str, str]:
        if self._agent:
            return self._context.names(self._agent)
        return {address: name for name, address in self._context.addresses().items()}

    def sign(self, draft: "Draft[T]", signature: str | None, meaning: Iterable[str] = ()) -> T:
        """Use the signature, or else a key of this home. A person first sees the `meaning`."""
        context = self._context
        if signature is not None:
            return draft.with_signature(signature)
        if (
            self._agent
            and (key := self._agent.identity).address != key.signer.address == draft.signer
        ):
            return draft.sign(key)
        if (given := context.household.given) and given.address == draft.signer:
            return draft.sign(given)
        own = (name for name, address in context.addresses().items() if address == draft.signer)
        if (name := next(own, None)) is None:
            fix = "Pass --unsigned for the text to sign elsewhere, and then --signature"
            raise BadInput("no_key", f"This home has no key for {draft.signer}", fix)
        entry = context.household.keystore.entry(name)
        if entry and entry.role == "person" and context.interactive:
            tell_person(meaning)
        return draft.sign(context.identity(name))


def tell_person(lines: Iterable[str]) -> None:
    """Print to standard error, so that the lines stay out of a redirected result."""
    for line in lines:
        print(printable(line), file=sys.stderr)
