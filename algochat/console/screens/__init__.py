"""Each module lists the `ROUTES` of one screen. The page can call nothing else."""

from importlib import import_module
from importlib.util import find_spec

from algochat.console.route import Route

NAMES = ("waiting", "work", "mail", "councils", "agents", "chain")


def routes() -> dict[str, Route]:
    modules = (f"{__name__}.{name}" for name in NAMES)
    listed = (import_module(module).ROUTES for module in modules if find_spec(module))
    return {route.name: route for each in listed for route in each}
