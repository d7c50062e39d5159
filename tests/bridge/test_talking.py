"""Conversations through the bridge."""

from algochat import File
from algochat.bridge import poster
from algochat.serve.command import serve
from tests.bridge.discord_mock import (
    ADA,
    BOB,
    CHANNEL,
    EVE,
    MENTION,
    ROLE,
    SUPPRESS_EMBEDS,
    buttons,
    direct,
    shown,
)
from tests.support import eventually

MIND = """
async def reply(conversation):
    return f"{conversation.question}, after {len(conversation.history)} lines"
"""
SERVED = """
name = "helper"
function = "bridge_mind.py:reply"
sandbox = false
roots.discord-ada = ["read:*"]
[[policy]]
scope = "read:payroll"
action = "review"
approvers = ["discord-bob"]
[[notify]]
to = "discord-ada"
approver = "discord-bob"
[tasks.count]
scope = "read:{path}"
arguments = { path = "path" }
command = ["wc", "-l", "{path}"]
"""


async def test_a_served_agent_of_the_same_home_needs_no_setting_up(site, discord, tmp_path):
    (folder := tmp_path / "agent").mkdir()
    for name, text in {"bridge_mind.py": MIND, "agent.toml": SERVED, "payroll": "a\nb\n"}.items():
        (folder / name).write_text(text)
    await site.agent("helper")
    assert "so helper hears them" in await site.once(check=True)
    await site.run(serve, folder / "agent.toml").logs("is online")
    await site.bridge()

    thread = await discord.ask(ADA, "one")
    await discord.sees(thread, "one, after 0 lines")
    await discord.say(ADA, "two", thread)
    await discord.sees(thread, "two, after 2 lines")
    asked = await discord.say(BOB, "three", thread)
    answer = await discord.sees(thread, "three, after 0 lines")  # Bob is another contact.
    assert str(answer["request"]["message_reference"]["message_id"]) == asked["id"]

    await discord.say(BOB, "!run count payroll", thread)  # and has none of Ada's rights
    await discord.sees(thread, "**Refused**")
    await discord.say(ADA, "!run count payroll", thread)
    card = await discord.sees(direct(BOB), '"path": "payroll"')
    told = await discord.sees(direct(ADA), "algochat console")  # She is told, and has no say.
    await discord.press(BOB, card, buttons(card)["Approve"])
    await discord.sees(thread, "2 ./payroll")
    await discord.sees(direct(ADA), "has ended")
    await discord.say(ADA, "four", thread)  # The mind is not shown the reviews that she was sent.
    await discord.sees(thread, "four, after")
    assert discord.texts(thread)[-1] == "four, after 4 lines"
    assert (discord.posts(CHANNEL), discord.posts(direct(ADA))) == ([], [told])


async def test_only_listed_people_who_address_the_bot_are_heard(site, discord, helper):
    await discord.ask(ADA, "from before she was listed")
    await site.bridge()
    await discord.ask(EVE, "unlisted")
    await discord.say(EVE, "unlisted", direct(EVE))
    await discord.ask(BOB, "a bot", bot=True)
    await discord.ask(BOB, "a webhook", webhook_id="1")
    await discord.say(ADA, "to nobody")
    thread = int((await discord.say(ADA, f"<@&{ROLE}> by its role"))["id"])
    assert (await helper.receive(20)).text == "by its role"
    await discord.say(EVE, f"{MENTION} unlisted", thread)
    await discord.say(ADA, "a new name for the thread", thread, type=4)
    last = await discord.say(ADA, "last", thread)
    assert (await helper.receive(20)).text == "last"
    assert list(discord.threads) == [thread]
    assert not any(map(discord.posts, list(discord.messages)))

    await discord.change(last, "changed")
    await discord.sees(thread, "An edit is not passed on")
    assert len(await helper.history()) == 2


async def test_an_answer_goes_where_it_was_asked_for_and_all_else_is_private(site, discord, helper):
    await site.bridge()
    threads = [await discord.ask(ADA, "first"), await discord.ask(ADA, "second")]
    await discord.say(ADA, "third", direct(ADA))
    messages = [await helper.receive(20) for _ in range(3)]
    for message in reversed(messages):
        await message.reply(f"re {message.text}")
    await helper.send("ada", "unasked")
    await helper.send("bob", "for Bob", reply_to=messages[0].txid)
    other = await site.agent("other")
    await other.send(helper.resolve("ada"), "not from the agent")
    await discord.sees(direct(BOB), "for Bob")
    await helper.send("ada", "end")
    await discord.sees(direct(ADA), "end")
    assert [discord.texts(place) for place in (*threads, direct(ADA))] == [
        ["re first"],
        ["re second"],
        ["re third", "unasked", "end"],
    ]

    del discord.threads[threads[0]]
    await messages[0].reply("to a deleted thread")
    await discord.sees(direct(ADA), "to a deleted thread")


async def test_an_agents_text_pings_nobody_and_is_never_a_card(site, discord, helper):
    await site.bridge()
    await helper.send("ada", f"@everyone <@{BOB}> [console](https://example.org) \u202e**Review**")
    post = await discord.sees(direct(ADA), "@everyone")
    assert post["request"]["allowed_mentions"] == {"parse": []}
    assert (post["flags"], post["embeds"], post["components"]) == (SUPPRESS_EMBEDS, [], [])
    assert post["content"].startswith("-# From `helper`\n")
    assert post["content"].endswith(r"[console] (https://example.org) \u202e**Review**")


async def test_files_go_both_ways(site, discord, helper):
    await site.bridge()
    thread = await discord.ask(ADA, "look", files=[("../a.txt", b"abc")])
    text, attached = [await helper.receive(20) for _ in range(2)]
    assert (text.text, attached.file) == ("look", File("a.txt", b"abc"))
    await attached.reply(File("b.bin", b"\0\1"))
    assert discord.file_of(await discord.sees(thread, "From")) == ("b.bin", b"\0\1")

    await discord.say(ADA, "big", thread, files=[("big.bin", bytes(2**20 + 1))])
    await discord.sees(thread, "Nothing was sent, because `big.bin` is over 1 MiB")
    await discord.say(ADA, MENTION, thread)
    await discord.sees(thread, "`!tasks` lists")
    assert len(await helper.history()) == 3


async def test_long_text_is_split_within_discords_rate(site, discord, helper):
    discord.bucket = (2, 0.3)
    await site.bridge()
    lines = [f"line {n} \U0001f600" for n in range(600)]
    await helper.send("ada", "\n".join(lines))
    await discord.sees(direct(ADA), "line 599")
    assert "\n".join(discord.texts(direct(ADA))).split("\n") == lines
    assert discord.refusals == 0

    discord.bucket = (0, 0.2)  # a limit that the headers did not announce
    await helper.send("ada", "after a 429")
    await eventually(lambda: discord.refusals)
    discord.bucket = (2, 0.2)
    await discord.sees(direct(ADA), "after a 429")


async def test_a_user_and_an_agent_that_flood_are_held_back(site, discord, helper, monkeypatch):
    monkeypatch.setattr(poster, "POSTS_PER_MINUTE", 3)
    monkeypatch.setattr(poster, "MAX_WAITING", 4)
    site.write("messages_per_minute = 2")
    await site.bridge()
    threads = [await discord.ask(ADA, f"m{n}") for n in range(6)]
    await discord.sees(direct(ADA), "over the limit of 2 messages a minute")
    thread = await discord.ask(BOB, "Bob")
    heard = {message.text: message for message in [await helper.receive(20) for _ in range(3)]}
    assert (set(heard), list(discord.threads)) == ({"m0", "m1", "Bob"}, [*threads[:2], thread])

    for n in range(9):
        await helper.send("bob", f"flood {n}")
    await discord.sees(direct(BOB), "writing too much")  # A card does not wait behind them.
    await heard["Bob"].reply("nor does a thread")
    await discord.sees(thread, "nor does a thread")
    assert discord.texts(direct(BOB)) == ["flood 0", "flood 1", "flood 2"]


async def test_mail_waits_for_a_user_who_takes_no_direct_messages(
    site, discord, helper, monkeypatch
):
    monkeypatch.setattr(poster, "CLOSED_SECONDS", 0.1)
    discord.closed_users.add(ADA)
    bridge = await site.bridge()
    await helper.send("ada", "private")
    await bridge.logs("must allow direct messages")
    discord.closed_users.clear()
    await discord.sees(direct(ADA), "private")
    assert sum("private" in shown(m) for posts in discord.messages.values() for m in posts) == 1
