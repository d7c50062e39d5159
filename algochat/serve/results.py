"""The result of a task that another program does: an MCP server's tool, or an A2A server."""

import json
from bisect import bisect_left
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_core import to_json

from algochat import File
from algochat.attachment import take_out_files

MAX_ITEMS = 100  # files, and links
PUBLIC_RESULT_BYTES = 16_000  # by default: a model's long answer, for 0.017 ALGO of the buyer's


@dataclass(frozen=True)
class Output:  # What the program made. A docstring here would be sent to callers.
    text: str = ""
    data: Any = None  # its JSON
    files: list[File] = field(default_factory=list)
    links: list[str] = field(default_factory=list)  # URIs that it gave, which nobody has fetched
    cut: bool = False  # something was left out, for want of room


def fitted(whole: Output, room: int) -> Output:
    """Keep the start of the text, and then whichever of the rest still fits whole."""

    def is_over(result: Output) -> bool:
        return len(to_json(result, inf_nan_mode="null")) > room

    if max(len(whole.files), len(whole.links)) > MAX_ITEMS:
        files, links = whole.files[:MAX_ITEMS], whole.links[:MAX_ITEMS]
        whole = replace(whole, files=files, links=links, cut=True)
    if not is_over(whole):
        return whole
    text = whole.text[:room]
    if not text and whole.data is not None and is_over(Output(data=whole.data)):
        text = to_json(whole.data, inf_nan_mode="null").decode()[:room]
    size = bisect_left(range(len(text) + 1), True, key=lambda n: is_over(Output(text[:n])))
    kept = Output(text[: size - 1], cut=True)
    if not is_over(more := replace(kept, data=whole.data)):
        kept = more
    for file in whole.files:
        if len(file.data) < room and not is_over(more := replace(kept, files=[*kept.files, file])):
            kept = more
    return kept if is_over(more := replace(kept, links=whole.links)) else more


def as_text(value: Any) -> str:
    """Any result for a person to read, with each file by its name."""
    plain, _ = take_out_files(value)
    if plain is None or isinstance(plain, str):
        return plain or ""
    return json.dumps(plain, ensure_ascii=False)


def output_as_text(output: dict[str, Any]) -> str:
    """`as_text`, for an `Output` as its caller gets it."""
    parts = [output["text"], output["data"], *output["files"], *output["links"]]
    return "\n".join(filter(None, map(as_text, parts))) + (" [cut short]" if output["cut"] else "")
