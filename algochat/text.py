"""Keeps other people's text from steering a terminal, a log or a file system."""

import re
import unicodedata

# Controls, line and paragraph separators, bidirectional marks and lone surrogates.
_UNSAFE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
# Letters and marks that show as nothing, and that some file systems skip. Then look-alikes of / and
# \, which Windows turns into those for older programs.
_MISLEADING = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef"
    r"\u2044\u2215-\u2217\u29f5\u29f8\u29f9]"
)
_OTHER_SPACES = "\u202f\u3000"  # of macOS's screenshots, and of Chinese and Japanese


def printable(text: str) -> str:
    """Return `text` as one line, with each control character spelled out as an escape."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def is_plain(character: str) -> bool:
    """Whether it may be in a file's name: it can be seen, and does not pass for / or \\ or *."""
    if character.isascii():
        return character.isprintable()
    return (
        (character.isprintable() or character in _OTHER_SPACES)
        and not _MISLEADING.match(character)
        and set(unicodedata.normalize("NFKC", character)).isdisjoint("/\\*")
    )
