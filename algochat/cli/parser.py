"""Builds the command line from the declarations, and parses with it."""

import inspect
import os
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice, pairwise
from typing import Annotated, Any

from cyclopts import App, CycloptsError, Parameter

from algochat.cli.catalog import Declaration
from algochat.cli.context import Context
from algochat.cli.help import ABOUT
from algochat.cli.operation import Group, Operation, check_arguments
from algochat.cli.usage import COMMON_FLAGS, COMMON_VALUES, mistake, refuse_options_as_text
from algochat.errors import BadInput

_DEFAULTS = Context()
_FLATTENED = Parameter(name="*", group="Common options", negative=(), show_default=False)


def _launch(
    *tokens: Annotated[str, Parameter(show=False, allow_leading_hyphen=True)],
    context: Annotated[Context, _FLATTENED] = _DEFAULTS,
) -> None:
    """Stands for the common options, so that help and completion offer them everywhere."""


def build(declared: Iterable[Declaration], *, for_help: bool = True) -> App:
    """Only help and completion show the common options, which double the cost of parsing."""
    app = App(name="algochat", version=_version, help=ABOUT, help_format="plaintext")
    if for_help:
        app.meta.default(_launch)
    declared = list(declared)
    runnable = [operation for operation in declared if isinstance(operation, Operation)]
    helps = {group.command: group.help for group in declared if isinstance(group, Group)}
    for word in {op.command.split()[0] for op in runnable if " " in op.command}:
        app.command(App(name=word, help=helps.get(word), default_parameter=_style()))
    for operation in runnable:
        first, _, second = operation.command.partition(" ")
        if first in app and not second:
            app[first].default(operation.run)
        else:
            parent = app[first] if second else app
            parent.command(operation.run, name=second or first, default_parameter=_style(operation))
    return app


def split(tokens: Sequence[str]) -> tuple[list[str], list[str]]:
    """The common options, wherever they stand before `--`, and the command's own words."""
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
    """What to call, and the context to give it. Help has none."""
    _drop_empty_settings(common)
    _, bound = _parse(App(default_command=_launch, help_flags=(), version_flags=()), common)
    context = bound.kwargs.get("context", _DEFAULTS)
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
    """An empty variable is unset, and an empty option a slip. As a home, either would mean here."""
    for option in COMMON_FLAGS + COMMON_VALUES:
        if f"{option}=" in common or (option, "") in pairwise(common):
            raise BadInput("usage", f"{option} is empty", "Give it a value, or leave it out")
        if os.environ.get(variable := f"ALGOCHAT{option[1:].upper().replace('-', '_')}") == "":
            del os.environ[variable]


def _style(operation: Operation | None = None) -> Parameter:
    """No --no-flag or --empty-list unless it could change something, and no idle defaults."""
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
        raise mistake(error, tokens) from None


def _version() -> str:
    from importlib.metadata import version

    return version("algochat")
