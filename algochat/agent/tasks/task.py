"""The public name `Call` is found here until `algochat/__init__.py` points at `call`."""

from algochat.agent.tasks.call import Call as Call
