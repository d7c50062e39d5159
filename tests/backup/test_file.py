"""What opens a backup, and that a bad one changes nothing."""

import asyncio
import errno
import hashlib
import json
import os
import resource
from io import BytesIO
from pathlib import Path

import msgpack
import pytest
from cryptography.hazmat.primitives import hpke
from nacl import bindings as sodium

from algochat import Agent, BadInput, Identity, RecoveryPhrase, StoreUnavailable
from algochat.files import write_private
from algochat.store import backup_file, keystore, rows
from algochat.store.backup_file import CHUNK_BYTES, SealedFile
from localnet import Localnet
from tests.store.test_passing_faults import limited
from tests.support import raises

HEADER_BYTES, SEALED_CHUNK_BYTES = 1258, CHUNK_BYTES + 17


@pytest.fixture
async def saved(move, old, monkeypatch):
    monkeypatch.setenv("ALGOCHAT_PASSPHRASE", "correct horse")
    monkeypatch.setattr(keystore, "MEMORY_BYTES", 1 << 13)
    old.notebook("filler")["page"] = os.urandom(3 * CHUNK_BYTES)
    await old.backups.save(move.file)
    return move.file.read_bytes()


async def refused(move, code, match, phrase=None, **options):
    with raises(BadInput, code, match):
        bob = move.bob("new", identity=None, **options)
        await bob.backups.restore(move.file, phrase or move.identity)
    assert [
        path
        for path in (move.folder / "new").rglob("*")
        if path.suffix != ".lock" and path.is_file()
    ] == []


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def rewrite(move, change):
    values = list(SealedFile(BytesIO(move.file.read_bytes())).values(move.identity))
    change(values)
    move.file.write_bytes(b"".join(backup_file.seal(values, move.identity, bytes(32))))


async def test_the_file_shows_nothing_and_nothing_else_is_left(move, old, alice, saved):
    for secret in (old.address, alice.address, "alice", "contacts", old.identity.seed.hex()):
        assert secret.encode() not in saved
    assert move.file.stat().st_mode & 0o777 == 0o600
    assert [path.name for path in move.folder.glob("*bob*")] == ["bob.backup"]
    await move.restored()
    left = {path.suffix for path in (move.folder / "new").rglob("*") if path.is_file()}
    assert left == {".db", ".lock"}


async def test_any_damage_is_found_before_anything_is_written(move, saved):
    first, second, third = (HEADER_BYTES + n * SEALED_CHUNK_BYTES for n in (1, 2, 3))
    for data, why in [
        (b"", "not an AlgoChat backup"),
        (b"SQLite format 3\0" + saved, "not an AlgoChat backup"),
        (saved[:16] + b"\x02" + saved[17:], "newer release"),
        *((saved[:size], "cut short") for size in (16, 600, HEADER_BYTES, first, third, -1)),
        *(
            (flipped(saved, at), "damaged")
            for at in (16, 17, 600, 1200, 1220, 1230, 1250, first, len(saved) - 1)
        ),
        (saved[:first] + saved[second:third] + saved[first:second] + saved[third:], "damaged"),
        (saved + b"\n", "damaged"),
    ]:
        move.file.write_bytes(data)
        await refused(move, "bad_backup", why)
        assert not (move.folder / "new").exists()


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda values: values[1].update(version=999), "newer release"),
        (lambda values: values[0].update(key="{}"), "newer release"),
        (lambda values: values[2].update(table="x; DROP TABLE roots"), "damaged"),
        (lambda values: values[2].update(columns=["a]"]), "damaged"),
        (lambda values: values.insert(3, [1]), "damaged"),
        (lambda values: values.insert(3, [None] * len(values[2]["columns"])), "damaged"),
        (lambda values: values.__delitem__(slice(9, None)), "damaged"),
    ],
)
async def test_a_whole_file_with_the_wrong_contents(move, saved, change, why):
    rewrite(move, change)
    await refused(move, "bad_backup", why)


async def test_another_agents_backup_does_not_pass_for_ours(move, alice):
    await alice.backups.save(move.file)
    values = list(SealedFile(BytesIO(move.file.read_bytes())).values(alice.identity))
    move.file.write_bytes(b"".join(backup_file.seal(values, move.identity, bytes(32))))
    await refused(move, "bad_backup", "not written by")


@pytest.mark.parametrize("opener", ["words", "recovery"])
def test_the_known_answer_opens_with_our_code_and_by_the_protocol_alone(opener):
    vector = json.loads((Path(__file__).parents[1] / "vectors/backup.json").read_text())
    data, phrase = bytes.fromhex(vector[opener]["file"]), vector[opener]["phrase"]
    secret = Identity.from_mnemonic(phrase) if opener == "words" else RecoveryPhrase.parse(phrase)
    assert list(SealedFile(BytesIO(data)).values(secret)) == [vector["value"]]
    assert data[:18] == b"algochat-backup\n\x01" + opener[0].upper().encode()
    assert data[1242:1258] == hashlib.sha256(data[:1242]).digest()[:16]
    owner = secret if opener == "words" else secret.identity()
    purpose = b"algochat/backup-owner/1 " + bytes.fromhex(vector["genesis_hash"]) + data[1210:1226]
    assert data[1226:1242] == owner.secret(purpose, 16)
    suite = hpke.Suite(hpke.KEM.MLKEM768_X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)
    reader = secret if opener == "words" else secret.archive
    key = suite.decrypt(data[18:1186], reader.hybrid_private_key, data[:18])
    stream = sodium.crypto_secretstream_xchacha20poly1305_state()
    sodium.crypto_secretstream_xchacha20poly1305_init_pull(stream, data[1186:1210], key)
    chunk, tag = sodium.crypto_secretstream_xchacha20poly1305_pull(stream, data[1258:])
    assert (msgpack.unpackb(chunk), tag) == (vector["value"], 3)


async def test_a_wrong_phrase(move, saved):
    await refused(move, "wrong_phrase", "does not open", Identity.generate())
    await refused(move, "wrong_phrase", "had no recovery phrase", RecoveryPhrase.generate())


async def test_another_network(move, saved):
    async with Localnet() as other:
        await refused(move, "wrong_network", "The backup is for", network=other)


async def test_an_existing_home_or_name_is_left_as_it_is(move, old, alice, saved):
    old.remove_contact("alice")
    with raises(BadInput, "home_exists"):
        await move.restored("old")
    assert old.contacts() == {}
    other = move.bob("new", identity=None).address
    with raises(BadInput, "name_taken"):
        await move.bob("new", identity=None).backups.restore(move.file, move.identity)
    with raises(BadInput, "name_taken"):
        await move.bob("new", identity=alice.identity).backups.restore(move.file, move.identity)
    assert Agent("bob", home=move.folder / "new").address == other
    assert not (move.folder / "new/networks").exists()


async def test_of_two_restores_at_once_one_is_refused(move, saved):
    outcomes = await asyncio.gather(move.restored(), move.restored(), return_exceptions=True)
    [error] = [each for each in outcomes if isinstance(each, BadInput | StoreUnavailable)]
    assert error.code in ("store_busy", "home_exists")
    async with move.bob("new") as new:
        assert list(new.contacts().values()) == ["alice"]


async def test_only_a_backup_is_replaced_and_only_if_asked(move, old, saved):
    with raises(BadInput, "bad_file", "exists"):
        await old.backups.save(move.file)
    assert move.file.read_bytes() == saved
    await old.backups.save(move.file, replace=True)
    assert move.file.read_bytes() != saved
    (notes := move.folder / "notes").write_text("mine")
    for path in (notes, move.folder):
        with raises(BadInput, "bad_file", "not a backup"):
            await old.backups.save(path, replace=True)
    with raises(BadInput, "bad_file", "No such file"):
        await old.backups.save(move.folder / "missing/file")
    assert notes.read_text() == "mine"


@pytest.mark.parametrize("step", ["dump", "load"])
async def test_work_that_is_cancelled_leaves_nothing(move, old, saved, monkeypatch, step):
    loop, begun, real = asyncio.get_running_loop(), asyncio.Event(), getattr(rows, step)

    def endless(*arguments):
        steps = real(*arguments)
        first = next(steps)
        loop.call_soon_threadsafe(begun.set)
        while True:
            yield first

    monkeypatch.setattr(rows, step, endless)
    work = old.backups.save(move.file, replace=True) if step == "dump" else move.restored()
    task = asyncio.create_task(work)
    await begun.wait()
    task.cancel()
    await asyncio.wait([task])
    assert (task.cancelled(), move.file.read_bytes()) == (True, saved)
    assert [path.name for path in move.folder.glob("*bob*")] == ["bob.backup"]
    assert [p for p in move.folder.glob("new/networks/*/*") if p.suffix != ".lock"] == []


async def test_a_full_disk_is_named_and_leaves_nothing(move, old, saved):
    with limited(resource.RLIMIT_FSIZE, 2 * CHUNK_BYTES):
        with raises(BadInput, "bad_file", "too large"):
            await old.backups.save(move.file, replace=True)
        with raises(StoreUnavailable, "store_unwritable"):
            await move.bob("new", identity=None).backups.restore(move.file, move.identity)
    assert [path.read_bytes() for path in move.folder.glob("*bob*")] == [saved]
    assert {p.suffix for p in (move.folder / "new").rglob("*") if p.is_file()} == {".lock"}


async def test_replace_spares_a_backup_of_another_agent_or_network(move, old, alice, saved):
    async with Localnet() as other, move.bob("elsewhere", network=other) as twin:
        for agent in (alice, twin):
            with raises(BadInput, "bad_file", "not a backup of this agent on this network"):
                await agent.backups.save(move.file, replace=True)
    assert move.file.read_bytes() == saved
    await old.backups.save(move.file, replace=True)
    assert move.file.read_bytes()[1226:1242] != saved[1226:1242]  # so two cannot be linked


async def test_a_backup_is_written_where_there_are_no_hard_links(move, old, monkeypatch):
    def as_on_fat(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", as_on_fat)
    await old.backups.save(move.file)
    with pytest.raises(FileExistsError):
        write_private(move.file, b"other", replace=False)
    assert [path.name for path in move.folder.glob("*bob*")] == ["bob.backup"]
    assert (await move.restored()).address == old.address
