"""Slow links, long queues and busy nodes."""

import asyncio
import gzip
import time
from email.utils import formatdate

import pytest
from aiohttp import web

from algochat import Network, NodeUnavailable
from algochat.chain import http
from algochat.chain.connection import connect
from algochat.chain.endpoint import Endpoint, Role
from algochat.chain.pace import Lane, Pace
from tests.support import eventually, raises


@pytest.fixture
def service(serve, stack):
    async def service(handler):
        endpoint = Endpoint(Role.ALGOD, f"http://127.0.0.1:{await serve(handler)}")
        return http.Service(await stack.enter_async_context(http.new_session()), endpoint, Pace())

    return service


def trickle(chunk, count):
    async def handler(request):
        await (answer := web.StreamResponse()).prepare(request)
        for _ in range(count):
            await answer.write(chunk)
            await asyncio.sleep(0.05)
        return answer

    return handler


async def test_an_answer_that_keeps_coming_is_waited_for(service):
    node = await service(trickle(bytes(1000), 30))
    assert len((await node.request("/", seconds=1)).body) == 30_000


async def test_an_answer_that_only_drips_is_not(service):
    node = await service(trickle(b" ", 10_000))
    with raises(NodeUnavailable, "node_unreachable"):
        await node.request("/", seconds=0.3)


async def test_the_limit_on_size_is_on_what_is_unpacked(service):
    async def handler(request):
        assert set(request.headers) == {"Host", "User-Agent", "Accept-Encoding"}
        return web.Response(
            body=gzip.compress(bytes(2 << 20)), headers={"Content-Encoding": "gzip"}
        )

    node = await service(handler)
    assert (await node.request("/")).body == bytes(2 << 20)
    with raises(NodeUnavailable, "bad_node"):
        await node.request("/", max_bytes=1 << 20)


async def test_time_in_our_own_queue_is_not_silence(service):
    async def handler(request):
        await asyncio.sleep(0.1)
        return web.Response()

    node = await service(handler)
    answers = await asyncio.gather(*(node.request("/", body=b"", seconds=1) for _ in range(120)))
    assert {answer.status for answer in answers} == {200}


async def test_a_queue_fails_with_the_requests_that_found_the_node_hung(service):
    async def handler(request):
        arrived.append(request)
        await asyncio.Event().wait()

    node, arrived = await service(handler), []
    asking = (node.request("/", seconds=0.2) for _ in range(500))
    errors = await asyncio.gather(*asking, return_exceptions=True)
    assert {error.code for error in errors} == {"node_unreachable"}
    assert len(arrived) <= 16


async def test_a_full_lane_holds_up_no_other(service):
    async def handler(request):
        if request.path == "/slow":
            await release.wait()
        return web.Response()

    node, release = await service(handler), asyncio.Event()
    submissions = asyncio.gather(*(node.request("/slow", body=b"") for _ in range(50)))
    poll = asyncio.create_task(node.long_poll("/slow", 60))
    await asyncio.sleep(0)
    await node.request("/")
    reads = asyncio.gather(*(node.request("/slow") for _ in range(50)))
    await asyncio.sleep(0)
    assert (await node.long_poll("/", 60)).status == 200
    release.set()
    await asyncio.gather(submissions, reads, poll)


async def test_a_rate_that_nobody_told_us_is_found_without_a_storm(service):
    async def handler(request):
        now = time.monotonic()
        if sum(now - then < 0.2 for then in taken) >= 10:
            refused.append(now)
            return web.Response(status=429, text="Too fast")
        taken.append(now)
        return web.Response()

    node, taken, refused = await service(handler), [], []
    answers = await asyncio.gather(*(node.request("/", body=b"") for _ in range(100)))
    assert not any(answer.retried for answer in answers)
    assert len(taken) == 100
    assert len(refused) < 40


async def test_a_wait_that_is_too_long_is_an_error_at_once(service):
    async def handler(request):
        arrived.append(request)
        return web.Response(status=429, headers={"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"})

    node, arrived = await service(handler), []
    with raises(NodeUnavailable, "rate_limited"):
        await node.request("/")
    assert len(arrived) == 1


async def test_an_indexer_that_says_to_wait_holds_up_no_send(gateway):
    def admit(request):
        refusal = web.Response(status=429, headers={"Retry-After": "3600"})
        return refusal if "/index/" in request.path else None

    base = f"http://127.0.0.1:{await gateway(admit)}"
    async with connect(Network.of(f"{base}/node,{base}/index")) as chain:
        with raises(NodeUnavailable, "rate_limited"):
            await chain.indexer.round()
        async with asyncio.timeout(10):
            await chain.algod.status()


async def test_requests_that_a_refusal_held_back_give_up_together(service, monkeypatch):
    async def handler(request):
        arrived.append(request)
        return web.Response(status=429, headers={"Retry-After": "1"})

    monkeypatch.setattr(http, "THROTTLED_SECONDS", 1.5)
    node, arrived = await service(handler), []
    node.pace.refused(Lane.READ, 0, 0)
    for _ in range(6):  # to the widest gap, in which each refusal comes before the next request
        node.pace.refused(Lane.READ, time.monotonic(), 0)
    async with asyncio.timeout(15):
        asking = (node.request("/") for _ in range(4))
        errors = await asyncio.gather(*asking, return_exceptions=True)
    assert {error.code for error in errors} == {"rate_limited"}
    assert len(arrived) <= 5


@pytest.mark.parametrize(
    "text", ["Quota exceeded: 60 requests per minute", "Your plan has a limit of 10 a second"]
)
async def test_a_quota_for_a_second_or_a_minute_is_waited_out(service, text):
    async def handler(request):
        return web.Response(status=next(statuses), text=text)

    statuses = iter([429, 200])
    assert (await (await service(handler)).request("/")).status == 200


@pytest.fixture
def west_of_greenwich():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "EST5")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="Windows cannot change its time zone")
@pytest.mark.usefixtures("west_of_greenwich")
async def test_a_date_to_retry_at_is_on_the_services_clock(service):
    async def handler(request):
        headers = {"Date": formatdate(4e9, usegmt=True), "Retry-After": formatdate(4e9 + 1)}
        return web.Response(status=next(statuses), headers=headers)

    statuses = iter([429, 200])
    assert (await (await service(handler)).request("/")).status == 200


async def test_blocks_that_are_missing_fail_no_other_read(service):
    async def handler(request):
        return web.Response(status=404 if request.path == "/block" else 200)

    node = await service(handler)
    asking = [node.request("/block", retry=(404,)) for _ in range(16)] + [node.request("/")]
    assert (await asyncio.gather(*asking, return_exceptions=True))[-1].status == 200


async def test_a_submission_that_fails_ends_no_reads_wait_for_its_turn(service):
    async def handler(request):
        if request.method == "POST":
            return web.Response(status=503)
        if request.path == "/slow":
            await asyncio.Event().wait()
        return web.Response()

    node = await service(handler)
    slow = [asyncio.create_task(node.request("/slow")) for _ in range(16)]
    queued = asyncio.create_task(node.request("/"))
    with raises(NodeUnavailable, "node_error"):
        await asyncio.create_task(node.request("/", body=b""))
    for task in slow:
        task.cancel()
    assert (await queued).status == 200


@pytest.mark.parametrize("is_idle", [False, True])
async def test_our_long_poll_gives_its_place_up_when_algod_is_full(service, monkeypatch, is_idle):
    async def handler(request):
        if held:
            return web.Response(status=429)
        if request.path == "/poll":
            held.append(request)
            try:
                await asyncio.Event().wait()
            finally:
                held.clear()
        return web.Response()

    monkeypatch.setattr(http, "CROWDED_POLL_SECONDS", 0.05)
    monkeypatch.setattr(http, "CROWD_CHECK_SECONDS", 0 if is_idle else 600)
    node, held = await service(handler), []
    poll = asyncio.create_task(node.long_poll("/poll", 60))
    await eventually(lambda: held)
    assert is_idle or (await node.request("/", body=b"")).status == 200
    assert await poll is await node.long_poll("/poll", 60) is None


@pytest.mark.parametrize(("first", "retried"), [(429, False), (502, True), ("hang up", True)])
async def test_a_retry_says_whether_an_attempt_may_have_taken_effect(service, first, retried):
    async def handler(request):
        if (status := next(statuses)) == "hang up":
            request.transport.close()
            return web.Response()
        return web.Response(status=status)

    statuses = iter([first, 400])
    node = await service(handler)
    assert (await node.request("/", body=b"", allow=(400,))).retried is retried


async def test_a_read_waits_its_turn_at_algods_hard_limit(service):
    async def handler(request):
        if next(is_full):
            request.transport.close()
        return web.Response()

    is_full = iter([True] * 15 + [False])
    assert (await (await service(handler)).request("/")).status == 200
