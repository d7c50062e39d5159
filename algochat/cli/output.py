"""What a program sees: one JSON object a line, and an exit status."""

import json
import signal
from dataclasses import asdict
from typing import Any

from algochat.cli.operation import Exit
from algochat.cli.underway import Underway
from algochat.errors import (
    AlgoChatError,
    BadInput,
    NodeUnavailable,
    Refused,
    SendFailed,
    Timeout,
)

SCHEMA_VERSION = 1
_STATUS_BY_KIND = (
    (BadInput, Exit.USAGE),
    (Refused | SendFailed, Exit.REFUSED),
    (NodeUnavailable, Exit.NETWORK),
    (Timeout, Exit.UNDECIDED),
)


class Stopped(AlgoChatError):
    """A signal cut the command short."""

    def __init__(self, status: Exit, underway: Underway | None = None) -> None:
        message = "The command was stopped"
        fix = "Check what it had already done before you run it again"
        if underway and (job := underway.job):
            from algochat.agent.tasks.updates import what_was_paid

            # A request that is stored and not yet sent leaves when the agent next runs.
            fate = "goes on" if underway.state else "is on its way, and is not confirmed yet"
            message += f", and job {job} {fate}. {what_was_paid(underway.paid_microalgos)}"
            fix = f"Do not ask again, but use `algochat job wait {job}`, or `algochat job cancel`"
        elif underway and underway.payments:
            message += f". This is not confirmed yet, and may be: {'; '.join(underway.payments)}"
            fix = "Do not pay again: the agent settles it at its next start, and `balance` shows it"
        super().__init__(status.name.lower(), message, fix)
        self.status = status


def fields_of(result: object) -> dict[str, Any]:
    from pydantic_core import to_jsonable_python

    return {"schema_version": SCHEMA_VERSION} | dict(
        to_jsonable_python(result, inf_nan_mode="null")
    )


def fields_of_error(error: AlgoChatError, underway: Underway | None = None) -> dict[str, Any]:
    fields: dict[str, Any] = {"code": error.code, "message": error.message, "fix": error.fix}
    if isinstance(error, Refused):
        fields |= {"link": error.link, "needed": error.needed, "held": error.held}
    if isinstance(error, Timeout) and error.request:
        fields["request"] = error.request
    if underway and underway.job:
        if "request" in fields or isinstance(error, Stopped):
            known = asdict(underway)
            del known["payments"]
            fields = fields | {"request": known.pop("job")} | known
        elif not isinstance(error, Timeout | SendFailed):  # which would mean that it never left
            fields["request"] = underway.job
    return {"schema_version": SCHEMA_VERSION, "error": fields}


def emit(fields: dict[str, Any]) -> None:
    print(json.dumps(fields), flush=True)


def explain(failure: BaseException) -> AlgoChatError:
    """Turn any failure into our error. An unforeseen one's text is dropped: it may be secret."""
    match failure:
        case AlgoChatError():
            return failure
        case BaseExceptionGroup():
            return explain(failure.exceptions[0])
        case KeyboardInterrupt(args=(signal.SIGTERM,)):  # at a prompt
            return Stopped(Exit.TERMINATED)
        case KeyboardInterrupt():
            return Stopped(Exit.INTERRUPTED)
        case OSError():
            return AlgoChatError("system_error", str(failure), "Put that right, and run it again")
    message = f"AlgoChat has a fault of its own ({type(failure).__name__})"
    return AlgoChatError("internal_error", message, "Set ALGOCHAT_DEBUG=1 to see where it is")


def status_of(error: AlgoChatError) -> Exit:
    if isinstance(error, Stopped):
        return error.status
    if isinstance(error, Timeout) and isinstance(error.__cause__, NodeUnavailable):
        return Exit.NETWORK
    return next((code for kind, code in _STATUS_BY_KIND if isinstance(error, kind)), Exit.FAILED)
