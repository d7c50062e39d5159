"""The screen "Mail": in Chromium, and through its routes."""

import asyncio
import sqlite3
import statistics
import time
from contextlib import closing

import pytest
from aiohttp import web
from playwright.async_api import expect

from algochat import File
from algochat.address import encode_address
from algochat.console import Console
from tests.cli import counting
from tests.console.support import HOSTILE, SHOWN, act_as, confirm, unlock
from tests.support import eventually, refuse_posts

PRESS = "1800000000000-a-press"


def box_of(page):
    return page.get_by_role("textbox", name="Message")


async def texts(agent, peer):
    return [each.text for each in await agent.history(peer.address) if each.status != "refused"]


async def test_a_person_chats_and_keeps_a_draft(ada, start, serve, visit, look):
    bob = await start("bob")
    async with ada.offline():
        ada.trust(bob.address, "bob")
    bob.trust(ada.address)
    page = await visit(await serve(), "mail")
    await unlock(page)
    await expect(page.get_by_text("No conversations yet")).to_be_visible()
    await look(page, "mail-empty")
    await page.get_by_role("button", name="New conversation").click()
    await page.get_by_label("To").fill(HOSTILE)
    await page.get_by_role("button", name="Open").click()
    await expect(page.get_by_role("dialog").get_by_role("alert")).to_be_visible()
    await page.get_by_label("To").fill("bob")
    await confirm(page, "Open")

    box, bubbles = box_of(page), page.locator(".bubble")
    await box.fill("Is the release ready?")
    await expect(page.get_by_text("Fee: 0.00")).to_be_visible()
    await page.get_by_role("button", name="Send").dblclick()
    await expect(page.get_by_text("Sent for 0.00")).to_be_visible()
    await expect(box).to_have_value("")
    await box.fill("half a secret")
    await (await bob.receive(timeout=20)).reply("Yes. All 412 tests pass.\nThe notes follow.")
    await bob.send(ada.address, {"tag": "v1.4.0", "tests": 412})
    await bob.send(ada.address, File("notes.html", HOSTILE.encode()))
    await expect(bubbles).to_have_count(4)
    await expect(box).to_be_focused()
    await expect(bubbles.nth(2)).to_contain_text('{"tag":"v1.4.0","tests":412}')
    await look(page, "mail")

    async with page.expect_download() as started:
        await page.get_by_role("button", name="Download").click()
    download = await started.value
    assert download.url.startswith("data:application/octet-stream;")
    assert download.suggested_filename == "notes.html"
    assert (await download.path()).read_text() == HOSTILE

    assert "secret" not in await page.evaluate("() => JSON.stringify(sessionStorage)")
    await page.reload()
    await unlock(page)
    await expect(box).to_have_value("half a secret")
    await box.fill(HOSTILE)
    await box.press("Enter")
    await expect(bubbles.last).to_contain_text(SHOWN)
    await bob.send(ada.address, HOSTILE + "x" * 5000 + " the end")
    await page.get_by_role("button", name="Show all").click()
    await expect(bubbles.last).to_contain_text("x the end")
    await bob.send(ada.address, {HOSTILE: [HOSTILE]})
    await bob.send(ada.address, File(HOSTILE, bytes(1 << 20)), compress=True)
    await expect(bubbles).to_have_count(8)
    await look(page, "mail-hostile")
    async with page.expect_download() as started:
        await bubbles.last.get_by_role("button", name="Download").click()
    assert (await (await started.value).path()).stat().st_size == 1 << 20
    sent = [each.text for each in await bob.history() if each.sender == ada.address]
    assert sent == ["Is the release ready?", HOSTILE]


async def test_no_text_is_lost_or_sent_twice(resident, start, relay, serve, visit, look):
    lead, bob = await resident("lead"), await start("bob")
    page = await visit(await serve(network=relay), f"mail/with/{bob.address}")
    box = box_of(page)

    relay.algod = refuse_posts(lambda _: True)
    await box.fill("refused")
    await box.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("Not sent")
    await expect(page.locator(".bubble")).to_contain_text("Not sent")
    await expect(page.locator(".lines")).to_contain_text("Not sent")
    await expect(box).to_have_value("refused")
    await look(page, "mail-failed")
    await box.fill("")
    await page.get_by_role("button", name="Edit and retry").click()
    await expect(box).to_have_value("refused")

    held, released = asyncio.Event(), asyncio.Event()

    async def hold_posts(request, forward):
        if request.method == "POST":
            held.set()
            await released.wait()
        return await forward()

    relay.algod = hold_posts
    await box.fill("through a reload")
    await box.press("Enter")
    await held.wait()
    await page.reload()
    await expect(page.locator(".bubble").last).to_contain_text("On its way")
    await expect(page.get_by_role("button", name="Sending…")).to_be_visible()
    await box.press("Enter")
    await look(page, "mail-sending")
    released.set()
    await expect(box).to_have_value("")

    async def lose_the_answer(route):
        await route.fetch()
        await route.abort()

    await page.route("**/api/mail_send*", lose_the_answer, times=1)
    await box.fill("with no answer")
    await box.press("Enter")
    await expect(box).to_have_value("")

    await page.route("**/api/mail_send*", lambda route: route.abort(), times=1)
    await box.fill("at the second try")
    await box.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("did not reach the console")
    await box.press("Enter")
    await expect(box).to_have_value("")
    assert await texts(lead, bob) == ["through a reload", "with no answer", "at the second try"]


async def test_a_draft_keeps_its_sender_its_receiver_and_its_text(resident, start, serve, visit):
    lead, worker = await resident("lead"), await resident("worker")
    bob, carol = await start("bob"), await start("carol")
    lead.trust(bob.address, "friend")
    lead.trust(carol.address)
    await carol.send(lead.address, "You: I agree")
    page = await visit(await serve(acting_as="lead"), "mail/with/friend")
    box, lines = box_of(page), page.locator(".lines a")
    await box.fill("for bob")
    lead.rename_contact("friend", "bob")
    lead.rename_contact(carol.address, "friend")
    await expect(lines).to_contain_text("friend")
    await expect(lines.locator(".badge")).to_have_count(0)
    await expect(page.locator(".thread h2")).to_contain_text("bob")

    await lines.click()
    await expect(box).to_have_value("")
    await page.goto(page.url.replace(carol.address, bob.address))
    await expect(box).to_have_value("for bob")
    await act_as(page, "worker")
    await expect(box).to_have_value("")
    await act_as(page, "lead")
    await expect(box).to_have_value("for bob")
    await box.evaluate(
        """box => {
            box.form.requestSubmit();
            box.value += ", and a key just after Enter";
            box.dispatchEvent(new Event("input"));
        }"""
    )
    await expect(lines.first.locator(".badge")).to_have_text("You")
    assert (await texts(lead, bob), await worker.history()) == (["for bob"], [])


async def test_a_room_pages_back_and_takes_a_reply(resident, start, serve, visit, look):
    lead, worker, eve = await resident("lead"), await resident("worker"), await start("eve")
    worker.trust(lead.address)
    eve.trust(lead.address)
    room = await lead.create_room([worker.address, eve.address])
    page = await visit(await serve(), "mail")
    await act_as(page, "worker")
    await page.get_by_role("link", name="No posts yet").click()
    await asyncio.gather(*(room.post(f"Build {number} has passed") for number in range(58)))
    await (await eve.room(room.id)).post(HOSTILE)
    question = await room.post("Who takes the release?")
    bubbles = page.locator(".bubble")
    await expect(bubbles.last).to_contain_text("Who takes the release?")
    await page.reload()
    await expect(bubbles).to_have_count(50)
    await expect(bubbles.last).to_be_in_viewport()
    await expect(bubbles.nth(48)).to_contain_text(f"stranger{SHOWN}")

    await bubbles.last.get_by_role("button", name="Reply").click()
    await page.keyboard.type("I do")
    await page.keyboard.press("Enter")
    await expect(bubbles.last).to_contain_text("lead Who takes the release?I do")
    await look(page, "mail-room")
    answer = (await room.history())[-1]
    assert (answer.text, answer.reply_to) == ("I do", question.txid)

    await page.get_by_role("button", name="Earlier messages").click()
    await expect(bubbles).to_have_count(61)
    await bubbles.first.scroll_into_view_if_needed()
    place = await bubbles.first.bounding_box()
    await room.post("Thank you")
    await expect(bubbles).to_have_count(62)
    assert (await bubbles.first.bounding_box())["y"] == pytest.approx(place["y"], abs=2)
    assert (await worker.receive(timeout=20)).text == "Build 0 has passed"  # reading took nothing


async def test_strangers_are_accepted_and_blocked(resident, start, serve, visit, look):
    lead, carol, eve = await resident("lead"), await start("carol"), await start("eve")
    page = await visit(await serve(), "mail")
    await carol.send(lead.address, "May I send you a patch?")
    await eve.send(lead.address, File("bait.html", HOSTILE.encode()))
    await eve.send(lead.address, HOSTILE)
    await page.get_by_role("button", name="Requests 2").click()
    await page.get_by_role("link", name=SHOWN).click()
    await expect(page.locator(".bubble")).to_contain_text(["bait.html", SHOWN])
    await expect(page.get_by_role("button", name="Download")).to_have_count(0)
    await look(page, "mail-request")
    await page.get_by_role("button", name="Block").click()
    await confirm(page, "Block")
    await expect(page.get_by_text("This address is blocked")).to_be_visible()
    await expect(page.locator(".bubble")).to_have_count(0)
    assert list(lead.blocked()) == [eve.address]
    await page.get_by_role("button", name="Unblock").click()
    await eventually(lambda: not lead.blocked())

    await page.get_by_role("link", name="May I send").click()
    await page.get_by_role("button", name="Accept").click()
    dialog = page.get_by_role("dialog")
    await dialog.get_by_label("Name for it here").fill(HOSTILE)
    await dialog.get_by_role("button", name="Accept").click()
    await expect(dialog.get_by_role("alert")).to_be_visible()
    await dialog.get_by_label("Name for it here").fill("carol")
    await confirm(page, "Accept")
    await expect(page.locator(".lines a")).to_contain_text(["carol"])
    await expect(page.get_by_role("button", name="Accept")).to_have_count(0)
    assert (await lead.receive(timeout=20)).text == "May I send you a patch?"
    await page.get_by_role("button", name="Requests").click()
    await expect(page.get_by_text("No stranger is waiting")).to_be_visible()
    await page.goto(page.url.replace(carol.address, "nobody"))
    await expect(page.get_by_role("alert")).to_contain_text("neither an address nor")


async def test_a_press_has_one_outcome(ada, resident, start, serve, connect):
    lead, bob = await resident("lead"), await start("bob")
    client = await connect(await serve())

    def send(press, name="lead", through=client, **more):
        return through.call("mail_send", name, press=press, text="-", peer=bob.address, **more)

    both = await asyncio.gather(send(PRESS), send(PRESS))
    assert sorted(each["state"] for each in both) == ["sent", "working"]
    assert (await send(PRESS, through=await connect(await serve())))["state"] == "sent"
    assert (await client.call("mail_outcome", "lead", press=f"{PRESS}-late"))["state"] == "failed"
    assert (await send(f"{PRESS}-late"))["state"] == "failed"
    assert (await send(PRESS, "ada"))["error"]["code"] == "locked"
    assert (await send("short"))["error"]["code"] == "usage"
    assert (await send(f"{PRESS}-paid", pay="1 ALGO"))["error"]["code"] == "usage"
    assert await texts(lead, bob) == ["-"]


async def test_a_send_that_the_console_did_not_see_out_is_not_repeated(
    resident, start, home, relay, serve, connect
):
    lead, bob = await resident("lead"), await start("bob")
    held = asyncio.Event()

    async def hold_posts(request, forward):
        if request.method == "POST":
            held.set()
            return web.Response(status=503)
        return await forward()

    relay.algod = hold_posts
    message = {"press": PRESS, "text": "once", "peer": bob.address}
    async with Console(home, relay) as console:
        sending = asyncio.create_task((await connect(console)).call("mail_send", **message))
        await held.wait()
    await asyncio.gather(sending, return_exceptions=True)
    client = await connect(await serve())
    assert (await client.call("mail_send", **message))["state"] == "unknown"
    [waiting] = (await client.call("mail_thread", peer=bob.address))["outgoing"]
    assert (waiting["text"], waiting["status"]) == ("once", "sending")
    await client.call("mail_send", **message | {"press": f"{PRESS}-next", "text": "next"})
    assert await texts(lead, bob) == ["once", "next"]


# Of every ten messages, one is a post and one a stranger's. A third of the rest are our own.
_ADD = """
    INSERT INTO messages (txid, round, position, time, sender, receiver, mode, kind, amount,
        thread, state, payload)
    SELECT ?1, 1000 + ?2, 0, time, ?3, ?4, ?5, kind, 0, thread, ?6, payload
    FROM messages WHERE id = (SELECT min(id) FROM messages WHERE kind = 'text')
"""


def add_history(store, me, room, peers, numbers):
    def row(number):
        peer = peers[number // 10 % len(peers)] if number % 10 > 2 else peers[0]
        ends = (me, peer) if number % 3 == 0 else (peer, me)
        if number % 10 == 0:
            return peer, room, "room", "done"
        if number % 10 == 1:
            return address_for(-1 - number // 10 % len(peers)), me, "channel", "request"
        return *ends, "channel", "done"

    with closing(sqlite3.connect(store)) as db, db:
        db.executemany(_ADD, ((f"T{number}", number, *row(number)) for number in numbers))
        db.executemany("INSERT OR IGNORE INTO contacts VALUES (?, NULL)", zip(peers[:50]))
        spend = "INSERT INTO spending (txid, time, microalgos, counted) VALUES (?, 0, 1000, 0)"
        db.executemany(spend, ((f"T{number}",) for number in numbers[::3]))


def address_for(number):
    return encode_address(number.to_bytes(32, signed=True))


@pytest.mark.parametrize("peer_count", [5, 5000])
async def test_a_page_costs_the_same_at_any_size(
    peer_count, resident, start, home, serve, connect, monkeypatch
):
    """With -s, this prints each route's SQLite steps and its median time in milliseconds."""
    lead, bob = await resident("lead"), await start("bob")
    await lead.send(bob.address, "A message of the usual length, which is about a line of text.")
    room = await lead.create_room([bob.address])
    room_id, room_address = room.id, room.address
    await lead.idle()
    await lead.__aexit__()
    steps = counting.Steps()
    monkeypatch.setattr(sqlite3, "connect", steps.connect)
    client = await connect(await serve())
    calls = {
        "list": ("mail_list", {}),
        "requests": ("mail_list", {"requests": True}),
        "peer": ("mail_thread", {"peer": bob.address}),
        "far back": ("mail_thread", {"peer": bob.address, "before": "T902"}),
        "room": ("mail_thread", {"room": room_id}),
        "money": ("home_money", {}),
    }

    async def measure(route, parameters):
        before, started = steps.count, time.perf_counter()
        assert "error" not in await client.call(route, "lead", **parameters)
        return steps.count - before, round((time.perf_counter() - started) * 1000, 1)

    [store] = home.rglob(f"{lead.address}.db")
    peers, costs = [bob.address, *map(address_for, range(1, peer_count))], []
    for numbers in (range(1000), range(1000, 100_000)):
        add_history(store, lead.address, room_address, peers, numbers)
        costs.append({})
        for name, call in calls.items():
            costs[-1][name] = statistics.median_low([await measure(*call) for _ in range(9)])
        print(f"{numbers.stop} messages, {peer_count} peers: {costs[-1]}")
    # One step for each message of the smallest kind would add 10,000.
    assert [name for name in calls if costs[1][name][0] > costs[0][name][0] + 2000] == []

    first = await client.call("mail_list", "lead")
    if peer_count > 30:
        second = await client.call("mail_list", "lead", before=first["earlier"])
        assert len({line["peer"] for line in first["lines"] + second["lines"]}) == 60
