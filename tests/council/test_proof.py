"""What a transcript proves, with a node and without."""

import asyncio
import json
from dataclasses import replace
from pathlib import Path

import pytest

from algochat import BadData
from council import Expected, LocalSeat, Transcript, verify
from council.rules.posts import Brief, Close, Member, Result, Turn, commit, encode, post_id, sha256
from council.rules.state import Proceedings
from tests.council.minds import OPTIONS, Fixed, panel
from tests.support import raises

RELEASED = Path(__file__).with_name("released") / "transcript-1.json"
VECTORS = Path(__file__).parents[1] / "vectors" / "council.json"


def test_a_released_transcript_still_verifies():
    outcome = verify(RELEASED.read_text())
    assert (outcome.verdict, outcome.partial, outcome.tally) == ("yes", True, {"yes": 2, "no": 0})
    assert outcome.root != outcome.chair
    with raises(BadData, "bad_transcript"):
        verify(RELEASED.read_text().replace('"verdict": "yes"', '"verdict": "no"'))


def test_known_answers():
    vectors = json.loads(VECTORS.read_text())
    assert commit(*vectors["commitment"]["input"]) == vectors["commitment"]["output"]
    assert all(post_id(p["sender"], p["text"].encode()) == p["id"] for p in vectors["ids"])
    outcome = verify(json.dumps(vectors["transcript"]))
    assert outcome.model_dump(include=set(vectors["outcome"])) == vectors["outcome"]


async def test_any_change_to_a_transcript_fails_it(convene):
    council = await convene(
        {"ann": Fixed("yes"), "ben": Fixed("yes"), "cat": Fixed("no")}, rounds=0
    )
    text = (await council.decide("Ship?", options=OPTIONS, material="plan")).to_json()
    good, other = (
        json.loads(text),
        json.loads((await council.decide("Ship?", options=OPTIONS)).to_json()),
    )
    posts = good["posts"]
    forgeries = [
        *(good | {"posts": posts[:n] + posts[n + 1 :]} for n in range(len(posts))),
        *(
            good | {"posts": [*posts[:n], post | {"text": "x"}, *posts[n + 1 :]]}
            for n, post in enumerate(posts)
        ),
        good | {"posts": [*posts[:3], posts[2], *posts[3:]]},
        good | {"posts": [*posts, other["posts"][1]]},
        good | {"verdict": "no"},
        good | {"posts": [*posts[:2], posts[3], posts[2], *posts[4:]]},
        good | {"ticket": good["ticket"] | {"approved_by": "someone"}},
        good | {"dissent": []},
        good | {"ticket": other["ticket"]},
        good | {"version": 1},
        good | {"version": 3},
        good | {"partial": True},
        good | {"question": "Stop?"},
    ]
    assert verify(json.dumps(good, sort_keys=True)).verdict == "yes"
    for forgery in [*map(json.dumps, forgeries), '{"verdict": "no",' + text[1:], "[" * 100_000]:
        with pytest.raises(BadData):
            verify(forgery)


async def test_a_verifier_says_whose_council_it_expects(local):
    council = local(panel(LocalSeat("cat", Fixed("no"), weight=5)), rounds=0)
    transcript = await council.decide("Ship?", options=OPTIONS)
    text, seats = transcript.to_json(), [seat.address for seat in transcript.outcome.seats]
    right = Expected(
        root=local.chair.address, seats=seats[::-1], rule="majority", weights={seats[2]: 5}
    )
    assert verify(text, right).verdict == verify(text, Expected(seats=seats)).verdict == "no"
    for wrong in [
        {"root": seats[0]},
        {"seats": seats[:2]},
        {"seats": []},
        {"rule": "unanimity"},
        {"weights": {}},  # a chair cannot slip a weight past a verifier who names the rule
        {"vetoes": seats[:1]},
        {"quorum": 3},
        {"question": "Stop?"},
        {"options": OPTIONS[::-1]},
        {"verdict": "yes"},
    ]:
        with raises(BadData, "unexpected_council"):
            verify(text, replace(right, **wrong))


class Staged:
    """A chair and two seats that post what they are told, with a record of the chair's choosing."""

    def __init__(self, chair, seats, room):
        self.chair, self.seats, self.room = chair, seats, room
        self.shown = Proceedings(room.address, chair.address)

    async def post(self, agent, post, *, shown=True):
        room = self.room if agent is self.chair else await agent.join_room(self.room.ticket)
        await room.post(encode(post))
        if shown:
            last = (await self.room.history())[-1]
            self.shown.apply(last.sender, last.content, last.proof)

    async def begin(self, **terms):
        members = [Member(address=seat.address, name=seat.name, mind="m") for seat in self.seats]
        plain = {"name": "test", "question": "?", "options": OPTIONS, "rule": "majority"}
        plain |= {"rounds": 0, "stage_seconds": 0.5, "grant": None, "seats": members}
        brief = Brief(**plain | terms, room=self.room.address, material_sha256=sha256(""))
        await self.post(self.chair, brief)

    async def finish(self):
        while self.shown.stage:
            await self.post(self.chair, self.shown.close())
        await self.post(self.chair, Result(after=self.shown.head, verdict=None))
        return Transcript.of(self.room.ticket, self.shown).to_json()


@pytest.fixture
async def staged(start):
    chair, *seats = await asyncio.gather(*(start(n, publish=False) for n in ("chair", "a", "b")))
    return Staged(chair, seats, await chair.create_room([s.address for s in seats], invite=False))


@pytest.mark.parametrize("version", [1, 2])
async def test_the_chain_shows_a_post_that_was_left_out(staged, network, version):
    await staged.begin(version=version)
    turn = Turn(after=staged.shown.head, commitment="1" * 64)
    await staged.post(staged.seats[0], turn)
    await staged.post(staged.seats[1], turn, shown=False)
    transcript = Transcript.from_json(await staged.finish())
    assert transcript.outcome.partial
    with raises(BadData, "bad_council", match=r"\bb\b.* sealed openings"):
        await transcript.check_chain(network)


async def test_the_chain_shows_a_stage_that_was_cut_short(staged, network):
    await staged.begin(stage_seconds=3600)
    with raises(BadData, "bad_council", match=r"\ba was due"):
        await Transcript.from_json(await staged.finish()).check_chain(network)


async def test_the_chain_shows_a_second_ending(staged, network):
    await staged.begin()
    other = Close(after=staged.shown.head, posts=(), other_microalgos=1)
    await staged.post(staged.chair, other, shown=False)
    with raises(BadData, "bad_transcript"):
        await Transcript.from_json(await staged.finish()).check_chain(network)


@pytest.mark.parametrize("fault", ["scope", "holder", "expired", "forged"])
async def test_the_grant_is_checked(staged, fault):
    person, other = staged.seats
    holder = other if fault == "holder" else staged.chair
    grant = person.grant(holder.address, ["council:x" if fault == "scope" else "council:test"])
    if fault == "forged":
        grant = replace(grant, root=other.address)
    await staged.begin(grant=str(grant), time=2**33 if fault == "expired" else 1)
    with raises(BadData, "bad_grant"):
        verify(await staged.finish())


async def test_an_honest_chair_that_loses_a_race_closes_again(local, network, monkeypatch):
    honest, raced = Proceedings.close, []

    def close(self):
        post = honest(self)
        if raced:
            return post
        raced.append(post)
        return post.model_copy(update={"posts": post.posts[1:]})

    monkeypatch.setattr(Proceedings, "close", close)
    transcript = await local(panel(), rounds=0).decide("?", options=OPTIONS)
    assert len(transcript.proceedings.flaws) == 1
    assert verify(transcript.to_json()) == transcript.outcome
    assert (transcript.outcome.verdict, transcript.outcome.partial) == ("yes", False)
    await transcript.check_chain(network)
