"""Spans of jobs, with the real SDK."""

import time

import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from algochat import Rule, TaskFailed, Timeout
from algochat.wire.payload import Kind, Payload
from algochat.wire.request import Ask, TraceContext
from tests.jobs.crew import Nothing, restart, seen
from tests.support import cli, on_chain, raises, send_raw

SECRET = "hunter2 is the password"
THEIRS = TraceContext(0xABC, 0xDEF, sampled=True)


class Spans(InMemorySpanExporter):
    def __getitem__(self, name):
        [span] = self.named(name)
        return span

    def named(self, name):
        return [span for span in self.get_finished_spans() if span.name == name]

    def lineage(self, name):
        """The names of a span and its ancestors, which must all be in one trace."""
        by_id = {(s.context.trace_id, s.context.span_id): s for s in self.get_finished_spans()}
        line = [self[name]]
        while parent := line[-1].parent:
            line.append(by_id[parent.trace_id, parent.span_id])
        return [span.name for span in line]

    @property
    def text(self):
        return "".join(span.to_json() for span in self.get_finished_spans())


@pytest.fixture
def spans(monkeypatch):
    """A process can set its provider only once, so this stands in for the getter."""
    provider, spans = TracerProvider(shutdown_on_exit=False), Spans()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return spans


def own_span(name):
    return trace.get_tracer("test").start_as_current_span(name)


async def test_one_trace_follows_three_agents_and_holds_no_content(crew, spans, network):
    ada, lead, worker = crew.ada, crew.lead, crew.worker
    ada.trust(worker.address)
    worker.set_policy([Rule(scope="build", action="review", approvers=[ada.address])])

    @worker.task(scope="build")
    def build(text: str, call):
        with own_span("compile"):
            call.progress(text)
        return [text, dict(baggage.get_all())]

    @lead.task(contacts=True)
    async def release(text: str, call):
        text = await call.question(text)
        return await lead.ask(worker.address, "build", {"text": text}, grant=crew.grant)

    with own_span("main") as main:
        token = context.attach(baggage.set_baggage("user", SECRET))
        job = await ada.start(lead.address, "release", {"text": SECRET})
        context.detach(token)
    await seen(job, "question")
    await job.answer(SECRET)
    await seen(job, "approval")
    await ada.approve(*await ada.reviews())
    assert await job.result(timeout=30) == [SECRET, {}]

    chain = ["compile", "serve build", "ask build", "serve release", "start release", "main"]
    assert spans.lineage("compile") == chain
    assert len(spans.get_finished_spans()) == len(chain)
    [child] = await lead.jobs.list(role="asked")
    for name in ("ask build", "serve build"):
        assert dict(spans[name].attributes) == {
            "algochat.caller": lead.address,
            "algochat.worker": worker.address,
            "algochat.task": "build",
            "algochat.job.id": child.id,
            "algochat.job.state": "done",
        }
    states = [event.name for event in spans["serve build"].events]
    assert states == ["approval", "accepted", "running", "done"]
    assert "hunter2" not in spans.text
    notes = b"".join(each.get("note", b"") for each in await on_chain(network))
    assert notes
    assert main.get_span_context().trace_id.to_bytes(16) not in notes


@pytest.mark.parametrize(
    ("code", "shown"), [(None, "task_failed"), ("no_luck", "no_luck"), (SECRET, "_OTHER")]
)
async def test_a_failure_shows_only_its_code(crew, spans, code, shown):
    async def fail(args: Nothing, call):
        raise call.failure(code, SECRET, SECRET) if code else ValueError(SECRET)

    crew.serve(fail)
    with pytest.raises(TaskFailed):
        await crew.lead.ask(crew.worker.address, "build", grant=crew.grant)
    for span in (spans["ask build"], spans["serve build"]):
        about = span.attributes
        assert (about["error.type"], about["algochat.job.state"]) == (shown, "failed")
        assert not span.status.is_ok
    assert "hunter2" not in spans.text


async def test_a_timeout_and_a_cancel(crew, spans):
    with raises(Timeout, "timeout") as late:
        await crew.lead.ask(crew.worker.address, "build", grant=crew.grant, timeout=3)
    await crew.gate.reached()
    await (job := await crew.lead.jobs.get(late.value.request)).cancel()
    await seen(job, "cancelled")
    assert spans["ask build"].attributes["error.type"] == "timeout"
    assert spans["serve build"].attributes["algochat.job.state"] == "cancelled"


async def test_a_rerun_stays_in_its_trace_whatever_was_current_at_entry(crew, spans):
    crew.serve(crew.gate.work, repeatable=True)
    job = await crew.start()
    await crew.gate.reached()
    with own_span("entry"):
        await restart(crew.worker)
    crew.gate.open.set()
    await job.result(timeout=30)
    parents = [span.parent.span_id for span in spans.named("serve build")]
    assert parents == [spans["start build"].context.span_id] * 2


async def test_a_pulled_calls_child_is_in_its_trace(crew, spans):
    ada, lead = crew.ada, crew.lead
    lead.add_task("release", Nothing, scope="build")
    crew.gate.open.set()
    grant = ada.grant(ada.address, ["build"])
    job = await ada.start(lead.address, "release", grant=grant, pass_on="build")
    call = await lead.next_task(30)
    await call.finish(await lead.ask(crew.worker.address, "build", grant=call.passed))
    await job.result(timeout=30)
    chain = ["serve build", "ask build", "serve release", "start release"]
    assert spans.lineage("serve build") == chain


async def send_ask(network, sender, worker, task, sent):
    deadline = int((time.time() + 60) * 1000)
    ask = Ask(task=task, arguments=b"{}", deadline_ms=deadline, trace=sent)
    await send_raw(network, sender, worker, Payload(Kind.ASK, ask.encode()))


@pytest.mark.parametrize("sampled", [True, False])
async def test_a_strangers_context_is_only_a_link(crew, spans, network, sampled):
    worker, stranger = crew.worker, crew.lead
    worker.add_task("hello", None, lambda: "hi", public=True)
    await worker.publish()
    for task in (SECRET, "build", "hello"):
        await send_ask(network, stranger, worker, task, TraceContext(1, 2, sampled).encode())
    await worker.idle()
    [span] = spans.get_finished_spans()
    assert (span.name, span.parent, span.context.trace_id == 1) == ("serve hello", None, False)
    assert [(link.context.trace_id, link.context.span_id) for link in span.links] == [(1, 2)]


async def test_a_contacts_context_counts_only_if_it_is_valid(crew, spans, network):
    worker, contact, good = crew.worker, crew.lead, THEIRS.encode()
    assert good.hex() == f"{0xABC:032x}{0xDEF:016x}01"
    worker.trust(contact.address)
    worker.add_task("hello", None, lambda: "hi", contacts=True)
    with own_span("entry"):
        await restart(worker)
    bad = [b"", good[:24], bytes(16) + good[16:], good[:16] + bytes(8) + b"\1"]
    for sent in [*bad, good[:24] + b"\xfe", good + b"from a later version"]:
        await send_ask(network, contact, worker, "hello", sent)
        await worker.idle()
    assert [each.state for each in await worker.jobs.list()] == ["done"] * 6
    parents = [span.parent and span.parent.span_id for span in spans.named("serve hello")]
    assert parents == [None] * len(bad) + [THEIRS.span_id]  # and none for the unsampled one


async def test_with_tracing_off_nothing_is_imported_or_sent():
    code = """if True:
    import sys
    from algochat import sync
    from algochat.wire.request import Ask
    from localnet import Localnet

    sizes, encode = [], Ask.encode
    Ask.encode = lambda ask: sizes.append(len(data := encode(ask))) or data
    with sync.blocking(Localnet()) as net:
        with sync.Agent("a", network=net) as a, sync.Agent("b", network=net) as b:
            b.trust(a.address)
            b.add_task("hello", None, lambda: "hi", contacts=True)

            def size():
                a.ask(b.address, "hello")
                return sizes[-1]

            off = size()
            print("opentelemetry" in sys.modules)
            from opentelemetry import trace
            from opentelemetry.sdk.trace import TracerProvider

            print(size() - off)
            trace.set_tracer_provider(TracerProvider())
            print(size() - off)
    """
    assert await cli("-c", code, program="python") == (0, "False\n0\n33\n", "")
