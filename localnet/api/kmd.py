"""kmd's wallets, as far as AlgoKit's tools use them: for the dispenser, and for named accounts."""

import secrets
from typing import TypedDict

from aiohttp import web
from aiohttp.typedefs import Handler
from nacl.signing import SigningKey

from localnet.api.server import ApiError, guarded_application, json_response, read_json
from localnet.archive import Archive
from localnet.dispenser import Dispenser
from localnet.ledger.encoding import Fields, decode_address, digest, encode_address, encode_base64

_DEFAULT_WALLET = "unencrypted-default-wallet"  # AlgoKit's; its password is empty
_HANDLE_SECONDS = 60  # reported as kmd does, but ours expire only when there are too many
_MAX_NAME_BYTES = 64
# Our choices.
_MAX_HANDLES = 1024
_MAX_WALLETS = 1000
_MAX_KEYS = 1000


class _Wallet(TypedDict):
    """A wallet as the archive stores it."""

    id: str
    name: str
    password: bytes  # hashed, but the keys beside it are not sealed: they hold play money
    seeds: dict[str, bytes]  # by address


def application(archive: Archive, dispenser: Dispenser, token: str) -> web.Application:
    api = _Kmd(archive, dispenser)
    routes = [
        web.get("/versions", api.versions),
        web.get("/v1/wallets", api.wallets),
        web.post("/v1/wallet", api.create_wallet),
        web.post("/v1/wallet/init", api.open_wallet),
        web.post("/v1/wallet/info", api.describe_handle),
        web.post("/v1/wallet/renew", api.describe_handle),
        web.post("/v1/wallet/release", api.release_wallet),
        web.post("/v1/key", api.generate_key),
        web.post("/v1/key/list", api.list_keys),
        web.post("/v1/key/export", api.export_key),
    ]
    app = guarded_application(
        routes,
        token=token,
        token_header="X-KMD-API-Token",
        accept_bearer=False,
        bad_token="invalid API token",
        public_paths={"/versions"},
        error_body=lambda message: {"error": True, "message": message},
    )
    app.middlewares.insert(0, _plain_not_found)
    return app


@web.middleware
async def _plain_not_found(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Unlike algod and the indexer, kmd answers an unknown path or method without JSON."""
    if not request.match_info.http_exception:
        return await handler(request)
    if request.path.startswith("/v1/"):
        return web.Response(status=404, text="404 page not found\n")
    return web.Response(status=405)


class _Kmd:
    """The handlers of kmd's routes."""

    def __init__(self, archive: Archive, dispenser: Dispenser) -> None:
        self._archive = archive
        self._handles: dict[str, _Wallet] = {}
        ids: list[str] = archive.read_fact("wallets") or []
        self._wallets: list[_Wallet] = [archive.read_fact(f"wallet {id_}") for id_ in ids]
        if not ids:
            self._add_wallet(_DEFAULT_WALLET, _password({}), dispenser.key)

    async def versions(self, request: web.Request) -> web.Response:
        return json_response({"versions": ["v1"]})

    async def wallets(self, request: web.Request) -> web.Response:
        return json_response({"wallets": list(map(_describe, self._wallets))})

    async def create_wallet(self, request: web.Request) -> web.Response:
        body = await read_json(request)
        if body.get("wallet_driver_name") != "sqlite":
            raise ApiError(400, "unknown wallet driver")
        name = body.get("wallet_name", "")
        if not (isinstance(name, str) and name.isprintable()):
            raise ApiError(400, "a wallet name must be printable text")
        if len(name.encode()) > _MAX_NAME_BYTES:
            raise ApiError(400, f"wallet name too long, must be <= {_MAX_NAME_BYTES} bytes")
        if body.get("master_derivation_key"):
            raise ApiError(400, "localnet does not model master derivation keys")
        if any(wallet["name"] == name for wallet in self._wallets):
            raise ApiError(400, "wallet with same name already exists")
        if len(self._wallets) == _MAX_WALLETS:
            raise ApiError(400, f"localnet keeps at most {_MAX_WALLETS} wallets")
        return json_response({"wallet": _describe(self._add_wallet(name, _password(body)))})

    async def open_wallet(self, request: web.Request) -> web.Response:
        body = await read_json(request)
        wallet = next((one for one in self._wallets if one["id"] == body.get("wallet_id")), None)
        if wallet is None:
            raise ApiError(400, "wallet not found")
        _check_password(wallet, body, status=401)
        self._handles[handle := f"{secrets.token_hex(8)}.{secrets.token_hex(32)}"] = wallet
        if len(self._handles) > _MAX_HANDLES:
            del self._handles[next(iter(self._handles))]
        return json_response({"wallet_handle_token": handle})

    async def describe_handle(self, request: web.Request) -> web.Response:
        wallet = self._handles[self._handle(await read_json(request))]
        described = {"expires_seconds": _HANDLE_SECONDS, "wallet": _describe(wallet)}
        return json_response({"wallet_handle": described})

    async def release_wallet(self, request: web.Request) -> web.Response:
        del self._handles[self._handle(await read_json(request))]
        return json_response({})

    async def generate_key(self, request: web.Request) -> web.Response:
        wallet = self._handles[self._handle(body := await read_json(request))]
        if body.get("display_mnemonic"):
            raise ApiError(500, "sqlite wallet driver cannot display mnemonics")
        if len(wallet["seeds"]) == _MAX_KEYS:
            raise ApiError(400, f"localnet keeps at most {_MAX_KEYS} keys in a wallet")
        key = SigningKey.generate()
        wallet["seeds"][_address(key)] = bytes(key)
        self._archive.write_fact(f"wallet {wallet['id']}", wallet)
        return json_response({"address": _address(key)})

    async def list_keys(self, request: web.Request) -> web.Response:
        wallet = self._handles[self._handle(await read_json(request))]
        return json_response({"addresses": list(wallet["seeds"])} if wallet["seeds"] else {})

    async def export_key(self, request: web.Request) -> web.Response:
        body = await read_json(request)
        wallet = self._handles[self._handle(body)]
        try:
            decode_address(address := str(body.get("address")))
        except ValueError:
            raise ApiError(400, "could not decode address") from None
        _check_password(wallet, body, status=400)
        if not (seed := wallet["seeds"].get(address)):
            raise ApiError(400, "key does not exist in this wallet")
        private_key = seed + bytes(SigningKey(seed).verify_key)
        return json_response({"private_key": encode_base64(private_key)})

    def _add_wallet(self, name: str, password: bytes, *keys: SigningKey) -> _Wallet:
        seeds = {_address(key): bytes(key) for key in keys}
        id_ = secrets.token_hex(16)
        wallet = _Wallet(id=id_, name=name or id_, password=password, seeds=seeds)
        self._wallets.append(wallet)
        self._archive.write_fact(f"wallet {wallet['id']}", wallet)
        self._archive.write_fact("wallets", [one["id"] for one in self._wallets])
        return wallet

    def _handle(self, body: dict[str, object]) -> str:
        handle = body.get("wallet_handle_token")
        if not isinstance(handle, str) or handle.count(".") != 1:
            raise ApiError(401, "wrong number of token parts")
        if handle not in self._handles:
            raise ApiError(401, "handle does not exist")
        return handle


def _describe(wallet: _Wallet) -> Fields:
    return {
        "driver_name": "sqlite",
        "driver_version": 1,
        "id": wallet["id"],
        "mnemonic_ux": False,
        "name": wallet["name"],
        "supported_txs": ["pay", "keyreg"],
    }


def _address(key: SigningKey) -> str:
    return encode_address(bytes(key.verify_key))


def _password(body: dict[str, object]) -> bytes:
    return digest(ascii(body.get("wallet_password", "")).encode())


def _check_password(wallet: _Wallet, body: dict[str, object], *, status: int) -> None:
    if _password(body) != wallet["password"]:
        raise ApiError(status, "error decrypting. wrong password?")
