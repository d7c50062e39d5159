"""Only the material has one author, so only the material is compressed."""

from tests.council.minds import OPTIONS, panel

REPEATED = "the same words again and again, "


async def test_the_material_is_compressed_and_priced_so(local):
    council, material = local(panel()), REPEATED * 3000
    plain = await local.chair.price(material, compress=False)
    quote = await council.price(options=OPTIONS, material=material)
    cost = (await council.decide("?", options=OPTIONS, material=material)).outcome.cost
    assert quote.least_microalgos <= cost.microalgos <= quote.total_microalgos < plain


async def test_no_other_post_is_compressed(local):
    words = REPEATED * 200
    council = local(panel(words=words), rounds=0)
    quote = await council.price(words, options=OPTIONS)
    outcome = (await council.decide(words, options=OPTIONS)).outcome
    plain = await local.chair.price(words, compress=False)
    least = await local.chair.price(b"")
    for seat in outcome.seats:  # an opening and a ballot at the least
        assert outcome.costs[seat.address].microalgos >= 2 * plain + 3 * least
    brief = await council.price("?", options=OPTIONS)
    assert quote.chair_microalgos - brief.chair_microalgos >= plain - 2 * least
