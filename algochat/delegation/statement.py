"""Signed statements that travel as JSON.

Each field becomes one line of the signed text, so no field may hold a line break.
"""

from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from algochat.address import parse_address
from algochat.delegation.grant import MAX_EXPIRY
from algochat.delegation.scope import parse_scopes
from algochat.errors import BadData


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError
    return text


Line = Annotated[str, AfterValidator(_one_line)]
Address = Annotated[str, AfterValidator(parse_address)]
Scope = Annotated[str, AfterValidator(lambda text: parse_scopes(text)[0])]
Hex = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Seconds = Annotated[int, Field(ge=0, le=MAX_EXPIRY)]  # Unix time
GenesisHash = Annotated[bytes, Field(min_length=32, max_length=32, repr=False)]
Signature = Annotated[bytes, Field(max_length=64, repr=False)]


class Statement(BaseModel):
    """The base of such statements. It refuses unknown keys, which would look as if signed."""

    model_config = ConfigDict(
        frozen=True,
        strict=True,
        extra="forbid",
        defer_build=True,
        hide_input_in_errors=True,
        ser_json_bytes="base64",
        val_json_bytes="base64",
    )

    def encode(self) -> bytes:
        return self.model_dump_json(exclude_defaults=True).encode()

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """Raises BadData. This checks shape only."""
        try:
            return cls.model_validate_json(data)
        except ValidationError:
            name = cls.__name__.lower()
            raise BadData(f"The {name} is malformed, cut short, or of an unknown version") from None
