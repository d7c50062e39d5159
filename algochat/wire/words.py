"""What counts as a word, in a search of the directory or of memory."""

import re
import unicodedata

_LONGEST_WORD = 32  # characters: the rest of a longer one is ignored
# Thai, kana and Chinese characters are written without spaces, so each is taken for a word.
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_VOWEL_SIGNS = r"\u0900-\u0963\u0966-\u0dff"  # India's scripts, where `\w` would split words
# Left for `re` to compile at first use, since that takes as long as importing ten modules.
_WORD = rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[{_VOWEL_SIGNS}])+"
_ACCENTS = re.compile(r"[\u0300-\u036f]")


def split_words(text: str) -> list[str]:
    """The words of a text, without case or accents."""
    folded = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return [word[:_LONGEST_WORD] for word in re.findall(_WORD, folded)]
