"""A model as a configuration file names it."""

from typing import Annotated

from pydantic import Field, HttpUrl, model_validator

from algochat.tables import Seconds, Table, Variable

DEFAULT_SECONDS = 600.0  # for one answer

Tokens = Annotated[int, Field(ge=1024, strict=True)]


class Endpoint(Table):
    """One model, and where to reach it. A plain `provider:name` stands for the whole table."""

    name: str
    url: HttpUrl | None = None
    key_env: Variable | None = None
    context_tokens: Tokens | None = None
    max_output_tokens: Annotated[int, Field(gt=0, strict=True)] | None = None
    seconds: Seconds | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: object) -> object:
        return {"name": value} if isinstance(value, str) else value
