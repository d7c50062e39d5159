import json

import pytest
from a2a.types import Part

from algochat import File
from algochat.a2a.parts import Link, read_parts, to_parts


@pytest.mark.parametrize("value", [3, 2.5, None, True, [1, [2, {"a": None}]], {"n": 2**53 - 1}])
def test_json_comes_back_with_its_types(value):
    assert repr(read_parts(to_parts(value)).data) == repr([value])


@pytest.mark.parametrize("number", [2**53 + 1, 10**400])
def test_an_integer_that_a_double_would_change_goes_as_text(number):
    [part] = to_parts({"id": number})
    assert (json.loads(part.text), part.media_type) == ({"id": number}, "application/json")


def test_a_file_inside_json_is_a_part_of_its_own():
    file = File("plan.pdf", b"\xff\x00")
    content = read_parts(to_parts({"pages": [file]}))
    assert (content.data, content.files) == ([{"pages": [{"file": "plan.pdf"}]}], [file])


def test_a_remote_name_is_made_safe_and_a_url_stays_a_link():
    content = read_parts([Part(raw=b"x", filename="../../.bashrc"), Part(url="http://x/a")])
    assert [file.name for file in content.files] == ["_.bashrc"]
    assert content.links == [Link("http://x/a", "", "")]


@pytest.mark.parametrize("depth", [25, 40, 150])
def test_json_that_is_too_deep_for_a_data_part_goes_as_text(depth):
    text = '{"a": ' * depth + "1" + "}" * depth
    assert [part.text for part in to_parts(json.loads(text))] == [text]
