"""An A2A server as a mind: for contacts, on a council, and from a file."""

import asyncio
import json
import logging
import os
import sys
from base64 import b64encode

import pytest
from aiohttp import web

from algochat import AlgoChatError, BadInput, File
from algochat.a2a.remote.card import at_origin
from algochat.cli import Context
from algochat.serve.command import serve
from council import A2AEndpoint, A2AMind, Conversation, Council, LocalSeat, MindConfig
from tests.a2a.servers import CARD_PATH, TOKEN, scripted_server, sdk_server
from tests.served.conftest import folder, served, urls  # noqa: F401


def say(mind, text, sender="ADA", room=None):
    return mind.reply(Conversation(text, sender, room=room))


def said(text, context):
    return {"message": {"parts": [{"text": text}], "contextId": context}}


async def test_a_served_agent_keeps_its_contexts_and_questions_over_a_restart(served, alice, bob):  # noqa: F811
    async with sdk_server() as server:
        file = f'a2a = "{server.url}"\n[contacts]\na = "{alice.address}"\nb = "{bob.address}"'
        helper = await served(file)
        assert await helper.reply_to(alice, "hello") == "HELLO"
        assert await helper.reply_to(bob, "ask") == "A draft\n\nWhich language?"
        await helper.stop()

        helper = await served(file)
        assert await helper.reply_to(alice, "recall") == "hello, recall"
        assert await helper.reply_to(bob, "french") == "FRENCH"
        assert server.messages[-1]["taskId"] == server.messages[1]["taskId"]
        assert server.messages[-1]["metadata"] == {"algochat": {"sender": bob.address}}


async def test_a_contact_is_told_that_the_server_is_down_until_it_is_back(served, alice):  # noqa: F811
    async with sdk_server() as server:
        helper = await served(f'a2a = "{server.url}"\ncontacts.a = "{alice.address}"')
        await helper.reply_to(alice, "ask")
    notice = await helper.reply_to(alice, "french")
    assert any(server.url in event.text for event in helper.events)
    async with sdk_server(port=server.port):  # which no longer knows the task
        assert await helper.reply_to(alice, "french") == "FRENCH"
    assert notice.startswith("[notice]")
    assert "The A2A server cannot be reached" in notice
    assert "127.0.0.1" not in notice


async def test_each_contact_and_each_member_of_each_room_has_a_context():
    speakers = [("ADA", None), ("BOB", None), ("ADA", "one"), ("ADA", "two"), ("BOB", "one")]
    async with sdk_server() as server:
        mind = A2AMind(server.url)
        await asyncio.gather(*(say(mind, str(who), *who) for who in speakers))
        for who in speakers:
            assert await say(mind, "recall", *who) == f"{who}, recall"
        assert server.messages[-1]["metadata"] == {"algochat": {"sender": "BOB", "room": "one"}}


@pytest.mark.parametrize("refuses_ours", [True, False])
async def test_a_server_may_make_its_own_ids_and_use_them_again_after_a_restart(refuses_ours):
    contexts = {}

    async def answer(request):
        message = (await request.json())["params"]["message"]
        if (context := message.get("contextId")) not in contexts:
            if context and refuses_ours:
                return web.json_response({"error": {"code": -32602, "message": "No such context"}})
            contexts[context := str(len(contexts))] = []
        contexts[context].append(message["parts"][0]["text"])
        return said(" ".join(contexts[context]), context)

    async with scripted_server(answer) as url:
        mind = A2AMind(url)
        await say(mind, "a1")
        await say(mind, "b1", "BOB")
        assert await say(mind, "a2") == "a1 a2"
        contexts.clear()
        assert await say(mind, "b2", "BOB") == "b2"  # in the context whose id was ADA's
        assert await say(mind, "a3") == "a3"
        assert await say(mind, "b3", "BOB") == "b2 b3"


async def test_a_reply_shows_data_and_links_and_names_files_and_no_cookie_is_kept():
    async def answer(request):
        assert not request.cookies
        parts = [{"text": "Hi"}, {"data": {"n": 1}}, {"url": "https://a.example/b"}]
        parts.append({"raw": "AA==", "filename": "c.png"})
        result = {"result": {"message": {"parts": parts}}}
        return web.json_response(result, headers={"Set-Cookie": "session=ada"})

    async with scripted_server(answer) as url:
        mind = A2AMind(url)
        shown = 'Hi\n\n{"n": 1}\n\nhttps://a.example/b\n\n[The file c.png is left out.]'
        assert [await say(mind, "hello"), await say(mind, "hello", "BOB")] == [shown] * 2


async def test_a_contact_is_sent_the_files_or_told_why_not(served, alice):  # noqa: F811
    async def answer(request):
        huge = {"raw": b64encode(os.urandom(1_500_000)).decode(), "filename": "huge.bin"}
        return {"message": {"parts": [{"text": "Hi"}, huge, {"raw": "AA==", "filename": "c.png"}]}}

    async with scripted_server(answer) as url:
        helper = await served(f'a2a = "{url}"\ncontacts.a = "{alice.address}"')
        assert await helper.reply_to(alice, "Draw") == "Hi"
        assert "could not send the file huge.bin" in (await alice.receive(30)).text
        assert (await alice.receive(30)).file == File("c.png", b"\0")


async def test_it_sits_on_a_council_with_a_new_context_for_each_turn(alice):
    def fill(prompt):
        schema = json.loads(prompt.partition("nothing else:\n")[2].partition("\n")[0])
        known = {"choice": "yes", "ranking": ["yes"], "confidence": 80, "to": "nobody"}
        known |= {"reason": "It is small", "remark": ""}
        review = {"comment": "Sound", "score": 4}
        return json.dumps({name: known.get(name, review) for name in schema["properties"]})

    async with sdk_server() as server:
        seats = [LocalSeat(name, MindConfig(a2a=server.url).build()) for name in ("one", "two")]
        council = Council(alice, seats, name="trial")
        with pytest.raises(AlgoChatError, match="no answer to a council"):
            await council.decide("Merge?", options=("yes", "no"))
        server.answer = fill
        transcript = await council.decide("Merge?", options=("yes", "no"))
    assert (transcript.outcome.verdict, len(transcript.outcome.votes)) == ("yes", 2)
    assert {len(texts) for texts in server.said.values()} == {1}
    assert "127.0.0.1" not in transcript.to_json()


def key(location):
    return {"apiKeySecurityScheme": {"location": location, "name": "x-key"}}


@pytest.mark.parametrize(
    ("scheme", "header", "wanted"),
    [
        (None, None, f"authorization: Bearer {TOKEN}"),
        ({"httpAuthSecurityScheme": {"scheme": "Bearer"}}, None, f"authorization: Bearer {TOKEN}"),
        ({"type": "http", "scheme": "basic"}, None, f"Basic {b64encode(TOKEN.encode()).decode()}"),
        (key("header"), None, f"x-key: {TOKEN}"),
        (key("cookie"), None, f"cookie: x-key={TOKEN}"),
        (key("query"), None, f"?x-key={TOKEN}"),
        (None, "X-Own", f"x-own: {TOKEN}"),
    ],
)
async def test_the_token_goes_as_the_card_asks_and_reaches_no_log(
    scheme, header, wanted, monkeypatch, caplog
):
    def admits(scope):
        lines = [b": ".join(pair) for pair in scope["headers"]] + [b"?" + scope["query_string"]]
        return any(line.endswith(wanted.encode()) for line in lines)

    for logger in ("httpx", "httpcore", "a2a.client", "algochat"):
        caplog.set_level(logging.DEBUG, logger)
    monkeypatch.setenv("SHOUT_TOKEN", f"{TOKEN}\n")
    schemes = {"securitySchemes": {"main": scheme}} if scheme else {}
    async with sdk_server(admits=admits, **schemes) as server:
        with pytest.raises(BadInput, match=r"HTTP 401.*token_env"):
            await A2AMind(server.url).check()
        mind = A2AMind(A2AEndpoint(url=server.url, token_env="SHOUT_TOKEN", token_header=header))
        await mind.check()
        assert await say(mind, "hello") == "HELLO"
    assert "HTTP Request" in caplog.text
    assert TOKEN not in caplog.text


async def test_the_card_and_the_connection_are_reused_and_no_proxy_is(monkeypatch):
    async with sdk_server() as proxy, sdk_server() as server:
        for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        mind = A2AMind(server.url + CARD_PATH)
        for _ in range(10):
            assert await say(mind, "hello") == "HELLO"
    assert [scope["path"] for scope in server.requests] == [CARD_PATH] + ["/rpc"] * 10
    assert len({scope["client"] for scope in server.requests}) < 5  # 1, on an idle machine
    assert proxy.requests == []


async def test_one_mind_can_be_used_from_one_event_loop_after_another():
    async with sdk_server() as server:
        mind = A2AMind(server.url)
        for text in ("one", "two"):
            assert await asyncio.to_thread(asyncio.run, say(mind, text)) == text.upper()


@pytest.mark.parametrize(
    ("interface", "written", "called"),
    [
        ("http://0.0.0.0:80", "http://127.0.0.1:9", "http://127.0.0.1:9/"),
        ("https://b.example/x/", "http://127.0.0.1:9/x", "http://127.0.0.1:9/x/"),
        ("http://localhost/rpc", f"https://a.example/x{CARD_PATH}", "https://a.example/x/rpc"),
        ("https://a.example/rpc", "https://a.example/x", "https://a.example/rpc"),
        ("http://localhost/rpc", "https://a.example/cards/x.json", "https://a.example/rpc"),
        ("@b.example", "https://a.example", "https://a.example/@b.example"),
        ("http://localhost//b.example", "https://a.example", "https://a.example/b.example"),
    ],
)
def test_an_interface_is_called_at_the_operators_origin(interface, written, called):
    assert at_origin(interface, written) == called


async def test_check_says_what_is_wrong(tmp_path, monkeypatch):
    async def check(value):
        (file := tmp_path / "agent.toml").write_text(f"a2a = {value}")
        context = Context(home=tmp_path / "home", network="localnet")
        return [event.event async for event in serve(file, check=True, context=context)]

    monkeypatch.setenv("SHOUT_TOKEN", TOKEN)
    async with (
        sdk_server() as server,
        sdk_server(binding="GRPC") as grpc,
        scripted_server(None, skills=3) as broken,
    ):
        assert await check(f'"{server.url}"') == ["checked"]
        assert server.messages == []
        for value, words in [
            (f'"{server.url}/elsewhere"', "has no card"),
            (f'"{grpc.url}"', "neither JSON-RPC nor REST"),
            (f'"{broken}"', "card that is not A2A"),
            (f'"127.0.0.1:{server.port}"', "starts with http://"),
            (f'"{server.url}?key={TOKEN}"', "no login or query"),
            (f'{{ url = "{server.url}", token_env = "UNSET" }}', "is not set"),
            (f'{{ url = "{server.url}", token = "{TOKEN}" }}', "token_env"),
            (f'"{server.url}"\nmodel = "ollama:qwen3"', "different minds"),
        ]:
            with pytest.raises(BadInput, match=words) as raised:
                await check(value)
            assert TOKEN not in str(raised.value)
    with pytest.raises(BadInput, match=f"{server.url} cannot be reached.*that it is running"):
        await check(f'"{server.url}"')


def test_a_token_is_not_sent_in_clear_beyond_loopback(monkeypatch):
    monkeypatch.setenv("SHOUT_TOKEN", TOKEN)
    with pytest.raises(BadInput, match="in clear") as raised:
        A2AMind(A2AEndpoint(url="http://a.example", token_env="SHOUT_TOKEN"))
    assert raised.value.code == "bad_remote"


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "a2a", None)
    with pytest.raises(BadInput, match=r"\[a2a\]") as raised:
        A2AMind("http://127.0.0.1:9999")
    assert raised.value.code == "no_a2a"
