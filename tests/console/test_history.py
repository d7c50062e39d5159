"""A screen's time does not grow with the history. `pytest -s` prints the figures."""

import asyncio
import os
import sqlite3
import statistics
import time
from contextlib import closing

COPIES = int(os.environ.get("CONSOLE_HISTORY", "20000"))


def add_old_jobs(path):
    """Copy the newest finished job and its request many times, under ids below all others."""
    with closing(sqlite3.connect(path, timeout=60)) as db, db:
        numbers = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {COPIES})"
        [(request,)] = db.execute("SELECT max(message) FROM jobs WHERE state = 'done'")
        txid = "printf('%052d', i)"
        for table, key, changed in (
            ("messages", "id", {"id": "-i", "txid": txid, "writer": "NULL", "heard": "NULL"}),
            ("jobs", "message", {"message": "-i", "id": txid}),
        ):
            columns = [row[1] for row in db.execute(f"PRAGMA table_info({table})")]
            values = ", ".join(changed.get(column, column) for column in columns)
            copies = f"SELECT {values} FROM n, {table} WHERE {key} = {request}"
            db.execute(f"{numbers} INSERT INTO {table} ({', '.join(columns)}) {copies}")


async def test_a_long_history_costs_no_time(ada, resident, home, serve, connect):
    lead, worker = await resident("lead"), await resident("worker")
    worker.trust_root(ada.address)
    worker.add_task("build", None, lambda: "built", scope="build")
    async with ada.offline():
        plain = ada.grant(lead.address, ["build"])
        reviewed = ada.grant(lead.address, ["build"], approvers=[ada.address])
    await asyncio.gather(*(lead.start(worker.address, "build", grant=reviewed) for _ in range(10)))
    await asyncio.gather(*(lead.ask(worker.address, "build", grant=plain) for _ in range(10)))
    await worker.idle()
    client = await connect(await serve())

    async def milliseconds(path):
        times = []
        for _ in range(9):
            started = time.process_time()
            assert (await client.post(path))[0] == 200
            times.append(1000 * (time.process_time() - started))
        return statistics.median(times)

    paths = ("/state", "/api/review_list", "/api/work_tree")
    before = [await milliseconds(path) for path in paths]
    for agent in (lead, worker):
        add_old_jobs(next(home.glob(f"networks/*/{agent.address}.db")))
    for path, short in zip(paths, before, strict=True):
        long = await milliseconds(path)
        print(f"{path}: {short:.1f} ms, and {long:.1f} ms with {COPIES:,} more messages and jobs")
        assert long < 3 * short + 5
