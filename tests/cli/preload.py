"""What the fork server of shell.py imports once, so that no command has to."""

import gc
from importlib import import_module
from pkgutil import walk_packages

from algochat.cli import catalog, parser

_UNUSED = ("__main__", "algochat.testing", "algochat.cli.mcp", "algochat.models", "council.minds")

for package in map(import_module, ("algochat", "council", "localnet")):
    for module in walk_packages(package.__path__, f"{package.__name__}."):
        if not any(name in module.name for name in _UNUSED):
            import_module(module.name)
for name in (
    "algosdk.mnemonic",
    "cryptography.hazmat.backends.openssl.backend",
    "rich.live",
    "rich.spinner",
    "tests.cli.shell",
):
    import_module(name)
parser.parse(parser.build(catalog.declarations()), [], ["whoami"])
gc.freeze()
