"""Three served seats and a chair, each a process, on a network with MainNet's faults."""

import asyncio
import re
from pathlib import Path

import pytest

from algochat import Agent
from localnet import Localnet
from tests.cli.shell import Piped, piped

MIND = """
import asyncio, pathlib
from council import Ballot, Position

def mind(name, choice):
    class Mind:
        label = "scripted"

        async def finish(self, view):
            while pathlib.Path(f"hold {name} {view.stage}").exists():
                await asyncio.sleep(0.02)
            with open(f"{name}.calls", "a") as calls:
                print(view.stage, file=calls)

        async def speak(self, view):
            await self.finish(view)
            return Position(choice=choice, confidence=1, reason=name)

        async def review(self, view):
            await self.finish(view)
            return []

        async def vote(self, view):
            await self.finish(view)
            return Ballot(ranking=[choice], confidence=1, reason=name)

    return Mind

ann, ben, cat = mind("ann", "yes"), mind("ben", "yes"), mind("cat", "no")
"""
SEATS = ("ann", "ben", "cat")


@pytest.fixture
def running():
    """Starts commands, and kills those that a failure leaves."""
    commands = []
    yield lambda *a, **k: commands.append(Piped(*a, **k)) or commands[-1]
    for command in commands:
        command.process.kill()


async def kill(command):
    command.process.kill()
    assert (await command.end()).status == -9


async def test_a_council_survives_the_killing_of_its_chair_and_a_seat(
    tmp_path, monkeypatch, running
):
    monkeypatch.chdir(tmp_path)
    async with Localnet(faults="mainnet-like") as net:
        monkeypatch.setenv("ALGOCHAT_NETWORK", f"{net.algod_url},{net.indexer_url},{net.kmd_url}")
        monkeypatch.setenv("ALGOCHAT_HOME", "chair")
        chair = (await piped("init", "chair", "--json")).json["address"]
        async with Agent("person", network=net, home="person", publish=False) as person:
            Path("grant").write_text(str(person.grant(chair, ["council:test"])))
        Path("mind.py").write_text(MIND)

        async def serve(name):
            roots = f'[roots]\n{person.address} = ["council:test"]'
            Path(f"{name}.toml").write_text(
                f'name = "{name}"\nfunction = "mind.py:{name}"\n{roots}'
            )
            seat = running("serve", f"{name}.toml", "--json", ALGOCHAT_HOME=name)
            await seat.expect('"ready"')
            return seat, re.search(r'"address": "(\w+)"', seat.shown())[1]

        served = dict(zip(SEATS, await asyncio.gather(*map(serve, SEATS)), strict=True))
        tables = "".join(f'[[seat]]\naddress = "{address}"\n' for _, address in served.values())
        top = 'name = "test"\ngrant = "grant"\nrounds = 0\noptions = ["yes", "no"]'
        Path("council.toml").write_text(f"{top}\n{tables}")

        (hold := Path("hold cat ballots")).touch()
        first = running("council", "run", "council.toml", "Ship?")
        await served["ann"][0].expect("sealed ballots: posted")
        await kill(first)
        await kill(served["ann"][0])  # with a sealed ballot that only it can open
        hold.unlink()
        await serve("ann")
        run = await piped("council", "resume", "--transcript", "run.json", "--json")

        assert (run.status, run.json["verdict"], run.json["partial"]) == (0, "yes", False)
        for name in SEATS:
            assert Path(f"{name}.calls").read_text().split() == ["openings", "review", "ballots"]
        expected = [f"--seat={address}" for _, address in served.values()]
        expected += [f"--root={person.address}", "--rule=majority", "--json"]
        checked = await piped("council", "verify", "run.json", *expected)
        assert (checked.status, checked.json["checked_on_chain"]) == (0, True)
