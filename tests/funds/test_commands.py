"""`balance`, `pay`, `sweep` and `fund --from`, where money is real."""

import pytest

from algochat import Identity
from tests.cli.shell import piped, typed
from tests.support import balance


@pytest.fixture(autouse=True)
async def agents(network, tmp_path, monkeypatch):
    """A home with `rich`, which holds 10 ALGO, and the empty `child`."""
    monkeypatch.setenv("ALGOCHAT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("ALGOCHAT_NETWORK", f"{network.algod_url},{network.indexer_url}")
    monkeypatch.setenv("ALGOCHAT_PASSPHRASE", "correct horse")
    monkeypatch.setenv("ALGOCHAT_BUDGET", "20 ALGO")
    await piped("init", "child", "--offline")
    await network.fund((await piped("init", "rich", "--offline", "--json")).json["address"], 10**7)


async def spendable(name):
    return (await piped("balance", "--as", name, "--json")).json["spendable_microalgos"]


async def test_one_agent_funds_another_once_and_gets_it_back():
    for _ in range(2):
        run = await piped("fund", "2 ALGO", "--from", "rich", "--as", "child")
        assert (run.status, run.out.split()[-2]) == (0, "2.1"), run.err
    assert (await piped("balance", "--as", "child")).out == "2 ALGO to spend, and 0.1 ALGO locked\n"

    assert (await piped("sweep", "rich", "--as", "child")).status == 2  # nobody to ask
    declined = await typed("sweep", "rich", "--as", "child", answers=[("2 ALGO to", "n")])
    assert (declined.status, await spendable("child")) == (2, 2_000_000)
    swept = await piped("sweep", "rich", "--as", "child", "--yes", "--json")
    assert (swept.json["microalgos"], await spendable("rich")) == (1_999_000, 9_798_000)
    assert (await piped("sweep", "rich", "--as", "child")).out == "There is nothing to sweep.\n"


async def test_pay_needs_no_card_and_keeps_to_the_budget(network):
    other = Identity.generate()
    words = ("pay", other.address, "1 ALGO", "--as", "rich", "--json", "--once")
    assert (await piped(*words, "a")).json["receiver"] == other.address
    assert (await piped(*words, "a")).json["error"]["code"] == "already_paid"
    assert (await piped(*words, "b", ALGOCHAT_BUDGET="2 ALGO")).json["error"][
        "code"
    ] == "over_budget"
    assert await balance(network, other) == 1_000_000


async def test_a_wrong_name_pays_nothing():
    for words, code in [
        (("fund", "--from", "rick", "--as", "child"), "no_agent"),
        (("fund", "--from", "rich", "--as", "rich"), "self_send"),
        (("pay", "child", "1", "--as", "rich"), "bad_amount"),
    ]:
        assert (await piped(*words, "--json")).json["error"]["code"] == code
    assert await spendable("rich") == 9_900_000
