"""Several people use the bot in one group."""

from tests.world.model import Gate, say


async def test_two_people_at_once_each_get_their_own_session_and_message(world):
    ops = world.group("ops")
    ana, ben = ops.admin("ana"), ops.member("ben")
    gate = Gate()
    world.model.will(say("Apples are", gate, " red."), when="about apples")
    world.model.will(say("Bananas are", gate, " yellow."), when="about bananas")

    await ana.says("@talaria tell me about apples")
    await ben.says("@talaria tell me about bananas")
    for_ana = await ana.sees("Apples are", unfinished=True)
    await gate.reached(2)
    gate.open()

    assert (await ana.sees("Apples are red.")).ref == for_ana.ref
    await ben.sees("Bananas are yellow.")
    await ana.asks("@talaria and what else?")
    await ben.asks("@talaria go on")
    assert sorted(ops.texts) == ["Apples are red.", "Bananas are yellow.", "OK.", "OK."]
    *_, ana_request, ben_request = world.model.requests
    assert "Apples are red." in ana_request.text and "Bananas are yellow." in ben_request.text
    assert not any("apples" in each.text.lower() and "bananas" in each.text.lower() for each in world.model.requests)


async def test_only_admitted_people_who_address_the_bot_are_answered(world):
    ops = world.group("ops")
    await ops.stranger("cy").says("@talaria let me in")
    await ops.member("ben").says("just chatting")
    await ops.admin("ana").asks("@talaria hello")
    await world.settled()
    assert ops.texts == ["OK."]
    assert len(world.model.requests) == 1
