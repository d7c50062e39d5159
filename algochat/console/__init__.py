"""A local web page on which a person sees, approves and stops what their agents do.

`server.py` has the HTTP routes, and `guard.py` decides which requests reach them. `residents.py`
keeps the home's agents open, and `locks.py` the keys that a browser has unlocked. Each screen is a
module in `screens`, which lists its operations, and one in `static/screens`, which draws it.
"""

from typing import TYPE_CHECKING

from algochat.lazy import lazy_exports

if TYPE_CHECKING:
    from algochat.console.server import Console
else:
    __getattr__ = lazy_exports(__name__, {"algochat.console.server": ["Console"]})

HELP = {"Delegate": {"console": "See, approve and stop it all in a web page"}}

__all__ = ["Console"]
