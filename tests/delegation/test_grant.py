"""Bad chains are made with a raw signer, since the builder refuses to make them."""

import base64
from dataclasses import replace

import msgpack
import pytest
from algosdk import util
from hypothesis import given
from hypothesis import strategies as st

from algochat import BadData, BadInput, Grant, Identity, Refused
from algochat.delegation.check import check_chain, check_root, check_use
from algochat.delegation.grant import Link
from algochat.delegation.issue import draft_grant
from algochat.delegation.revocation import Revocation

NET, NOW = b"\x07" * 32, 1_800_000_000
PEOPLE = [Identity.from_seed(bytes([n]) * 32) for n in range(1, 19)]
HUMAN, LEAD, CODER, HELPER = PEOPLE[:4]
WORKER = PEOPLE[-1]


def grant(issuer, holder, scopes, **terms):
    return draft_grant(
        issuer.address, holder.address, scopes, genesis_hash=NET, now=NOW, **terms
    ).sign(issuer)


def forge(parent, signer, link):
    unsigned = replace(parent, links=(*parent.links, link))
    return unsigned.with_signature(signer.sign(b"MX" + unsigned.texts[-1].encode()))


def verdict(chain, needed="edit:auth/a.py", *, caller=None, now=NOW, revoked=(), network=NET):
    chain = Grant.decode(chain.encode(), network)
    try:
        check_root(chain, {HUMAN.address: None})
        check_chain(chain)
        caller = caller.address if caller else chain.holder
        check_use(chain, [needed], caller=caller, receiver=WORKER.address, now=now, revoked=revoked)
    except Refused as refusal:
        return refusal.code, refusal.link
    return "allowed"


WIDE = grant(HUMAN, LEAD, ["edit:auth", "open-pr"], expires="2h")
NARROW = grant(LEAD, CODER, ["edit:auth/a.py"], parent=WIDE, expires="1h")
CHILD = Link(CODER.address, ("edit:auth",), NOW + 60, 0, bytes(8))


def test_a_narrowed_grant_allows_only_its_part():
    assert verdict(NARROW) == "allowed"
    assert verdict(NARROW, "edit:auth/b.py") == ("out_of_scope", 2)
    assert verdict(NARROW, "push:main") == ("out_of_scope", 1)


@pytest.mark.parametrize(
    "terms",
    [{"scopes": ["push:main"]}, {"scopes": ["edit:*"]}, {"expires": "3h"}, {"hops": 3}],
    ids=str,
)
def test_the_builder_refuses_to_widen(terms):
    with pytest.raises(BadInput, match="can only narrow"):
        grant(LEAD, CODER, **{"scopes": ["edit:auth"], "parent": WIDE} | terms)


@pytest.mark.parametrize(
    "change",
    [
        {"scopes": ("edit:auth", "push:main")},
        {"scopes": ("edit:*",)},
        {"expires": NOW + 9000},
        {"hops": 3},
    ],
    ids=str,
)
def test_the_verifier_does_not_rely_on_the_builder(change):
    assert verdict(forge(WIDE, LEAD, CHILD)) == "allowed"
    assert verdict(forge(WIDE, LEAD, CHILD._replace(**change))) == ("widened", 2)


def test_a_holder_with_no_hops_cannot_pass_it_on():
    last = grant(HUMAN, LEAD, ["edit:auth"], hops=0)
    assert verdict(forge(last, LEAD, CHILD)) == ("widened", 2)


def test_a_limit_that_the_child_leaves_out_still_binds():
    elsewhere = grant(HUMAN, LEAD, ["edit:auth"], audience=HELPER.address)
    assert verdict(forge(elsewhere, LEAD, CHILD)) == ("wrong_audience", 1)


def test_links_cannot_be_forged_moved_or_cut_off():
    twin = grant(HUMAN, LEAD, ["edit:auth", "open-pr"], expires="2h")
    assert verdict(forge(WIDE, HELPER, CHILD)) == ("bad_signature", 2)
    assert verdict(replace(NARROW, links=(twin.links[0], NARROW.links[1]))) == ("bad_signature", 2)
    assert verdict(replace(NARROW, links=NARROW.links[1:])) == ("bad_signature", 1)
    assert verdict(replace(NARROW, links=NARROW.links[:1]), caller=CODER) == ("not_holder", 1)
    assert verdict(NARROW, network=bytes(32)) == ("bad_signature", 1)
    assert verdict(grant(LEAD, CODER, ["edit:auth"])) == ("unknown_root", 1)


def test_expiry_is_checked_with_a_warm_cache():
    assert verdict(NARROW, now=NOW + 3599) == "allowed"
    assert verdict(NARROW, now=NOW + 3600) == ("expired", 2)


def test_only_an_issuer_or_someone_above_revokes():
    top, second = NARROW.ids
    assert verdict(NARROW, revoked={(top, HUMAN.address)}) == ("revoked", 1)
    assert verdict(NARROW, revoked={(second, HUMAN.address)}) == ("revoked", 2)
    assert verdict(WIDE, revoked={(second, LEAD.address)}) == "allowed"
    assert verdict(NARROW, revoked={(top, LEAD.address), (second, CODER.address)}) == "allowed"
    with pytest.raises(BadInput):
        Revocation.sign(CODER, NARROW)
    with pytest.raises(BadData):
        Revocation.decode(Revocation.sign(LEAD, NARROW).encode(), bytes(32))


def test_a_wallet_can_check_and_show_what_was_signed():
    text, signature = WIDE.texts[0], base64.b64encode(WIDE.links[0].signature)
    assert util.verify_bytes(text.encode(), signature, HUMAN.address)
    assert "\nScope: edit:auth\nScope: open-pr\nExpires: 2027-01-15T10:00:00Z\n" in text


def test_the_text_form_survives_wrapping():
    text = str(NARROW)
    assert Grant.from_text(f" {text[:70]}\r\n{text[70:]}\n") == NARROW
    with pytest.raises(BadData):
        Grant.from_text(text[:-9])


def test_only_the_one_encoding_decodes():
    _, root, link = msgpack.unpackb(WIDE.encode())
    for wrong in [
        WIDE.encode() + b"\x00",
        msgpack.packb([2, root, link]),
        msgpack.packb([1, root]),
        msgpack.packb([1, root, *[link] * 17]),
        msgpack.packb([1, root, [*link, {"z": 1}]]),
        msgpack.packb([1, root, [*link, {"u": 1, "i": 1}]]),
        msgpack.packb([1, root, [*link, {"a": root, "i": 1, "u": True}]]),
        msgpack.packb([1, root, [link[0], []]]),
        msgpack.packb([1, root, [link[0], ["edit:a\nScope: push:main"]]]),
    ]:
        with pytest.raises(BadData):
            Grant.decode(wrong, NET)


def test_three_links_of_three_scopes_take_under_450_bytes():
    chain = grant(HUMAN, LEAD, ["edit:auth", "read:docs", "open-pr"])
    chain = grant(LEAD, CODER, ["edit:auth/login.py", "read:docs", "open-pr"], parent=chain)
    chain = grant(CODER, HELPER, ["edit:auth/login.py", "read:docs/api", "open-pr"], parent=chain)
    assert len(chain.encode()) <= 450


def test_a_chain_goes_sixteen_deep_and_no_further():
    chain = grant(HUMAN, LEAD, ["edit:auth"], hops=15)
    for depth in range(1, 16):
        chain = grant(PEOPLE[depth], PEOPLE[depth + 1], ["edit:auth"], parent=chain)
    assert (len(chain.links), verdict(chain)) == (16, "allowed")
    with pytest.raises(BadInput, match="may not be passed on"):
        grant(PEOPLE[16], WORKER, ["edit:auth"], parent=chain)


FILES = ["a/x", "a/y", "ab/x", "b/x"]
MEANS = {"*": FILES, "a": FILES[:2], "a/x": ["a/x"], "*/x": ["a/x", "ab/x", "b/x"], "b": ["b/x"]}
TERMS = st.tuples(
    st.sampled_from(list(MEANS)), st.sampled_from([-5, 60, 60, 90]), st.integers(0, 3)
)


@given(st.lists(TERMS, min_size=1, max_size=4), st.sampled_from(FILES))
def test_nothing_is_allowed_that_any_link_forbids(terms, file):
    chain = Grant(NET, HUMAN.address, ())
    for depth, (path, lifetime, hops) in enumerate(terms):
        link = Link(PEOPLE[depth + 1].address, (f"edit:{path}",), NOW + lifetime, hops, bytes(8))
        chain = forge(chain, PEOPLE[depth], link)
    forbidden = any(
        file not in MEANS[path] or lifetime < 0 or hops < len(terms) - 1 - depth
        for depth, (path, lifetime, hops) in enumerate(terms)
    )
    allowed = verdict(chain, f"edit:{file}") == "allowed"
    assert not (allowed and forbidden)
    assert len(terms) > 1 or allowed != forbidden
