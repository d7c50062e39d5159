"""The `console` command."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from algochat.cli import Common, Context, Operation, own_files
from algochat.files import explained, make_private_directory, write_private


@dataclass(frozen=True)
class Serving:  # Where the console is. It is given again each time that its link has been used.
    url: str
    link_file: Path  # holds a link that opens the page in one browser, once
    opened: int  # how many browsers have used a link

    def show(self, context: Context) -> None:
        if self.opened:
            context.say("A browser has opened the console.")
        else:
            context.say(f"The console is at {self.url}, until Ctrl-C.")
        which = "another" if self.opened else "one"
        if not context.interactive:  # the output may be a log, which is no place for a link
            context.say(f"A link that opens it in {which} browser is in {self.link_file}")
            return
        context.say(f"This opens it in {which} browser:")
        for link in self.link_file.read_text().split():
            context.say("  ", (link, "bold"))


async def console(
    *, port: int = 0, origin: str | None = None, browser: bool = True, context: Common
) -> AsyncIterator[Serving]:
    """Open a web page on which to see, approve and stop what this home's agents do.

    It listens only on 127.0.0.1, until SIGTERM or Ctrl-C. Opening it spends nothing.

    Args:
        port: The port on 127.0.0.1, which a tunnel needs to know. Else any free one.
        origin: The https address of a tunnel to that port, such as https://box.example.ts.net.
        browser: At a terminal, open the page in the browser.
    """
    from algochat.console import Console

    first = context.name and context.whoami()[0]
    served = Console(context.home, context.network, port=port, origin=origin, acting_as=first)
    async with served:
        file = context.household.path.absolute() / "console" / f"link-{served.port}"
        own_files.secrets.add(file)
        context.resources.callback(file.unlink, missing_ok=True)
        opened = 0
        async for links in served.links():
            with explained(f"write {file}", "Check the home's permissions"):
                make_private_directory(file.parent)
                write_private(file, "".join(f"{link}\n" for link in links).encode(), replace=True)
            yield Serving(served.url, file, opened)
            if browser and not opened and context.interactive:
                served.open_in_browser()
            opened += 1


OPERATIONS = (Operation("console", console),)
