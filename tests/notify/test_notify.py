"""A receiver tells an agent, or a webhook whose requests Standard Webhooks' own library checks."""

import asyncio
import base64
import signal

import pytest
import standardwebhooks
from aiohttp import web
from aiohttp.test_utils import TestServer

from algochat import BadInput, Identity, Rule, StoreUnavailable
from algochat.notify import Notifier, Notify, notifier, webhook
from algochat.notify.review_notice import ReviewNotice
from tests.cli.shell import Piped, piped
from tests.served.conftest import folder, served, urls  # noqa: F401
from tests.support import eventually, raises

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()
PATH = "/hook/key-in-the-url/"


class Hook:
    def __init__(self):
        self.heard, self.statuses, self.ids = asyncio.Queue(), [], []
        self.fails_at = None  # a type of event

    async def handle(self, request):
        body = standardwebhooks.Webhook(SECRET).verify(await request.read(), dict(request.headers))
        self.ids.append(request.headers["webhook-id"])
        if body["type"] == self.fails_at:
            return web.Response(status=500)
        if self.statuses:
            return web.Response(status=self.statuses.pop(0), headers={"Location": "/elsewhere"})
        self.heard.put_nowait(body)
        return web.Response(status=204)

    def table(self, **more):
        return Notify(url=self.url, secret_env="HOOK_SECRET", **more)

    def next(self):
        return asyncio.wait_for(self.heard.get(), 30)


@pytest.fixture
async def hook(monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", SECRET)
    monkeypatch.setattr(notifier, "FIRST_PAUSE_SECONDS", 0.01)
    hook, app = Hook(), web.Application()
    app.router.add_post(PATH, hook.handle)
    async with TestServer(app) as server:
        hook.url = str(server.make_url(PATH))
        yield hook


@pytest.fixture
def ada():
    """A person whose key is never online."""
    return Identity.generate()


@pytest.fixture
def worker(alice, bob, ada):
    bob.trust_root(alice.address)
    bob.set_policy([Rule(scope="push:*", action="review", approvers=[ada.address])])

    @bob.task(scope="push:{branch}")
    async def push(branch: str) -> None: ...

    bob.push = lambda branch="secret-plan": alice.start(bob.address, "push", {"branch": branch})
    return bob


async def answer(worker, ada, id_, *, approve):
    review = await worker.review(id_)
    await worker.deliver(review, review.draft(ada.address, approve=approve).sign(ada))


async def test_a_review_is_told_with_no_content_and_no_key_unlocked(hook, worker, alice, ada):
    async with Notifier(worker, [hook.table(events=["review.*", "job.done"])]):
        job = await worker.push()
        opened = await hook.next()
        [review] = await worker.reviews()
        assert (opened["version"], opened["agent"]) == (1, worker.address)
        ids = {"review": review.id, "receiver": worker.address, "caller": alice.address}
        assert (opened["type"], opened["data"]) == ("review.opened", ids)
        await answer(worker, ada, review.id, approve=True)
        done, decided = sorted([await hook.next(), await hook.next()], key=lambda n: n["type"])
    assert (decided["type"], decided["data"]["outcome"]) == ("review.decided", "approved")
    assert (done["type"], done["data"]["job"], "task" in done["data"]) == (
        "job.done",
        job.id,
        False,
    )


async def test_content_is_given_when_it_is_asked_for(hook, worker, alice):
    async with Notifier(worker, [hook.table(events=["review.opened", "message.*"], content=True)]):
        await worker.push()
        assert (await hook.next())["data"]["arguments"] == '{"branch": "secret-plan"}'
        await alice.send(worker.address, "é" * 5000)
        assert (await hook.next())["data"]["text"] == "é" * 4000
    assert (await worker.receive(5)).text == "é" * 5000


async def test_an_outage_and_a_restart_lose_and_reorder_nothing(hook, worker, alice, caplog):
    table = hook.table(events="message.heard")
    await alice.send(worker.address, "from before")
    await worker.receive(5)
    hook.statuses = [503, 307, 429, 422]
    async with Notifier(worker, [table]):
        sent = [(await alice.send(worker.address, text)).txid for text in "ab"]
        assert (await hook.next())["data"]["txid"] == sent[1]  # the first was refused for good
    assert (len(hook.ids), len(set(hook.ids))) == (5, 2)
    assert "status 503" in caplog.text
    assert "key-in-the-url" not in caplog.text

    later = [(await alice.send(worker.address, text)).txid for text in "cd"]
    await worker.idle()
    async with Notifier(worker, [table]):
        heard = [(await hook.next())["data"]["txid"] for _ in later]
        if heard[0] == sent[1]:  # the stop came before its answer was read
            heard = [heard[1], (await hook.next())["data"]["txid"]]
    assert heard == later


async def test_a_review_does_not_wait_behind_other_events(hook, worker, alice):
    hook.fails_at = "message.heard"
    async with Notifier(worker, [hook.table(events=["review.opened", "message.heard"])]):
        await alice.send(worker.address, "which the webhook chokes on")
        await eventually(lambda: hook.ids)
        await worker.push()
        assert (await hook.next())["type"] == "review.opened"
        hook.fails_at = None
        assert (await hook.next())["type"] == "message.heard"


@pytest.mark.parametrize("method", ["events", "review", "contacts"])
async def test_a_store_that_is_busy_for_a_moment_loses_nothing(hook, worker, method):
    def busy_once(*_, **__):
        delattr(worker, method)
        raise StoreUnavailable("store_busy", "The home is locked", "Try again")

    await worker.push()
    await worker.idle()
    setattr(worker, method, busy_once)
    async with Notifier(worker, [hook.table()]):
        assert (await hook.next())["type"] == "review.opened"
    assert method not in vars(worker)


async def test_an_unforeseen_error_costs_one_event_and_shows_no_url(
    hook, worker, alice, monkeypatch, caplog
):
    def fail_once():
        monkeypatch.setattr(webhook, "tls_context", usual)
        raise ValueError(hook.url)

    usual = webhook.tls_context
    monkeypatch.setattr(webhook, "tls_context", fail_once)
    async with Notifier(worker, [hook.table(events="message.heard")]):
        sent = [(await alice.send(worker.address, text)).txid for text in "ab"]
        assert (await hook.next())["data"]["txid"] == sent[1]
    assert ("ValueError" in caplog.text, "key-in-the-url" in caplog.text) == (True, False)


async def test_a_review_that_still_waits_is_never_given_up(hook, worker, monkeypatch):
    monkeypatch.setattr(notifier, "GIVE_UP_SECONDS", 0)
    monkeypatch.setattr(notifier, "LAST_PAUSE_SECONDS", 0.01)
    hook.statuses = [503] * 5
    async with Notifier(worker, [hook.table()]):
        await worker.push()
        assert (await hook.next())["type"] == "review.opened"


async def test_a_new_place_hears_only_of_the_reviews_that_still_wait(hook, worker, ada):
    await worker.push("one"), await worker.push("two")
    await worker.idle()
    ended, waiting = await worker.reviews()
    await answer(worker, ada, ended.id, approve=False)
    await worker.idle()
    async with Notifier(worker, [hook.table()]):
        assert (await hook.next())["data"]["review"] == waiting.id


async def test_strangers_reviews_are_rationed(hook, start, alice, monkeypatch):
    monkeypatch.setattr(notifier, "STRANGERS_AN_HOUR", 2)
    pest = await start("pest")
    pest.trust_root(pest.address)
    pest.set_policy([Rule(scope="x", action="review", approvers=[alice.address])])
    async with Notifier(alice, [hook.table(events=["review.opened", "message.heard"])]):
        asking = [asyncio.create_task(pest.authorize(pest.address, ["x"])) for _ in range(4)]
        while len(await alice.reviews()) < 4:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        await (friend := await start("friend")).send(alice.address, "hello")
        alice.trust(friend.address)
        kinds = [(await hook.next())["type"] for _ in range(3)]
    for task in asking:
        task.cancel()
    assert kinds == ["review.opened", "review.opened", "message.heard"]


async def test_an_agent_is_sent_the_review_and_then_its_end(start, worker, ada):
    bridge, other = await start("bridge"), await start("other")
    for agent in (bridge, other):
        agent.trust(worker.address)
    targets = [Notify(to=bridge.address), Notify(to=other.address, approver=other.address)]
    async with Notifier(worker, targets):
        await worker.push()
        opened = ReviewNotice.read(await bridge.receive(30))
        assert [opened.review] == await worker.reviews()
        await answer(worker, ada, opened.id, approve=False)
        assert ReviewNotice.read(await bridge.receive(30)) == ReviewNotice.ended(opened.id)
    assert await other.history() == []

    other.trust(bridge.address)
    await bridge.send(other.address, opened.content())
    assert ReviewNotice.read(await other.receive(30)) is None  # since it is not the sender's own


async def test_a_caller_cannot_spend_more_on_notices_than_its_share(start, alice, ada, caplog):
    worker, bridge = await start("thrifty", contact_budget="0.0035 ALGO"), await start("bridge")
    worker.trust_root(alice.address)
    worker.set_policy([Rule(scope="x", action="review", approvers=[ada.address])])
    worker.add_task("x", {"type": "object"}, lambda arguments: None, scope="x")
    async with Notifier(worker, [Notify(to=bridge.address)]):
        await alice.start(worker.address, "x", {"text": "y" * 20_000})
        await eventually(lambda: "was not told of review.opened" in caplog.text)
    assert await bridge.requests() == []


async def test_a_served_agents_file_turns_it_on(served, hook, alice, ada):  # noqa: F811
    helper = await served(f"""
        roots.{alice.address} = "all"
        policy = [{{ scope = "x", action = "review", approvers = ["{ada.address}"] }}]
        tasks.x = {{ command = ["true"], scope = "x" }}
        notify = {{ url = "{hook.url}", secret_env = "HOOK_SECRET" }}
    """)
    await alice.start(helper.address, "x")
    assert (await hook.next())["data"]["receiver"] == helper.address
    assert "review.opened" in (await helper.until("notified")).text


async def test_the_command_runs_beside_another_process(hook, urls, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("ALGOCHAT_NETWORK", urls)
    (file := tmp_path / "notify.toml").write_text(
        f'[[notify]]\nurl = "{hook.url}"\nsecret_env = "HOOK_SECRET"\nevents = ["message.heard"]'
    )
    for name in ("one", "two"):
        await piped("init", name)
    command = Piped("notify", str(file), "--as", "two")
    await command.expect("Following")
    await piped("send", "two", "hello", "--as", "one")
    assert (await hook.next())["type"] == "message.heard"
    command.signal(signal.SIGTERM)
    assert (await command.end()).status == 0
    assert "hello" in (await piped("inbox", "--as", "two")).out


@pytest.mark.parametrize(
    ("keys", "secret", "said"),
    [
        ({"url": "example.com/hook"}, SECRET, "starts with http"),
        ({"secret_env": None}, SECRET, "are signed"),
        ({"to": "bob"}, SECRET, "one place"),
        ({"events": ["reviews.opened"]}, SECRET, "review.opened, review.decided"),
        ({"url": "http://example.com/", "content": True}, SECRET, "unencrypted"),
        ({}, "", "is not set"),
        ({}, "hunter2", "24 bytes or more"),
    ],
)
async def test_a_mistake_is_named(alice, monkeypatch, keys, secret, said):
    monkeypatch.setenv("HOOK_SECRET", secret)
    usual = {"url": "http://127.0.0.1:9/", "secret_env": "HOOK_SECRET"}
    with pytest.raises(ValueError, match=said):
        Notifier(alice, [Notify(**usual | keys)])


async def test_one_place_is_named_once(alice, bob):
    with raises(BadInput, "bad_notify", match="same place"):
        Notifier(alice, [Notify(to=bob.address), Notify(to=bob.address)])
