from tests.soak.run import Soak


async def test_nothing_is_lost_doubled_or_reordered(tmp_path):
    soak = Soak(tmp_path, seed=1, agents=4, messages=600, processes=2)
    summary = await soak.run(seconds_between_kills=1.5, patience=300)
    assert summary["agent kills"] + summary["node kills"] > 2
