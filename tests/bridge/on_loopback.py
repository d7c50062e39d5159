"""Runs `algochat` with discord.py pointed at a mock: python on_loopback.py URL ARGUMENTS."""

import sys

import yarl
from discord.gateway import DiscordWebSocket
from discord.http import Route


def point_at(url, change=setattr):
    change(Route, "BASE", f"{url}/api")
    change(DiscordWebSocket, "DEFAULT_GATEWAY", yarl.URL(f"{url}/gateway").with_scheme("ws"))


if __name__ == "__main__":
    from algochat.cli import main

    point_at(sys.argv.pop(1))
    sys.exit(main())
