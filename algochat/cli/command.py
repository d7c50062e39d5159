"""Runs one command, and turns every outcome into output and a status."""

import sys
from contextlib import suppress
from io import TextIOWrapper

from algochat import terminal
from algochat.cli import parser
from algochat.cli.catalog import needed_for
from algochat.cli.operation import Exit
from algochat.cli.output import emit, explain, fields_of_error, status_of


def execute(tokens: list[str]) -> int:
    common, own = parser.split(tokens)
    # The options may fail to parse, and that error too must be JSON if JSON was asked for.
    wants_json = "--json" in common or terminal.is_on("ALGOCHAT_JSON")
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    context = None
    try:
        app = parser.build(
            needed_for(own), for_help=len(own) < 2 or bool({"--help", "-h"} & set(own))
        )
        command, context = parser.parse(app, common, own)
        if context is None:
            command()
            return Exit.OK
        from algochat.cli.running import run

        wants_json = context.json
        return run(command(context=context), context)
    except (Exception, KeyboardInterrupt) as failure:
        if terminal.is_on("ALGOCHAT_DEBUG"):
            raise
        error, unread = explain(failure), isinstance(failure, BrokenPipeError)
    try:
        if wants_json:
            emit(fields_of_error(error, context.underway if context else None))
        elif sys.stdout:
            sys.stdout.flush()
    except OSError:  # the reader has gone, or the disk is full
        wants_json = False
        with suppress(OSError):
            sys.stdout.close()  # or Python tries again to write it at exit
    if not (wants_json or unread):  # a reader such as `head` stops on purpose
        print(f"error: {error}", file=sys.stderr)
    return status_of(error)
