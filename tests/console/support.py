"""What the console's tests share."""

import asyncio

from playwright.async_api import expect

PASSPHRASE = "correct horse battery"
HOSTILE = '<img src=x onerror=alert(1)></div><script>alert(2)</script>\u202egnp.exe\u200b"&amp;'
SHOWN = HOSTILE.replace("\u202e", "‹U+202E›").replace("\u200b", "‹U+200B›")  # as the page has it


class Client:
    """Calls the console as its page does."""

    def __init__(self, session, console):
        self.session, self.console, self.headers = session, console, {}

    async def post(self, path, body=None, headers=None):
        """The status and the JSON."""
        url, headers = self.console.url + path, self.headers | (headers or {})
        async with self.session.post(url, json=body or {}, headers=headers) as response:
            return response.status, await response.json()

    async def enter(self):
        _, answer = await self.post("/enter", {"code": self.console.link.partition("=")[2]})
        self.headers["Authorization"] = f"Bearer {answer['token']}"
        state = {}
        while not state or any(agent["state"] == "opening" for agent in state["agents"]):
            _, state = await self.post("/state", {"seen": state.get("version")})

    async def unlock(self, name="ada", passphrase=PASSPHRASE):
        status, answer = await self.post("/unlock", {"name": name, "passphrase": passphrase})
        assert status == 200, answer
        self.headers["X-Unlocked"] = f"{self.headers.get('X-Unlocked', '')} {answer['secret']}"

    async def call(self, operation, acting_as=None, /, **parameters):
        """The operation's JSON, which has `error` if it failed."""
        query = f"?as={acting_as}" if acting_as else ""
        return (await self.post(f"/api/{operation}{query}", parameters))[1]


async def confirm(page, label, passphrase=None):
    """Press a button of the open dialog, and wait for that to close."""
    dialog = page.get_by_role("dialog")
    if passphrase:
        await dialog.get_by_label("Passphrase").fill(passphrase)
    await dialog.get_by_role("button", name=label).click()
    await expect(dialog).to_have_count(0)


async def unlock(page, name="ada"):
    await page.get_by_role("button", name=f"Unlock {name}").first.click()
    await confirm(page, "Unlock", PASSPHRASE)


async def act_as(page, name):
    await page.get_by_label("Acting as").select_option(name)


def code(answer):
    return answer.get("error", {}).get("code")


async def member(client, name, state=None):
    """What the frame is told of an agent: now, or once it is in that state."""
    seen = None
    async with asyncio.timeout(30):
        while True:
            _, answer = await client.post("/state", {"seen": seen})
            for found in answer["agents"]:
                if found["name"] == name and state in (None, found["state"]):
                    return found
            seen = answer["version"]


def offer_push(worker, ada):
    worker.trust_root(ada.address)

    @worker.task(scope="push:{branch}")
    async def push(branch: str, message: str = "", number: int = 0) -> str:
        return f"pushed {branch}"


async def ask_to_push(ada, lead, worker, approvers=None, quorum=None, **arguments):
    async with ada.offline():
        approvers = approvers or [ada.address]
        grant = ada.grant(lead.address, ["push:main"], approvers=approvers, quorum=quorum)
    return await lead.start(worker.address, "push", {"branch": "main"} | arguments, grant=grant)
