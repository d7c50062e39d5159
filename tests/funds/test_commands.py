"""`balance`, `pay`, `sweep` and `fund --from`, where money is real."""

import signal

import pytest

from algochat import Identity
from tests.cli.shell import Piped, piped, typed
from tests.support import balance, eventually, unreachable_for_posts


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


async def interrupted(relay, *words):
    """Run a command as `rich`, and press Ctrl-C while the node takes no submission."""
    relay.algod, network = unreachable_for_posts, f"{relay.algod_url},{relay.indexer_url}"
    command = Piped(*words, "--as", "rich", ALGOCHAT_NETWORK=network)
    await eventually(lambda: "/v2/transactions" in relay.paths)
    command.signal(signal.SIGINT)
    return await command.end()


@pytest.mark.parametrize(
    ("words", "microalgos"),
    [
        (("pay", "child", "1 ALGO"), 1_000_000),
        (("sweep", "child", "--yes"), 9_899_000),
        (("fund", "--from", "rich", "--to", "child"), 1_100_000),
    ],
)
async def test_a_payment_that_was_interrupted_is_shown_and_not_made_twice(relay, words, microalgos):
    child = (await piped("whoami", "--as", "child", "--json")).json["address"]
    first = await interrupted(relay, *words)
    assert (first.status, child in first.err, "Do not pay again" in first.err) == (130, True, True)
    assert child in (await piped("balance", "--as", "rich")).out
    [stored] = (await piped("balance", "--as", "rich", "--json")).json["on_its_way"]
    assert (stored["microalgos"], stored["txid"] in first.err) == (microalgos, True)

    error = (await piped(*words, "--as", "rich", "--json")).json["error"]
    assert error["code"] == "earlier_payment"
    assert f"{stored['txid']}, has now been made" in error["message"]
    assert await spendable("child") == microalgos - 100_000
    assert (await piped(*words, "--as", "rich")).status == 0


async def test_an_interrupted_payment_holds_up_no_other_receiver(network, relay):
    await interrupted(relay, "pay", "child", "1 ALGO")
    other = Identity.generate()
    assert (await piped("pay", other.address, "2 ALGO", "--as", "rich")).status == 0
    assert (await balance(network, other), await spendable("child")) == (2_000_000, 900_000)


async def test_a_payment_that_has_expired_is_forgotten_and_can_be_made_again(network, relay):
    await interrupted(relay, "pay", "child", "8 ALGO")
    assert await spendable("rich") == 1_899_000
    await network.advance(rounds=1100)
    held = (await piped("balance", "--as", "rich", "--json")).json
    assert (held["spendable_microalgos"], held["on_its_way"]) == (9_900_000, [])
    assert (await piped("pay", "child", "8 ALGO", "--as", "rich")).status == 0
    assert await spendable("child") == 7_900_000
