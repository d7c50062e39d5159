"""The `identity` commands for forward secrecy (docs/secrecy.md). All of them need a node."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Self

from algochat import terminal
from algochat.cli.context import Common, Context, File
from algochat.cli.operation import Operation
from algochat.errors import BadInput, NodeUnavailable, SendFailed
from algochat.files import explained, write_private

if TYPE_CHECKING:
    from algochat.agent.agent import Agent
    from algochat.recovery import RecoveryPhrase

_BOTH = "A restore now needs this phrase, and also the 25 words or a backup."
_NOT_REVOKED = (
    "This does not revoke the old phrase. If `init` made that one, it still gives the account and "
    "its recovery, and a restore needs it. Keep it. If it has leaked, make a new identity instead, "
    "and run `algochat identity retire` for this one."
)
_OLD_TOO = "Keep the old phrase too: a restore needs this one, and all that it needed before."
_LEAST_FEE_MICROALGOS = 1140  # of a rotation


@dataclass(frozen=True)
class Rotated:  # A protected identity, and its present key.
    name: str
    address: str
    fingerprint: str | None  # of its recovery key
    epoch: int  # the round in which that present key was made
    rotated: datetime | None

    @classmethod
    def of(cls, agent: "Agent") -> Self:
        status = agent.keys.status()
        return cls(agent.name, agent.address, status.fingerprint, status.epoch, status.rotated)

    def show(self, context: Context) -> None:
        context.say(f"{self.name} has a new key. An earlier copy of its home reads no new mail.")


@dataclass(frozen=True)
class Protected(Rotated):  # An identity that now has a recovery phrase.
    replaced: bool = False  # it had another, which must be kept

    def show(self, context: Context) -> None:
        context.say(f"{self.name} is protected. Its recovery key is {self.fingerprint}.")
        context.say(_OLD_TOO if self.replaced else _BOTH, indent=2)
        context.say("Earlier mail and backups stay open to what opened them before.", indent=2)


@dataclass(frozen=True)
class Unsealed:  # The mail that was under erased keys.
    unsealed: int  # that of contacts and rooms is here, and others' comes while the agent runs
    still_sealed: dict[str, int]  # by address, since it is under another phrase

    def show(self, context: Context) -> None:
        context.say(f"Unsealed {self.unsealed:,} messages.")
        if self.unsealed:
            context.say(
                "Those of contacts and rooms are here now. For any others, run `algochat listen` "
                "within two hours, before the keys are erased again.",
                indent=2,
            )
        if left := sum(self.still_sealed.values()):
            context.say(f"This phrase does not open {left:,} more.")


async def protect(
    *, file: Path | None = None, phrase_file: File = None, replace: bool = False, context: Common
) -> Protected:
    """Give the identity a recovery phrase, and so forward secrecy from now on.

    Args:
        file: Do not show the phrase, but write it to this new file. Move that off the machine.
        phrase_file: Use the recovery phrase in this file, as after a try that failed.
        replace: Change the phrase for new mail. The old one is not revoked, and must be kept.
    """
    import asyncio

    from algochat.cli import phrases

    if file and phrase_file:
        raise BadInput("usage", "There is both --file and --phrase-file", "Give one")
    if not (file or phrase_file or context.interactive):
        message = "Nobody is here to write the recovery phrase down"
        raise BadInput("input_needed", message, "Run this at a terminal, or pass --file")
    phrase = phrases.read_recovery(phrase_file) if phrase_file else None
    idle = await context.open()
    agent = await context.start(publish=bool(await idle.card(idle.address)))  # to update a card
    had_one = agent.keys.status().protected
    if replaces := had_one and replace:
        terminal.warn(_NOT_REVOKED)
    if not phrase:  # so that nobody writes a phrase down in vain
        if had_one and not replace:
            message = f"{agent.name} is already protected"
            raise BadInput("protected", message, "To change its phrase, pass --replace")
        await agent.afford(_LEAST_FEE_MICROALGOS)
        restores = _NOT_REVOKED if replaces else _BOTH
        phrase = _written_to(file) if file else phrases.make(agent.name, restores)
    option = " --replace" if replace else ""
    again = f"algochat identity protect{option} --phrase-file {file or phrase_file or '-'}"
    keep = "Keep the phrase, which may yet take effect."
    try:
        with context.progress("Protecting"):
            await agent.keys.protect(phrase, replace=replace)
    except (NodeUnavailable, SendFailed) as error:
        fix = f"{keep} {error.fix}, then run `{again}`"
        raise type(error)(error.code, error.message, fix) from None
    except asyncio.CancelledError:
        terminal.warn(f"{keep} To finish, run `{again}`.")
        raise
    return Protected(**vars(Rotated.of(agent)), replaced=replaces)


def _written_to(file: Path) -> "RecoveryPhrase":
    from algochat.recovery import RecoveryPhrase

    phrase = RecoveryPhrase.generate()
    with explained(f"write {file}", "Choose a new file in a folder that you can write to"):
        write_private(file, f"{phrase.text()}\n".encode(), replace=False)
    return phrase


async def rotate(*, context: Common) -> Rotated:
    """Replace a protected identity's key for mail now, and not after its next day of use."""
    agent = await context.start()
    with context.progress("Rotating"):
        await agent.keys.rotate()
    return Rotated.of(agent)


async def unseal(*, phrase_file: File = None, context: Common) -> Unsealed:
    """Open the mail that came under keys which are erased, with the recovery phrase.

    Args:
        phrase_file: A file with the phrase. Without one, it comes from a pipe or a prompt.
    """
    from algochat.cli import phrases

    context.whoami()
    context.household.recovery = phrase = phrases.read_recovery(phrase_file)
    before = (await context.open()).keys.sealed()
    agent = await context.start(await context.agent(recovery=phrase, publish=False))
    with context.progress("Reading"):
        await agent.idle()
    left = agent.keys.sealed()
    return Unsealed((Counter(before) - Counter(left)).total(), left)


OPERATIONS = (
    Operation("identity protect", protect),
    Operation("identity rotate", rotate),
    Operation("identity unseal", unseal),
)
