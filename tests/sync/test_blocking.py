"""`algochat.sync`, used from code with no event loop."""

import asyncio
import inspect
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from nacl.pwhash import argon2id

import algochat
from algochat import AlgoChatError, BadInput, Identity, Rule, SendFailed, TaskFailed, Timeout, sync
from algochat.events import MessageHeard
from localnet import Localnet
from tests.support import raises


@pytest.fixture
def net():
    with sync.blocking(Localnet()) as net:
        yield net


@pytest.fixture
def pair(net):
    with sync.Agent("alice", network=net) as alice, sync.Agent("bob", network=net) as bob:
        alice.trust(bob.address, "bob")
        bob.trust(alice.address, "alice")
        yield alice, bob


@pytest.fixture
def pool():
    with ThreadPoolExecutor(8) as pool:
        yield pool


@pytest.mark.parametrize("name", [name for name in sync.__all__ if name != "blocking"])
def test_each_twin_has_every_member_and_none_is_async(name):
    twin, original = getattr(sync, name), getattr(algochat, name)
    public = [each for each in dir(original) if not each.startswith("_")]
    assert set(public) <= set(dir(twin))
    assert [each for each in public if inspect.iscoroutinefunction(getattr(twin, each))] == []


def test_messages_replies_and_errors(pair):
    alice, bob = pair
    events = bob.events()
    alice.send("bob", "one")
    for message in bob.messages():
        assert isinstance(message, sync.Message)
        message.reply(message.text + "!")
        break
    assert alice.receive(30).text == "one!"
    assert next(each for each in events if isinstance(each, MessageHeard)).txid == message.txid
    assert [each.text for each in bob.history()] == ["one", "one!"]
    with raises(Timeout, "timeout"):
        bob.receive(0.01)


def test_rooms_memory_notebooks_and_receipts(pair):
    alice, _ = pair
    room = alice.create_room(["bob"])
    assert isinstance(room, sync.Room)
    room.post("hello")
    assert next(room.posts()).text == "hello"
    alice.memory.library(room).set("plan", "ship")
    assert [entry.text for entry in alice.memory.library(room).get("plan")] == ["ship"]
    alice.notebook("app")["a"] = b"1"
    assert dict(alice.notebook("app")) == {"a": b"1"}
    assert len(list(alice.export_audit())) == 1


def test_a_block_that_raises_leaves_mail_unread(pair):
    alice, bob = pair
    alice.send("bob", "one")
    bob.idle()
    with pytest.raises(KeyError), bob.unread() as messages:
        raise KeyError(messages[0].text)
    assert bob.receive(30).text == "one"


def test_a_contacts_budget_holds_in_its_block_and_not_after(net, pair):
    with sync.Agent("carol", network=net, contact_budget="0.0001 ALGO") as carol:
        carol.trust(pair[1].address, "bob")
        with raises(SendFailed, "sponsor_limit"), carol.on_behalf_of("bob"):
            carol.send("bob", "dear")
        assert carol.send("bob", "my own").transactions


def test_many_threads_open_and_share_one_agent(net, pair, pool):
    bob, shop = pair[1], sync.Agent("shop", network=net)
    with raises(AlgoChatError, "not_running", "`open` it"):
        shop.send(bob.address, "early")
    bob.trust(shop.address)
    list(pool.map(lambda n: shop.open().send(bob.address, [n]), range(16)))
    with raises(BadInput, "already_running"), shop:
        pass
    list(pool.map(lambda _: shop.close(), range(3)))
    assert sorted(bob.receive(30).content for _ in range(16)) == [[n] for n in range(16)]
    with shop.offline() as same:
        assert (same, same.contacts()) == (shop, {})


def test_threads_that_open_at_once_unlock_the_key_once(net, pool, monkeypatch):
    monkeypatch.setenv("ALGOCHAT_PASSPHRASE", "correct horse")
    address, runs, kdf = sync.Agent("shop").address, [], argon2id.kdf
    monkeypatch.setattr(argon2id, "kdf", lambda *given: runs.append(1) or kdf(*given))
    shop = sync.Agent("shop", network=net)
    assert set(pool.map(lambda _: shop.open().address, range(3))) == {address}
    shop.close()
    assert len(runs) == 1


def test_a_plain_handler_keeps_the_reply_limit_and_ends_with_the_agent(net, pair, pool):
    alice, codes = pair[0], []
    with sync.Agent("echo", network=net, max_replies=1) as echo:
        echo.trust(alice.address)
        alice.trust(echo.address)

        @echo.on_message
        def answer(message):
            try:
                echo.send(message.sender, threading.current_thread().name)
            except SendFailed as error:
                codes.append(error.code)

        running = pool.submit(echo.run)
        alice.send(echo.address, "hi")
        first = alice.receive(30)
        assert first.text == "The message handler"
        first.reply("again")
        echo.idle()
    assert (codes, running.exception(30).code) == (["reply_limit"], "not_running")


def test_a_task_is_a_deputy_and_cannot_close_its_agent(pair):
    alice, bob = pair

    @bob.task(contacts=True)
    def look(n: int):
        with raises(BadInput, "wrong_thread", "cannot close"):
            bob.close()
        return [n, bob.open().is_deputy]

    assert alice.ask("bob", "look", {"n": 1}) == [1, True]
    assert not bob.is_deputy


def test_a_job_with_progress_and_a_question(pair):
    alice, bob = pair

    @bob.task(contacts=True)
    def build(target: str, call: sync.Call):
        call.progress("Compiling", fraction=0.4)
        return f"{target}.{call.question('Which format?')}"

    job = alice.start("bob", "build", {"target": "web"})
    assert isinstance(job, sync.Job)
    for update in job.updates():
        if update.state == "question":
            assert update.fraction == 0.4
            job.answer("tar")
    assert (job.state, job.result()) == ("done", "web.tar")
    assert [each.result() for each in alice.jobs.list()] == ["web.tar"]


@pytest.mark.parametrize("must_finish", [False, True])
def test_a_cancel_reaches_a_plain_task_and_the_job_that_it_started(pair, must_finish):
    alice, bob = pair
    asked = threading.Event()

    @alice.task(contacts=True)
    def inner(call):
        asked.set()
        call.question("Shall I go on?")

    @bob.task(contacts=True, must_finish=must_finish)
    def outer(call):
        child = bob.start("alice", "inner")
        while must_finish and not call.stop_asked:
            call.progress("Waiting")
            time.sleep(0.01)
        return "finished" if must_finish else child.result()

    job = alice.start("bob", "outer")
    assert asked.wait(30)
    job.cancel()
    if must_finish:
        assert job.result(timeout=30) == "finished"
    for stopped in bob.jobs.get(job.id).children() + [job] * (not must_finish):
        with raises(TaskFailed, "cancelled"):
            stopped.result(timeout=30)
    assert [each.state for each in alice.jobs.list(role="served")] == ["cancelled"]


def test_a_cancel_interrupts_a_wait_for_approval(pair):
    alice, bob = pair
    bob.trust_root(alice.address)
    bob.set_policy([Rule(scope="push", action="review", approvers=[alice.address])])
    bob.add_task("ship", None, lambda call: call.require("push"), scope="build")
    job = alice.start("bob", "ship")
    next(update for update in job.updates() if update.state == "approval")
    job.cancel()
    with raises(TaskFailed, "cancelled"):
        job.result(timeout=30)


def test_an_async_handler_that_exits_ends_its_run_and_no_other_agent(pair):
    alice, bob = pair

    @bob.on_message
    async def leave(message):
        with raises(BadInput, "wrong_thread", r"\.aio"):
            bob.send("alice", "this would wait for itself")
        sys.exit(3)

    alice.send("bob", "bye")
    with pytest.raises(SystemExit):
        bob.run()
    assert alice.send("bob", "still here").transactions


async def test_a_thread_or_a_plain_task_uses_an_async_agent(alice, bob):
    @bob.task(contacts=True)
    def count():
        return len(sync.blocking(bob).contacts())

    assert await alice.ask(bob.address, "count") == 1
    await asyncio.to_thread(sync.blocking(alice).send, bob.address, "from a thread")
    assert (await bob.receive(30)).text == "from a thread"
    with raises(BadInput, "wrong_thread"):
        await asyncio.to_thread(sync.blocking, alice)


@pytest.mark.parametrize("kind", [algochat.Agent, sync.Agent])
def test_a_typo_makes_no_key(kind, tmp_path):
    home = tmp_path / "home"
    with raises(BadInput, "no_agent", "Check the home"):
        kind("shop", home=home, create=False)
    assert not home.exists()
    address = kind("shop", home=home).address
    with raises(BadInput, "no_agent", "Use one of: shop"):
        kind("shpo", home=home, create=False)
    assert kind("shop", home=home, create=False).address == address
    given = Identity.generate()
    assert kind("other", home=home, identity=given, create=False).address == given.address

    late = kind("shop", home=home, create=False)
    (home / "identities/shop.json").unlink()
    with raises(BadInput, "no_agent"):
        sync.blocking(late).open()
    assert list((home / "identities").iterdir()) == []
