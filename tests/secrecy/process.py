"""Starts a protected agent in a process of its own, which may die at one step of its key upkeep.

The steps are the commits and the changes to files that follow the call of one method of `Epochs`.
"""

import asyncio
import itertools
import os
import sys

import time_machine

from algochat import Agent, RecoveryPhrase
from algochat.agent.epochs.table import Epochs
from algochat.store.database import Database

KILLED = 9


def die_at(step, after):
    steps, began = itertools.count(), []

    def watch(owner, name, is_step=lambda *_: True):
        real = getattr(owner, name)

        def watched(*arguments, **options):
            if name == after:
                began.append(True)
            elif began and is_step(*arguments) and next(steps) == step:
                os._exit(KILLED)
            return real(*arguments, **options)

        setattr(owner, name, watched)

    watch(Epochs, after)
    watch(Database, "run", lambda _, statement, *__: statement == "COMMIT")
    for name in ("fsync", "replace", "unlink"):
        watch(os, name)


async def main(network, phrase, home, peer, text):
    identity = RecoveryPhrase.parse(phrase).identity()
    async with Agent("bob", network=network, identity=identity, home=home) as agent:
        if text:
            await agent.send(peer, text)


if __name__ == "__main__":
    now, step, after, *rest = sys.argv[1:]
    if after:
        die_at(int(step), after)
    with time_machine.travel(float(now)):
        asyncio.run(main(*rest))
