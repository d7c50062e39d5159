"""What the console refuses, and what it leaves alone, over plain HTTP."""

import asyncio
import time

import pytest
from aiohttp import web
from playwright.async_api import expect

from algochat import Agent, BadInput, Identity
from algochat.console import Console, guard, locks, residents, screens
from algochat.store.keystore import Entry, Keystore
from tests.console.support import PASSPHRASE, Client, ask_to_push, code, member, offer_push, unlock


@pytest.fixture
async def waiting(ada, resident, start):
    """A job of another home's that waits for ada at her worker, and its review."""
    worker, lead = await resident("worker"), await start("lead")
    worker.trust_root(ada.address)
    worker.add_task("push", None, lambda: "pushed", scope="push")
    async with ada.offline():
        grant = ada.grant(lead.address, ["push"], approvers=[ada.address])
    job = await lead.start(worker.address, "push", grant=grant)
    async for update in job.updates(timeout=30):
        if update.state == "approval":
            return job, (await worker.reviews())[0], grant
    raise AssertionError


async def test_a_link_works_once_and_all_else_needs_its_token(serve, connect):
    console = await serve()
    used = console.link.partition("=")[2]
    client = await connect(console)
    outsider = Client(client.session, console)
    for given in (used, "", "é", "\ud800"):
        assert code((await outsider.post("/enter", {"code": given}))[1]) == "link_needed"
    for path in ("/state", "/unlock", "/lock", "/api/review_list", "/api/nothing"):
        for header in ({}, {"Authorization": "Bearer "}, {"Authorization": f"Bearer {used}"}):
            assert (await outsider.post(path, headers=header))[0] == 401
    assert (await client.call("review_list"))["count"] == 0
    assert not client.session.cookie_jar


async def test_only_its_own_host_and_origin_are_served(serve, connect):
    tunnel = "box.example.ts.net"
    client = await connect(await serve(origin=f"HTTPS://{tunnel}:443/"))
    for status, headers in [
        (200, {"Origin": client.console.url}),
        (200, {"Host": "localhost:9", "Origin": "http://localhost:9"}),
        (200, {"Host": tunnel, "Origin": f"https://{tunnel}"}),
        (200, {"Origin": f"https://{tunnel}"}),
        (403, {"Host": tunnel, "Origin": f"http://{tunnel}"}),
        (403, {"Host": "other.example"}),
        (403, {"Host": "localhost.other.example"}),
        (403, {"Origin": "http://127.0.0.1:9"}),
        (403, {"Origin": "null"}),
    ]:
        assert (await client.post("/state", headers=headers))[0] == status, headers
    assert code((await client.post("/enter", headers={"Origin": "null"}))[1]) == "wrong_origin"
    links = await anext(client.console.links())
    assert links[1].startswith(f"https://{tunnel}/#link=")


@pytest.mark.parametrize(
    "origin",
    [
        "http://box.example",
        "box.example",
        "https://a.example/x",
        "https://u@a.example",
        "https://[",
    ],
)
def test_a_bad_or_unencrypted_origin_is_refused(origin):
    with pytest.raises(BadInput, match=r"origin|unencrypted"):
        Console(origin=origin)


async def test_bad_requests_get_an_error_and_every_answer_has_the_policy(serve, connect):
    client = await connect(await serve())
    json = client.headers | {"Content-Type": "application/json"}
    for status, method, path, headers, body in [
        (200, "GET", "/", {}, None),
        (200, "GET", "/static/app.js", {}, None),
        (404, "GET", "/static/..%2fserver.py", {}, None),
        (404, "GET", "/api/review_list", json, None),
        (404, "OPTIONS", "/api/review_list", {}, None),
        (400, "POST", "/state", client.headers, "{}"),
        (400, "POST", "/state", json, "[]"),
        (400, "POST", "/state", json, "[" * 100_000),
        (400, "POST", "/state", json, b"\xff"),
        (400, "POST", "/unlock", json, '{"name": "../x", "passphrase": "y"}'),
        (400, "POST", "/api/grant_revoke", json, '{"file": "grant.txt"}'),
        (413, "POST", "/state", json, " " * guard.MAX_BODY_BYTES + "{}"),
    ]:
        url = client.console.url + path
        async with client.session.request(method, url, headers=headers, data=body) as response:
            assert response.status == status, (path, await response.text())
            assert guard.HEADERS.items() <= dict(response.headers).items()
            assert status == 200 or (await response.json())["error"]["fix"]


async def test_no_route_moves_an_account_or_names_a_file(serve, connect):
    client = await connect(await serve())
    for name in ("identity_export", "identity_recover", "identity_retire", "sweep", "backup"):
        assert code(await client.call(name)) == "no_route"
    for name, route in screens.routes().items():
        assert '"path"' not in str(route.signature.input_schema()).replace("'", '"'), name
        assert not route.signature.is_stream


async def test_a_key_is_open_only_to_the_page_that_unlocked_it(waiting, serve, connect):
    job, review, grant = waiting
    console = await serve()
    person, other = await connect(console), await connect(console)
    before = await member(other, "ada")
    await person.unlock()
    assert (await member(person, "ada"))["state"] == "open"
    assert await member(other, "ada") == before

    same_token = Client(person.session, console)
    same_token.headers = person.headers | {"X-Unlocked": "guess"}
    answer = {"review": review.id, "by": "ada", "approve": True}
    for client in (other, same_token):
        await client.post("/lock")
        for refused in (
            await client.call("review_answer", "worker", **answer),
            await client.call("grant_issue", "ada", holder="worker", scopes=["push"]),
            await client.call("grant_revoke", "worker", grant=str(grant), by="ada"),
            await client.call("audit_ask", "ada"),
        ):
            assert code(refused) == "locked"
    assert code(await other.call("review_answer", **answer | {"by": "worker"})) == "not_approver"
    short = answer | {"review": review.id[:16]}
    assert code(await person.call("review_answer", **short)) == "no_review"

    assert (await person.call("review_answer", **answer))["approved"]
    assert await job.result(timeout=30) == "pushed"
    assert (await person.call("review_list"))["count"] == 0  # though ada's own copy is still open
    await person.post("/lock")
    assert code(await person.call("audit_ask", "ada")) == "locked"


async def test_no_route_gives_another_client_what_a_person_has_unlocked(
    ada, resident, start, serve, visit, connect
):
    lead, friend, worker = await resident("lead"), await start("friend"), await start("worker")
    offer_push(worker, ada)
    async with ada:
        ada.trust(friend.address, "confidant")
    await friend.send(ada.address, "for her eyes")
    await ask_to_push(ada, friend, worker, message="for her eyes")
    console = await serve()
    page = await visit(console)
    await unlock(page)
    await expect(page.locator("article")).to_contain_text("for her eyes")

    other = await connect(console)
    other.headers["Authorization"] = f"Bearer {await page.evaluate('localStorage.token')}"
    answers = [await other.post("/state")]
    for name, route in screens.routes().items():
        for acting_as in ("ada", "ADA", ada.address, "lead", None):
            answers.append(await other.call(name, acting_as))
            if route.acts and acting_as != "lead":
                assert code(answers[-1]), name
            assert code(answers[-1]) != "internal_error", name
    assert "for her eyes" not in str(answers)
    assert "confidant" not in str(answers)
    assert (await other.call("review_list", lead.name))["count"] == 0
    assert (await other.call("work_tree", "ada"))["links"] == []


async def test_a_request_that_ends_after_the_lock_is_refused(ada, serve, connect):
    client = await connect(await serve())
    await client.unlock()

    async def body():
        yield b'{"holder": "ada", '
        await client.post("/lock")
        yield b'"scopes": ["x"]}'

    url = f"{client.console.url}/api/grant_issue?as=ada"
    headers = client.headers | {"Content-Type": "application/json"}
    async with client.session.post(url, data=body(), headers=headers) as response:
        assert code(await response.json()) == "locked"


async def test_a_key_locks_itself_and_its_agent_stops(ada, serve, connect, monkeypatch):
    client = await connect(await serve())
    tasks = len(asyncio.all_tasks())
    await client.unlock()
    assert len(asyncio.all_tasks()) > tasks + 5
    later = time.time() + locks.OPEN_SECONDS
    monkeypatch.setattr(time, "time", lambda: later)
    assert code(await client.call("grant_issue", "ada", holder="ada", scopes=["x"])) == "locked"
    async with asyncio.timeout(10):
        while len(asyncio.all_tasks()) > tasks + 2:  # noqa: ASYNC110
            await asyncio.sleep(0.1)


async def test_wrong_passphrases_are_rationed_even_all_at_once(ada, serve, connect):
    client = await connect(await serve())
    tries = (client.post("/unlock", {"name": "ada", "passphrase": str(n)}) for n in range(10))
    codes = [code(answer) for _, answer in await asyncio.gather(*tries)]
    assert codes.count("wrong_passphrase") == locks.FREE_TRIES
    assert codes.count("too_many_tries") == 10 - locks.FREE_TRIES
    status, answer = await client.post("/unlock", {"name": "ada", "passphrase": PASSPHRASE})
    assert (status, code(answer)) == (429, "too_many_tries")


async def test_the_environment_opens_agents_and_never_a_person(home, serve, connect, monkeypatch):
    monkeypatch.setenv("ALGOCHAT_PASSPHRASE", PASSPHRASE)
    for name, passphrase, role in [
        ("bot", PASSPHRASE, "agent"),
        ("other", "another", "agent"),
        ("unattended", PASSPHRASE, "person"),
    ]:
        Keystore(home).write(name, Entry.seal(Identity.generate(), passphrase, role))
    client = await connect(await serve())
    _, state = await client.post("/state")
    states = {agent["name"]: agent["state"] for agent in state["agents"]}
    assert states == {"bot": "open", "other": "locked", "unattended": "locked"}
    issuing = {"holder": "bot", "scopes": ["x"]}
    assert code(await client.call("grant_issue", "unattended", **issuing)) == "locked"
    await client.unlock("other", "another")
    assert "grant" in await client.call("grant_issue", "other", **issuing)


@pytest.mark.quiet_chain
async def test_it_spends_nothing_and_takes_nothing(ada, alice, home, network, serve, connect):
    shop = Agent("shop", network=network, home=home)
    shop.add_task("count", None, lambda: 3, public=True, price="0.1 ALGO")
    shop.trust(alice.address)
    async with shop:
        pass
    Keystore(home).add("unfunded", Identity.generate(), None)
    await alice.send(shop.address, "hello")
    job = await alice.start(shop.address, "count", max_price="1 ALGO", start_within=2)
    await asyncio.sleep(2)  # Any running agent of the home would now refund it.
    before = (await alice.send(shop.address, "again")).round

    client = await connect(await serve())
    await client.unlock()
    [shown] = (await client.call("work_tree"))["jobs"]
    await asyncio.sleep(1.5)
    assert (shown["job"]["state"], (await job.refresh()).state) == ("sent", "sent")
    assert (await alice.send(shop.address, "last")).round == before + 1
    async with shop:
        assert (await shop.receive(5)).text == "hello"


async def test_it_shows_what_is_stored_until_the_node_is_back(
    waiting, relay, serve, connect, monkeypatch
):
    async def down(request, forward):
        return web.Response(text="Not a node")

    monkeypatch.setattr(residents, "RETRY_SECONDS", 0.1)
    job, review, grant = waiting
    relay.algod = down
    client = await connect(await serve(network=relay))
    assert (await member(client, "worker", "stale"))["trouble"]["fix"]
    assert (await client.call("review_list"))["count"] == 1
    assert (await client.call("work_tree"))["links"][0]["step"]["id"] == grant.id
    assert (await client.post("/api/job_cancel?as=worker", {"job": job.id}))[0] == 503

    relay.algod = None
    await member(client, "worker", "open")
    await client.unlock()
    await client.call("review_answer", review=review.id, by="ada", approve=True)
    assert await job.result(timeout=30) == "pushed"

    relay.algod = relay.indexer = down  # and now while it follows the chain
    await member(client, "worker", "stale")
    assert (await client.call("work_tree"))["links"]
    relay.algod = relay.indexer = None
    await member(client, "worker", "open")
