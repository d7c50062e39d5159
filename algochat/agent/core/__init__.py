"""What every other layer runs on: background work, waiting, cursors and events.

Start with `runtime.py`. A *topic* is something that can be waited for. A *cursor* is the round up
to which an address has been read.
"""
