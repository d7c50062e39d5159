"""Numbers this key's posts in each AlgoChat 1.6 room, and holds a bot to its rate."""

from algochat.errors import SendFailed
from algochat.store.database import Database
from algochat.wire.room_post import Header
from algochat.wire.room_record import Bot

_LONGEST_WAY_SECONDS = 3600  # a transaction that has not landed by then never will


class PostCounters:
    """The owner of `post_counters`. Call these in a transaction, which all processes respect."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def take(self, room: str, epoch: int, count: int, now: int) -> range:
        """Counters for so many posts. A post that then fails leaves a gap, which readers accept."""
        query = "SELECT max(counter) + 1 FROM post_counters WHERE (room, epoch) = (?, ?)"
        first = self._db.value(query, room, epoch) or 0
        counters = range(first, first + count)
        rows = ((room, epoch, counter, now) for counter in counters)
        self._db.run_many("INSERT INTO post_counters VALUES (?, ?, ?, ?, 0)", rows)
        return counters

    def failed(self, room: str, epoch: int, counters: list[int]) -> None:
        """Note that these posts will not land, so that they take none of a bot's rate."""
        self._db.run_many(
            "UPDATE post_counters SET time = 0"
            " WHERE (room, epoch, counter) = (?, ?, ?) AND NOT has_landed",
            ((room, epoch, counter) for counter in counters),
        )

    def landed(self, room: str, header: Header, time: int) -> None:
        """Note a post of this key's that is on the chain, from this home or any other."""
        if header.counter < 2**31:  # so that there is always room to count on
            row = (room, header.epoch, header.counter, time)
            self._db.run("REPLACE INTO post_counters VALUES (?, ?, ?, ?, 1)", *row)

    def wait(self, room: str, bot: Bot, now: int, *, is_sending: bool) -> int:
        """The seconds of block time until the bot may post, or 0.

        While any post is on its way, all that have not landed count, as they may land together.
        """
        time = self._db.value(
            "SELECT iif(?3 AND NOT has_landed, ?2, time) AS at FROM post_counters"
            " WHERE room = ?1 AND time > ?2 - ?4 ORDER BY at DESC LIMIT 1 OFFSET ?5",
            *(room, now, is_sending, bot.seconds + _LONGEST_WAY_SECONDS, bot.replies - 1),
        )
        return 0 if time is None else max(time + bot.seconds - now, 0)


def over_rate(bot: Bot, seconds: int) -> SendFailed:
    message = f"As a bot in this room, it may post {bot.replies} times in {bot.seconds} seconds"
    return SendFailed("bot_rate", message, f"Wait {seconds} seconds, or ask the room's staff")
