"""The ways to name a network. Nothing here connects to one."""

import pytest

from algochat import BadInput, Network

A, B, C = (f"http://{name}.test:1" for name in "abc")
ALGOKIT = {
    "ALGOD_SERVER": "http://localhost",
    "ALGOD_PORT": "4001",
    "ALGOD_TOKEN": "secret",
    "INDEXER_SERVER": "http://localhost",
    "INDEXER_PORT": "8980",
}


@pytest.fixture
def environment(monkeypatch):
    def environment(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return environment


@pytest.mark.parametrize(
    "network",
    [
        Network(A, B),
        Network(A, B, "a" * 64, C),
        Network(A, B, "t0k=", C, indexer_token="", kmd_token="k"),
    ],
)
def test_the_text_of_a_network_gives_it_back(network):
    assert Network.of(network.as_text()) == Network.of(network) == network
    assert "token" not in repr(network)


def test_a_token_in_the_text_comes_before_the_general_one():
    network = Network.of(f" {A}, {B} , Token = Mine,indexer_token=Theirs,\n", "general")
    tokens = network.token, network.token_for("indexer"), network.token_for("kmd")
    assert tokens == ("Mine", "Theirs", "Mine")
    assert Network.of(f"{A},{B}", "general").token == "general"


@pytest.mark.parametrize("text", ["main", A, f"{A},token=secret", f"{A},{B},tokn=secret"])
def test_a_bad_network_is_refused_without_an_echo(text):
    with pytest.raises(BadInput, match="ALGOD_URL,INDEXER_URL") as caught:
        Network.of(text)
    assert caught.value.code == "bad_network"
    assert "secret" not in str(caught.value)


def test_the_default_is_algokits_localnet_unless_its_variables_say_otherwise(environment):
    environment({"ALGOCHAT_LOCALNET_PORTS": ""})
    usual = Network.of("http://127.0.0.1:4001,http://127.0.0.1:8980,http://127.0.0.1:4002")
    assert Network.of() == usual
    environment(ALGOKIT)
    network = Network.of()
    assert (network.algod_url, network.kmd_url) == (
        "http://localhost:4001",
        "http://localhost:4002",
    )
    assert network.token_for("indexer") == network.token_for("kmd") == "secret"
    assert Network.of("localnet") == usual


def test_algods_token_is_not_sent_to_another_host(environment):
    environment(ALGOKIT | {"ALGOD_SERVER": "https://a.test/v1", "ALGOD_PORT": "443"})
    network = Network.of()
    assert (network.algod_url, network.kmd_url) == ("https://a.test:443/v1", None)
    assert (network.token, network.token_for("indexer")) == ("secret", "")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("INDEXER_SERVER", ""),
        ("ALGOD_SERVER", "localhost"),
        ("ALGOD_PORT", "many"),
        ("KMD_PORT", "99999"),
        ("ALGOCHAT_LOCALNET_PORTS", "1,1,2"),
    ],
)
def test_a_bad_variable_is_named(environment, name, value):
    environment(({} if "LOCALNET" in name else ALGOKIT) | {name: value})
    with pytest.raises(BadInput, match=name) as caught:
        Network.of()
    assert caught.value.code == ("bad_ports" if "LOCALNET" in name else "bad_network")
