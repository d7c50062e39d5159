"""Who sends what to whom in the soak, and the logs in which each agent says what it did.

A *sender* starts mail, invoices and tasks, and keeps its home. A *responder* only pays invoices
and runs tasks, and its home is lost again and again. Two agents in three are protected.
"""

import json
import random
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from algochat import Agent, Identity, RecoveryPhrase


class Item(NamedTuple):
    kind: str
    sender: int
    receiver: int
    number: int  # among its sender's items
    size: int

    @property
    def microalgos(self):
        """What an invoice asks for. Each of a sender's differs, so the ledger tells them apart."""
        return self.number + 1


@dataclass
class Plan:
    folder: Path
    seed: int
    senders: int
    responders: int
    each: int

    @property
    def everyone(self):
        """Agents go by their numbers, and the senders come first."""
        return range(self.senders + self.responders)

    @cached_property
    def addresses(self):
        return [self.identity(number).address for number in self.everyone]

    @cached_property
    def items(self):
        return [item for sender in range(self.senders) for item in self.items_from(sender)]

    def items_from(self, sender):
        dice = random.Random(f"{self.seed} {sender}")
        others = [other for other in range(self.senders) if other != sender]
        responders = self.everyone[self.senders :]
        peers = dice.sample(others, min(len(others), 4))
        peers += dice.sample(responders, min(len(responders), 2))
        kinds = dice.choices(("mail", "invoice", "task"), (92, 5, 3), k=self.each)
        sizes = dice.choices((50, 3000, 80_000), (200, 20, 1), k=self.each)
        return [
            Item(kind, sender, dice.choice(peers), number, size)
            for number, (kind, size) in enumerate(zip(kinds, sizes, strict=True))
        ]

    def phrase(self, number):
        """The keys follow from the run's folder, so each run on one chain has new accounts."""
        return RecoveryPhrase(random.Random(f"{self.folder} {number}").randbytes(32))

    def identity(self, number):
        protected = self.phrase(number).identity()
        return protected if number % 3 else Identity(protected.seed)

    def home(self, number):
        return self.folder / ("home" if number < self.senders else f"home-{number}")

    def agent(self, number, network, *, publish=False, recovery=None):
        return Agent(
            "soak",
            network=network,
            identity=self.identity(number),
            home=self.home(number),
            publish=publish,
            recovery=recovery,
            contact_budget="1000 ALGO",
        )

    def record(self, number, event, /, **details):
        with (self.folder / f"{number}.log").open("a") as file:
            file.write(json.dumps({"event": event} | details) + "\n")

    def log(self, number, *events):
        """An agent's entries of these events, oldest first."""
        path = self.folder / f"{number}.log"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [entry for entry in map(json.loads, lines) if entry["event"] in events]
