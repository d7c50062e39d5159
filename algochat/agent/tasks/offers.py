"""Keeps the home's list of tasks, and the offers on the card, in step with the program."""

import asyncio
from functools import partial
from typing import NoReturn

from algochat.agent.core.runtime import WORK_DONE, Runtime, log
from algochat.agent.discovery.cards import Cards
from algochat.agent.messages.message import Receipt
from algochat.agent.tasks.catalog import TASKS_CHANGED, Catalog, Declared
from algochat.errors import AlgoChatError, BadInput
from algochat.wire.card import Offer

_MARK_SECONDS = 3600
_SAVE_SECONDS = 30  # how long publishing waits for the store


class OfferPublisher:
    """Publishes the card with the home's public tasks, and again whenever they change."""

    def __init__(
        self, runtime: Runtime, cards: Cards, catalog: Catalog, declared: Declared
    ) -> None:
        self._runtime = runtime
        self._cards = cards
        self._catalog = catalog
        self._declared = declared
        self.card_name: str | None = None  # if this agent keeps its card up to date
        self._published: tuple[Offer, ...] | None = None
        self._is_due = False  # whether the card may be behind

    @property
    def busy(self) -> bool:
        return self._is_due or self._catalog.is_behind

    async def publish(
        self, name: str, description: str | None, skills: tuple[str, ...] | None, *, rename: bool
    ) -> Receipt | None:
        """Post the card with all of the home's public tasks, if that changes it."""
        await self._runtime.retry(self._save, _SAVE_SECONDS)
        post = partial(self._cards.publish, name, description, skills, rename=rename)
        offers = self._catalog.offers()
        try:
            receipt = await post(tasks=offers)
        except BadInput as error:
            if error.code != "too_large" or offers in (None, self._declared.offers):
                raise
            log.warning("The card has no room for the tasks of this home's other workers")
            receipt = await post(tasks=self._declared.offers)
        self._published = offers
        return receipt

    async def keep_current(self) -> NoReturn:
        runtime = self._runtime
        while True:
            await runtime.until(lambda: self.busy or None, on=[TASKS_CHANGED])
            await runtime.retry(self._save)
            # Another worker may have declared its tasks while the card was on its way.
            while self.card_name and self._catalog.offers() != self._published:
                try:
                    await runtime.retry(
                        partial(self.publish, self.card_name, None, None, rename=False)
                    )
                except AlgoChatError as error:
                    log.warning("The card does not show this agent's public tasks: %s", error)
                    break
            self._is_due = False
            runtime.notify(WORK_DONE)

    async def let_tasks_lapse(self) -> NoReturn:
        while True:
            self._catalog.mark_others()
            await asyncio.sleep(_MARK_SECONDS)
            self._is_due = True
            self._runtime.notify(TASKS_CHANGED)

    async def _save(self) -> None:
        if self._catalog.is_behind:
            self._catalog.save()
            self._is_due = True
