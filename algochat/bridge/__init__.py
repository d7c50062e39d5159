"""Makes a chat channel an agent's front door."""

HELP: dict[str, dict[str, str]] = {}
