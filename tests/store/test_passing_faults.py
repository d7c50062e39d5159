"""A store that is locked, full, cut or misused gives its true cause, and what can pass, passes."""

import asyncio
import os
import resource
import signal
import sqlite3
import time
from contextlib import closing, contextmanager

import pytest

from algochat import Agent, BadInput, StoreUnavailable
from tests.support import eventually, raises, store_of


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def limited(kind, value):
    before = resource.getrlimit(kind)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(kind, (value, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)
        signal.signal(signal.SIGXFSZ, handler)


async def test_a_locked_store_holds_up_only_its_own_agent(network, alice, bob, start):
    carol = await start("carol")
    carol.trust(alice.address)
    with locked(store_of(network, bob)):
        await alice.send(bob.address, "held up")
        await alice.send(carol.address, "not held up")
        assert (await carol.receive(5)).text == "not held up"
        with pytest.raises(TimeoutError) as timeout:
            await bob.receive(0.1)
        assert timeout.value.__cause__.code == "store_busy"
    assert (await bob.receive(5)).text == "held up"


async def test_a_synchronous_call_waits_for_a_stuck_lock_only_once(network, bob):
    waits = []
    with locked(store_of(network, bob)):
        for _ in range(2):
            began = time.monotonic()
            with raises(StoreUnavailable, "store_busy"):
                bob.notebook("book")["key"] = b"value"
            waits.append(time.monotonic() - began)
    assert waits[0] >= 1 > waits[1]
    bob.notebook("book")["key"] = b"value"


async def test_a_handler_is_run_once_though_the_disk_fills_as_it_returns(alice, bob):
    handled, full = [], limited(resource.RLIMIT_FSIZE, 1)

    @bob.on_message
    async def handler(message):
        handled.append((message.text, message.redelivered))
        if message.text == "first":
            full.__enter__()
            asyncio.get_running_loop().call_later(0.2, full.__exit__, None, None, None)

    for text in ("first", "second"):
        await alice.send(bob.address, text)
    await alice.idle(), await bob.idle()
    running = asyncio.create_task(bob.run())
    await eventually(lambda: len(handled) == 2)
    running.cancel()
    assert handled == [("first", False), ("second", False)]


async def test_a_full_disk_is_named(bob):
    with limited(resource.RLIMIT_FSIZE, 1), pytest.raises(StoreUnavailable) as error:
        bob.notebook("book")["key"] = b"value"
    assert error.value.code == "store_unwritable"
    assert not bob.notebook("book")


async def test_having_no_descriptor_left_is_named_and_passes(alice, bob):
    await alice.send(bob.address, "hello")
    await bob.idle()
    os.close(lowest_free := os.open(os.devnull, os.O_RDONLY))
    with (
        limited(resource.RLIMIT_NOFILE, lowest_free),
        pytest.raises(StoreUnavailable) as error,
        bob.unread(),
    ):
        pass
    assert error.value.code == "too_many_files"
    with bob.unread() as messages:
        assert [message.text for message in messages] == ["hello"]


async def test_another_thread_is_told_so_and_not_that_the_store_is_damaged(bob):
    with pytest.raises(BadInput) as error:
        await asyncio.to_thread(bob.contacts)
    assert error.value.code == "wrong_thread"


async def test_a_store_that_was_cut_to_nothing_does_not_open_as_new(network):
    async with Agent("bob", network=network) as bob:
        path = store_of(network, bob)
    path.write_bytes(b"")
    with pytest.raises(BadInput) as error:
        await bob.__aenter__()
    assert error.value.code == "bad_store"
    path.unlink()
    async with bob:
        assert await bob.history() == []


async def test_replies_wait_for_a_lock_and_keep_their_order(network, alice, bob):
    await alice.send(bob.address, "question")
    message, replies = await bob.receive(5), []
    with locked(store_of(network, bob)):
        for text in "abcde":
            send = bob.send(alice.address, text) if text == "c" else message.reply(text)
            replies.append(asyncio.create_task(send))
            await asyncio.sleep(0.07)
    await asyncio.gather(*replies)
    assert [(await alice.receive(5)).text for _ in replies] == list("abcde")
