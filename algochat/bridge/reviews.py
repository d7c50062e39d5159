"""One user's reviews: a private card for each, and the answer when a button is pressed.

A button is not the person's signature. It has the user's bridge identity sign, and so is offered
only where the review itself asks that identity.
"""

import time
from collections.abc import Callable, Mapping

import msgspec

from algochat import AlgoChatError, Review
from algochat.bridge import wording
from algochat.bridge.link import Press
from algochat.bridge.pace import is_outage, log
from algochat.bridge.poster import Poster
from algochat.bridge.records import Book, Origin, Post
from algochat.bridge.sending import Sender
from algochat.notify.review_notice import ReviewNotice

MAX_OPEN = 25  # cards from one receiver
_ENDED = "This review has ended, and needs no answer."
_EXPIRED = "Its time ran out, which counts as no."
_ELSEWHERE = (
    "It cannot be answered here, since it does not ask your bridge identity. "
    "Answer it in `algochat console`, or with `algochat approve`."
)


class _Card(msgspec.Struct):
    text: str  # the review's text form
    is_direct: bool  # the identity was sent the review itself, and so hears if it is withdrawn
    approves: bool | None = None  # set by the first press, until the answer is sent


class UserReviews:
    """The open cards of one user. Only the receivers in `known` get one."""

    def __init__(
        self,
        user: int,
        name: str,
        sender: Sender,
        poster: Poster,
        known: Callable[[], Mapping[str, str]],
    ) -> None:
        self._user, self._name, self._sender, self._poster = user, name, sender, poster
        self._agent, self._known = sender.agent, known
        self._open = Book(sender.agent, "cards", _Card)
        self.ended = Book(sender.agent, "ended", bool)
        self.has_news = True  # whether `look` is due

    async def look(self) -> None:
        """Show the reviews that were sent to the identity, and end the cards of those now gone."""
        waiting = {review.id: review for review in await self._agent.reviews()}
        self.has_news = False
        for id_, card in self._open.items():
            if card.is_direct and id_ not in waiting and card.approves is None:
                review = Review.from_text(card.text)
                self._end(review, _ENDED if time.time() < review.deadline else _EXPIRED)
        for review in waiting.values():
            self._add(review, is_direct=True)

    def notice(self, notice: ReviewNotice, sender: str) -> None:
        if review := notice.review:
            self._add(review, is_direct=False)
        elif (card := self._open.get(notice.id)) and card.approves is None:
            review = Review.from_text(card.text)
            if review.receiver == sender:
                self._end(review, _ENDED)

    def press(self, press: Press) -> str | None:
        """Store the answer for `settle` to send, or else say why it does not count."""
        card = self._open.get(press.review)
        if not card or press.message != self._poster.message_of(self._key(press.review)):
            return "That review is not waiting for you, so nothing was done."
        review = Review.from_text(card.text)
        if card.approves is not None:
            return "You have already answered that review."
        if time.time() >= review.deadline or self._agent.address not in review.approvers:
            return "That review cannot be answered here any more."
        card.approves = press.approves
        self._open[review.id] = card
        button = "Approve" if press.approves else "Deny"
        line = "%s (Discord user %s) pressed %s on review %s, for %s to sign"
        log.info(line, self._name, self._user, button, review.id, self._agent.address)
        self._show(review, f"You pressed {button}. Your answer is on its way.")
        return None

    async def settle(self) -> float | None:
        """Send the answers, and end cards that are overdue. Returns the next deadline."""
        deadlines = []
        for _, card in self._open.items():
            review = Review.from_text(card.text)
            if time.time() >= review.deadline:
                self._end(review, _EXPIRED)
                continue
            deadlines.append(review.deadline)
            if card.approves is not None:
                await self._answer(review, card)
        return min(deadlines, default=None)

    async def _answer(self, review: Review, card: _Card) -> None:
        """After a kill this may send the same signature again, which counts once."""
        try:
            await self._sender.fund()
            await (self._agent.approve if card.approves else self._agent.deny)(review)
        except AlgoChatError as error:
            if error.code in ("withdrawn", "expired"):
                self._end(review, _ENDED if time.time() < review.deadline else _EXPIRED)
                return
            if not is_outage(error):
                log.warning("The answer to review %s was not sent: %s", review.id, error)
                self._open[review.id] = _Card(card.text, card.is_direct)
                why = wording.code(error.code)
                self._show(review, f"Your answer was not sent ({why}). Press again.", buttons=True)
                return
            if error.code != "outcome_unknown":  # with which the outbox goes on sending it
                raise
        answer = "approval" if card.approves else "denial"
        self._end(review, f"Your **{answer}** was sent. It counts if the review was still open.")

    def _add(self, review: Review, *, is_direct: bool) -> None:
        is_ours = review.genesis_hash == self._agent.genesis_hash
        if not is_ours or review.receiver not in self._known() or time.time() >= review.deadline:
            return
        if card := self._open.get(review.id):
            if is_direct and not card.is_direct:
                self._open[review.id] = _Card(card.text, True, card.approves)
            return
        if self.ended.get(review.id):
            return
        others = (Review.from_text(card.text).receiver for _, card in self._open.items())
        if sum(other == review.receiver for other in others) >= MAX_OPEN:
            notice = Post(card="More reviews wait than are shown. See `algochat console`.")
            key = f"reviews/{self._user}/{time.time() // 3600}"
            self._poster.say(key, self._user, Origin(self._user), notice)
            return
        if self._agent.address in review.approvers:
            self._show(review, "A button has your bridge identity sign.", buttons=True)
        else:
            self._show(review, _ELSEWHERE)
        self._open[review.id] = _Card(str(review), is_direct)
        log.info("Review %s goes to %s", review.id, self._name)

    def _end(self, review: Review, status: str) -> None:
        self._show(review, status)
        self.ended[review.id] = True
        self._open.remove(review.id)
        self.has_news = True  # One that was over the limit may have its turn.

    def _show(self, review: Review, status: str, *, buttons: bool = False) -> None:
        names = {**self._known(), self._agent.address: "you"}
        card = wording.review_card(review, names, status, buttons=buttons)
        self._poster.show(self._key(review.id), self._user, Origin(self._user), card)

    def _key(self, review: str) -> str:
        return f"review/{self._user}/{review}"
