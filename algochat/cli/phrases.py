"""Takes phrases from a person or a file, and shows a person a new recovery phrase.

No phrase goes to standard output or to a log, and no error quotes a word of one.
"""

from pathlib import Path
from typing import NamedTuple

from algochat import terminal
from algochat.agent import settings
from algochat.errors import BadInput
from algochat.identity import PHRASE_WORDS, RECOVERY_WORD, Identity, phrase_words, recovery_words
from algochat.recovery import RecoveryPhrase

WORDS, RECOVERY, EITHER = (
    "The 25 words",
    "The recovery phrase",
    "The 25 words, or a recovery phrase",
)

_ATTEMPTS = 3
_COLUMNS = 4
_MOST_LINES = 120  # two phrases, with a word or a number on each line


class Phrases(NamedTuple):
    """An account's 25 words, a recovery phrase, or both."""

    words: Identity | None
    recovery: RecoveryPhrase | None

    def one(self, *, prefer_recovery: bool) -> Identity | RecoveryPhrase:
        chosen = self.recovery if prefer_recovery else self.words
        found = chosen or self.words or self.recovery
        assert found
        return found


def read(file: Path | None, what: str = EITHER) -> Phrases:
    return parse(read_text(file, what))


def read_text(file: Path | None, what: str) -> str:
    """Read from the file or from standard input. Typed words are not shown."""
    if (file and str(file) != "-") or not terminal.is_input():
        return settings.read_phrase_text(file or Path("-"))
    return _ask(what, "Pass --phrase-file, or give the words through a pipe")


def read_recovery(file: Path | None) -> RecoveryPhrase:
    if recovery := read(file, RECOVERY).recovery:
        return recovery
    fix = 'Give the 26 words that start with "recovery"'
    raise BadInput("wrong_phrase", "These are an account's 25 words, and no recovery phrase", fix)


def parse(text: str) -> Phrases:
    """One phrase, or one of each kind, of which the second starts on a new line."""
    lines = [line for line in text.splitlines(keepends=True) if line.strip()]
    for cut in range(1, len(lines) if len(lines) <= _MOST_LINES else 0):
        halves = "".join(lines[:cut]), "".join(lines[cut:])
        if all(_count(half) == PHRASE_WORDS for half in halves):
            first, second = map(_parse_one, halves)
            both = Phrases(first.words or second.words, first.recovery or second.recovery)
            if not all(both):
                fix = "Give one, or an account's 25 words and its recovery phrase"
                raise BadInput("bad_mnemonic", "There are two phrases of the same kind", fix)
            return both
    if not lines or _count(text) > 1.5 * PHRASE_WORDS:
        message = (
            f"There are {len(phrase_words(text))} words, which make neither one phrase nor two"
        )
        fix = "Give the 25 words, the recovery phrase's 26, or each on lines of its own"
        raise BadInput("bad_mnemonic", message, fix)
    return _parse_one(text)


def make(name: str, restores: str) -> RecoveryPhrase:
    """A new phrase, once the person has seen it and typed it back. Raises BadInput otherwise."""
    phrase, fix = RecoveryPhrase.generate(), "Run this again at a terminal, for a new phrase"
    cells = [f"{n:>4}. {word:<9}" for n, word in enumerate(phrase.text().split(), 1)]
    grid = ["".join(cells[at : at + _COLUMNS]).rstrip() for at in range(0, len(cells), _COLUMNS)]
    advice = ["Write it down, and keep it off this machine. It is not stored.", restores]
    for _ in range(_ATTEMPTS):
        with terminal.showing_secret([f"The new phrase of {name}:", "", *grid, "", *advice, ""]):
            question = "Press Enter when you have written it down."
            typed = terminal.ask_hidden_lines(question, fix=fix, enough=lambda _: True)
        if _mistake(typed, phrase):
            typed = _ask("Type the recovery phrase back", fix)
        if not (mistake := _mistake(typed, phrase)):
            return phrase
        advice[2:] = ["", f"{mistake}. Check your copy."]
    raise BadInput("wrong_phrase", f"{mistake}, so nothing was stored", fix)


def _parse_one(text: str) -> Phrases:
    if RecoveryPhrase.is_one(text):
        return Phrases(None, RecoveryPhrase.parse(text))
    return Phrases(Identity.from_mnemonic(text), None)


def _ask(what: str, fix: str) -> str:
    return terminal.ask_hidden_lines(
        f"{what} (it is not shown; an empty line ends it early):", fix=fix, enough=_is_whole
    )


def _is_whole(text: str) -> bool:
    words = phrase_words(text)
    if len(words) == PHRASE_WORDS and words[0] == RECOVERY_WORD[:4]:
        try:
            _parse_one(text)
        except BadInput:  # so the first word is the marker, and the last is still to come
            return False
    return _count(text) >= PHRASE_WORDS


def _count(text: str) -> int:
    """How many words it has, besides the one that marks a recovery phrase."""
    return len(recovery_words(text) if RecoveryPhrase.is_one(text) else phrase_words(text))


def _mistake(typed: str, phrase: RecoveryPhrase) -> str | None:
    """How the text differs from the phrase. The first four letters of a word will do."""
    words, right = recovery_words(typed), phrase.text().split()[1:]
    for position, (word, meant) in enumerate(zip(words, right, strict=False), 2):
        if not meant.startswith(word) or len(word) < min(len(meant), 4):
            return f"Word {position} was not typed back as it was shown"
    return None if len(words) == len(right) else "Not all 26 words were typed back, or more were"
