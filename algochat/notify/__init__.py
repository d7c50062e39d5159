"""Tells a webhook, or another agent such as a bridge, of what happens in a home.

Read `notifier.py` first. `table.py` is what a file says, `news.py` is what is told of each event,
and `webhook.py` and `forwarding.py` are the two ways to tell it.
"""

from typing import TYPE_CHECKING

from algochat.lazy import lazy_exports

if TYPE_CHECKING:
    from algochat.notify.notifier import Notifier
    from algochat.notify.table import Notify
else:
    __getattr__ = lazy_exports(
        __name__, {"algochat.notify.notifier": ["Notifier"], "algochat.notify.table": ["Notify"]}
    )

HELP = {"Delegate": {"notify": "Tell a webhook or a bridge of reviews and other events"}}

__all__ = ["Notifier", "Notify"]
