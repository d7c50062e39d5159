"""A local web page for a person."""

HELP: dict[str, dict[str, str]] = {}
