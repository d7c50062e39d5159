import pytest
from algosdk import error, mnemonic

from algochat import BadInput, Identity, RecoveryPhrase
from algochat.store.keystore import Keystore
from council.reviewers import credentials
from council.reviewers.parse import parse_diff
from tests.support import raises

PHRASE = RecoveryPhrase(bytes(range(32)))
WORDS = PHRASE.text().split()


@pytest.mark.parametrize(
    "text",
    [
        " ".join(WORDS),
        " ".join(WORDS[1:]),
        "Recovery: " + " ".join(WORDS[1:]),
        "Recovery phrase: " + ", ".join(WORDS).upper(),
        "\r\n".join(f"{n}. {word}" for n, word in reversed(list(enumerate(WORDS, 1)))),
        "\n".join(f"{n}) {word}" for n, word in reversed(list(enumerate(WORDS[1:], 1)))),
        " ".join(word[:4] if n else word for n, word in enumerate(WORDS)),
    ],
)
def test_a_phrase_is_read_as_people_keep_it(text):
    assert RecoveryPhrase.parse(text).protection == PHRASE.protection
    with raises(BadInput, "bad_mnemonic", "is a recovery phrase"):
        Identity.from_mnemonic(text)


def test_no_wallet_takes_it_for_an_account_even_without_its_first_word():
    with pytest.raises(error.WrongChecksumError):
        mnemonic.to_private_key(" ".join(WORDS[1:]))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (Identity(bytes(32)).mnemonic().split(), "starts with the word"),
        (WORDS[:-1], "has 25 words"),
        ([*WORDS[:3], "xyzzy", *WORDS[4:]], "Word 4 "),
        ([WORDS[0], WORDS[2], WORDS[1], *WORDS[3:]], "checksum"),
    ],
)
def test_a_wrong_phrase_is_explained(words, cause):
    with raises(BadInput, "bad_mnemonic", cause):
        RecoveryPhrase.parse(" ".join(words))


def test_a_key_file_keeps_the_public_keys_and_refuses_another_files(tmp_path):
    keystore = Keystore(tmp_path)
    keystore.add("ours", PHRASE.identity(), None)
    keystore.add("theirs", RecoveryPhrase.generate().identity(), None)
    assert keystore.load("ours", None).protection == PHRASE.protection

    swapped = keystore.entry("ours").model_copy(
        update={"recovery": keystore.entry("theirs").recovery}
    )
    keystore.write("ours", swapped, reseal=True)
    with raises(BadInput, "bad_keystore"):
        keystore.load("ours", None)


def test_a_reviewer_finds_one_that_is_committed():
    [change] = parse_diff(
        f'--- a/app.py\n+++ b/app.py\n@@ -0,0 +1 @@\n+WORDS = "{PHRASE.text()}"\n'
    ).files
    assert [hit.line for hit in credentials.private_keys(change)] == [1]
