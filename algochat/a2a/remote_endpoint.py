"""An A2A server as a configuration file names it. This module does not need the `a2a` extra."""

import os
from typing import Annotated

from pydantic import AfterValidator, Field, model_validator

from algochat.chain.endpoint import is_url
from algochat.errors import BadInput
from algochat.tables import Table, Variable

HEADER_NAME = r"^[A-Za-z0-9_.-]{1,100}$"


def checked_url(url: str) -> str:
    """Raises BadInput, which does not quote the URL, since a key may be in it."""
    if not is_url(url := url.strip()):
        fix = 'Write it like "http://127.0.0.1:9999"'
        raise BadInput("bad_remote", "An A2A server's URL starts with http:// or https://", fix)
    if "@" in url or "?" in url:
        fix = "Remove it, and name the variable that holds any key in `token_env`"
        raise BadInput("bad_remote", "An A2A server's URL has no login or query", fix)
    return url


class A2AEndpoint(Table):
    """One A2A server, and how to log in to it. A plain URL stands for the whole table."""

    url: Annotated[str, AfterValidator(checked_url)]
    token_env: Variable | None = None
    token_header: Annotated[str, Field(pattern=HEADER_NAME)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_url(cls, value: object) -> object:
        return {"url": value} if isinstance(value, str) else value

    def read_token(self) -> str:
        """The token, or nothing if none is named. Raises BadInput."""
        if not self.token_env:
            if self.token_header:
                raise BadInput("bad_remote", "`token_header` needs `token_env`", "Add that")
            return ""
        # The variable's name is not shown, since people write the token itself in its place.
        if not (token := os.environ.get(self.token_env, "").strip()):
            message = "The variable that `token_env` names is not set"
            raise BadInput("bad_remote", message, "Export it, with the token as its value")
        if not (token.isascii() and token.isprintable()):
            message = "The token in `token_env` has a line break, or is not ASCII"
            raise BadInput("bad_remote", message, "Export it again")
        return token
