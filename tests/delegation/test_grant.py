import base64
from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise

import pytest
from algosdk import mnemonic, util
from hypothesis import given, settings
from hypothesis import strategies as st

from algochat import BadData, BadInput, Grant, Refused, draft_grant, verify_grant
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
from tests.support import raises


def test_a_narrowed_grant_allows_only_its_part():
    assert verdict(NARROW) == "allowed"
    assert verdict(NARROW, "edit:auth/b.py") == ("out_of_scope", 2)
    assert verdict(NARROW, "push:main") == ("out_of_scope", 1)


@pytest.mark.parametrize(
    "terms",
    [
        {"scopes": ["push:main"]},
        {"scopes": ["edit:*"]},
        {"expires": "3h"},
        {"hops": 2},
        {"uses": 6},
        {"amount": "1.000001 ALGO"},
        {"audience": HELPER.address},
    ],
    ids=lambda terms: next(iter(terms)),
)
def test_the_builder_refuses_to_widen_any_link_above(terms):
    top = grant(HUMAN, LEAD, "edit:auth", uses=5, amount="1 ALGO", audience=WORKER.address)
    silent = grant(LEAD, CODER, "edit:auth", parent=top)
    with raises(BadInput, "widened", match="can only narrow"):
        grant(CODER, HELPER, **{"scopes": ["edit:auth"], "parent": silent} | terms)


@pytest.mark.parametrize(
    "terms", [{"quorum": 1}, {"approvers": [LEAD.address] * 2, "quorum": 2}], ids=["none", "twice"]
)
def test_a_quorum_needs_as_many_people(terms):
    with raises(BadInput, "bad_grant"):
        grant(HUMAN, LEAD, "edit:auth", **terms)


def test_algorands_sdk_can_sign_a_grant():
    draft = draft_grant(HUMAN.address, LEAD.address, ["edit:auth"], genesis_hash=NET, now=NOW)
    assert "\nScope: edit:auth\nExpires: 2027-01-15T09:00:00Z\n" in draft.text
    key = mnemonic.to_private_key(HUMAN.mnemonic())
    made = draft.with_signature(util.sign_bytes(draft.text.encode(), key))
    assert (made, verdict(made)) == (draft.sign(HUMAN), "allowed")
    assert util.verify_bytes(
        draft.text.encode(), base64.b64encode(made.links[0].signature), HUMAN.address
    )
    for wrong in (util.sign_bytes(f"{draft.text}\n".encode(), key), "", "é"):
        with raises(BadInput, "bad_signature", match="no final newline"):
            draft.with_signature(wrong)


def test_the_text_form_survives_wrapping():
    text = str(NARROW)
    assert Grant.from_text(f"Here: {text[:70]}\r\n{text[70:]}\n") == NARROW
    with raises(BadData, "bad_grant"):
        Grant.from_text(text[:-9])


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
    with raises(BadInput, "widened", match="may not be passed on"):
        grant(PEOPLE[16], WORKER, ["edit:auth"], parent=chain)


@pytest.mark.parametrize(
    ("expected", "code"),
    [
        ({"root": LEAD.address}, "unknown_root"),
        ({"holder": LEAD.address}, "not_holder"),
        ({"receiver": LEAD.address}, "wrong_audience"),
        ({"genesis_hash": bytes(32)}, "wrong_network"),
        ({"scopes": ["open-pr"]}, "out_of_scope"),
        ({"at": datetime.fromtimestamp(NOW + 7200, UTC)}, "expired"),
        ({"signers": {LEAD.address: HELPER.address}}, "bad_signature"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_grant_is_checked_offline_against_what_is_expected(expected, code):
    chain = grant(LEAD, CODER, "edit:auth", parent=WIDE, audience=WORKER.address)
    usual = {"scopes": ["edit:auth/a"], "at": datetime.fromtimestamp(NOW, UTC)}
    steps = verify_grant(str(chain), **usual).steps
    assert [(s.issuer, s.holder) for s in steps] == [
        (HUMAN.address, LEAD.address),
        (LEAD.address, CODER.address),
    ]
    with pytest.raises(Refused) as caught:
        verify_grant(chain, **usual | expected)
    assert caught.value.code == code


def test_a_chain_that_passed_is_checked_again_under_another_signer():
    assert verdict(NARROW) == "allowed"
    assert verdict(NARROW, signers={LEAD.address: HELPER.address}) == ("bad_signature", 2)


# What each path means is written out here, so that the oracle shares nothing with the matcher.
FILES = ["a/x", "a/y", "ab/x", "b/x", "b/y"]
MEANS = {
    "*": FILES,
    "a": FILES[:2],
    "a/x": ["a/x"],
    "*/x": ["a/x", "ab/x", "b/x"],
    "b": ["b/x", "b/y"],
}
TAMPERINGS = ["scopes", "expires", "hops", "audience", "drop", "swap", "signer", "bit"]


CHANGES = st.one_of(
    st.tuples(st.just("path"), st.sampled_from(list(MEANS))),
    st.tuples(st.just("lifetime"), st.sampled_from([-5, 30, 90])),
    st.tuples(st.just("hops"), st.integers(0, 15)),
    st.tuples(st.just("audience"), st.sampled_from([WORKER.address, HELPER.address])),
    st.tuples(st.just("revoker"), st.integers(0, 16)),
)


@st.composite
def terms_of_chains(draw):
    """A chain that allows everything, and then a few changes that each link's issuer signs."""
    depth = draw(st.sampled_from([1, 2, 3, 4, 16]))
    usual = {"path": "*", "lifetime": 60, "audience": None, "revoker": None}
    terms = [usual | {"hops": hops} for hops in reversed(range(depth))]
    for name, value in draw(st.lists(CHANGES, max_size=3)):
        first = draw(st.integers(0, depth - 1))
        for each in terms[first : draw(st.sampled_from([first + 1, depth]))]:
            each[name] = value % (depth + 1) if name == "revoker" else value
    return terms


def tamper(chain, how, at):
    """Change a chain without the keys that signed it."""
    links, index = list(chain.links), at % len(chain.links)
    wider = {"scopes": ("edit:*",), "expires": NOW + 9000, "hops": 15, "audience": None}
    if how in wider:
        links[index] = links[index]._replace(**{how: wider[how]})
    elif how == "drop":
        del links[index]
    elif how == "swap":
        links[index], links[0] = links[0], links[index]
    elif how == "signer":
        signature = WORKER.sign(b"MX" + chain.texts[index].encode())
        links[index] = links[index]._replace(signature=signature)
    else:
        data = bytearray(chain.encode())
        data[at // 8 % len(data)] ^= 1 << at % 8
        return bytes(data)
    return replace(chain, links=tuple(links)).encode()


@settings(max_examples=400)
@given(terms_of_chains(), st.sampled_from(FILES), st.sampled_from(TAMPERINGS), st.integers(0, 9999))
def test_nothing_is_allowed_that_any_link_forbids(terms, file, tampering, at):
    chain, revoked, forbidden = None, set(), False
    for depth, each in enumerate(terms):
        scopes, expires = (f"edit:{each['path']}",), NOW + each["lifetime"]
        new = link(PEOPLE[depth + 1], scopes, expires, each["hops"], audience=each["audience"])
        chain = forge(chain, PEOPLE[depth], new)
        if each["revoker"] is not None:
            revoked.add((chain.ids[-1], PEOPLE[each["revoker"]].address))
            forbidden |= each["revoker"] <= depth
        forbidden |= file not in MEANS[each["path"]] or each["lifetime"] < 0
        forbidden |= each["audience"] == HELPER.address
    narrows = all(
        set(MEANS[child["path"]]) <= set(MEANS[parent["path"]])
        and child["lifetime"] <= parent["lifetime"]
        and child["hops"] < parent["hops"]
        for parent, child in pairwise(terms)
    )

    def allowed(data):
        caller = PEOPLE[len(terms)]
        return verdict(data, f"edit:{file}", caller=caller, revoked=revoked) == "allowed"

    assert allowed(chain.encode()) == (narrows and not forbidden)
    tampered = tamper(chain, tampering, at)
    assert tampered == chain.encode() or not allowed(tampered)


@given(st.binary(max_size=40), st.integers(0, 400), st.integers(0, 8))
def test_damaged_bytes_give_our_own_error(junk, start, length):
    terms = {
        "uses": 1,
        "amount": "1 ALGO",
        "audience": WORKER.address,
        "approvers": [HUMAN.address],
    }
    data = forge(
        WIDE, LEAD, grant(LEAD, CODER, "edit:auth/a", parent=WIDE, **terms).links[1]
    ).encode()
    damaged = data[:start] + junk + data[start + length :]
    assert (verdict(damaged, "edit:auth/a") == "allowed") == (damaged == data)
