"""Everything this package raises. There is a subclass wherever a caller would act differently.

AlgoChatError
├── BadInput          the caller's own input or configuration is wrong
│   └── StoreUnavailable   the home cannot be used just now; trying again may work
├── BadData           bytes from the chain or a peer do not parse, open or verify
├── NoKey             the address has published no key that suits the request
├── NodeUnavailable   algod or the indexer gave no usable answer; trying again may work
├── SendFailed        a transaction was not sent, was refused, or has no outcome yet
├── Refused           the receiver would not run a task
├── TaskFailed        the receiver ran a task, and it failed
└── Timeout           nothing came in time; also a TimeoutError
    └── Pending       a request waits for people to approve it

error_codes.toml, beside this file, declares every code with its class and its meaning. A `code` can
still be any string, because tasks and peers give codes of their own.
"""

from collections.abc import Sequence

from algochat.text import printable


class AlgoChatError(Exception):
    """A failure with a stable `code`, a `message` that names the cause, and a `fix`.

    Both texts are safe to print: they are one line, and hold no secret.
    """

    def __init__(self, code: str, message: str, fix: str) -> None:
        self.code = printable(code)
        self.message = printable(message)
        self.fix = printable(fix)
        super().__init__(f"{self.message}. {self.fix}.")


class BadInput(AlgoChatError, ValueError):
    """The caller's own input or configuration is wrong."""


class StoreUnavailable(BadInput):
    """The home is locked, full or read-only, or no file can be opened. Trying again may work."""


class BadData(AlgoChatError):
    """Bytes from the chain or a peer do not parse, open or verify."""

    def __init__(
        self,
        message: str,
        *,
        code: str = "bad_data",
        fix: str = "Ask whoever made it for a new copy",
    ) -> None:
        super().__init__(code, message, fix)


class NoKey(AlgoChatError):
    """The chain was read to its end, and the address has published no key that suits."""


class NodeUnavailable(AlgoChatError):
    """Algod or the indexer gave no usable answer. Trying again may work."""


class SendFailed(AlgoChatError):
    """A transaction was not sent, was refused, or has no outcome yet.

    With the code `outcome_unknown` it is still in the outbox, and must not be sent again.
    """

    txid: str | None = None  # of the message, with the code `outcome_unknown`
    spent_microalgos: int = 0  # what was paid all the same, for parts that did land


class Refused(AlgoChatError):
    """The receiver would not run a task, or stopped it at a `require`.

    `link` is the position in the grant that failed, counted from 1 at the root, if one did.
    """

    def __init__(
        self,
        code: str,
        message: str,
        fix: str,
        *,
        link: int | None = None,
        needed: Sequence[str] = (),
        held: Sequence[str] = (),
    ) -> None:
        super().__init__(code, message, fix)
        self.link = link
        self.needed = tuple(needed)
        self.held = tuple(held)


class TaskFailed(AlgoChatError):
    """The receiver ran a task, and it failed."""


class Timeout(AlgoChatError, TimeoutError):
    """Nothing came in time. If it was a task's answer, `Agent.wait(request)` waits again."""

    request: str | None = None
    state: str | None = None  # of that request's job, as far as it is known


class Pending(Timeout):
    """People have been asked to approve a request. `Agent.wait(request)` waits again."""

    request: str

    def __init__(self, message: str, fix: str, *, request: str, approvers: Sequence[str]) -> None:
        super().__init__("approval_pending", message, fix)
        self.request = request
        self.state = "approval"
        self.approvers = tuple(approvers)


def stopped(message: str = "The agent has stopped") -> AlgoChatError:
    fix = "Use it inside `async with`, or `open` it if it is from `algochat.sync`"
    return AlgoChatError("not_running", message, fix)


def forked() -> BadInput:
    message = "The agent was open when this process was forked, so its store is unsafe here"
    fix = "Open it only after the fork, or start processes with `spawn`"
    return BadInput("forked", message, fix)
