"""A card in the form of the Agent2Agent protocol, version 1, for its catalogues and tools."""

from typing import Any

from algochat.units import format_amount
from algochat.wire.announcement import fingerprint
from algochat.wire.card import Card, Offer

_MODES = ("text/plain", "application/json")


def agent_card(card: Card) -> dict[str, Any]:
    """A2A's JSON. It is not signed: the card on chain is what proves the address and keys."""
    skills = [
        {"id": f"skill:{skill}", "name": skill, "description": skill, "tags": [skill]}
        for skill in card.skills
    ]
    skills += map(_task, card.tasks)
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
        "defaultInputModes": list(_MODES),
        "defaultOutputModes": list(_MODES),
        # A2A requires a skill, and every agent has this one.
        "skills": skills
        or [{"id": "chat", "name": "chat", "description": "Takes messages", "tags": ["chat"]}],
    }


def _task(offer: Offer) -> dict[str, Any]:
    cost = format_amount(offer.price_microalgos + offer.reply_fee_microalgos)
    return {
        "id": f"task:{offer.name}",
        "name": offer.name,
        "description": f"{offer.description or offer.name} ({cost})",
        "tags": ["task"],
        "inputModes": ["application/json"],
        "outputModes": ["application/json"],
    }
