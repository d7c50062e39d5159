"""Commands that make an agent, and say which one is in use."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from algochat import terminal
from algochat.cli.context import Common, Context, File
from algochat.cli.operation import Operation
from algochat.errors import NodeUnavailable, SendFailed

if TYPE_CHECKING:
    from algochat.identity import Identity
    from algochat.recovery import RecoveryPhrase


@dataclass(frozen=True)
class Account:  # An agent's name and address.
    name: str
    address: str

    def show(self, context: Context) -> None:
        context.say((self.name, "bold"), " ", self.address)


@dataclass(frozen=True)
class Made(Account):  # The outcome of `init`.
    published: bool
    forward_secret: bool  # it has a recovery phrase
    note: str | None = None

    @classmethod
    def unpublished(cls, context: Context, name: str, note: str | None = None) -> Self:
        home = context.household
        entry = None if home.given else home.keystore.entry(name)
        return cls(*home.whoami(name), False, bool(entry and entry.recovery), note)

    def show(self, context: Context) -> None:
        super().show(context)
        if self.forward_secret:
            context.say("It is protected: a restore needs its recovery phrase.", indent=2)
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

    At a terminal, a new key for a real network gets a recovery phrase, to write down and type back.

    Args:
        name: What to call it.
        skill: Something that others can find it by. Repeat for more.
        description: A public note on what it does.
        phrase_file: Bring it back from a file with its 25 words, its recovery phrase or both.
            Give - for standard input.
        person: Make a person's key, which only a passphrase typed at a prompt unlocks.
        unattended: With --person, let any program that can use an agent's key use this one.
        keyring: Seal the key, and keep its passphrase in the system keyring.
        offline: Only make the key. Run init again to publish it.
    """
    from algochat.cli import import_keys, phrases

    home = context.household
    role, how = import_keys.key_kind(person=person, unattended=unattended, keyring=keyring)
    given = phrases.read(phrase_file) if phrase_file else None
    identity, recovery = given and import_keys.key_from(given), given and given.recovery
    is_new = not (home.given or home.keystore.entry(name))
    if recovery and given and not given.words:
        if not (is_new or offline):
            identity = None  # the phrase is for the key that is here
        elif not offline:
            identity = await _own_account(context, recovery)
        elif is_new:
            terminal.warn(import_keys.MAYBE_NOT_ITS_ACCOUNT)
            _ask_to_go_on(context, "Go on with the phrase's own account?")
    elif recovery and identity and not offline:
        from algochat.agent.standalone import account_of

        entry = home.keystore.entry(name)
        if not (entry and entry.address == identity.address):  # it may have moved
            identity = await account_of(recovery, await context.find_network(), identity)
    if identity or person or keyring or not home.given:
        home.refuse_given()
        # The printed address may be sent real money, so seal the key even when offline.
        is_real = context.network_name in ("testnet", "mainnet")
        if is_new and not (is_real or identity or offline):
            is_real = await home.is_beyond_localnet()

        def make() -> "Identity":
            return phrases.make(name, "It alone brings back the account and its mail.").identity()

        import_keys.store_key(
            *(home, name, identity, role, how),
            seal=is_real or identity is not None,
            make=make if is_real and context.interactive else None,
        )
    _, address = home.whoami(name)
    if offline:
        return Made.unpublished(context, name)
    # A phrase's own account may be new to this network. Any other must show that it has the phrase.
    home.recovery = recovery
    to_prove = recovery if recovery and recovery.identity().address != address else None
    try:
        agent = await context.start(await context.agent(name, publish=False, recovery=to_prove))
        with context.progress("Publishing"):
            await agent.publish(skills=skill or None, description=description)
    except (NodeUnavailable, SendFailed) as error:
        again = f"then run `algochat init {name}` again"
        if person:  # A person needs neither funds nor a node to sign.
            note = (
                f"It can sign, but cannot yet be written to: {error.message}. {error.fix}, {again}."
            )
            return Made.unpublished(context, name, note)
        message = f"{name} has the address {address}, but is not published: {error.message}"
        raise type(error)(error.code, message, f"{error.fix}, {again}") from None
    return Made(name, address, published=True, forward_secret=agent.keys.status().protected)


async def _own_account(context: Context, phrase: "RecoveryPhrase") -> "Identity":
    """Any recovery phrase makes an account, even one that was made to protect an older one."""
    from algochat.agent.standalone import account_of, newest_epoch

    network = await context.find_network()
    identity = await account_of(phrase, network)
    if not await newest_epoch(identity.address, network):
        terminal.warn(
            f"The phrase's own account, {identity.address}, is new to this network. If the phrase "
            "came from `identity protect`, give the identity's 25 words as well."
        )
        _ask_to_go_on(context, "Go on with the new account?")
    return identity


def _ask_to_go_on(context: Context, question: str) -> None:
    if context.interactive:
        context.confirm(question, option="--non-interactive")


async def whoami(*, context: Common) -> Account:
    """Print the agent's name and address. This needs no node."""
    return Account(*context.whoami())


OPERATIONS = (Operation("init", init), Operation("whoami", whoami))
