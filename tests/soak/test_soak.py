import pytest

from tests.soak.checks import check_deliveries
from tests.soak.run import Soak


async def test_nothing_is_lost_doubled_or_reordered(tmp_path):
    soak = Soak(tmp_path, seed=1, agents=4, messages=600, processes=2)
    summary = await soak.run(seconds_between_kills=1.5, max_seconds=300, kills=6)
    assert summary["agent kills"] + summary["node kills"] > 2
    assert all(summary[name] for name in ("invoice", "task", "restore", "backup"))


def got(number, *, again=False, order=None):
    key = ["invoice", 0, number]
    return {"event": "got", "key": key, "order": order or number, "redelivered": again}


def lost(event, *answered):
    return {"event": event, "answered": [["invoice", 0, number] for number in answered]}


@pytest.mark.parametrize(
    ("entries", "says"),
    [
        ([got(1), got(1)], "twice"),
        ([got(1), got(1, again=True, order=2)], "sent"),
        ([got(2), got(1)], "out of order"),
        ([got(1), got(2), got(1, again=True)], "after a later"),
        ([got(1), lost("restore"), got(1)], "twice"),
        ([got(2), lost("restore"), got(1, again=True)], "out of order"),
        ([got(1), lost("restore", 1), got(1, again=True)], "answered"),
        ([got(1), got(2), lost("backup", 2), got(1, again=True), got(2, again=True)], "answered"),
    ],
)
def test_the_soak_notices_a_wrong_delivery(entries, says):
    check_deliveries(0, entries[:-1])
    with pytest.raises(AssertionError, match=says):
        check_deliveries(0, entries)
