"""Which posts a bot answers, and how it reads a command."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from algochat import BotMode, Identity
from algochat.serve.slash import CUT, fit
from algochat.wire import room_text
from algochat.wire.room_bot import Listener, split_arguments
from tests.peers.current_client import frame

ME, OTHER = Identity.generate().address, Identity.generate().address
BOT = Listener("helper", ME, {"help", "count"})


def modes(plaintext, is_reply=False):
    post = room_text.decode(plaintext.encode())
    return "".join(str(m.value) for m in BotMode if BOT.answers(m, post, is_reply=is_reply))


ANSWERED = {
    "Hello": "2",
    "@helper hello": "12",
    "(@HELPER).": "12",
    "@ADDRESS, hi": "12",
    "@address": "12",
    "me@helper": "2",
    "é@helper": "2",
    "@@helper": "2",
    ".@helper": "2",
    "@helpers": "2",
    "@helper-two": "2",
    "@helper_": "2",
    "/help": "23",
    "  /COUNT a\n": "23",
    "/count\na": "23",
    "/count@Helper a": "23",  # the @ follows a word character, so it is no mention
    "/count@ADDRESS": "23",
    "/count @helper": "123",
    "@helper /count": "12",
    "/count@other a": "2",
    "/count@helper2": "2",
    "/count@": "2",
    "/count,": "2",
    "/counts": "2",
    "/ count": "2",
    "say /count": "2",
}


@pytest.mark.parametrize(("text", "expected"), ANSWERED.items())
def test_which_modes_answer(text, expected):
    assert modes(text.replace("ADDRESS", ME).replace("address", ME.lower())) == expected


def test_a_frames_mention_counts_by_its_address_and_a_reply_only_in_two_modes():
    assert modes(frame("😀 @Robot hi", {"@Robot": ME})) == "12"
    assert modes(frame("😀 @Robot hi", {"@Robot": OTHER})) == "2"
    assert modes("Thanks", is_reply=True) == "12"


def test_a_command_may_follow_the_bots_own_name():
    assert BOT.command_in(" @Helper: /Count  a\n b ") == ("count", "a\n b")
    assert BOT.command_in(f"@{ME} /help") == ("help", "")
    for text in ("@other /count", "@helper please /count", "@helper /count@other"):
        assert BOT.command_in(text) is None


@pytest.mark.parametrize(
    ("text", "count", "values"),
    [
        ("", 0, []),
        ("a", 0, None),
        ("", 1, None),
        ("a", 2, None),
        ("a  b\n c", 2, ["a", "b\n c"]),
        ('"a b" “c d”', 2, ["a b", "c d"]),
        ('"a" and "b"', 1, ['"a" and "b"']),
        ("it's \"x", 2, ["it's", '"x']),
        ('"" a', 2, ["", "a"]),
    ],
)
def test_arguments(text, count, values):
    assert split_arguments(text, count) == values


@settings(max_examples=60, derandomize=True)
@given(
    st.text(st.sampled_from('a"\n\0é😀{\ud800'), max_size=120), st.sampled_from([None, "A" * 52])
)
def test_an_answer_is_whole_or_visibly_cut_and_takes_one_post(text, reply_to):
    fitted, whole = fit(text, reply_to, 160), text.replace("\ud800", "?")
    assert len(room_text.cut(fitted, reply_to, 160)) == 1
    assert fitted == whole or (fitted.endswith(CUT) and whole.startswith(fitted[: -len(CUT)]))
    assert fitted == whole or len(json.dumps(whole)) > 50
