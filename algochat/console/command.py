"""The `console` command."""

OPERATIONS = ()
