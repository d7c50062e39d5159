"""Builds the command line from the operations, and turns every outcome into output and a status."""

import inspect
import json
import os
import sys
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from importlib.metadata import entry_points, version
from io import TextIOWrapper
from pkgutil import iter_modules
from typing import Annotated, Any

from cyclopts import App, CycloptsError, Parameter, UnusedCliTokensError

from algochat.cli import commands
from algochat.cli.context import Context, Result
from algochat.cli.operation import Operation
from algochat.errors import AlgoChatError, BadInput, NodeUnavailable, Refused, SendFailed, Timeout
from algochat.text import printable

SCHEMA_VERSION = 1
_EXIT_CODES = ((BadInput, 2), (Refused | SendFailed, 3), (NodeUnavailable | Timeout, 4))
_INTERRUPTED = 130
_LONGEST_ECHO = 32  # characters: anything longer may be a secret
_DEFAULTS = Context()
_FLATTENED = Parameter(name="*", group="Common options", negative=(), show_default=False)
_GROUPS = {
    "contact": "Choose who is heard.",
    "council": "Check what a council decided.",
    "localnet": "Run a free Algorand network on this machine.",
}


def operations() -> Iterator[Operation]:
    for module in iter_modules(commands.__path__, f"{commands.__name__}."):
        yield from import_module(module.name).OPERATIONS
    for plugin in entry_points(group="algochat.commands"):
        yield from plugin.load()


def main(arguments: Sequence[str] | None = None) -> int:
    tokens = list(sys.argv[1:] if arguments is None else arguments)
    # Until the options have parsed, this is the best guess at how to report that they did not.
    setting = os.environ.get("ALGOCHAT_JSON", "").lower()
    wants_json = "--json" in tokens or setting in ("1", "true", "yes")
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app = _build()
        command, bound, _ = _parse(app.meta, tokens)
        if command is not _launch:  # --help or --version
            command(*bound.args, **bound.kwargs)
            return 0
        context: Context = bound.kwargs.get("context", _DEFAULTS)
        wants_json = context.json
        command, bound, _ = _parse(app, list(bound.args))
        if inspect.iscoroutinefunction(command):
            import asyncio

            asyncio.run(_run(command(*bound.args, **bound.kwargs, context=context), context))
        else:  # a group, or nothing at all: its help
            command(*bound.args, **bound.kwargs)
    except AlgoChatError as error:
        if wants_json:
            _emit({"error": {"code": error.code, "message": error.message, "fix": error.fix}})
        else:
            print(f"error: {error}", file=sys.stderr)
        return next((code for kind, code in _EXIT_CODES if isinstance(error, kind)), 1)
    except OSError as error:  # a full disk, or a reader that has gone
        print(f"error: {printable(str(error))}. Put that right, and run it again.", file=sys.stderr)
        with suppress(OSError):
            sys.stdout.close()  # or Python tries again to write it at exit
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0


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
    for words, run in operations():
        *group, name = words.split()
        if group and group[0] not in app:
            app.command(App(name=group[0], help=_GROUPS.get(group[0])))
        (app[group[0]] if group else app).command(run, name=name)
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


async def _run(work: Awaitable[Result], context: Context) -> None:
    async with context.resources:
        result = await work
        if context.json:
            from pydantic_core import to_jsonable_python

            _emit(to_jsonable_python(result, inf_nan_mode="null"))
        else:
            result.show(context)


def _emit(fields: dict[str, Any]) -> None:
    print(json.dumps({"schema_version": SCHEMA_VERSION} | fields), flush=True)
