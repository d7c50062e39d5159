"""The `notify` command."""

OPERATIONS = ()
