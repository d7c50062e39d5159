"""A receiver sees only the held grants whose roots it trusts."""

from contextlib import closing

import pytest

from algochat import BadInput, Identity, Timeout
from algochat.delegation.hidden import hide, reveal
from algochat.store.database import Database
from algochat.wire.payload import Payload
from algochat.wire.request import LIST_TASKS, Ask
from tests.delegation.team import code, ignored, send_ask, unanswered
from tests.support import raises


def received(team):
    """The encoded requests that the worker has stored."""
    worker = team.worker
    with closing(Database(team.network.state_dir, worker.identity, worker.genesis_hash)) as db:
        rows = db.rows("SELECT payload FROM messages WHERE kind = 'ask'")
        return [Payload.decode(db.unseal(payload)).body for (payload,) in rows]


@pytest.mark.parametrize("is_contact", [False, True])
async def test_a_grant_from_an_untrusted_root_is_never_shown(team, is_contact):
    coder, worker = team.coder, team.worker
    coder.keep_grant(team.lead.grant(coder.address, "edit:takeover"))
    if is_contact:
        worker.trust(coder.address)
        assert await code(team.edit(None)) == "no_grant"
        with raises(BadInput, "no_grant"):
            await team.edit(None, pass_on="edit:takeover")
    else:
        assert await unanswered(coder, worker, team.edit(None))
    coder.keep_grant(team.narrow)
    assert await team.edit(None)
    assert await code(team.edit(None, path="elsewhere")) == "out_of_scope"
    assert b"login" in b"".join(received(team))
    assert b"takeover" not in b"".join(received(team))


async def test_naming_a_trusted_root_earns_a_stranger_nothing(network, team):
    coder, worker = team.coder, team.worker
    hidden = (hide(team.wide, coder.address, worker.address), b"", bytes(100))
    ask = Ask(task=LIST_TASKS, arguments=b"{}", deadline_ms=2**60, hidden=hidden)
    assert await ignored(worker, send_ask(network, coder, worker, ask))


async def test_grants_that_are_shown_openly_still_earn_the_list(network, team):
    coder = team.coder
    first, other = team.lead.grant(coder.address, "a").encode(), team.narrow.encode()
    ask = Ask(task=LIST_TASKS, arguments=b"{}", deadline_ms=2**60, grant=first, others=(other,))
    sent = await send_ask(network, coder, team.worker, ask)
    assert list((await coder.wait(sent.txid))["roots"]) == [team.human.address]


async def test_a_hidden_grant_opens_only_for_its_root_caller_and_receiver(team):
    right = [team.human.address, team.coder.address, team.worker.address]
    hidden = [hide(team.narrow, *right[1:])]
    assert list(reveal(hidden, right[:1], *right[1:])) == [team.narrow.encode()]
    for index in range(3):
        wrong = [*right[:index], Identity.generate().address, *right[index + 1 :]]
        assert list(reveal(hidden, wrong[:1], *wrong[1:])) == []


async def test_grants_that_cannot_serve_the_request_are_not_sent(team):
    coder, worker = team.coder, team.worker
    coder.keep_grant(team.lead.grant(coder.address, "deploy"))
    coder.keep_grant(worker.grant(coder.address, "edit", audience=team.lead.address))
    coder.keep_grant(team.narrow)
    assert await team.edit(None, pass_on="edit:auth/login.py")
    assert [len(Ask.decode(ask).hidden) for ask in received(team)] == [1, 0]


async def test_a_receiver_that_reads_no_hidden_grant_leads_to_the_way_on(team):
    team.coder.keep_grant(team.narrow)
    await team.worker.__aexit__()
    with pytest.raises(Timeout) as caught:
        await team.edit(None, timeout=0.5)
    assert "grant=" in caught.value.fix
    assert "upgrade" in caught.value.fix
