"""Commands for making, reading, keeping and ending grants."""

import time
from base64 import b64encode
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Self

from algochat.chain.network import GENESIS_HASHES
from algochat.cli import terms
from algochat.cli.commands.messaging import Sent
from algochat.cli.context import Common, Context, File, Text
from algochat.cli.operation import Exit, Group, Operation
from algochat.cli.signing import Signing, Unsigned, tell_person
from algochat.delegation.step import Step
from algochat.errors import BadInput, Refused

if TYPE_CHECKING:
    from algochat.delegation.grant import Grant
    from algochat.delegation.issue import Limits


@dataclass(frozen=True)
class Issued:  # A grant that has just been signed.
    id: str
    grant: str
    sent: bool

    def show(self, context: Context) -> None:
        context.say(self.grant)
        if self.sent:
            tell_person([f"Sent to its holder. Its id is {self.id[: terms.SHORT_ID]}."])


@dataclass(frozen=True)
class Chain:  # A grant, with the terms of each link from the root down.
    id: str
    grant: str
    links: list[Step]
    names: dict[str, str]  # of those in it that have one here

    @classmethod
    def of(cls, grant: "Grant", names: terms.Names) -> Self:
        steps = list(grant.steps)
        seen = {who for s in steps for who in (s.issuer, s.holder, s.audience, *s.approvers)}
        return cls(grant.id, str(grant), steps, {a: n for a, n in names.items() if a in seen})

    def show(self, context: Context) -> None:
        context.say((self.id[: terms.SHORT_ID], "bold"))
        for line in terms.explain(self.links, self.names):
            context.say("  ", line)


@dataclass(frozen=True)
class Grants:  # The grants that this agent holds, and those that it has sent.
    held: list[Chain]
    sent: list[Chain]

    def show(self, context: Context) -> None:
        for title, chains in (("Held", self.held), ("Sent", self.sent)):
            context.say(f"{title}:" if chains else f"{title}: none.")
            for chain in chains:
                chain.show(context)


@dataclass(frozen=True)
class Inspection:  # A grant, and whether it is valid now.
    chain: Chain
    network: str  # its name, or its genesis hash
    valid: bool
    fault: str | None
    revoked: bool | None  # None without --online

    @property
    def exit_code(self) -> Exit:
        return Exit.OK if self.valid else Exit.NO

    def show(self, context: Context) -> None:
        self.chain.show(context)
        context.say(f"It is for the network {self.network}. Every link's limits bind.")
        if self.fault:
            context.say((f"It allows nothing: {self.fault}.", "bold red"))
            return
        root = self.chain.links[0].issuer
        context.say(
            f"It is sound, and counts wherever {self.chain.names.get(root, root)} is trusted."
        )
        online = self.revoked is not None
        context.say("It is not revoked." if online else "Pass --online to see if it is revoked.")


async def issue(
    holder: str | None = None,
    scopes: tuple[str, ...] = (),
    /,
    *,
    parent: str | None = None,
    expires: str | None = None,
    hops: int | None = None,
    audience: str | None = None,
    uses: int | None = None,
    amount: str | None = None,
    approver: tuple[str, ...] = (),
    quorum: int | None = None,
    send: bool = False,
    genesis: str | None = None,
    by: str | None = None,
    signer: str | None = None,
    unsigned: bool = False,
    draft: str | None = None,
    signature: str | None = None,
    context: Common,
) -> Issued | Unsigned:
    """Sign a grant and print it. This needs no node, unless it is sent.

    Args:
        holder: Who may use it: an address, a contact, or an agent of this home.
        scopes: What it allows, such as edit:auth or open-pr.
        parent: The grant, or its id, to pass part of on. Without it the issuer is the root.
        expires: How long it lasts, such as 2h. One hour, or as long as its parent.
        hops: How many times it may be passed on. Three, or one fewer than its parent.
        audience: The one receiver that honours it.
        uses: How many tasks it may start. This needs an audience.
        amount: How much they may spend, such as "5 ALGO". This needs an audience.
        approver: Someone who must approve each use. Repeat it for several.
        quorum: How many of the approvers must. One by default.
        send: Also send it to its holder, whose agent stores it.
        genesis: The network's genesis hash, where no node can be asked.
        by: The issuer, if not the agent in use: a key of this home, or an address.
        signer: The key that signs for an issuer whose account was rekeyed.
        unsigned: Print the text to be signed elsewhere, and a draft.
        draft: That draft, in place of the holder, scopes and limits.
        signature: The signature on its text, in base64.
    """
    from algochat.delegation import issue as builder
    from algochat.delegation.grant import Grant

    signing = Signing(context)
    options = (expires, hops, audience, uses, amount, approver, quorum)
    if draft is None and signature is None and holder:
        above = None if parent is None else await signing.grant(parent)
        grant = builder.unsigned(
            await signing.address(by),
            await signing.address(holder),
            scopes,
            genesis or (above.genesis_hash if above else await signing.genesis_hash()),
            above,
            time.time(),
            await _limits(signing, *options),
        )
    elif draft and signature and {holder, parent, *options} <= {None, ()}:
        grant = Grant.from_text(draft)
    else:
        message = "Give either a holder and scopes, or --draft and --signature with no limits"
        raise BadInput("usage", message, "Pass --unsigned with the first to get a draft")
    text = builder.draft_of(grant, await signing.signer(grant.issuers[-1], signer))
    if unsigned:
        return Unsigned(text.signer, text.text, str(grant))
    meaning = [f"On {_network(grant)}:", *terms.explain(grant.steps, signing.names())]
    return await _issued(signing, signing.sign(text, signature, meaning), send)


async def narrow(
    holder: str,
    scopes: tuple[str, ...],
    /,
    *,
    parent: str | None = None,
    expires: str | None = None,
    hops: int | None = None,
    audience: str | None = None,
    uses: int | None = None,
    amount: str | None = None,
    send: bool = False,
    context: Common,
) -> Issued:
    """Pass on part of a grant that this agent holds. This never makes a root grant.

    Args:
        holder: Who may use it: an address, a contact, or an agent of this home.
        scopes: What it allows, within what is held.
        parent: The grant, or its id. Without it, a stored one that covers the scopes.
        expires: How long it lasts, such as 30m. As long as its parent by default.
        hops: How many times it may be passed on. One fewer than its parent by default.
        audience: The one receiver that honours it.
        uses: How many tasks it may start. This needs an audience.
        amount: How much they may spend, such as "5 ALGO". This needs an audience.
        send: Also send it to its holder, whose agent stores it.
    """
    signing = Signing(context)
    agent = await signing.agent(publish=send)
    limits = await _limits(signing, expires, hops, audience, uses, amount, (), None)
    grant = agent.narrow(await signing.address(holder), scopes, parent=parent, **limits)
    return await _issued(signing, grant, send)


async def inspect(
    grant: Text = None, /, *, file: File = None, online: bool = False, context: Common
) -> Inspection:
    """Explain a grant in plain words, and check its signatures, narrowing and expiry.

    Args:
        grant: Its text, or the id of a stored one. Without it, standard input is read.
        file: A file that holds its text.
        online: Also look for a revocation, and know the contacts' names and confirmed signers.
    """
    from algochat.delegation.check import verify_grant

    signing, fault, revoked, signers = Signing(context), None, None, {}
    found = await signing.grant(context.text(grant, file, what="the grant"))
    if online:
        agent = await signing.agent()
        signers = {account: key for account, key in agent.signers().items() if key}
        if revoked := await agent.is_revoked(found):
            fault = "It was revoked"
    try:
        verify_grant(found, at=datetime.now(UTC), signers=signers)
    except Refused as refusal:
        fault = refusal.message
    return Inspection(Chain.of(found, signing.names()), _network(found), not fault, fault, revoked)


async def list_grants(*, context: Common) -> Grants:
    """List the grants that this agent holds, and those that it has sent."""
    agent = await context.start()
    names = context.names(agent)
    held, sent = agent.grants(), agent.grants_sent()
    return Grants([Chain.of(g, names) for g in held], [Chain.of(g, names) for g in sent])


async def add(grant: Text = None, /, *, file: File = None, context: Common) -> Chain:
    """Store a grant that is made out to this agent, for `ask` and `grant narrow` to pick.

    Args:
        grant: Its text. Without it, standard input is read.
        file: A file that holds its text.
    """
    text = context.text(grant, file, what="the grant")
    agent = await context.start()
    return Chain.of(agent.keep_grant(text), context.names(agent))


async def show(to: str, grant: Text = None, /, *, file: File = None, context: Common) -> Sent:
    """Show a held grant to an agent, so that it counts for what is asked of it in conversation.

    Args:
        to: An address, a contact, or another agent of this home.
        grant: Its text, or its id. Without it, standard input is read.
        file: A file that holds its text.
    """
    text = context.text(grant, file, what="the grant")
    agent = await context.start(publish=True)
    with context.progress("Waiting for the network"):
        return Sent.of(await agent.send_grant(text, to=context.resolve(agent, to)))


async def revoke(
    grant: Text = None,
    /,
    *,
    file: File = None,
    link: int | None = None,
    by: str | None = None,
    signer: str | None = None,
    unsigned: bool = False,
    signature: str | None = None,
    context: Common,
) -> Sent | Unsigned:
    """End a grant, and all that were made from it. The agent in use posts it and pays the fee.

    Args:
        grant: Its text, or the id of a stored one. Without it, standard input is read.
        file: A file that holds its text.
        link: The link to end, counted from 1 at the root. The last by default.
        by: Who revokes, if not the agent in use: the link's issuer, or anyone above it.
        signer: The key that signs for them, if their account was rekeyed.
        unsigned: Print the text to be signed elsewhere.
        signature: The signature on that text, in base64.
    """
    from algochat.delegation.grant import refuse_short_id
    from algochat.delegation.revocation import draft_revocation

    signing = Signing(context)
    refuse_short_id(text := context.text(grant, file, what="the grant"))
    found = await signing.grant(text)
    if link is not None and not 0 < link <= len(found.links):
        message = f"The grant's links go from 1 to {len(found.links)}"
        raise BadInput("usage", message, "See them with `algochat grant inspect`")
    found, revoker = replace(found, links=found.links[:link]), await signing.address(by)
    draft = draft_revocation(revoker, found, signer=await signing.signer(revoker, signer))
    if unsigned:
        return Unsigned(draft.signer, draft.text)
    meaning = ["This ends the last link of:", *terms.explain(found.steps, signing.names())]
    revocation = signing.sign(draft, signature, meaning)
    agent = await signing.agent()
    with context.progress("Waiting for the network"):
        return Sent.of(await agent.revoke(revocation))


async def _limits(
    signing: Signing,
    expires: str | None,
    hops: int | None,
    audience: str | None,
    uses: int | None,
    amount: str | None,
    approvers: tuple[str, ...],
    quorum: int | None,
) -> "Limits":
    return {
        "expires": expires,
        "hops": hops,
        "audience": None if audience is None else await signing.address(audience),
        "uses": uses,
        "amount": amount,
        "approvers": [await signing.address(who) for who in approvers],
        "quorum": quorum,
    }


async def _issued(signing: Signing, grant: "Grant", send: bool) -> Issued:
    if send:
        await (await signing.agent(publish=True)).send_grant(grant)
    return Issued(grant.id, str(grant), send)


def _network(grant: "Grant") -> str:
    hash_ = b64encode(grant.genesis_hash).decode()
    return next((name for name, known in GENESIS_HASHES.items() if known == hash_), hash_)


OPERATIONS = (
    Group("grant", "Allow an agent to ask for something, and take it back."),
    Operation("grant issue", issue),
    Operation("grant narrow", narrow),
    Operation("grant inspect", inspect),
    Operation("grant list", list_grants),
    Operation("grant add", add),
    Operation("grant show", show),
    Operation("grant revoke", revoke),
)
