"""algod's REST API: sending, waiting, and reading the present state."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from localnet.api.describe import describe_account, describe_asset, describe_holding
from localnet.api.faucet import faucet_route
from localnet.api.formats import block_as_msgpack, for_json
from localnet.api.parameters import Parameters, boolean, uint64
from localnet.api.server import ApiError, guarded_application, json_response, read_body, unmodelled
from localnet.dispenser import Dispenser
from localnet.faults import FaultInjector
from localnet.ledger import (
    POOL_FULL,
    Entry,
    Header,
    Holding,
    Pooled,
    Refusal,
    Transaction,
    check_addresses,
    decode_group,
)
from localnet.ledger.block import FEE_SINK, REWARDS_POOL
from localnet.ledger.encoding import (
    Fields,
    canonical,
    decode_address,
    decode_id,
    encode_address,
    encode_base64,
    encode_id,
    pack,
    unpack,
)
from localnet.node import Node

# These limits are the same as a real algod's.
WAIT_SECONDS = 60
_PENDING_ROUNDS = 1000
_READY_NS = 17 * 10**9  # with no block for this long, it is not ready
_STAKE_ROUNDS = 320  # an account votes with the balance that it had so many rounds ago

_MAX_TIMESTAMP_STEP = 2**32  # our choice: seconds, over a century
_BUILD = {  # the release whose behaviour we follow, under a name that cannot be taken for it
    "major": 5,
    "minor": 1,
    "build_number": 0,
    "commit_hash": "",
    "branch": "localnet",
    "channel": "localnet",
}

_UNMODELLED = {
    "/v2/applications/{rest:.*}": "applications",
    "/v2/teal/{rest:.*}": "applications",
    "/v2/transactions/simulate": "simulation",
}

# A node that is not loading a snapshot of the ledger, a "catchpoint", still reports on it.
_NO_CATCHPOINT = {"catchpoint": "", "last-catchpoint": ""} | {
    f"catchpoint-{count}": 0
    for count in (
        *("acquired-blocks", "processed-accounts", "processed-kvs", "total-accounts"),
        *("total-blocks", "total-kvs", "verified-accounts", "verified-kvs"),
    )
}


def application(node: Node, token: str, *, faucet: Dispenser | None) -> web.Application:
    api = _Algod(node)
    public = [
        web.get("/health", api.health),
        web.get("/ready", api.ready),
        web.get("/genesis", api.genesis),
        web.get("/versions", api.versions),
    ]
    private = [
        web.get("/v2/status", api.status),
        web.get("/v2/status/wait-for-block-after/{round}", api.wait_for_block),
        web.get("/v2/transactions/params", api.params),
        web.post("/v2/transactions", api.submit),
        web.get("/v2/transactions/pending", api.pool),
        web.get("/v2/transactions/pending/{txid}", api.pending),
        web.get("/v2/accounts/{address}", api.account),
        web.get("/v2/accounts/{address}/assets/{asset}", api.account_asset),
        web.get("/v2/accounts/{address}/transactions/pending", api.account_pool),
        web.get("/v2/assets/{asset}", api.asset),
        web.get("/v2/blocks/{round}", api.block),
        web.get("/v2/blocks/{round}/hash", api.block_hash),
        web.get("/v2/blocks/{round}/txids", api.block_txids),
        web.get("/v2/ledger/supply", api.supply),
        web.get("/v2/devmode/blocks/offset", api.timestamp_step),
        web.post("/v2/devmode/blocks/offset/{seconds}", api.set_timestamp_step),
        *(unmodelled(path, feature) for path, feature in _UNMODELLED.items()),
    ]
    if faucet:
        private.append(faucet_route(node, faucet))
    for routes in (public, private):  # algod ignores a final slash
        routes += [web.route(route.method, route.path + "/", route.handler) for route in routes]
    app = guarded_application(
        public + private,
        token=token,
        token_header="X-Algo-API-Token",
        injector=node.injector,
        public_paths={route.path for route in public},
    )
    app.middlewares.insert(0, _connection_limiter(node.injector))
    return app


def _connection_limiter(injector: FaultInjector) -> Middleware:
    """Answers 429 with no body over the limit. A request that waits for a block counts too."""
    serving = 0

    @web.middleware
    async def limit(request: web.Request, handler: Handler) -> web.StreamResponse:
        nonlocal serving
        if serving >= injector.faults.connection_limit:
            injector.injected["connection_limit"] += 1
            return web.Response(status=429)
        serving += 1
        try:
            return await handler(request)
        finally:
            serving -= 1

    return limit


class _Algod:
    """The handlers of algod's routes."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._ledger = node.ledger
        self._genesis = node.ledger.genesis
        self._history = node.archive.history
        self._injector = node.injector

    async def health(self, request: web.Request) -> web.Response:
        return json_response(None)

    async def ready(self, request: web.Request) -> web.Response:
        stalled = self._node.nanoseconds_since_block >= _READY_NS
        return json_response(None, 503 if stalled or self._catchup_ns() else 200)

    async def genesis(self, request: web.Request) -> web.Response:
        genesis = self._genesis
        network, _, schema = genesis.id.rpartition("-")
        # AlgoKit finds the dispenser by the comment "Wallet1". `onl` is 1 online, 2 opted out.
        labels = {
            REWARDS_POOL: ("RewardsPool", 2),
            FEE_SINK: ("FeeSink", 2),
            genesis.dispenser: ("Wallet1", 1),
        }
        allocations = [
            {
                "addr": encode_address(address),
                "comment": comment,
                "state": {"algo": genesis.balances[address], "onl": online},
            }
            for address, (comment, online) in labels.items()
        ]
        return json_response(
            {
                "alloc": allocations,
                "devmode": not self._node.block_time,
                "fees": encode_address(FEE_SINK),
                "id": schema,
                "network": network,
                "proto": genesis.consensus.version,
                "rwd": encode_address(REWARDS_POOL),
                "timestamp": genesis.timestamp,
            }
        )

    async def versions(self, request: web.Request) -> web.Response:
        return json_response(
            {
                "versions": ["v2"],
                "genesis_id": self._genesis.id,
                "genesis_hash_b64": encode_base64(self._genesis.hash),
                "build": _BUILD,
            }
        )

    async def status(self, request: web.Request) -> web.Response:
        return self._status(self._height())

    def _status(self, height: int) -> web.Response:
        return json_response(
            _NO_CATCHPOINT
            | {
                "catchup-time": self._catchup_ns(),
                "last-round": height,
                "last-version": self._ledger.consensus.version,
                "next-version": self._ledger.consensus.version,
                "next-version-round": height + 1,
                "next-version-supported": True,
                "stopped-at-unsupported-round": False,
                "time-since-last-round": self._node.nanoseconds_since_block,
            }
        )

    async def wait_for_block(self, request: web.Request) -> web.Response:
        number = Parameters(request).path("round", uint64)
        trailing = self._injector.strikes("trailing_node")
        with suppress(TimeoutError):  # a node then answers with the status all the same
            async with asyncio.timeout(WAIT_SECONDS):
                await self._node.wait_for_height_after(number, trailing=trailing)
        if self._node.stopped:
            raise ApiError(503, "the localnet is shutting down")
        return self._status(self._node.height(trailing=trailing))

    async def params(self, request: web.Request) -> web.Response:
        return json_response(
            {
                "consensus-version": self._ledger.consensus.version,
                "fee": self._ledger.suggested_fee_per_byte,
                "genesis-hash": encode_base64(self._genesis.hash),
                "genesis-id": self._genesis.id,
                "last-round": self._height(),
                "min-fee": self._ledger.consensus.min_fee_microalgos,
            }
        )

    async def submit(self, request: web.Request) -> web.Response:
        try:
            group = decode_group(await read_body(request), self._ledger.consensus)
            if not Parameters(request).query("skip-pq-address-check", boolean):
                check_addresses(group)
            if self._injector.strikes("pool_full"):
                raise Refusal(POOL_FULL)
            self._node.submit(group, behind=self._ledger.round - self._height())
            if self._injector.strikes("broadcast_queue_full"):  # algod pools first, then relays
                raise Refusal("broadcast queue full")
        except Refusal as refusal:
            raise ApiError(400, str(refusal)) from None
        if self._injector.strikes("lost_replies") and request.transport:
            request.transport.abort()
        return json_response({"txId": group[0].id})

    async def pool(self, request: web.Request) -> web.Response:
        return self._list_pool(Parameters(request), self._ledger.waiting)

    async def account_pool(self, request: web.Request) -> web.Response:
        parameters = Parameters(request)
        address = parameters.path("address", decode_address)
        own = (txn for txn in self._ledger.waiting if txn.involves(address))
        return self._list_pool(parameters, own)

    def _list_pool(self, parameters: Parameters, txns: Iterable[Transaction]) -> web.Response:
        """The total is that of the whole pool, whatever is listed."""
        total = len(self._ledger.waiting)
        most = min(parameters.query("max", uint64) or total, total)
        listed = [txn.signed for txn in islice(txns, most)]
        return _respond(parameters, {"top-transactions": listed, "total-transactions": total})

    async def pending(self, request: web.Request) -> web.Response:
        parameters = Parameters(request)
        try:
            raw_id = decode_id(request.match_info["txid"])
        except ValueError:
            raise ApiError(400, "no valid transaction ID was specified") from None
        height, found = self._height(), self._history.transaction(raw_id)
        pooled = self._ledger.pooled(raw_id)
        if found and found.round > height:  # a node that is behind has yet to see it confirmed
            pooled, found = Pooled(Entry.decode(found.entry, self._genesis).txn), None
        if pooled and not found and pooled.txn.first_valid <= height + 1:
            return _respond(parameters, {"pool-error": pooled.error, "txn": pooled.txn.signed})
        if not found or found.round < height - _PENDING_ROUNDS or self._pruned(found.round, height):
            raise ApiError(
                404,
                "could not find the transaction in the transaction pool "
                f"or in the last {_PENDING_ROUNDS} confirmed rounds",
            )
        entry = Entry.decode(found.entry, self._genesis)
        outcome = {
            "asset-closing-amount": entry.closing_units,
            # algod overlooks an asset that was made with no parameters.
            "asset-index": "apar" in entry.txn.fields and entry.created_asset,
            "closing-amount": entry.closing_microalgos,
            "confirmed-round": found.round,
        }
        return _respond(
            parameters, canonical(outcome) | {"pool-error": "", "txn": entry.txn.signed}
        )

    async def account(self, request: web.Request) -> web.Response:
        parameters = Parameters(request)
        excluded = parameters.query("exclude", _exclusions) or set()
        address, height = parameters.path("address", decode_address), self._height()
        state = self._node.archive.state(height)
        account = state.account(address)
        holdings, creations = {}, {}
        if account.holdings and "all" not in excluded:
            ids = (row.asset_id for row in state.holdings(address))
            holdings = {id_: holding for id_ in ids if (holding := state.holding(address, id_))}
        if account.creations and "all" not in excluded:
            ids = (row.asset_id for row in state.assets(creator=address))
            creations = {id_: asset for id_ in ids if (asset := state.asset(id_))}
        if _wants_msgpack(parameters):
            record = {
                "algo": account.microalgos,
                "apar": {id_: asset.params for id_, asset in creations.items()},
                "asset": {id_: _holding_record(holding) for id_, holding in holdings.items()},
                "onl": int(address == self._genesis.dispenser),
                "spend": account.rekeyed_to,
            }
            return _msgpack(pack(canonical(record)))
        described = describe_account(address, account, self._genesis, height)
        described["apps-total-schema"] = {"num-byte-slice": 0, "num-uint": 0}
        if "all" in excluded:
            return json_response(described)
        bare = "created-assets-params" in excluded
        lists = {
            "apps-local-state": [],
            "assets": [describe_holding(*item) for item in holdings.items()],
            "created-apps": [],
            "created-assets": [
                {"index": id_} | ({} if bare else {"params": describe_asset(asset)})
                for id_, asset in creations.items()
            ],
        }
        return json_response(described | lists)

    async def account_asset(self, request: web.Request) -> web.Response:
        parameters = Parameters(request)
        address = parameters.path("address", decode_address)
        asset_id = parameters.path("asset", uint64)
        height = self._height()
        state = self._node.archive.state(height)
        if not (holding := state.holding(address, asset_id)):
            raise ApiError(404, "account asset info not found")
        asset = state.asset(asset_id)
        created = asset if asset and asset.creator == address else None
        if _wants_msgpack(parameters):
            record = {"asset-holding": _holding_record(holding)}
            return _msgpack(pack(record | ({"asset-params": created.params} if created else {})))
        body = {"asset-holding": describe_holding(asset_id, holding), "round": height}
        return json_response(body | ({"created-asset": describe_asset(created)} if created else {}))

    async def asset(self, request: web.Request) -> web.Response:
        asset_id = Parameters(request).path("asset", uint64)
        if not (asset := self._node.archive.state(self._height()).asset(asset_id)):
            raise ApiError(404, "asset does not exist")
        return json_response({"index": asset_id, "params": describe_asset(asset)})

    async def block(self, request: web.Request) -> web.Response:
        parameters = Parameters(request)
        header = self._find_header(parameters)
        if parameters.query("header-only", boolean):
            return _respond(parameters, {"block": header.fields})
        entries = [found.entry for found in self._history.block(header.round)]
        if _wants_msgpack(parameters):
            response = _msgpack(block_as_msgpack(header, entries))
            response.headers["X-Algorand-Struct"] = "block-v1"
            return response
        block = canonical(header.fields | {"txns": list(map(unpack, entries))})
        return _respond(parameters, {"block": block})

    async def block_hash(self, request: web.Request) -> web.Response:
        return json_response({"blockHash": encode_id(self._find_header(Parameters(request)).hash)})

    async def block_txids(self, request: web.Request) -> web.Response:
        round_ = self._find_header(Parameters(request)).round
        ids = [encode_id(found.raw_id) for found in self._history.block(round_)]
        return json_response({"blockTxids": ids})

    async def supply(self, request: web.Request) -> web.Response:
        """Only the dispenser is online. The fee sink and the rewards pool are not in the total."""
        height, dispenser = self._height(), self._genesis.dispenser
        now, earlier = map(self._node.archive.state, (height, max(0, height - _STAKE_ROUNDS)))
        withheld = sum(now.account(address).microalgos for address in (FEE_SINK, REWARDS_POOL))
        return json_response(
            {
                "current_round": height,
                "online-money": now.account(dispenser).microalgos,
                "online-stake": earlier.account(dispenser).microalgos,
                "total-money": sum(self._genesis.balances.values()) - withheld,
            }
        )

    async def timestamp_step(self, request: web.Request) -> web.Response:
        self._require_dev_mode(request, "get")
        if self._node.timestamp_step is None:
            raise ApiError(
                404,
                "failed retrieving timestamp offset from node: "
                "block timestamp offset was never set, using real clock for timestamps",
            )
        return json_response({"offset": self._node.timestamp_step})

    async def set_timestamp_step(self, request: web.Request) -> web.Response:
        seconds = self._require_dev_mode(request, "set").path("seconds", uint64)
        if seconds > _MAX_TIMESTAMP_STEP:
            raise ApiError(400, f"block timestamp offset cannot be over {_MAX_TIMESTAMP_STEP}")
        self._node.timestamp_step = seconds
        return web.Response()

    def _require_dev_mode(self, request: web.Request, verb: str) -> Parameters:
        if self._node.block_time:
            raise ApiError(400, f"cannot {verb} block timestamp offset when not in dev mode")
        return Parameters(request)

    def _find_header(self, parameters: Parameters) -> Header:
        header, height = self._history.header(parameters.path("round", uint64)), self._height()
        if header is None or header.round > height or self._pruned(header.round, height):
            raise ApiError(404, "failed to retrieve information from the ledger")
        return header

    def _height(self) -> int:
        """The last round of the node that serves this request.

        Call it once for each request, since each call draws the `trailing_node` fault anew.
        """
        return self._node.height(trailing=self._injector.strikes("trailing_node"))

    def _catchup_ns(self) -> int:
        if not self._injector.faults.catching_up_rounds:
            return 0
        return max(1, time.monotonic_ns() - self._injector.changed_ns)

    def _pruned(self, round_: int, height: int) -> bool:
        kept = self._injector.faults.keep_blocks
        return kept is not None and round_ <= height - kept


def _holding_record(holding: Holding) -> Fields:
    return canonical({"a": holding.amount, "f": holding.frozen})


def _wants_msgpack(parameters: Parameters) -> bool:
    name = parameters.query("format", str.lower)
    if name not in (None, "json", "msgpack", "msgp"):
        raise ApiError(400, "failed to parse the format option")
    return name in ("msgpack", "msgp")


def _exclusions(text: str) -> set[str]:
    """Parse `exclude`, whose words are not the indexer's."""
    names = {name.strip() for name in text.split(",")}
    if text in ("", "all", "none") or names <= {"created-apps-params", "created-assets-params"}:
        return names
    raise ApiError(400, "failed to parse exclude")


def _msgpack(body: bytes) -> web.Response:
    return web.Response(body=body, content_type="application/msgpack")


def _respond(parameters: Parameters, body: Fields) -> web.Response:
    """Ledger objects, in the format that the client asked for."""
    return _msgpack(pack(body)) if _wants_msgpack(parameters) else json_response(for_json(body))
