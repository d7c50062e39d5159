"""The code that only Windows runs, with stand-ins for what Windows has and lacks."""

import asyncio
import os
import subprocess
import sys
from collections import deque
from types import SimpleNamespace

import pytest

from algochat import AlgoChatError, terminal
from algochat.models import process
from algochat.sandbox.layout import Access
from tests.support import raises


@pytest.fixture
def keys(monkeypatch):
    """The keys that wait at a console that is read through msvcrt."""
    keys = deque()
    console = SimpleNamespace(kbhit=lambda: bool(keys), getwch=keys.popleft)
    monkeypatch.setitem(sys.modules, "msvcrt", console)
    monkeypatch.setitem(sys.modules, "termios", None)
    windows = SimpleNamespace(platform="win32", stderr=sys.stderr)
    monkeypatch.setattr(terminal, "sys", windows)
    monkeypatch.setattr(terminal, "is_attended", lambda: True)
    return keys


def test_every_module_imports_without_the_modules_of_posix():
    program = """
import importlib, os, pkgutil, signal, sys
import aiohttp, getpass, mcp.server.stdio, pytest  # which choose by the name of the platform
sys.modules.update(dict.fromkeys(["termios", "fcntl", "tty", "pty", "resource"]))
del os.killpg, signal.SIGKILL
for package in ("algochat", "council", "localnet"):
    for found in pkgutil.walk_packages(importlib.import_module(package).__path__, package + "."):
        if not found.name.endswith("__main__"):
            importlib.import_module(found.name)
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")


def test_all_of_a_pasted_secret_is_taken_and_none_is_shown(keys, capsys):
    keys.extend("one twx\bo\rthree\r")
    text = terminal.ask_hidden_lines("Phrase:", fix="", enough=lambda text: True)
    assert text == "one two\nthree\n"
    assert "one" not in capsys.readouterr().err


async def test_a_line_can_be_given_up_and_the_next_starts_afresh(keys):
    keys.extend("half")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(terminal.read_line(), 0.05)
    keys.extend("more")
    terminal.discard_typed()
    keys.extend("y\xe0Kes\r\x1a")
    assert [await terminal.read_line(), await terminal.read_line()] == ["yes\n", ""]


async def test_a_command_runs_and_is_stopped_without_process_groups(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "killpg")
    monkeypatch.setenv("SYSTEMROOT", str(tmp_path))
    taskkill, asked = tmp_path / "System32" / "taskkill.exe", tmp_path / "asked"
    taskkill.parent.mkdir()
    taskkill.write_text(f'#!/bin/sh\necho "$@" > {asked}\n')
    taskkill.chmod(0o700)
    options = {"directory": tmp_path, "access": Access(sandbox=False)}

    done = await process.run(["sh", "-c", "echo $SYSTEMROOT"], seconds=30, **options)
    assert (done.said, asked.exists()) == (str(tmp_path), False)
    with raises(AlgoChatError, "timed_out"):
        await process.run(["sleep", "600"], seconds=0.1, **options)
    *flags, pid = asked.read_text().split()
    assert flags == ["/F", "/T", "/PID"]
    with pytest.raises(ProcessLookupError):
        os.getpgid(int(pid))
