"""Small structures that travel as MessagePack maps."""

from typing import Annotated, Any, Self

import msgpack
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from algochat.address import parse_address
from algochat.errors import BadData

Address = Annotated[str, AfterValidator(parse_address)]
Count = Annotated[int, Field(ge=0, lt=2**63)]  # what SQLite can hold


def unpack(data: bytes) -> Any:
    """Decode one MessagePack value, with arrays as tuples. Raises BadData."""
    try:
        return msgpack.unpackb(data, use_list=False)
    except (ValueError, TypeError):
        raise BadData("The bytes are not one MessagePack value") from None


class Record(BaseModel):
    """The base of those structures. Unknown keys are ignored, so a later version can add some."""

    model_config = ConfigDict(frozen=True, strict=True, hide_input_in_errors=True, defer_build=True)

    def encode(self) -> bytes:
        return msgpack.packb(self.model_dump(exclude_defaults=True))

    @classmethod
    def decode(cls, data: bytes) -> Self:
        try:
            return cls.model_validate(unpack(data))
        except ValidationError:
            raise BadData(f"The bytes are not a valid {cls.__name__.lower()}") from None
