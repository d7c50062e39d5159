from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel

from algochat import BadInput
from algochat.cli import read_config
from algochat.units import parse_amount
from tests.support import raises


class Seat(BaseModel):
    name: str
    weight: int = 1


class Settings(BaseModel):
    rule: Literal["majority", "unanimity"] = "majority"
    budget: Annotated[str, AfterValidator(parse_amount)] | None = None
    seats: list[Seat] = []
    named: dict[str, Seat | str] = {}


def test_a_file_reads_as_windows_saves_it(tmp_path):
    (path := tmp_path / "a.toml").write_bytes(b'\xef\xbb\xbf[[seats]]\r\nname = "a"\r\n')
    assert read_config(path, Settings).seats == [Seat(name="a")]


@pytest.mark.parametrize(
    ("text", "message", "fix"),
    [
        ('Rule = "majority"', "`Rule` is not a setting", "`rule`"),
        ('[[seats]]\nname = "a"\n[[seats]]\nnmae = "b"', "`seats[2].nmae` is not a", "`name`"),
        ('[named.name]\nname = "a"\nwieght = 2', "`named.name.wieght` is not a", "`weight`"),
        ("colour = 1", "`colour` is not a setting", "rule, budget, seats, named"),
        ("[[seats]]\nweight = 2", "`seats[1].name` is missing", "Add it"),
        ('rule = "unanimous"', "`rule` must be", "`unanimity`"),
        ('[seats]\nname = "a"', "`seats` must be a list", "[[seats]]"),
        ('[[seats]]\nname = "a"\nweight = "hunter2"', "weight` must be a whole number", "no unit"),
        ("budget = 2", "`budget` must be text", "in quotes"),
        ('[[seats]]\nname = "a"\nrule = "majority"', "`seats[1].rule` is not", "Move it above"),
        ('budget = "2"', "`budget`: An amount needs a unit", '"2 ALGO"'),
        ("\nrule = “hunter2”", "line 2", "straight quotes"),
        ('rule = "C:\\Users"', "line 1", "single quotes"),
        ("rule: majority", "line 1", "key = value"),
        ("rule = majority", "line 1", "quotes round text"),
        ('rule =\u00a0"majority"', "line 1", "non-breaking"),
        ("seats = [", "end of document", "Correct"),
        ("a = " + "[" * 5000, "nested too deeply", "Flatten"),
    ],
    ids=lambda value: value[:12],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(tmp_path, text, message, fix):
    (path := tmp_path / "a.toml").write_text(text)
    with raises(BadInput, "bad_config") as caught:
        read_config(path, Settings)
    assert caught.value.message.startswith(str(path))
    assert message in caught.value.message
    assert fix in caught.value.fix
    assert "hunter2" not in str(caught.value)
