"""The blocking API, for code that is not async.

No method is written twice: each class here is made from its async twin by `threads/handle.py`, as
is that of anything else that a method returns. These are named so that programs can annotate.
"""

import algochat
from algochat.agent.tasks.function import BlockingCall as Call
from algochat.sync.agent import Agent, blocking
from algochat.threads.handle import Handle

__all__ = ["Account", "Agent", "Call", "Job", "Message", "Room", "blocking"]


class Account(Handle, of=algochat.Account):
    """`algochat.Account`, whose methods need no `await`."""


class Job(Handle, of=algochat.Job):
    """`algochat.Job`, whose methods need no `await`."""


class Message(Handle, of=algochat.Message):
    """`algochat.Message`, whose `reply` needs no `await`."""


class Room(Handle, of=algochat.Room):
    """`algochat.Room`, whose methods need no `await`."""
