"""The start of an id will do, if only one id starts so."""

import asyncio
from collections import Counter

import pytest

from algochat import BadInput, File, Rule
from tests.cli.shell import piped
from tests.support import raises

pytestmark = pytest.mark.usefixtures("here")


def shared_start(ids):
    return Counter(id_[0] for id_ in ids).most_common(1)[0][0]


async def test_messages(alice, bob, tmp_path):
    short = (txid := (await alice.send(bob.address, File("a.txt", b"a"))).txid)[:6].lower()
    waiting = asyncio.create_task(alice.receive(30, reply_to=short))
    await bob.receive(30)
    await piped("save", short, tmp_path, "--as", "bob")
    assert (tmp_path / "a.txt").read_bytes() == b"a"
    await piped("send", "alice", "Thanks", "--reply-to", short, "--as", "bob")
    assert (await waiting).reply_to == txid

    sent = await asyncio.gather(*(alice.send(bob.address, "x") for _ in range(33)))
    with raises(BadInput, "no_message", "More than one"):
        await alice.send(bob.address, "Which?", reply_to=shared_start(s.txid for s in sent))
    with raises(BadInput, "no_message", "No message"):
        alice.message("A" * 30)


async def test_grants_and_reviews(alice, bob):
    grant = alice.keep_grant(alice.grant(alice.address, ["build"]))
    inspected = await piped("grant", "inspect", grant.id[:1], "--as", "alice", "--json")
    assert (inspected.status, grant.id in inspected.out) == (0, True)

    bob.trust_root(alice.address)
    bob.add_task("build", function=lambda: "built", scope="build")
    bob.set_policy([Rule(scope="build", action="review", approvers=[alice.address])])
    await piped(*f"ask bob build --grant {grant.id[:2]} --until-approval --as alice".split())
    [review] = await bob.reviews()
    with raises(BadInput, "no_review", "first 8 digits"):
        await bob.review(review.id[:7])
    assert await bob.review(review.id[:8].upper()) == review

    ids = [alice.keep_grant(alice.grant(alice.address, [f"s{n}"])).id for n in range(17)]
    with raises(BadInput, "no_grant", r"\d grants that are stored here"):
        await alice.find_grant(shared_start(ids))


async def test_a_short_start_revokes_nothing_since_the_grant_meant_may_not_be_stored(alice):
    stored = alice.keep_grant(alice.grant(alice.address, ["build"]))
    refused = await piped("grant", "revoke", stored.id[:1], "--as", "alice", "--json")
    assert (refused.status, await alice.is_revoked(stored)) == (2, False)
    with raises(BadInput, "no_grant", "first 8 digits"):
        await alice.revoke(stored.id[:7])
    assert (await piped("grant", "revoke", stored.id[:8], "--as", "alice")).status == 0
    assert await alice.is_revoked(stored)
