"""The `bridge` command."""

OPERATIONS = ()
