import pytest


@pytest.fixture
def home(monkeypatch, tmp_path):
    monkeypatch.setenv("ALGOCHAT_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def here(network, home, monkeypatch):
    """Commands use the test's home and network."""
    urls = f"{network.algod_url},{network.indexer_url},{network.kmd_url}"
    monkeypatch.setenv("ALGOCHAT_NETWORK", urls)
