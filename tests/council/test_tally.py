import pytest
from hypothesis import given
from hypothesis import strategies as st

from council.rules.posts import Voting
from council.rules.tally import Voter, tally

OPTIONS = ("proceed", "review", "block")


def voters(ballots):
    """`-` is absent, `a>b` a ranking, `*3` a weight and `!` a veto."""
    for number, ballot in enumerate(ballots.split()):
        ranking, _, weight = ballot.rstrip("!").partition("*")
        cast = None if ranking == "-" else ranking.split(">")
        yield Voter(f"s{number}", cast, int(weight or 1), ballot.endswith("!"))


@pytest.mark.parametrize(
    ("rule", "ballots", "winner", "why"),
    [
        ("majority", "proceed proceed block", "proceed", ""),
        ("majority", "proceed review block", None, "tied"),
        ("majority", "proceed - -", None, "no quorum"),  # the first lone yes does not pass
        ("majority", "proceed proceed block -", None, "enough"),
        ("majority", "proceed proceed block*3", "block", ""),
        ("majority", "proceed proceed -*2", None, "no quorum"),
        ("majority", "proceed proceed block!", None, "s2 vetoed"),
        ("majority", "proceed proceed -!", None, "s2 holds a veto"),
        ("majority", "proceed! proceed block", "proceed", ""),
        ("majority", "proceed! block block", None, "s0 vetoed"),  # a veto passes nothing
        ("supermajority", "proceed proceed block", "proceed", ""),
        ("supermajority", "proceed proceed proceed block -", None, "enough"),
        ("unanimity", "block block block", "block", ""),
        ("unanimity", "proceed proceed -", None, "enough"),
        ("median", "proceed review block", "review", ""),
        ("median", "proceed proceed block", "proceed", ""),
        ("median", "proceed block -", "block", ""),  # a missing seat never makes it bolder
        ("median", "proceed proceed review review", "review", ""),
        ("median", "proceed -", None, "no quorum"),
        ("median", "proceed proceed proceed block! review!", "block", "s3 vetoed"),
        ("median", "proceed! block block", "block", ""),
        ("borda", "proceed>review block>review review>block", "review", ""),
        ("borda", "proceed block", None, "tied"),
        ("borda", "proceed - -", None, "no quorum"),
        ("borda", "proceed*2 block", "proceed", ""),
        ("borda", "proceed proceed block>proceed>review!", "proceed", ""),
        ("borda", "proceed proceed block>review>proceed!", None, "vetoed"),
    ],
)
def test_thresholds_count_all_seats(rule, ballots, winner, why):
    counted = tally(Voting(rule=rule), OPTIONS, list(voters(ballots)))
    assert counted.winner == winner
    assert why in counted.why if why else not counted.why


@pytest.mark.parametrize(
    ("voting", "winner"),
    [
        ({"rule": "supermajority", "threshold": "3/4"}, "proceed"),
        ({"rule": "supermajority", "threshold": "4/5"}, None),
        ({"rule": "majority", "quorum": 3}, "proceed"),
        ({"rule": "majority", "quorum": 4}, None),
    ],
)
def test_a_threshold_and_a_quorum_are_exact(voting, winner):
    ballots = list(voters("proceed proceed proceed -"))
    assert tally(Voting(**voting), OPTIONS, ballots).winner == winner


def test_a_vote_for_ones_own_answer_can_be_dropped():
    rankings = {"A": "ACB", "B": "CBA", "C": "BAC"}
    ballots = [Voter(own, ranking, own=own) for own, ranking in rankings.items()]
    assert tally(Voting(rule="borda"), "ABC", ballots).scores == {"A": 0, "B": 1, "C": 2}


@pytest.mark.parametrize(
    ("ranking", "winner"), [("CBA", None), ("ACB", None), ("BCA", "B"), ("BAC", "B")]
)
def test_a_veto_needs_points_wherever_the_seat_ranks_its_own_answer(ranking, winner):
    ballots = [Voter("A", ranking, veto=True, own="A"), Voter("C", "BA", weight=3, own="C")]
    assert tally(Voting(rule="borda"), "ABC", ballots).winner == winner


@given(
    st.sampled_from(["majority", "supermajority", "unanimity", "median"]),
    st.lists(st.tuples(st.sampled_from(OPTIONS), st.integers(1, 4), st.booleans()), min_size=1),
    st.data(),
)
def test_leaving_a_ballot_out_never_gets_a_change_through(rule, ballots, data):
    full = [Voter("s", [choice], weight, veto) for choice, weight, veto in ballots]
    dropped = data.draw(st.integers(0, len(full) - 1))
    short = [v._replace(ranking=None) if n == dropped else v for n, v in enumerate(full)]
    if tally(Voting(rule=rule), OPTIONS, short).winner == "proceed":
        assert tally(Voting(rule=rule), OPTIONS, full).winner == "proceed"
