"""The bridge's requests against simcord, a model of Discord that others wrote."""

import asyncio

import pytest
import simcord
from discord import ApplicationFlags, Client
from discord.http import Route

from algochat import File
from algochat.bridge.link import Link, Press, Rejected
from algochat.bridge.records import Origin, Post


async def test_the_link(monkeypatch):
    async def stay(_):
        await asyncio.Event().wait()

    monkeypatch.setattr(Route, "BASE", "")  # simcord takes bare paths, and opens no connection.
    clients, init = [], Client.__init__
    monkeypatch.setattr(Client, "__init__", lambda *a, **k: clients.append(a[0]) or init(*a, **k))
    monkeypatch.setattr(Client, "connect", stay)  # simcord hands the client its events itself.
    flags = ApplicationFlags(gateway_message_content=True)  # which simcord does not report
    monkeypatch.setattr(Client, "application_flags", flags)
    link, heard, presses = Link("token", 0, users := set()), [], []
    listening = asyncio.create_task(link.listen(list, heard.append, list, presses.append))
    async with simcord.run(clients[0]) as env:
        channel = env.create_guild().create_text_channel("agents")
        ada, eve = (env.guild.add_member(env.create_user(name)) for name in ("ada", "eve"))
        link.channel = channel.id
        users.add(ada.id)
        assert await link.check() == "agents"

        await eve.send(channel, f"{clients[0].user.mention} unlisted")
        asked = await ada.send(channel, f"{clients[0].user.mention} hello")
        await ada.send_dm("direct")
        expected = [("hello", channel.id, True), ("direct", ada.id, True)]
        assert [(each.text, each.place, each.is_addressed) for each in heard] == expected
        for _ in range(2):
            await link.start_thread(asked.id, "hello")
        post = Post(text="hi", files=(File("a.txt", b"a"),))
        answer = await link.post(Origin(asked.id, asked.id), post, "1")
        assert await link.own_message_after(asked.id, asked.id) == answer
        assert await link.own_message_after(asked.id, answer) is None
        with pytest.raises(Rejected):
            await link.post(Origin(asked.id), Post(text="x" * 2001), "2")

        card = await link.post(Origin(ada.id), Post(card="Review", review="ab" * 32), "3")
        direct = await clients[0].create_dm(ada)
        await ada.user.click(await direct.fetch_message(card), label="Deny")
        assert presses == [Press(ada.id, card, "ab" * 32, approves=False)]
        await link.edit(ada.id, card, Post(card="Ended"))
        edited = await direct.fetch_message(card)
        assert (edited.embeds[0].description, edited.components) == ("Ended", [])
        missed, _ = await link.missed(asked.id - 1)
        assert [(each.text, each.place, each.is_addressed) for each in missed] == expected
    listening.cancel()
