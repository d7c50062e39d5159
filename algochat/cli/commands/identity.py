"""Commands for the keys of a home. None of those in this file needs a node."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

from cyclopts import Parameter

from algochat import terminal
from algochat.cli import custody, secrecy
from algochat.cli.context import Common, Context, File
from algochat.cli.operation import Group, Operation
from algochat.errors import BadInput
from algochat.files import explained, write_private

if TYPE_CHECKING:
    from algochat.store.keystore import Entry, Unlock

_PROTECTION = {
    "none": "a throwaway, for localnets only",
    "passphrase": "under a passphrase",
    "keyring": "under a passphrase in the keyring",
    "prompt": "unlocked only at a prompt",
}


@dataclass(frozen=True)
class Key:  # A stored key, and how it is protected.
    name: str
    address: str
    role: Literal["agent", "person"]
    protection: Literal["none", "passphrase", "keyring", "prompt"]
    forward_secret: bool  # it is protected by a recovery phrase

    @classmethod
    def of(cls, name: str, entry: "Entry") -> Self:
        protection: Literal["none"] | Unlock = entry.unlock if entry.is_protected else "none"
        return cls(name, entry.address, entry.role, protection, bool(entry.recovery))

    def show(self, context: Context) -> None:
        restores = "has a recovery phrase" if self.forward_secret else "no recovery phrase"
        note = f" ({self.role}, {_PROTECTION[self.protection]}, {restores})"
        context.say((self.name, "bold"), " ", self.address, (note, "dim"))


@dataclass(frozen=True)
class Keys:  # All the keys of a home.
    keys: list[Key]

    def show(self, context: Context) -> None:
        for key in self.keys:
            key.show(context)
        if not self.keys:
            context.say("No keys. Make one with `algochat init NAME`.")


@dataclass(frozen=True)
class Exported:  # A key's 25 words, or the file that they were written to.
    name: str
    address: str
    mnemonic: str | None = field(repr=False)  # unless it went to a file
    file: Path | None
    forward_secret: bool  # if so, the words restore its funds and not its mail
    recovered: bool  # if so, they are the stolen ones, and the recovery phrase has the funds

    def show(self, context: Context) -> None:
        # No warning goes to standard output, which may be the words' own file.
        if self.recovered:
            terminal.warn(
                f"These are the stolen words of {self.name}. Where it was recovered they cannot "
                "spend its funds: the key for those comes from its recovery phrase."
            )
        elif self.forward_secret:
            terminal.warn(
                f"{self.name} is protected. These words hold its funds, but only with its recovery "
                "phrase do they restore the agent and its mail."
            )
        context.say(self.mnemonic or f"The 25 words of {self.name} are in {self.file}")


async def list_keys(*, context: Common) -> Keys:
    """List the keys of this home, and how each is protected."""
    return Keys([Key.of(*named) for named in context.household.keystore.entries().items()])


async def import_key(
    name: str,
    /,
    *,
    phrase_file: File = None,
    person: bool = False,
    unattended: bool = False,
    keyring: bool = False,
    context: Common,
) -> Key:
    """Store a key from its 25 words or its recovery phrase, under a passphrase.

    A recovery phrase is never stored, so the agent's first start asks for it again.

    Args:
        name: What to call it.
        phrase_file: A file with the words. Without one, they come from a pipe or a prompt.
        person: It is a person's key, which only a passphrase typed at a prompt unlocks.
        unattended: With --person, let any program that can use an agent's key use this one.
        keyring: Keep its passphrase in the system keyring.
    """
    from algochat.cli import import_keys, phrases

    role, how = import_keys.key_kind(person=person, unattended=unattended, keyring=keyring)
    given = phrases.read(phrase_file)
    import_keys.store_key(
        context.household, name, import_keys.key_from(given), role, how, seal=True
    )
    if given.recovery:
        terminal.warn(f"The phrase is not stored, so `algochat init {name}` will need it again.")
    if not given.words:
        terminal.warn(import_keys.MAYBE_NOT_ITS_ACCOUNT)
    return _stored(context, name)


async def export(*, file: Path | None = None, yes: bool = False, context: Common) -> Exported:
    """Give out the 25 words. Whoever has them has the funds, and all mail that is not protected.

    Args:
        file: Write them to this new file, which only you can read.
        yes: Print them without asking first.
    """
    from algochat.store.keystore import stolen_suffix

    name, address = context.whoami()
    if not (file or yes):
        context.confirm(f"Print the 25 words of {name}?", option="--yes or --file")
    identity = context.identity()
    phrase, is_protected = identity.mnemonic(), bool(identity.protection)
    is_recovered = bool(identity.signers) or name.endswith(stolen_suffix(address))
    if file is None:
        return Exported(name, address, phrase, None, is_protected, is_recovered)
    with explained(f"write {file}", "Choose a new file in a folder that you can write to"):
        write_private(file, f"{phrase}\n".encode(), replace=False)
    return Exported(name, address, None, file, is_protected, is_recovered)


async def derive(
    label: str, /, *, name: str | None = None, keyring: bool = False, context: Common
) -> Key:
    """Store an agent's key made from the key in use, so that one phrase brings back a fleet.

    Args:
        label: The same label always gives the same key.
        name: What to call it, if not the label.
        keyring: Keep its passphrase in the system keyring.
    """
    from algochat.cli import import_keys

    home, name = context.household, name or label
    parent = None if home.given else home.keystore.entry(context.whoami()[0])
    role, how = import_keys.key_kind(person=False, unattended=False, keyring=keyring)
    seal = parent is None or parent.is_protected
    import_keys.store_key(home, name, context.identity().derive(label), role, how, seal=seal)
    return _stored(context, name)


async def change_passphrase(
    *,
    new_passphrase_file: File = None,
    keyring: Annotated[bool | None, Parameter(negative="--no-keyring")] = None,
    unattended: Annotated[bool | None, Parameter(negative="--no-unattended")] = None,
    context: Common,
) -> Key:
    """Seal a throwaway key, or change a key's passphrase. Its address stays the same.

    Args:
        new_passphrase_file: A file with the new passphrase, or - for standard input.
        keyring: Whether to keep the new passphrase in the system keyring.
        unattended: Whether programs may use a person's key, with no prompt.
    """
    from algochat.agent import passphrases
    from algochat.cli import import_keys

    home, (name, _) = context.household, context.whoami()
    home.refuse_given()
    old = _stored(context, name)
    person = old.role == "person"
    if unattended is None:
        unattended = person and old.protection != "prompt"
    if keyring is None:
        keyring = old.protection == "keyring" and (unattended or not person)
    role, how = import_keys.key_kind(person=person, unattended=unattended, keyring=keyring)
    if new_passphrase_file and how == "prompt":
        message = "A person's passphrase in a file would let any program here use the key"
        raise BadInput("usage", message, "Leave out --new-passphrase-file, or add --unattended")
    identity, why = context.identity(), "There is no new passphrase"
    if new_passphrase_file:
        passphrase = passphrases.read_passphrase(new_passphrase_file)
    elif old.protection == "none" or (how != old.protection and not context.interactive):
        passphrase = passphrases.choose(name, how, why)
    else:
        passphrase = passphrases.ask_for_new(name, how, why, "Pass --new-passphrase-file")
    passphrases.store(home.keystore, name, identity, passphrase, role, how)
    return _stored(context, name)


def _stored(context: Context, name: str) -> Key:
    return Key.of(name, context.household.keystore.entries()[name])


OPERATIONS = (
    Group("identity", "List, import, export, derive and protect keys."),
    Operation("identity list", list_keys),
    Operation("identity import", import_key),
    Operation("identity export", export),
    Operation("identity derive", derive),
    Operation("identity passphrase", change_passphrase),
    *custody.OPERATIONS,
    *secrecy.OPERATIONS,
)
