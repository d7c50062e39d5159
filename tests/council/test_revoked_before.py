"""The chain shows whether a run's grant had been revoked when the run began."""

import pytest

from algochat import Agent, BadData
from council import Council, LocalSeat, verify
from tests.council.minds import Fixed


async def test_only_a_revocation_before_the_run_fails_its_transcript(start, network, monkeypatch):
    person, chair = await start("person"), await start("chair")
    grant = person.grant(chair.address, ["council:test"])
    council = Council(chair, [LocalSeat("ann", Fixed("yes"))], name="test", grant=grant, rounds=0)
    await person.revoke(person.grant(chair.address, ["other"]))
    honest = await council.decide("?", options=("yes", "no"))
    await person.revoke(grant)
    await honest.check_chain(network)

    async def overlook(*arguments, **options):
        """As a dishonest chair does."""

    monkeypatch.setattr(Agent, "check_grant", overlook)
    dishonest = await council.decide("Again?", options=("yes", "no"))
    assert verify(dishonest.to_json()).verdict == "yes"
    with pytest.raises(BadData) as caught:
        await dishonest.check_chain(network)
    assert caught.value.code == "bad_grant"
