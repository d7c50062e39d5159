"""Indexers that swap, re-date or repeat rows, serve another network, or give too much at once."""

import base64
import itertools
import json

import msgpack
import pytest
from aiohttp import web

from algochat import Agent, BadInput, Identity, Network, NodeUnavailable
from algochat.chain import http, indexer, reader
from algochat.chain.connection import connect
from algochat.wire.places import DIRECTORY
from localnet import Faults, Localnet
from tests.support import funded, indexed, pay

pytestmark = pytest.mark.quiet_chain


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(http, "BACKOFF_SECONDS", (0.001,) * 3)


@pytest.fixture
def no_blocks(monkeypatch):
    """As on a long chain, where the blocks cannot stand in for a search."""
    monkeypatch.setattr(reader, "MAX_BLOCKS", 0)


@pytest.fixture
async def chain(relay):
    async with connect(Network.of(relay)) as chain:
        yield chain


@pytest.fixture
async def paid(network):
    """An address, and the ids of the twelve payments that it has had, each in its own round."""
    sender = await funded(network)
    address = Identity.generate().address
    txids = [await pay(network, sender, address, bytes([n + 1])) for n in range(12)]
    await indexed(network)
    return address, txids


def editing(edit, times=None):
    """A Relay's hook that passes the rows of an address's pages to `edit`, so many times."""
    count = itertools.count()

    async def hook(request, forward):
        response = await forward()
        page = json.loads(response.body)
        if "address" not in request.query or not page.get("transactions"):
            return response
        if times is None or next(count) < times:
            edit(page["transactions"])
        return web.json_response(page)

    return hook


async def lately(chain):
    """A round before the test began, from which algod still has the blocks."""
    return max(await chain.latest_round() - 200, 0)


async def oldest_first(chain, address, after=None, through=None):
    after = await lately(chain) if after is None else after
    batches = chain.reader.oldest_first(address, after, through or await chain.latest_round())
    return [payment.txid async for batch in batches for payment in batch.payments]


async def newest_first(chain, address):
    payments = chain.reader.newest_first(
        address, await chain.latest_round(), after=await lately(chain)
    )
    return [payment.txid async for payment in payments][::-1]


def redate(rows):
    rows[-1]["confirmed-round"] = rows[-1]["first-valid"] - 1


def past_the_search(rows):
    rows[0]["confirmed-round"] += 500


def out_of_order(rows):
    rows.reverse()


async def away(network, alice, *texts):
    """Bob gets this mail while he is stopped, for long enough that he will search for it."""
    async with Agent("bob", network=network) as bob:
        bob.trust(alice.address)
        await alice.send(bob.address, "this opens the channel")
        await bob.receive(timeout=5)
    receipts = [await alice.send(bob.address, text) for text in texts]
    await network.advance(10)
    return receipts


async def test_swapped_ids_are_not_believed(network, relay, alice, start):
    first, second = await away(network, alice, "first", "second")
    network.faults = Faults(swapped_ids=1)
    bob = await start("bob", network=relay)
    got = [await bob.receive(timeout=5) for _ in range(2)]
    assert [(m.text, m.txid) for m in got] == [("first", first.txid), ("second", second.txid)]


async def test_a_channels_note_in_a_forged_payment_is_not_heard(network, relay, alice, start):
    def forge(rows):
        for row in rows:
            if row["id"] == forged.txid:
                row["fee"] += 1  # which gives it an id that its sender never had

    _, forged = await away(network, alice, "true", "forged")
    relay.indexer = editing(forge)
    bob = await start("bob", network=relay)
    assert [message.text for message in await bob.history()][1:] == ["true"]


@pytest.mark.parametrize("read", [oldest_first, newest_first])
@pytest.mark.parametrize("edit", [redate, past_the_search, out_of_order])
class TestARowOutOfPlace:
    async def test_is_asked_for_again(self, relay, chain, paid, no_blocks, edit, read):
        relay.indexer = editing(edit, times=2)
        assert await read(chain, paid[0]) == paid[1]

    async def test_is_read_from_the_blocks(self, relay, chain, paid, edit, read):
        relay.indexer = editing(edit)
        assert await read(chain, paid[0]) == paid[1]

    async def test_is_an_error_where_they_do_not_reach(
        self, network, relay, chain, paid, edit, read
    ):
        relay.indexer, network.faults = editing(edit), Faults(keep_blocks=2)
        with pytest.raises(NodeUnavailable) as caught:
            await read(chain, paid[0])
        assert caught.value.code == "bad_node"


async def test_an_old_payment_cannot_be_dated_as_new(network, relay, chain, paid):
    def renew(rows):
        for row in rows:
            row["confirmed-round"] = network.round

    await network.advance(1100)
    relay.indexer = editing(renew)
    with pytest.raises(NodeUnavailable) as caught:
        await oldest_first(chain, paid[0], 0)
    assert caught.value.code == "bad_node"


async def test_a_block_cannot_hold_a_transaction_outside_its_window(network, relay, chain, paid):
    async def renumber(request, forward):
        as_it_is = {"unicode_errors": "surrogateescape"}
        block = msgpack.unpackb((await forward()).body, strict_map_key=False, **as_it_is)
        block["block"]["txns"][0]["txn"]["lv"] = network.round - 1
        return web.Response(body=msgpack.packb(block, **as_it_is))

    relay.algod = renumber
    with pytest.raises(NodeUnavailable) as caught:
        await oldest_first(chain, paid[0], network.round - 1, network.round)
    assert caught.value.code == "bad_node"


async def test_blocks_take_over_midway_with_no_double(relay, chain, paid, monkeypatch):
    async def first_page_only(request, forward):
        return web.Response(status=403) if "next" in request.query else await forward()

    monkeypatch.setattr(indexer, "PAGE_SIZE", 5)
    relay.indexer = first_page_only
    assert await newest_first(chain, paid[0]) == paid[1]


async def test_a_row_that_is_served_twice_counts_once(relay, chain, paid, no_blocks):
    relay.indexer = editing(lambda rows: rows.insert(0, rows[0] | {"intra-round-offset": 7}))
    assert await oldest_first(chain, paid[0]) == paid[1]


@pytest.mark.parametrize("health_too", [True, False])
async def test_rows_ahead_of_the_indexers_round_are_read_once(
    network, relay, chain, paid, health_too
):
    """The indexer has all the rows, and has counted its blocks only up to `counted`."""

    async def ahead(request, forward):
        body = json.loads((await forward()).body)
        if request.path == "/health" and health_too:
            body["round"] = counted
        elif request.path == "/v2/transactions":
            body["current-round"] = counted
        return web.json_response(body)

    relay.indexer, counted, middle = ahead, network.round - 6, network.round - 5
    found = await oldest_first(chain, paid[0], through=middle)
    counted = network.round - 2
    assert found + await oldest_first(chain, paid[0], middle) == paid[1]


async def test_an_indexer_of_another_network_stops_the_start(network):
    await network.advance(10)
    async with Localnet() as other:
        await other.advance(100)
        mixed = Network(network.algod_url, other.indexer_url, network.token, network.kmd_url)
        with pytest.raises(BadInput) as at_start:
            await Agent("alice", network=mixed).__aenter__()
        async with connect(mixed) as chain:
            with pytest.raises(BadInput) as in_a_read:
                await oldest_first(chain, DIRECTORY)
    assert at_start.value.code == in_a_read.value.code == "wrong_indexer"


async def test_pages_shrink_to_fit_and_grow_again(relay, chain, paid, no_blocks, monkeypatch):
    async def bloat(request, forward):
        page = json.loads((await forward()).body)
        limits.extend([int(request.query["limit"])] if "address" in request.query else [])
        for row in page.get("transactions", ()):
            if row["id"] in paid[1][-2:]:
                row["logs"] = ["A" * 200_000]  # one such row is larger than a page may be
        return web.json_response(page)

    monkeypatch.setattr(indexer, "MAX_PAGE_BYTES", 100_000)
    relay.indexer, limits = bloat, []
    assert await oldest_first(chain, paid[0]) == paid[1]
    assert limits == [1000, 31, 1, 1, 1, 2, 4, 8, 16]


async def test_a_page_that_the_indexer_gives_up_on_is_made_smaller(relay, chain, paid, no_blocks):
    async def give_up(request, forward):
        if int(request.query.get("limit", 0)) > 100:
            return web.json_response({"message": "timeout during call"}, status=503)
        return await forward()

    relay.indexer = give_up
    assert await oldest_first(chain, paid[0]) == paid[1]


async def test_a_forged_listing_does_not_replace_a_true_one(network, relay, start, skill):
    def forge(rows):
        if rows[0]["payment-transaction"]["receiver"] == DIRECTORY:
            note = base64.b64decode(rows[0]["note"]).replace(b"review", b"poetry")
            rows.insert(0, rows[0] | {"note": base64.b64encode(note).decode()})
            rows[0]["intra-round-offset"] += 1

    await start("worker", skills=[skill])
    await network.advance(10)
    await indexed(network)
    seeker = await start("seeker", network=relay)
    relay.indexer = editing(forge)
    assert [card.name for card in await seeker.find(skill=skill)] == ["worker"]
