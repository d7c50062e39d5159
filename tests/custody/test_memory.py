"""What a thief has written in an identity's memory on chain."""

from algochat import Network
from tests.support import cli


async def test_it_is_withheld_after_a_recovery_and_the_homes_own_entries_are_not(story):
    async with story.agent() as alice:
        for key in ("payee", "plan"):
            await alice.memory.set(key, f"Her {key}", on_chain=True)
        await alice.memory.share("payee")
    async with story.thief() as thief:
        await thief.memory.set("payee", "The thief's payee", on_chain=True)
    await story.recover()
    place = ("--home", story.folder / "alice", "--network", Network.of(story.network).as_text())
    assert "The thief's payee" in (await cli("memory", "list", "--doubted", *place)).out
    async with story.agent() as alice:
        memory = alice.memory
        assert await memory.get("payee") is await memory.for_contact("bob").get("payee") is None
        assert await memory.search("payee") == []
        assert [entry.text for entry in await memory.list(limit=1)] == ["Her plan"]
        assert [entry.text for entry in memory.doubted()] == ["The thief's payee"]
        await memory.forget("payee")
        await memory.set("payee", "Bob")
        assert (await memory.get("payee"), memory.doubted()) == ("Bob", [])
