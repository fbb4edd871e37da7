import pytest

from tests.world.model import Gate, say
from tests.world.rig import until
from tests.world.world import World

pytestmark = pytest.mark.process


async def test_twenty_turns_in_flight_and_five_sent_while_down_are_each_answered_once(world):
    people = [world.member(f"user{number}") for number in range(25)]
    gate = Gate()
    for number in range(20):
        world.model.will(say(f"Answer {number} begins", gate), when=f"question {number}?")
    for number in range(25):
        world.model.will(say(f"Answer {number} begins", " and ends."), when=f"question {number}?")
    world.configure(streaming={"transport": "edit"})
    for person in people[20:]:
        await person.asks("/status")  # on Discord, only a chat that the bot knows of can be caught up

    for number, person in enumerate(people[:20]):
        await person.says(f"question {number}?")
    await gate.reached(20)
    await until(
        lambda: world.rows("SELECT count(*) >= 5, sum(ref IS NULL) FROM shown WHERE slot LIKE 'run:%'") == [(1, 0)]
    )
    await world.crash()
    cut_sends = world.rows("SELECT 1 FROM shown WHERE ref IS NULL")  # one may begin between the check and the kill
    for number, person in enumerate(people[20:], 20):
        await person.says(f"question {number}?")
    await world.start()

    for number, person in enumerate(people):
        await person.sees(f"Answer {number} begins and ends.")
    await world.settled()
    marked = 0
    for number, person in enumerate(people):
        *previews, answer = [text for text in person.room.texts if "Answer" in text]
        is_marked = answer.startswith("(may be a repeat)\n")
        assert answer.removeprefix("(may be a repeat)\n") == f"Answer {number} begins and ends."
        assert len(previews) <= is_marked and not any("ends." in preview for preview in previews)
        marked += is_marked
    assert marked <= len(cut_sends)


async def test_a_turn_that_is_killed_three_times_in_a_row_is_given_up(tmp_path):
    async with World(tmp_path, forked=True) as world:
        ana, gate = world.admin(), Gate()
        world.model.will(say(gate), say(gate), say(gate))
        await ana.says("hang")
        for start in (1, 2, 3):
            await gate.reached(start)
            await world.crash_and_restart()
        await ana.sees("crashed 3 times")
        assert len(world.model.requests) == 3 and (await ana.asks("hello")).text == "OK."
