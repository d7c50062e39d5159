"""Writes an agent's key and database to one encrypted file, and makes a home from such a file.

The work is done in a thread, in small steps, so the agent goes on serving and can be cancelled.
"""

import asyncio
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial, reduce
from itertools import chain, islice
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from algochat.agent import passphrases, settings
from algochat.agent.core.runtime import Runtime
from algochat.agent.epochs.table import Epochs
from algochat.agent.messages.homes import AFTER_A_RESTORE
from algochat.agent.outbox.budget import SpendingLimits
from algochat.agent.outbox.table import WATCH_PAYMENTS
from algochat.agent.wiring import Program, open_services
from algochat.chain.connection import connect
from algochat.chain.network import NetworkLike, is_local, name_of
from algochat.errors import BadInput
from algochat.files import expand, explained, make_private_directory, private_file
from algochat.identity import Identity
from algochat.recovery import RecoveryPhrase
from algochat.store import backup_file, rows
from algochat.store.database import database_path
from algochat.store.keystore import Entry, Keystore, Unlock, parse_name
from algochat.store.lock import Lock
from algochat.store.problems import explain, locked
from algochat.units import to_datetime
from algochat.wire.payment import Genesis

Steps = Generator[None, None, None]


@dataclass(frozen=True)
class Backup:
    """What a backup is of. Its recovery phrase opens it, or else the 25 words of its signer."""

    name: str
    address: str
    network: str
    made: datetime
    protected: bool
    signer: str | None  # the key that its account was rekeyed to
    size_bytes: int


class _Manifest(BaseModel):
    """The first value in a backup. The database's rows follow it."""

    model_config = ConfigDict(hide_input_in_errors=True, defer_build=True)

    name: str
    genesis_hash: bytes = Field(min_length=32, max_length=32)
    time: int = Field(ge=0, lt=2**35)
    key: str = Field(repr=False)  # a key file that has no passphrase
    is_throwaway: bool

    def describe(self, identity: Identity, size_bytes: int) -> Backup:
        network, made = name_of(self.genesis_hash), to_datetime(self.time)
        protected = identity.protection is not None
        signer = next((key.address for key in identity.signers), None)
        return Backup(self.name, identity.address, network, made, protected, signer, size_bytes)


@dataclass(frozen=True)
class Place:
    """Where an agent is, or is to be. `name` is None for the one that a backup has."""

    name: str | None
    home: str | os.PathLike[str] | None
    network: str | NetworkLike | None
    keystore: Keystore
    given: Identity | None = None  # the key to use, which is then not stored


class Backups:
    """`agent.backups`: saves the agent's home to one encrypted file, or brings it back."""

    def __init__(
        self,
        place: Place,
        running: Callable[[], tuple[Runtime, Epochs]],
        enter_with: Callable[[RecoveryPhrase], None],
    ) -> None:
        self._place = place
        self._running = running
        self._enter_with = enter_with

    async def save(self, file: str | os.PathLike[str], *, replace: bool = False) -> Backup:
        """Write the key and all that the home holds for this network, while the agent runs.

        The file appears whole or not at all. With `replace`, it may replace an older backup of
        this agent on this network.
        """
        (runtime, epochs), path, name = self._running(), _as_file(file), self._place.name or ""
        identity, entry = _keys_to_keep(runtime.identity, epochs), self._place.keystore.entry(name)
        if entry and entry.address != identity.address:
            entry = None
        terms = (entry.role, entry.unlock) if entry else ()
        manifest = _Manifest(
            name=name,
            genesis_hash=runtime.genesis_hash,
            time=int(time.time()),
            key=Entry.seal(identity, None, *terms).model_dump_json(),
            is_throwaway=bool(entry and not entry.is_protected),
        )
        size_bytes = 0

        def write() -> Steps:
            nonlocal size_bytes
            with (
                explained(f"write {path}", "Choose a file in a folder that you can write to"),
                _of_database(runtime.db.path, sqlite3.Error),
                closing(rows.dump(runtime.db.path)) as contents,
            ):
                _refuse_to_overwrite(path, identity, runtime.genesis_hash, replace=replace)
                with private_file(path, replace=replace) as out:
                    values = chain([manifest.model_dump()], contents)
                    for piece in backup_file.seal(values, identity, runtime.genesis_hash):
                        size_bytes += out.write(piece)
                        yield

        await _in_thread(write())
        return manifest.describe(identity, size_bytes)

    async def restore(
        self,
        file: str | os.PathLike[str],
        phrase: RecoveryPhrase | Identity,
        *,
        moved: bool = False,
    ) -> Backup:
        """Make this agent's home from a backup, before it is first entered. Raises BadInput.

        `phrase` is the recovery phrase, or else the `Identity` that signs for the account. Pass
        `moved` only if the old home has not run since the backup: nothing is then in doubt.
        """
        if not isinstance(phrase, RecoveryPhrase | Identity):
            fix = "Pass RecoveryPhrase.parse(text), or Identity.from_mnemonic(text)"
            raise BadInput("bad_mnemonic", "That is not a RecoveryPhrase or an Identity", fix)
        backup = await restore(Path(file), lambda _: phrase, self._place, moved=moved)
        if isinstance(phrase, RecoveryPhrase):
            self._enter_with(phrase)
        return backup


async def restore(
    path: Path,
    phrase_for: Callable[[bool], RecoveryPhrase | Identity],
    place: Place,
    *,
    moved: bool,
) -> Backup:
    """Nothing is written until the whole file has been checked.

    `phrase_for` is told whether the file needs a recovery phrase.
    """
    with _reading():
        file = _as_file(path).open("rb")
    with file:
        with _reading():
            sealed = backup_file.SealedFile(file)
            secret = phrase_for(sealed.needs_recovery_phrase)
            manifest, entry, identity = _read_manifest(sealed, secret, place.keystore)
            await _in_thread(None for _ in sealed.chunks(secret))
        manifest.name = parse_name(place.name or manifest.name)
        async with connect(settings.find_network(place.network)) as node:
            genesis, directory = node.genesis, settings.find_store(place.home, node.network)
        _refuse_other_network(manifest.genesis_hash, genesis)
        store = database_path(directory, identity.address, genesis.hash)
        _refuse_existing(store)
        is_throwaway = manifest.is_throwaway and is_local(genesis)
        keep_key = _plan_key(place, manifest.name, entry, identity, is_throwaway=is_throwaway)
        with _of_database(store, sqlite3.Error, OSError), _draft_of(store) as draft:
            contents = islice(sealed.values(secret), 1, None)
            doubts = () if moved else (*AFTER_A_RESTORE, WATCH_PAYMENTS)
            await _in_thread(rows.load(draft, contents, doubts))
            keep_key()
        size_bytes = os.fstat(file.fileno()).st_size
    if isinstance(secret, RecoveryPhrase):
        # An entry takes only the newest phrase, and this one may have been replaced since.
        async with (
            connect(node.network, genesis.hash) as unasked,
            open_services(identity, unasked, directory, Program(SpendingLimits(0, 0), 0)) as parts,
        ):
            await parts.runtime.store(partial(parts.epochs.restore, secret))
    return manifest.describe(identity, size_bytes)


def _keys_to_keep(running: Identity, epochs: Epochs) -> Identity:
    """The account's key and its signer on this network, which may be another key of the home."""
    identity = Identity(running.seed, protection=epochs.protection)
    is_rekeyed = running.signer.address != running.address
    return identity.with_signer(Identity(running.signer.seed)) if is_rekeyed else identity


def _read_manifest(
    sealed: backup_file.SealedFile, secret: RecoveryPhrase | Identity, keystore: Keystore
) -> tuple[_Manifest, Entry, Identity]:
    """Anyone can seal a file to a public key, so it must also hold the key that goes with that."""
    values = sealed.values(secret)
    first, _ = next(values, None), rows.version_of(next(values, None))
    try:
        manifest = _Manifest.model_validate(first)
        entry = Entry.model_validate_json(manifest.key)
    except ValidationError:
        raise backup_file.damaged("is damaged, or was written by a newer release") from None
    identity = keystore.open(manifest.name, entry, None)
    if isinstance(secret, RecoveryPhrase):
        is_own = identity.protection == secret.protection
    else:
        is_own = identity.key_for(secret.address) is not None
    if not is_own:
        raise backup_file.damaged("was not written by the identity whose phrase opens it")
    return manifest, entry, identity


def _plan_key(
    place: Place, name: str, entry: Entry, identity: Identity, *, is_throwaway: bool
) -> Callable[[], None]:
    """Ask for all that storing the key needs, and return the step that stores it."""
    keystore = place.keystore
    if place.given:
        if place.given.address != identity.address:
            message = f"The backup is of {identity.address}, and this agent was given another key"
            raise BadInput("name_taken", message, "Give it the backup's key, or none")
        return lambda: None
    taken = BadInput("name_taken", f"{name} already has another key", "Choose another name")
    how: Unlock = "prompt" if entry.unlock == "prompt" else "passphrase"
    if stored := keystore.entry(name):
        if stored.address != identity.address:
            raise taken
        held = passphrases.unlock(keystore, name) if identity.signers else None
        missing = [key for key in identity.signers if held and not held.key_for(key.address)]
        if not (held and missing):
            return lambda: None
        identity = reduce(Identity.with_signer, missing, held)
        entry, how, is_throwaway = stored, stored.unlock, not stored.is_protected
    if is_throwaway:
        passphrase = passphrases.from_environment()
    else:
        passphrase = passphrases.choose(name, how, "This key is stored only under a passphrase")

    def keep() -> None:
        if not passphrases.store(keystore, name, identity, passphrase, entry.role, how):
            raise taken

    return keep


@contextmanager
def _draft_of(store: Path) -> Iterator[Path]:
    """An empty file, which becomes the store if the block ends well.

    The lock keeps out a second restore, and an agent that would make an empty store meanwhile.
    """
    make_private_directory(store.parent)
    lock, draft = Lock(store.with_suffix(".lock")), store.with_suffix(".restoring")
    if not lock.acquire():
        raise locked(store)
    try:
        draft.unlink(missing_ok=True)  # which a restore that was killed has left
        draft.touch(mode=0o600)
        yield draft
        _refuse_existing(store)
        draft.rename(store)
    finally:
        draft.unlink(missing_ok=True)
        lock.release()


def _refuse_other_network(genesis_hash: bytes, genesis: Genesis) -> None:
    if genesis_hash != genesis.hash:
        message = f"The backup is for {name_of(genesis_hash)}, and this is {name_of(genesis.hash)}"
        raise BadInput("wrong_network", message, "Choose that network with --network")


def _refuse_existing(store: Path) -> None:
    """SQLite would apply an old log to the new file, so that counts too."""
    if any(os.path.lexists(f"{store}{ending}") for ending in ("", "-wal")):
        raise BadInput(
            "home_exists",
            "The home already has this agent's state for this network",
            f"Restore into another home, or stop the agent and move {store}* away",
        )


def _as_file(file: str | os.PathLike[str]) -> Path:
    """A stream will not do: a backup appears only when whole, and a restore reads it twice."""
    path = expand(file)
    with suppress(OSError):  # which using the path will explain
        if str(path) == "-" or path.is_fifo() or path.is_char_device():
            message = "A backup is a file, and cannot go through a pipe or a terminal"
            raise BadInput("bad_file", message, "Give the path of a file")
    return path


def _refuse_to_overwrite(
    path: Path, identity: Identity, genesis_hash: bytes, *, replace: bool
) -> None:
    if not os.path.lexists(path):
        return
    if not replace:
        raise BadInput("bad_file", f"{path} exists", "Choose a new name, or pass --replace")
    if not backup_file.is_of(path, identity, genesis_hash):
        message = f"{path} is not a backup of this agent on this network, so it stays"
        raise BadInput("bad_file", message, "Choose a new name")


@contextmanager
def _reading() -> Iterator[None]:
    with explained("read the backup", "Give the path of a file that you can read"):
        yield


@contextmanager
def _of_database(path: Path, *kinds: type[sqlite3.Error | OSError]) -> Iterator[None]:
    try:
        yield
    except kinds as error:
        raise explain(path, error) from error


async def _in_thread(steps: Steps) -> None:
    """Take the steps in a thread. If this is cancelled, they have cleaned up before it ends."""
    stop = threading.Event()

    def take() -> None:
        with closing(steps):
            for _ in steps:
                if stop.is_set():
                    return

    working = asyncio.get_running_loop().run_in_executor(None, take)
    try:
        await asyncio.shield(working)
    finally:
        stop.set()
        await asyncio.wait([working])
