"""Finds what is declared in the modules of `commands` and in other packages' entry points."""

from collections.abc import Iterator, Sequence
from importlib import import_module

from algochat.cli.help import MODULES, PLUGIN_COMMANDS
from algochat.cli.operation import Checkup, Group, McpTools, Operation

Declaration = Operation | Group | Checkup | McpTools

_EXTENSIBLE = ("cost",)  # commands of ours under which other packages add their own


def built_in() -> Iterator[Declaration]:
    for module in sorted(set(MODULES.values())):
        yield from _declared_in(module)


def plugins() -> dict[str, list[Declaration]]:
    """Return what other packages declare, by the name of their entry point."""
    from importlib.metadata import entry_points  # slow to import, and most commands do without

    found: dict[str, list[Declaration]] = {}
    for plugin in entry_points(group=PLUGIN_COMMANDS):
        found.setdefault(plugin.name, []).extend(plugin.load())
    return found


def declarations() -> Iterator[Declaration]:
    yield from built_in()
    for declared in plugins().values():
        yield from declared


def operations() -> list[Operation]:
    return [declared for declared in declarations() if isinstance(declared, Operation)]


def needed_for(words: Sequence[str]) -> list[Declaration]:
    """Return only the operation that `words` run if it is built in, and otherwise everything."""
    if words and words[0] not in _EXTENSIBLE and (module := MODULES.get(words[0])):
        near = {op.command: op for op in _declared_in(module) if isinstance(op, Operation)}
        is_group = any(command.startswith(f"{words[0]} ") for command in near)
        command = " ".join([*words, ""][:2]) if is_group else words[0]
        if command in near:
            return [near[command]]
    return list(declarations())


def _declared_in(module: str) -> Sequence[Declaration]:
    declared: Sequence[Declaration] = import_module(f"algochat.cli.commands.{module}").OPERATIONS
    return declared
