"""A provider's gateway, a proxy and certificates, all on this machine under made-up host names."""

import asyncio
import datetime
import os
import socket
import ssl
from contextlib import AsyncExitStack, suppress

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from algochat.chain import http


@pytest.fixture(autouse=True)
def closed_world(monkeypatch):
    """Names under .test lead to this machine and no others resolve. No proxy is set."""
    look_up = socket.getaddrinfo

    def look_up_here(host, *arguments, **options):
        if host not in ("127.0.0.1", "localhost") and not host.endswith(".test"):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return look_up("127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up_here)
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_CA_BUNDLE")) or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)
    monkeypatch.setattr(http, "BACKOFF_SECONDS", (0.001,) * 3)


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def serve(stack):
    """Serves a handler, over TLS if given a context, and returns its port."""

    async def serve(handler, tls=None):
        server = RawTestServer(handler)
        await server.start_server(ssl=tls)
        stack.push_async_callback(server.close)
        return server.port

    return serve


@pytest.fixture
def gateway(serve, network, stack):
    """Serves the network with `/node` or `/index` in the path. `admit` may answer in its place."""

    async def gateway(admit=lambda request: None, tls=None):
        client = await stack.enter_async_context(http.new_session())

        async def forward(request):
            if (refusal := admit(request)) is not None:
                return refusal
            which = "/node" if "/node/" in request.path else "/index"
            target = network.algod_url if which == "/node" else network.indexer_url
            async with client.request(
                request.method,
                target + request.path.partition(which)[2],
                params={name: value for name, value in request.query.items() if name != "key"},
                data=await request.read() or None,
                headers={"Authorization": f"Bearer {network.token}"},
            ) as answer:
                return web.Response(status=answer.status, body=await answer.read())

        return await serve(forward, tls)

    return gateway


@pytest.fixture
def proxy(stack):
    """Starts a proxy that leads to one port. Returns its host, and a list of the heads it got."""

    async def pump(reader, writer):
        with suppress(OSError):
            while chunk := await reader.read(1 << 16):
                writer.write(chunk)
        writer.close()

    async def proxy(port, refusal=None):
        heads = []

        async def connect(reader, writer):
            heads.append(head := await reader.readuntil(b"\r\n\r\n"))
            if refusal:
                writer.write(b"HTTP/1.1 %d No\r\nContent-Length: 0\r\n\r\n" % refusal)
                writer.close()
                return
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            if head.startswith(b"CONNECT"):
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                far_writer.write(head)
            await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))

        server = await asyncio.start_server(connect, "127.0.0.1", 0)
        stack.callback(server.close)
        return f"127.0.0.1:{server.sockets[0].getsockname()[1]}", heads

    return proxy


@pytest.fixture
def certified(tmp_path):
    """Makes a private authority. Returns its file, and a server's context that it has signed."""

    def sign(name, key, signer, days, *extensions):
        now = datetime.datetime.now(datetime.UTC)
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={n}") for n in ("office", name))
        start, end = (now + datetime.timedelta(day) for day in days)
        builder = x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), start, end
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=False)
        return builder.sign(signer, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    def certified(host, days=(-1, 1)):
        root, leaf = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        authority, own = tmp_path / "authority.pem", tmp_path / "node.pem"
        authority.write_bytes(sign("office", root, root, (-9, 9), x509.BasicConstraints(True, 0)))
        names = x509.SubjectAlternativeName([x509.DNSName(host)])
        usage = x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.SERVER_AUTH])
        key = leaf.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        own.write_bytes(key + sign(host, leaf, root, days, names, usage))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(own)
        return str(authority), context

    return certified
