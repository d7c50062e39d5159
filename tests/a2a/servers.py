"""A2A servers on loopback: a real one made with a2a-sdk, and one that misbehaves to order."""

import asyncio
import socket
from collections import defaultdict
from contextlib import asynccontextmanager, nullcontext

import uvicorn
from a2a.helpers import new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, Part
from aiohttp import web
from google.protobuf.json_format import MessageToDict, ParseDict
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

CARD_PATH = "/.well-known/agent-card.json"
TOKEN = "s3cret-t0ken-for-the-server"
TRACE = 'Traceback (most recent call last): File "/srv/app.py"'


def card(url, *, streaming=True, binding="JSONRPC", version="1.0", **more):
    if version == "0.3":
        where = {"url": url, "preferredTransport": binding, "protocolVersion": "0.3.0"}
    else:
        interface = {"url": url, "protocolBinding": binding, "protocolVersion": version}
        where = {"supportedInterfaces": [interface]}
    return {
        "name": "Shouter",
        "description": "Says it again, louder.",
        "version": "1",
        "capabilities": {"streaming": streaming},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "shout", "name": "Shout", "description": "Shouts.", "tags": ["text"]}],
        **where,
        **more,
    }


class Shouter(AgentExecutor):
    """Gives its text back in capitals, unless a task's first message is one of the words below."""

    def __init__(self):
        self.messages, self.said = [], defaultdict(list)
        self.working, self.go_on, self.cancelled = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.answer = str.upper

    async def execute(self, context, event_queue):
        text, message = context.get_user_input(), context.message
        self.messages.append(MessageToDict(message))
        self.said[context.context_id].append(text)
        if text == "recall":  # in a bare message, which names no context
            await event_queue.enqueue_event(
                new_text_message(", ".join(self.said[context.context_id]))
            )
            return
        if not (task := context.current_task):
            await event_queue.enqueue_event(task := new_task_from_user_message(message))
        updater = TaskUpdater(event_queue, task.id, task.context_id)

        def saying(text):
            return updater.new_agent_message([Part(text=text)])

        match task.history[0].parts[0].text:
            case "ask" if not context.current_task:
                await updater.add_artifact([Part(text="A draft")], "draft")
                await updater.requires_input(saying("Which language?"))
            case "nag":
                await updater.requires_input(saying("And then?"))
            case "fail":
                await updater.failed(saying(f"{TRACE} {TOKEN}"))
            case "crash":
                raise RuntimeError(TRACE)
            case "reject":
                await updater.reject(saying("I only shout."))
            case "login":
                await updater.requires_auth(saying("Log in at https://login.example/owner"))
            case "mirror":
                await updater.add_artifact(list(message.parts[1:]))
                await updater.add_artifact([Part(raw=b"ab", filename="../x.bin")], "x")
                await updater.add_artifact([Part(raw=b"cd")], "x", append=True)
                await updater.complete(saying("Here it is"))
            case first:
                await updater.start_work(saying("Clearing my throat"))
                if first == "wait":
                    self.working.set()
                    await self.go_on.wait()
                answer = self.answer(text)
                await updater.add_artifact([Part(text=answer[:2])], "shout")
                await updater.add_artifact([Part(text=answer[2:])], "shout", append=True)
                await updater.complete()

    async def cancel(self, context, event_queue):
        self.cancelled.set()
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


@asynccontextmanager
async def sdk_server(*, port=0, claims=None, admits=lambda scope: True, **options):
    """Yields a running Shouter, with its `url`, its `port`, and the `requests` that it has had.

    `claims` is the origin that its card gives, and `admits` judges each request but the card's.
    """
    listener = socket.create_server(("127.0.0.1", port))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    shouter = Shouter()
    shouter.port, shouter.requests = listener.getsockname()[1], []
    shouter.url = f"http://127.0.0.1:{shouter.port}"
    is_rest, is_old = options.get("binding") == "HTTP+JSON", options.get("version") == "0.3"
    shown = card(f"{claims or shouter.url}/{'rest' if is_rest else 'rpc'}", **options)
    own = ParseDict(card(shouter.url, streaming=options.get("streaming", True)), AgentCard())
    handler = DefaultRequestHandler(shouter, InMemoryTaskStore(), own)
    routes = Starlette(
        routes=[
            Route(CARD_PATH, lambda request: JSONResponse(shown)),
            *create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=is_old),
            *create_rest_routes(handler, enable_v0_3_compat=is_old, path_prefix="/rest"),
        ]
    )

    async def app(scope, receive, send):
        shouter.requests.append(scope)
        is_let_in = scope["path"] == CARD_PATH or admits(scope)
        await (routes if is_let_in else JSONResponse({}, 401))(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None, access_log=False))
    server.capture_signals = nullcontext
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield shouter
    finally:
        await handler.aclose()
        serving.cancel()  # `should_exit` would end the streams of every server in this process.
        await asyncio.wait([serving])
        if server.started:
            await server.shutdown([listener])
        listener.close()


@asynccontextmanager
async def scripted_server(answer, **options):
    """Yields the URL of a JSON-RPC server. `await answer(request)` gives a response or a result."""

    async def show_card(request):
        return web.json_response(card(f"http://{request.host}/", **options))

    async def respond(request):
        result = await answer(request)
        is_result = isinstance(result, dict)
        return web.json_response({"jsonrpc": "2.0", "result": result}) if is_result else result

    app = web.Application()
    app.add_routes([web.get(CARD_PATH, show_card), web.route("*", "/", respond)])
    runner = web.AppRunner(app, shutdown_timeout=0.01, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
