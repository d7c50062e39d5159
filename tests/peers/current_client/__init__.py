"""A client of AlgoChat 1.6, written from a description of the protocol.

It shares no code with `algochat` and must never import it: its worth is that it is a second
reading of the protocol. It can also break each rule on purpose. Start at `CurrentClient`.
"""

from .client import CurrentClient, Message
from .discovery import READERS, Refusal
from .keys import Keys
from .posts import Post
from .record import BotSettings, Op
from .room import Room
from .text import frame

__all__ = [
    "READERS",
    "BotSettings",
    "CurrentClient",
    "Keys",
    "Message",
    "Op",
    "Post",
    "Refusal",
    "Room",
    "frame",
]
