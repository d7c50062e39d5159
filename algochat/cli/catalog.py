"""Finds the declarations: in the modules of `commands`, then in other packages' entry points."""

from collections.abc import Iterator
from importlib import import_module
from pkgutil import iter_modules

from algochat.cli import commands
from algochat.cli.health import Checkup
from algochat.cli.operation import Group, Operation

Declaration = Operation | Group | Checkup


def declarations() -> Iterator[Declaration]:
    for module in iter_modules(commands.__path__, f"{commands.__name__}."):
        yield from import_module(module.name).OPERATIONS
    from importlib.metadata import entry_points

    for plugin in entry_points(group="algochat.commands"):
        yield from plugin.load()


def operations() -> list[Operation]:
    return [declared for declared in declarations() if isinstance(declared, Operation)]
