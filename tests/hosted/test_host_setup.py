"""An MCP host starts the server with none of this shell's variables."""

from algochat import Network
from tests.support import cli


async def test_the_setup_carries_each_variable_that_the_server_reads(
    network, tmp_path, monkeypatch
):
    where = ("--home", tmp_path, "--network", Network.of(network).as_text(), "--json")
    await cli("init", "ann", "--offline", *where)
    wanted = {"ALGOCHAT_POLL": "30s", "KMD_SERVER": "http://localhost"}
    for name, value in wanted.items():
        monkeypatch.setenv(name, value)
    assert wanted.items() <= (await cli("mcp", "--setup", *where)).json["env"].items()
    monkeypatch.setenv("KMD_SERVER", "http://me:hunter2@localhost")
    assert "hunter2" not in (await cli("mcp", "--setup", *where)).out
