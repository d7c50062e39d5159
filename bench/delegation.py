"""A grant's size and the cost of checking it, beside Tenuo and biscuit-python.

Each chain has three links of three scopes, and new keys below its root. Every check starts from
the bytes that travel. Tenuo's includes its proof of the holder, which our channel gives for
nothing; a biscuit has no holder. Ours and Tenuo's look each link up among 1,000 revocations.
"""

import secrets
import time
from base64 import urlsafe_b64decode
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

import biscuit_auth as biscuit
import tenuo
from nacl.signing import SigningKey
from pydantic import BaseModel

from algochat import Agent, Identity, draft_grant
from algochat.address import decode_address, encode_address
from algochat.delegation.check import check, decode
from bench.harness import Finding, LeftOut, Row, cpu_micros, stopwatch
from bench.networks import NEEDS_INSTANT_BLOCKS, Setup

RIGHTS = [  # of each link: what may be edited, and what read; all may open a pull request
    ("auth", "docs"),
    ("auth/login", "docs"),
    ("auth/login", "docs/api"),
]
PATH = "auth/login/form.py"
REVOCATIONS = 1000
NETWORK = bytes(32)


class Case(NamedTuple):
    size: int
    check: partial[None]


class Ours:
    def __init__(self) -> None:
        self._root, self._receiver = Identity.generate(), Identity.generate().address
        self._roots = {self._root.address: None}
        self._revoked = {(secrets.token_bytes(32), self._root.address) for _ in range(REVOCATIONS)}

    def case(self) -> Case:
        issuer, grant = self._root, None
        for edit, read in RIGHTS:
            holder, scopes = Identity.generate(), [f"edit:{edit}", f"read:{read}", "open-pr"]
            draft = draft_grant(
                issuer.address, holder.address, scopes, genesis_hash=NETWORK, parent=grant
            )
            issuer, grant = holder, draft.sign(issuer)
        return Case(len(data := grant.encode()), partial(self._check, data, grant.holder))

    def _check(self, data: bytes, caller: str) -> None:
        check(
            decode(data, NETWORK),
            [f"edit:{PATH}"],
            roots=self._roots,
            caller=caller,
            receiver=self._receiver,
            now=time.time(),
            revoked=self._revoked,
        )


class Tenuo:
    def __init__(self) -> None:
        self._root = tenuo.SigningKey.generate()
        self._authorizer = tenuo.Authorizer(trusted_roots=[self._root.public_key])
        revoked = tenuo.SignedRevocationList.builder()
        for _ in range(REVOCATIONS):
            revoked.revoke(f"tnu_wrt_{secrets.token_hex(16)}")
        self._authorizer.set_revocation_list(revoked.build(self._root))

    def case(self) -> Case:
        issuer, chain = self._root, []
        for edit, read in RIGHTS:
            holder = tenuo.SigningKey.generate()
            builder = chain[-1].grant_builder() if chain else tenuo.Warrant.mint_builder()
            builder.capability("edit", {"path": tenuo.Pattern(f"{edit}/*")})
            builder.capability("read", {"path": tenuo.Pattern(f"{read}/*")})
            builder.capability("open-pr", {}).holder(holder.public_key).ttl(3600 - 60 * len(chain))
            chain.append(builder.grant(issuer) if chain else builder.mint(issuer))
            issuer = holder
        proof = bytes(chain[-1].sign(issuer, "edit", {"path": PATH}, int(time.time())))
        text = tenuo.encode_warrant_stack(chain)
        return Case(len(urlsafe_b64decode(text + "==")), partial(self._check, text, proof))

    def _check(self, text: str, proof: bytes) -> None:
        chain = tenuo.decode_warrant_stack_base64(text)
        self._authorizer.check_chain(chain, "edit", {"path": PATH}, signature=proof)


class Biscuit:
    _LIMIT = (
        'check if operation("edit"), path($p), $p.starts_with({edit})'
        ' or operation("read"), path($p), $p.starts_with({read}) or operation("open-pr");'
        " check if time($t), $t < {expires};"
    )

    def __init__(self) -> None:
        self._root = biscuit.KeyPair()

    def case(self) -> Case:
        expires = datetime.now(UTC) + timedelta(hours=1)
        first, *rest = ({"edit": f"{e}/", "read": f"{r}/", "expires": expires} for e, r in RIGHTS)
        token = biscuit.BiscuitBuilder(self._LIMIT, first).build(self._root.private_key)
        for terms in rest:
            token = token.append(biscuit.BlockBuilder(self._LIMIT, terms))
        return Case(len(data := bytes(token.to_bytes())), partial(self._check, data))

    def _check(self, data: bytes) -> None:
        token = biscuit.Biscuit.from_bytes(data, self._root.public_key)
        facts = 'operation("edit"); path({path}); time({now}); allow if true;'
        builder = biscuit.AuthorizerBuilder(facts, {"path": PATH, "now": datetime.now(UTC)})
        limits = builder.limits()
        limits.max_time = timedelta(seconds=10)  # its own is 1 ms, which a busy machine exceeds
        builder.set_limits(limits)
        builder.build(token).authorize()


def first_checks(cases: list[Case]) -> float:
    for cache in (encode_address, decode_address):  # which making the chains has filled
        cache.cache_clear()
    remaining = iter(cases)
    return cpu_micros(lambda: next(remaining).check(), len(cases))


def checking(quick: bool) -> list[Row]:
    rounds, times = (5, 100) if quick else (15, 400)
    systems = {"ours": Ours(), "Tenuo": Tenuo(), "biscuit-python": Biscuit()}
    key = SigningKey.generate()
    verification = partial(key.verify_key.verify, key.sign(bytes(400)))
    first: dict[str, list[float]] = {name: [] for name in systems}
    again: dict[str, list[float]] = {name: [] for name in systems}
    sizes, verifications = {}, []
    for _ in range(rounds):
        for name, system in systems.items():
            cases = [system.case() for _ in range(times)]
            sizes[name] = [cases[0].size]
            first[name].append(first_checks(cases))
            again[name].append(cpu_micros(cases[-1].check, times))
            if name == "ours":
                verifications.append(cpu_micros(verification, times * 3))
    one = "one Ed25519 verification"
    rows = [Row("Three links", "bytes", sizes["ours"], "the target", [450], at_most=1)]
    rows += [Row("First check", "µs", first["ours"], one, verifications, at_most=4)]
    for peer in ("Tenuo", "biscuit-python"):
        target = 10 if peer == "Tenuo" else None
        rows += [
            Row("Three links", "bytes", sizes["ours"], peer, sizes[peer]),
            Row("First check", "µs", first["ours"], peer, first[peer]),
            Row("Repeated check", "µs", again["ours"], peer, again[peer], at_least=target),
        ]
    return sorted(rows, key=lambda row: row.work)


class Edit(BaseModel):
    path: str


async def asking(setup: Setup) -> Row:
    """All of it: fresh revocations and signers, the counts, two receipts and the answer."""
    async with (
        setup.network() as network,
        Agent("lead", network=network) as lead,
        Agent("coder", network=network) as coder,
        Agent("worker", network=network) as worker,
    ):
        person = Identity.generate()
        worker.trust_root(person.address)
        worker.trust(coder.address)

        @worker.task(scope="edit:{path}")
        async def edit(args: Edit) -> str:
            return args.path

        wide = draft_grant(
            person.address, lead.address, ["edit:auth"], genesis_hash=lead.genesis_hash
        ).sign(person)
        grant = lead.grant(coder.address, ["edit:auth/login"], parent=wide)
        tasks: list[float] = []
        chats: list[float] = []
        for _ in range(10 if setup.quick else 100):
            with stopwatch(tasks, 1e-3):
                await coder.ask(worker.address, "edit", Edit(path=PATH), grant=grant)
            with stopwatch(chats, 1e-3):
                await coder.send(worker.address, PATH)
                await (await worker.receive()).reply(PATH)
                await coder.receive()
        return Row("A task, asked and answered", "ms", tasks[1:], "a message and reply", chats[1:])


async def measure(setup: Setup) -> AsyncIterator[Finding]:
    for row in checking(setup.quick):
        yield row
    if setup.has_timed_blocks:
        yield LeftOut("A task, asked and answered", NEEDS_INSTANT_BLOCKS)
    else:
        yield await asking(setup)
