"""The screen "Chain", in Chromium."""

import os

from playwright.async_api import expect

from algochat.console.screens import chain
from algochat.wire import payload
from localnet import Localnet
from tests.console.support import HOSTILE, SHOWN, unlock
from tests.support import on_chain


async def test_only_mail_that_an_open_key_has_read_is_opened(
    network, ada, resident, start, serve, visit, look
):
    lead, bob, cat = await resident("lead"), await start("bob"), await start("cat")
    page = await visit(await serve(), "chain")
    ours = await lead.send(bob.address, HOSTILE)
    theirs = await bob.send(cat.address, "between others")
    hers = await bob.send(ada.address, "for Ada alone")

    def row(receipt):
        return page.locator(f"[data-txid={receipt.txid!r}]")

    [sent] = [
        txn for txn in await on_chain(network, min_round=ours.round) if txn["id"] == ours.txid
    ]
    outside = row(ours).locator(".outside")
    for seen in (f"Round {ours.round}", sent["note"].hex()[:96], f"{len(sent['note']):,} bytes"):
        await expect(outside).to_contain_text(seen)
    await expect(outside).not_to_contain_text("lead")
    await expect(row(ours).locator(".said")).to_have_text(SHOWN)
    await expect(row(ours)).to_contain_text("Opened by lead")
    for receipt in (theirs, hers):
        await expect(row(receipt)).to_contain_text("No agent that is open here has read it")
    await look(page, "chain")
    await unlock(page)
    await expect(row(hers).locator(".said")).to_have_text("for Ada alone")
    await page.get_by_role("button", name="Lock", exact=True).click()
    await expect(page.get_by_text("for Ada alone")).to_have_count(0)
    await expect(page.get_by_text("between others")).to_have_count(0)

    await network.advance(chain.MAX_ROUNDS)
    await expect(page.get_by_text("No transactions in these rounds")).to_be_visible()
    await look(page, "chain-empty")
    await page.get_by_role("link", name="Older").click()
    await expect(row(ours)).to_be_visible()


async def test_pages_miss_nothing_and_show_no_arguments(
    network, resident, serve, connect, monkeypatch
):
    monkeypatch.setattr(chain, "MAX_TRANSACTIONS", 4)
    first = network.round + 1
    lead, worker = await resident("lead"), await resident("worker")
    worker.trust(lead.address)

    @worker.task(contacts=True)
    async def login(password: str) -> str:
        return password

    await lead.ask(worker.address, "login", {"password": "hunter2"})
    long = await lead.send(worker.address, os.urandom(30_000))
    await worker.idle()
    await lead.idle()
    client, seen, before = await connect(await serve()), [], {}
    while not seen or seen[-1]["round"] >= first:
        page = await client.call("chain_recent", **before)
        seen += page["transactions"]
        if not page["older"]:
            break
        before = dict(zip(("before_round", "before_offset"), page["older"], strict=True))
    ids = {txn["id"] for txn in await on_chain(network, min_round=first)}
    assert sorted(txn["txid"] for txn in seen if txn["round"] >= first) == sorted(ids)
    opened = [txn["opened"] for txn in seen if txn["opened"]]
    assert opened.count({"what": "A message of 30,000 bytes", "text": ""}) == long.transactions > 4
    assert {"what": "A request for a task", "text": "login"} in opened
    assert "hunter2" not in str(seen)


async def test_a_strangers_json_is_shown_without_being_parsed(
    resident, start, serve, connect, monkeypatch
):
    """One note can unpack to a mebibyte, and parsing that would stall the console at each look."""
    lead, eve = await resident("lead"), await start("eve")
    await eve.send(lead.address, [[]] * 1000, compress=True)
    await lead.requests()
    client = await connect(await serve())
    monkeypatch.setattr(payload, "from_json", None)
    newest = (await client.call("chain_recent"))["transactions"][0]
    assert newest["opened"]["text"].startswith("[[],[],")


async def test_another_networks_blocks_are_not_shown(ada, serve, connect, visit, look):
    async with Localnet(real_money=True) as other:
        console, asked = await serve(network=other), []
        page = await visit(console, "waiting")
        page.on("request", lambda request: asked.append(request.url))
        await page.goto(f"{console.url}/#/chain")
        await expect(page.get_by_text("This is only for a localnet")).to_be_visible()
        assert not [url for url in asked if "chain_recent" in url]
        await look(page, "chain-elsewhere")
        client = await connect(console)
        assert "Only a localnet" in (await client.call("chain_recent"))["error"]["message"]
