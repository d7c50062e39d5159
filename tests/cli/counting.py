"""Counts the steps of SQLite's virtual machine, which is work that no load or clock can change.

As a script, its first argument is a file for the count, and the rest are an `algochat` command.
"""

import sqlite3
import sys
from pathlib import Path

from algochat.cli.main import main


class Steps:
    """Put `connect` in place of SQLite's own."""

    def __init__(self):
        self.count, self._connect = 0, sqlite3.connect

    def connect(self, *arguments, **options):
        connection = self._connect(*arguments, **options)
        connection.set_progress_handler(self._step, 1)
        return connection

    def _step(self):
        self.count += 1


if __name__ == "__main__":
    steps = Steps()
    sqlite3.connect = steps.connect
    try:
        sys.exit(main(sys.argv[2:]))
    finally:
        Path(sys.argv[1]).write_text(str(steps.count))
