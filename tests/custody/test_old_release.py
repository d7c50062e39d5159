"""Release 0.2.0 as the peer of an identity that has been recovered or has retired."""

from algochat import Identity, NoKey
from tests.custody.test_retire import retired
from tests.peers.test_release_0_2 import old, release  # noqa: F401
from tests.support import raises, sent_by


async def test_neither_side_pays_for_mail_that_would_be_dropped(story, old):  # noqa: F811
    await story.recover()
    assert await old(story) == "rekeyed"
    async with story.agent() as alice:
        before = await sent_by(story.network, alice)
        with raises(NoKey, "old_release"):
            await alice.send(old.address, "hello")
        with raises(NoKey, "old_release"):
            await alice.create_room([old.address])
        assert await sent_by(story.network, alice) == before


async def test_it_opens_no_channel_to_a_retired_identity(plain, old):  # noqa: F811
    await retired(plain, Identity.generate())
    assert await old(plain) == "bad_data"
