"""The indexer's search parameters, and its paging token."""

import base64
import re
import struct

from localnet.api.parameters import Parameters, boolean, one_of, rfc3339, standard_base64, uint64
from localnet.api.server import ApiError
from localnet.archive import Place, Role, Search
from localnet.ledger.decoding import TRANSACTION_TYPES
from localnet.ledger.encoding import MAX_UINT64, decode_address, decode_id

# The indexer's defaults.
_DEFAULT_LIMIT = 1000
_MAX_LIMIT = 10_000

ACCOUNT_FILTERS = frozenset(
    {
        "after-time",
        "asset-id",
        "before-time",
        "currency-greater-than",
        "currency-less-than",
        "limit",
        "max-round",
        "min-round",
        "next",
        "note-prefix",
        "rekey-to",
        "round",
        "sig-type",
        "tx-type",
        "txid",
    }
)
ASSET_FILTERS = ACCOUNT_FILTERS - {"asset-id"} | {"address", "address-role", "exclude-close-to"}
ALL_FILTERS = ACCOUNT_FILTERS | ASSET_FILTERS | {"application-id", "group-id"}

_ROLES = {
    "sender": Role.SENDER,
    "receiver": Role.RECEIVER | Role.CLOSE_TO,
    "freeze-target": Role.FREEZE_TARGET,
}
_TOKEN = struct.Struct("<QI")  # round, then offset within it


def encode_token(place: Place) -> str:
    return base64.urlsafe_b64encode(_TOKEN.pack(*place)).decode()


def _decode_token(text: str) -> Place | None:
    if not text:  # how some clients ask for the first page
        return None
    if not re.fullmatch(r"[A-Za-z0-9_-]{16}", text):
        raise ValueError("it is not a token from an earlier page")
    return Place(*_TOKEN.unpack(base64.urlsafe_b64decode(text)))


def parse_search(
    parameters: Parameters, *, address: bytes | None = None, asset_id: int | None = None
) -> Search:
    """An address or an asset that the path does not give may come in the query."""
    if parameters.query("application-id", str) is not None:
        raise ApiError(400, "localnet does not model applications (application-id)")
    address = address or parameters.query("address", decode_address)
    min_round, max_round = _rounds(parameters)
    return Search(
        limit=min(parameters.query("limit", uint64) or _DEFAULT_LIMIT, _MAX_LIMIT),
        resume_after=parameters.query("next", _decode_token),
        min_round=min_round,
        max_round=max_round,
        address=address,
        roles=_roles(parameters, address),
        raw_id=parameters.query("txid", decode_id),
        group_id=parameters.query("group-id", _group_id),
        type=parameters.query("tx-type", one_of(TRANSACTION_TYPES)),
        asset_id=parameters.query("asset-id", uint64) if asset_id is None else asset_id,
        signature_type=parameters.query("sig-type", one_of(("sig", "msig", "lsig"))),
        note_prefix=parameters.query("note-prefix", standard_base64) or b"",
        after_time=parameters.query("after-time", rfc3339),
        before_time=parameters.query("before-time", rfc3339),
        amount_above=parameters.query("currency-greater-than", uint64),
        amount_below=parameters.query("currency-less-than", uint64),
        only_rekeys=bool(parameters.query("rekey-to", boolean)),
    )


def _rounds(parameters: Parameters) -> tuple[int, int]:
    exact, low, high = (
        parameters.query(name, uint64) for name in ("round", "min-round", "max-round")
    )
    if exact is not None:
        if low is not None or high is not None:
            raise ApiError(400, "cannot specify round and min-round/max-round")
        return exact, exact
    if low is not None and high is not None and low > high:
        raise ApiError(400, "min-round must be less than max-round")
    return low or 0, MAX_UINT64 if high is None else high


def _roles(parameters: Parameters, address: bytes | None) -> Role:
    name = parameters.query("address-role", one_of(_ROLES))
    exclude_close_to = parameters.query("exclude-close-to", boolean)
    if address is None and (name or exclude_close_to):
        raise ApiError(400, "address-role and exclude-close-to need an address")
    roles = _ROLES[name] if name else Role.ANY
    return roles & ~Role.CLOSE_TO if exclude_close_to else roles


def _group_id(text: str) -> bytes:
    group_id = standard_base64(text)
    if len(group_id) != 32:
        raise ValueError(f"it has {len(group_id)} bytes, not 32")
    return group_id
