"""Caps, costs, resuming and following up."""

import asyncio
import random
import re

import pytest

from algochat import BadInput, NodeUnavailable, Timeout
from council import Ballot, Seat, verify
from council.rules.caps import Caps
from council.rules.state import Proceedings
from tests.council.minds import OPTIONS, Fixed, Held, panel
from tests.support import eventually, fees_paid, note_limit, raises

LONG = "".join(map(chr, random.Random(1).choices(range(0x4E00, 0x9F00), k=8000)))
EVERY_STAGE = ["openings", "discussion 1", "review", "ballots"]


async def fees(network, local):
    """What the chair and its local seats, whose keys derive from its own, have paid."""
    seats = [local.chair.identity.derive(f"council/test/{name}") for name in panel()]
    return await fees_paid(network, local.chair, *seats)


async def cut_off(task):
    task.cancel()
    await asyncio.wait([task])


async def test_the_cost_is_what_the_ledger_charged_and_within_the_quote(convene, network):
    council = await convene(panel(tokens=10))
    everyone = [council.person, council.chair, *council.seats.values()]
    before = await fees_paid(network, *everyone)
    quote = await council.council.price(options=OPTIONS)
    assert await fees_paid(network, *everyone) == before
    with raises(BadInput, "bad_council", match="262,144"):
        await council.council.price(speech_bytes=10**10)
    outcome = (await council.decide("?", options=OPTIONS)).outcome
    assert outcome.cost.microalgos == await fees_paid(network, *everyone) - before
    assert quote.least_microalgos < outcome.cost.microalgos <= quote.total_microalgos
    margin = 1.1 if await note_limit(network) > 1024 else 1.5  # a full speech may take two notes
    assert quote.total_microalgos < margin * outcome.cost.microalgos
    assert (outcome.cost.tokens, outcome.cost.dollars) == (120, 0.00012)
    assert dict(outcome.costs[council.seats["ann"].address]) == {
        "microalgos": 6000,
        "tokens": 40,
        "dollars": 0.00004,
    }


async def test_a_cap_on_tokens_stops_the_run_and_is_never_passed(local):
    minds = panel(tokens=100)
    transcript = await local(minds, max_tokens=700).decide("?", options=OPTIONS)
    outcome = verify(transcript.to_json())
    assert (outcome.verdict, outcome.partial, outcome.cost.tokens) == (None, True, 600)
    assert "cap of 700 tokens" in outcome.stopped
    assert minds["ann"].stages == ["openings", "discussion 1"]


async def test_ballots_that_use_the_last_tokens_are_still_counted(local):
    outcome = (await local(panel(tokens=100), max_tokens=1200).decide("?", options=OPTIONS)).outcome
    assert (outcome.verdict, outcome.partial) == ("yes", False)


@pytest.mark.parametrize("words", [None, LONG], ids=["many rounds", "long speeches"])
async def test_a_cap_on_fees_stops_the_run_and_is_never_passed(local, network, words):
    council = local(panel(words=words), rounds=10, max_fees="0.025 ALGO")
    outcome = verify((await council.decide("?", options=OPTIONS)).to_json())
    assert (outcome.verdict, "cap of 0.025 ALGO" in outcome.stopped) == (None, True)
    assert outcome.cost.microalgos == await fees(network, local) <= 25_000


class Wordy(Fixed):
    """Its ballot alone is dear."""

    async def vote(self, view):
        self.tokens = 5000
        await self.hear(view)
        return Ballot(ranking=self.ranking, confidence=1, reason=LONG)


@pytest.mark.parametrize("cap", [{"max_tokens": 9000}, {"max_fees": "0.025 ALGO"}], ids=str)
async def test_a_cap_that_keeps_one_ballot_out_stops_the_run_and_names_the_seat(local, cap):
    transcript = await local(panel(Wordy("no")), rounds=0, **cap).decide("?", options=OPTIONS)
    outcome = verify(transcript.to_json())
    assert (outcome.verdict, outcome.votes) == (None, ())
    assert "cat asking for more than a share" in outcome.stopped


async def test_the_lowest_cap_that_is_taken_is_enough_for_a_brief_run(local):
    with raises(BadInput, "over_cap") as caught:
        await local(panel(), rounds=0, max_fees="0.023 ALGO").decide("?", options=OPTIONS)
    cap = re.search("at least (.*)", caught.value.message)[1]
    transcript = await local(panel(), rounds=0, max_fees=cap).decide("?", options=OPTIONS)
    assert transcript.outcome.verdict == "yes"


async def test_a_long_winning_answer_does_not_take_the_result_past_the_cap(local, network):
    class Answers(Fixed):
        async def vote(self, view):
            return Ballot(ranking=("A",), confidence=1, reason="")

    minds = {"ann": Answers("", words=LONG)}
    cost = (await local(minds, rounds=0).decide("?")).outcome.cost.microalgos
    capped = await local(minds, rounds=0, max_fees=f"{(cost - 100) / 1e6} ALGO").decide("?")
    assert capped.outcome.stopped
    assert await fees(network, local) - cost <= cost - 100


async def test_void_closes_do_not_take_a_run_past_its_cap(local, network, monkeypatch):
    honest = Proceedings.close

    def close(self):
        post = honest(self)
        return post.model_copy(update={"posts": ()}) if self.stage.seals == "ballots" else post

    monkeypatch.setattr(Proceedings, "close", close)
    council = local(panel(), rounds=0, max_fees="0.024 ALGO")
    outcome = verify((await council.decide("?", options=OPTIONS)).to_json())
    assert "cap on fees" in outcome.stopped
    assert outcome.cost.microalgos == await fees(network, local) <= 24_000


async def test_a_ballot_that_was_sealed_is_revealed_whatever_the_cap_has_left(local, monkeypatch):
    allowance = Caps.fee_allowance

    def after_void_closes(self):
        return 1000 if self._run.stage.name == "ballots" else allowance(self)

    monkeypatch.setattr(Caps, "fee_allowance", after_void_closes)
    council = local(panel(Wordy("no")), rounds=0, max_fees="1 ALGO")
    outcome = (await council.decide("?", options=OPTIONS)).outcome
    assert (len(outcome.votes), outcome.partial) == (3, False)


async def test_a_post_that_never_shows_is_the_nodes_fault(local, monkeypatch):
    monkeypatch.setattr("council.chair_room.GRACE_SECONDS", 0)
    monkeypatch.setattr("council.chair_room.deliver", lambda *_, **__: asyncio.Event().wait())
    with raises(Timeout, "timeout") as caught:
        await local({"ann": Fixed("yes")}).decide("?")
    assert isinstance(caught.value.__cause__, NodeUnavailable)


@pytest.mark.parametrize("stage", ["openings", "ballots"])
async def test_a_chair_goes_on_without_asking_a_mind_twice(local, network, stage):
    minds, awaited = panel(Held("no", stage)), []
    running = asyncio.create_task(
        local(minds).decide("?", options=OPTIONS, progress=lambda run: awaited.append(run.awaited))
    )
    await minds["cat"].reached.wait()
    await eventually(lambda: awaited and len(awaited[-1]) == 1 and stage in minds["ann"].stages)
    await cut_off(running)

    with raises(BadInput, "bad_council", match="seat cat "):
        await local({"ann": minds["ann"], "ben": minds["ben"]}).resume()
    minds["cat"].go.set()
    transcript = await local(minds).resume()
    assert (transcript.outcome.verdict, transcript.outcome.partial) == ("yes", False)
    assert [mind.stages for mind in minds.values()] == [EVERY_STAGE] * 3
    await transcript.check_chain(network)
    spent = await fees(network, local)
    with raises(BadInput, "no_run", match=transcript.outcome.run):
        await local(minds).resume()  # which would pass an old verdict off as a new one
    assert (await local(minds).resume(transcript.outcome.run[:4])).to_json() == transcript.to_json()
    assert await fees(network, local) == spent


async def test_a_seat_that_stops_after_sealing_comes_back_and_reveals(convene):
    minds = panel(Held("no", "ballots"))
    council, awaited = await convene(minds), []
    running = asyncio.create_task(
        council.decide("?", options=OPTIONS, progress=lambda run: awaited.append(run.awaited))
    )
    await minds["cat"].reached.wait()
    await eventually(lambda: awaited[-1] == [council.seats["cat"].address])
    await council.sitting["ann"].__aexit__()
    minds["cat"].go.set()
    await eventually(lambda: awaited[-1] == [council.seats["ann"].address])
    async with Seat(council.seats["ann"], minds["ann"]):
        outcome = (await running).outcome
    assert (outcome.verdict, outcome.partial, minds["ann"].stages) == ("yes", False, EVERY_STAGE)


async def test_what_a_mind_said_is_kept_even_if_it_was_never_posted(local, monkeypatch):
    mind, unposted = Fixed("yes"), asyncio.Event()

    async def hang(room, content):
        unposted.set()
        await asyncio.Event().wait()

    with monkeypatch.context() as patch:
        patch.setattr("council.seat_run.deliver", hang)
        running = asyncio.create_task(local({"ann": mind}).decide("?", options=OPTIONS))
        await unposted.wait()
        await cut_off(running)
    assert (await local({"ann": mind}).resume()).outcome.verdict == "yes"
    assert mind.stages == ["openings", "ballots"]


async def test_a_follow_up_carries_the_history_the_material_and_the_options(local):
    minds = panel()
    council = local(minds, rounds=0)
    with raises(BadInput, "no_run"):
        await council.follow_up("And?")
    first = await council.decide("Ship?", options=OPTIONS, material="the plan")
    second = await council.follow_up("Today?")
    view = minds["ann"].views[-1]
    assert (view.question, view.material, view.options) == ("Today?", "the plan", OPTIONS)
    [earlier] = view.history
    assert (earlier.question, earlier.verdict) == ("Ship?", "yes")
    assert dict(earlier.votes[2]) == {
        "label": "C",
        "choice": "no",
        "reason": "Still no\n«verbatim»",
    }
    assert second.proceedings.brief.follows == first.proceedings.brief_id

    for mind in minds.values():
        mind.ranking = "B"
    third = await council.follow_up("Why?", after=second, options=())
    assert [run.question for run in minds["ann"].views[-1].history] == ["Ship?", "Today?"]
    assert (third.outcome.rule, verify(third.to_json()).verdict) == ("borda", "I say yes")


async def test_a_follow_up_keeps_a_chosen_rule_and_pays_nothing_without_its_seats(local):
    minds = {"ann": Fixed("yes", "A"), "ben": Fixed("yes", "A")}
    await local(minds, rounds=0).decide("Who?", rule="unanimity")
    spent = local.chair.spending()
    with raises(BadInput, "seat_refused", match="ben: "):
        await local({"ann": minds["ann"]}).follow_up("And?")
    assert local.chair.spending() == spent
    later = await local(minds, rounds=0).follow_up("Which?", options=["A", "B"])
    assert later.outcome.rule == "unanimity"
