"""`File` by itself, and its formats."""

import os
import stat
import unicodedata
from pathlib import PurePosixPath, PureWindowsPath

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel
from pydantic_core import to_json

from algochat import BadInput, File, printable
from algochat.wire.packed import pack_json, unpack_json
from algochat.wire.payload import Payload
from tests.support import raises


def arrived(**fields):
    return Payload.decode(b"\0" + msgpack.packb({"k": "bytes", "b": b"data"} | fields))


@pytest.mark.parametrize(
    ("given_name", "name"),
    [
        *((name, name) for name in ("résumé 报告.pdf", "50% done.md", "a.tar.gz", "console.log")),
        ("cafe\u0301.md", "café.md"),
        ("../../etc/passwd", "passwd"),
        ("C:\\Windows\\win.ini", "win.ini"),
        ("C:evil", "C_evil"),
        ("a.txt:stream", "a.txt_stream"),
        ("a\uff0fb", "a_b"),
        *((name, "file") for name in ("", ".", "..", "a/", " . ")),
        (".bashrc", "_.bashrc"),
        (" .git", "_.git"),
        ("\uff0e\uff0e", "_\uff0e\uff0e"),
        ("-rf", "_-rf"),
        ("~", "_~"),
        ("con", "_con"),
        ("NUL .tar.gz", "_NUL .tar.gz"),
        ("COM\u00b9.txt", "_COM\u00b9.txt"),
        ("run.exe. .", "run.exe"),
        ("a\x1b[2J\n\0b", "a_[2J__b"),
        ("photo\u202egnp.exe", "photo_gnp.exe"),
        ("é" * 5000 + ".txt", "é" * 98 + ".txt"),
    ],
    ids=lambda name: ascii(name)[:30],
)
def test_a_name_is_made_safe_whoever_wrote_it(given_name, name):
    assert File(given_name, b"").name == arrived(n=given_name).file.name == name


def test_a_name_of_any_length_keeps_its_start_and_its_suffix():
    assert File(f"a{'b' * 5000}.txt", b"").name == f"a{'b' * 195}.txt"


PIECES = [*"./\\: -~\0\u0301\u3000\uff0e\ud800", "..", "con", "x" * 197, "é" * 99]


@given(st.text() | st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_name_becomes_one_plain_part_of_a_path(text):
    name = File(text, b"").name
    assert File(name, b"").name == name == printable(name)
    assert len(name.encode()) <= 200
    assert not name.endswith((".", " "))
    for form in (name, unicodedata.normalize("NFKC", name)):
        assert not form.startswith((".", "-"))
        assert PurePosixPath(form).parts == (form,)
    assert PureWindowsPath("folder", name).parts == ("folder", name)


def test_a_type_is_guessed_or_given_and_a_senders_bad_one_loses_nothing():
    guessed = [File(name, b"").media_type for name in ("a.PDF", "a.md", "a.tar.gz", "a")]
    assert guessed == [
        "application/pdf",
        "text/markdown",
        "application/gzip",
        File("", b"").media_type,
    ]
    assert File("a", b"", media_type="Text/CSV; charset=utf-8").media_type == "text/csv"
    for bad in ("text/html\r\nSet-Cookie: a", "pdf", 5):
        with raises(BadInput, "bad_content"):
            File("a", b"", bad)
        assert arrived(n="a.png", t=bad).file == File("a.png", b"data", "image/png")
    assert (arrived(n=5).file, arrived(n=5).content()) == (None, b"data")
    with raises(BadInput, "bad_content"):
        File("a.txt", "text")


def test_saving_overwrites_nothing_and_follows_no_link(tmp_path):
    (folder := tmp_path / "in").mkdir()
    (outside := tmp_path / "outside").write_bytes(b"new")
    (folder / "a.txt").write_bytes(b"old")
    (folder / "a-2.txt").symlink_to(outside)
    (folder / "a-3.txt").symlink_to(tmp_path / "nowhere")
    (folder / "a-4.txt").mkdir()
    os.mkfifo(folder / "a-5.txt")
    file = File("../a.txt", b"new")
    assert file.save(folder) == file.save(folder) == folder / "a-6.txt"
    assert File.read(folder / "a-6.txt").data == b"new"
    assert stat.S_IMODE((folder / "a-6.txt").stat().st_mode) == 0o600
    assert (folder / "a.txt").read_bytes() == b"old"
    assert len(list(folder.iterdir())) == 6
    assert not (tmp_path / "nowhere").exists()
    assert File("é" * 500, b"").save(folder).name == "é" * 100
    for no_folder in (tmp_path / "missing", outside):
        with raises(BadInput, "bad_file"):
            file.save(no_folder)


def test_reading_stops_at_the_limit(tmp_path):
    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(1 << 36)
    with raises(BadInput, "too_large"):
        File.read(tmp_path / "huge")
    with raises(BadInput, "bad_file"):
        File.read(tmp_path)


def test_it_is_a_field_of_a_model():
    class Report(BaseModel):
        pages: list[File]

    report = Report(pages=[File("a.txt", b"hi")])
    assert Report.model_validate_json(report.model_dump_json()) == report
    assert Report.model_validate(report.model_dump()) == report
    assert Report(pages=[{"name": "../a.txt", "base64": "aGk="}]) == report
    for mode in ("validation", "serialization"):
        schema = Report.model_json_schema(mode=mode)["properties"]["pages"]["items"]
        assert schema["required"] == ["name", "base64"]
    for bad in (
        "a.txt",
        {"name": "a", "base64": "!"},
        {"algochat_file": 2, "name": "", "base64": ""},
    ):
        with pytest.raises(ValueError, match="pages"):
            Report(pages=[bad])


def test_known_answers():
    """These formats are on chain for ever."""
    assert Payload.of(File("é.txt", b"hi")).encode() == (
        b"\x00\x84\xa1k\xa5bytes\xa1b\xc4\x02hi\xa1n\xa6\xc3\xa9.txt\xa1t\xaatext/plain"
    )
    start = b'{"algochat_file":1,"name":"a.txt","media_type":"text/plain","base64":"'
    text = to_json(File("a.txt", b"x" * 49))
    assert text == start + b"eHh4" * 16 + b'eA=="}'
    assert (
        pack_json(text) == b"\x01\x93\xc4\x46" + start + b"\xc4\x30" + b"x" * 48 + b'\xc4\x06eA=="}'
    )


@given(st.lists(st.sampled_from([b'"base64":"', b"A/+z" * 16, b"B", b"=", b'"', b"\\"])))
def test_packing_gives_back_the_very_same_text(parts):
    text = b"".join(parts)
    assert unpack_json(pack_json(text)) == text
