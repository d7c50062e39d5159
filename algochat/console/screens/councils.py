"""The screen "Councils". The package `council` declares its operations, which are found by name."""

from algochat.console.route import Route

ROUTES = (Route("council list", ["limit"]), Route("council show", ["run"]))
