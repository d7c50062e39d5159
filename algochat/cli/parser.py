"""Builds the command line from the declarations, and parses with it."""

import inspect
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise
from typing import Annotated, Any

from cyclopts import App, CycloptsError, Parameter

from algochat.cli.catalog import Declaration
from algochat.cli.context import Context
from algochat.cli.help import ABOUT
from algochat.cli.operation import Group, Operation, check_arguments
from algochat.cli.usage import COMMON_FLAGS, COMMON_VALUES, refuse_options_as_text, usage_error
from algochat.errors import BadInput

_DEFAULTS = Context()
_FLATTENED = Parameter(name="*", group="Common options", negative=(), show_default=False)


def _common_options(
    *tokens: Annotated[str, Parameter(show=False, allow_leading_hyphen=True)],
    context: Annotated[Context, _FLATTENED] = _DEFAULTS,
) -> None:
    """Declare the common options, so that they are parsed, and shown in help and completion."""


def build(declared: Iterable[Declaration], *, for_help: bool = True) -> App:
    """Build the parser. `for_help` adds the common options, which double the cost of parsing."""
    app = App(name="algochat", version=_version, help=ABOUT, help_format="plaintext")
    if for_help:
        app.meta.default(_common_options)
    declared = list(declared)
    runnable = [operation for operation in declared if isinstance(operation, Operation)]
    helps = {group.command: group.help for group in declared if isinstance(group, Group)}
    for word in {op.command.split()[0] for op in runnable if " " in op.command}:
        app.command(App(name=word, help=helps.get(word), default_parameter=_parameter_defaults()))
    for operation in runnable:
        first, _, second = operation.command.partition(" ")
        if first in app and not second:
            app[first].default(operation.run)
        else:
            parent = app[first] if second else app
            parent.command(
                operation.run,
                name=second or first,
                default_parameter=_parameter_defaults(operation),
            )
    return app


def split(tokens: Sequence[str]) -> tuple[list[str], list[str]]:
    """Separate the common options, anywhere before `--`, from the command's own words."""
    common, own, rest = [], [], iter(tokens)
    for token in rest:
        option, equals, _ = token.partition("=")
        if token == "--":
            own += [token, *rest]
        elif option in COMMON_VALUES and not equals:
            common += [token, *islice(rest, 1)]
        elif option in COMMON_VALUES + COMMON_FLAGS:
            common.append(token)
        else:
            own.append(token)
    return common, own


def parse(app: App, common: list[str], own: list[str]) -> tuple[partial[Any], Context | None]:
    """Return the call to make and its context, which is None if the call only prints help."""
    _drop_empty_settings(common)
    _, bound = _parse(App(default_command=_common_options, help_flags=(), version_flags=()), common)
    typed = frozenset(token.partition("=")[0] for token in common) & {*COMMON_FLAGS, *COMMON_VALUES}
    context = replace(bound.kwargs.get("context", _DEFAULTS), typed=typed)
    command, bound = _parse(app, own)
    call = partial(command, *bound.args, **bound.kwargs)
    if inspect.iscoroutinefunction(command) or inspect.isasyncgenfunction(command):
        refuse_options_as_text(bound, own)
        check_arguments(bound.arguments)
        return call, context
    if context.json and not {"--help", "-h", "--version"} & set(own):
        raise BadInput("usage", "A command is missing", "List them with `algochat introspect`")
    return call, None


def _drop_empty_settings(common: list[str]) -> None:
    """Refuse an empty option and unset an empty variable, or a home could be the current folder."""
    for option in COMMON_FLAGS + COMMON_VALUES:
        if f"{option}=" in common or (option, "") in pairwise(common):
            raise BadInput("usage", f"{option} is empty", "Give it a value, or leave it out")
        if os.environ.get(variable := f"ALGOCHAT{option[1:].upper().replace('-', '_')}") == "":
            del os.environ[variable]


def _parameter_defaults(operation: Operation | None = None) -> Parameter:
    """Offer --no-FLAG only if some flag is on by default, and show no empty default in help."""
    defaults = getattr(operation and operation.run, "__kwdefaults__", None) or {}
    return Parameter(
        negative_bool="no-" if any(value is True for value in defaults.values()) else (),
        negative_iterable=(),
        show_default=lambda value: None if value is False or value in (None, (), "") else value,
    )


def _parse(app: App, tokens: list[str]) -> tuple[Any, inspect.BoundArguments]:
    try:
        return app.parse_args(tokens, print_error=False, exit_on_error=False, verbose=False)[:2]
    except CycloptsError as error:
        raise usage_error(error, tokens) from None


def _version() -> str:
    from importlib.metadata import version

    return version("algochat")
