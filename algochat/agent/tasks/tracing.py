"""OpenTelemetry spans for jobs: one where a job is asked for, and one where it is served.

Spans leave the encryption, so they hold only addresses, ids, states, codes and the names of tasks
that this process has named itself. No exception is recorded, since its words may be content.

Tracing is on once the program has set a tracer provider. Until then nothing is imported or sent.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from algochat.agent.grants.action import Action
from algochat.agent.tasks import lifecycle
from algochat.errors import AlgoChatError
from algochat.wire.request import BUILT_IN, Answer, TraceContext

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Link, Span, Tracer

_CODE = re.compile("[a-z_]{1,40}")  # a peer chooses its codes, and could put any text there

_served: dict[str, "ServedSpan"] = {}  # those that are open, by their jobs' ids


@dataclass(frozen=True)
class AskedSpan:
    """The caller's span. With tracing off there is none, and these methods do nothing."""

    span: "Span | None" = None

    @property
    def context(self) -> bytes:
        """What the request carries. Baggage and `tracestate` may hold anything, so they stay."""
        if not (self.span and (own := self.span.get_span_context()).is_valid):
            return b""
        return TraceContext(own.trace_id, own.span_id, own.trace_flags.sampled).encode()

    def sent(self, job: str) -> None:
        if self.span:
            self.span.set_attribute("algochat.job.id", job)

    def answered(self, answer: Answer) -> Answer:
        if self.span and (step := lifecycle.step_of(answer)):
            state = lifecycle.TRANSITIONS["sent"][step]
            _set_state(self.span, state, answer.failure.code if answer.failure else None)
        return answer


@contextmanager
def asking(
    caller: str, worker: str, task: str, parent: Action | None, *, waits: bool
) -> Iterator[AskedSpan]:
    """A span for one request, which `waits` for the answer or ends once it is confirmed."""
    if task in BUILT_IN or not (tracer := _tracer()):
        yield AskedSpan()
        return
    from opentelemetry.trace import SpanKind

    served = _served.get(parent.id) if parent else None
    span = tracer.start_span(
        f"{'ask' if waits else 'start'} {task}",
        served.for_pulled_call if served else None,
        SpanKind.CLIENT if waits else SpanKind.PRODUCER,
        _attributes(caller, worker, task),
    )
    with _ending(span):
        yield AskedSpan(span)


class ServedSpan(ExitStack):
    """The worker's span. It is current from `begin` until this block ends."""

    span: "Span | None" = None
    for_pulled_call: "Context | None" = None  # whose work is done outside the block

    def begin(
        self, worker: str, action: Action, sent: bytes, *, is_trusted: bool, is_pulled: bool
    ) -> None:
        """Start the span for a task that this process has declared, unless it has been started.

        A context that `is_trusted` becomes its parent. Any other is only linked, so that a stranger
        can neither add to one of our traces nor decide what is sampled.
        """
        if self.span or not (tracer := _tracer()):
            return
        from opentelemetry import context, trace

        parent, links = context.Context(), list["Link"]()  # and not what was current at entry
        if remote := TraceContext.read(sent):
            flags = trace.TraceFlags(remote.sampled)
            theirs = trace.SpanContext(remote.trace_id, remote.span_id, True, flags)
            if is_trusted:
                parent = trace.set_span_in_context(trace.NonRecordingSpan(theirs), parent)
            else:
                links.append(trace.Link(theirs))
        about = _attributes(action.caller, worker, action.task) | {"algochat.job.id": action.id}
        name, kind = f"serve {action.task}", trace.SpanKind.SERVER
        self.span = tracer.start_span(name, parent, kind, about, links)
        self.enter_context(_ending(self.span))
        current = trace.set_span_in_context(self.span, parent)
        self.callback(context.detach, context.attach(current))
        self.for_pulled_call = current if is_pulled else None
        _served[action.id] = self
        self.callback(_served.pop, action.id, None)


def served_job_changed(job: str, state: str, code: str | None) -> None:
    if (served := _served.get(job)) and served.span:
        served.span.add_event(state)
        _set_state(served.span, state, code)


def _tracer() -> "Tracer | None":
    """None while tracing is off. No code can have set a provider without importing the API."""
    if "opentelemetry.trace" not in sys.modules and "OTEL_PYTHON_TRACER_PROVIDER" not in os.environ:
        return None
    from opentelemetry import trace

    provider = trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider):
        return None
    tracer = provider.get_tracer("algochat")
    return None if isinstance(tracer, trace.NoOpTracer) else tracer


def _attributes(caller: str, worker: str, task: str) -> dict[str, str]:
    return {"algochat.caller": caller, "algochat.worker": worker, "algochat.task": task}


@contextmanager
def _ending(span: "Span") -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        _set_error(
            span, _plain(error.code) if isinstance(error, AlgoChatError) else type(error).__name__
        )
        raise
    finally:
        span.end()


def _set_state(span: "Span", state: str, code: str | None) -> None:
    span.set_attribute("algochat.job.state", state)
    if code is not None:
        _set_error(span, _plain(code))


def _set_error(span: "Span", kind: str) -> None:
    from opentelemetry.trace import StatusCode

    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


def _plain(code: str) -> str:
    return code if _CODE.fullmatch(code) else "_OTHER"
