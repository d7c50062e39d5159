"""Situations in which other delegation systems went wrong, each with its right verdict."""

import asyncio
import itertools
import time
from dataclasses import replace
from datetime import UTC, datetime
from hashlib import sha512

import msgpack
import pytest
from aiohttp import web
from nacl import bindings
from pydantic import BaseModel

from algochat import (
    BadData,
    BadInput,
    Call,
    Grant,
    Identity,
    Refused,
    Revocation,
    Rule,
    draft_grant,
    draft_revocation,
    verify_grant,
)
from algochat.address import encode_address
from algochat.delegation import signed
from algochat.delegation.scope import Template
from algochat.wire.places import bulletin
from algochat.wire.request import Notice
from tests.delegation.chains import (
    CODER,
    HELPER,
    HUMAN,
    LEAD,
    NARROW,
    NET,
    NOW,
    PEOPLE,
    WIDE,
    WORKER,
    forge,
    grant,
    link,
    verdict,
)
from tests.delegation.team import (
    Edit,
    Team,
    code,
    pending,
    posted,
    refusal,
    send_notice,
    serve_edits,
)
from tests.support import on_chain, pay, raises

_, ROOT, (FIXED, SCOPES) = msgpack.unpackb(WIDE.encode())


def raw(scopes=SCOPES, *limits, version=1):
    return msgpack.packb([version, ROOT, [FIXED, scopes, *limits]])


# Matching


def test_01_scopes_match_by_whole_segments():
    assert verdict(WIDE, "edit:authz") == ("out_of_scope", 1)
    assert verdict(WIDE, "edit:auth/login.py") == "allowed"


async def test_02_a_path_cannot_climb_out(team):
    starred = team.human.grant(team.coder.address, ["edit:auth/*"])
    for path in ("auth/../billing", "auth//a", "auth/..\\billing", "auth/a\0", "auth/%2e%2e/b"):
        assert await code(team.edit(starred, path=path)) == "bad_scope"
    assert await team.edit(starred)
    assert team.ran == ["auth/login.py"]


async def test_03_a_covered_name_that_is_a_link_is_refused(team, tmp_path):
    (tmp_path / "auth").mkdir()
    (tmp_path / "billing.py").write_text("secret")
    (tmp_path / "auth/plain.py").write_text("plain")
    for name, target in [("file", "../billing.py"), ("up", ".."), ("gone", "no"), ("loop", "loop")]:
        (tmp_path / "auth" / name).symlink_to(target)

    @team.worker.task(scope="edit:{path}")
    async def edit(args: Edit, call: Call):
        return call.path(tmp_path, args.path).read_text()

    assert await team.edit(team.wide, team.lead, path="auth/plain.py") == "plain"
    for path in ("auth/file", "auth/up/billing.py", "auth/gone", "auth/loop"):
        assert await code(team.edit(team.wide, team.lead, path=path)) == "symlink"


def test_04_nothing_named_grants_nothing():
    for scopes in ([], None, [""], ["edit:"]):
        with raises(BadInput, "bad_scope"):
            grant(HUMAN, LEAD, scopes)
    for scopes in ((), ("",), ("edit:",)):
        assert verdict(forge(None, HUMAN, link(scopes=scopes))) == "bad_grant"
    assert verdict(grant(HUMAN, LEAD, ["edit"])) == ("out_of_scope", 1)


def test_05_a_child_cannot_put_a_wildcard_where_its_parent_is_specific():
    assert verdict(forge(WIDE, LEAD, link())) == "allowed"
    assert verdict(forge(WIDE, LEAD, link(scopes=("edit:*",)))) == ("widened", 2)


def test_06_narrowing_and_requests_share_one_matcher():
    child = grant(LEAD, CODER, ["edit:auth"], parent=grant(HUMAN, LEAD, ["edit:*"]))
    assert verdict(child, "edit:auth") == "allowed"


def test_07_a_scope_that_only_looks_right_never_matches():
    for scope in ("edit:аuth", "edit:auth\u202e", "edit:auth\n", "edit:cafe\u0301", "e:c\u03bfde"):
        with raises(BadInput, "bad_scope"):
            grant(HUMAN, LEAD, [scope])
        assert verdict(forge(None, HUMAN, link(scopes=(scope,)))) == "bad_grant"
    assert verdict(WIDE, "edit:Auth") == verdict(WIDE, "Edit:auth") == ("out_of_scope", 1)
    accented = grant(HUMAN, LEAD, ["edit:café"])
    assert verdict(accented, "edit:café/menu") == "allowed"
    assert verdict(accented, "edit:cafe/menu") == ("out_of_scope", 1)


# Constraints and narrowing


async def test_08_a_limit_that_the_child_leaves_out_still_binds(team):
    def child(**limits):
        parent = team.human.grant(team.lead.address, ["edit:auth", "pay"], **limits)
        return team.lead.grant(team.coder.address, ["edit:auth", "pay"], parent=parent)

    here = team.worker.address
    assert await code(team.edit(child(audience=HELPER.address))) == "wrong_audience"
    assert await code(team.pay(child(audience=here, amount="1 ALGO"))) == "over_amount"
    await pending(team.edit(child(approvers=[team.human.address]), wait_for_approval=False))
    await team.edit(once := child(audience=here, uses=1))
    assert await code(team.edit(once)) == "used_up"


def test_09_a_child_cannot_claim_what_its_parent_was_silent_on():
    for claim in ("admin", "open-pr:force", "edit"):
        assert verdict(forge(WIDE, LEAD, link(scopes=("edit:auth", claim)))) == ("widened", 2)
    assert verdict(raw(SCOPES, {"level": "admin"})) == "bad_grant"


async def test_10_a_default_that_breaks_a_limit_is_refused(team):
    ask = team.lead.ask(team.worker.address, "edit", {}, grant=team.wide)
    assert (await refusal(ask)).needed == ("edit:secrets/key",)
    limits = {"amount": "1 ALGO", "audience": team.worker.address}
    assert (
        await code(team.pay(team.human.grant(team.coder.address, "pay", **limits))) == "over_amount"
    )
    assert team.ran == []


def test_11_what_is_unknown_is_refused():
    assert verdict(raw()) == "allowed"
    for data in (raw(version=2), raw(version=True), raw(SCOPES, {"z": 1}), raw(SCOPES, {}, 1)):
        assert verdict(data) == "bad_grant"
    with raises(BadInput, "bad_grant", match="no limit called `use`"):
        grant(HUMAN, LEAD, ["edit:auth"], use=1)


def test_12_separators_add_no_authority_and_no_two_grants_share_a_text():
    assert verdict(raw(["edit:a\nScope: push:main"])) == "bad_grant"
    with raises(BadInput, "bad_scope"):
        Template("edit:{repo}/docs", ["repo"]).fill({"repo": "auth/x"})
    lists = [("edit:a, push:main",), ("edit:a Scope: push:main",), ("edit:a", "push:main")]
    grants = [forge(None, HUMAN, link(scopes=scopes)) for scopes in lists]
    assert len({each.texts[0] for each in grants}) == 3
    assert [verdict(each, "push:main") == "allowed" for each in grants] == [False, False, True]


async def test_13_an_amount_is_a_whole_number_from_zero_up(team):
    limits = {"amount": "1 ALGO", "audience": team.worker.address}
    purse = team.human.grant(team.coder.address, "pay", **limits)
    for amount in (float("nan"), -1, "1", True, 1.0):
        assert await code(team.pay(purse, microalgos=amount)) == "bad_arguments"
        assert verdict(raw(SCOPES, {"a": ROOT, "i": 1, "m": amount})) == "bad_grant"
        with raises(BadInput, "bad_amount"):
            grant(HUMAN, LEAD, "pay", amount=amount, audience=WORKER.address)
    assert team.ran == []


def test_14_hops_only_go_down():
    last = grant(HUMAN, LEAD, ["edit:auth"], hops=0)
    assert verdict(forge(last, LEAD, link())) == ("widened", 2)
    assert verdict(forge(WIDE, LEAD, link(hops=2))) == "allowed"
    assert verdict(forge(WIDE, LEAD, link(hops=3))) == ("widened", 2)


# Chain and signatures


def test_15_an_unknown_root_counts_for_nothing():
    assert verdict(grant(LEAD, CODER, ["edit:auth"])) == ("unknown_root", 1)
    assert verdict(WIDE, roots={}) == ("unknown_root", 1)


def test_16_only_a_links_holder_can_sign_the_next():
    assert verdict(forge(WIDE, HELPER, link())) == ("bad_signature", 2)
    assert verdict(forge(WIDE, HUMAN, link())) == ("bad_signature", 2)


def test_17_links_cannot_be_swapped_dropped_or_moved():
    first, second, third = grant(CODER, HELPER, ["edit:auth/a.py"], parent=NARROW).links
    [twin] = grant(HUMAN, LEAD, ["edit:auth", "open-pr"], expires="2h").links
    assert verdict(replace(NARROW, links=(first, second, third))) == "allowed"
    assert verdict(replace(NARROW, links=(second, first))) == ("bad_signature", 1)
    assert verdict(replace(NARROW, links=(first, third))) == ("bad_signature", 2)
    assert verdict(replace(NARROW, links=(twin, second))) == ("bad_signature", 2)


async def test_18_only_the_last_holder_can_use_a_chain(team):
    team.worker.trust(team.coder.address)  # or it would be refused in silence
    assert await code(team.present(team.narrow, team.lead)) == "not_holder"
    assert await code(team.present(team.narrow.parent, path="auth/other.py")) == "not_holder"
    assert team.ran == []


async def test_19_a_request_is_bound_to_its_receiver(team, start, network):
    other = await start("other")
    ran = serve_edits(other, team.human)
    await team.edit()
    request = (await on_chain(network, address=team.coder.address, address_role="sender"))[0]
    await pay(network, team.coder.identity, other.address, request["note"])
    await other.idle()
    assert (ran, other.audit()) == ([], [])
    assert await team.coder.ask(other.address, "edit", {"path": "auth/login.py"}, grant=team.narrow)


def test_20_the_identity_point_signs_nothing():
    point = b"\x01" + bytes(31)
    weak, trivial = encode_address(point), point + bytes(32)
    as_root = Grant(NET, weak, (link(),)).with_signature(trivial)
    assert verdict(as_root, roots={weak: None}) == ("bad_signature", 1)
    parent = forge(None, HUMAN, link(hops=1)._replace(holder=weak))
    child = replace(parent, links=(*parent.links, link())).with_signature(trivial)
    assert verdict(child) == ("bad_signature", 2)


def test_21_a_malformed_chain_costs_no_signature_work(monkeypatch):
    monkeypatch.setattr(signed, "verify", None)
    once = raw(SCOPES, {"a": ROOT})
    entry = msgpack.packb("a") + msgpack.packb(ROOT)
    assert Grant.decode(once, NET)
    for data in [
        WIDE.encode() + b"\x00",
        once.replace(b"\x81" + entry, b"\x82" + entry * 2),
        raw(SCOPES, {"p": [ROOT, ROOT], "q": 2}),
        msgpack.packb([1, ROOT]),
        msgpack.packb([1, ROOT, [FIXED, SCOPES], *[[FIXED, [0]]] * 16]),
        msgpack.packb([1, ROOT, *([FIXED, [f"v{n}:{'x' * 500}"] * 64] for n in range(3))]),
        raw(["open-pr"] * 65),
        b"\x91" * 10_000,
    ]:
        assert verdict(data) == "bad_grant"


def test_22_a_signature_made_for_anything_else_is_no_grant():
    for prefix in (b"TX", b"Program", b"", b"MXSign in to example.com\n"):
        assert verdict(forge(None, HUMAN, link(), prefix)) == ("bad_signature", 1)
    approval = signed.sign(HUMAN, WIDE.texts[0].replace("AlgoChat grant", "AlgoChat approval"))
    for signature in (approval, Revocation.sign(HUMAN, WIDE).signature):
        assert verdict(WIDE.with_signature(signature)) == ("bad_signature", 1)
    assert verdict(WIDE, network=bytes(32)) == ("bad_signature", 1)
    with raises(BadData, "bad_data"):
        Revocation.decode(Revocation.sign(HUMAN, WIDE).encode(), bytes(32))


# Time, revocation, replay


def test_23_a_child_cannot_outlive_its_parent():
    assert verdict(forge(WIDE, LEAD, link(expires=NOW + 7200))) == "allowed"
    assert verdict(forge(WIDE, LEAD, link(expires=NOW + 7201))) == ("widened", 2)


def test_24_every_link_expires_even_with_a_warm_cache():
    chain = None
    for depth in range(16):
        terms = {"expires": f"{100 - depth}s", "hops": 15 - depth}
        chain = grant(PEOPLE[depth], PEOPLE[depth + 1], ["edit:auth"], parent=chain, **terms)
    assert verdict(chain, now=NOW + 84.999) == "allowed"
    for depth in range(16):
        assert verdict(chain, now=NOW + 100 - depth) == ("expired", depth + 1)


async def test_25_what_counts_is_the_clock_when_it_is_acted_on(team, clock):
    await team.worker.__aexit__()
    waiting = await posted(team.coder, team.edit(timeout=3 * 3600))
    clock.move_to(team.narrow.expires)  # no block is made, and no link is allowed any skew
    await team.worker.__aenter__()
    assert await code(waiting) == "expired"
    assert team.ran == []


async def test_26_revoking_a_middle_link_ends_its_descendants_only(team):
    def branch():
        middle = team.lead.grant(HELPER.address, ["edit:auth"], parent=team.wide)
        terms = {"genesis_hash": middle.genesis_hash, "parent": middle}
        return draft_grant(HELPER.address, team.coder.address, "edit:auth", **terms).sign(HELPER)

    seen, sibling = branch(), branch()
    unseen = forge(seen.parent, HELPER, seen.links[-1]._replace(nonce=bytes(8)))
    await team.edit(seen)
    await team.human.revoke(seen.parent)
    for descendant in (seen, unseen):
        refused = await refusal(team.edit(descendant))
        assert (refused.code, refused.link) == ("revoked", 2)
    assert await team.edit(sibling)


def sign_afresh(identity, message):
    """A valid Ed25519 signature with another nonce than the standard one."""
    secret = bytearray(sha512(identity.seed).digest()[:32])
    secret[0], secret[31] = secret[0] & 248, secret[31] & 127 | 64
    reduce = bindings.crypto_core_ed25519_scalar_reduce
    key, nonce = bindings.crypto_sign_seed_keypair(identity.seed)[0], reduce(b"\x05" * 64)
    point = bindings.crypto_scalarmult_ed25519_base_noclamp(nonce)
    challenge = reduce(sha512(point + key + message).digest())
    product = bindings.crypto_core_ed25519_scalar_mul(challenge, reduce(bytes(secret) + bytes(32)))
    return point + bindings.crypto_core_ed25519_scalar_add(nonce, product)


def test_27_a_revoked_link_cannot_come_back_in_another_form():
    revoked = {(WIDE.ids[0], HUMAN.address)}
    again = WIDE.with_signature(sign_afresh(HUMAN, b"MX" + WIDE.texts[0].encode()))
    assert again.encode() != WIDE.encode()
    assert verdict(again) == "allowed"
    assert verdict(again, revoked=revoked) == ("revoked", 1)
    padded = WIDE.encode().replace(b"\xa7open-pr", b"\xd9\x07open-pr")
    assert msgpack.unpackb(padded) == msgpack.unpackb(WIDE.encode())
    assert verdict(padded, revoked=revoked) == "bad_grant"


def test_28_grants_with_the_same_terms_are_revoked_apart():
    one, other = (grant(HUMAN, LEAD, ["edit:auth"]) for _ in "ab")
    revoked = {(one.ids[0], HUMAN.address)}
    assert (verdict(one, revoked=revoked), verdict(other, revoked=revoked)) == (
        ("revoked", 1),
        "allowed",
    )


async def test_29_only_an_issuer_or_someone_above_revokes(team, network):
    with raises(BadInput, "not_issuer"):
        await team.lead.revoke(team.wide)
    for forger in (team.lead.identity, team.coder.identity, HELPER):
        draft = draft_revocation(team.human.address, team.wide, signer=forger.address)
        note = draft.sign(forger).encode()
        for place in (forger.address, team.human.address):
            await pay(network, team.coder.identity, bulletin(place), note)
    assert await team.edit()
    unseen = team.lead.grant(team.coder.address, ["edit:auth"], parent=team.wide)
    await team.lead.revoke(unseen)
    assert await code(team.edit(unseen)) == "revoked"


@pytest.mark.parametrize("trouble", ["down", "behind"])
async def test_30_a_stale_view_refuses_and_says_to_try_again(start, network, relay, trouble):
    people = [await start(name) for name in ("human", "lead", "coder")]
    team = Team(network, *people, await start("worker", network=relay))
    await network.advance(1100)  # more than algod can make up for
    await team.worker.idle()

    async def interfere(request, forward):
        if trouble == "down":
            return web.Response(status=403)
        return web.json_response({"round": 1}) if request.path == "/health" else await forward()

    relay.indexer = interfere
    refused = await refusal(team.edit())
    assert (refused.code, refused.fix, team.ran) == ("stale", "Try again", [])
    relay.indexer = None
    assert await team.edit()


async def test_31_a_request_runs_once(team, start, network, tmp_path):
    async def replay():
        await pay(network, team.coder.identity, team.worker.address, request["note"])

    ran_too = serve_edits(second := await start("worker"), team.human)
    await asyncio.gather(*(team.edit() for _ in range(6)))
    request = (await on_chain(network, address=team.coder.address, address_role="sender"))[0]
    await replay()
    await team.restart()
    await replay()
    for worker in (team.worker, second):
        await worker.idle()
        await worker.__aexit__()
    restored = await start("worker", identity=team.worker.identity, home=tmp_path / "empty")
    ran_restored = serve_edits(restored, team.human)
    await replay()
    await restored.idle()
    assert (len(team.ran + ran_too), ran_restored) == (6, [])


# Budgets, approvals, deputies


@pytest.mark.parametrize("how", ["at once", "across a restart"])
async def test_32_children_share_their_parents_amount(team, how):
    terms = {"amount": "10 ALGO", "audience": team.worker.address}
    parent = team.human.grant(team.lead.address, "pay", **terms)
    children = [team.lead.grant(team.coder.address, "pay", parent=parent, **terms) for _ in "ab"]
    payments = [team.pay(child, microalgos=6_000_000) for child in children]
    if how == "across a restart":
        await payments.pop()
        await team.restart()
    [refused] = filter(None, await asyncio.gather(*payments, return_exceptions=True))
    assert (refused.code, refused.link) == ("over_amount", 1)
    await team.pay(children[0], microalgos=4_000_000)  # the refusal used nothing up
    assert team.ran == [6_000_000, 4_000_000]


async def test_33_a_counted_grant_names_who_counts(team, start):
    with raises(BadInput, "bad_grant", match="Only one receiver can count"):
        team.human.grant(team.coder.address, "edit:auth", uses=1)
    assert verdict(raw(SCOPES, {"i": 1, "u": 1})) == "bad_grant"
    ran = serve_edits(other := await start("other"), team.human)
    once = team.human.grant(team.coder.address, "edit:auth", uses=1, audience=team.worker.address)
    ask = team.coder.ask(other.address, "edit", {"path": "auth/a"}, grant=once)
    assert await code(ask) == "wrong_audience"
    await team.edit(once)
    assert (len(team.ran), ran) == (1, [])


async def test_34_an_approval_counts_once_and_for_one_action(network, team):
    people = (team.human.address, team.lead.address)
    team.worker.set_policy([Rule(scope="edit", action="review", approvers=people, quorum=2)])
    wide = team.human.grant(team.coder.address, "edit:auth")
    requests = [
        await pending(team.edit(wide, path=f"auth/{n}", wait_for_approval=False)) for n in "ab"
    ]
    first, second = await team.human.reviews()
    for _ in range(2):
        await team.human.approve(first)
    await team.worker.idle()
    assert team.ran == []
    await team.lead.approve(first)
    await team.coder.wait(requests[0])
    for approver in (team.human, team.lead):
        used = first.draft(approver.address, approve=True).sign(approver.identity)
        moved = Notice(approval=used.model_copy(update={"review": second.id}).encode())
        await send_notice(network, team.coder, team.worker, moved)
    await team.worker.idle()
    await pending(team.edit(wide, path="auth/a", wait_for_approval=False))  # the same again
    assert team.ran == ["auth/a"]


async def test_35_a_receivers_own_rights_are_not_lent(team, start):
    ran = serve_edits(store := await start("store"), team.human)
    store.trust_root(team.worker.address)
    team.worker.keep_grant(team.human.grant(team.worker.address, ["edit:*"]))

    class Relay(BaseModel):
        path: str

    @team.worker.task(scope="open-pr")
    async def relay(args: Relay, call: Call):
        try:
            return await team.worker.ask(store.address, "edit", args, grant=call.passed)
        except Refused as refused:
            return refused.code

    async def through_worker(path, **options):
        arguments = {"path": path}
        return await team.lead.ask(
            team.worker.address, "relay", arguments, grant=team.wide, **options
        )

    assert await code(team.edit(path="billing.py")) == "out_of_scope"
    assert await through_worker("auth/a") == "no_grant"
    assert await through_worker("auth/b", pass_on="edit:auth/a") == "out_of_scope"
    assert await through_worker("auth/a", pass_on="edit:auth/a") == {"edited": "auth/a"}
    assert await team.worker.ask(store.address, "edit", {"path": "billing.py"})  # for itself
    assert ran == ["auth/a", "billing.py"]


def test_36_a_verdict_does_not_depend_on_a_stopwatch(monkeypatch):
    chain, slow = grant(LEAD, CODER, "edit:auth", parent=WIDE), itertools.count(step=3600)
    for name in ("time", "monotonic", "perf_counter", "process_time"):
        monkeypatch.setattr(time, name, lambda: next(slow))
    assert verify_grant(chain, ["edit:auth/a"], at=datetime.fromtimestamp(NOW, UTC)) == chain


# Algorand


async def rekey(network, account, to, signer=None, **fields):
    await pay(network, account, account.address, rekey_to=to.address, signer=signer, **fields)


def signed_by(signer, team):
    terms = {"genesis_hash": team.human.genesis_hash, "signer": signer.address}
    return draft_grant(team.human.address, team.coder.address, "edit:auth", **terms).sign(signer)


async def test_37_a_new_signer_counts_only_once_confirmed(team, network):
    old, new = team.human.identity, Identity.generate()
    await rekey(network, old, new)
    terms = {"genesis_hash": team.human.genesis_hash, "now": time.time() - 600}
    backdated = draft_grant(old.address, team.coder.address, "edit:auth", **terms).sign(old)
    team.worker.trust(team.coder.address)
    assert await code(team.edit(backdated)) == "rekeyed"
    assert await code(team.edit(signed_by(new, team))) == "bad_signature"
    with raises(BadInput, "wrong_signer"):
        await team.worker.confirm_signer(old.address, HELPER.address)
    await team.worker.confirm_signer(old.address, new.address)
    fresh = signed_by(new, team)
    assert await team.edit(fresh)
    assert await code(team.edit(backdated)) == "bad_signature"
    await team.lead.revoke(draft_revocation(old.address, fresh, signer=new.address).sign(new))
    assert await code(team.edit(fresh)) == "revoked"


async def test_what_a_signer_revoked_stays_revoked_when_the_first_key_is_back(team, network):
    old, new = team.human.identity, Identity.generate()
    await rekey(network, old, new)
    await team.worker.confirm_signer(old.address, new.address)
    await team.lead.revoke(draft_revocation(old.address, team.wide, signer=new.address).sign(new))
    await rekey(network, old, old, signer=new)
    await team.worker.confirm_signer(old.address, old.address)
    assert await code(team.edit()) == "revoked"


@pytest.mark.parametrize("seen", ["never", "before", "rekeyed", "confirmed"])
async def test_38_closing_a_rekeyed_account_does_not_bring_its_first_key_back(team, network, seen):
    old, new = team.human.identity, Identity.generate()
    if seen == "before":
        await team.edit()
    await rekey(network, old, new)
    if seen == "rekeyed":
        await refusal(team.edit())
    if seen == "confirmed":
        await team.worker.confirm_signer(old.address, new.address)
        team.worker.trust(team.coder.address)
    await pay(network, old, team.lead.address, close_remainder_to=team.lead.address, signer=new)
    await network.advance(40)
    if seen == "confirmed":
        assert await code(team.edit(signed_by(new, team))) == "rekeyed"
    await team.restart()
    assert await code(team.edit()) == "rekeyed"
    assert team.worker.signers() == {old.address: None}
    team.worker.reinstate(old.address)
    assert await team.edit()
