"""Asks other agents to run tasks, and serves this agent's own.

A *task* is what an agent offers, a *request* is the message that asks for it, and a *job* is the
record of one request. A *notice* is any other news, such as a grant or a review. A *worker* is a
process that serves jobs. A job is *pulled* if the program takes it with `next_task`.

Start with `lifecycle.py`. Asking goes from `client` through `requester` to `waiter`. Serving goes
from `job_mail` through `server`, `handler`, `admission`, `runner` and `endings` to `responder`.
"""
