"""The Agent, and the layers that it is made of. docs/architecture.md describes them.

Start with `agent.py`, then `wiring.py`. Each layer's `__init__.py` explains its own terms. Three
are used everywhere. The *program* is the code that uses an Agent, and the *user* is the person who
runs it. A *home* is the folder that holds an agent's store, and several processes may share one.
"""
