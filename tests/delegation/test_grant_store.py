"""Grants that are sent, stored and picked."""

from algochat import BadData, BadInput
from tests.delegation.team import Edit, code, refusal
from tests.support import raises


async def test_a_sent_grant_is_stored_and_used_once_its_sender_is_a_contact(team):
    await team.lead.send_grant(team.narrow)
    await team.coder.idle()
    assert team.coder.grants() == []
    team.coder.trust(team.lead.address)
    assert team.coder.grants() == team.lead.grants_sent() == [team.narrow]
    assert await team.edit(None)
    refused = await refusal(team.edit(None, path="auth/other.py"))
    assert (refused.code, refused.held) == ("out_of_scope", team.narrow.scopes)


async def test_the_grant_that_covers_a_call_is_picked_at_the_first_try(team):
    coder = team.coder
    for issuer, scope in [(team.human, "edit:a"), (team.human, "edit:b"), (team.lead, "edit:*")]:
        coder.keep_grant(str(issuer.grant(coder.address, scope)))
    await team.edit(None, path="a/x")
    before = coder.spending().transactions
    for path in ("b/x", "a/y"):
        await team.edit(None, path=path)
    assert coder.spending().transactions == before + 2
    assert "refused" not in [receipt.outcome for receipt in team.worker.audit()]


async def test_a_receiver_whose_tasks_have_changed_is_asked_again(team):
    for scope in ("write:auth", "edit:auth"):
        team.coder.keep_grant(team.human.grant(team.coder.address, scope))
    await team.edit(None)

    @team.worker.task(scope="write:{path}")
    async def edit(args: Edit):
        return "written"

    assert await team.edit(None) == "written"


async def test_a_grant_that_has_ended_gives_way_to_the_next(team):
    def counted():
        terms = {"uses": 1, "audience": team.worker.address}
        return team.coder.keep_grant(team.human.grant(team.coder.address, "edit:auth", **terms))

    last, _, revoked = counted(), counted(), counted()
    await team.human.revoke(revoked)
    for _ in range(2):
        await team.edit(None)
    assert team.coder.grants() == [last]
    for _ in range(2):  # with none left, the caller is still told why
        assert await code(team.edit(None)) in ("used_up", "revoked")
    assert len(team.ran) == 2


async def test_a_task_that_had_started_is_not_tried_again_with_another_grant(team):
    grants = [team.coder.keep_grant(team.human.grant(team.coder.address, "open-pr")) for _ in "ab"]

    async def stop(args, call):
        team.ran.append("start")
        await team.human.revoke(call.grant)
        await call.require("open-pr")

    team.worker.add_task("stop", Edit, stop, scope="open-pr")
    assert await code(team.coder.ask(team.worker.address, "stop")) == "revoked"
    assert (team.ran, [await team.coder.is_revoked(g) for g in grants]) == (
        ["start"],
        [False, True],
    )


async def test_a_root_asks_as_itself_whatever_it_holds(team):
    team.human.keep_grant(team.lead.grant(team.human.address, "edit:auth"))
    assert await team.edit(None, team.human, path="billing.py")


async def test_narrowing_never_makes_a_root_grant(team):
    with raises(BadInput, "no_grant"):
        team.human.narrow(team.coder.address, "edit:auth")
    team.lead.keep_grant(team.wide)
    for parent in (None, "", team.wide.id[:8], str(team.wide)):
        assert (
            team.lead.narrow(team.coder.address, "edit:auth/a", parent=parent).parent == team.wide
        )
    with raises(BadInput, "no_grant"):
        team.lead.narrow(team.coder.address, "push:main")


async def test_only_a_sound_grant_of_ones_own_is_kept(team, clock):
    with raises(BadInput, "not_holder"):
        team.coder.keep_grant(team.wide)
    with raises(BadData, "bad_signature"):
        team.coder.keep_grant(team.narrow.with_signature(bytes(64)))
    team.coder.keep_grant(team.narrow)
    clock.shift(7200)
    assert team.coder.grants() == []
    assert await code(team.edit(None)) == "expired"
    with raises(BadInput, "expired"):
        team.coder.keep_grant(team.narrow)


async def test_sent_grants_come_back_with_the_phrase(team, start, tmp_path):
    await team.lead.send_grant(team.narrow)
    restored = await start("coder", identity=team.coder.identity, home=tmp_path)
    restored.trust(team.lead.address)
    assert restored.grants(covering="edit:auth/login.py") == [team.narrow]


async def test_callers_can_list_tasks_and_their_schemas(team):
    edit, pay = await team.coder.tasks(team.worker.address, grant=team.narrow)
    assert (edit.name, edit.scopes, pay.scopes) == ("edit", ("edit:{path}",), ("pay",))
    assert edit.arguments == Edit.model_json_schema()
    assert edit.result["required"] == ["edited"]
    assert await code(team.coder.tasks(team.worker.address, grant=team.wide)) == "not_holder"
