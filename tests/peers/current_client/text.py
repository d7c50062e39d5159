"""What a plaintext holds: plain text, the JSON reply form, or Raven's room frame."""

import json
import re
from typing import NamedTuple

from algosdk.encoding import is_valid_address

FRAME = "\x1eRAVEN:ROOM:1\n"
REFERENCE = re.compile(r"[A-Z2-7]{52}|[a-z0-9]{12,32}")


class Content(NamedTuple):
    text: str
    reply_to: str | None = None
    preview: str | None = None
    mentions: tuple[str, ...] = ()


def as_bytes(text):
    return text if isinstance(text, bytes) else text.encode()


def reply(text, txid, original):
    preview = original if len(original) <= 80 else original[:77] + "..."
    return _json({"text": text, "replyTo": {"txid": txid, "preview": preview}})


def frame(text, mentions=None, reply_to=None):
    """Raven's frame. `mentions` maps words of the text, such as "@bot", to addresses."""
    spans = [
        {"address": address, "start": _units(text[: at.start()]), "end": _units(text[: at.end()])}
        for word, address in (mentions or {}).items()
        for at in re.finditer(re.escape(word) + r"(?!\w)", text)
    ]
    fields = {"text": text, "mentions": sorted(spans, key=lambda span: span["start"])}
    return FRAME + _json(fields | ({"replyTo": reply_to} if reply_to else {}))


def read_direct(text):
    """The content, or None for what upstream's Python does not show."""
    match _parse(text) if text.startswith("{") else None:
        case {"type": "key-publish"}:
            return None
        case {"text": str(inner), "replyTo": dict(cited)}:
            return Content(inner, cited.get("txid"), cited.get("preview"))
        case {"text": str(), "replyTo": _}:
            return None
        case {"text": str(inner)}:
            return Content(inner)
    return Content(text)


def read_post(text):
    match _parse(text.removeprefix(FRAME)) if text.startswith(FRAME) else None:
        case {"text": str(inner), "mentions": list(spans)} as fields if _spans_fit(inner, spans):
            cited = fields.get("replyTo")
            if "replyTo" not in fields or (isinstance(cited, str) and REFERENCE.fullmatch(cited)):
                return Content(inner, cited, mentions=tuple(span["address"] for span in spans))
    return read_direct(text)


def _spans_fit(text, spans):
    units, previous_end = _utf16(text), 0
    for span in spans:
        match span:
            case {"address": str(address), "start": start, "end": end} if (
                type(start) is type(end) is int
                and previous_end <= start <= end - 2 <= _units(text) - 2
                and units[2 * start : 2 * start + 2] == _utf16("@")
                and is_valid_address(address)
            ):
                previous_end = end
            case _:
                return False
    return len(spans) <= 100


def _utf16(text):
    return text.encode("utf-16-be", "surrogatepass")


def _units(text):
    return len(_utf16(text)) // 2


def _json(fields):
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":"))


def _parse(text):
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
