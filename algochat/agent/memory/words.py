"""What counts as a word, and how much one says about an entry."""

import re
import unicodedata
from collections import Counter

_LONGEST_WORD = 32  # characters: the rest of a longer one is ignored
_KEY_REPEATS = 3  # a word of the key counts as this many in the text
# BM25's usual constants. The usual length is fixed, so that a weight never needs rewriting.
_K1, _B, _USUAL_WORDS = 1.2, 0.75, 50

# Thai, kana and Chinese characters are written without spaces, so each is taken for a word.
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_VOWEL_SIGNS = r"\u0900-\u0963\u0966-\u0dff"  # India's scripts, where `\w` would split words
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[{_VOWEL_SIGNS}])+")
_ACCENTS = re.compile(r"[\u0300-\u036f]")


def split(text: str) -> list[str]:
    """Its words, without case or accents."""
    folded = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return [word[:_LONGEST_WORD] for word in _WORD.findall(folded)]


def weigh(key: str, text: str) -> dict[str, int]:
    """Each word of an entry, with its weight from 1 to 255."""
    counts = Counter(split(key) * _KEY_REPEATS + split(text))
    damping = _K1 * (1 - _B + _B * counts.total() / _USUAL_WORDS)
    return {word: 1 + int(255 * count / (count + damping)) for word, count in counts.items()}
