"""For `demo --console`: a console on the demo's home, and the person who watches and answers there.

The demo signs the first grant for that person. It never answers the review, which only their
passphrase in the page can do.
"""

import asyncio
import os
import secrets
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass

from algochat import Agent, Rule
from algochat.cli import Context
from algochat.console import Console
from algochat.store.keystore import Entry, Keystore
from council.demo.network import DemoNetwork
from council.mind import Docket, Mind, View, check_mind
from council.rules.posts import Ballot, Position, Review

PAUSE_SECONDS = 1.5  # between one seat's turn and the next's, so that an eye can follow them
# A console reads these, and they are about the user's own agents.
_USERS_OWN = ("MNEMONIC", "MNEMONIC_FILE", "TOKEN", "BUDGET", "CONTACT_BUDGET")


@dataclass(frozen=True)
class Paced:
    """A mind that pauses before each turn."""

    mind: Mind
    seconds: float

    @property
    def label(self) -> str:
        return self.mind.label

    async def check(self, docket: Docket) -> None:
        await check_mind(self.mind, docket)

    async def speak(self, view: View) -> Position:
        await asyncio.sleep(self.seconds)
        return await self.mind.speak(view)

    async def review(self, view: View) -> Sequence[Review]:
        await asyncio.sleep(self.seconds)
        return await self.mind.review(view)

    async def vote(self, view: View) -> Ballot:
        await asyncio.sleep(self.seconds)
        return await self.mind.vote(view)


class Audience:
    """The user, at the console."""

    def __init__(self, context: Context, stack: AsyncExitStack) -> None:
        self._context = context
        self._stack = stack
        self._passphrase = f"demo-{secrets.randbelow(10**6):06}"

    async def admit(self, net: DemoNetwork, person: Agent, agents: Sequence[Agent]) -> None:
        """Serve a home with these keys, and return once a browser has opened it."""
        keystore, say = Keystore(net.folder), self._context.say
        entry = Entry.seal(person.identity, self._passphrase, "person", "prompt")
        keystore.write(person.name, entry)
        for agent in agents:
            keystore.add(agent.name, agent.identity, None)
        for variable in (f"ALGOCHAT_{name}" for name in _USERS_OWN):
            if variable in os.environ:
                self._stack.callback(os.environ.update, {variable: os.environ.pop(variable)})
        console = Console(net.folder, net.chain.network, acting_as=agents[0].name)
        self._console = await self._stack.enter_async_context(console)
        say()
        say(("Open this link in a browser. The demo waits until you have.", "bold yellow"))
        say("  ", (console.link, "bold"))
        say("Choose Councils there to watch the debate. Then a step waits for you.", indent=2)
        say("  Your passphrase is ", (self._passphrase, "bold"))
        first = console.link
        async for _ in console.links():
            if console.link != first:
                break

    def require_approval(self, worker: Agent, person: Agent, scope: str) -> None:
        worker.set_policy([Rule(scope=scope, action="review", approvers=(person.address,))])

    def ask_to_answer(self, scope: str) -> None:
        say = self._context.say
        say((f"The worker will not do {scope} until you approve it.", "bold yellow"), indent=2)
        say("  Go to ", (f"{self._console.url}/#/waiting", "bold"), ", and press Approve or Deny.")
        say("  Your passphrase is ", (self._passphrase, "bold"))

    async def look_round(self) -> None:
        """Wait until cancelled."""
        say = self._context.say
        say()
        say(("The console stays open until Ctrl-C.", "bold yellow"))
        say("Councils has the report, Work the jobs, and Chain what an outsider saw.", indent=2)
        say(f"  In another browser: {self._console.link}")
        await asyncio.Event().wait()
