import json

import pytest
from a2a.client.card_resolver import parse_agent_card

from algochat import PskLink
from algochat.wire.card import Offer, make_card
from algochat.wire.places import DIRECTORY, bulletin
from tests.cli.shell import piped

HOSTILE = "\x1b[2J\x9b1A\r\n\u202e[bold]<b>"


@pytest.fixture
async def me(network, start, monkeypatch, tmp_path):
    """The agent that the commands act as."""
    monkeypatch.setenv("ALGOCHAT_HOME", str(tmp_path / "home"))
    urls = f"{network.algod_url},{network.indexer_url},{network.kmd_url}"
    monkeypatch.setenv("ALGOCHAT_NETWORK", urls)
    return await start("me")


async def test_publish_export_and_withdraw(me):
    run = await piped("publish", "--skill", "Review", "--skill", "go", "--description", "é" * 200)
    assert "in the directory" in run.out
    exported = parse_agent_card(json.loads((await piped("card", "--a2a")).out))
    assert (exported.description, len(exported.skills)) == ("é" * 200, 2)
    assert (await piped("publish", "--withdraw", "--json")).json["listed"] is False


async def test_a_cards_text_is_only_text(me, eve, skill):
    task = Offer.of(HOSTILE, 1, HOSTILE, {})
    card = make_card(eve.identity, 1, HOSTILE, HOSTILE, (skill, HOSTILE), (task,))
    notes = card.notes(1024)
    await eve.post_group(bulletin(eve.address), notes, [0] * len(notes))
    await eve.post(DIRECTORY, card.listing_note())
    for command in (
        ("find", skill),
        ("card", eve.address, "--a2a"),
        ("find", skill, "--json"),
    ):
        shown = (await piped(*command)).out
        assert "[bold]<b>" in shown
        assert not set(shown) & set("\x1b\x9b\r\u202e")
    first, *rest = (await piped("find", "--skill", skill)).out.splitlines()
    assert first == eve.address
    assert all(line.startswith("  ") for line in rest if line)
    assert repr(await me.card(eve.address)).isprintable()


async def test_a_contact_from_request_to_removal(me, peer):
    async def contact(*arguments):
        return (await piped("contact", *arguments)).out.split()[1:]

    await peer.say(me, "may I?")
    assert await contact("accept", peer.address, "pat") == ["pat"]
    assert await contact("rename", "pat", "pam") == ["pam"]
    assert await contact("block", "pam") == ["pam", "(blocked)"]
    assert (await piped("contact", "add", peer.address, "--json")).code == "blocked"
    assert await contact("unblock", "pam") == ["pam"]
    key = (await piped("contact", "verify", "pam", peer.fingerprint, "--json")).json
    assert (key["fingerprint"], key["own_fingerprint"]) == (peer.fingerprint, me.fingerprint)
    assert await contact("remove", "pam") == ["(not", "a", "contact)"]
    assert (await piped("contact", "show", "pam", "--json")).code == "bad_address"


async def test_an_agent_of_the_same_home_cannot_be_removed(me, start):
    await start("bob")
    assert (await piped("contact", "remove", "bob", "--as", "me", "--json")).code == "own_agent"


async def test_a_link_goes_through_files_and_never_an_argument(me, peer, tmp_path):
    path = tmp_path / "link.txt"
    run = await piped("psk", "create", peer.address, "--out", path, "--json")
    secret = path.read_text().split("psk=")[1][:43]
    assert (path.stat().st_mode & 0o777, secret in run.out) == (0o600, False)
    again = await piped("psk", "create", peer.address, "--out", path, "--replace", "--json")
    assert again.code == "bad_file"
    await me.send(peer.address, "hello")
    assert await peer.mail(PskLink.parse(path.read_text()).key) == [(0, "hello")]

    run = await piped("psk", "add", path.read_text().strip())
    assert (run.status, secret in run.out + run.err) == (2, False)
    assert "pre-shared" not in (await piped("psk", "remove", peer.address)).out
    theirs = PskLink(peer.address, bytes(32)).uri
    assert "(pre-shared key)" in (await piped("psk", "add", stdin=f"\ufeff{theirs}\r\n")).out


async def test_a_link_that_cannot_be_written_makes_no_key(me, peer, tmp_path):
    run = await piped("psk", "create", peer.address, "--out", tmp_path / "no" / "link")
    assert (run.status, me.pre_shared()) == (2, [])
    run = await piped("psk", "create", me.address, "--out", tmp_path / "link")
    assert (run.status, (tmp_path / "link").exists()) == (2, False)


async def test_mail_that_waits_for_a_key_is_listed(me, peer):
    me.trust(peer.address, "pat")
    await peer.say(me, "locked", bytes(32))
    await me.history()
    assert "pat (1 held for a key)" in (await piped("contact", "list")).out
