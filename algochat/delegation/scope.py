"""Scopes: `verb` or `verb:path`, matched by whole segments.

A path is written as it is, with no escapes, so each name has one spelling. Whatever a file system
or a URL might read as another path is refused, not normalised: `..`, `//`, `\\`, `%2e`, an accent
that is not composed, and characters that cannot be seen. So no scope can add a line to a signed
text, either.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from pathlib import PurePath
from string import Formatter
from uuid import UUID

from algochat.errors import BadInput
from algochat.text import is_plain

MAX_SCOPE_BYTES = 512
WILDCARD = "*"
# A segment is * alone, or has more than dots and spaces, with no space at either end.
_SEGMENT = r"(?:\*|(?! |[ .]*(?:/|\Z))[^\x00-\x1f\x7f*/\\]+(?<! ))"
_SCOPE = re.compile(rf"[A-Za-z0-9][A-Za-z0-9_.-]*(?::{_SEGMENT}(?:/{_SEGMENT})*)?")
_URL_ESCAPE = re.compile("%(?:[0-9A-Fa-f]{2}|[Uu][0-9A-Fa-f]{4})")
# All of Cyrillic, and the Greek letters that look Latin. The others are common in names such as Δt.
_LOOKS_LATIN = (
    r"[\u0400-\u052f\u0391\u0392\u0395-\u0397\u0399\u039a\u039c\u039d\u039f\u03a1\u03a4\u03a5\u03a7"
    r"\u03b9\u03bd\u03bf\u03c1\u03c5\u03f2\u03f3]"
)
_LOOK_ALIKE = re.compile(f"[A-Za-z]{_LOOKS_LATIN}|{_LOOKS_LATIN}[A-Za-z]")
_SHAPE = (
    "Write verb or verb:path, with an ASCII verb, no empty or dot segment, no backslash, "
    "and * only as a whole segment"
)


def is_scope(text: object) -> bool:
    return not _fix_for(text)


def parse_scopes(scopes: str | Iterable[str]) -> tuple[str, ...]:
    """Check one scope or several, and drop repeats."""
    parsed = (scopes,) if isinstance(scopes, str) else tuple(dict.fromkeys(scopes or ()))
    if not parsed:
        raise BadInput("bad_scope", "There is no scope", 'Name at least one, such as "edit:auth"')
    for scope in parsed:
        if fix := _fix_for(scope):
            raise BadInput("bad_scope", f"{str(scope)[:80]!a} is not a scope", fix)
    return parsed


def _fix_for(text: object) -> str | None:
    """What would make this a scope, or None if it is one."""
    if not isinstance(text, str):
        return _SHAPE
    if len(text.encode(errors="replace")) > MAX_SCOPE_BYTES:
        return f"Keep it to {MAX_SCOPE_BYTES} bytes"
    if not _SCOPE.fullmatch(text):
        return _SHAPE
    if not text.isascii():
        if not all(map(is_plain, text)):
            return "Leave out characters that cannot be seen, or that pass for / or *"
        if not unicodedata.is_normalized("NFC", text):
            return "Write each accented letter as one character, in Unicode's form NFC"
        if _LOOK_ALIKE.search(text):
            return "Do not mix Latin letters with Cyrillic or Greek ones that look like them"
        text = unicodedata.normalize("NFKC", text)  # Some programs read a wide dot as a dot.
        if not _SCOPE.fullmatch(text):
            return _SHAPE
    if "%" in text and _URL_ESCAPE.search(text):
        return "Write the character itself: a URL would read % and two hex digits as another"
    return None


def folded(scope: str) -> str:
    """The same text for all scopes that a file system which ignores case might take for one."""
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", scope).casefold().upper())


def covers(held: str, wanted: str) -> bool:
    """Whether `held` allows all that `wanted` does. This serves both narrowing and requests."""
    if WILDCARD not in held:
        return held == wanted or wanted.startswith(held + "/")
    return contains(segments(held), segments(wanted))


def segments(scope: str) -> list[str]:
    """The verb, and then each part of the path."""
    return scope.replace(":", "/", 1).split("/")


def contains(wide: Sequence[str], narrow: Sequence[str]) -> bool:
    """Whether the segments `wide` match the start of `narrow`, with * matching any segment."""
    pairs = zip(wide, narrow, strict=False)
    return len(wide) <= len(narrow) and all(ours in (WILDCARD, theirs) for ours, theirs in pairs)


def uncovered(held: Sequence[str], wanted: Iterable[str]) -> list[str]:
    """The wanted scopes that no held scope covers."""
    missing = []
    for scope in wanted:
        if scope in held:
            continue
        for mine in held:
            if covers(mine, scope):
                break
        else:
            missing.append(scope)
    return missing


class Template:
    """A scope with holes for a task's arguments, such as `edit:{path}`.

    An argument can add segments only at the very end, where more segments mean less authority.
    """

    def __init__(self, text: str, arguments: Iterable[str]) -> None:
        self.text, names = text, set(arguments)
        try:
            self._parts = [(literal, name) for literal, name, _, _ in Formatter().parse(text)]
        except ValueError:
            raise BadInput("bad_scope", f"{text!a} has a stray brace", "Close it") from None
        self.holes = [name for _, name in self._parts if name is not None]
        if unknown := set(self.holes) - names:
            message = f"The scope {text!a} uses {min(unknown)!r}, which is not an argument"
            fix = f"Use one of: {', '.join(sorted(names))}" if names else "Declare that argument"
            raise BadInput("bad_scope", message, fix)
        if self.holes and ":" not in self._parts[0][0]:
            message = f"The scope {text!a} lets the caller choose the verb"
            raise BadInput("bad_scope", message, "Put arguments after the colon")
        self.fill(dict.fromkeys(names, "x"))

    def fill(self, values: Mapping[str, object]) -> str:
        """The scope that these arguments need. Raises BadInput if they do not make one."""
        scope = ""
        for position, (literal, name) in enumerate(self._parts, 1):
            scope += literal
            if name is None:
                continue
            text = _as_text(values[name])
            last = position == len(self._parts)
            if not text or WILDCARD in text or ("/" in text and not last):
                message = f"The argument {name!r} does not name one thing"
                fix = "Give one text or number that is not empty and has no *" + (
                    "" if last else " or /"
                )
                raise BadInput("bad_scope", message, fix)
            scope += text
        return parse_scopes(scope)[0]


def _as_text(value: object) -> str:
    """An argument as it appears in a scope, or "" for a type that cannot appear in one.

    A list, for example, could name several things that the scope would not show.
    """
    if isinstance(value, Enum):
        return _as_text(value.value)
    if isinstance(value, PurePath):
        return value.as_posix()
    return str(value) if isinstance(value, str | int | UUID) else ""
