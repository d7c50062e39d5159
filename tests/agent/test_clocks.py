"""A wrong clock, or a local chain whose timestamps are no clock, breaks and allows nothing."""

import asyncio
import shutil
import time
from email.utils import formatdate

import pytest
import time_machine
from algosdk.v2client.algod import AlgodClient

from algochat import Agent, BadData, Refused
from algochat.agent.discovery.announcer import RENEW_AT, TALKING_SECONDS
from algochat.cli import Context
from algochat.cli.doctor_checks import DoctorChecks
from algochat.wire.request import Ask
from council import Council, LocalSeat
from tests.council.minds import Fixed
from tests.delegation.team import Team, code, send_ask, serve_edits
from tests.peers.clients import Client
from tests.support import note_limit, raises, sent_by

pytestmark = pytest.mark.localnet_only("a moved clock")

HOUR, DAY = 3600, 24 * 3600


@pytest.fixture
def clock():
    with time_machine.travel(time.time()) as traveller:
        yield traveller


async def step_blocks(network, seconds):
    """Date each block from now on so many seconds after the last, as algod's dev mode can."""
    algod = AlgodClient(network.token, network.algod_url)
    await asyncio.to_thread(algod.set_timestamp_offset, seconds)


async def move_chain_on(network):
    await step_blocks(network, 2 * DAY)
    await network.advance(1)
    await step_blocks(network, 1)


def set_node_ahead(relay, seconds):
    """Have the relay date its answers ahead, so that its users' clocks are that much slow."""

    async def dated(request, forward):
        response = await forward()
        response.headers["Date"] = formatdate(time.time() + seconds, usegmt=True)
        return response

    relay.algod = dated


async def team_of(network, start, **networks):
    names = ("human", "lead", "coder", "worker")
    return Team(network, *[await start(n, network=networks.get(n, network)) for n in names])


async def test_a_slow_caller_is_in_time_and_a_slow_receiver_takes_nothing_stale(
    network, relay, start
):
    set_node_ahead(relay, 120)
    team = await team_of(network, start, coder=relay, worker=relay)
    assert await team.edit()
    assert await code(team.edit(None, team.human)) == "too_late"  # it is 60 s past, by the node
    brief = team.human.grant(team.coder.address, "edit:auth", expires="1m")
    assert await code(team.edit(brief)) == "expired"


async def test_a_node_that_is_behind_keeps_no_request_alive(network, relay, start):
    set_node_ahead(relay, -120)
    team = await team_of(network, start, worker=relay)
    past = int((time.time() - 60) * 1000)
    ask = Ask(task="edit", arguments=b'{"path": "a"}', deadline_ms=past)
    sent = await send_ask(network, team.human, team.worker, ask)
    with raises(Refused, "too_late", match=r"12\d seconds"):
        await team.human.wait(sent.txid)


async def test_a_chain_that_was_moved_on_stretches_no_deadline(network, start, clock):
    await move_chain_on(network)
    team = await team_of(network, start)
    assert await team.edit()
    await team.worker.__aexit__()
    with raises(TimeoutError, "timeout") as late:
        await team.edit(timeout=1)
    clock.shift(5)
    await team.worker.__aenter__()
    assert await code(team.coder.wait(late.value.request)) == "too_late"


async def test_an_answer_is_heard_on_a_chain_that_was_moved_on(network, start):
    await move_chain_on(network)
    alice, bob = await start("alice", publish=False), await start("bob")
    bob.trust(alice.address)
    await alice.publish()
    await alice.send(bob.address, "Can you look at this?")
    await (await bob.receive(10)).reply("On it.")
    assert (await alice.receive(10)).text == "On it."
    await move_chain_on(network)
    await bob.send(alice.address, "Two days later, by the chain")
    assert [message.sender for message in await alice.requests()] == [bob.address]


@pytest.mark.parametrize("chain", ["behind", "ahead"])
async def test_a_backup_counts_new_grants_and_no_old_ones(network, start, clock, tmp_path, chain):
    await (move_chain_on(network) if chain == "ahead" else step_blocks(network, 0))
    clock.shift(3 * HOUR)
    team = await team_of(network, start)
    await team.worker.__aexit__()

    def worker(home):
        agent = Agent("worker", network=network, identity=team.worker.identity, home=home)
        serve_edits(agent, team.human)
        return agent

    def once():
        clock.shift(1)
        limits = {"uses": 1, "audience": team.worker.address}
        return team.human.grant(team.coder.address, "edit:auth", **limits)

    async with worker(tmp_path / "home"):
        used = once()
    shutil.copytree(tmp_path / "home", tmp_path / "backup")
    async with worker(tmp_path / "home"):
        assert await team.edit(used)
    async with worker(tmp_path / "backup"):
        assert await code(team.edit(used)) == "uncountable"
        assert await team.edit(once())


@pytest.mark.parametrize(("chain", "renewals"), [("behind", 1), ("ahead", 0)])
async def test_the_week_of_talk_with_a_classic_client_goes_by_one_clock(
    network, start, clock, chain, renewals
):
    await (move_chain_on(network) if chain == "ahead" else step_blocks(network, 0))
    week = TALKING_SECONDS + HOUR
    clock.shift(week if chain == "behind" else 0)
    alice, bob, peer = await start("alice"), await start("bob"), await Client.new(network)
    alice.trust(bob.address)
    alice.trust(peer.address)
    await peer.announce()
    await peer.say(alice, "hello")
    await alice.receive(10)
    clock.shift(week if chain == "ahead" else 0)
    before = len(await sent_by(network, alice))
    await Client(network, bob.identity).flood(alice.address, RENEW_AT)
    await alice.history()
    await asyncio.sleep(0.5)
    await alice.idle()
    notes = 4 if await note_limit(network) > 1024 else 2
    assert len(await sent_by(network, alice)) - before == notes * renewals


async def test_an_honest_council_passes_on_a_chain_that_was_moved_on(network, start):
    await move_chain_on(network)
    person, chair = await start("person"), await start("chair")
    grant = person.grant(chair.address, ["council:test"], expires="1h")
    council = Council(chair, [LocalSeat("ann", Fixed("yes"))], name="test", grant=grant, rounds=0)
    transcript = await council.decide("?", options=("yes", "no"))
    await transcript.check_chain(network)
    assert transcript.outcome.verdict == "yes"


async def test_a_chair_cannot_backdate_a_run_into_its_grant(network, start, clock):
    person, chair = await start("person"), await start("chair")
    grant = person.grant(chair.address, ["council:test"], expires="1h")
    await move_chain_on(network)  # The run is held in two days, by a chair whose clock says today.
    council = Council(chair, [LocalSeat("ann", Fixed("yes"))], name="test", grant=grant, rounds=0)
    transcript = await council.decide("?", options=("yes", "no"))
    clock.shift(2 * DAY + HOUR)
    with raises(BadData, "bad_grant"):
        await transcript.check_chain(network)


@pytest.mark.parametrize(("ahead", "status"), [(0, "ok"), (120, "warn"), (-120, "warn")])
async def test_doctor_compares_the_clock_with_the_nodes(network, relay, tmp_path, ahead, status):
    await move_chain_on(network)
    set_node_ahead(relay, ahead)
    context = Context(home=tmp_path, network=f"{relay.algod_url},{relay.indexer_url}")
    checks = {check.name: check.status async for check in DoctorChecks(context).checks()}
    assert checks["clock"] == status
