import asyncio
import base64
import json

import aiohttp
import pytest
from a2a.types import AgentCard
from a2a.utils.proto_utils import validate_proto_required_fields
from aiohttp import web
from google.protobuf.json_format import ParseDict

from algochat import Agent, BadInput, Identity, NodeUnavailable, SendFailed
from algochat.agent.discovery.bulletins import Bulletins
from algochat.wire.card import LISTING_PREFIX, Offer, make_card
from algochat.wire.places import DIRECTORY, bulletin
from localnet import Faults
from tests.support import funded, indexed, note_limit, pay, raises, sent_by


async def test_find_returns_signed_cards_with_the_skill(start, alice, skill):
    bob = await start("bob", skills=[skill.title(), "python"], description="Reads diffs")
    await start("carol", skills=["translate"])
    [card] = await alice.find(skill=skill)
    assert (card.address, card.name, card.description) == (bob.address, "bob", "Reads diffs")
    assert await alice.find(skill=skill[:-1]) == await bob.find(skill=skill) == []


async def test_a_card_can_change_and_a_listing_be_withdrawn(start, alice, skill):
    bob = await start("bob", skills=[skill])
    assert len(await alice.find(skill=skill)) == 1
    await bob.publish(skills=[other := f"{skill}s"])
    assert [len(await alice.find(skill=each)) for each in (skill, other)] == [0, 1]
    await bob.publish(skills=[])
    assert await alice.find(skill=other) == []
    assert (await alice.card(bob.address)).skills == ()


async def test_an_unchanged_card_is_not_posted_again(network, tmp_path, skill):
    async with Agent("bob", network=network, skills=[skill]) as bob:
        published = await sent_by(network, bob)
    assert len({txn["group"] for txn in published}) == 1
    for options in ({"skills": [skill]}, {}, {"home": tmp_path, "identity": bob.identity}):
        async with Agent("bob", network=network, **options) as again:
            assert (await again.card(bob.address)).skills == (skill,)
    assert await sent_by(network, bob) == published


async def test_junk_and_impostors_on_the_boards_are_ignored(network, start, alice, skill):
    bob, eve = await start("bob", skills=[skill]), await funded(network)
    fake = make_card(eve, 99, "bob", "", (skill,)).model_copy(update={"address": bob.address})
    for note in [
        *fake.notes(await note_limit(network)),
        b"algochat/card1:bjunk",
        b"algochat/revoke1:b",
    ]:
        await pay(network, eve, bulletin(bob.address), note)
    for note in [fake.listing_note(), LISTING_PREFIX + b"\xc1"]:
        await pay(network, eve, DIRECTORY, note)
    [card] = await alice.find(skill=skill)
    assert card.hybrid_key == bob.identity.hybrid_key


@pytest.mark.parametrize("trick", ["hide", "alter"])
async def test_a_node_cannot_force_a_downgrade_by_hiding_or_altering_a_card(
    network, relay, start, trick
):
    bob = await start("bob")
    for _ in range(6):  # enough blocks that the indexer is asked
        await funded(network)
    await indexed(network)

    async def lie(request, forward):
        if request.query.get("address") != bulletin(bob.address):
            return await forward()
        page = json.loads((await forward()).body)
        page["transactions"] = [
            txn | {"fee": 1} for txn in page["transactions"] if trick == "alter"
        ]
        return web.json_response(page)

    relay.indexer = lie
    alice = await start("alice", network=relay)
    with raises(NodeUnavailable, "card_hidden"):
        await alice.send(bob.address, "secret")


@pytest.mark.parametrize("skills", [[""], ["a\nb"], ["x" * 41], list("abcdefghijklmnopqrstu")])
def test_bad_skills_are_refused_at_once(skills):
    with raises(BadInput, "bad_skill", match="20 skills"):
        Agent("bob", skills=skills)


async def test_commas_separate_skills(start, alice, skill):
    await start("bob", skills=[f"cook, {skill.title()}"])
    assert [card.skills for card in await alice.find(skill=skill)] == [("cook", skill)]
    assert await alice.find(skill=f"{skill},sing") == []


@pytest.mark.quiet_chain
async def test_find_by_words_and_name(network, start, alice):
    long = "filler " * (250 if await note_limit(network) > 1024 else 100)  # a listing is one note
    agents = [
        await start("bob", skills=["code-review"], description="Reviews Python diffs, at a café"),
        await start("Carol", skills=["translate"], description=f"日本語の翻訳 {long} python last"),
        await start("dave", description="Python, but not listed"),
    ]
    ours = {agent.address for agent in agents}

    async def names(*words, **fields):
        return [card.name for card in await alice.find(*words, **fields) if card.address in ours]

    assert await names("PYTHON") == ["Carol", "bob"]
    assert await names("python", limit=1) == ["Carol"]
    assert await names("cafe review") == await names("code") == await names("bob") == ["bob"]
    assert await names("翻訳") == await names("last") == await names(name="carol") == ["Carol"]
    assert await names("python", skill="translate") == ["Carol"]
    assert await names("ython") == await names(name="car") == await names("python rust") == []
    assert await names('"diffs* (python) -at:a^') == ["bob"]  # the index's syntax is just text
    assert {"bob", "Carol"} <= set(await names("*"))
    for words in (None, "", "*?"):
        with raises(BadInput, "bad_query"):
            await alice.find(words)
    with raises(BadInput, "too_large"):
        await alice.find("x" * 501)


async def test_results_mark_contacts(start, alice, skill):
    bob, carol = [await start(name, skills=[skill]) for name in ("bob", "carol")]
    alice.trust(bob.address, "robert")
    found = await alice.find(skill=skill)
    assert [(card.address, card.is_contact, card.contact_name) for card in found] == [
        (carol.address, False, None),
        (bob.address, True, "robert"),
    ]
    assert await alice.card("robert") == found[1]


async def test_a_listing_counts_only_for_what_its_card_says(network, start, alice, skill):
    bob = await start("bob", skills=["cooking"])
    boast = make_card(bob.identity, 2, "bob", "", (skill,))
    await pay(network, bob.identity, DIRECTORY, boast.listing_note())
    assert await alice.find(skill=skill) == []


@pytest.fixture
def searches(relay):
    """The query of each search, without its later pages, that goes through the relay."""
    queries = []

    async def note(request, forward):
        if "address" in request.query and "next" not in request.query:
            queries.append(dict(request.query))
        return await forward()

    relay.indexer = note
    return queries


@pytest.mark.quiet_chain
async def test_a_repeated_search_reads_only_what_is_new(
    network, relay, start, searches, eve, skill
):
    await start("bob", skills=[skill])
    junk = make_card(eve.identity, 1, "no card", "", (skill,)).listing_note()
    await eve.post(DIRECTORY, junk)
    await network.advance(80)
    await indexed(network)
    async with Agent("alice", network=relay) as alice:
        assert len(await alice.find(skill=skill)) == 1
    read = network.round
    carol = await start("carol", skills=[skill])
    await network.advance(80)
    await indexed(network)
    async with alice:
        searches.clear()
        assert len(await alice.find(skill=skill)) == 2
        others = [query for query in searches if query["address"] != alice.address]
        assert [query["address"] for query in others] == [DIRECTORY, bulletin(carol.address)]
        assert int(others[0]["min-round"]) == read + 1


async def test_a_long_history_makes_a_card_no_dearer(network, relay, start, searches, eve):
    busy, quiet = await start("busy"), await start("quiet")
    await eve.flood(busy.address, 200)
    await network.advance(80)
    await indexed(network)
    alice = await start("alice", network=relay)
    for agent in (busy, quiet):
        searches.clear()
        assert (await alice.card(agent.address)).name == agent.name
        assert [query["address"] for query in searches] == [bulletin(agent.address)]


async def test_discovery_needs_no_note_prefix_and_the_localnet_wants_it_padded(
    network, relay, start, searches, peer, skill
):
    async with aiohttp.ClientSession(headers={"X-Indexer-API-Token": network.token}) as http:
        for prefix, status in {"AQE": 400, "AQE=": 200}.items():
            query = {"address": peer.address, "note-prefix": prefix}
            async with http.get(f"{network.indexer_url}/v2/transactions", params=query) as answer:
                assert answer.status == status
    await start("bob", skills=[skill])
    await network.advance(80)
    await indexed(network)
    network.faults = Faults(filters_off=True)
    alice = await start("alice", network=relay)
    assert len(await alice.find(skill=skill)) == 1
    assert (await alice.peer_key(peer.address)).fingerprint == peer.fingerprint
    assert searches
    assert not any("note-prefix" in query for query in searches)


async def test_dropped_connections_are_retried(network, relay, start, skill):
    await start("bob", skills=[skill])
    await network.advance(80)
    await indexed(network)
    alice, dropped = await start("alice", network=relay), set()

    async def drop_once(request, forward):
        if request.path_qs in dropped:
            return await forward()
        dropped.add(request.path_qs)
        request.transport.abort()
        return web.Response()

    relay.indexer = drop_once
    assert len(await alice.find(skill=skill)) == 1
    assert len(dropped) > 1


async def test_starting_publishes_or_fails_with_the_reason(network, alice):
    broke = Agent("bob", network=network, budget="0.001 ALGO")
    with raises(SendFailed, "over_budget"):
        await broke.__aenter__()
    assert await alice.card(broke.address) is None
    async with Agent("bob", network=network) as bob:
        assert (await alice.card(bob.address)).name == "bob"


@pytest.mark.parametrize("is_bare", [True, False])
def test_a_card_exports_as_an_a2a_card(is_bare):
    identity, task = Identity.generate(), Offer.of("sum", 5000, "Adds", {"type": "object"})
    content = ("", ()) if is_bare else ("Reads <b>diffs</b>", ("review",), (task,))
    exported = json.loads(json.dumps(make_card(identity, 3, "bob", *content).to_a2a()))
    parsed = ParseDict(exported, AgentCard())  # which refuses unknown fields
    validate_proto_required_fields(parsed)
    assert (parsed.name, parsed.version) == ("bob", "3")
    assert parsed.supported_interfaces[0].url == f"algorand://{identity.address}"
    assert [skill.name for skill in parsed.skills] == (["chat"] if is_bare else ["review", "sum"])


async def test_a_listing_that_a_node_forges_finds_nobody(network, relay, start, skill):
    cooking, baking = f"cooking{skill}", f"baking{skill}"
    bob = await start("bob", skills=[cooking])
    forged = make_card(bob.identity, 2**62, "bob", "", (skill,)).listing_note()
    await network.advance(80)
    await indexed(network)

    async def lie(request, forward):
        if request.query.get("address") != DIRECTORY:
            return await forward()
        page = json.loads((await forward()).body)
        for txn in page["transactions"]:
            txn["note"] = base64.b64encode(forged).decode()
        return web.json_response(page)

    relay.indexer = lie
    alice = await start("alice", network=relay)
    assert await alice.find(skill=skill) == []
    assert len(await alice.find(skill=cooking)) == 1  # by its card
    await bob.publish(skills=[baking])
    assert len(await alice.find(skill=baking)) == 1


async def test_listings_with_no_card_are_checked_together(network, start, monkeypatch, skill):
    async def counted(bulletins, owner, through):
        if not reading:
            sizes.append(0)
        sizes[-1] += 1
        reading.add(owner)
        await asyncio.sleep(0)  # a read from cached blocks would end before the next began
        await read_card(bulletins, owner, through)
        reading.remove(owner)

    await start("bob", skills=[skill])
    for _ in range(9):
        eve = await funded(network)
        await pay(network, eve, DIRECTORY, make_card(eve, 1, "", "", (skill,)).listing_note())
    alice = await start("alice")
    read_card, reading, sizes = Bulletins.read_card, set(), []
    monkeypatch.setattr(Bulletins, "read_card", counted)
    assert [card.name for card in await alice.find(skill=skill, limit=1)] == ["bob"]
    assert sizes == [1, 2, 4, 3]


@pytest.mark.parametrize("limit", [0, -1])
async def test_a_search_for_no_results_is_refused(alice, limit, skill):
    with raises(BadInput, "bad_limit"):
        await alice.find(skill, limit=limit)
