import asyncio
import secrets

import pytest
from aiohttp import web

from algochat import (
    AlgoChatError,
    BadData,
    BadInput,
    Refused,
    Rule,
    SendFailed,
    Timeout,
)
from council import Council, LocalSeat, Position, Remark, RemoteSeat, RuleMind, verify
from council.members import find_members
from council.rules.posts import Brief
from tests.council.minds import OPTIONS, Fixed, Held, panel
from tests.support import eventually, note_limit, raises, sent_by


class Broken(Fixed):
    async def vote(self, view):
        raise RuntimeError("the key is hunter2")


async def test_one_answer_comes_out_with_its_dissent(convene):
    minds, stages = panel(), []
    council = await convene(minds)
    transcript = await council.decide(
        "Ship?",
        options=OPTIONS,
        material="the plan",
        watch=lambda state: stages.append(state.minutes[-1].stage.name),
    )
    outcome = transcript.outcome
    assert (outcome.verdict, outcome.tally, outcome.partial) == ("yes", {"yes": 2, "no": 1}, False)
    assert [(vote.seat, vote.reason) for vote in outcome.dissent] == [
        ("cat", "Still no\n«verbatim»")
    ]
    assert stages == [
        "sealed openings",
        "openings",
        "discussion 1",
        "review",
        "sealed ballots",
        "ballots",
    ]
    opening, discussion, _, _ = minds["cat"].views
    assert (opening.material, opening.positions) == ("the plan", {})
    assert {label: said.choice for label, said in discussion.others.items()} == {
        "A": "yes",
        "B": "yes",
    }
    assert verify(transcript.to_json()) == outcome
    with pytest.raises(TimeoutError):  # the debate stays out of everyone's inbox
        await council.chair.receive(timeout=0)


async def test_an_open_question_is_answered_by_ranking_the_answers(local):
    minds = {
        "ann": Fixed("tea", "ABC"),
        "ben": Fixed("coffee", "BCA"),
        "cat": Fixed("water", "BCA"),
    }
    outcome = (await local(minds, rounds=0).decide("What to drink?")).outcome
    assert (outcome.verdict, outcome.tally) == ("I say coffee", {"ann": 2, "ben": 5, "cat": 2})
    assert [(vote.seat, vote.choice) for vote in outcome.dissent] == [("ann", "ann")]


@pytest.mark.parametrize(
    ("mind", "why"),
    [(Broken("no"), "its mind failed"), (Fixed("no", ("maybe",)), "its mind ranked")],
    ids=["fails", "malformed"],
)
async def test_a_missing_seat_is_recorded_and_marks_the_result(local, mind, why):
    transcript = await local(panel(mind), rounds=0).decide("Ship?", options=OPTIONS)
    [absence] = transcript.outcome.absences
    assert (transcript.outcome.verdict, transcript.outcome.partial) == ("yes", True)
    assert (absence.seat, why in absence.why) == ("cat", True)
    assert "hunter2" not in transcript.to_json()


async def test_a_late_seat_is_waited_for_until_the_deadline_and_no_longer(local, network):
    council = local(panel(Held("no", "ballots")), rounds=0, stage_seconds=1)
    transcript = await council.decide("Ship?", options=OPTIONS)
    late = {"seat": "cat", "stage": "sealed ballots", "why": "did not answer in time"}
    assert late in map(dict, transcript.outcome.absences)
    await transcript.check_chain(network)


async def test_a_tie_is_no_decision_and_keeps_every_vote(local):
    outcome = (
        await local({"ann": Fixed("yes"), "ben": Fixed("no")}, rounds=0).decide(
            "?", options=OPTIONS
        )
    ).outcome
    assert (outcome.verdict, len(outcome.dissent)) == (None, 2)


@pytest.mark.parametrize(
    "summary", [None, "\ud800", ["a list"]], ids=["raises", "surrogate", "list"]
)
async def test_a_failed_summary_loses_nothing(local, summary):
    class Mute:
        label = "mute"

        async def summarise(self, outcome):
            if summary is None:
                raise RuntimeError
            return summary

    outcome = (
        await local(panel(), rounds=0, summariser=Mute()).decide("?", options=OPTIONS)
    ).outcome
    assert (outcome.verdict, outcome.summary_by, len(outcome.dissent)) == ("yes", "code", 1)


@pytest.mark.parametrize("fault", ["out_of_scope", "revoked", "not_holder"])
async def test_a_wrong_grant_is_noticed_before_any_fee(start, fault):
    person, chair, mind = await start("person"), await start("chair"), Fixed("yes")
    issuer, holder = (chair, person) if fault == "not_holder" else (person, chair)
    scope = "council:other" if fault == "out_of_scope" else "council:test"
    grant = issuer.grant(holder.address, [scope])
    if fault == "revoked":
        await person.revoke(grant)
    spent = chair.spending()
    with pytest.raises(Refused) as caught:
        await Council(chair, [LocalSeat("ann", mind)], name="test", grant=grant).decide("?")
    assert (caught.value.code, chair.spending(), mind.views) == (fault, spent, [])


async def test_a_remote_seat_calls_no_mind_without_a_grant(convene):
    minds = {"ann": Fixed("yes"), "ben": Fixed("yes")}
    council = await convene(minds)
    for seat in council.seats.values():
        seat.trust(council.chair.address)
    ungranted = Council(council.chair, [a.address for a in council.seats.values()], name="test")
    with raises(Refused, "seat_refused", match="ann, ben: .*no grant"):
        await ungranted.decide("?", options=OPTIONS)
    assert [mind.views for mind in minds.values()] == [[], []]


async def test_a_revocation_stops_the_run(convene):
    class Revoker(Fixed):
        async def speak(self, view):
            await council.person.revoke(council.grant)
            return await super().speak(view)

    mind = Revoker("yes")
    council = await convene({"ann": mind})
    transcript = await council.decide("?", options=OPTIONS)
    assert (transcript.outcome.verdict, mind.stages) == (None, ["openings"])
    assert "revoked" in verify(transcript.to_json()).stopped


class Declines(Fixed):
    async def check(self, docket):
        raise BadInput("too_large", f"It cannot read {docket.characters}", f"Fix {self.choice}")


async def test_each_local_seat_that_declines_is_named_with_its_fix_before_any_fee(local, network):
    council = local(panel(Declines("one")) | {"dan": Declines("two")})
    with raises(BadInput, "seat_refused") as caught:
        await council.decide("?", options=OPTIONS, material="x" * 99)
    assert caught.value.message.endswith("cat, dan: It cannot read 100")
    assert caught.value.fix == "cat: Fix one; dan: Fix two"
    assert await sent_by(network, local.chair) == []


class Unwell(BadInput):
    def __init__(self):
        super().__init__("unwell", "It is unwell", "Wait")


@pytest.mark.parametrize(
    ("error", "kind"), [(Unwell(), BadInput), (BadData("It is garbled"), AlgoChatError)]
)
async def test_a_seat_may_decline_with_an_error_that_takes_other_arguments(local, error, kind):
    class Raises(Fixed):
        async def check(self, docket):
            raise error

    with pytest.raises(AlgoChatError) as caught:
        await local({"ann": Raises("yes")}).decide("?")
    assert (type(caught.value), caught.value.code) == (kind, "seat_refused")


async def test_a_seat_that_still_waits_for_approval_to_sit_is_named(convene, monkeypatch):
    monkeypatch.setattr("council.chair_run.JOIN_SECONDS", 2)
    council = await convene({"ann": Fixed("yes")})
    review = Rule(scope="council:test", action="review", approvers=[council.person.address])
    council.seats["ann"].set_policy([review])
    with raises(Timeout, "seat_refused", match="ann: "):
        await council.decide("?")


async def test_a_remote_seat_declines_before_the_material_is_paid_for(convene, network):
    council = await convene({"ann": Declines("it")})
    spent = council.chair.spending().transactions
    with raises(AlgoChatError, "seat_refused", match=r"ann: It cannot read 50001\. Fix it"):
        await council.decide("?", options=OPTIONS, material=secrets.token_hex(25_000))
    invitation = 1 if await note_limit(network) > 1024 else 2
    assert council.chair.spending().transactions == spent + 1 + invitation  # one is for the room


async def test_a_budget_that_cannot_cover_the_run_stops_it_before_any_fee(start):
    chair = await start("chair", publish=False, budget="0.005 ALGO")
    with raises(SendFailed, "over_budget"):
        await Council(chair, [LocalSeat("ann", Fixed("yes"))], name="test").decide("?")
    assert chair.spending().transactions == 0


async def test_seats_work_at_once(local):
    together = asyncio.Barrier(3)

    class Meets(Fixed):
        async def hear(self, view):
            await together.wait()

    minds = {"ann": Meets("yes"), "ben": Meets("yes"), "cat": Meets("no")}
    assert not (await local(minds).decide("?", options=OPTIONS)).outcome.partial


async def test_a_seat_is_talked_round_and_the_discussion_ends(local):
    class Argues(Fixed):
        async def speak(self, view):
            against = [label for label, said in view.others.items() if said.choice != "yes"]
            remarks = [Remark(to=label, text="Think again") for label in against]
            return Position(choice="yes", confidence=1, reason="", remarks=remarks)

    class Listens(Fixed):
        async def hear(self, view):
            if view.addressed == [("A", "Think again")]:
                self.choice, self.ranking = "yes", ["yes"]
            await super().hear(view)

    minds = {"ann": Argues("yes"), "ben": Listens("no")}
    outcome = (await local(minds, rounds=5).decide("?", options=OPTIONS, rule="unanimity")).outcome
    assert (outcome.verdict, outcome.agreed_in) == ("yes", "discussion 2")
    assert [vote.opened_with for vote in outcome.votes] == ["yes", "no"]
    assert minds["ben"].stages == ["openings", "discussion 1", "discussion 2", "review", "ballots"]


async def test_weights_and_vetoes_are_the_briefs(local):
    heavy = panel(LocalSeat("cat", Fixed("no"), weight=3))
    assert (await local(heavy, rounds=0).decide("?", options=OPTIONS)).outcome.verdict == "no"
    vetoed = local(panel(LocalSeat("cat", Fixed("no"), veto=True)), rounds=0)
    outcome = verify((await vetoed.decide("?", options=OPTIONS)).to_json())
    assert (outcome.verdict, "cat vetoed" in outcome.finding) == (None, True)


async def test_a_seat_found_by_skill_is_a_contact_unless_strangers_are_allowed(start, skill):
    chair, friend = await start("chair"), await start("friend", skills=[skill])
    await start("stranger", skills=[skill])
    chair.trust(friend.address)

    async def found(**options):
        seats = await find_members(chair, "test", [RemoteSeat(skill=skill, **options)])
        return [seat.name for seat in seats]

    assert await found() == ["friend"]
    assert await found(count=2, strangers=True) == ["friend", "stranger"]
    with raises(BadInput, "bad_council", match="1 .* 2 .* 1 "):
        await found(count=2)


async def test_a_run_that_cannot_work_costs_nothing(local):
    council = local(panel())
    with raises(BadInput, "too_large"):
        await council.decide("?", material="x" * (2**20 + 1))
    for question, terms in [
        (" ", {}),
        ("?", {"options": ["a", "a"]}),
        ("?", {"rule": "median"}),
        ("?", {"rule": "dictator"}),
    ]:
        with raises(BadInput, "bad_council"):
            await council.decide(question, **terms)
    for options in [{"quorum": 4}, {"threshold": "3/4"}, {"self_votes": False}, {"rounds": 11}]:
        with raises(BadInput, "bad_council"):
            await local(panel(), **options).decide("?", options=OPTIONS)
    with raises(BadInput, "bad_council", match="self_votes"):
        await local({"ann": Fixed(""), "ben": Fixed("")}, self_votes=False).decide("?")
    with raises(BadInput, "over_cap"):
        await local(panel(), max_fees="0.01 ALGO").decide("?")
    assert local.chair.spending().transactions == 0


async def test_a_rule_based_seat_says_what_it_cannot_judge(local):
    with raises(BadInput, "seat_refused", match="ann: .*diff"):
        await local({"ann": RuleMind("tests")}).decide("?", options=RuleMind.OPTIONS, material="no")


@pytest.mark.parametrize("lie", ["grant", "mind", "name"])
async def test_a_seat_lends_no_signature_to_an_untrue_brief(convene, monkeypatch, caplog, lie):
    def untrue(**fields):
        seats = tuple(seat.model_copy(update={lie: "made up"}) for seat in fields["seats"])
        return Brief(**fields | ({"grant": None} if lie == "grant" else {"seats": seats}))

    monkeypatch.setattr("council.chair_run.Brief", untrue)
    mind = Fixed("yes")
    council = await convene({"ann": mind})
    spent = council.seats["ann"].spending().transactions
    running = asyncio.create_task(council.decide("?", options=OPTIONS))
    await eventually(lambda: "left: The brief misstates" in caplog.text)
    running.cancel()
    await asyncio.wait([running])
    assert mind.views == []
    assert council.seats["ann"].spending().transactions == spent + 1  # its acceptance


async def test_a_short_outage_changes_nothing(convene, relay, monkeypatch):
    monkeypatch.setattr("algochat.chain.http.BACKOFF_SECONDS", ())
    monkeypatch.setattr("council.retry.PAUSE_SECONDS", 0.01)
    failures = []

    async def flaky(request, forward):
        if "params" in request.path and failures:
            return web.Response(status=failures.pop())
        return await forward()

    council, relay.algod = await convene(panel(), network=relay), flaky
    transcript = await council.decide(
        "?", options=OPTIONS, watch=lambda _: failures.extend([503] * 2)
    )
    assert (transcript.outcome.verdict, transcript.outcome.partial) == ("yes", False)


async def test_a_seat_of_an_earlier_release_is_named(convene, monkeypatch):
    monkeypatch.setattr("council.seat.VERSION", 1)
    with raises(Refused, "seat_refused", match="ann: .*release"):
        await (await convene({"ann": Fixed("yes")})).decide("?")
