"""Files in messages, from Python, the command line and MCP."""

import os
from base64 import b64decode

import pytest

from algochat import BadInput, File, Identity, NoKey
from tests.cli.shell import piped
from tests.cli.test_mcp import served
from tests.support import raises, sent_by

REPORT = File("résumé 报告.pdf", os.urandom(20_000))


@pytest.fixture
async def friend(here, start):
    """A contact of the command line's agent, which is called `me`."""
    me = (await piped("init", "me", "--json")).json["address"]
    friend = await start("friend", identity=Identity.generate())
    friend.trust(me, "me")
    await piped("contact", "add", friend.address, "friend")
    return friend


async def test_a_file_is_sent_answered_and_posted_for_the_fee_of_its_bytes(alice, bob):
    await alice.send(bob.address, REPORT.data)
    assert (await bob.receive(30)).file is None
    price = await alice.price(REPORT)
    assert price <= await alice.price(REPORT.data + bytes(100))
    assert (await alice.send(bob.address, REPORT)).fee_microalgos == price
    message = await bob.receive(30)
    assert (message.file, message.content, message.text) == (REPORT, REPORT.data, "")
    await message.reply(empty := File("empty", b"", "text/x-nothing"))
    assert (await alice.receive(30)).file == empty
    assert [each.file for each in await alice.history()] == [None, REPORT, empty]
    room = await alice.create_room([bob.address])
    await room.post(REPORT, compress=True)
    assert (await bob.receive(30)).file == REPORT


async def test_what_cannot_arrive_is_refused_before_anything_is_paid(network, start, alice, bob):
    cardless = await start("cardless", publish=False)
    await cardless.send(bob.address, "this announces its keys", classic=True)
    before = len(await sent_by(network, alice))
    with raises(BadInput, "too_large"):
        await alice.send(bob.address, File("big", bytes((1 << 20) + 1)))
    with raises(BadInput, "bad_content"):
        await alice.send(bob.address, {"report": [REPORT]})
    with raises(NoKey, "classic_only"):
        await alice.send(cardless.address, REPORT)
    assert len(await sent_by(network, alice)) == before


async def test_the_largest_file_has_room_for_the_longest_name(alice, bob):
    file = File("é" * 100, bytes(1 << 20), f"{'a' * 127}/{'b' * 127}")
    await alice.send(bob.address, file, reply_to="A" * 52, compress=True)
    assert (await bob.receive(30)).file == file


async def test_commands_send_show_and_save_a_file(friend, tmp_path):
    await piped("send", "friend", "--attach", REPORT.save(tmp_path))
    assert (await friend.receive(30)).file == REPORT
    await piped("send", "friend", "--attach", "-", stdin="piped")
    assert (await friend.receive(30)).file == File("file", b"piped")
    for name, is_renamed in ((".gitignore", True), ("cafe\u0301.md", False)):
        (tmp_path / name).write_text("text")
        said = (await piped("send", "friend", "--attach", tmp_path / name)).out
        assert (f"is sent as {(await friend.receive(30)).file.name}" in said) is is_renamed

    sent = await friend.send("me", File("../.profile", b"echo hi"))
    [mail] = (await piped("inbox", "--json")).json["messages"]
    assert b64decode(mail["base64"]) == b"echo hi"
    assert (mail["file"]["name"], mail["file"]["text"]) == ("_.profile", "echo hi")
    assert "résumé 报告.pdf (application/pdf, 20,000 bytes)" in (await piped("history")).out
    saved = await piped("save", sent.txid, tmp_path, "--json")
    assert saved.json["file"] == str(tmp_path / "_.profile")
    assert (await piped("save", sent.txid, tmp_path / "_.profile", "--json")).code == "bad_file"
    assert (tmp_path / "_.profile").read_bytes() == b"echo hi"


async def test_a_model_sends_and_saves_only_in_the_operators_folders(friend, start, home, tmp_path):
    (inbox := tmp_path / "in").mkdir()
    (config := tmp_path / "mcp.toml").write_text('[files]\nsend = "."\nsave = "in"')
    REPORT.save(tmp_path)
    (tmp_path / ".env").write_text("secret")
    (tmp_path / "link").symlink_to(".env")
    (tmp_path / "up").symlink_to(tmp_path.parent)
    os.mkfifo(tmp_path / "pipe")
    key = next(home.glob("identities/*"))
    stranger = await start("stranger", identity=Identity.generate())
    unasked = await stranger.send(friend.resolve("me"), REPORT)
    async with served("--config", config) as model:
        for name in (
            *(".env", "link", "pipe", "in", "-", "mcp.toml", "a\0", "a" * 5000, __file__, key),
            *(f"{way}/{tmp_path.name}/{REPORT.name}" for way in ("..", "up")),
        ):
            assert await model.refused("send", to="friend", attach=str(name)) == "bad_file"
        await model("send", to="friend", attach=REPORT.name)
        assert (await friend.receive(30)).file == REPORT

        await friend.send("me", REPORT)
        mail = await model("wait")
        assert (mail["file"]["sha256"], mail["base64"]) == (REPORT.sha256, None)
        assert await model.refused("save", txid=mail["txid"], file="elsewhere") == "usage"
        assert await model.refused("save", txid=unasked.txid) == "no_message"
        assert list(inbox.iterdir()) == []
        assert File.read((await model("save", txid=mail["txid"]))["file"]) == REPORT
        assert list(inbox.iterdir()) == [inbox / REPORT.name]
        inbox.rename(tmp_path / "moved")
        assert await model.refused("save", txid=mail["txid"]) == "bad_file"
        assert not inbox.exists()
    async with served() as model:
        assert await model.refused("save", txid=mail["txid"]) == "usage"
        assert await model.refused("send", to="friend", attach=REPORT.name) == "usage"


@pytest.mark.parametrize("folder", [".", "home", "home/identities", "missing"])
async def test_a_model_is_given_no_folder_of_the_agents_to_save_in(home, tmp_path, folder):
    await piped("init", "me", "--offline")
    (config := tmp_path / "mcp.toml").write_text(f'[files]\nsave = "{folder}"')
    assert (await piped("mcp", "--setup", "--config", config, "--json")).code == "bad_config"
