import pytest

from algochat import Call, File


@pytest.fixture
async def builder(start, alice):
    """Alice's contact. She holds `build:web` from its root."""
    human, builder = await start("human"), await start("builder")
    builder.trust_root(human.address)
    alice.trust(builder.address, "builder")
    alice.trust(human.address)
    builder.built = []

    @builder.task(scope="build:{target}", description="Build one target.")
    async def build(target: str, call: Call, ask: bool = False) -> dict:
        builder.built.append(target)
        name = await call.question("What shall I call it?") if ask else "out.txt"
        return {"target": target, "log": File(name, b"ok")}

    builder.grant_to_alice = human.grant(alice.address, ["build:web"])
    builder.human = human
    await human.send_grant(builder.grant_to_alice)
    return builder
