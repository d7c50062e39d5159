"""What the fork server of shell.py imports once, so that no command has to."""

from importlib import import_module

from algochat.cli.catalog import operations

operations()
for name in (
    "algochat.agent.agent",
    "algochat.cli.examine",
    "algochat.cli.running",
    "algochat.cli.schema",
    "algosdk.mnemonic",
    "council.chair",
    "localnet",
    "rich.live",
    "tests.cli.shell",
):
    import_module(name)
