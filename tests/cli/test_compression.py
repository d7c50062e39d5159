"""Commands compress a whole file, and text only if asked."""

import pytest

from tests.cli.shell import piped

TEXT = "again and " * 2000


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize("command", ["send", "room post", "cost"])
async def test_only_a_file_is_compressed_unasked(tmp_path, command):
    for name in ("alice", "bob"):
        await piped("init", name)
    room = (await piped("room", "create", "bob", "--as", "alice", "--json")).json["id"]
    words = [*command.split(), *{"send": ["bob"], "room post": [room], "cost": []}[command]]
    (file := tmp_path / "text").write_text(TEXT)

    async def fee(*arguments):
        return (await piped(*words, *arguments, "--as", "alice", "--json")).json["fee_microalgos"]

    assert await fee(TEXT) > 5000
    for arguments in ([TEXT, "--compress"], ["--file", str(file)], ["--attach", str(file)]):
        assert await fee(*arguments) == 1000
