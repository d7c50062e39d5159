"""Commands for choosing who is heard, and under which keys."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

from algochat.cli.context import Common, Context, Input
from algochat.cli.operation import Group, Operation
from algochat.errors import BadInput
from algochat.files import read_text, write_text

if TYPE_CHECKING:
    from algochat.agent.agent import Agent

_MAX_LINK_FILE_BYTES = 64 * 1024


@dataclass(frozen=True)
class Contact:  # An address, and how this agent treats its mail.
    address: str
    name: str | None
    is_contact: bool
    blocked: bool
    pre_shared: bool
    held: int  # envelopes from it that wait for a key


@dataclass(frozen=True)
class Contacts:  # All known addresses, or only the one that a command changed.
    agents: list[Contact]

    @classmethod
    def of(cls, context: Context, agent: "Agent", only: str | None = None) -> Self:
        contacts, blocked, shared = agent.contacts(), agent.blocked(), set(agent.pre_shared())
        names, held = blocked | context.names(agent), agent.held()
        addresses = [only] if only else dict.fromkeys([*contacts, *blocked, *sorted(shared)])
        return cls(
            [
                Contact(a, names.get(a), a in contacts, a in blocked, a in shared, held.get(a, 0))
                for a in addresses
            ]
        )

    def show(self, context: Context) -> None:
        for contact in self.agents:
            notes = {
                "blocked": contact.blocked,
                "not a contact": not (contact.is_contact or contact.blocked),
                "pre-shared key": contact.pre_shared,
                f"{contact.held} held for a key": bool(contact.held),
            }
            context.say(
                contact.address,
                (f" {contact.name}" if contact.name else "", "bold"),
                ("".join(f" ({note})" for note, applies in notes.items() if applies), "dim"),
            )
        if not self.agents:
            context.say("No contacts.")


@dataclass(frozen=True)
class Key:  # The fingerprints of a peer's encryption key and of ours.
    address: str
    fingerprint: str
    verified: bool
    changed_to: str | None
    also_claimed_by: tuple[str, ...]
    pre_shared: bool
    hybrid: bool
    own_fingerprint: str

    def show(self, context: Context) -> None:
        source = "signed by the address" if self.verified else "not verified"
        way = " (pre-shared key)" if self.pre_shared else " (hybrid mail)" if self.hybrid else ""
        context.say(self.address, (way, "dim"))
        context.say("Their key  ", (self.fingerprint, "bold"), f" ({source})", indent=2)
        context.say("Your key   ", (self.own_fingerprint, "bold"), indent=2)
        if self.changed_to:
            context.say((f"It has since shown another key, {self.changed_to}.", "red"), indent=2)
            context.say("Give the right one to `algochat contact verify`.", indent=2)
        for address in self.also_claimed_by:
            context.say((f"The same key is claimed by {address}", "red"), indent=2)


@dataclass(frozen=True)
class Confirmed(Key):  # A peer's key that its owner has just confirmed.
    def show(self, context: Context) -> None:
        context.say("Confirmed ", (self.fingerprint, "bold"), f" as the key of {self.address}.")


@dataclass(frozen=True)
class Link:  # Where the link that holds a pre-shared key was written.
    peer: str
    path: Path | None
    uri: str | None = None  # only if it was asked for on standard output

    def __repr__(self) -> str:
        return f"<Link for {self.peer}>"

    def show(self, context: Context) -> None:
        context.say(self.uri or f"Wrote the link to {self.path}. Hand it over privately.")


async def _open(context: Context, who: str, *, online: bool = False) -> tuple["Agent", str]:
    """Return the agent and the address that `who` names. Only `online` fetches new mail."""
    agent = await (context.start() if online else context.open())
    return agent, agent.resolve(context.resolve(agent, who))


async def add(address: str, name: str | None = None, /, *, context: Common) -> Contacts:
    """Hear messages from an address, those already waiting too.

    Args:
        address: Its Algorand address.
        name: What to call it here.
    """
    from algochat.address import parse_address

    agent, address = await _open(context, parse_address(address))
    if address in agent.blocked():
        raise BadInput("blocked", f"{address} is blocked", "Run `algochat contact unblock` first")
    agent.trust(address, name)
    return Contacts.of(context, agent, address)


async def accept(address: str, name: str | None = None, /, *, context: Common) -> Contacts:
    """Make a contact of a stranger whose request is waiting.

    Args:
        address: Its Algorand address, which `inbox` shows.
        name: What to call it here.
    """
    from algochat.address import parse_address

    address = parse_address(address)
    agent = await context.start()
    agent.accept(address, name)
    return Contacts.of(context, agent, address)


async def list_(*, context: Common) -> Contacts:
    """List the contacts, and who is blocked."""
    return Contacts.of(context, await context.open())


async def rename(who: str, name: str, /, *, context: Common) -> Contacts:
    """Change what a contact is called here.

    Args:
        who: Its address, or its name so far.
        name: Its new name.
    """
    agent, address = await _open(context, who)
    agent.rename_contact(address, name)
    return Contacts.of(context, agent, address)


async def remove(who: str, /, *, context: Common) -> Contacts:
    """Make a contact a stranger again, whose messages wait as requests.

    Args:
        who: Its address or name.
    """
    agent, address = await _open(context, who)
    if address in context.addresses().values():
        raise BadInput(
            "own_agent", "The agents of one home hear each other", "Use `algochat contact block`"
        )
    agent.remove_contact(address)
    return Contacts.of(context, agent, address)


async def block(who: str, /, *, context: Common) -> Contacts:
    """Drop an address's requests, and all that it sends from now on.

    Args:
        who: An address or a contact.
    """
    agent, address = await _open(context, who)
    agent.block(address)
    return Contacts.of(context, agent, address)


async def unblock(who: str, /, *, context: Common) -> Contacts:
    """Lift a block.

    Args:
        who: An address or a contact.
    """
    agent, address = await _open(context, who, online=True)  # what it sent meanwhile is dropped
    agent.unblock(address)
    return Contacts.of(context, agent, address)


async def show(who: str, /, *, context: Common) -> Key:
    """Show the fingerprints of a peer's key and of this agent's, to compare with its owner.

    Args:
        who: An address or a contact.
    """
    agent, address = await _open(context, who)
    return Key(**vars(await agent.peer_key(address)), own_fingerprint=agent.fingerprint)


async def verify(who: str, fingerprint: str, /, *, context: Common) -> Confirmed:
    """Use the key that a peer's owner has confirmed, after a change or a dispute.

    Args:
        who: An address or a contact.
        fingerprint: The 16 digits that its owner read out, in quotes if they have spaces.
    """
    agent, address = await _open(context, who)
    await agent.peer_key(address)
    agent.accept_key(address, fingerprint)
    return Confirmed(**vars(await agent.peer_key(address)), own_fingerprint=agent.fingerprint)


async def create_psk(
    who: str, /, *, out: Annotated[Path, Input], replace: bool = False, context: Common
) -> Link:
    """Make a key that all mail to a peer needs from now on, and write the link to hand over.

    Args:
        who: An address or a contact.
        out: A new file for the link, which only you can read, or - for standard output.
        replace: Make a new key even if there is one. Without this, its link is written again.
    """
    if str(out) != "-" and os.path.lexists(out):  # noqa: ASYNC240  one quick look
        raise BadInput("bad_file", f"{out} already exists", "Choose another path, or delete it")
    agent, address = await _open(context, who)
    if str(out) == "-":
        return Link(address, None, agent.create_psk(address, replace=replace).uri)
    write_text(out, "")  # Fail early, or mail would use a key that the peer never gets.
    try:
        write_text(out, agent.create_psk(address, replace=replace).uri + "\n")
    except BadInput:
        out.unlink()
        raise
    return Link(address, out)


async def add_psk(
    file: Annotated[Path, Input] = Path("-"), /, *, peer: str | None = None, context: Common
) -> Contacts:
    """Use the key in an algochat-psk:// link for all mail to its issuer.

    Args:
        file: A file that holds the link, or - for standard input. The link itself is a secret,
            which other programs could read in an argument.
        peer: The other side, if this agent issued the link.
    """
    from algochat.wire.psk import PskLink

    if "psk=" in str(file):
        message = (
            "A link is a secret, and an argument is seen by other programs and kept in history"
        )
        raise BadInput("usage", message, "Put it in a file, or give it on standard input")
    if str(file) == "-" and context.interactive:
        link = PskLink.parse(context.ask("Link:", option="a file", secret=True))
    else:
        link = PskLink.parse(read_text(file, "the link", _MAX_LINK_FILE_BYTES))
    agent, address = await _open(context, peer or link.address)
    agent.add_psk(link, peer=address if peer else None)
    return Contacts.of(context, agent, address)


async def remove_psk(who: str, /, *, context: Common) -> Contacts:
    """Go back to writing to a peer without a pre-shared key.

    Args:
        who: An address or a contact.
    """
    agent, address = await _open(context, who, online=True)  # what came under the key is read
    agent.remove_psk(address)
    return Contacts.of(context, agent, address)


OPERATIONS = (
    Group("contact", "Choose who is heard, and check their keys."),
    Operation("contact add", add),
    Operation("contact accept", accept),
    Operation("contact list", list_),
    Operation("contact rename", rename),
    Operation("contact remove", remove),
    Operation("contact block", block),
    Operation("contact unblock", unblock),
    Operation("contact show", show),
    Operation("contact verify", verify),
    Group("psk", "Add a pre-shared key to the mail with one peer."),
    Operation("psk create", create_psk),
    Operation("psk add", add_psk),
    Operation("psk remove", remove_psk),
)
