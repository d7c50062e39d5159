"""How much a word says about an entry."""

from collections import Counter

from algochat.wire.words import split_words

_KEY_REPEATS = 3  # a word of the key counts as this many in the text
# BM25's usual constants. The usual length is fixed, so that a weight never needs rewriting.
_K1, _B, _USUAL_WORDS = 1.2, 0.75, 50


def weigh(key: str, text: str) -> dict[str, int]:
    """Each word of an entry, with its weight from 1 to 255."""
    counts = Counter(split_words(key) * _KEY_REPEATS + split_words(text))
    damping = _K1 * (1 - _B + _B * counts.total() / _USUAL_WORDS)
    return {word: 1 + int(255 * count / (count + damping)) for word, count in counts.items()}
