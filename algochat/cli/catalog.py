"""Finds the declarations: in the modules of `commands`, then in other packages' entry points."""

from collections.abc import Iterator, Sequence
from importlib import import_module
from pkgutil import iter_modules

from algochat.cli import commands, contents
from algochat.cli.health import Checkup
from algochat.cli.operation import Group, Operation

Declaration = Operation | Group | Checkup


def declarations() -> Iterator[Declaration]:
    for module in iter_modules(commands.__path__):
        yield from _declared_in(module.name)
    for plugin in contents.plugins():
        yield from plugin.load()


def operations() -> list[Operation]:
    return [declared for declared in declarations() if isinstance(declared, Operation)]


def needed_for(words: Sequence[str]) -> list[Declaration]:
    """The one operation that these arguments run, if it can be found quickly, or else them all."""
    if words and (module := contents.MODULES.get(words[0])):
        near = {op.command: op for op in _declared_in(module) if isinstance(op, Operation)}
        is_group = any(command.startswith(f"{words[0]} ") for command in near)
        command = " ".join([*words, ""][:2]) if is_group else words[0]
        if command in near:
            return [near[command]]
    return list(declarations())


def _declared_in(module: str) -> Sequence[Declaration]:
    declared: Sequence[Declaration] = import_module(f"{commands.__name__}.{module}").OPERATIONS
    return declared
