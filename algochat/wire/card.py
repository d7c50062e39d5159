"""What an agent says about itself in public: its card, and its listing in the directory.

Neither has a signature of its own. Each counts only in a transaction that the agent itself signed.
"""

import json
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self

from pydantic import Field

from algochat.address import digest
from algochat.errors import BadInput
from algochat.identity import Identity
from algochat.text import printable
from algochat.units import format_amount
from algochat.wire import pieces
from algochat.wire.announcement import fingerprint
from algochat.wire.handover import HYBRID_KEY_BYTES
from algochat.wire.record import Address, Count, Record

# These follow ARC-2, Algorand's convention for notes: a name, a colon, and `b` for bytes.
CARD_PREFIX = b"algochat/card1:b"
LISTING_PREFIX = b"algochat/listing1:b"

# A name and all skills fit one listing of 1,024 bytes; the description gets what is left.
MAX_NAME_BYTES = 64
MAX_SKILLS = 20
MAX_SKILL_BYTES = 40
MAX_DESCRIPTION_BYTES = 2000
_LISTING_BYTES = 1024

MAX_OFFERS = 32
MAX_SCHEMA_BYTES = 4096
# A card is published in one group of 16 transactions, with two announcements and a listing. That
# leaves 13 notes, and each holds 996 bytes of the card under the smallest limit on notes.
# What is left over is for the keys that speak for the account, which are added when it is posted.
MAX_CARD_BYTES = 12_100

SIGNERS_PROTOCOL = "signer/1"  # it reads what an account's other signer sends
PROTOCOLS = (
    "classic/1",
    "channel/1",
    "channel/2",
    "room/1",
    "room/2",
    "task/1",
    "task/2",
    SIGNERS_PROTOCOL,
)
_A2A_MODES = ("text/plain", "application/json")


class Offer(Record):
    """A task that an agent does for anyone. `arguments` is their JSON Schema, as JSON text.

    A caller pays the price and the reply's fee, unless one of the day's free calls is left.
    """

    name: str = Field(min_length=1, max_length=MAX_NAME_BYTES)
    price_microalgos: Count = 0
    reply_fee_microalgos: Count = 0
    free_per_day: Count = 0
    description: str = Field(default="", max_length=MAX_DESCRIPTION_BYTES)
    arguments: str = Field(default="", max_length=MAX_SCHEMA_BYTES, repr=False)

    @classmethod
    def of(
        cls,
        name: str,
        price_microalgos: int,
        description: str,
        schema: Mapping[str, Any],
        *,
        reply_fee_microalgos: int = 0,
        free_per_day: int = 0,
    ) -> Self:
        """A schema that is too long is left out. Raises BadInput if a card cannot hold the rest."""
        arguments = json.dumps(schema, separators=(",", ":"))
        try:
            return cls(
                name=name,
                price_microalgos=price_microalgos,
                reply_fee_microalgos=reply_fee_microalgos,
                free_per_day=free_per_day,
                description=parse_description(description),
                arguments=arguments if len(arguments) <= MAX_SCHEMA_BYTES else "",
            )
        except ValueError:
            message = (
                f"A public task has a name of up to {MAX_NAME_BYTES} characters, a description of "
                f"up to {MAX_DESCRIPTION_BYTES:,} bytes, and no amount below zero"
            )
            raise BadInput("bad_task", message, f"Change those of {name}") from None


class Listing(Record):
    """An agent's entry in the directory.

    The one with the highest `serial` counts. A listing with no skills withdraws the agent.
    """

    serial: Count
    name: str = Field(max_length=MAX_NAME_BYTES)
    description: str = Field(default="", max_length=MAX_DESCRIPTION_BYTES)
    skills: tuple[Annotated[str, Field(max_length=MAX_SKILL_BYTES)], ...] = Field(
        default=(), max_length=MAX_SKILLS
    )


class Card(Listing):
    """An agent's keys and what it offers. Anyone can claim any name: only `address` is proved."""

    address: Address
    classic_key: bytes = Field(min_length=32, max_length=32, repr=False)
    hybrid_key: bytes = Field(min_length=HYBRID_KEY_BYTES, max_length=HYBRID_KEY_BYTES, repr=False)
    protocols: tuple[str, ...] = Field(max_length=64, repr=False)
    tasks: tuple[Offer, ...] = Field(default=(), max_length=MAX_OFFERS)
    recovery_key: bytes | None = Field(default=None, min_length=32, max_length=32, repr=False)
    signer: Address | None = None  # the key that posted it, if the account was rekeyed
    endorsement: bytes = Field(default=b"", max_length=64, repr=False)  # of `signer`
    retired: bool = False  # the account is closed, and this card is its last

    def to_a2a(self) -> dict[str, Any]:
        """The card as the JSON of an Agent2Agent agent card."""
        return _a2a_card(self)

    def notes(self, note_limit: int) -> list[bytes]:
        body = self.encode()
        return pieces.cut(CARD_PREFIX, digest(body)[: pieces.ID_BYTES], body, note_limit)

    def listing_note(self, note_limit: int = _LISTING_BYTES) -> bytes:
        listing = Listing(serial=self.serial, name=self.name, skills=self.skills)
        spare = note_limit - len(LISTING_PREFIX + listing.encode()) - len("description") - 4
        summary = self.description.encode()[:spare].decode(errors="ignore")
        return LISTING_PREFIX + listing.model_copy(update={"description": summary}).encode()


def make_card(
    identity: Identity,
    serial: int,
    name: str,
    description: str,
    skills: tuple[str, ...],
    tasks: tuple[Offer, ...] = (),
) -> Card:
    """The card of `identity`. Raises BadInput if it would not fit one atomic group."""
    card = Card(
        serial=serial,
        name=name,
        description=description,
        skills=skills,
        address=identity.address,
        classic_key=identity.classic_key,
        hybrid_key=identity.hybrid_key,
        protocols=PROTOCOLS,
    ).model_copy(update={"tasks": tasks})
    if len(tasks) > MAX_OFFERS or len(card.encode()) > MAX_CARD_BYTES:
        message = (
            f"The card has {len(tasks)} public tasks in {len(card.encode()):,} bytes; "
            f"the limits are {MAX_OFFERS} and {MAX_CARD_BYTES:,}"
        )
        raise BadInput("too_large", message, "Make fewer tasks public, or shorten their schemas")
    return card


def parse_skills(skills: Iterable[str]) -> tuple[str, ...]:
    """Normalize skills to the spelling that searches use. A comma separates two skills."""
    given = [skills] if isinstance(skills, str) else skills
    names = (name for text in given for name in text.split(","))
    parsed = tuple(dict.fromkeys(unicodedata.normalize("NFC", s.strip().casefold()) for s in names))
    if len(parsed) > MAX_SKILLS or not all(
        skill == printable(skill) and 0 < len(skill.encode()) <= MAX_SKILL_BYTES for skill in parsed
    ):
        message = (
            f"A card has up to {MAX_SKILLS} skills, each one line of 1 to {MAX_SKILL_BYTES} bytes"
        )
        raise BadInput("bad_skill", message, 'Use short labels such as "code-review"')
    return parsed


def parse_description(text: str) -> str:
    encoded = text.encode(errors="replace")
    if len(encoded) > MAX_DESCRIPTION_BYTES:
        message = (
            f"The description takes {len(encoded)} bytes; the limit is {MAX_DESCRIPTION_BYTES}"
        )
        raise BadInput("too_large", message, "Shorten it")
    return encoded.decode()


def _a2a_card(card: Card) -> dict[str, Any]:
    """The card in version 1 of the Agent2Agent (A2A) protocol, for its catalogues and tools.

    The result is not signed. Only the card on chain proves the address and the keys.
    """
    skills = [
        {"id": f"skill:{skill}", "name": skill, "description": skill, "tags": [skill]}
        for skill in card.skills
    ]
    skills += map(_a2a_skill, card.tasks)
    return {
        "name": card.name or card.address,
        "description": card.description or "An AlgoChat agent",
        "version": str(card.serial),
        "supportedInterfaces": [
            {
                "url": f"algorand://{card.address}",
                "protocolBinding": "urn:algochat:binding:1",
                "protocolVersion": "1.0",
            }
        ],
        "capabilities": {
            "streaming": False,
            "pushNotifications": False,
            "extensions": [
                {
                    "uri": "urn:algochat:card:1",
                    "description": "Reached by AlgoChat messages on Algorand, not over HTTP",
                    "required": True,
                    "params": {
                        "address": card.address,
                        "fingerprint": fingerprint(card.classic_key),
                        "protocols": list(card.protocols),
                    },
                }
            ],
        },
        "defaultInputModes": list(_A2A_MODES),
        "defaultOutputModes": list(_A2A_MODES),
        # A2A requires a skill, and every agent has this one.
        "skills": skills
        or [{"id": "chat", "name": "chat", "description": "Takes messages", "tags": ["chat"]}],
    }


def _a2a_skill(offer: Offer) -> dict[str, Any]:
    cost = format_amount(offer.price_microalgos + offer.reply_fee_microalgos)
    return {
        "id": f"task:{offer.name}",
        "name": offer.name,
        "description": f"{offer.description or offer.name} ({cost})",
        "tags": ["task"],
        "inputModes": ["application/json"],
        "outputModes": ["application/json"],
    }
