"""Posts an event to a webhook, signed as the Standard Webhooks specification says.

No redirect is followed, and the body of an answer is never read.
"""

import hashlib
import hmac
import os
import time
from base64 import b64decode, b64encode
from contextlib import suppress
from typing import Any

import aiohttp
from pydantic_core import to_json

from algochat.agent.agent import Agent
from algochat.chain.endpoint import Endpoint, Role, origin
from algochat.chain.route import proxy_for, tls_context
from algochat.errors import AlgoChatError, BadInput
from algochat.events import Event, MessageHeard, ReviewOpened
from algochat.notify.news import fields_of
from algochat.notify.table import Notify
from algochat.notify.target import NotTold

VERSION = 1  # of the body
ANSWER_SECONDS = 15
MAX_TEXT = 4000  # characters of a message
_LEAST_SECRET_BYTES = 24  # the specification's
# Any other status is about this one event, and must not hold up those after it.
_MAY_PASS = (401, 403, 404, 405, 408, 429, *range(300, 400), *range(500, 600))


class Webhook:
    """Raises BadInput if its secret is missing or malformed."""

    def __init__(self, agent: Agent, table: Notify) -> None:
        assert table.url
        self._agent, self._url, self._content = agent, table.url, table.content
        self._secret = read_secret(table)
        self._proxy = proxy_for(Endpoint(Role.ALGOD, table.url))  # which any role shares
        self._session: aiohttp.ClientSession | None = None
        self.name, self.key = origin(table.url), table.url

    async def tell(self, kind: str, event: Event) -> bool:
        agent = self._agent
        data = fields_of(event, content=self._content)
        if self._content:
            # It may have ended or been pruned, and the news is better without content than late.
            with suppress(AlgoChatError):
                data |= await self._content_of(event)
        about = {"version": VERSION, "type": kind, "timestamp": event.time, "agent": agent.address}
        same = f"{agent.address} {agent.genesis_hash.hex()} {event.number} {event.time}"
        id_ = f"msg_{hashlib.sha256(same.encode()).hexdigest()[:32]}"
        status = await self._post(id_, to_json(about | {"data": data}))
        if status not in range(200, 300):
            raise NotTold(f"It answered with status {status}", may_pass=status in _MAY_PASS)
        return True

    async def close(self) -> None:
        if session := self._session:
            self._session = None
            await session.close()

    async def _content_of(self, event: Event) -> dict[str, Any]:
        match event:
            case ReviewOpened():
                review = await self._agent.review(event.review)
                return review.model_dump(include={"arguments", "scopes", "via", "deadline"})
            case MessageHeard():
                content = self._agent.message(event.txid).content
                return {"text": content[:MAX_TEXT]} if isinstance(content, str) else {}
        return {}

    async def _post(self, id_: str, body: bytes) -> int:
        now = str(int(time.time()))
        signature = hmac.digest(self._secret, f"{id_}.{now}.".encode() + body, "sha256")
        headers = {
            "Content-Type": "application/json",
            "User-Agent": "algochat",
            "webhook-id": id_,
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{b64encode(signature).decode()}",
        }
        self._session = self._session or aiohttp.ClientSession()
        try:
            async with self._session.post(
                self._url,
                data=body,
                headers=headers,
                allow_redirects=False,
                proxy=self._proxy,
                ssl=tls_context(),
                timeout=aiohttp.ClientTimeout(ANSWER_SECONDS),
            ) as answer:
                return answer.status
        except TimeoutError:
            raise NotTold(f"It did not answer in {ANSWER_SECONDS} seconds", may_pass=True) from None
        except aiohttp.ClientError as error:  # whose own words may have the whole URL
            raise NotTold(f"It cannot be reached ({type(error).__name__})", may_pass=True) from None


def read_secret(table: Notify) -> bytes:
    """The variable's name is not shown, since people write the secret itself in its place."""
    fix = 'Export one, as with "whsec_$(openssl rand -base64 32)", and give it to the webhook too'
    if not (text := os.environ.get(table.secret_env or "", "").strip()):
        raise BadInput("bad_notify", "The variable that `secret_env` names is not set", fix)
    with suppress(ValueError):
        secret = b64decode(text.removeprefix("whsec_"), validate=True)
        if len(secret) >= _LEAST_SECRET_BYTES:
            return secret
    message = f"A webhook's secret is whsec_ and then {_LEAST_SECRET_BYTES} bytes or more in base64"
    raise BadInput("bad_notify", message, fix)
