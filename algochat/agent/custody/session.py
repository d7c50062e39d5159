"""Opens an identity's store for one command, with no daily budget in the way."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from algochat.agent import settings
from algochat.agent.outbox.budget import SpendingLimits
from algochat.agent.wiring import Program, Services, open_services
from algochat.chain.connection import Chain
from algochat.identity import Identity
from algochat.recovery import RecoveryPhrase
from algochat.store.keystore import Keystore

Home = str | os.PathLike[str] | None

# A thief's spending counts against the budget, and a person has agreed to the little that is spent.
_UNLIMITED = SpendingLimits(2**60, 0)


@asynccontextmanager
async def opened(
    identity: Identity, chain: Chain, home: Home, phrase: RecoveryPhrase | None = None
) -> AsyncIterator[Services]:
    """The identity's layers, once it has caught up. They do nothing unasked.

    A thief's epochs do not stop the read, or a thief could prevent what these commands are for.
    """
    find_key = partial(settings.key_of_home, Keystore(settings.find_home(home)), identity.address)
    program = Program(_UNLIMITED, max_replies=0, find_key=find_key)
    directory = settings.find_store(home, chain.network)
    async with open_services(identity, chain, directory, program) as services:
        await services.own_signer.refresh()
        await services.key_upkeep.before_reading(phrase, take_over=True)
        services.start_filing()
        await services.catch_up()
        yield services
