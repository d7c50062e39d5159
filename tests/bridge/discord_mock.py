"""As much of Discord's HTTP API and gateway as the bridge uses, on loopback.

It holds requests to the limits in Discord's documentation, and can fail in the ways that a
simulator does not: rate limits, lost answers, dropped connections and outages.
"""

import asyncio
import json
import time
from collections import defaultdict
from datetime import UTC, datetime

from aiohttp import web
from aiohttp.test_utils import TestServer

TOKEN = "MTAwMDAwMDAwMDAwMDAwMDAx.not-a.real_token"
BOT, GUILD, CHANNEL, ROLE, ADA, BOB, EVE = (10**17 + n for n in range(1, 8))
# View Channel, Send Messages, Embed Links, Attach Files, Read Message History, and two for threads
PERMISSIONS = sum(1 << bit for bit in (10, 11, 14, 15, 16, 35, 38))
MESSAGE_CONTENT, SUPPRESS_EMBEDS = 1 << 19, 1 << 2
MENTION = f"<@{BOT}>"


def user(id_, **more):
    return {"id": str(id_), "username": f"u{id_}", "discriminator": "0", "avatar": None, **more}


def direct(id_):
    """The id of a user's channel of direct messages."""
    return id_ + 1000


def answer(body, status=200, **headers):
    # discord.py reads JSON only if the type has no charset.
    headers = {"Content-Type": "application/json", "Via": "1.1 google", **headers}
    return web.Response(body=json.dumps(body).encode(), status=status, headers=headers)


def refuse(status, code, message):
    return answer({"code": code, "message": message}, status)


def shown(message):
    return message["content"] or "".join(embed["description"] for embed in message["embeds"])


def buttons(message):
    return {b["label"]: b["custom_id"] for row in message["components"] for b in row["components"]}


class Discord:
    def __init__(self):
        self.messages = defaultdict(list)  # by channel
        self.threads, self.files, self.nonces, self.callbacks = {}, {}, {}, {}
        self.flags, self.permissions, self.closed_users = MESSAGE_CONTENT, PERMISSIONS, set()
        self.is_down, self.refusals, self.edits = False, 0, 0
        self.gateway_faults = 0  # how many of the next connections are refused
        self.after_listing = None  # called once the active threads have been listed
        self.bucket = None  # so many posts in so many seconds, for each channel
        self.after_post = None  # awaited once a message is made, before the bot is told
        self._sockets, self._last_id, self._windows = [], 0, {}

    async def __aenter__(self):
        app = web.Application(middlewares=[self._guard], client_max_size=10 << 20)
        message = "/api/channels/{channel}/messages/{message}"
        app.add_routes(
            [
                web.get("/gateway", self._gateway),
                web.get("/cdn/{id}", self._download),
                web.get("/api/channels/{channel}/messages", self._history),
                web.post("/api/channels/{channel}/messages", self._post),
                web.patch(message, self._edit),
                web.post(message + "/threads", self._start_thread),
                web.patch("/api/channels/{channel}", self._unarchive),
                web.post("/api/users/@me/channels", self._open_direct),
                web.post("/api/interactions/{id}/{token}/callback", self._callback),
                web.get("/api/{path:.*}", self._look_up),
            ]
        )
        self._server = await TestServer(app, host="127.0.0.1").__aenter__()
        self.url = str(self._server.make_url("")).rstrip("/")
        return self

    async def __aexit__(self, *_):
        await self.disconnect()
        await self._server.close()

    # What people do

    async def say(self, author, text, channel=CHANNEL, *, reply_to=None, files=(), **more):
        message = self._make(channel, user(author, bot=more.pop("bot", False)), text, files, **more)
        if reply_to:
            reference = {"message_id": reply_to["id"], "channel_id": reply_to["channel_id"]}
            message |= {"type": 19, "message_reference": reference}
        await self._dispatch("MESSAGE_CREATE", message)
        return message

    async def ask(self, author, text, **more):
        """Mention the bot, and return the id that the thread will have."""
        return int((await self.say(author, f"{MENTION} {text}", **more))["id"])

    async def change(self, message, text):
        message |= {"content": text, "edited_timestamp": datetime.now(UTC).isoformat()}
        await self._dispatch("MESSAGE_UPDATE", message)

    async def press(self, author, message, custom_id):
        """Returns the interaction's id, under which `callbacks` gets the bot's response."""
        id_ = self._id()
        event = {"id": id_, "application_id": str(BOT), "type": 3, "token": "t", "version": 1}
        event |= {"user": user(author), "message": message, "attachment_size_limit": 10 << 20}
        event["channel"] = {"id": message["channel_id"], "type": 1, "recipients": [user(author)]}
        event["data"] = {"custom_id": custom_id, "component_type": 2}
        await self._dispatch("INTERACTION_CREATE", event)
        return id_

    async def disconnect(self, code=4000):
        sockets, self._sockets = self._sockets, []
        for socket in sockets:
            await socket.close(code=code)

    def archive(self, thread):
        now = datetime.now(UTC).isoformat()
        self.threads[thread]["thread_metadata"] |= {"archived": True, "archive_timestamp": now}

    # What people see

    def posts(self, channel):
        return [
            m for m in self.messages[channel] if m["author"]["id"] == str(BOT) and m["type"] < 21
        ]

    def texts(self, channel):
        """What the agent has said there, without the line that names it."""
        return [m["content"].partition("\n")[2] for m in self.posts(channel) if m["content"]]

    async def sees(self, channel, text):
        try:
            async with asyncio.timeout(40):
                while not (found := [m for m in self.posts(channel) if text in shown(m)]):  # noqa: ASYNC110
                    await asyncio.sleep(0.02)
        except TimeoutError:
            raise AssertionError(
                f"No {text!r} in {list(map(shown, self.posts(channel)))}"
            ) from None
        return found[-1]

    def file_of(self, message):
        [attachment] = message["attachments"]
        return attachment["filename"], self.files[attachment["id"]]

    # The API

    @web.middleware
    async def _guard(self, request, handler):
        if self.is_down:
            return web.Response(status=503, text="upstream connect error")
        needs_token = request.path.startswith("/api") and "/interactions/" not in request.path
        if needs_token and request.headers.get("Authorization") != f"Bot {TOKEN}":
            return refuse(401, 0, "401: Unauthorized")
        channel = int(request.match_info.get("channel", CHANNEL))
        if channel not in (CHANNEL, *self.threads, *map(direct, (ADA, BOB, EVE))):
            return refuse(404, 10003, "Unknown Channel")
        return await handler(request)

    async def _look_up(self, request):
        me, threads = user(BOT, bot=True), [self._thread(id_) for id_ in self.threads]
        archived = [thread for thread in threads if thread["thread_metadata"]["archived"]]
        archived.sort(key=lambda thread: thread["thread_metadata"]["archive_timestamp"])
        application = {"id": str(BOT), "name": "bot", "description": "", "icon": None}
        application |= {"bot_public": False, "bot_require_code_grant": False, "owner": user(ADA)}
        found = {
            "users/@me": me,
            "oauth2/applications/@me": application | {"verify_key": "", "flags": self.flags},
            f"channels/{CHANNEL}": self._guild()["channels"][0],
            f"guilds/{GUILD}": self._guild() | {"channels": [], "threads": []},
            f"guilds/{GUILD}/members/{BOT}": {"user": me, "roles": [str(ROLE)], "flags": 0},
            f"guilds/{GUILD}/threads/active": {
                "threads": [t for t in threads if t not in archived]
            },
            f"channels/{CHANNEL}/threads/archived/public": {"threads": archived[::-1]},
        }.get(request.match_info["path"])
        if request.path.endswith("/active") and self.after_listing:
            self.after_listing()
        return answer(found) if found else refuse(404, 10003, "Unknown Channel")

    async def _history(self, request):
        """The oldest messages after an id, given newest first. No nonce comes back."""
        after, limit = int(request.query["after"]), min(int(request.query["limit"]), 100)
        later = [
            m for m in self.messages[int(request.match_info["channel"])] if int(m["id"]) > after
        ]
        return answer(
            [{k: v for k, v in m.items() if k != "guild_id"} for m in later[:limit][::-1]]
        )

    async def _post(self, request):
        channel, files = int(request.match_info["channel"]), []
        if request.content_type == "application/json":
            body = await request.json()
        else:
            form = dict(await request.post())
            body = json.loads(form.pop("payload_json"))
            files = [(part.filename, part.file.read()) for part in form.values()]
        if channel in map(direct, self.closed_users):
            return refuse(403, 50007, "Cannot send messages to this user")
        left, reset = self._take_from_bucket(channel)
        if left < 0:
            self.refusals += 1
            return answer({"message": "Slow down", "retry_after": reset, "global": False}, 429)
        if not (_fits(body) and len(files) <= 10):
            return refuse(400, 50035, "Invalid Form Body")
        if not (message := body.get("enforce_nonce") and self.nonces.get(body["nonce"])):
            fields = {key: body.get(key) or [] for key in ("embeds", "components")}
            message = self._make(channel, user(BOT, bot=True), body.get("content"), files, **fields)
            message |= {"flags": body.get("flags", 0), "request": body}
            self.nonces[body.get("nonce")] = message
            await self._dispatch("MESSAGE_CREATE", message)
            if self.after_post and (instead := await self.after_post(message)) is not None:
                return instead
        limits = {"Limit": (self.bucket or [99])[0], "Remaining": left, "Reset-After": reset}
        return answer(message, **{f"X-RateLimit-{key}": str(n) for key, n in limits.items()})

    def _take_from_bucket(self, channel):
        (size, seconds), now = self.bucket or (99, 0), time.monotonic()
        end, used = self._windows.get(channel, (0, 0))
        end, used = (end, used + 1) if now < end else (now + seconds, 1)
        self._windows[channel] = end, used
        return size - used, round(end - now + 0.01, 3)

    async def _edit(self, request):
        channel, body = int(request.match_info["channel"]), await request.json()
        if channel in self.threads and self.threads[channel]["thread_metadata"]["archived"]:
            return refuse(400, 50083, "Thread is archived")
        found = [m for m in self.posts(channel) if m["id"] == request.match_info["message"]]
        if not found:
            return refuse(404, 10008, "Unknown Message")
        if not _fits(body):
            return refuse(400, 50035, "Invalid Form Body")
        self.edits += 1
        found[0] |= {key: body[key] for key in ("embeds", "components") if key in body}
        return answer(found[0])

    async def _start_thread(self, request):
        id_, name = int(request.match_info["message"]), (await request.json())["name"]
        if id_ in self.threads:
            return refuse(400, 160004, "A thread has already been created for this message")
        if not 1 <= len(name) <= 100:
            return refuse(400, 50035, "Invalid Form Body")
        about = {"archived": False, "auto_archive_duration": 1440}
        thread = {"id": str(id_), "type": 11, "name": name, "guild_id": str(GUILD)}
        thread |= {"parent_id": str(CHANNEL), "owner_id": str(BOT)}
        thread["thread_metadata"] = about | {"archive_timestamp": datetime.now(UTC).isoformat()}
        self.threads[id_] = thread | {"message_count": 0, "member_count": 1}
        self._make(id_, user(BOT, bot=True), "", (), type=21)
        await self._dispatch("THREAD_CREATE", self._thread(id_))
        return answer(self._thread(id_))

    async def _unarchive(self, request):
        thread = self.threads[int(request.match_info["channel"])]
        thread["thread_metadata"]["archived"] = (await request.json())["archived"]
        return answer(thread)

    async def _open_direct(self, request):
        id_ = int((await request.json())["recipient_id"])
        return answer({"id": str(direct(id_)), "type": 1, "recipients": [user(id_)]})

    async def _callback(self, request):
        self.callbacks[id_ := request.match_info["id"]] = await request.json()
        return answer({"interaction": {"id": id_, "type": 3}})

    async def _download(self, request):
        assert "Authorization" not in request.headers
        return web.Response(body=self.files[request.match_info["id"]])

    async def _gateway(self, request):
        """No session can be resumed, so a bot that comes back is told nothing of what it missed."""
        if self.gateway_faults:
            self.gateway_faults -= 1
            return web.Response(status=502)
        await (socket := web.WebSocketResponse()).prepare(request)
        await socket.send_json({"op": 10, "d": {"heartbeat_interval": 41250}})
        async for frame in socket:
            match frame.json()["op"]:
                case 1:
                    await socket.send_json({"op": 11})
                case 6:
                    await socket.send_json({"op": 9, "d": False})
                case 2:
                    ready = {"user": user(BOT, bot=True), "session_id": "s"}
                    ready["resume_gateway_url"] = self.url.replace("http", "ws") + "/gateway"
                    ready["guilds"] = [{"id": str(GUILD), "unavailable": True}]
                    await socket.send_json({"op": 0, "s": 1, "t": "READY", "d": ready})
                    self._sockets.append(socket)
                    await self._dispatch("GUILD_CREATE", self._guild())
        return socket

    async def _dispatch(self, kind, data):
        for socket in self._sockets:
            if not socket.closed:
                try:
                    await socket.send_json({"op": 0, "s": 2, "t": kind, "d": data})
                except ConnectionError:
                    continue

    def _guild(self):
        channel = {"id": str(CHANNEL), "type": 0, "name": "agents", "position": 0}
        own = {"id": str(ROLE), "name": "bot", "permissions": str(self.permissions)}
        return {
            "id": str(GUILD),
            "name": "server",
            "owner_id": str(ADA),
            "channels": [channel | {"guild_id": str(GUILD)}],
            "threads": list(self.threads.values()),
            "roles": [
                {"id": str(GUILD), "name": "@everyone", "permissions": "0"},
                own | {"tags": {"bot_id": str(BOT)}},
            ],
        }

    def _thread(self, id_):
        return self.threads[id_] | {"last_message_id": self.messages[id_][-1]["id"]}

    def _id(self):
        self._last_id = max(self._last_id + 1, (int(time.time() * 1000) - 1420070400000) << 22)
        return str(self._last_id)

    def _make(self, channel, author, text, files, **more):
        message = {"id": self._id(), "channel_id": str(channel), "type": 0, "author": author}
        message |= {"content": (text or "").strip(), "attachments": [], "embeds": []}
        message |= {"components": [], **more}
        for name, data in files:
            self.files[id_ := self._id()] = data
            urls = dict.fromkeys(("url", "proxy_url"), f"{self.url}/cdn/{id_}")
            message["attachments"].append({"id": id_, "filename": name, "size": len(data), **urls})
        if channel in (CHANNEL, *self.threads):
            message["guild_id"] = str(GUILD)
        if channel in self.threads:  # A message wakes its thread, which an edit does not.
            self.threads[channel]["thread_metadata"]["archived"] = False
        self.messages[channel].append(message)
        return message


def _fits(body):
    rows = body.get("components") or []
    return (
        len(body.get("content") or "") <= 2000
        and len(body.get("nonce", "")) <= 25
        and all(len(embed["description"]) <= 4096 for embed in body.get("embeds") or [])
        and all(len(button["custom_id"]) <= 100 for row in rows for button in row["components"])
    )
