"""The indexer's REST API: searching history, up to the round that it has reached."""

import fnmatch
import glob
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from itertools import islice

from aiohttp import web

from localnet.api.describe import ROLES, describe_account, describe_asset, describe_holding
from localnet.api.parameters import Parameters, boolean, one_of, rfc3339, uint64
from localnet.api.reports import report, report_header
from localnet.api.search import (
    PLACE_TOKEN,
    ROUND_TOKEN,
    ROUNDS_REVERSED,
    decode_token,
    encode_token,
    page_size,
    parse_search,
    signed_id,
)
from localnet.api.server import ApiError, guarded_application, json_response, unmodelled
from localnet.archive import AssetRow, Confirmed, Search
from localnet.faults import FaultInjector
from localnet.ledger import Account, Asset, Header, Holding
from localnet.ledger.encoding import (
    MAX_UINT64,
    ZERO_ADDRESS,
    Fields,
    decode_address,
    decode_id,
    encode_address,
    encode_id,
)
from localnet.ledger.transaction import signature_type
from localnet.node import Node

# The filters that an indexer refuses unless it was started with --enable-all-parameters.
_AMOUNT_FILTERS = frozenset({"currency-greater-than", "currency-less-than"})
_NAME_FILTERS = frozenset({"name", "unit"})
_TRANSACTION_FILTERS = _AMOUNT_FILTERS | (
    {"note-prefix", "tx-type", "sig-type", "asset-id", "address-role", "exclude-close-to"}
    | {"group-id", "before-time", "after-time", "rekey-to", "application-id"}
)
_ASSETS_PER_PAGE = _HEADERS_PER_PAGE = (100, 1000)  # the indexer's default, and its most
_HOLDINGS_PER_PAGE = (1000, 10_000)

_ACCOUNT_LISTS = frozenset({"assets", "created-assets", "apps-local-state", "created-apps"})
_NO_ROLES = dict.fromkeys(ROLES.values(), encode_address(ZERO_ADDRESS))


def application(node: Node, token: str) -> web.Application:
    def get(path: str, answer: Callable[["_Request"], Fields]) -> web.RouteDef:
        async def handle(request: web.Request) -> web.Response:
            reading = _Request(node, request)
            return json_response({"current-round": reading.round} | answer(reading))

        return web.get(path, handle)

    async def health(request: web.Request) -> web.Response:
        round_ = node.injector.indexed_round()
        state = {
            "data": {"migration-required": False, "read-only-mode": True},
            "db-available": True,
            "is-migrating": False,
            "version": "localnet",
        }
        return json_response(state | {"message": str(round_), "round": round_})

    async def block(request: web.Request) -> web.Response:
        return json_response(_Request(node, request).block())  # it has no current-round

    routes = [
        web.get("/health", health),
        web.get("/v2/blocks/{round}", block),
        get("/v2/block-headers", _Request.headers),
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
        return self._search(parse_search(self._parameters(_TRANSACTION_FILTERS)))

    def account_transactions(self) -> Fields:
        parameters = self._parameters(
            _TRANSACTION_FILTERS, ignored={"address-role", "application-id", "group-id"}
        )
        address = parameters.path("address", decode_address)
        return self._search(parse_search(parameters, address=address))

    def asset_transactions(self) -> Fields:
        parameters = self._parameters(_TRANSACTION_FILTERS, ignored={"application-id", "group-id"})
        return self._search(parse_search(parameters, asset_id=parameters.path("asset", signed_id)))

    def transaction(self) -> Fields:
        raw_id = self._parameters().path("txid", decode_id)
        found = self._history.transaction(raw_id)
        if found is None or not self._oldest <= found.round <= self.round:
            raise ApiError(404, f"no transaction found for transaction id: {encode_id(raw_id)}")
        return {"transaction": self._reports([found])[0]}

    def block(self) -> Fields:
        parameters = self._parameters()
        round_ = parameters.path("round", signed_id)
        header = self._header(round_)
        bare = parameters.query("header-only", boolean) or round_ < self._oldest
        rows = [] if bare else self._reports(self._history.block(round_))
        return report_header(header) | {"transactions": rows}

    def headers(self) -> Fields:
        parameters = self._parameters()
        low, high = (parameters.query(name, uint64) for name in ("min-round", "max-round"))
        if low is not None and high is not None and low > high:
            raise ApiError(400, ROUNDS_REVERSED)
        [last] = parameters.query("next", lambda text: decode_token(ROUND_TOKEN, text)) or [-1]
        end = None if high is None else high + 1
        rounds = range(self.round + 1)[max(low or 0, last + 1) : end]

        def timestamp(round_: int) -> int:
            return self._header(round_).timestamp

        if (after := parameters.query("after-time", rfc3339)) is not None:
            rounds = rounds[bisect_right(rounds, after, key=timestamp) :]
        if (before := parameters.query("before-time", rfc3339)) is not None:
            rounds = rounds[: bisect_left(rounds, before, key=timestamp)]
        lists = [parameters.query(name, _addresses) for name in ("proposers", "expired", "absent")]
        if sum(map(bool, lists)) > 1:
            raise ApiError(400, "only one of `proposer`, `expired`, or `absent` can be specified")
        if any(lists) or not rounds:  # no account takes part in making our blocks
            return {"blocks": []}
        rounds = rounds[: page_size(parameters, _HEADERS_PER_PAGE)]
        return {
            "blocks": [report_header(self._header(round_)) for round_ in rounds],
            "next-token": encode_token(ROUND_TOKEN, rounds[-1]),
        }

    def account(self) -> Fields:
        parameters = self._parameters()
        address, state = parameters.path("address", decode_address), self._state
        excluded = parameters.query("exclude", _exclusions) or ()
        account = state.account(address)
        closed = account == Account()
        created_at, closed_at = state.lifetime(address)
        if created_at is None or (closed and not parameters.query("include-all", boolean)):
            raise ApiError(404, f"no accounts found for address: {encode_address(address)}")
        described = describe_account(address, account, self._genesis, self.round) | {
            "created-at-round": created_at,
            "deleted": closed,
            "total-box-bytes": 0,
            "total-boxes": 0,
        }
        if closed_at is not None:
            described["closed-at-round"] = closed_at
        sent = self._history.last_sent(address, self.round)
        if sent and "rekey" not in sent["txn"]:  # after a rekey, the new signer's kind is unknown
            described["sig-type"] = signature_type(sent)
        for name, items in (
            ("assets", self._holdings(state.holdings(address), parameters)),
            ("created-assets", self._assets(state.assets(creator=address), parameters)),
        ):
            if name not in excluded and (listed := list(items)):  # an empty list is left out
                described[name] = listed
        return {"account": described}

    def account_holdings(self) -> Fields:
        parameters = self._parameters()
        rows = self._state.holdings(
            parameters.path("address", decode_address),
            asset_id=parameters.query("asset-id", uint64),
            after=parameters.query("next", _last_id) or 0,
        )
        holdings = self._holdings(rows, parameters)
        return _page("assets", holdings, "asset-id", parameters, _HOLDINGS_PER_PAGE)

    def account_creations(self) -> Fields:
        parameters = self._parameters(ignored=_NAME_FILTERS)
        return self._search_assets(parameters, parameters.path("address", decode_address))

    def assets(self) -> Fields:
        parameters = self._parameters(_NAME_FILTERS)
        return self._search_assets(parameters, parameters.query("creator", decode_address))

    def asset(self) -> Fields:
        parameters = self._parameters()
        asset_id = parameters.path("asset", signed_id)
        if not (found := list(self._assets(self._state.assets(asset_id=asset_id), parameters))):
            raise ApiError(404, f"no assets found for asset-id: {asset_id}")
        return {"asset": _with_every_role(found[0])}

    def asset_balances(self) -> Fields:
        parameters = self._parameters(_AMOUNT_FILTERS)
        after = parameters.query("next", lambda text: decode_address(text) if text else b"")
        above = parameters.query("currency-greater-than", uint64)
        below = parameters.query("currency-less-than", uint64)
        amounts = range(
            0 if above is None else above + 1, MAX_UINT64 + 1 if below is None else below
        )
        rows = self._state.holders(parameters.path("asset", signed_id), after=after or b"")
        balances = (
            {"address": encode_address(row.address)}
            | {name: value for name, value in holding.items() if name != "asset-id"}
            for row in rows
            for holding in self._holdings([row], parameters)
            if holding["amount"] in amounts
        )
        return _page("balances", balances, "address", parameters, _HOLDINGS_PER_PAGE)

    def _parameters(
        self, optional: Collection[str] = (), *, ignored: Collection[str] = ()
    ) -> Parameters:
        """The request's parameters. The fault `filters_off` refuses those that are `optional`."""
        for name, text in self._request.query.items() if self._injector.faults.filters_off else ():
            if text and name in optional:
                raise ApiError(400, f"provided disabled parameter: {name}")
        return Parameters(self._request, ignored)

    def _header(self, round_: int) -> Header:
        if round_ > self.round or not (header := self._history.header(round_)):
            raise ApiError(
                404, f"error while looking up block for round '{round_}': block not found"
            )
        return header

    def _search(self, search: Search) -> Fields:
        low, high = max(search.min_round, self._oldest), min(search.max_round, self.round)
        found = self._history.search(replace(search, min_round=low, max_round=high))
        if len(found) > 1 and self._injector.strikes("short_pages"):
            del found[self._injector.generators["short_pages"].randrange(1, len(found)) :]
        page: Fields = {"transactions": self._reports(found)}
        if found:  # even on the last page: only an empty one tells a client to stop
            page["next-token"] = encode_token(PLACE_TOKEN, found[-1].round, found[-1].offset)
        return page

    def _reports(self, found: Iterable[Confirmed]) -> list[Fields]:
        rows = [report(one, self._genesis) for one in found]
        for row in rows if self._injector.faults.indexer_omits_falcon else ():
            row["signature"].pop("pqsig", None)
        _falsify(rows, self._injector)
        return rows

    def _search_assets(self, parameters: Parameters, creator: bytes | None) -> Fields:
        rows = self._state.assets(
            creator=creator,
            asset_id=parameters.query("asset-id", uint64),
            after=parameters.query("next", _last_id) or 0,
        )
        patterns = {
            key: _like(text)
            for name, key in (("name", "name"), ("unit", "unit-name"))
            if (text := parameters.query(name, str))
        }
        assets = (
            _with_every_role(asset)
            for asset in self._assets(rows, parameters)
            if all(
                key in asset["params"] and pattern.match(asset["params"][key])
                for key, pattern in patterns.items()
            )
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
    listed = list(islice(items, page_size(parameters, sizes)))
    return {name: listed} | ({"next-token": str(listed[-1][key])} if listed else {})


def _exclusions(text: str) -> frozenset[str]:
    """Parse `exclude`: the lists that a client does not want in an account."""
    names = frozenset(map(one_of({"all", "none", *_ACCOUNT_LISTS}), text.split(",")))
    return _ACCOUNT_LISTS if "all" in names else names


def _addresses(text: str) -> list[bytes]:
    return list(map(decode_address, text.split(",")))


def _with_every_role(asset: Fields) -> Fields:
    """The routes for assets give the zero address for an unset role. The others leave it out."""
    return asset | {"params": _NO_ROLES | asset["params"]}


def _like(text: str) -> re.Pattern[str]:
    """Parse `name` or `unit`, which an indexer puts between two % in a pattern of SQL's ILIKE.

    There % is any text, _ is any one character, and a backslash makes the next one literal.
    """
    parts = re.findall(r"\\?.", f"%{text}%", re.DOTALL)
    pattern = "".join({"%": "*", "_": "?"}.get(part) or glob.escape(part[-1]) for part in parts)
    return re.compile(fnmatch.translate(pattern), re.IGNORECASE)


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
