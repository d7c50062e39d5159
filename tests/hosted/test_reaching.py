"""Each usual way to reach a hosted node works, and each failure names its cause and no secret."""

import base64
import socket
import ssl
import time
import traceback
from urllib.parse import quote_plus

import pytest
from aiohttp import web

from algochat import BadInput, Network, NodeUnavailable
from algochat.chain.connection import connect
from algochat.chain.endpoint import Role
from algochat.chain.network import without_secrets
from algochat.chain.route import tls_context

KEY = "hunter2hunter2"
BASIC = "Basic " + base64.b64encode(f"m@e:{KEY}".encode()).decode()


def urls(base):
    return f"{base}/node,{base}/index"


async def reach(text):
    """Ask both services something that needs their credentials."""
    async with connect(Network.of(text)) as chain:
        await chain.indexer.round()
        await chain.indexer.first_round()


async def failure(text):
    with pytest.raises(NodeUnavailable) as caught:
        await reach(text)
    assert KEY not in "".join(traceback.format_exception(caught.value, limit=0))
    return caught.value


@pytest.mark.parametrize(
    ("text", "carries_key"),
    [
        ("{0}/node,{0}/index,header=X-API-Key: {1}", lambda r: r.headers["X-API-Key"] == KEY),
        (
            "{0}/node,{0}/index,header=Authorization: Bearer {1}",
            lambda r: (
                r.headers["Authorization"] == f"Bearer {KEY}"
                and "X-Algo-API-Token" not in r.headers
            ),
        ),
        (
            "{0}/node,{0}/index,header=Key:{1}/node,indexer-header=Key:{1}/index",
            lambda r: r.headers["Key"] == f"{KEY}/{r.path.split('/')[1]}",
        ),
        ("{0}/{1}/node/,{0}/{1}/index", lambda r: r.path.startswith(f"/{KEY}/")),
        ("{0}/node?key={1}%2B,{0}/index/?key={1}%2B", lambda r: r.query["key"] == f"{KEY}+"),
        ("{2}/node,{2}/index", lambda r: r.headers["Authorization"] == BASIC),
    ],
)
async def test_a_key_goes_where_the_provider_wants_it(gateway, text, carries_key):
    seen = []
    host = f"api.test:{await gateway(lambda request: seen.append(carries_key(request)))}"
    text = text.format(f"http://{host}", KEY, f"http://m%40e:{KEY}@{host}")
    await reach(text)
    assert set(seen) == {True}
    network = Network.of(text)
    assert Network.of(network.as_text()) == Network.of(network) == network
    assert KEY not in repr(network) + without_secrets(text)


@pytest.mark.parametrize(
    ("algod", "indexer", "is_shared"),
    [
        ("api.example.com", "idx.example.com", True),
        ("algod", "indexer", True),
        ("localhost:1", "127.0.0.1:2", True),
        ("localhost", "idx.example.com", False),
        ("api.example.com", "idx.example.org", False),
        ("10.0.0.1", "11.0.0.1", False),
        ("mainnet-api.4160.nodely.io", "MAINNET-IDX.4160.nodely.io", True),
        ("algo.example.co.uk", "algo-indexer.example.co.uk", True),
        ("example.com", "indexer.example.com", True),
        ("api.mine.co.uk", "idx.theirs.co.uk", False),
        ("mine.fly.dev", "theirs.fly.dev", False),
        ("ec2-1-2-3-4.compute.amazonaws.com", "ec2-5-6-7-8.compute.amazonaws.com", False),
        ("api.com", "idx.com", False),
        ("api.com.", "idx.com.", False),
        ("api.algo-node.co.uk", "idx.algo-index.co.uk", False),
        ("main-mine.fly.dev", "main.mine.fly.dev", False),
    ],
)
def test_algods_credentials_stay_within_its_domain(algod, indexer, is_shared):
    other = f"http://{indexer}"
    network = Network(f"http://{algod}", other, KEY, other, headers={"Key": KEY})
    shared = {"X-Indexer-API-Token": KEY, "Key": KEY}
    assert network.endpoint(Role.INDEXER).headers == (shared if is_shared else {})
    assert network.token_for("kmd") == (KEY if is_shared else "")


def test_an_indexer_can_be_given_nothing_of_algods():
    text = f"https://a,https://a,token={KEY},header=Key: {KEY},indexer-token=,indexer-header="
    assert Network.of(text).endpoint(Role.INDEXER).headers == {}


def test_a_key_for_https_is_not_passed_on_in_the_clear():
    network = Network("https://a.example.com", "http://a.example.com", KEY, headers={"Key": KEY})
    assert network.endpoint(Role.INDEXER).headers == {}


@pytest.mark.parametrize(("scheme", "shared"), [("https", KEY), ("http", "")])
def test_nor_is_the_key_in_algokits_variables(monkeypatch, scheme, shared):
    monkeypatch.setenv("ALGOD_SERVER", "https://node.test")
    monkeypatch.setenv("ALGOD_TOKEN", KEY)
    for service in "INDEXER", "KMD":
        monkeypatch.setenv(f"{service}_SERVER", f"{scheme}://node.test:8980")
    assert Network.of().token_for("indexer") == Network.of().token_for("kmd") == shared


@pytest.mark.parametrize("token", [None, "for-algod"])
def test_algods_token_does_not_hide_an_indexers_bearer_key(token):
    """Algorand's services read Bearer only if their own header is absent."""
    text = f"https://a.test:1,https://a.test:2,indexer-header=Authorization: Bearer {KEY}"
    headers = Network.of(text, token).endpoint(Role.INDEXER).headers
    assert headers == {"Authorization": f"Bearer {KEY}"}


@pytest.mark.parametrize(
    "text",
    [
        '"https://a/,https://b,token={0},header=X-Key: {0}"',
        "'https://a/', 'https://b', 'token={0}', 'header=X-Key: {0}'",
        'https://a/ , https://b , TOKEN="{0}", Header="X-Key: {0}",\r\n',
        "https://a/,https://b,token='{0}',header=X-Key: '{0}'",
    ],
)
def test_quotes_that_no_shell_removed_are_not_part_of_a_key(text):
    wanted = Network("https://a/", "https://b", KEY, headers={"X-Key": KEY})
    assert Network.of(text.format(KEY)) == wanted
    assert Network.of("https://a,https://b", f' "{KEY}"\n').token == KEY


@pytest.mark.parametrize("text", ["mainnet", "localnet", f"https://a,https://b,token={KEY}"])
def test_nor_are_they_part_of_a_networks_name(monkeypatch, text):
    monkeypatch.setenv("ALGOCHAT_LOCALNET_PORTS", "1,2,3")
    assert Network.of(f'"{text}"') == Network.of(text)
    assert without_secrets(f'"{text}"').strip('"') == without_secrets(text)


@pytest.mark.parametrize("option", ["tokn", "api-key", "kmd"])
def test_an_unknown_option_is_not_taken_for_a_bad_url(option):
    with pytest.raises(BadInput, match="token, indexer-token") as caught:
        Network.of(f"http://a,http://b,{option}={KEY}")
    assert KEY not in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        f"http://a,http://b,header={KEY}",
        f"http://a,http://b,header=X Key: {KEY}",
        f"http://a,http://b,header=Key: {KEY}\nOther: 1",
        f"http://{KEY}/x@a,http://b",
        f"http://a/#{KEY},http://b",
        f"http://a..b/{KEY},http://b",
    ],
)
def test_a_malformed_key_is_refused_without_an_echo(text):
    with pytest.raises(BadInput) as caught:
        Network.of(text)
    assert (caught.value.code, KEY in str(caught.value)) == ("bad_network", False)


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_proxy_gets_its_login_and_the_node_does_not(
    gateway, proxy, certified, monkeypatch, tmp_path, scheme
):
    (authority, tls), seen = certified("node.invalid"), set()
    port = await gateway(lambda r: seen.update(r.headers), tls if scheme == "https" else None)
    host, heads = await proxy(port)
    (tmp_path / "netrc").write_text("default login me password other")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv(f"{scheme.upper()}_PROXY", f"m%40e:{KEY}@{host}")
    monkeypatch.setenv("SSL_CERT_FILE", authority)
    await reach(urls(f"{scheme}://node.invalid"))
    assert all(f"Proxy-Authorization: {BASIC}".encode() in head for head in heads)
    assert "Authorization" not in seen
    if scheme == "https":
        assert "Proxy-Authorization" not in seen
        assert b"Token" not in b"".join(heads)


@pytest.mark.parametrize(
    ("host", "no_proxy"),
    [("127.0.0.1", ""), ("a.b.test", "x, .b.test"), ("a.b.test", "*.b.test"), ("a.test", "*")],
)
async def test_this_machine_and_no_proxy_go_direct(gateway, proxy, monkeypatch, host, no_proxy):
    address, heads = await proxy(None, refusal=403)
    monkeypatch.setenv("HTTP_PROXY", f"http://{address}")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    await reach(urls(f"http://{host}:{await gateway()}"))
    assert not heads


@pytest.mark.parametrize(
    ("scheme", "status"), [("https", 407), ("http", 407), ("https", 403), ("https", 502)]
)
async def test_a_proxy_that_refuses_is_named(proxy, monkeypatch, scheme, status):
    host, _ = await proxy(None, refusal=status)
    monkeypatch.setenv(f"{scheme}_proxy", f"http://me:{KEY}@{host}")
    error = await failure(urls(f"{scheme}://node.invalid/{KEY}"))
    assert error.code == "proxy_failed"
    assert host in error.message
    assert str(status) in error.message


@pytest.mark.parametrize(
    "url", ["http://{}@127.0.0.1:{}", "http://{}@proxy.invalid", "socks5://{}@a"]
)
async def test_a_proxy_that_is_not_there_is_named(monkeypatch, url):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HTTPS_PROXY", url.format(f"me:{KEY}", closed.getsockname()[1]))
        error = await failure(urls("https://node.invalid"))
    assert (error.code, "HTTPS_PROXY" in str(error)) == ("proxy_failed", True)


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
async def test_a_private_authority(gateway, certified, monkeypatch, variable):
    authority, tls = certified("node.test")
    text = urls(f"https://node.test:{await gateway(tls=tls)}")
    error = await failure(text)
    assert (error.code, "SSL_CERT_FILE" in error.fix) == ("bad_certificate", True)
    monkeypatch.setenv(variable, f"{authority}.missing")
    assert (await failure(text)).fix.startswith(variable)
    monkeypatch.setenv(variable, authority)
    await reach(text)


@pytest.mark.parametrize(
    ("host", "days", "word"),
    [("node.test", (-3, -1), "expired"), ("node.test", (1, 3), "yet"), ("b.test", (-1, 1), "host")],
)
async def test_each_fault_of_a_certificate(gateway, certified, monkeypatch, host, days, word):
    authority, tls = certified(host, days)
    monkeypatch.setenv("SSL_CERT_FILE", authority)
    error = await failure(urls(f"https://node.test:{await gateway(tls=tls)}"))
    assert (error.code, word in error.message) == ("bad_certificate", True)


async def test_a_wrong_name_or_scheme(gateway, certified):
    error = await failure(urls(f"https://node.invalid/{KEY}"))
    assert (error.code, "DNS" in error.message) == ("node_unreachable", True)
    error = await failure(urls(f"https://node.test:{await gateway()}"))
    assert (error.code, "http://" in error.fix) == ("wrong_url", True)
    error = await failure(urls(f"http://node.test:{await gateway(tls=certified('node.test')[1])}"))
    assert "https://" in error.fix


@pytest.mark.parametrize(
    ("status", "body", "code", "word"),
    [
        (401, f"bad key {KEY}", "bad_token", "X-Algo-API-Token"),
        (403, '{"message": "Forbidden"}', "bad_token", "header="),
        (403, "Daily free API quota exceeded", "rate_limited", "quota"),
        (429, "Monthly request limit reached", "rate_limited", "quota"),
        (402, "", "rate_limited", "quota"),
        (400, "Client sent an HTTP request to an HTTPS server.", "wrong_url", "https://"),
        (308, "", "wrong_url", "https://moved.test"),
        (200, "\n<!DOCTYPE html>", "bad_node", "web page"),
        (404, "", "node_error", "path"),
        (502, "<html>", "node_error", "gateway"),
        (500, f'{{"message": "no plan for {KEY}"}}', "node_error", "no plan"),
    ],
)
async def test_each_answer_of_a_gateway(gateway, status, body, code, word):
    moved = {"Location": f"https://moved.test/{KEY}"}
    port = await gateway(lambda _: web.Response(status=status, text=body, headers=moved))
    error = await failure(f"{urls(f'http://node.test:{port}')},token={KEY}")
    assert (error.code, word in str(error)) == (code, True)


async def test_a_key_that_was_never_given_is_not_said_to_be_refused(gateway):
    port = await gateway(lambda _: web.Response(status=401))
    assert "wants a token" in (await failure(urls(f"http://node.test:{port}"))).message


@pytest.mark.parametrize("quote", [str, quote_plus, lambda key: key.replace("/", r"\/")])
async def test_a_key_is_blanked_out_however_an_error_spells_it(gateway, quote):
    key = f"{KEY}/a+b="
    said = f'{{"message": "no plan for {quote(key)}"}}'
    port = await gateway(lambda _: web.Response(status=500, text=said))
    error = await failure(f"{urls(f'http://node.test:{port}')},header=Key: {key}")
    assert "no plan for ..." in error.message


async def test_a_proxys_password_may_be_any_text(gateway, proxy, monkeypatch):
    host, heads = await proxy(await gateway())
    monkeypatch.setenv("HTTP_PROXY", f"http://me:{quote_plus(f'€:{KEY}')}@{host}")
    await reach(urls("http://node.invalid"))
    assert base64.b64encode(f"me:€:{KEY}".encode()) in heads[0]


async def test_a_mistyped_address_is_named():
    error = await failure(urls(f"http://127.0.1/{KEY}"))
    assert (error.code, "address" in error.message) == ("wrong_url", True)


def test_a_new_connection_does_not_read_the_authorities_again():
    context, began = tls_context(), time.process_time()
    for _ in range(200):
        context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_hostname="node.test")
    assert time.process_time() - began < 0.5  # Reading them takes about 20 ms each time.


async def test_swapped_urls(network):
    for first, second in ("indexer", "algod"), ("algod", "algod"):
        pair = (getattr(network, f"{name}_url") for name in (first, second))
        assert (await failure(f"{','.join(pair)},token={network.token}")).code == "wrong_url"
