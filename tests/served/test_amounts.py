"""A bad amount in a served agent's file is blamed on its key, once."""

import pytest

from tests.support import cli


@pytest.mark.parametrize("key", ["budget", "contact_budget"])
async def test_a_bad_amount_names_its_key_once(tmp_path, key):
    file = tmp_path / "agent.toml"
    file.write_text(f'{key} = "2"\n[tasks.ping]\nscope = "ping"\ncommand = ["echo"]\n')
    error = (await cli("serve", file, "--check", "--json")).json["error"]
    assert error["code"] == "bad_amount"
    assert error["message"].removeprefix(str(file)).count(key) == 1
