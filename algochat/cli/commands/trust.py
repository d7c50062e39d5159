"""Commands for choosing whose grants count here."""

from base64 import b64encode
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from algochat.cli.context import Common, Context
from algochat.cli.operation import Group, Operation
from algochat.cli.signing import Signing
from algochat.errors import BadInput

if TYPE_CHECKING:
    from algochat.agent.agent import Agent


@dataclass(frozen=True)
class Root:  # Someone whose grants count here.
    address: str
    name: str | None
    scopes: tuple[str, ...] | None  # None is no limit


@dataclass(frozen=True)
class Trusted:  # The roots, and the confirmed signers of rekeyed accounts.
    roots: list[Root]
    signers: dict[str, str | None]  # of rekeyed accounts; None while one is suspended
    genesis_hash: str
    departed: dict[str, str | None]  # the new address of each that has moved; None if it retired

    @classmethod
    def of(cls, agent: "Agent", context: Context) -> Self:
        names = context.names(agent)
        roots = [Root(root, names.get(root), scopes) for root, scopes in agent.roots().items()]
        network = b64encode(agent.genesis_hash).decode()
        return cls(roots, agent.signers(), network, agent.keys.departed())

    def show(self, context: Context) -> None:
        for root in self.roots:
            context.say(root.address, " ", (root.name or "", "bold"))
            context.say(f"for {', '.join(root.scopes or ['every scope'])}", indent=2)
        if not self.roots:
            context.say("No roots, so no grant counts here.")
        for account, signer in self.signers.items():
            state = f"{signer} signs for it" if signer else "is suspended: see `trust signer`"
            if account not in self.departed:
                context.say(f"{account} was rekeyed, and {state}")
        for account, new in self.departed.items():
            context.say(f"{account} has moved to {new}" if new else f"{account} has retired")
        context.say((f"On the network {self.genesis_hash}", "dim"))


async def add(root: str, scopes: tuple[str, ...] = (), /, *, context: Common) -> Trusted:
    """Let a person's grants count here. For one already trusted, this replaces the limit.

    Args:
        root: An address, a contact, or another key of this home.
        scopes: All that their grants can allow here. Without any, there is no limit.
    """
    signing = Signing(context)
    agent = await signing.agent()
    agent.trust_root(await signing.address(root), scopes or None)
    return Trusted.of(agent, context)


async def list_roots(*, context: Common) -> Trusted:
    """List the roots, the accounts that were rekeyed, and the network's genesis hash."""
    return Trusted.of(await context.start(), context)


async def remove(root: str, /, *, context: Common) -> Trusted:
    """End all of a root's grants here, for work in progress too.

    Args:
        root: An address, a contact, or another key of this home.
    """
    signing = Signing(context)
    agent = await signing.agent()
    if (address := await signing.address(root)) not in agent.roots():
        raise BadInput("no_root", f"{address} is not a root here", "See `algochat trust list`")
    agent.distrust_root(address)
    return Trusted.of(agent, context)


async def signer(account: str, key: str, /, *, context: Common) -> Trusted:
    """Confirm who signs for a rekeyed account. Learn that from its owner, not from a node.

    Args:
        account: The account that was rekeyed.
        key: The address of its new signer, or its own if its first key is safely back.
    """
    signing = Signing(context)
    agent = await signing.agent()
    await agent.confirm_signer(await signing.address(account), await signing.address(key))
    return Trusted.of(agent, context)


async def recovery(account: str, fingerprint: str, /, *, context: Common) -> Trusted:
    """Let a recovery key say who controls an account. Learn its fingerprint from the owner.

    Args:
        account: The account that the key protects.
        fingerprint: The recovery key's, in quotes if it has spaces.
    """
    signing = Signing(context)
    agent = await signing.agent()
    await agent.keys.confirm_recovery_key(await signing.address(account), fingerprint)
    return Trusted.of(agent, context)


OPERATIONS = (
    Group("trust", "Choose whose grants count here."),
    Operation("trust add", add),
    Operation("trust list", list_roots),
    Operation("trust remove", remove),
    Operation("trust signer", signer),
    Operation("trust recovery", recovery),
)
