"""The blocking API, for code that is not async."""

from algochat.agent.tasks.function import BlockingCall as Call

__all__ = ["Call"]
