"""Each parser as a function of bytes, with a valid input for it to start from."""

import json
from base64 import b64encode
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import msgpack
from pydantic_core import to_json

from algochat import AlgoChatError, BotMode, File, Identity, Network, PskLink, RecoveryPhrase
from algochat.address import digest, parse_address
from algochat.agent.tasks.answers import result_of
from algochat.chain import algod, blocks, http, indexer
from algochat.chain.endpoint import Endpoint, Role
from algochat.chain.pace import Pace
from algochat.cli import phrases
from algochat.delegation.approval import Approval, Quorum, Review
from algochat.delegation.audit import Decision
from algochat.delegation.check import check_chain
from algochat.delegation.grant import Grant
from algochat.delegation.inquiry import Inquiry, Page, fault_in, parties_to
from algochat.delegation.revocation import Revocation
from algochat.delegation.scope import parse_scopes
from algochat.delegation.succession import Succession
from algochat.store import backup_file
from algochat.units import parse_amount, parse_duration
from algochat.wire import (
    channel,
    classic,
    epoch,
    hybrid,
    memory,
    multipart,
    pieces,
    request,
    room_bot,
    room_post,
    room_text,
    sealed,
)
from algochat.wire.announcement import announcements, kem_key_shown_by, key_shown_by
from algochat.wire.card import CARD_PREFIX, LISTING_PREFIX, Card, Listing
from algochat.wire.falcon import FalconSignature
from algochat.wire.packed import pack_json
from algochat.wire.payload import Payload, compress
from algochat.wire.payment import Genesis, Payment, Transfer, sign_group
from algochat.wire.room import Invitation, Move, Roster, Ticket
from algochat.wire.room_log import Entry, RoomLog
from algochat.wire.room_record import Record
from council import Transcript
from council.reviewers.parse import parse_diff
from council.rules.state import Proceedings
from localnet import Faults, LocalnetError
from localnet.ledger import CONSENSUS, Refusal, check_addresses, decode_group, verify_group

TESTS = Path(__file__).parents[1]
KNOWN, COUNCIL = (
    json.loads((TESTS / f"vectors/{n}.json").read_text()) for n in ("protocol", "council")
)
SECRECY = json.loads((TESTS / "vectors/secrecy.json").read_text())
MAILBOX = json.loads((TESTS / "vectors/mailbox_room.json").read_text())
ALICE, BOB = (Identity.from_seed(bytes.fromhex(KNOWN[name]["seed"])) for name in ("alice", "bob"))
HASH = bytes.fromhex(KNOWN["genesis_hash"])
TICKET = Ticket.decode(bytes.fromhex(KNOWN["room"]["ticket"]))
GRANT = Grant.from_text(KNOWN["grant"]["text_form"])
[PAYMENT] = sign_group(ALICE, [Transfer(BOB.address, b"note", 1000, 5)], Genesis("test", HASH), 1)
HANDSHAKE, SESSION = hybrid.offer(ALICE, hybrid.Recipient(BOB.classic_key, BOB.kem_key))
FALCON = bytes.fromhex(
    json.loads((TESTS / "vectors/falcon.json").read_text())["signed_transaction"]
)
INDEXER = indexer.Indexer(
    http.Service(None, Endpoint(Role.INDEXER, "http://localhost"), Pace()), Genesis("test", HASH)
)
TRANSCRIPT = Transcript.from_json(json.dumps(COUNCIL["transcript"]))
POSTS = TRANSCRIPT.proceedings
STATEMENT = {"version": 1, "genesis_hash": HASH, "receiver": BOB.address}
REVIEW = Review(
    **STATEMENT,
    request="R",
    caller=ALICE.address,
    via=(ALICE.address,),
    task="edit",
    arguments="{}",
    scopes=("edit:auth",),
    quorums=(Quorum(approvers=(ALICE.address,), needed=1),),
    deadline=5,
    nonce="0" * 64,
)
RECEIPT = Decision(
    **STATEMENT, number=2, time=1, outcome="done", caller=GRANT.holder, grant=str(GRANT)
).signed_by(BOB)
INDEXED = {
    "id": PAYMENT.txid,
    "tx-type": "pay",
    "sender": ALICE.address,
    "fee": 1000,
    "first-valid": 1,
    "last-valid": 2,
    "confirmed-round": 1,
    "genesis-id": "test",
    "note": "bm90ZQ==",
    "rekey-to": BOB.address,
    "signature": {"sig": b64encode(PAYMENT.signature).decode()},
}
PAGE = [
    INDEXED | {"payment-transaction": {"receiver": BOB.address, "amount": 5, "close-amount": 1}},
    INDEXED | {"asset-config-transaction": {"params": {"total": 1, "manager": BOB.address}}},
]


def known(*path):
    value = KNOWN
    for key in path:
        value = value[key]
    return bytes.fromhex(value)


def text(parser):
    return lambda data: parser(data.decode(errors="surrogateescape"))


def use(payments):
    """All that the agent does with a transaction before it trusts it."""
    return [(p.txid, p.cost, p.released, p.encode(), p.is_authentic(HASH)) for p in payments]


def block(data):
    return use(
        payment for found in blocks.decode_block(data, 1).payments.values() for payment in found
    )


def block_of(data):
    signed = msgpack.unpackb(data)
    signed["txn"]["fv"] = 1
    return msgpack.packb({"block": {"rnd": 1, "gh": HASH, "ts": 1, "txns": [signed]}})


def falcon_payment(data):
    payment = Payment.decode(data)
    return payment.encode(), payment.is_authentic(payment.fields.get("gh"))


def falcon_proof(data):
    """At the address that the key makes, or no changed key would reach the native library."""
    key, signature = data[:1793], data[1793:]
    proof = FalconSignature.parse({"sch": b"f1", "pk": key, "sig": signature})
    return proof and proof.verify(digest(b"PQAf1\0" + key), b"TX")


def falcon_group(data):
    check_addresses(group := decode_group(data, CONSENSUS["v42"]))
    return verify_group(group, CONSENSUS["v42"])


def falcon_row():
    proof = msgpack.unpackb(FALCON)["pqsig"]
    key, signature = (b64encode(proof[name]).decode() for name in ("pk", "sig"))
    pqsig = {"scheme": "f1", "salt": proof["slt"], "public-key": key, "signature": signature}
    return PAGE[0] | {"genesis-hash": b64encode(HASH).decode(), "signature": {"pqsig": pqsig}}


def opening(body):
    route, header = sealed.Route(HASH, ALICE.address, BOB.address), channel.Header.decode(body)
    return sealed.Seal(header.encode(), channel.accept(BOB, route, header)).unseal(route, body)


def to_self(note):
    return Payment(PAYMENT.fields | {"rcv": PAYMENT.fields["snd"], "note": note}, b"")


def in_session(note):
    return hybrid.unseal(SESSION, hybrid.Envelope.decode(note))


def in_place_of(number):
    """A council's posts, with one of them replaced."""

    def fold(data):
        proceedings = Proceedings(TRANSCRIPT.ticket.address, POSTS.chair)
        proceedings.apply(POSTS.chair, POSTS.material)
        for index, post in enumerate(POSTS.record[1:], 1):
            content = data if index == number else post.text.encode()
            proceedings.apply(post.sender, content, post.proof)

    return fold, POSTS.record[number].text.encode()


def room_record(note):
    """A record, judged as the first at a mailbox and as the one that follows the first."""
    first = Record.decode(bytes.fromhex(MAILBOX["records"][0]["note"]))
    entry = Entry("B", first.owner, (2, 0), Record.decode(note))
    log = RoomLog(Entry(entry.record.previous, first.owner, (1, 0), first))
    return RoomLog.allows_creation(entry, first.mailbox), log.allows(entry) and log.add(entry)


def bot_post(data):
    bot = room_bot.Listener("bot", BOB.address, {"copy"})
    if said := room_text.decode(data):
        for mode in BotMode:
            bot.answers(mode, said, is_reply=False)
        if command := bot.command_in(said.text):
            room_bot.split_arguments(command.arguments, 3)


def inquiry(data):
    text = Inquiry.decode(data).grant
    return text and parties_to(Grant.from_text(text))


def receipts_page(data):
    return [fault_in(each, BOB.address, HASH, GRANT.id, {}) for each in Page.decode(data).receipts]


def record(value):
    return type(value).decode, value.encode()


def backup(data):
    return list(backup_file.SealedFile(BytesIO(data)).values(ALICE))


TARGETS = {
    "address": (text(parse_address), ALICE.address.encode()),
    "amount": (text(parse_amount), b"1.5 ALGO"),
    "duration": (text(parse_duration), b"1h 30m"),
    "phrase": (text(Identity.from_mnemonic), ALICE.mnemonic().encode()),
    "network": (text(Network.of), b"http://a:1,http://b:2,token=t"),
    "psk link": (
        text(PskLink.parse),
        f"algochat-psk://v1?addr={BOB.address}&psk={'A' * 43}".encode(),
    ),
    "scope": (text(parse_scopes), "edit:auth/*/50% café".encode()),
    "payment": (lambda data: use([Payment.decode(data)]), PAYMENT.encode()),
    "block": (block, block_of(PAYMENT.encode())),
    "page": (
        lambda data: use(INDEXER.read(data, indexer.Search(ALICE.address, 0, 9), HASH)),
        json.dumps({"transactions": PAGE}).encode(),
    ),
    "falcon payment": (falcon_payment, FALCON),
    "falcon page": (
        lambda data: use(INDEXER.read(data, indexer.Search(ALICE.address, 0, 9), HASH)),
        json.dumps({"transactions": [falcon_row()]}).encode(),
    ),
    "falcon proof": (falcon_proof, Payment.decode(FALCON).signature[1:]),
    "falcon block": (block, block_of(FALCON)),
    "falcon group": (falcon_group, FALCON),
    "account": (
        lambda data: http.decode(data, algod.Account),
        json.dumps({"amount": 1, "min-balance": 1, "auth-addr": BOB.address}).encode(),
    ),
    "envelope": (
        lambda data: classic.unseal(classic.Envelope.decode(data), BOB),
        classic.seal(b"hello", ALICE, BOB.classic_key).encode(),
    ),
    "handshake": (lambda data: hybrid.accept(BOB, data, is_own=False), HANDSHAKE),
    "own handshake": (lambda data: hybrid.accept(ALICE, data, is_own=True), HANDSHAKE),
    "session message": (in_session, hybrid.seal(SESSION, b"hello")),
    "key delivery": (in_session, hybrid.seal(SESSION, b"\x05" * 133, kind=hybrid.DELIVERY)),
    "classic text": (classic.decode_text, classic.encode_text(classic.Text("hi", "ID"))),
    "part": (text(multipart.parse), b"[GRP:1/2]text"),
    "announcement": (lambda data: key_shown_by(to_self(data)), announcements(ALICE, 4096)[-1]),
    "kem key": (lambda data: kem_key_shown_by(to_self(data)), announcements(ALICE, 4096)[0]),
    "piece": (lambda data: sealed.join([data]), known("channel", "answer", "notes", 0)),
    "opening": (opening, sealed.join([known("channel", "opening", "notes", n) for n in (0, 1)])),
    "opening with a key": (
        channel.Header.decode,
        sealed.join([bytes.fromhex(SECRECY["opening_with_key"]["notes"][0])]),
    ),
    "epoch": (
        lambda data: epoch.EpochNote.decode(data).open(BOB, HASH, ALICE.address),
        pieces.join(epoch.PREFIX, list(map(bytes.fromhex, SECRECY["epoch"]["notes"]))),
    ),
    "stepped invitation": (
        lambda data: Invitation.decode(data).tickets,
        bytes.fromhex(SECRECY["room"]["invitation"]),
    ),
    "recovery phrase": (text(RecoveryPhrase.parse), SECRECY["recovery"]["phrase"].encode()),
    "payload": (Payload.decode, Payload.of({"a": [1]}, "ID").encode()),
    "file": (Payload.decode, Payload.of(File("café.md", b"# Menu")).encode()),
    "file name": (text(lambda name: File(name, b"")), "../CON.é.txt".encode()),
    "packed": (
        lambda data: result_of(request.Answer(result=data)),
        pack_json(to_json({"files": [File("a.bin", bytes(100))]})),
    ),
    "compressed": (Payload.decode, compress(Payload.of("text " * 50).encode())),
    "card": (
        lambda data: Card.decode(data).to_a2a(),
        pieces.join(CARD_PREFIX, list(map(bytes.fromhex, KNOWN["card"]["notes"]))),
    ),
    "listing": (Listing.decode, known("card", "listing").removeprefix(LISTING_PREFIX)),
    "invitation": (
        lambda data: Invitation.decode(data).tickets,
        Invitation.to([TICKET, TICKET]).encode(),
    ),
    "roster": record(Roster(members=(BOB.address,), move=Move(nonce=bytes(24), members=()))),
    "revision": record(memory.Revision(key="key", serial=1, text="text")),
    "room record": (room_record, bytes.fromhex(MAILBOX["records"][-1]["note"])),
    "room delivery": (room_post.Delivery.decode, b"\x05" + bytes(132)),
    "mailbox post": (
        lambda note: room_post.unseal(bytes(32), ALICE.address, note),
        room_post.seal(bytes(32), ALICE.address, room_post.Header(HASH, 1, 0), b"hi"),
    ),
    "room text": (
        lambda data: (said := room_text.decode(data)) and Payload.of(*said[:2]).encode(),
        MAILBOX["posts"][1]["plaintext"].encode(),
    ),
    "bot's post": (bot_post, "@bot /Copy@BOT “a b” 12 the rest".encode()),
    "ask": record(
        request.Ask(
            task="t",
            arguments=b"{}",
            deadline_ms=1,
            grant=GRANT.encode(),
            version=2,
            trace=bytes(25),
        )
    ),
    "trace context": (
        lambda data: (found := request.TraceContext.read(data)) and found.encode(),
        bytes(range(1, 26)),
    ),
    "answer": record(
        request.Answer(failure=request.Failure(refused=True, code="c", message="m", fix="f"))
    ),
    "notice": record(request.Notice(waiting=request.Waiting(approvers=(BOB.address,), deadline=1))),
    "status": record(
        request.Notice(
            status=request.Status(
                text="t", permille=400, question=request.Question(id=bytes(8), text="Which?")
            )
        )
    ),
    "steering": record(
        request.Notice(
            cancel=True, reply=request.Reply(question=bytes(8), text="a"), withdrawn=HASH
        )
    ),
    "grant": (lambda data: check_chain(Grant.decode(data, HASH)), GRANT.encode()),
    "grant text": (text(Grant.from_text), str(GRANT).encode()),
    "revocation": (lambda data: Revocation.decode(data, HASH), known("grant", "revocation")),
    "succession": (
        lambda data: Succession.decode(data, HASH),
        Succession(ALICE.address, 1, False, BOB.address, 1, ALICE.address, (1, 9))
        .signed(HASH, ALICE, BOB)
        .encode(),
    ),
    "review": (lambda data: Review.decode(data).id, REVIEW.encode()),
    "approval": (Approval.decode, REVIEW.draft(ALICE.address, approve=True).sign(ALICE).encode()),
    "receipt": (
        lambda data: Decision.decode(data).id,
        Decision(
            **STATEMENT, number=1, time=1, outcome="done", review=REVIEW, signature=b""
        ).encode(),
    ),
    "inquiry": (inquiry, Inquiry(version=1, limit=9, grant=str(GRANT), before=3).encode()),
    "page of receipts": (
        receipts_page,
        Page(version=1, since=1, receipts=(RECEIPT,), before=2, peers=(BOB.address,)).encode(),
    ),
    "transcript": (Transcript.from_json, json.dumps(COUNCIL["transcript"]).encode()),
    "brief": in_place_of(1),
    "turn": in_place_of(2),
    "result": in_place_of(len(POSTS.record) - 1),
    "diff": (text(parse_diff), (TESTS / "council/diffs/git.diff").read_bytes()),
    "backup": (backup, b"".join(backup_file.seal([{"version": 7}, [1, b"row"]], ALICE, bytes(32)))),
    "phrases": (text(phrases.parse), f"{ALICE.mnemonic()}\n{RecoveryPhrase(HASH).text()}".encode()),
    "faults": (text(Faults.parse), b"mainnet-like,lost-replies=0.5"),
    "group": (lambda data: decode_group(data, CONSENSUS["v42"]), PAYMENT.encode()),
}


def feed(name, data):
    """Any exception that this lets through is a fault."""
    with suppress(AlgoChatError, LocalnetError, Refusal):
        TARGETS[name][0](data)
