"""The file, `--check`, what is wrong with a bot, and real money."""

import pytest

from algochat import AlgoChatError, BadInput, Identity, terminal
from algochat.bridge import command
from algochat.store.keystore import Keystore
from localnet import Localnet
from tests.bridge.discord_mock import ADA, BOB, CHANNEL, PERMISSIONS, TOKEN, direct
from tests.support import MAINNET, balance, funded, on_chain, raises

ELSEWHERE = Identity(bytes(32)).address


@pytest.mark.parametrize(
    ("settings", "users", "says"),
    [
        ("", "", "No user is listed"),
        ("", "[users]", "No user is listed"),
        ("", 'users.ada = "ada#1234"', "`users.ada`: A Discord id"),
        ("", f"users.ada = {ADA}.0", "A Discord id"),
        ("", f"users = {{ a = {ADA}, b = {ADA} }}", "same id"),
        ('owner = "eve"', f"users.ada = {ADA}", "`owner`"),
        ('budget = "1"', f"users.ada = {ADA}", "`budget`"),
        (f'token = "{TOKEN}"', f"users.ada = {ADA}", "token_env"),
        (f'token_env = "{TOKEN}"', f"users.ada = {ADA}", "token_env"),
    ],
)
async def test_a_wrong_file_refuses_to_start(site, settings, users, says):
    site.write(settings, users, ELSEWHERE)
    with raises(BadInput, "bad_config", says) as caught:
        await site.once()
    assert TOKEN not in str(caught.value)


async def test_each_fault_of_the_bot_has_its_own_message(site, discord, monkeypatch):
    async def fails(says):
        with raises(BadInput, "bad_bot", says) as caught:
            await site.once()
        assert "real_token" not in str(caught.value)

    site.write(agent=ELSEWHERE)
    discord.permissions = PERMISSIONS & ~(1 << 35)
    await fails("In #agents, the bot lacks: Create Public Threads")
    site.file.write_text(site.file.read_text().replace(str(CHANNEL), str(CHANNEL + 99)))
    await fails("cannot see the channel .* invite it at")
    discord.flags = 0
    await fails("Turn on Message Content Intent")
    monkeypatch.setenv("DISCORD_TOKEN", f"{TOKEN}2")
    await fails("refuses the bot's token")
    for token in ("", f"Bot {TOKEN}", f"{TOKEN}\nX: y"):
        monkeypatch.setenv("DISCORD_TOKEN", token)
        await fails("holds no bot's token")

    monkeypatch.setenv("DISCORD_TOKEN", TOKEN)
    discord.is_down = True
    with raises(AlgoChatError, "discord_unreachable"):
        await site.once(check=True)
    monkeypatch.setattr(command, "find_spec", lambda _: None)
    with raises(BadInput, "no_discord", "pip install"):
        await site.once()


async def test_check_says_what_another_home_needs_and_spends_nothing(site, network, alice):
    site.write(agent=alice.address)
    said = await site.once(check=True)
    assert f'[contacts]\n"discord-ada" = "{site.address("discord-ada")}"' in said
    for name in ("discord", "discord-ada"):
        assert await on_chain(network, address=site.address(name)) == []

    site.write(users=f"users.ada = {BOB + 1}", agent=alice.address)
    with raises(BadInput, "name_taken"):  # or the new person would get the rights of the old
        await site.once(check=True)


async def test_a_name_never_stays_with_another_persons_id(site, helper):
    """Or a policy that names discord-ada would give Bob the button."""
    site.write(users=f"users = {{ ada = {BOB}, bob = {ADA} }}")
    with raises(BadInput, "name_taken", "discord-ada"):
        await site.once(check=True)


async def test_two_spellings_of_a_name_are_not_one_key(site, monkeypatch):
    """On a disk that ignores case, as a Mac's does, the second would pass for the first."""
    entry = Keystore.entry
    monkeypatch.setattr(Keystore, "entry", lambda self, name: entry(self, name.lower()))
    site.write(users=f"users = {{ eve = {ADA}, Eve = {BOB} }}", agent=ELSEWHERE)
    with raises(BadInput, "name_taken", "discord-Eve"):
        await site.once(check=True)


async def test_the_bridge_never_runs_with_its_agents_key(site, monkeypatch):
    """It would take that agent's mail."""
    monkeypatch.setenv("ALGOCHAT_MNEMONIC", Identity(bytes(32)).mnemonic())
    site.write(agent=ELSEWHERE)
    with raises(BadInput, "self_send"):
        await site.once(check=True)


async def test_the_users_keys_get_the_bridges_passphrase_and_no_other(site, monkeypatch):
    keystore = Keystore(site.home)
    keystore.add("discord", Identity.generate(), "the bridge's own")
    monkeypatch.setenv("ALGOCHAT_PASSPHRASE", "which the home's agents know")
    monkeypatch.setattr(terminal, "is_attended", lambda: True)
    monkeypatch.setattr(terminal, "ask", lambda *_, **__: "the bridge's own")
    site.write(users=f"users.ada = {ADA}", agent=ELSEWHERE)
    await site.once(check=True)
    assert keystore.load("discord-ada", "the bridge's own")


@pytest.mark.parametrize(("code", "says"), [(4004, "token"), (4014, "Intent"), (4011, "4011")])
async def test_a_bot_that_discord_turns_out_ends_the_bridge(site, discord, helper, code, says):
    bridge = await site.bridge()
    await discord.disconnect(code)
    with raises(BadInput, "bad_bot", says):
        await bridge.task


async def test_one_process_at_a_time(site, helper):
    await site.bridge()
    with raises(BadInput, "already_running"):
        await site.once()


async def test_real_money_comes_from_one_budget_and_goes_back(site, discord, monkeypatch):
    monkeypatch.setenv("ALGOCHAT_PASSPHRASE", "correct horse")
    async with Localnet(genesis=MAINNET) as net:
        site.network, identity = net, await funded(net)
        helper = await site.agent("helper", identity=identity, budget="1 ALGO")
        site.write(agent=helper.address)
        with raises(BadInput, "bad_config", "has no `budget`"):
            await site.once()
        site.write('budget = "0.45 ALGO"', agent=helper.address)
        assert "about 0.42 ALGO" in await site.once(check=True)
        assert all(entry.is_protected for entry in Keystore(site.home).entries().values())
        own = await site.agent("discord", publish=False)
        await net.fund(own.address, 5_000_000)
        helper.trust(site.address("discord-ada"))

        bridge = await site.bridge()
        await discord.say(ADA, "", direct(ADA), files=[("big", bytes(range(256)) * 3000)])
        await discord.sees(direct(ADA), "budget")
        await discord.say(ADA, "small", direct(ADA))
        assert (await helper.receive(20)).text == "small"
        assert 4_550_000 <= await balance(net, own) < 4_600_000

        await bridge.stop()
        site.write('budget = "0.45 ALGO"', f"users.bob = {BOB}", helper.address)
        assert f"User {ADA} gave back 0.09" in await site.once(sweep=True)
        assert await balance(net, own) > 4_750_000  # Each account keeps 0.1 ALGO.
        await site.close()


async def test_a_send_past_a_users_budget_takes_nothing_from_the_others(site, discord, monkeypatch):
    monkeypatch.setenv("ALGOCHAT_PASSPHRASE", "correct horse")
    async with Localnet(genesis=MAINNET) as net:
        site.network = net
        helper = await site.agent("helper", identity=await funded(net), budget="1 ALGO")
        settings = 'budget = "2 ALGO"\nuser_budget = "0.05 ALGO"'
        site.write(settings, f"users.ada = {ADA}", helper.address)
        own = await site.agent("discord", publish=False)
        await net.fund(own.address, 5_000_000)
        await site.bridge()
        before = await balance(net, own)
        await discord.say(ADA, "", direct(ADA), files=[("big", bytes(range(256)) * 3000)])
        await discord.sees(direct(ADA), "of the daily 0.05 ALGO")
        assert await balance(net, own) == before
        await site.close()
