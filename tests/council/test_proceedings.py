"""The fold, fed by hand with what honest seats would never post."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from algochat import BadData
from council.mind import view_of
from council.rules.posts import (
    MAX_REVIEWED,
    Ballot,
    Brief,
    Close,
    Member,
    Position,
    Remark,
    Result,
    Review,
    Reviews,
    Turn,
    commit,
    encode,
    sha256,
)
from council.rules.state import Proceedings
from tests.support import raises

NOON = datetime(2027, 1, 1, 12, tzinfo=UTC)
SEATS, SALT = ("s1", "s2", "s3"), "5" * 64
YES = Position(choice="yes", confidence=1, reason="because").model_dump_json()
VOTE = Ballot(ranking=("yes",), confidence=1, reason="because").model_dump_json()
BRIEF = Brief(
    name="c",
    question="?",
    options=("yes", "no"),
    rule="majority",
    rounds=0,
    stage_seconds=1,
    room="room",
    material_sha256=sha256(""),
    seats=tuple(Member(address=seat, name=seat, mind="m") for seat in SEATS),
    grant=None,
)


@pytest.fixture
def state():
    return begin()


def begin(**terms):
    state = Proceedings("room", "chair")
    state.apply("chair", encode(BRIEF.model_copy(update=terms)), time=NOON)
    return state


def post(state, seat, **fields):
    state.apply(seat, encode(Turn(**{"after": state.head} | fields)))


def close(state):
    state.apply("chair", encode(state.close()))
    return state.minutes[-1]


def seal(state, said):
    for seat in state.labels:
        post(state, seat, commitment=commit(state.brief_id, state.stage.seals, seat, SALT, said))
    close(state)


def sealed_round(state, said):
    seal(state, said)
    for seat in state.labels:
        post(state, seat, said=said, salt=SALT)
    return close(state)


def test_a_reveal_must_be_what_was_sealed(state):
    seal(state, YES)
    post(state, "s1", said=YES, salt=SALT)
    post(state, "s2", said=YES.replace("yes", "no"), salt=SALT)
    minutes = close(state)
    assert list(minutes.said) == ["s1"]
    assert minutes.absent == {
        "s2": "revealed something other than what it sealed",
        "s3": "did not reveal in time",
    }


def test_a_seat_cannot_copy_anothers_sealed_post(state):
    for seat in SEATS:
        post(state, seat, commitment=commit(state.brief_id, "openings", "s1", SALT, YES))
    close(state)
    for seat in SEATS:
        post(state, seat, said=YES, salt=SALT)
    assert list(close(state).said) == ["s1"]


def test_doubles_strays_and_junk_do_not_count(state):
    post(state, "s1", commitment="1" * 64)
    post(state, "s1", commitment="2" * 64)
    post(state, "s2", said=YES)  # in the clear
    post(state, "s3", commitment="3" * 64, after="0" * 64)
    post(state, "outsider", commitment="4" * 64)
    for junk in (b"\xff", b"{}", "text", {"type": "turn"}):
        state.apply("s3", junk)
    assert close(state).absent == {
        "s1": "posted twice",
        "s2": "posted something malformed",
        "s3": "did not answer in time",
    }


def test_a_choice_must_be_on_offer(state):
    assert set(sealed_round(state, YES.replace("yes", "maybe")).absent) == set(SEATS)


def test_a_seat_cannot_review_itself(state):
    sealed_round(state, YES)
    for seat in SEATS:
        post(
            state,
            seat,
            said=Reviews(reviews=(Review(of="A", score=5, comment=""),)).model_dump_json(),
        )
    assert list(close(state).absent) == ["s1"]


def test_the_chair_cannot_announce_another_verdict(state):
    sealed_round(state, YES)
    close(state)
    sealed_round(state, VOTE)
    with raises(BadData, "bad_council", match="verdict"):
        state.apply("chair", encode(Result(after=state.head, verdict="no")))
    state.apply("chair", encode(Result(after=state.head, verdict="yes")))
    assert state.result.verdict == "yes"


def test_the_chair_cannot_invent_or_skip(state):
    for wrong in [
        Close(after=state.head, posts=("9" * 64,)),
        Close(after="0" * 64, posts=()),
        Result(after=state.head, verdict=None),
    ]:
        with raises(BadData, "bad_council"):
            state.apply("chair", encode(wrong))


@pytest.mark.parametrize(
    "change", [{"room": "other"}, {"material_sha256": sha256("x")}, {"seats": BRIEF.seats * 2}]
)
def test_a_brief_must_fit_its_room(change):
    with pytest.raises(BadData):
        Proceedings("room", "chair").apply("chair", encode(BRIEF.model_copy(update=change)))


def test_a_seat_cannot_make_the_others_hold_much(state):
    post(state, "s1", said="x" * 300_000)
    for n in range(10):
        post(state, "s2", excuse=str(n))
    assert len(state.close().posts) == 2


def test_a_turn_may_grow_new_keys_and_a_broken_one_is_not_waited_for(state):
    for seat, fields in zip(
        SEATS, [{"tokens": 7}, {"commitment": 7}, {"type": "speech"}], strict=True
    ):
        state.apply(
            seat, json.dumps({"after": state.head, "commitment": "1" * 64} | fields).encode()
        )
    assert not state.awaited
    assert close(state).absent == dict.fromkeys(["s2", "s3"], "posted something malformed")


def test_a_close_that_leaves_a_post_out_is_void(state):
    post(state, "s1", commitment="1" * 64)
    selective = state.close()
    post(state, "s2", commitment="2" * 64)
    state.apply("chair", encode(selective))
    assert (state.minutes, list(state.flaws.values())) == (
        [],
        ["left out what s2 posted in sealed openings"],
    )
    assert list(close(state).commitments) == ["s1", "s2"]


def test_a_close_before_the_deadline_is_void_while_a_seat_is_awaited():
    state = begin(stage_seconds=60)
    post(state, "s1", commitment="1" * 64)
    state.apply("chair", encode(state.close()), time=NOON + timedelta(seconds=59))
    assert "after 59 s, before s2 was due" in str(state.flaws)
    assert not state.minutes
    state.apply("chair", encode(state.close()), time=NOON + timedelta(seconds=60))
    assert list(state.minutes[0].absent) == ["s2", "s3"]


def test_a_chair_that_repeats_itself_changes_nothing(state):
    first = state.close()
    close(state)
    head = state.head
    for again in (first, BRIEF.model_copy(update={"question": "Another?"})):
        state.apply("chair", encode(again))
    assert (state.head, state.brief.question, len(state.minutes)) == (head, "?", 1)


def test_the_chair_can_stop_a_run_but_not_once_it_has_seen_the_ballots(state):
    stop = {"verdict": None, "stopped": "enough"}
    early = begin()
    early.apply("chair", encode(Result(after=early.head, **stop)))
    assert early.result
    sealed_round(state, YES)
    close(state)
    seal(state, VOTE)
    with pytest.raises(BadData):
        state.apply("chair", encode(Result(after=state.head, **stop)))


@pytest.mark.parametrize(("version", "stage"), [(2, "review"), (1, "discussion 1")])
def test_agreement_ends_the_discussion(version, stage):
    state = begin(rounds=3, version=version)
    sealed_round(state, YES)
    assert state.stage.name == stage


def test_on_an_open_question_agreement_is_all_backing_one_answer():
    state = begin(rounds=4, options=(), rule="borda")
    sealed_round(state, Position(confidence=1, reason="mine").model_dump_json())
    for backed, stage in [("ABB", "discussion 2"), ("BB", "discussion 3"), ("BBB", "review")]:
        for seat, label in zip(SEATS, backed, strict=False):
            post(state, seat, said=Position(confidence=1, reason="", backs=label).model_dump_json())
        close(state)
        assert state.stage.name == stage


def test_a_remark_is_to_another_seat_that_has_spoken():
    state = begin(rounds=1, version=1)
    sealed_round(state, YES)
    for seat, to in zip(SEATS, "BBZ", strict=True):
        said = Position(choice="no", confidence=1, reason="", remarks=[Remark(to=to, text="Why?")])
        post(state, seat, said=said.model_dump_json())
    assert list(close(state).absent) == ["s2", "s3"]
    assert view_of(state, "s2", state.stage).addressed == [("A", "Why?")]


def test_review_is_blind_shuffled_even_and_leaves_out_ones_own():
    state = begin(seats=tuple(Member(address=f"s{n}", name=f"n{n}", mind="m") for n in range(20)))
    sealed_round(state, YES)
    views = [view_of(state, seat, state.stage) for seat in state.labels]
    assert all(view.label not in view.positions for view in views)
    reviewed = sorted(label for view in views for label in view.others)
    assert reviewed == sorted(list(state.labels.values()) * MAX_REVIEWED)
    small = begin(seats=state.brief.seats[:7])
    sealed_round(small, YES)
    orders = [list(view_of(small, seat, small.stage).others) for seat in small.labels]
    assert {order.index("A") < order.index("B") for order in orders[2:]} == {True, False}
