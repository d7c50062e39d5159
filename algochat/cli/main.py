"""Builds the command line from the operations, and turns every outcome into output and a status."""

import inspect
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from importlib.metadata import entry_points, version
from io import TextIOWrapper
from pkgutil import iter_modules
from typing import Annotated, Any

from cyclopts import App, CycloptsError, Parameter, UnusedCliTokensError

from algochat.agent import prompt
from algochat.cli import commands
from algochat.cli.context import Context
from algochat.cli.health import Checkup
from algochat.cli.operation import Exit, Group, Operation
from algochat.cli.output import emit
from algochat.errors import AlgoChatError, BadInput, NodeUnavailable, Refused, SendFailed, Timeout
from algochat.text import printable

_EXIT_CODES = (
    (BadInput, Exit.USAGE),
    (Refused | SendFailed, Exit.REFUSED),
    (NodeUnavailable | Timeout, Exit.NETWORK),
)
_LONGEST_ECHO = 32  # characters: anything longer may be a secret
_DEFAULTS = Context()
_FLATTENED = Parameter(name="*", group="Common options", negative=(), show_default=False)


def declarations() -> Iterator[Operation | Group | Checkup]:
    for module in iter_modules(commands.__path__, f"{commands.__name__}."):
        yield from import_module(module.name).OPERATIONS
    for plugin in entry_points(group="algochat.commands"):
        yield from plugin.load()


def operations() -> list[Operation]:
    return [declared for declared in declarations() if isinstance(declared, Operation)]


def main(arguments: Sequence[str] | None = None) -> int:
    tokens = list(sys.argv[1:] if arguments is None else arguments)
    # Until the options have parsed, this is the best guess at how to report that they did not.
    wants_json = "--json" in tokens or prompt.is_on("ALGOCHAT_JSON")
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app = _build()
        command, bound, _ = _parse(app.meta, tokens)
        if command is not _launch:  # --help or --version
            command(*bound.args, **bound.kwargs)
            return Exit.OK
        context: Context = bound.kwargs.get("context", _DEFAULTS)
        wants_json = context.json
        command, bound, _ = _parse(app, list(bound.args))
        if inspect.iscoroutinefunction(command) or inspect.isasyncgenfunction(command):
            from algochat.cli.running import run

            return run(command(*bound.args, **bound.kwargs, context=context), context)
        command(*bound.args, **bound.kwargs)  # a group, or nothing at all: its help
    except AlgoChatError as error:
        if wants_json:
            emit({"error": {"code": error.code, "message": error.message, "fix": error.fix}})
        else:
            print(f"error: {error}", file=sys.stderr)
        return next((code for kind, code in _EXIT_CODES if isinstance(error, kind)), Exit.FAILED)
    except OSError as error:  # a full disk, or a reader that has gone
        print(f"error: {printable(str(error))}. Put that right, and run it again.", file=sys.stderr)
        with suppress(OSError):
            sys.stdout.close()  # or Python tries again to write it at exit
        return Exit.FAILED
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    return Exit.OK


def _launch(
    *tokens: Annotated[str, Parameter(show=False, allow_leading_hyphen=True)],
    context: Annotated[Context, _FLATTENED] = _DEFAULTS,
) -> None:
    """Identity, private messages, delegation and councils for AI agents, on Algorand."""


def _build() -> App:
    app = App(
        name="algochat",
        version=lambda: version("algochat"),
        help=_launch.__doc__,
        help_format="plaintext",
    )
    app.meta.default(_launch)
    declared = list(declarations())
    runnable = [operation for operation in declared if isinstance(operation, Operation)]
    helps = {group.command: group.help for group in declared if isinstance(group, Group)}
    for group in {op.command.split()[0] for op in runnable if " " in op.command}:
        app.command(App(name=group, help=helps.get(group)))
    for operation in runnable:
        first, _, second = operation.command.partition(" ")
        if second:
            app[first].command(operation.run, name=second)
        elif first in app:
            app[first].default(operation.run)
        else:
            app.command(operation.run, name=first)
    return app


def _parse(app: App, tokens: list[str]) -> tuple[Any, inspect.BoundArguments, dict[str, Any]]:
    fix = "Add --help to see what it takes"
    try:
        return app.parse_args(tokens, print_error=False, exit_on_error=False, verbose=False)
    except UnusedCliTokensError:  # not echoed: they may be the words of a phrase
        raise BadInput(
            "usage",
            "There are more arguments than this command takes",
            f"Put quotes round text with spaces. {fix}",
        ) from None
    except CycloptsError as error:
        message = str(error)
        for value in (token.rpartition("=")[2] for token in tokens):
            if len(value) > _LONGEST_ECHO:
                message = message.replace(value, "...")
        raise BadInput("usage", " ".join(message.split()).removesuffix("."), fix) from None
