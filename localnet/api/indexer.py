"""The indexer's REST API: searching history, up to the round that it has reached."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from itertools import islice

from aiohttp import web

from localnet.api.describe import describe_account, describe_asset, describe_holding, exclusions
from localnet.api.parameters import Parameters, boolean, uint64
from localnet.api.reports import report, report_header
from localnet.api.search import (
    ACCOUNT_FILTERS,
    ALL_FILTERS,
    ASSET_FILTERS,
    encode_token,
    parse_search,
)
from localnet.api.server import ApiError, guarded_application, json_response, unmodelled
from localnet.archive import AssetRow, Confirmed, Place, Search
from localnet.faults import FaultInjector
from localnet.ledger import Account, Asset, Holding
from localnet.ledger.encoding import (
    MAX_UINT64,
    Fields,
    decode_address,
    decode_id,
    encode_address,
    encode_id,
)
from localnet.node import Node

# What an indexer refuses unless it was started with --enable-all-parameters.
_OPTIONAL = frozenset(
    {"note-prefix", "tx-type", "sig-type", "asset-id", "address-role", "exclude-close-to"}
    | {"group-id", "before-time", "after-time", "currency-greater-than", "currency-less-than"}
    | {"rekey-to", "application-id", "name", "unit"}
)
_LISTING = frozenset({"include-all", "limit", "next"})
_ASSETS_PER_PAGE = (100, 1000)  # the indexer's default, and its most
_HOLDINGS_PER_PAGE = (1000, 10_000)


def application(node: Node, token: str) -> web.Application:
    def get(path: str, answer: Callable[["_Request"], Fields]) -> web.RouteDef:
        async def handle(request: web.Request) -> web.Response:
            reading = _Request(node, request)
            return json_response({"current-round": reading.round} | answer(reading))

        return web.get(path, handle)

    async def health(request: web.Request) -> web.Response:
        round_ = node.injector.indexed_round()
        state = {"db-available": True, "is-migrating": False, "version": "localnet"}
        return json_response(state | {"message": str(round_), "round": round_})

    async def block(request: web.Request) -> web.Response:
        return json_response(_Request(node, request).block())  # it has no current-round

    routes = [
        web.get("/health", health),
        web.get("/v2/blocks/{round}", block),
        get("/v2/transactions", _Request.transactions),
        get("/v2/transactions/{txid}", _Request.transaction),
        get("/v2/accounts/{address}", _Request.account),
        get("/v2/accounts/{address}/transactions", _Request.account_transactions),
        get("/v2/accounts/{address}/assets", _Request.account_holdings),
        get("/v2/accounts/{address}/created-assets", _Request.account_creations),
        get("/v2/assets", _Request.assets),
        get("/v2/assets/{asset}", _Request.asset),
        get("/v2/assets/{asset}/transactions", _Request.asset_transactions),
        get("/v2/assets/{asset}/balances", _Request.asset_balances),
        unmodelled("/v2/applications{rest:.*}", "applications"),
        unmodelled("/v2/accounts/{address}/apps-local-state", "applications"),
        unmodelled("/v2/accounts/{address}/created-applications", "applications"),
    ]
    return guarded_application(
        routes,
        token=token,
        token_header="X-Indexer-API-Token",
        injector=node.injector,
        public_paths={"/health"},
    )


class _Request:
    """Answers one request, as of the round that the indexer had reached when it came."""

    def __init__(self, node: Node, request: web.Request) -> None:
        self.round = node.injector.indexed_round()
        kept = node.injector.faults.indexer_keeps_rounds
        self._oldest = 0 if kept is None else self.round + 1 - kept  # the first round still kept
        self._request = request
        self._injector = node.injector
        self._genesis = node.ledger.genesis
        self._history = node.archive.history
        self._state = node.archive.state(self.round)

    def transactions(self) -> Fields:
        return self._search(parse_search(self._parameters(ALL_FILTERS)))

    def account_transactions(self) -> Fields:
        parameters = self._parameters(ACCOUNT_FILTERS)
        address = parameters.path("address", decode_address)
        return self._search(parse_search(parameters, address=address))

    def asset_transactions(self) -> Fields:
        parameters = self._parameters(ASSET_FILTERS)
        return self._search(parse_search(parameters, asset_id=parameters.path("asset", uint64)))

    def transaction(self) -> Fields:
        raw_id = self._parameters().path("txid", decode_id)
        found = self._history.transaction(raw_id)
        if found is None or not self._oldest <= found.round <= self.round:
            raise ApiError(404, f"no transaction found for transaction id: {encode_id(raw_id)}")
        return {"transaction": self._reports([found])[0]}

    def block(self) -> Fields:
        parameters = self._parameters({"header-only"})
        round_ = parameters.path("round", uint64)
        if round_ > self.round or not (header := self._history.header(round_)):
            raise ApiError(
                404, f"error while looking up block for round '{round_}': block not found"
            )
        bare = parameters.query("header-only", boolean) or round_ < self._oldest
        rows = [] if bare else self._reports(self._history.block(round_))
        return report_header(header) | {"transactions": rows}

    def account(self) -> Fields:
        parameters = self._parameters({"exclude", "include-all"})
        address, state = parameters.path("address", decode_address), self._state
        account = state.account(address)
        closed = account == Account()
        everything = parameters.query("include-all", boolean)
        if closed and not (everything and state.last_change(address) is not None):
            raise ApiError(404, f"no accounts found for address: {encode_address(address)}")
        described = describe_account(address, account, self._genesis, self.round)
        described |= {"deleted": closed, "total-box-bytes": 0, "total-boxes": 0}
        excluded = parameters.query("exclude", exclusions) or ()
        for name, items in (
            ("assets", self._holdings(state.holdings(address), parameters)),
            ("created-assets", self._assets(state.assets(creator=address), parameters)),
        ):
            if name not in excluded and (listed := list(items)):  # an empty list is left out
                described[name] = listed
        return {"account": described}

    def account_holdings(self) -> Fields:
        parameters = self._parameters(_LISTING, always={"asset-id"})
        rows = self._state.holdings(
            parameters.path("address", decode_address),
            asset_id=parameters.query("asset-id", uint64),
            after=parameters.query("next", _last_id) or 0,
        )
        holdings = self._holdings(rows, parameters)
        return _page("assets", holdings, "asset-id", parameters, _HOLDINGS_PER_PAGE)

    def account_creations(self) -> Fields:
        parameters = self._parameters(_LISTING, always={"asset-id"})
        return self._search_assets(parameters, parameters.path("address", decode_address))

    def assets(self) -> Fields:
        parameters = self._parameters(_LISTING | {"creator", "name", "unit"}, always={"asset-id"})
        return self._search_assets(parameters, parameters.query("creator", decode_address))

    def asset(self) -> Fields:
        parameters = self._parameters({"include-all"})
        asset_id = parameters.path("asset", uint64)
        if not (found := list(self._assets(self._state.assets(asset_id=asset_id), parameters))):
            raise ApiError(404, f"no assets found for asset-id: {asset_id}")
        return {"asset": found[0]}

    def asset_balances(self) -> Fields:
        parameters = self._parameters(_LISTING | {"currency-greater-than", "currency-less-than"})
        after = parameters.query("next", lambda text: decode_address(text) if text else b"")
        above = parameters.query("currency-greater-than", uint64)
        below = parameters.query("currency-less-than", uint64)
        amounts = range(
            0 if above is None else above + 1, MAX_UINT64 + 1 if below is None else below
        )
        rows = self._state.holders(parameters.path("asset", uint64), after=after or b"")
        balances = (
            {"address": encode_address(row.address)}
            | {name: value for name, value in holding.items() if name != "asset-id"}
            for row in rows
            for holding in self._holdings([row], parameters)
            if holding["amount"] in amounts
        )
        return _page("balances", balances, "address", parameters, _HOLDINGS_PER_PAGE)

    def _parameters(
        self, allowed: Collection[str] = (), always: Collection[str] = ()
    ) -> Parameters:
        """The request's parameters, which may be those in `allowed` and in `always`.

        The fault `filters_off` refuses optional filters, except for those in `always`.
        """
        parameters = Parameters(self._request, {*allowed, *always})
        for name in self._request.query if self._injector.faults.filters_off else ():
            if name in _OPTIONAL and name not in always:
                raise ApiError(400, f"provided disabled parameter: {name}")
        return parameters

    def _search(self, search: Search) -> Fields:
        low, high = max(search.min_round, self._oldest), min(search.max_round, self.round)
        found = self._history.search(replace(search, min_round=low, max_round=high))
        if len(found) > 1 and self._injector.strikes("short_pages"):
            del found[self._injector.generators["short_pages"].randrange(1, len(found)) :]
        page: Fields = {"transactions": self._reports(found)}
        if found:  # even on the last page: only an empty one tells a client to stop
            page["next-token"] = encode_token(Place(found[-1].round, found[-1].offset))
        return page

    def _reports(self, found: Iterable[Confirmed]) -> list[Fields]:
        rows = [report(one, self._genesis) for one in found]
        _falsify(rows, self._injector)
        return rows

    def _search_assets(self, parameters: Parameters, creator: bytes | None) -> Fields:
        rows = self._state.assets(
            creator=creator,
            asset_id=parameters.query("asset-id", uint64),
            after=parameters.query("next", _last_id) or 0,
        )
        name, unit = (parameters.query(key, str.lower) or "" for key in ("name", "unit"))
        assets = (
            asset
            for asset in self._assets(rows, parameters)
            if name in asset["params"].get("name", "").lower()
            and unit in asset["params"].get("unit-name", "").lower()
        )
        return _page("assets", assets, "index", parameters, _ASSETS_PER_PAGE)

    def _assets(self, rows: Iterable[AssetRow], parameters: Parameters) -> Iterator[Fields]:
        everything = parameters.query("include-all", boolean)
        for asset_id, creator, began in rows:
            asset = self._state.asset(asset_id)
            if asset or everything:
                params = describe_asset(asset or Asset(creator, {}))
                described = {"created-at-round": began, "deleted": not asset}
                if not asset:
                    described["destroyed-at-round"] = self._state.last_change(b"", asset_id) or 0
                yield described | {"index": asset_id, "params": params}

    def _holdings(self, rows: Iterable[AssetRow], parameters: Parameters) -> Iterator[Fields]:
        everything = parameters.query("include-all", boolean)
        for asset_id, holder, began in rows:
            holding = self._state.holding(holder, asset_id)
            if holding or everything:
                described = describe_holding(asset_id, holding or Holding(0, frozen=False))
                if not holding:
                    described["opted-out-at-round"] = self._state.last_change(holder, asset_id)
                yield described | {"deleted": not holding, "opted-in-at-round": began}


def _page(
    name: str, items: Iterator[Fields], key: str, parameters: Parameters, sizes: tuple[int, int]
) -> Fields:
    """One page of `items`, within the default and largest `sizes`.

    The token for the next page is the last item's `key`.
    """
    usual, most = sizes
    listed = list(islice(items, min(parameters.query("limit", uint64) or usual, most)))
    return {name: listed} | ({"next-token": str(listed[-1][key])} if listed else {})


def _last_id(token: str) -> int:
    return uint64(token or "0")


def _falsify(rows: list[Fields], injector: FaultInjector) -> None:
    """Change the rows in place as a dishonest indexer could, without breaking a signature."""
    if len(rows) > 1 and injector.strikes("swapped_ids"):
        one, other = injector.generators["swapped_ids"].sample(rows, 2)
        one["id"], other["id"] = other["id"], one["id"]
    if rows and injector.strikes("redated_rows"):
        generator = injector.generators["redated_rows"]
        row = generator.choice(rows)
        outside = (row["first-valid"] - 1, row["last-valid"] + 1)
        row["confirmed-round"] = generator.choice([round_ for round_ in outside if round_ > 0])
