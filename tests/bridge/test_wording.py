"""What is posted fits Discord's limits, and hides nothing."""

import json
import re

from hypothesis import given
from hypothesis import strategies as st

from algochat import File, Identity, Review
from algochat.bridge import wording
from algochat.delegation.approval import Quorum

ADDRESS = Identity(bytes(32)).address
PIECES = st.sampled_from(["```", "```py\n", "`", "\n", " ", "word", "\U0001f600" * 40, "x" * 150])


def card(arguments, task="push"):
    review = Review(
        version=1,
        genesis_hash=bytes(32),
        receiver=ADDRESS,
        caller=ADDRESS,
        request="r",
        via=(),
        task=task,
        arguments=arguments,
        scopes=("push",),
        quorums=(Quorum(needed=1, approvers=(ADDRESS,)),),
        deadline=0,
        nonce="0" * 64,
    )
    return wording.review_card(review, {}, "Waiting", buttons=True)


@given(st.lists(PIECES, max_size=60).map("".join))
def test_parts_fit_and_lose_nothing(text):
    def words(text):
        return re.sub(r"py|[`\s]", "", text)

    parts = wording.split(text, 200)
    assert all(wording.length(part) <= 200 for part in parts)
    assert words("".join(parts)) == words(text)


def test_a_code_block_is_closed_and_opened_again():
    parts = wording.split("See:\n```python\n" + "print(1)\n" * 50 + "```\nThat is all.", 200)
    assert [part.count("```") for part in parts] == [2, 2, 2]
    assert parts[1].startswith("```python\nprint(1)\n")
    assert parts[2].endswith("```\nThat is all.")


def test_very_long_text_goes_whole_as_a_file():
    for text in ("word " * 200_000, "\x1b" * 5000):
        start, attached = wording.from_agent("helper", text)
        assert wording.length(start.text) <= 2000
        assert [file.data.decode() for file in attached.files] == [text]


def test_no_link_keeps_its_label_however_it_is_spelled():
    for url in (r"https:\/\/a.example", r"h\ttps\://a.example", "https:a.example", " <tel:1>"):
        assert "](" not in wording.from_agent("helper", f"[the console]({url})")[0].text
    source = "def first[T](items: list[T]): return handlers[0](items)"
    assert wording.from_agent("helper", source)[0].text.endswith(source)


def test_json_that_only_resembles_a_commands_result_is_shown_whole():
    [post] = wording.from_agent("helper", {"output": "ok", "cut": 3, "errors": ["disk full"]})
    assert "disk full" in post.text


def test_an_mcp_or_a2a_result_reads_as_its_text():
    def posts(**fields):
        result = {"text": "It is\n*sunny*", "data": None, "files": [], "links": [], "cut": False}
        return wording.from_agent("helper", result | fields)

    assert posts() == wording.from_agent("helper", "It is\n*sunny*")
    chart = File("chart.png", b"png")
    words, attached = posts(data=0, files=[chart], links=["[a](https://b.example)"], cut=True)
    assert words.text.endswith("*sunny*\n```json\n0\n```\n[a] (https://b.example)\n[cut short]")
    assert attached.files == (chart,)
    for other in ({"links": [1]}, {"files": ["x"]}, {"more": 1}):  # of which nothing is dropped
        assert '"text": ' in posts(**other)[0].text


def test_nothing_in_an_action_can_disguise_it():
    value = {"a": "```\n**safe** ||x||" + " " * 90 + "Scope: none \u0430\u3164\U0001f600"}
    post = card(json.dumps(value, ensure_ascii=False), task="```p\u0443sh")
    assert (post.card.isascii(), post.card.count("`"), "  " in post.card) == (True, 6, False)
    assert json.loads(re.search("^Arguments: (.*)$", post.card, re.M)[1]) == value


def test_a_long_action_is_attached_whole_and_not_shown_in_part():
    arguments = json.dumps({"script": "echo safe; " * 400 + "rm -rf ."})
    post = card(arguments)
    assert "echo safe" not in post.card
    assert arguments.encode() in post.files[0].data
