"""A local A2A endpoint, through which a client calls one AlgoChat agent: the *peer*.

A request passes through `guard.py` and the SDK's routes to `handler.py`. `messages.py` reads what
it asks for, `tasks.py` does that, and `views.py` writes the answer. Start with `tasks.py`.
It leaves sending and time limits to `delivery.py`, and each task's state to `standing.py`.

A2A's *task* is a job or a message of ours, and its *skill* is what we call a task.
"""
