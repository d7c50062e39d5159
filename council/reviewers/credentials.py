"""Find keys and passwords in added lines, and report only their kind and place.

Every repetition in these patterns is bounded, or possessive and tried once for each run of
characters, so a megabyte on one line takes linear time.
"""

import base64
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

from algosdk import mnemonic
from algosdk.error import WrongChecksumError
from nacl.signing import SigningKey

from algochat import RecoveryPhrase
from council.reviewers.change import FileChange, Hit

_TOKENS = {
    what: re.compile(pattern)
    for what, pattern in {
        "AWS access key": r"(?:AKIA|ASIA)([A-Z2-7]{16})\b",
        "GitHub token": r"(?:gh[pousr]_|github_pat_)(\w{36,255})",
        "GitLab token": r"glpat-([\w-]{20,255})",
        "Slack token": r"xox[abeprs]-\d{6,20}-([\w-]{20,255})",
        "Slack webhook": r"hooks\.slack\.com/services/T\w{6,12}/B\w{6,12}/(\w{24})",
        "Stripe live key": r"[sr]k_live_([A-Za-z0-9]{20,255})",
        "Anthropic key": r"sk-ant-[a-z]{3,5}\d\d-([\w-]{40,255})",
        "OpenAI key": r"sk-(?:(?:proj|svcacct|admin)-([\w-]{40,255})|([A-Za-z0-9]{48})\b)",
        "Google API key": r"AIza([\w-]{35})(?![\w-])",
        "npm token": r"npm_([A-Za-z0-9]{36})\b",
        "PyPI token": r"pypi-AgE([\w-]{50,255})",
        "Hugging Face token": r"hf_([A-Za-z0-9]{34})\b",
        "SendGrid key": r"SG\.[\w-]{22}\.([\w-]{43})",
        "Azure storage key": r"AccountKey=([A-Za-z0-9+/]{86})==",
    }.items()
}

_PEM_HEADER = re.compile(r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
_PEM_BODY = re.compile(r"[A-Za-z0-9+/]{60}")
_PEM_REACH = 4  # lines from header to body: an encrypted key has two fields and a blank between
_BASE64_KEY = re.compile(r"(?<![A-Za-z0-9+/-])[A-Za-z0-9+/]{86}==")
_AGE_KEY = re.compile(r"AGE-SECRET-KEY-1([A-Z0-9]{58})")
_MNEMONIC_WORDS = 25
_MIN_DISTINCT_WORDS = 18  # 25 draws from 2,048 hardly repeat; the phrase of a toy seed does

_ASSIGNMENT = re.compile(
    r"(?P<name>pass(?:word|wd|phrase)|secret(?:[_-]?(?:access[_-]?)?key(?:_base)?)?"
    r"|(?:api|access|private|signing|encryption)[_-]?key|(?:(?:api|auth|access|bot)[_-]?)?token)"
    r"""["'\]]{0,2}(?: ?: ?(?:&?str|[sS]tring))?\s{0,20}(?::=|=>|[:=])\s{0,20}"""
    r"""(?:b?(?P<quote>["'`])(?P<quoted>[^\s"'`]{8,200})(?P=quote)"""
    r"""|(?P<bare>[^\s"'`(),;]{8,200})(?=\s|$))""",
    re.IGNORECASE,
)
# Only in these is an unquoted value a literal; elsewhere it is an expression.
_SETTINGS_FILE = re.compile(r"^\.|^[^.]*$|\.(?:env|ya?ml|ini|cfg|co?nf|properties|(?:ba|z)?sh)$")
_URL_PASSWORD = re.compile(r"""://[^\s:/@"']{0,64}:([^\s/@"']{6,128})@([\w.-]{1,253})""")
_LOCAL_HOST = re.compile(r"[^.]*$|127\.|0\.0\.|.*(?:example|\.(?:test|local|invalid)$)")
_BEARER = re.compile(r"Bearer ([\w.~+/-]{24,255})")
_PLACEHOLDER = re.compile(
    r"example|sample|dummy|fake|mock|placeholder|change[-_]?(?:me|this)|your[-_]|redacted|insecure"
    r"|xxxx|\*\*\*|\.\.\.|abcdef|123456|(.)\1{5}",
    re.IGNORECASE,
)
# Interpolation, a path, a URL, a password hash, a contract address, or a word that gives it away.
_NOT_A_VALUE = re.compile(
    r"^[$%<{@#/~.\[]|[$#]\{|\{\{|\{\w+\}|%[s(]|://|\\|^0x[0-9a-f]{40}$|^(?:pbkdf2|sha\d|enc\[)"
    r"|^(?:arn|op|env|vault):|^pk_|test|passw|secret|token",
    re.IGNORECASE,
)
_NAME = re.compile(r"(?:(?:[A-Z]?[a-z]{2,}+|[A-Z]{2,}+|v(?=\d))\d{0,3}+[-_.:/]{0,2}+)++")
_STRONG_LENGTH = 20  # shorter random strings are as often identifiers as they are credentials


def tokens(file: FileChange) -> Iterator[Hit]:
    """Credentials in a format that names its issuer."""
    for line in file.added:
        for what, pattern in _TOKENS.items():
            for match in pattern.finditer(line.text):
                # Inside a longer run of base64, a short prefix turns up by chance.
                embedded = line.text[match.start() - 1 : match.start()].isalnum()
                if not embedded and _is_random(match[match.lastindex or 0]):
                    yield Hit(what, file.path, line.number)
                    break


def private_keys(file: FileChange) -> Iterator[Hit]:
    """Key material itself. A PEM header with no body is only code that handles keys."""
    for index, line in enumerate(file.added):
        if header := _PEM_HEADER.search(line.text):
            below = (after.text for after in file.added[index + 1 : index + 1 + _PEM_REACH])
            nearby = (line.text[header.end() :], *below)
            if any(_PEM_BODY.search(text[:200]) for text in nearby):
                yield Hit("PEM private key", file.path, line.number)
        if any(_is_account_key(text) for text in _BASE64_KEY.findall(line.text)):
            yield Hit("Algorand private key", file.path, line.number)
        if any(_is_random(text) for text in _AGE_KEY.findall(line.text)):
            yield Hit("age private key", file.path, line.number)
    yield from _mnemonics(file)


def literals(file: FileChange, *, strong: bool) -> Iterator[Hit]:
    """Values that only their setting marks as credentials.

    Strong ones are long, random and explicitly named; the rest might be anything.
    """
    unquoted = bool(_SETTINGS_FILE.search(file.name))
    for line in file.added:
        for what, is_strong in _literals_in(line.text, unquoted=unquoted):
            if is_strong == strong:
                yield Hit(what, file.path, line.number)
                break


def _literals_in(text: str, *, unquoted: bool) -> Iterator[tuple[str, bool]]:
    for match in _ASSIGNMENT.finditer(text):
        value = match["quoted"] or (match["bare"] if unquoted else "")
        if _is_value(value):
            # A bare "token" is as likely a cursor, an asset or a lexeme.
            strong = len(value) >= _STRONG_LENGTH and match["name"].lower() != "token"
            yield "literal assigned to a credential's name", strong and _is_random(value)
    for password, host in _URL_PASSWORD.findall(text):
        if _is_value(password) and not _LOCAL_HOST.match(host):
            yield "password in a URL", _is_random(password)
    if any(_is_value(value) and _is_random(value) for value in _BEARER.findall(text)):
        yield "literal bearer credential", False


def _is_value(text: str) -> bool:
    """Whether text could be a password, and is no reference to one, label or placeholder."""
    if not text.isascii() or _PLACEHOLDER.search(text) or _NOT_A_VALUE.search(text):
        return False
    has_both = any(c.isalpha() for c in text) and any(c.isdigit() for c in text)
    return has_both and not _NAME.fullmatch(text)


def _is_random(text: str) -> bool:
    """Whether text looks generated: varied, with little of the run of an alphabet or a phrase."""
    if _PLACEHOLDER.search(text) or len(set(text)) < 9:
        return False
    steps = sum(ord(b) - ord(a) == 1 for a, b in pairwise(text))
    is_phrase = len(text) > _STRONG_LENGTH and _NAME.fullmatch(text)
    return steps < len(text) / 3 and not is_phrase


def _is_account_key(text: str) -> bool:
    """The SDKs write a key as seed then public key, which tells it from a hash of that length."""
    raw = base64.b64decode(text)
    seed, public = raw[:32], raw[32:]
    return len(set(seed)) > 16 and bytes(SigningKey(seed).verify_key) == public


def _mnemonics(file: FileChange) -> Iterator[Hit]:
    """Runs of 25 list words with a valid checksum, across any lines, quotes or numbering."""
    run: deque[tuple[str, int]] = deque(maxlen=_MNEMONIC_WORDS)
    for line in file.added:
        for word in re.findall(r"[a-z]+", line.text.lower().replace("\\n", " ")):
            if word not in mnemonic.word_to_index:
                run.clear()
                continue
            run.append((word, line.number))
            if len(run) == _MNEMONIC_WORDS and _is_mnemonic([word for word, _ in run]):
                yield Hit("Algorand mnemonic", file.path, run[0][1])
                run.clear()


def _is_mnemonic(words: list[str]) -> bool:
    # The 24th word holds only the seed's last three bits, which rules out most runs cheaply.
    if mnemonic.word_to_index[words[23]] >= 8 or len(set(words)) < _MIN_DISTINCT_WORDS:
        return False
    with suppress(WrongChecksumError):
        return bool(mnemonic.to_master_derivation_key(" ".join(words)))
    return RecoveryPhrase.is_one(" ".join(words))
