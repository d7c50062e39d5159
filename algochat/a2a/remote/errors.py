"""Says what went wrong with an A2A server, in words that anyone may be shown.

These errors go to callers, contacts and councils. So they hold only our own words, and never the
server's URL or the text of its errors, which can be a stack trace.
"""

from collections.abc import Iterator

import httpx
from a2a.client import A2AClientError
from a2a.utils import errors

from algochat.errors import AlgoChatError

ASK_OWNER = "Try again later, or ask this agent's owner to look in its log"
# What a server answers to the id of a task or a context that it does not know, or that has ended.
_BAD_ID = (
    errors.InvalidParamsError,
    errors.InvalidRequestError,
    errors.TaskNotFoundError,
    errors.UnsupportedOperationError,
)


def malformed(what: str) -> AlgoChatError:
    return AlgoChatError("remote_malformed", f"The A2A server {what}", ASK_OWNER)


def too_slow(seconds: float) -> AlgoChatError:
    message = f"The A2A server did not finish in {seconds:g} seconds"
    return AlgoChatError("remote_timeout", message, "Ask for less at a time, or try again later")


def explain(error: Exception) -> AlgoChatError:
    """Our error for anything that the SDK's client raises."""
    if isinstance(error, AlgoChatError):
        return error
    status = http_status(error)
    if status in (401, 403):
        message = f"The A2A server did not let this agent in (HTTP {status})"
        return AlgoChatError("remote_login", message, ASK_OWNER)
    if status and status < 400:
        return malformed(f"answered with a redirect (HTTP {status}), which is never followed")
    if status in (429, 502, 503, 504) or is_cut_off(error):
        what = f"is busy or down (HTTP {status})" if status else "cannot be reached, or hung up"
        return AlgoChatError("remote_unreachable", f"The A2A server {what}", ASK_OWNER)
    is_named = isinstance(error, errors.A2AError) and not isinstance(error, A2AClientError)
    if is_named or status or str(error).startswith("JSON-RPC Error"):
        what = type(error).__name__ if is_named else f"HTTP {status}" if status else "an error"
        return AlgoChatError("remote_error", f"The A2A server answered with {what}", ASK_OWNER)
    return malformed("gave an answer that is not A2A")


def http_status(error: BaseException) -> int | None:
    failed = (cause for cause in _causes(error) if isinstance(cause, httpx.HTTPStatusError))
    return next((cause.response.status_code for cause in failed), None)


def is_cut_off(error: BaseException) -> bool:
    return any(isinstance(cause, httpx.TransportError) for cause in _causes(error))


def may_be_bad_id(error: BaseException) -> bool:
    return isinstance(error, _BAD_ID) or http_status(error) in (400, 404, 422)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__
