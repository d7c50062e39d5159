"""Tells the log of strangers whose mail is held, so that their silence is no puzzle."""

from algochat import Agent
from algochat.serve.daily import DailyCounts
from algochat.serve.log import Reporter

DAILY_LINES = 100  # anyone can make new addresses
_ALL = "all"


class Strangers:
    """Logs each one once a day, for as long as its mail waits."""

    def __init__(self, agent: Agent, reporter: Reporter) -> None:
        self._agent = agent
        self._reporter = reporter
        self._logged = DailyCounts(agent, "strangers")

    def look(self) -> None:
        """This asks no node."""
        logged = self._logged
        if logged[_ALL] >= DAILY_LINES:
            return
        for sender in self._agent.strangers(limit=DAILY_LINES):
            if logged[sender]:
                continue
            logged.add(sender)
            text = f"Mail from {sender} is held. To answer it, add that address to [contacts]"
            self._reporter.note("held", text, sender)
            if logged.add(_ALL) >= DAILY_LINES:
                text = "No more strangers are logged today. `algochat inbox` lists them"
                self._reporter.note("held", text, level="warning")
                return
