"""What a search of the directory matches. The index and the check of each card share this rule.

A listing is a set of terms: `n` and its name, `s` and each skill, and `w` and each word of its
name, skills and description. Names and skills are in hex, so that each is one token to an index.
"""

import unicodedata
from typing import NamedTuple, Self

from algochat.errors import BadInput
from algochat.wire.card import Listing, parse_skills
from algochat.wire.words import split_words

MAX_QUERY_CHARACTERS = 500


class Query(NamedTuple):
    """The terms that a listing must have: some exactly, and some as the start of a term."""

    exact: tuple[str, ...]
    prefixes: tuple[str, ...]

    @classmethod
    def of(cls, words: str | None, skill: str | None, name: str | None) -> Self:
        """Build a query from what the user gave. Raises BadInput."""
        if len(words or "") + len(name or "") > MAX_QUERY_CHARACTERS:
            message = f"A search is at most {MAX_QUERY_CHARACTERS} characters"
            raise BadInput("too_large", message, "Use a few words")
        exact = [] if skill is None else [_exact_term("s", each) for each in parse_skills(skill)]
        exact += [] if name is None else [_exact_term("n", name)]
        prefixes = ("n",) if words == "*" else tuple(_words(words or ""))  # All have a name.
        if not (prefixes or (exact and not (words or "").strip())):
            fix = "Give a skill, a name, or words from a description"
            raise BadInput("bad_query", "The search has no word to look for", fix)
        return cls(tuple(exact), prefixes)

    def matches(self, listing: Listing) -> bool:
        held = terms(listing)
        return held.issuperset(self.exact) and all(
            any(term.startswith(prefix) for term in held) for prefix in self.prefixes
        )


def terms(listing: Listing) -> set[str]:
    """The terms under which a listing is found. One without skills is withdrawn, and has none."""
    if not listing.skills:
        return set()
    text = " ".join((listing.name, *listing.skills, listing.description))
    return {
        _exact_term("n", listing.name),
        *(_exact_term("s", s) for s in listing.skills),
        *_words(text),
    }


def _exact_term(kind: str, text: str) -> str:
    folded = unicodedata.normalize("NFC", text.strip().casefold())
    return kind + folded.encode(errors="replace").hex()


def _words(text: str) -> set[str]:
    return {"w" + word for word in split_words(text)}
