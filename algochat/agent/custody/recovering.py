"""Takes an identity back from a thief, with its recovery phrase (docs/recovery.md).

What is left to do is worked out from the chain, so a run that was cut short is finished by the
next, from any home. The rekeying goes first, as it is a race.

A fresh epoch is posted only after the succession has landed. Until then the thief could post one
with a higher number, and readers take no epoch that is numbered below the succession's round.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Literal, NamedTuple

from algochat.agent import settings
from algochat.agent.core.runtime import log
from algochat.agent.custody import survey
from algochat.agent.custody.key_file import KeyFile
from algochat.agent.custody.session import Home, opened
from algochat.agent.custody.signing import Step, send, valid_rounds
from algochat.agent.outbox.funds import MIN_BALANCE
from algochat.agent.peers.lineage import Lineage, has_posted
from algochat.agent.wiring import Services
from algochat.chain.algod import Account
from algochat.chain.connection import Chain, connect
from algochat.chain.dispenser import top_up
from algochat.chain.network import NetworkLike
from algochat.delegation.succession import Succession
from algochat.errors import BadInput, SendFailed
from algochat.identity import Identity
from algochat.recovery import RecoveryPhrase
from algochat.units import format_amount, parse_duration
from algochat.wire.announcement import fingerprint
from algochat.wire.card import Card
from algochat.wire.places import bulletin

MAX_TOLD = 200  # peers. Any other finds out when it next writes to the account, or hears from it.
_ENOUGH = 50_000  # microalgos for a succession, an epoch, a card and a few peers
_MOST_GENERATIONS = 256  # that are tried against a key in the home

Action = Literal["rekey", "move", "vouch", "finish"]


@dataclass(frozen=True)
class Recovery:
    """What a recovery will do, or has done.

    `rekey` gives the account a new signer, and `move` names a new address. `vouch` names the signer
    that the account has already, and `finish` completes an earlier recovery.
    """

    name: str  # of its key in the home
    action: Action
    stolen: str  # the account's address before
    address: str
    signer: str
    doubted_round: int
    fingerprint: str  # of the recovery key
    is_followed: bool  # whether that was on the first card, so that contacts need not confirm it
    identity: Identity = field(repr=False, compare=False)


class _Plan(NamedTuple):
    """A recovery, and what it takes."""

    recovery: Recovery
    succession: Succession  # signed only when it is posted, for the rounds of that moment
    sender: Identity | None  # who posts the succession, unless it is posted already
    bulletin: survey.Bulletin  # of the stolen account


async def recover(
    name: str,
    phrase: RecoveryPhrase,
    *,
    network: str | NetworkLike | None = None,
    home: Home = None,
    identity: Identity | None = None,
    since: str | timedelta | None = None,
    again: bool = False,
    keep_signer: bool = False,
    confirm: Callable[[Recovery], object] = lambda _: None,
) -> Recovery:
    """End a stolen key, and store the one that follows it under `name`. It is safe to run again.

    `since`, such as "3d", limits the doubt to what the account has sent in that time. `again` is
    for a second theft. `keep_signer` vouches for a key that the account was rekeyed to, and that
    the home holds. `confirm` is shown the plan before anything changes, and may raise. With
    `identity`, no key is stored, so keep the result's. It acts on one network. Raises BadInput
    or SendFailed.
    """
    if not isinstance(phrase, RecoveryPhrase):
        fix = "Pass RecoveryPhrase.parse(text)"
        raise BadInput("bad_mnemonic", "That is not a RecoveryPhrase", fix)
    seconds = None if since is None else parse_duration(since)
    named = key_file = KeyFile(name, home, identity)
    async with connect(settings.find_network(network)) as chain:
        lineage = await Lineage.read(chain, phrase)
        if earlier := await _left_behind(chain, lineage, named, again=again):
            key_file = KeyFile(earlier, home, identity and phrase.identity())
        planner = _Planner(chain, lineage, key_file)
        plan = await planner.plan(seconds, again=again, keep_signer=keep_signer)
        recovery, new_file = plan.recovery, key_file
        is_moving_too = earlier and earlier != named.stolen_name(recovery.address)
        if is_moving_too or named.is_kept_for_another(recovery.address):
            new_file = named.beside(recovery.identity)
        confirm(recovery := replace(recovery, name=new_file.name))
        funding = await _funding(chain, plan, phrase)
        new_file.prepare(recovery.identity, chain.genesis)
        plan = plan._replace(succession=await _race(chain, plan, phrase, funding))
        async with opened(recovery.identity, chain, home, phrase) as services:
            posted = services.cards.last_posted()
            if recovery.address != recovery.stolen:
                posted = await key_file.bring_over(services, recovery.stolen)
            new_file.store(recovery.identity)
            await _finish(services, plan, name, posted)
    return recovery


async def _left_behind(
    chain: Chain, lineage: Lineage, key_file: KeyFile, *, again: bool
) -> str | None:
    """If the key is from a move on another network, the name for its stolen account on this one."""

    async def is_here(account: str) -> bool:
        return bool((await chain.account(account)).amount) or await has_posted(chain, account)

    phrase, key = lineage.phrase, key_file.identity
    if not key or key.protection != phrase.protection or lineage.made(key.address):
        return None
    accounts = {
        a: name for a, name in key_file.earlier(phrase.identity()).items() if await is_here(a)
    }
    still_open = [account for account in accounts if not lineage.last(account)]
    # Anyone can pay the key's address, so only a post shows that it is in use here.
    is_in_use = await has_posted(chain, key.address)
    chosen = None if is_in_use else next(iter(still_open or accounts), None)
    for account in accounts if again else still_open:
        if account not in (chosen, key.address):
            advice = "The earlier account %s is not recovered by this run. Run it for %s too."
            log.warning(advice, account, accounts[account])
    return accounts[chosen] if chosen else None


class _Planner:
    """Decides what to do from the state of the chain. It changes nothing."""

    def __init__(self, chain: Chain, lineage: Lineage, key_file: KeyFile) -> None:
        self._chain = chain
        self._lineage = lineage
        self._phrase = lineage.phrase
        self._key_file = key_file

    async def plan(self, seconds: int | None, *, again: bool, keep_signer: bool) -> _Plan:
        chain, phrase = self._chain, self._phrase
        identity = self._lineage.current(self._key_file.identity)
        signer = (await chain.account(identity.address)).auth_addr or identity.address
        holder = identity.key_for(signer) or self._lineage.made(signer)
        holder = holder or self._key_file.find(signer)
        identity.signer = holder or identity
        if holder and not again and (done := self._done(identity.address, signer)):
            return await self._with("finish", done, identity, None)
        if keep_signer and (not holder or signer == identity.address):
            message = f"{identity.address} is not rekeyed to another key of this home"
            raise BadInput("wrong_signer", message, "Import that key, or leave out --keep-signer")
        if seconds is not None:
            doubted = await survey.first_round_within(chain, identity.address, seconds)
        else:
            doubted = await chain.now() + 1 if keep_signer else 1
        generation = self._next_generation(identity)
        successor = holder if holder and keep_signer else self._lineage.key(generation)
        succession = Succession(
            *(identity.address, generation, not holder, successor.address),
            *(doubted, phrase.signer.address),
        )
        if not holder:
            return await self._with("move", succession, successor, successor)
        if keep_signer:
            return await self._with("vouch", succession, identity, identity)
        return await self._with("rekey", succession, identity.with_signer(successor), identity)

    def _done(self, account: str, signer: str) -> Succession | None:
        """The succession that left the account as it is, if one did."""
        last = self._lineage.last(account) or self._lineage.move_to(account)
        return last if last and last.successor == signer else None

    def _next_generation(self, identity: Identity) -> int:
        """One above all that the phrase has used here, even any that only the home knows of."""
        used = [succession.generation for succession in self._lineage.successions]
        key = self._lineage.key
        used += [n for n in range(1, _MOST_GENERATIONS) if identity.key_for(key(n).address)]
        return max(used, default=0) + 1

    async def _with(
        self, action: Action, succession: Succession, identity: Identity, sender: Identity | None
    ) -> _Plan:
        """Complete a plan. Raises BadInput unless the phrase is that of the account."""
        phrase, stolen, given = self._phrase, succession.account, self._key_file.identity
        past = await survey.Bulletin.read(self._chain, stolen, phrase)
        if sender and not (past.is_of_phrase or (given and given.protection == phrase.protection)):
            raise _wrong_phrase(stolen, has_key=bool(given))
        identity.protection, key = phrase.protection, phrase.protection.recovery_key
        recovery = Recovery(
            *(self._key_file.name, action, stolen, identity.address, identity.signer.address),
            *(succession.doubted, fingerprint(key)),
            is_followed=bool(past.cards) and past.cards[0][1].recovery_key == key,
            identity=identity,
        )
        return _Plan(recovery, succession, sender, past)


async def _funding(chain: Chain, plan: _Plan, phrase: RecoveryPhrase) -> list[Step]:
    """What must come first in the group, for its sender to afford it. Raises SendFailed."""
    if not (sender := plan.sender):
        return []
    succession, action = plan.succession, plan.recovery.action
    # A thief would take what was sent to the account, so money comes by way of the next key.
    next_key = phrase.successor(succession.generation, chain.genesis.hash)
    payer = next_key if action == "rekey" else sender
    if (short := _shortfall(await chain.account(sender.address))) <= 0:
        return []
    await top_up(chain, payer.address)
    held = await chain.account(payer.address)
    if (lack := _shortfall(held) if payer is sender else max(short, MIN_BALANCE) - held.amount) > 0:
        message = f"The recovery needs {format_amount(lack)} more, for its fees"
        fix = f"Send at least that to {payer.address}, which no thief has, and run this again"
        raise SendFailed("insufficient_funds", message, fix)
    return [] if payer is sender else [Step(payer, sender.address, close_to=sender.address)]


def _shortfall(account: Account) -> int:
    return max(account.min_balance, MIN_BALANCE) + _ENOUGH - account.amount


async def _race(
    chain: Chain, plan: _Plan, phrase: RecoveryPhrase, funding: list[Step]
) -> Succession:
    """Sign the succession and post it, if that is still to do. Raises SendFailed."""
    if not (sender := plan.sender):
        return plan.succession
    params, successor = await chain.follower.params(), plan.recovery.identity.signer
    succession = plan.succession._replace(valid=valid_rounds(params))
    succession = succession.signed(chain.genesis.hash, phrase.signer, successor)
    rekey_to = successor.address if plan.recovery.action == "rekey" else None
    steps = [
        Step(sender, bulletin(succession.recovery_key), succession.encode()),
        Step(sender, bulletin(succession.account), succession.encode(), rekey_to=rekey_to),
    ]
    try:
        await send(chain, [*funding, *steps], params)
    except SendFailed as error:
        if error.code not in ("rekeyed", "cannot_pay"):
            raise
        message = "The account was rekeyed or emptied a moment ago, so nothing was sent"
        raise SendFailed("lost_race", message, "Run this again at once") from None
    return succession


async def _finish(services: Services, plan: _Plan, name: str, posted_here: Card | None) -> None:
    """Post an epoch and a card with the new key, and tell the account's peers."""
    if services.rotation.is_due():
        await services.rotation.rotate()
    own = services.bulletins.card(services.runtime.address)
    old = plan.bulletin.owners_card(plan.succession.doubted, posted_here)
    if old and not (own and (own.signer or own.address) == plan.recovery.signer):
        description, skills = old.description, old.skills
        await services.cards.publish(old.name or name, description, skills, rename=True, tasks=())
    chain, note = services.runtime.chain, plan.succession.encode()
    told = await survey.sent_note_to(chain, services.runtime.address, note)
    peers = []
    for address in (await survey.written_to(chain, plan.succession.account))[:MAX_TOLD]:
        if address not in told and (await chain.account(address)).amount:  # a room's has none
            peers.append(address)
    if peers:
        await services.outbox.post([(to, note) for to in peers], await services.outbox.prices.ask())


def _wrong_phrase(account: str, *, has_key: bool) -> BadInput:
    if has_key:
        message = f"This recovery phrase has never protected {account}"
        return BadInput("wrong_phrase", message, "Give the phrase that was made for that identity")
    fix = (
        "Check the phrase and the network. If the identity was protected later, store its 25 words "
        "first, with `algochat identity import`"
    )
    return BadInput("wrong_phrase", "This recovery phrase has no account on this network", fix)
