import pytest

from algochat import Agent, Identity


class Move:
    """Bob, in his old home and in a new one, and the file that goes between them."""

    def __init__(self, network, folder):
        self.network, self.folder, self.file = network, folder, folder / "bob.backup"
        self.identity = Identity.generate()

    def bob(self, home, **options):
        options = {"network": self.network, "identity": self.identity} | options
        return Agent("bob", home=self.folder / home, **options)

    async def restored(self, home="new", **options):
        bob = self.bob(home)
        await bob.backups.restore(self.file, self.identity, **options)
        return bob


@pytest.fixture
def move(network, tmp_path):
    return Move(network, tmp_path)


@pytest.fixture
async def old(move, alice):
    """Bob in his old home, with Alice as a contact. A test stops him with `__aexit__`."""
    async with move.bob("old") as bob:
        bob.trust(alice.address, "alice")
        alice.trust(bob.address)
        yield bob
