"""Commands that make an agent, and say which one is in use."""

from dataclasses import dataclass

from algochat.cli.context import Common, Context, File
from algochat.cli.operation import Operation
from algochat.errors import NodeUnavailable, SendFailed


@dataclass(frozen=True)
class Account:  # An agent's name and address.
    name: str
    address: str

    def show(self, context: Context) -> None:
        context.say((self.name, "bold"), " ", self.address)


@dataclass(frozen=True)
class Made(Account):  # The outcome of `init`.
    published: bool
    note: str | None = None

    def show(self, context: Context) -> None:
        super().show(context)
        if self.note:
            context.say(self.note, indent=2)


async def init(
    name: str,
    /,
    *,
    skill: tuple[str, ...] = (),
    description: str | None = None,
    phrase_file: File = None,
    person: bool = False,
    unattended: bool = False,
    keyring: bool = False,
    offline: bool = False,
    context: Common,
) -> Made:
    """Make an agent or a person's key, and publish its card. It is safe to run again.

    Args:
        name: What to call it.
        skill: Something that others can find it by. Repeat for more.
        description: A public note on what it does.
        phrase_file: Bring it back from a file with its 25 words, or - for standard input.
        person: Make a person's key, which only a passphrase typed at a prompt unlocks.
        unattended: With --person, let any program that can use an agent's key use this one.
        keyring: Protect the key, and keep its passphrase in the system keyring.
        offline: Only make the key. Run init again to publish it.
    """
    from algochat.cli import import_keys

    home = context.household
    role, how = import_keys.key_kind(person=person, unattended=unattended, keyring=keyring)
    identity = import_keys.read_phrase(phrase_file) if phrase_file else None
    if identity or person or keyring or not home.given:
        home.refuse_given()
        # The printed address may be sent real money, so protect the key even when offline.
        protect = identity is not None or context.network_name in ("testnet", "mainnet")
        if not (protect or offline or person or keyring or home.keystore.entry(name)):
            protect = await home.is_beyond_localnet()
        import_keys.store_key(home, name, identity, role, how, protect=protect)
    _, address = home.whoami(name)
    if offline:
        return Made(name, address, published=False)
    try:
        agent = await context.start(name)
        with context.progress("Publishing"):
            await agent.publish(skills=skill or None, description=description)
    except (NodeUnavailable, SendFailed) as error:
        again = f"then run `algochat init {name}` again"
        if person:  # A person needs neither funds nor a node to sign.
            note = (
                f"It can sign, but cannot yet be written to: {error.message}. {error.fix}, {again}."
            )
            return Made(name, address, published=False, note=note)
        message = f"{name} has the address {address}, but is not published: {error.message}"
        raise type(error)(error.code, message, f"{error.fix}, {again}") from None
    return Made(name, address, published=True)


async def whoami(*, context: Common) -> Account:
    """Print the agent's name and address. This needs no node."""
    return Account(*context.whoami())


OPERATIONS = (Operation("init", init), Operation("whoami", whoami))
