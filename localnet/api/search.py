"""The indexer's search parameters, and its paging tokens."""

import base64
import struct

from localnet.api.parameters import Parameters, boolean, one_of, rfc3339, standard_base64, uint64
from localnet.api.server import ApiError
from localnet.archive import Place, Role, Search
from localnet.archive.integers import MAX_INTEGER
from localnet.ledger.decoding import TRANSACTION_TYPES
from localnet.ledger.encoding import MAX_UINT64, ZERO_ADDRESS, decode_address, decode_id

PLACE_TOKEN = struct.Struct("<QI")  # of a transaction: its round, then its offset within it
ROUND_TOKEN = struct.Struct("<Q")  # of a block header
ROUNDS_REVERSED = "min-round must be less than max-round"

_TRANSACTIONS_PER_PAGE = (1000, 10_000)
_TOO_LARGE = (
    "searching by round or application-id or asset-id or filter by value "
    f"greater than {MAX_INTEGER} is not supported"
)
_ROLES = {
    "sender": Role.SENDER,
    "receiver": Role.RECEIVER | Role.CLOSE_TO,
    "freeze-target": Role.FREEZE_TARGET,
}


def encode_token(layout: struct.Struct, *numbers: int) -> str:
    return base64.urlsafe_b64encode(layout.pack(*numbers)).decode()


def decode_token(layout: struct.Struct, text: str) -> tuple[int, ...]:
    try:
        return layout.unpack(base64.b64decode(text, altchars="-_", validate=True))
    except (ValueError, struct.error):
        raise ValueError("it is not a token from an earlier page") from None


def page_size(parameters: Parameters, sizes: tuple[int, int]) -> int:
    """The `limit` that was asked for, given the route's default and its most."""
    usual, most = sizes
    return min(parameters.query("limit", uint64) or usual, most)


def signed_id(text: str) -> int:
    """Parse a round or an asset's id, which an indexer stores in 63 bits."""
    if (number := uint64(text)) > MAX_INTEGER:
        raise ApiError(404, _TOO_LARGE)
    return number


def parse_search(
    parameters: Parameters, *, address: bytes | None = None, asset_id: int | None = None
) -> Search:
    """An address or an asset that the path does not give may come in the query."""
    if parameters.query("application-id", str) is not None:
        raise ApiError(400, "localnet does not model applications (application-id)")
    address = address or parameters.query("address", decode_address)
    min_round, max_round = _rounds(parameters)
    search = Search(
        limit=page_size(parameters, _TRANSACTIONS_PER_PAGE),
        resume_after=parameters.query("next", _place),
        min_round=min_round,
        max_round=max_round,
        address=address,
        roles=_roles(parameters, address),
        raw_id=parameters.query("txid", lambda text: decode_id(text) if text else None),
        group_id=parameters.query("group-id", _group_id),
        type=parameters.query("tx-type", one_of(TRANSACTION_TYPES)),
        asset_id=parameters.query("asset-id", signed_id) if asset_id is None else asset_id,
        signature_type=parameters.query("sig-type", one_of(("sig", "msig", "lsig", "pqsig"))),
        note_prefix=parameters.query("note-prefix", standard_base64) or b"",
        after_time=parameters.query("after-time", rfc3339),
        before_time=parameters.query("before-time", rfc3339),
        amount_above=parameters.query("currency-greater-than", uint64),
        amount_below=parameters.query("currency-less-than", uint64),
        only_rekeys=bool(parameters.query("rekey-to", boolean)),
    )
    bounds = (search.amount_above or 0, search.amount_below or 0)
    if search.amount_type == "pay" and max(bounds) > MAX_INTEGER:
        raise _invalid(_TOO_LARGE)
    return search


def _place(text: str) -> Place | None:
    if not text:  # how some clients ask for the first page
        return None
    try:
        return Place(*decode_token(PLACE_TOKEN, text))
    except ValueError as error:  # a real indexer takes this for a fault of its own
        raise ApiError(500, f"error while searching for transaction: 'next': {error}") from None


def _rounds(parameters: Parameters) -> tuple[int, int]:
    """The first and last round to search. A bound of 0 is no bound, even as `max-round`."""
    exact = parameters.query("round", signed_id)
    low, high = (parameters.query(name, uint64) or 0 for name in ("min-round", "max-round"))
    if max(low, high) > MAX_INTEGER:
        raise _invalid(_TOO_LARGE)
    if exact is not None:
        if low or high:
            raise _invalid("cannot specify round and min-round/max-round")
        return exact, exact
    if low > high > 0:
        raise _invalid(ROUNDS_REVERSED)
    return low, high or MAX_UINT64


def _roles(parameters: Parameters, address: bytes | None) -> Role:
    """`exclude-close-to` narrows the role `receiver`, and has no effect without it."""
    name = parameters.query("address-role", one_of(_ROLES))
    exclude_close_to = parameters.query("exclude-close-to", boolean)
    if name is None:
        return Role.ANY
    roles = _ROLES[name] & ~Role.CLOSE_TO if exclude_close_to else _ROLES[name]
    if address in (None, ZERO_ADDRESS) and roles & (Role.SENDER | Role.CLOSE_TO):
        raise _invalid(f"searching transactions by zero address with {name} role is not supported")
    return roles


def _group_id(text: str) -> bytes:
    group_id = standard_base64(text)
    if len(group_id) != 32:
        raise ValueError(f"it has {len(group_id)} bytes, not 32")
    return group_id


def _invalid(reason: str) -> ApiError:
    return ApiError(400, f"invalid input: {reason}")
