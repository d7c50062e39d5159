"""An MCP server made with the Python SDK. With an argument it serves HTTP, on that port."""

import asyncio
import os
import socket
import sys
import time
from pathlib import Path
from typing import Annotated

import uvicorn
from mcp import types
from mcp.server.mcpserver import Context, Elicit, Image, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, Field
from starlette.responses import RedirectResponse, Response

TOKEN = "a-token-for-the-tests"
server = MCPServer("things", log_level="CRITICAL")
state = {"run": os.urandom(8).hex(), "waiting": 0, "cancelled": 0}


class Point(BaseModel):
    x: int
    y: int = 0


class Name(BaseModel):
    name: str
    copies: int


@server.tool()
def read_file(path: str, backup_dir: str | None = None) -> str:
    """Read a file."""
    try:
        return Path(path).read_text()
    except OSError as error:
        raise ToolError(f"{error.strerror}: {Path(path).absolute()}") from None


@server.tool()
def move(source: str, destination: str) -> None: ...


@server.tool(name="geo.flip")
def flip(
    point: Point, tag: Annotated[str, Field(json_schema_extra={"pattern": "^(?!x)"})] = ""
) -> Point:
    return Point(x=point.y, y=point.x)


@server.tool()
def status() -> dict[str, str | int | None]:
    return state | {"wanted": os.environ.get("WANTED"), "other": os.environ.get("OTHER")}


@server.tool(structured_output=False)
def say(times: int) -> str:
    return '"' * times


@server.tool(structured_output=False)
def things():
    note = types.TextResourceContents(uri="file:///notes/a.txt", text="hi", mime_type="text/plain")
    return [
        "Here",
        Image(data=b"\x89PNG", format="png"),
        types.EmbeddedResource(resource=note),
        types.ResourceLink(name="more", uri="demo://more"),
    ]


@server.tool()
async def wait(ctx: Context) -> None:
    state["waiting"] += 1
    await ctx.report_progress(1, 4, "Begun")
    try:
        await asyncio.sleep(600)
    finally:
        state["cancelled"] += 1


def a_name() -> Elicit[Name]:
    return Elicit("What shall I make?", Name)


@server.tool()
def make(given: Annotated[Name, Resolve(a_name)]) -> str:
    return given.name * given.copies


@server.tool()
async def freeze() -> None:
    time.sleep(600)  # noqa: ASYNC251


@server.tool()
def die() -> None:
    print("A last word", file=sys.stderr, flush=True)
    os._exit(1)


def serve_http(port):
    app = server.streamable_http_app(json_response="json" in sys.argv)

    async def guarded(scope, receive, send):
        answer = app
        if scope.get("path") == "/moved":
            answer = RedirectResponse("/mcp", 307)
        elif (
            "headers" in scope and f"Bearer {TOKEN}".encode() not in dict(scope["headers"]).values()
        ):
            answer = Response(status_code=401)
        await answer(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", port))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).run([listener])


if __name__ == "__main__":
    serve_http(int(sys.argv[1])) if sys.argv[1:] else server.run()
