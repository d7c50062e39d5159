"""Runs a command under Seatbelt, through the sandbox-exec that comes with macOS.

In a profile the last rule that matches wins. No rule opens the keychain's service, a local socket
other than the resolver's, or `kern.procargs2`, which gives another process's environment.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

from algochat.sandbox.layout import Layout, Mode

FIX = "Start the agent outside any other sandbox"

_BASE = """(version 1)
(deny default)
(allow process-fork process-exec ipc-posix-sem ipc-posix-shm file-read-metadata)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.")
  (sysctl-name-prefix "kern.os") (sysctl-name-prefix "kern.max") (sysctl-name "kern.argmax")
  (sysctl-name "kern.hostname") (sysctl-name "kern.version") (sysctl-name "kern.usrstack64"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write-data (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
(allow file-read* file-write* (subpath (param "TMP")))"""
_NETWORK = """(allow system-socket)
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name "com.apple.trustd.agent")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration"))"""
_RULES = {
    Mode.HIDE: "(deny file-read* file-write* file-link (subpath {0}))",
    Mode.READ: "(allow file-read* (subpath {0})) (deny file-write* file-link (subpath {0}))",
    Mode.WRITE: "(allow file-read* file-write* file-link (subpath {0}))"
    " (deny file-write-unlink (literal {0}))",
}

before_exec = None


@contextmanager
def launcher(layout: Layout) -> Iterator[list[str]]:
    """The words that go before the command. Paths are parameters, and so need no quoting."""
    rules = (_RULES[mode].format(f'(param "P{n}")') for n, mode in enumerate(layout.rules.values()))
    profile = "\n".join([_BASE, _NETWORK if layout.network else "", *rules])
    with TemporaryDirectory(ignore_cleanup_errors=True) as made:
        private = os.path.realpath(made)
        yield [
            *("/usr/bin/sandbox-exec", "-p", profile, f"-DTMP={private}"),
            *(f"-DP{n}={path}" for n, path in enumerate(layout.rules)),
            *("/usr/bin/env", f"TMPDIR={private}", f"XDG_CACHE_HOME={private}"),
            f"npm_config_cache={private}/npm",
        ]
