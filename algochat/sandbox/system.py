"""Chooses this system's sandbox, and finds out whether it works."""

import platform
import subprocess
import sys
from functools import cache
from pathlib import Path

from algochat.errors import BadInput
from algochat.sandbox.layout import Access, Layout, lay_out

if sys.platform == "darwin":
    from algochat.sandbox.macos import FIX, before_exec, launcher
else:
    from algochat.sandbox.linux import FIX, before_exec, launcher

__all__ = ["before_exec", "launcher", "require_sandbox", "try_sandbox"]

_TRIAL_SECONDS = 30


def require_sandbox(directory: Path, access: Access) -> Layout | None:
    """The command's layout, or None if it is unconfined. Raises BadInput if it could not run."""
    if not access.sandbox:
        return None
    try:
        try_sandbox(access.network)
    except BadInput as error:
        fix = f"{error.fix}. Or set `sandbox = false`, which lets commands read the agent's key"
        message = f"Commands cannot be sandboxed here: {error.message}"
        raise BadInput(error.code, message, fix) from None
    return lay_out(directory, access)


@cache
def try_sandbox(network: bool) -> None:
    """Run an empty command in the sandbox. Raises BadInput, so only a success is cached."""
    if platform.system() == "Windows":
        raise BadInput("no_sandbox", "There is no sandbox for Windows", "Run the agent in WSL 2")
    layout = lay_out(Path("/usr/bin"), Access(network=network, writes_directory=False))
    try:
        with launcher(layout) as words:
            subprocess.run(
                [*words, "/bin/sh", "-c", ":"],
                check=True,
                cwd=layout.directory,
                env={},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TRIAL_SECONDS,
                preexec_fn=before_exec,
            )
    except subprocess.CalledProcessError as error:
        said = error.stderr.decode(errors="backslashreplace").strip()
        raise BadInput("no_sandbox", said or f"status {error.returncode}", FIX) from None
    except (OSError, subprocess.SubprocessError) as error:
        raise BadInput("no_sandbox", type(error).__name__, FIX) from None
