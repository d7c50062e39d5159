"""`algochat memory`, with each command in a process of its own."""

import pytest

from tests.support import cli


@pytest.fixture
def run(network, tmp_path, monkeypatch):
    monkeypatch.setenv("ALGOCHAT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("ALGOCHAT_NETWORK", f"{network.algod_url},{network.indexer_url}")
    monkeypatch.setenv("ALGOCHAT_TOKEN", network.token)
    return lambda *arguments, **options: cli("memory", *arguments, **options)


async def test_an_entry_on_chain_shows_its_price_and_changes_only_when_asked(run, alice):
    made = await run("set", "plan", "--on-chain", stdin=b"ship \x1b[2J in June")
    assert "0.1 ALGO locked" in made.out
    assert "does not erase the ledger" in made.out
    for refused in (("set", "plan", "new"), ("forget", "plan")):
        assert (await run(*refused, "--json")).json["error"]["code"] == "on_chain"
    assert "ship \\x1b[2J in June" in (await run("get", "plan")).out
    gone = (await run("forget", "plan", "--on-chain", "--json")).json
    assert (gone["fee_microalgos"], gone["locked_microalgos"]) == (1000, -100_000)
    assert await alice.memory.get("plan") is None


async def test_a_lesson_added_in_one_process_is_recalled_in_another(run, alice, bob):
    room = await alice.create_room([bob.address])
    added = await run("set", "lesson", "Warm the cache", "--room", room.id, "--as", "alice")
    assert added.status == 0
    [entry] = (await run("search", "cache", "--as", "bob", "--json")).json["entries"]
    assert (entry["text"], entry["author_name"], entry["room"]) == (
        "Warm the cache",
        "alice",
        room.id,
    )


async def test_a_long_list_says_how_to_go_on(run, alice):
    for key in "abc":
        await alice.memory.set(key, "text")
    page = (await run("list", "--limit", "2", "--json")).json
    assert ([entry["key"] for entry in page["entries"]], page["next_after"]) == (["a", "b"], "b")
