"""Commands that save an agent to one encrypted file, and bring it back from one."""

from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from algochat.cli.context import Common, Context, File
from algochat.cli.operation import Operation
from algochat.cli.terms import when
from algochat.errors import AlgoChatError, NodeUnavailable

if TYPE_CHECKING:
    from algochat.identity import Identity
    from algochat.recovery import RecoveryPhrase


@dataclass(frozen=True)
class BackupFile:  # A backup, and what it is of.
    file: Path
    name: str
    address: str
    network: str
    made: datetime
    protected: bool  # so only the recovery phrase opens it, and otherwise the 25 words do
    signer: str | None  # the key that its account was rekeyed to, whose words then count
    size_bytes: int

    def show(self, context: Context) -> None:
        context.say(
            f"Wrote {self.name} on {self.network} to {self.file} ({self.size_bytes:,} bytes)"
        )
        if self.protected:
            context.say("Only the recovery phrase opens it.", indent=2)
        elif self.signer:
            context.say(f"Only the 25 words of its signer, {self.signer}, open it.", indent=2)
        else:
            export = f"algochat identity export --as {self.name}"
            context.say(f"Only the 25 words open it, so keep them elsewhere: {export}", indent=2)


@dataclass(frozen=True)
class Restored(BackupFile):  # An agent that is back.
    note: str | None  # what is left to do, if it could not be started

    def show(self, context: Context) -> None:
        context.say((self.name, "bold"), " ", self.address)
        context.say(f"Restored from the backup of {when(self.made)}.", indent=2)
        context.say(self.note or "Do not run the old home again.", indent=2)


async def backup(file: Path, /, *, replace: bool = False, context: Common) -> BackupFile:
    """Write the agent's key and state to one encrypted file. The agent may be running.

    Args:
        file: A new file, which only the agent's phrase opens.
        replace: Replace an older backup of this agent and network, once the new one is whole.
    """
    try:
        agent = await context.open()
    except NodeUnavailable:
        if not (stored := await context.open_without_node()):
            raise
        agent = stored
    with context.progress("Writing"):
        return BackupFile(file, **asdict(await agent.backups.save(file, replace=replace)))


async def restore(
    file: Path, /, *, phrase_file: File = None, moved: bool = False, context: Common
) -> Restored:
    """Bring an agent back from a backup, under its own name or the one given with --as.

    Args:
        file: The backup.
        phrase_file: A file with the recovery phrase, or the 25 words of an identity that has none.
            Without one, they come from a pipe or a prompt.
        moved: The old home has not run since the backup, so nothing is in doubt.
    """
    from algochat.agent import backup
    from algochat.cli import phrases

    home = context.household

    def phrase_for(is_protected: bool) -> "RecoveryPhrase | Identity":
        if home.given and not (is_protected or phrase_file):
            return home.given
        given = phrases.read(phrase_file, phrases.RECOVERY if is_protected else phrases.WORDS)
        home.recovery = given.recovery
        return given.one(prefer_recovery=is_protected)

    network = await context.find_network()
    place = backup.Place(context.name, context.home, network, home.keystore, home.given)
    with context.progress("Restoring"):
        restored = await backup.restore(file, phrase_for, place, moved=moved)
    note = None
    try:
        await context.start(restored.name)
    except AlgoChatError as error:
        again = f"algochat init {restored.name}{' --phrase-file FILE' * restored.protected}"
        note = f"It has not caught up yet: {error.message}. {error.fix}, then run `{again}`."
    return Restored(file, **asdict(restored), note=note)


OPERATIONS = (Operation("backup", backup), Operation("restore", restore))
