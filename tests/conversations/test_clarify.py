"""Questions that the agent asks with the `clarify` tool."""

import pytest

from tests.world.model import call, say

telegram = pytest.mark.platforms("telegram")


def will_ask(world, **arguments):
    world.model.will(
        call("clarify", question="Which shop?", **arguments), lambda request: say(f"Heard: {request.last}")
    )


async def test_only_the_caller_can_press_a_choice_and_it_works_after_a_restart(world):
    ops = world.group()
    ben, eve = ops.member("ben"), ops.member("eve")
    will_ask(world, choices=["Berlin", "Oslo"])
    await ben.says("@talaria order more cups")
    question = await ben.sees("Which shop?", buttons=["1. Berlin", "2. Oslo"])
    await world.settled()
    await world.crash_and_restart()

    await eve.presses(question, "1. Berlin")
    await eve.sees("for someone else to answer")
    await ben.presses(question, "2. Oslo")
    await ben.sees("Heard: The user answered: Oslo")
    assert (await ben.sees("Which shop?", "Answered: Oslo")).buttons == {}


@telegram
@pytest.mark.parametrize(("typed", "answer"), [("1", "Berlin"), ("neither, the new one", "neither, the new one")])
async def test_a_question_is_answered_by_text_or_by_a_choices_number(world, typed, answer):
    ana = world.admin()
    will_ask(world, choices=["Berlin", "Oslo"])
    await ana.says("order more cups")
    await ana.sees("Which shop?")
    await ana.says(typed)
    await ana.sees(f"Heard: The user answered: {answer}")
    await world.settled()
    assert len(world.model.requests) == 2


@telegram
async def test_a_member_who_shares_the_session_cannot_answer_for_an_admin(world):
    world.configure(group_sessions_per_user=False)
    ops = world.group()
    ana, ben = ops.admin("ana"), ops.member("ben")
    will_ask(world)
    await ana.says("@talaria order more cups")
    await ana.sees("Which shop?")
    await ben.says("@talaria Oslo")
    await world.settled()
    await ana.says("@talaria Berlin")
    assert "Oslo" not in (await ana.sees("Heard:", "Berlin")).text


@telegram
async def test_an_unanswered_question_expires_and_the_run_goes_on(world):
    world.configure(agent={"clarify_timeout": 1})
    ana = world.admin()
    will_ask(world)
    await ana.says("order more cups")
    await ana.sees("Which shop?", "Expired")
    await ana.sees("Heard:", "Nobody answered")
