import hashlib
import json

import pytest

from algochat import BadData, Decision, Rule, verify_receipts
from algochat.delegation.tree import grow
from tests.delegation.chains import forge, link
from tests.delegation.team import pending, refusal


@pytest.fixture
async def record(team):
    await team.edit()
    await refusal(team.edit(path="auth/other.py"))
    team.worker.set_policy([Rule(scope="edit", action="review", approvers=[team.human.address])])
    request = await pending(team.edit(wait_for_approval=False))
    await team.human.approve((await team.human.reviews())[0])
    await team.coder.wait(request)
    return list(team.worker.export_audit())


async def test_each_decision_says_who_asked_for_what_under_which_grant(team, record):
    outcomes = ["allowed", "done", "refused", "pending", "allowed", "done", "exported"]
    assert [receipt.outcome for receipt in verify_receipts(record)] == outcomes
    refused = record[2]
    assert (refused.caller, refused.task, refused.scopes, refused.grant) == (
        team.coder.address,
        "edit",
        ("edit:auth/other.py",),
        str(team.narrow),
    )
    assert (refused.code, refused.link) == ("out_of_scope", 2)
    sent = b'{"path":"auth/other.py","push":false}'
    assert refused.arguments_sha256 == hashlib.sha256(sent).hexdigest()
    assert team.worker.audit(2) == record[-3:-1]


def changes(value):
    """Each way to change one leaf of some JSON, or to leave out one part."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            without = value.copy()
            del without[key]
            yield without
            for change in changes(value[key]):
                changed = value.copy()
                changed[key] = change
                yield changed
    elif isinstance(value, str):
        yield value[:2] + ("0" if value[2:3] != "0" else "1") + value[3:]
    else:
        yield not value if isinstance(value, bool) else value + 1


async def test_any_change_to_an_export_fails_it(record):
    def verify(receipts):
        return verify_receipts(Decision.decode(json.dumps(r).encode()) for r in receipts)

    written = [json.loads(receipt.encode()) for receipt in record]
    assert len(verify(written)) == 7
    swapped = [written[1], written[0], *written[2:]]
    added = [written[0] | {"note": "approved"}, *written[1:]]
    for changed in [*changes(written), swapped, added, written[:3], []]:
        with pytest.raises(BadData):
            verify(changed)


async def test_a_forged_chain_is_not_drawn_under_the_person(team, record):
    forged = forge(team.wide, team.coder.identity, link(team.coder, ("push:main",)))
    team.worker.trust(team.coder.address)  # a stranger's forgery leaves no receipt
    await refusal(team.edit(forged))
    [root], [other] = grow(team.worker.export_audit())
    [lead] = root.children.values()
    [coder] = lead.children.values()
    assert [b.address for b in (root, lead, coder)] == [*team.narrow.issuers, team.coder.address]
    assert [(e.outcome, e.approvers) for e in coder.endings] == [
        ("done", ()),
        ("refused", ()),
        ("done", (team.human.address,)),
    ]
    assert [ending.code for ending in other.endings] == ["bad_signature"]
