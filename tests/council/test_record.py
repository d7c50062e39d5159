"""`council list`, `show` and `forget`, in processes other than the one that follows the run."""

import asyncio
import json

import pytest

from algochat import Network
from council import record, verify
from tests.cli.shell import piped
from tests.council.minds import OPTIONS, Fixed, Held, panel


@pytest.fixture
def look(network):
    """Runs a command on the home of an agent."""

    async def look(agent, *words, json=True):
        run = await piped(
            "council",
            *words,
            *["--json"] * json,
            ALGOCHAT_NETWORK=Network.of(network).as_text(),
            ALGOCHAT_HOME=str(network.state_dir),
            ALGOCHAT_MNEMONIC=agent.identity.mnemonic(),
        )
        return run.json if json else run

    return look


async def shown_when(look, agent, condition):
    for _ in range(100):
        if "error" not in (shown := await look(agent, "show")) and condition(shown):
            return shown
    raise AssertionError(shown)


class Turncoat(Held):
    async def vote(self, view):
        self.ranking = ("yes",)
        return await super().vote(view)


async def test_a_chair_and_a_seat_see_a_run_as_it_happens_and_nothing_sealed(
    convene, look, tmp_path
):
    slow = Turncoat("no", "openings", words="CAT'S WORDS")
    minds = panel(slow, words="SECRET") | {"dan": Fixed("no", words="Not \x1b[2Jyet")}
    held = await convene(minds)
    ann = held.seats["ann"]
    assert (await look(ann, "list"))["runs"] == []
    assert (await look(ann, "show"))["error"]["code"] == "no_run"
    run = asyncio.create_task(held.decide("Ship?", options=OPTIONS, material="The change"))
    for agent, role in ((held.chair, "chair"), (ann, "seat")):
        shown = await shown_when(look, agent, lambda shown: shown["awaited"] == ["cat"])
        assert (shown["brief"]["role"], shown["brief"]["state"]) == (role, "running")
        assert shown["spoken"] == ["ann", "ben", "dan"]
        assert [stage["state"] for stage in shown["stages"]] == ["open", *["ahead"] * 5]
        assert "SECRET" not in json.dumps(shown)
    early = await look(ann, "show", "--transcript", tmp_path / "early.json")
    assert early["error"]["code"] == "no_run"
    slow.go.set()
    outcome = (await run).outcome

    for agent in (held.chair, ann):
        shown = await shown_when(look, agent, lambda shown: shown["outcome"])
        assert (shown["outcome"], shown["verified"]) == (outcome.model_dump(mode="json"), True)
        moved = [
            (t["name"], s["seat"]) for t in shown["stages"] for s in t["speeches"] if s["moved"]
        ]
        assert moved == [("ballots", "cat")]
        [listed] = (await look(agent, "list"))["runs"]
        assert (listed["run"], listed["verdict"], listed["dissent"]) == (outcome.run, "yes", 1)
    before = ann.spending()
    file = tmp_path / "run.json"
    text = (await look(ann, "show", outcome.run[:4], "--transcript", file, json=False)).out
    assert ("verifies" in text, "\\x1b[2J" in text, "\x1b" in text) == (True, True, False)
    assert verify(file.read_text()) == outcome
    assert ann.spending() == before


async def test_a_run_that_is_cut_off_says_so_until_it_is_resumed(local, look):
    slow = Held("no", "review")
    council = local(panel(slow))
    run = asyncio.create_task(council.decide("Ship?", options=OPTIONS))
    await slow.reached.wait()
    await shown_when(look, local.chair, lambda shown: shown["brief"]["stage"] == "review")
    [listed] = (await look(local.chair, "list"))["runs"]
    assert (
        "still going on" in (await look(local.chair, "forget", listed["run"]))["error"]["message"]
    )
    run.cancel()
    await asyncio.wait([run])
    assert "cut off in review" in (await look(local.chair, "list", json=False)).out
    slow.go.set()
    await council.resume()
    [listed] = (await look(local.chair, "list"))["runs"]
    assert (listed["state"], (await look(local.chair, "show"))["verified"]) == ("over", True)


async def test_only_the_newest_runs_are_kept_and_one_can_be_forgotten(local, look, monkeypatch):
    monkeypatch.setattr(record, "MAX_RUNS", 2)
    council = local({"ann": Fixed("A")}, rounds=0)
    runs = [(await council.decide(f"Why {n}? " + "x" * 999)).outcome.run for n in range(3)]
    listed = (await look(local.chair, "list"))["runs"]
    assert [(each["run"], len(each["question"])) for each in listed] == [
        (runs[2], 200),
        (runs[1], 200),
    ]
    assert (listed[0]["verdict"], listed[0]["open_question"]) == ("ann", True)
    assert len((await look(local.chair, "list", "--limit", "1"))["runs"]) == 1
    assert (await look(local.chair, "list", "--limit", "0"))["error"]["code"] == "usage"
    assert (await look(local.chair, "forget", ""))["error"]["code"] == "no_run"
    assert (await look(local.chair, "forget", runs[2]))["run"] == runs[2]
    assert (await look(local.chair, "show"))["brief"]["run"] == runs[1]


async def test_a_record_that_was_changed_does_not_verify(local, look):
    await local(panel(), rounds=0).decide("Ship?", options=OPTIONS)
    records = record.Records(local.chair)
    posts = records.posts(records.find(None))
    posts["1"] = json.dumps(
        json.loads(posts["1"]) | {"proof": json.loads(posts["2"])["proof"]}
    ).encode()
    shown = await look(local.chair, "show")
    assert (shown["verified"], bool(shown["flaw"])) == (False, True)
