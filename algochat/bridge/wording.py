"""Writes what is posted. It does no I/O.

An agent's words are only ever plain messages under its name, or a code block within a card. The
bridge's own words are only ever cards, which Discord calls embeds and no text can make.
"""

import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from algochat import AlgoChatError, File, Review, Update, printable
from algochat.attachment import take_out_files
from algochat.bridge.records import Post

MAX_TEXT = 2000  # Discord's limit on a message
MAX_PARTS = 5  # Longer text goes as a file.
MAX_FILES = 10  # Discord's limit on a message
MAX_PLAIN_QUESTION = 1000  # characters. A longer one follows its card, so that none of it is cut.
_MAX_BLOCK = 3000  # of a card's 4,096, which leaves room for the bridge's words
_FENCE = "```"
_FENCE_START = re.compile(r"```([\w+#-]{1,20}(?=\n))?")
_FENCE_ROOM = 30  # to close a code block at the end of a part, and to open it at the start
# Markdown takes a backslash before any character of a URL, and a browser needs no slashes in one.
_LABELLED_LINK = re.compile(r"\]\((?=\s*<?(?:[\w+.-]|\\[^:(])+\\?:\S)")
_COMMAND_RESULT = {"output", "cut", "checked"}  # of a served agent's command
_PROGRAM_RESULT = {"text", "data", "files", "links", "cut"}  # of its MCP tool or A2A skill
_STATES = {
    "sent": "Sent",
    "accepted": "Accepted",
    "approval": "Waiting for approval",
    "running": "Running",
    "question": "Waiting for your answer",
}

HELP = """Write to the agent here, or use one of these:
`!tasks` lists what it can run.
`!run TASK ARGUMENTS` starts a job.
`!answer TEXT` answers a job's question.
`!cancel` stops a job.
With several jobs here, send the last two as a reply to the job's message."""


def length(text: str) -> int:
    """In UTF-16 units. Discord's API counts code points, and its apps count these."""
    return len(text.encode("utf-16-le")) // 2


def split(text: str, limit: int) -> list[str]:
    """Cut at line ends or spaces where it can. A code block is closed, and opened again."""
    parts, opening = [], ""
    while text:
        end = len(text) if length(text) <= limit - _FENCE_ROOM else _cut(text, limit - _FENCE_ROOM)
        part, text, opening = opening + text[:end], text[end:], ""
        for fence in _FENCE_START.finditer(part):
            opening = "" if opening else f"{fence[0]}\n"
        parts.append(f"{part}\n{_FENCE}" if opening else part)
    return [part for part in parts if part.strip()]


def _cut(text: str, room: int) -> int:
    start = text[:room].encode("utf-16-le")[: 2 * room].decode("utf-16-le", errors="ignore")
    for gap in "\n ":
        if (end := start.rfind(gap) + 1) > len(start) // 2:
            return end
    return len(start.rstrip("`") or start)  # and so not within a fence


def from_agent(name: str, content: Any) -> list[Post]:
    """The posts for an agent's text, file or JSON."""
    heading = f"-# From {code(name)}\n"
    text, files = _text_and_files(File("file", content) if isinstance(content, bytes) else content)
    shown = _LABELLED_LINK.sub("] (", _visible(text[: MAX_PARTS * MAX_TEXT]))
    parts = split(shown, MAX_TEXT - length(heading))
    if len(parts) > MAX_PARTS or len(text) > MAX_PARTS * MAX_TEXT:
        parts, heading = parts[:1], heading.replace("\n", ", whole in message.txt\n")
        parts = split("".join(parts), MAX_TEXT - length(heading))[:1]
        files.insert(0, File("message.txt", text.encode(errors="replace")))
    return [Post(text=heading + part) for part in parts] + [
        Post(text=heading, files=tuple(files[start : start + MAX_FILES]))
        for start in range(0, len(files), MAX_FILES)
    ]


def _text_and_files(content: Any) -> tuple[str, list[File]]:
    match content:
        case File():
            return "", [content]
        case str():
            return content, []
        case None:
            return "", []
        case {"output": str(output), "cut": cut} if content.keys() == _COMMAND_RESULT:
            note = "The end of its output:\n" if cut else ""
            return f"{note}{_FENCE}\n{output}\n{_FENCE}" if output.strip() else "", []
        case {"text": str(text), "files": list(files), "links": list(links), "cut": bool(cut)} if (
            content.keys() == _PROGRAM_RESULT
            and all(isinstance(file, File) for file in files)
            and all(isinstance(link, str) for link in links)
        ):
            data, more = ("", []) if content["data"] is None else _as_json(content["data"])
            parts = [text, data, *links, "[cut short]" if cut else ""]
            return "\n".join(filter(None, parts)), [*files, *more]
    return _as_json(content)


def _as_json(content: Any) -> tuple[str, list[File]]:
    rest, files = take_out_files(content)
    return f"{_FENCE}json\n{json.dumps(rest, indent=1, ensure_ascii=False)}\n{_FENCE}", files


def _visible(text: str) -> str:
    return re.sub(r"[^\n\t]+", lambda run: printable(run[0]), text.replace("\r\n", "\n"))


def code(text: str) -> str:
    """Someone's few words, where no markdown acts."""
    return "`" + (printable(text)[:80].replace("`", "'") or " ") + "`"


def block(text: str) -> str:
    """Someone's lines, where no markdown acts. Past what a card holds, they are cut."""
    text = _visible(text[: _MAX_BLOCK + 1]).replace("`", "'")
    if length(text) > _MAX_BLOCK:
        text = f"{text[: _cut(text, _MAX_BLOCK)]} [cut short]"
    return f"{_FENCE}\n{text}\n{_FENCE}"


def problem(what: str, error: AlgoChatError) -> Post:
    """An error's words may be a worker's."""
    return Post(card=f"{what}\n{block(str(error))}")


def job_card(task: str, job: str, update: Update) -> Post:
    state = _STATES.get(update.state) or update.state.capitalize()
    lines = [f"Job {code(task)} ({job[:8]}): **{state}**"]
    if not update.is_final:
        if update.fraction is not None:
            lines[0] += f", {update.fraction:.0%}"
        if update.text and not update.question:
            lines.append(block(update.text))
        lines.append("It has been asked to stop." if update.cancel_asked else "`!cancel` stops it.")
    return Post(card="\n".join(lines))


def review_card(review: Review, names: Mapping[str, str], status: str, *, buttons: bool) -> Post:
    """The whole action, in the card or else in its attachment, and never a part of it."""

    def who(address: str) -> str:
        name = names.get(address, "")
        return address if address.startswith(name) else f"{_exact(name)} ({address[:8]})"

    deadline = datetime.fromtimestamp(review.deadline, UTC)
    action = "\n".join(
        [
            f"Task: {_exact(json.dumps(review.task))}",
            f"Arguments: {_exact(review.arguments)}",
            *(f"Scope: {_exact(scope)}" for scope in review.scopes),
            f"Run by: {who(review.receiver)}",
            f"Asked by: {who(review.caller)}",
            f"Granted by: {' > '.join(map(who, review.via)) or 'nobody, so asked as a root'}",
            *(f"Needs: {q.needed} of {', '.join(map(who, q.approvers))}" for q in review.quorums),
            f"Until: {deadline:%Y-%m-%d %H:%M:%S} UTC",
        ]
    )
    files: tuple[File, ...] = ()
    shown = f"{_FENCE}\n{action}\n{_FENCE}"
    if len(action) > _MAX_BLOCK:
        files = (File("review.txt", action.encode()),)
        shown = "The action is too long for a card. All of it is in the attached `review.txt`."
    card = f"**Review {review.id[:12]}**\n{shown}\n{status}"
    return Post(card=card, files=files, review=review.id if buttons else None)


def _exact(text: str) -> str:
    """As JSON's escapes, spell out all that could hide, end a code block or fake a new line."""

    def escape(found: re.Match[str]) -> str:
        digits = found[0].encode("utf-16-be", errors="surrogatepass").hex(" ", 2)
        return "".join(f"\\u{unit}" for unit in digits.split())

    return re.sub(r"[^ -~]|`|(?<= ) ", escape, text)
