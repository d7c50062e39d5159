import pytest
from algosdk import account, mnemonic

from algochat import BadInput, Identity
from algochat.address import encode_address, parse_address, verify
from algochat.units import format_amount, parse_amount, parse_duration

IDENTITY = Identity.from_seed(bytes(range(32)))
WORDS = IDENTITY.mnemonic().split()


def test_phrase_and_address_agree_with_the_sdk():
    key, address = account.generate_account()
    identity = Identity.from_mnemonic(mnemonic.from_private_key(key))
    assert identity.address == address
    assert mnemonic.to_private_key(identity.mnemonic()) == key


@pytest.mark.parametrize(
    "text",
    [
        " ".join(WORDS).upper(),
        "\r\n".join(WORDS) + "\r\n",
        ", ".join(WORDS),
        ":".join(WORDS),
        "\n".join(f"{n}. {word}" for n, word in enumerate(WORDS, 1)),
        "\ufeff“" + "\u00a0".join(WORDS) + "”",
        "\n".join(
            "\t".join(f"{n + 1} {WORDS[n]}" for n in (row, row + 13) if n < 25) for row in range(13)
        ),
        "\n".join(f"Word #{n:02}: {word}" for n, word in enumerate(WORDS, 1)),
        "Recovery phrase:\n" + " ".join(WORDS),
        f'export ALGOCHAT_MNEMONIC="{" ".join(WORDS)}"',
        str(WORDS),
        f"\x1b[1;32m{' '.join(WORDS)}\x1b[0m",
        " ".join(f"{word[:2]}\u00ad{word[2:]}" for word in WORDS),
        " ".join(word[:4] for word in WORDS),
    ],
    ids=[
        *(
            "upper",
            "lines",
            "commas",
            "colons",
            "numbered",
            "pasted",
            "columns",
            "captions",
            "label",
        ),
        *("variable", "list", "colours", "soft-hyphens", "first-four-letters"),
    ],
)
def test_a_phrase_reads_as_people_paste_it(text):
    assert Identity.from_mnemonic(text).address == IDENTITY.address


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (WORDS[:24], "24 words.*BIP-39.*no 25 to export"),
        (["Phrase:", *WORDS[:23]], "23 words"),
        (["Phrase:", *WORDS[:24]], "24 words.*BIP-39"),
        ([], " 0 words"),
        ([*WORDS[:6], "zzzz", *WORDS[7:]], "Word 7 "),
        ([WORDS[1], WORDS[0], *WORDS[2:]], "checksum"),
    ],
)
def test_a_wrong_phrase_is_explained_and_not_echoed(words, says):
    with pytest.raises(BadInput, match=says) as caught:
        Identity.from_mnemonic(" ".join(words))
    assert caught.value.code == "bad_mnemonic"
    assert not set(str(caught.value).split()) & {*WORDS, "zzzz"} - {"account"}
    assert caught.value.__cause__ is None


def test_derived_identities_are_stable_and_distinct():
    assert IDENTITY.derive("caf\u00e9").address == IDENTITY.derive("cafe\u0301").address
    assert len({IDENTITY.address, IDENTITY.derive("a").address, IDENTITY.derive("b").address}) == 3


def test_repr_shows_only_the_address():
    assert repr(IDENTITY) == f"<Identity {IDENTITY.address}>"


def test_an_address_reads_as_pasted():
    assert parse_address(f" {IDENTITY.address.lower()}\n") == IDENTITY.address


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (IDENTITY.address[:-1], "58.*57"),
        ("0" + IDENTITY.address[1:], "A to Z"),
        ("B" + IDENTITY.address[1:], "checksum"),
        (" ".join(WORDS), "58"),
        (IDENTITY, "Identity"),
    ],
)
def test_a_bad_address_is_explained_and_not_echoed(text, says):
    with pytest.raises(BadInput, match=says) as caught:
        parse_address(text)
    assert caught.value.code == "bad_address"
    assert str(text)[:20] not in str(caught.value)


def test_the_identity_point_verifies_nothing():
    point = b"\x01" + bytes(31)
    assert not verify(encode_address(point), b"anything", point + bytes(32))


@pytest.mark.parametrize(
    ("text", "microalgos"),
    [
        ("2 ALGO", 2_000_000),
        ("0.5algo", 500_000),
        ("500 µALGO", 500),
        ("7 microAlgos", 7),
        ("0 ALGO", 0),
    ],
)
def test_amounts(text, microalgos):
    assert parse_amount(text) == microalgos
    assert parse_amount(format_amount(microalgos)) == microalgos


@pytest.mark.parametrize("text", ["2", 2, "1,000 ALGO", "-1 ALGO", "nan ALGO", "0.0000001 ALGO"])
def test_an_ambiguous_amount_is_refused(text):
    with pytest.raises(BadInput) as caught:
        parse_amount(text)
    assert caught.value.code == "bad_amount"


def test_durations():
    assert [parse_duration(t) for t in ("90s", "1h30m", "2 Hours", "7d")] == [
        90,
        5400,
        7200,
        604800,
    ]
    for text in ("2", "0h", "-1h", "1.5h", "2 months"):
        with pytest.raises(BadInput) as caught:
            parse_duration(text)
        assert caught.value.code == "bad_duration"
