"""Tells a webhook or another agent of what happens in a home."""

HELP: dict[str, dict[str, str]] = {}
