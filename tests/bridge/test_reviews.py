"""Reviews as private cards, and what their buttons can and cannot do."""

import asyncio
import time

import pytest

from algochat import Refused, Review, Rule
from algochat.bridge import reviews
from algochat.delegation.approval import Quorum
from algochat.notify.review_notice import ReviewNotice
from tests.bridge.discord_mock import ADA, BOB, CHANNEL, EVE, buttons, direct, shown
from tests.support import eventually, raises


@pytest.fixture
async def push(site, helper):
    """Starts a job that waits for Ada's bridge identity."""
    coder = await site.agent("coder")
    helper.trust_root(coder.address)

    @helper.task(scope="push")
    async def push(branch: str) -> str:
        return f"pushed {branch}"

    helper.set_policy([Rule(scope="push", action="review", approvers=["ada"])])
    return lambda branch="main": coder.start(helper.address, "push", {"branch": branch})


def made_up(receiver, approver, task="deploy", seconds=600):
    return Review(
        version=1,
        genesis_hash=receiver.genesis_hash,
        receiver=receiver.address,
        request="r",
        caller=receiver.address,
        via=(),
        task=task,
        arguments="{}",
        scopes=("deploy",),
        quorums=(Quorum(needed=1, approvers=(approver,)),),
        deadline=int(time.time()) + seconds,
        nonce="0" * 64,
    )


async def refusal(discord, user, card, custom_id):
    id_ = await discord.press(user, card, custom_id)
    await eventually(lambda: id_ in discord.callbacks)
    return discord.callbacks[id_]["data"]["embeds"][0]["description"]


async def test_only_the_cards_own_user_approves_and_the_record_says_who(
    site, discord, helper, push
):
    bridge = await site.bridge()
    job = await push()
    card = await discord.sees(direct(ADA), 'Arguments: {"branch": "main"}')
    approve, deny = buttons(card).values()
    await bridge.stop()
    bridge = await site.bridge()  # Buttons outlast a restart.

    unlisted = await discord.press(EVE, card, approve)
    assert "not waiting for you" in await refusal(discord, BOB, card, approve)
    assert "not waiting for you" in await refusal(discord, ADA, card | {"id": "1"}, approve)
    assert len(await helper.reviews()) == 1
    await discord.press(ADA, card, approve)
    assert await refusal(discord, ADA, card, deny)
    assert await job.result(timeout=20) == "pushed main"

    assert await discord.sees(direct(ADA), "**approval** was sent") is card
    assert (buttons(card), len(discord.posts(direct(ADA)))) == ({}, 1)
    assert unlisted not in discord.callbacks
    assert (discord.posts(CHANNEL), discord.posts(direct(BOB))) == ([], [])
    [allowed] = [decision for decision in helper.audit() if decision.outcome == "allowed"]
    assert [approval.signer for approval in allowed.approvals] == [site.address("discord-ada")]
    await bridge.logs(f"ada (Discord user {ADA}) pressed Approve on review")


async def test_a_denial_and_a_withdrawn_review(site, discord, push):
    await site.bridge()
    job = await push("first")
    card = await discord.sees(direct(ADA), "first")
    await discord.press(ADA, card, buttons(card)["Deny"])
    with raises(Refused, "denied"):
        await job.result(timeout=20)

    job = await push("second")
    approve = buttons(card := await discord.sees(direct(ADA), "second"))["Approve"]
    await job.cancel()
    assert await discord.sees(direct(ADA), "has ended") is card
    assert buttons(card) == {}
    assert "not waiting for you" in await refusal(discord, ADA, card, approve)


async def test_a_removed_user_is_silenced_with_their_buttons(site, discord, helper, push):
    bridge = await site.bridge()
    await push()
    card = await discord.sees(direct(ADA), "main")
    await bridge.stop()
    site.write(users=f"users.bob = {BOB}")
    bridge = await site.bridge()
    await discord.press(ADA, card, buttons(card)["Approve"])
    await discord.ask(ADA, "while removed")
    await discord.ask(BOB, "Bob")
    assert (await helper.receive(20)).text == "Bob"
    assert (discord.callbacks, len(await helper.reviews())) == ({}, 1)

    await bridge.stop()
    site.write()
    await site.bridge()
    await discord.ask(ADA, "listed again")
    assert (await helper.receive(20)).text == "listed again"


async def test_a_notice_for_a_persons_own_key_points_to_the_console(site, discord, helper, start):
    site.write('owner = "bob"')
    await site.bridge()
    person, other = await start("person"), await site.agent("other")
    review = made_up(helper, person.address)
    await helper.send("ada", ReviewNotice.opened(review).content())
    card = await discord.sees(direct(ADA), "algochat console")
    assert buttons(card) == {}
    assert "cannot be answered" in await refusal(discord, ADA, card, f"Approve:{review.id}")

    await other.send(helper.resolve("ada"), ReviewNotice.ended(review.id).content())
    await helper.send(site.address("discord"), ReviewNotice.opened(review).content())
    await discord.sees(
        direct(BOB), "algochat console"
    )  # What the bridge is told goes to its owner.
    await helper.send("ada", ReviewNotice.opened(made_up(helper, person.address, "b", 4)).content())
    await discord.sees(direct(ADA), "Its time ran out")
    assert "algochat console" in shown(card)  # Only its receiver can end a review.
    await helper.send("ada", ReviewNotice.ended(review.id).content())
    assert await discord.sees(direct(ADA), "has ended") is card


async def test_strangers_get_no_card_and_a_receiver_only_so_many(
    site, discord, helper, start, monkeypatch
):
    monkeypatch.setattr(reviews, "MAX_OPEN", 2)
    stranger, listed, ada = await start("stranger"), await start("listed"), helper.resolve("ada")
    site.write(f'receivers = ["{listed.address}"]')
    bridge = await site.bridge()
    stranger.trust_root(stranger.address)
    stranger.set_policy([Rule(scope="phish", action="review", approvers=[ada])])
    asking = asyncio.create_task(stranger.authorize(stranger.address, "phish"))
    await bridge.logs(f"ada is shown no review from {stranger.address}")
    asking.cancel()
    await stranger.send(ada, ReviewNotice.opened(made_up(stranger, ada, "phish")).content())
    await listed.send(ada, ReviewNotice.opened(made_up(helper, ada, "phish")).content())
    for task in "abcd":
        await listed.send(ada, ReviewNotice.opened(made_up(listed, ada, task)).content())
    await discord.sees(direct(ADA), "More reviews wait")
    posts = discord.posts(direct(ADA))
    assert [bool(buttons(post)) for post in posts] == [True, True, False]
    assert "phish" not in str(posts)
