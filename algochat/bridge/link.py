"""The connection to Discord. No other module imports discord.py.

discord.py keeps to Discord's rate limits, and resumes a connection that drops.
"""

import io
import re
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import aiohttp
import discord

from algochat import AlgoChatError, BadInput, File
from algochat.bridge.pace import log
from algochat.bridge.records import Origin, Post

PERMISSIONS = {  # by the names that Discord's settings give them
    "View Channel": "view_channel",
    "Read Message History": "read_message_history",
    "Send Messages": "send_messages",  # without which the last two do not count
    "Create Public Threads": "create_public_threads",
    "Send Messages in Threads": "send_messages_in_threads",
    "Embed Links": "embed_links",
    "Attach Files": "attach_files",
}
_EPOCH_MS = 1420070400000  # of Discord's ids, which start with the time of their making
_THREAD_EXISTS, _THREAD_ARCHIVED = 160004, 50083  # Discord's error codes
_WRONG_TOKEN = 4004  # a code with which Discord closes a connection
_SPOKEN = (discord.MessageType.default, discord.MessageType.reply)
_BUTTONS = {"Approve": discord.ButtonStyle.success, "Deny": discord.ButtonStyle.danger}

discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False


class Rejected(Exception):
    """Discord refuses a request. `is_about_place` if it would refuse any other there too."""

    def __init__(self, error: discord.HTTPException) -> None:
        super().__init__(f"{error.text[:200]} (Discord's code {error.code})")
        self.is_about_place = error.status in (403, 404)
        self.code = error.code


@dataclass(frozen=True)
class Heard:
    """A listed user's message, in their direct messages, the channel or any thread."""

    id: int
    user: int
    place: int
    text: str  # without the mentions of the bot
    is_addressed: bool  # it is direct, or mentions the bot in the channel or one of its threads
    reply_to: int | None
    attachments: list[discord.Attachment]


@dataclass(frozen=True)
class Press:
    """A listed user has pressed one of a review's buttons."""

    user: int
    message: int
    review: str
    approves: bool


def time_of(id_: int) -> float:
    return ((id_ >> 22) + _EPOCH_MS) / 1000


def id_at(seconds: float) -> int:
    return (int(seconds * 1000) - _EPOCH_MS) << 22


@contextmanager
def _asking() -> Iterator[None]:
    """Turn discord.py's errors into ours. Their own words are left out, as they may hold a URL."""
    try:
        yield
    except discord.PrivilegedIntentsRequired:
        raise _no_intent() from None
    except (discord.LoginFailure, discord.ConnectionClosed) as error:
        if (code := getattr(error, "code", _WRONG_TOKEN)) == _WRONG_TOKEN:
            raise _bad_token() from None
        message = f"Discord has closed the bot's connection for good, with the code {code}"
        raise BadInput("bad_bot", message, "Give the bridge a bot of its own") from None
    except discord.HTTPException as error:
        if error.status == 401:
            raise _bad_token() from None
        if error.status < 500 and error.status != 429:
            raise Rejected(error) from None
        cause = f"it answered {error.status}"
    except (OSError, aiohttp.ClientError) as error:
        cause = type(error).__name__
    else:
        return
    raise _unreachable(cause)


def _unreachable(cause: object) -> AlgoChatError:
    fix = "Check this machine's connection, and Discord's status"
    return AlgoChatError("discord_unreachable", f"Discord cannot be reached: {cause}", fix)


def _bad_token() -> BadInput:
    fix = "Reset the token on the Bot page of Discord's Developer Portal, and use the new one"
    return BadInput("bad_bot", "Discord refuses the bot's token", fix)


def _no_intent() -> BadInput:
    fix = "Turn on Message Content Intent, on the Bot page of Discord's Developer Portal"
    return BadInput("bad_bot", "The bot may not read the text of messages", fix)


class Link:
    """One bot, one channel, and the users who are heard. Raises AlgoChatError or Rejected."""

    def __init__(self, token: str, channel: int, users: Collection[int]) -> None:
        self.channel = channel
        self._token, self._users = token, users
        self._direct: dict[int, int] = {}  # each user's channel of direct messages
        self._client = discord.Client(
            intents=discord.Intents(guilds=True, messages=True, message_content=True),
            allowed_mentions=discord.AllowedMentions.none(),
            max_messages=None,
        )

    async def close(self) -> None:
        await self._client.close()

    async def check(self) -> str:
        """Log in, and make sure that the bot can do its work. Returns the channel's name."""
        client = self._client
        try:
            with _asking():
                await client.login(self._token)
        except (AlgoChatError, Rejected) as error:
            await client.http.close()  # since the next try opens another session
            client.http.clear()
            client.http.connector = discord.utils.MISSING
            raise (_unreachable(error) if isinstance(error, Rejected) else error) from None
        assert client.user
        self._id, flags = client.user.id, client.application_flags
        if not (flags.gateway_message_content or flags.gateway_message_content_limited):
            raise _no_intent()
        return await self._check_channel()

    async def _check_channel(self) -> str:
        client = self._client
        try:
            with _asking():
                found = await client.fetch_channel(self.channel)
                if not isinstance(found, discord.TextChannel):
                    message = f"The channel {self.channel} is not a server's text channel"
                    raise BadInput("bad_bot", message, "Give one that can have threads")
                guild = await client.fetch_guild(found.guild.id)
                me = await guild.fetch_member(self._id)
                self._channel = await guild.fetch_channel(self.channel)
        except Rejected as error:
            needed = discord.Permissions(**dict.fromkeys(PERMISSIONS.values(), True))
            link = discord.utils.oauth_url(self._id, permissions=needed, scopes=["bot"])
            message = f"The bot cannot see the channel {self.channel}: {error}"
            raise BadInput("bad_bot", message, f"Check the id, or invite it at {link}") from None
        held = self._channel.permissions_for(me)
        if missing := [name for name, flag in PERMISSIONS.items() if not getattr(held, flag)]:
            message = f"In #{found.name}, the bot lacks: {', '.join(missing)}"
            raise BadInput("bad_bot", message, "Allow that in the channel's permissions")
        # Typing the bot's name also offers the role that Discord made for it.
        roles = [f"&{r.id}" for r in guild.roles if r.tags and r.tags.bot_id == self._id]
        self._mention = re.compile(f"<@(?:{'|'.join([f'!?{self._id}', *roles])})>")
        return found.name

    async def listen(
        self,
        on_connect: Callable[[], None],
        on_message: Callable[[Heard], None],
        on_edit: Callable[[Heard], None],
        on_press: Callable[[Press], str | None],
    ) -> None:
        """Call these until cancelled. `on_press` returns what to tell the user, if it failed."""
        client = self._client

        async def connected() -> None:
            on_connect()

        async def message(message: discord.Message) -> None:
            if heard := self._heard(message):
                on_message(heard)

        async def edit(update: discord.RawMessageUpdateEvent) -> None:
            if update.message.edited_at and (heard := self._heard(update.message)):
                on_edit(heard)

        async def interaction(event: discord.Interaction) -> None:
            label, _, review = str(dict(event.data or {}).get("custom_id")).partition(":")
            if event.user.id in self._users and event.message and label in _BUTTONS:
                why = on_press(Press(event.user.id, event.message.id, review, label == "Approve"))
                with suppress(Rejected, AlgoChatError), _asking():  # the card will say the same
                    if why:
                        await event.response.send_message(embed=_embed(why), ephemeral=True)
                    else:
                        await event.response.defer()

        handlers = {"connect": connected, "message": message, "interaction": interaction}
        for name, handler in (handlers | {"raw_message_edit": edit}).items():
            setattr(client, f"on_{name}", handler)
        with _asking():
            try:
                await client.connect()
            except AttributeError:  # discord.py tries to resume a first connection that failed
                if client.ws:
                    raise
                raise ConnectionError from None

    def _heard(self, message: discord.Message) -> Heard | None:
        author, channel = message.author, message.channel
        if author.id not in self._users or author.bot or message.webhook_id:
            return None
        if message.type not in _SPOKEN:  # such as a pin, or a thread's new name
            return None
        is_direct = isinstance(channel, discord.DMChannel)
        is_here = self.channel in (channel.id, getattr(channel, "parent_id", None))
        text, mentions = self._mention.subn("", message.content)
        return Heard(
            id=message.id,
            user=author.id,
            place=author.id if is_direct else channel.id,
            text=text.strip(),
            is_addressed=is_direct or (is_here and mentions > 0),
            reply_to=message.reference.message_id if message.reference else None,
            attachments=message.attachments,
        )

    async def missed(self, after: int) -> tuple[list[Heard], int]:
        """What listed users have said since an id, oldest first, and the newest id read."""
        found, newest = [], after
        try:
            with _asking():
                sources = [source async for source in self._sources(after)]
        except Rejected as error:
            await self._check_channel()  # which says what the bot has lost the right to do
            raise _unreachable(error) from None
        for source in sources:
            try:
                with _asking():
                    async for message in source.history(limit=None, after=discord.Object(after)):
                        newest = max(newest, message.id)
                        if heard := self._heard(message):
                            found.append(heard)
            except Rejected as error:
                log.warning("Messages in channel %s cannot be read: %s", source.id, error)
        return sorted(found, key=lambda heard: heard.id), newest

    async def _sources(self, after: int) -> AsyncIterator[Any]:
        channel = self._channel
        assert isinstance(channel, discord.TextChannel)
        yield channel
        threads = await channel.guild.active_threads()
        async for thread in channel.archived_threads(limit=None):  # the last to be archived first
            if thread.archive_timestamp.timestamp() < time_of(after):
                break
            threads.append(thread)
        threads += await channel.guild.active_threads()  # A message may have just woken one.
        for thread in {thread.id: thread for thread in threads}.values():
            if thread.parent_id == channel.id and (thread.last_message_id or 0) > after:
                yield thread
        for user in self._users:
            try:
                with _asking():
                    direct = await self._client.create_dm(discord.Object(user))
                self._direct[user] = direct.id
                yield direct
            except Rejected as error:
                log.warning("The bot cannot write to user %s: %s. Check the id.", user, error)

    async def download(self, attachment: discord.Attachment) -> File:
        with _asking():
            return File(attachment.filename, await attachment.read())

    async def start_thread(self, message: int, name: str) -> None:
        """Start the thread of a message in the channel, if it has none. It gets the same id."""
        try:
            with _asking():
                await self._client.http.start_thread_with_message(
                    self.channel, message, name=name, auto_archive_duration=1440
                )
        except Rejected as error:
            if error.code != _THREAD_EXISTS:
                raise

    async def post(self, to: Origin, post: Post, nonce: str) -> int:
        """Discord makes one message for a nonce, but only remembers it for a few minutes."""
        with _asking():
            channel = await self._open(to.place)
            options: dict[str, Any] = {"nonce": nonce, "files": _files(post) or None}
            if to.message and to.message != to.place:  # a thread's first message is not in it
                options["reference"] = discord.MessageReference(
                    message_id=to.message, channel_id=channel.id, fail_if_not_exists=False
                )
            if post.card:
                sending = channel.send(embed=_embed(post.card), view=_buttons(post), **options)
            else:
                sending = channel.send(post.text, suppress_embeds=True, **options)
            return (await sending).id

    async def edit(self, place: int, message: int, post: Post) -> None:
        """Change a card. Its files stay."""

        async def edit() -> None:
            with _asking():
                old = (await self._open(place)).get_partial_message(message)
                await old.edit(
                    embed=_embed(post.card), view=_buttons(post) if post.review else None
                )

        try:
            await edit()
        except Rejected as error:
            if error.code != _THREAD_ARCHIVED:
                raise
            with _asking():
                await self._client.http.edit_channel(place, archived=False)
            await edit()

    async def own_message_after(self, place: int, after: int) -> int | None:
        with _asking():
            channel = await self._open(place)
            async for message in channel.history(limit=None, after=discord.Object(after)):
                if message.author.id == self._id and message.type in _SPOKEN:
                    return message.id
        return None

    async def _open(self, place: int) -> discord.PartialMessageable:
        if place in self._users and place not in self._direct:
            self._direct[place] = (await self._client.create_dm(discord.Object(place))).id
        return self._client.get_partial_messageable(self._direct.get(place, place))


def _embed(card: str) -> discord.Embed:
    return discord.Embed(title="AlgoChat bridge", description=card, colour=0x2F6FED)


def _files(post: Post) -> list[discord.File]:
    return [discord.File(io.BytesIO(file.data), file.name) for file in post.files]


def _buttons(post: Post) -> discord.ui.View:
    view = discord.ui.View(timeout=None)
    for label, style in _BUTTONS.items() if post.review else ():
        view.add_item(
            discord.ui.Button(label=label, style=style, custom_id=f"{label}:{post.review}")
        )
    view.stop()  # so that discord.py keeps nothing: `listen` gets each press, after a restart too
    return view
