"""The message by which a receiver tells another agent, such as a bridge, of one of its reviews.

It is ordinary JSON mail. It gives its reader no say in the review.
"""

from contextlib import suppress
from typing import Any, Literal, Self

from pydantic import BaseModel

from algochat.agent.messages.message import Message
from algochat.delegation.approval import Review
from algochat.errors import AlgoChatError


class ReviewNotice(BaseModel):
    """A review that has opened, or the id of one that needs no answer any more."""

    algochat_review: Literal[1]  # the version of this format
    id: str
    text: str | None = None  # the review's text form, while it is open

    @classmethod
    def opened(cls, review: Review) -> Self:
        return cls(algochat_review=1, id=review.id, text=str(review))

    @classmethod
    def ended(cls, id_: str) -> Self:
        return cls(algochat_review=1, id=id_)

    @classmethod
    def read(cls, message: Message) -> Self | None:
        """None for any other mail, and for a review that is not its sender's own.

        Keep the sender with an open review, and take its end only from that sender.
        """
        with suppress(ValueError, AlgoChatError):
            notice = cls.model_validate(message.content)
            review = notice.review
            if not review or (review.id, review.receiver) == (notice.id, message.sender):
                return None if message.room else notice
        return None

    @property
    def review(self) -> Review | None:
        return None if self.text is None else Review.from_text(self.text)

    def content(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)
