"""A blocked buyer's payment is kept, and the owner is told."""

import pytest

from tests.delegation.team import Edit, posted


@pytest.mark.parametrize("is_blocked_first", [True, False])
async def test_the_owner_is_told_of_a_blocked_buyers_payment(
    start, alice, caplog, is_blocked_first
):
    shop = await start("shop")
    shop.add_task("sell", Edit, public=True, price="1 ALGO")
    await shop.idle()
    await shop.drain()
    if is_blocked_first:
        shop.block(alice.address)
    waiting = await posted(alice, alice.ask(shop.address, "sell", max_price="2 ALGO"))
    await shop.idle()
    shop.block(alice.address)
    told = [line for line in caplog.messages if alice.address in line and "1.005 ALGO" in line]
    assert (len(told), waiting.cancel()) == (1, True)
