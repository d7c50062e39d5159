"""Explains a command line that does not parse, and echoes nothing that may be a secret."""

import inspect
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from cyclopts import (
    App,
    CycloptsError,
    UnknownCommandError,
    UnknownOptionError,
    UnusedCliTokensError,
)

from algochat.cli.config import suggest
from algochat.errors import BadInput

COMMON_FLAGS = ("--json", "--non-interactive")
COMMON_VALUES = ("--home", "--network", "--as")

_LONGEST_ECHO = 32  # characters: anything longer may be a secret
_OPTION = re.compile(r"--?[A-Za-z][\w-]*(?==|\Z)")
_HELP = "Add --help to see what it takes"


def usage_error(error: CycloptsError, tokens: Sequence[str]) -> BadInput:
    app = error.app
    if isinstance(error, UnknownCommandError) and app and error.unused_tokens:
        word, known = error.unused_tokens[0], sorted(name for name in app if name[0] != "-")
        command = " ".join([*(error.command_chain or ()), _echo(word)])
        return BadInput("usage", f"Unknown command `{command}`", suggest(word, known))
    # An unknown option may have been taken for text, and then shows as a surplus argument.
    is_surplus = isinstance(error, UnusedCliTokensError)
    may_be_option = is_surplus or isinstance(error, UnknownOptionError)
    if may_be_option and app and (unknown := _unknown_option(app, tokens)):
        return unknown
    if is_surplus:  # They are not shown, since they may be the words of a secret phrase.
        message = "There are more arguments than this command takes"
        return BadInput("usage", message, f"Put quotes round text with spaces. {_HELP}")
    message = str(error)
    for token in tokens:
        option, _, value = token.partition("=") if token.startswith("--") else ("", "", token)
        if len(value) > _LONGEST_ECHO:
            message = message.replace(value, "...")
        elif option and value:  # as in --passphrase=...
            message = message.replace(token, option)
    message, _, guess = " ".join(message.split()).partition(" Did you mean ")
    fix = f"Change it to {guess.removesuffix('?')}" if guess else _HELP
    return BadInput("usage", message.removesuffix("."), fix)


def refuse_options_as_text(bound: inspect.BoundArguments, tokens: Sequence[str]) -> None:
    """Text may start with a hyphen, but a misspelt option must not be sent or stored as text."""
    taken = {str(value) for value in bound.args}
    for token, option in _options(tokens):
        if token in taken:
            fix = "Add --help to see the options, or put -- before text that looks like one"
            raise BadInput("usage", f"Unknown option: {_echo(option)}", fix)


def _unknown_option(app: App, tokens: Sequence[str]) -> BadInput | None:
    if not app.default_command:
        return None
    arguments = [argument for argument in app.assemble_argument_collection() if argument.parse]
    names = [name for argument in arguments for name in argument.names]
    known = [*(name for name in names if name[0] == "-"), *COMMON_FLAGS, *COMMON_VALUES]
    for _, option in _options(tokens):
        if option not in known:
            word = option.lstrip("-").upper()
            plain = f"Give {word} as an argument, without {option}"
            fix = plain if word in names else suggest(option, known)
            return BadInput("usage", f"Unknown option: {_echo(option)}", fix)
    return None


def _options(tokens: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each token that looks like an option, and that option without its value."""
    for token in takewhile("--".__ne__, tokens):
        if option := _OPTION.match(token):
            yield token, option[0]


def _echo(word: str) -> str:
    return word if len(word) <= _LONGEST_ECHO else "..."
