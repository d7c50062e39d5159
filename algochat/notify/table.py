"""The schema of `[[notify]]`: whom to tell, and of what."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from algochat.chain.endpoint import is_loopback, is_url
from algochat.errors import BadInput
from algochat.notify.news import KINDS
from algochat.tables import Table, Variable, listed

MAX_TARGETS = 32


def _pattern(pattern: str) -> str:
    if not any(fnmatchcase(kind, pattern) for kind in KINDS):
        fix = f'Use "job.*" and its like, or any of: {", ".join(KINDS)}'
        raise BadInput("bad_notify", f"There is no event called {pattern[:40]}", fix)
    return pattern


def _url(url: str) -> str:
    if not is_url(url := url.strip()):  # The error does not quote it, since a key may be in it.
        fix = 'Write it like "https://example.com/hook"'
        raise BadInput("bad_notify", "A webhook's URL starts with http:// or https://", fix)
    return url


Patterns = Annotated[
    tuple[Annotated[str, AfterValidator(_pattern)], ...],
    BeforeValidator(listed),
    Field(min_length=1),
]


class Notify(Table):
    """A webhook at `url` that is told of `events`, or an agent `to` that is told of reviews."""

    url: Annotated[str, AfterValidator(_url)] | None = None
    secret_env: Variable | None = None
    events: Patterns = ("review.opened",)
    content: bool = False
    to: str | None = None
    approver: str | None = None  # the only one whose reviews are told of

    def wants(self, kind: str) -> bool:
        patterns = ("review.*",) if self.to else self.events
        return any(fnmatchcase(kind, pattern) for pattern in patterns)

    def resolved(self, address_of: Callable[[str], str]) -> Self:
        """A copy with an address in place of each name."""
        names = {"to": self.to, "approver": self.approver}
        return self.model_copy(update={key: address_of(who) for key, who in names.items() if who})

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.url) == bool(self.to):
            fix = "Give a webhook's `url`, or an agent's address as `to`"
            raise BadInput("bad_notify", "A notification goes to one place", fix)
        others = {"approver"} if self.url else {"secret_env", "events", "content"}
        if extra := others & self.model_fields_set:
            message = f"`{min(extra)}` goes only with `{'to' if self.url else 'url'}`"
            raise BadInput("bad_notify", message, "Remove it")
        if self.url and not self.secret_env:
            fix = "Add `secret_env`, with the name of the variable that holds the secret"
            raise BadInput("bad_notify", "A webhook's requests are signed", fix)
        url = urlsplit(self.url or "")
        if self.content and url.scheme == "http" and not is_loopback(url.hostname or ""):
            fix = "Use an https `url`, or remove `content`"
            raise BadInput("bad_notify", "The content would cross the network unencrypted", fix)
        return self


Targets = Annotated[tuple[Notify, ...], BeforeValidator(listed), Field(max_length=MAX_TARGETS)]


class NotifyFile(Table):
    """The file of `algochat notify`."""

    notify: Annotated[Targets, Field(min_length=1)]
