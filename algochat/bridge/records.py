"""What a bridge keeps in its agents' notebooks. Times are Unix seconds."""

import time
from collections.abc import Iterator
from typing import Generic, TypeVar

import msgspec

from algochat import Agent, BadInput, File

FORMAT = 1  # the first byte of every record
KEEP_SECONDS = 30 * 24 * 3600  # for the records that only prevent repeats and route answers

T = TypeVar("T")


class Post(msgspec.Struct, frozen=True, kw_only=True):
    """One Discord message. An agent's words are `text`, and the bridge's own are a `card`."""

    text: str = ""
    card: str = ""
    files: tuple[File, ...] = ()
    review: str | None = None  # the id of the review that its buttons answer


class Origin(msgspec.Struct, frozen=True):
    """Where an answer goes: a place, and the message there that asked."""

    place: int
    message: int | None = None


class Said(msgspec.Struct, kw_only=True):
    """A listed user's Discord message, until it has been dealt with."""

    id: int
    place: int
    text: str
    files: tuple[File, ...] = ()
    reply_to: int | None = None
    is_answer: bool | None = None  # whether it is a reply to a job's question, once that is known
    parts_sent: int = 0  # of the text and then the files, which go as one message each
    # Set when a step begins. For a send, it is the id of the identity's newest message or job until
    # then. For an answer or a cancel, it is the job's id.
    mark: str | None = None

    @property
    def origin(self) -> Origin:
        return Origin(self.place, self.id)


class Book(Generic[T]):
    """A notebook of one type of record. Each change is on disk when the call returns."""

    def __init__(self, agent: Agent, name: str, kind: type[T]) -> None:
        self._notebook = agent.notebook(f"bridge/discord/{name}")
        self._decoder = msgspec.msgpack.Decoder(tuple[float, kind])  # type: ignore[valid-type]

    def get(self, key: object) -> T | None:
        data = self._notebook.get(_spelled(key))
        return None if data is None else self._decode(data)[1]

    def __setitem__(self, key: object, record: T) -> None:
        data = msgspec.msgpack.encode((time.time(), record))
        self._notebook[_spelled(key)] = bytes([FORMAT]) + data

    def remove(self, key: object) -> None:
        self._notebook.pop(_spelled(key), None)

    def items(self) -> Iterator[tuple[str, T]]:
        """In the order of the keys. A record that is removed meanwhile is left out."""
        for key in (spelled.lstrip() for spelled in self._notebook):
            if (record := self.get(key)) is not None:
                yield key, record

    def forget_old(self) -> Iterator[None]:
        """Remove what has not been written for a long time. It yields after each record."""
        for key in self._notebook:
            data = self._notebook.get(key)
            if data and self._decode(data)[0] < time.time() - KEEP_SECONDS:
                del self._notebook[key]
            yield

    def _decode(self, data: bytes) -> tuple[float, T]:
        if data[0] != FORMAT:
            message = "A newer release has written this bridge's records"
            raise BadInput("bad_store", message, "Upgrade algochat")
        return self._decoder.decode(data[1:])


def _spelled(key: object) -> str:
    """Pad a key, so that Discord's ids sort by age. A bare txid would also stop `prune`."""
    return f" {key!s:>20}"
