"""Kills and faults against a real Synapse, in encrypted private chats."""

import itertools
from functools import partial

import pytest

from tests.crashes.kills import play_with_kill_at
from tests.crashes.storm import Storm
from tests.world.model import say
from tests.world.people import Person, Room
from tests.world.rig import until
from tests.world.world import World

pytestmark = [pytest.mark.servers, pytest.mark.sweep, pytest.mark.timeout(400)]
ANSWER = "Half and whole."


async def test_a_kill_at_any_step_of_a_first_start_leaves_a_bot_that_answers(tmp_path):
    """Each write of a key counts as a step too. Each pass has a new bot."""

    async def play():
        await until(world.platform.connected.is_set)
        killed_while_starting.append(world.gateway.has_reached_fatal_step)
        await invite_and_ask(world, f"user{step}")

    async with World(tmp_path, "matrix", forked=True) as world:
        matrix, killed_while_starting = world.platform, []
        world.configure(allow_all_users=True)
        world.model.always(lambda _: say(ANSWER))
        for step in itertools.count(1):
            matrix.add_bot()
            world.set_env(**matrix.env())
            await play_with_kill_at(world, step, play)
            await world.crash(between_sends=False)
            assert [message.text for message in matrix.messages] == [ANSWER] * step
            if not killed_while_starting[-1]:
                break
        assert step > 2
        assert "Traceback" not in (log := world.gateway.log.read_text()), log


async def test_a_kill_at_any_step_from_an_invitation_to_an_answer_loses_and_repeats_nothing(tmp_path):
    async with World(tmp_path, "matrix", forked=True) as world:
        matrix = world.platform
        matrix.synapse.exempt_from_rate_limits(matrix.bot.id)  # or it could join one room in ten seconds
        world.configure_platform(messages_per_second=100)
        world.configure(allow_all_users=True)
        world.model.always(lambda _: say("Half", 0.03, " and whole."))
        await world.start()
        for step in itertools.count(1):
            survived = await play_with_kill_at(world, step, partial(invite_and_ask, world, f"user{step}"))
            assert [message.text for message in matrix.messages] == [ANSWER] * step
            if survived:
                break
        assert step > 15
        assert "Traceback" not in (log := world.gateway.log.read_text()), log


async def invite_and_ask(world, name):
    matrix, user = world.platform, world.user(name, "stranger")
    person = Person(Room(world, matrix.create_room(user, encrypted=True, is_direct=True, invite=[matrix.bot.id])), user)
    await person.says("hello")
    await person.sees(ANSWER)


class ShortStorm(Storm):
    async def _awkward_answers(self, views):
        """They take dozens of messages, each of which is encrypted and read back."""


@pytest.mark.needs("landlock")
async def test_a_short_storm_breaks_no_promise_and_marks_no_repeat(tmp_path):
    async with World(tmp_path, "matrix", forked=True) as world:
        world.platform.synapse.set_rate_limit(world.platform.bot.id, per_second=5, burst=10)  # 25 times the default
        world.configure_platform(messages_per_second=5)
        report = await ShortStorm(
            world, people=3, rounds=6, kills=5, burst_seconds=1, backlog=5, work_rounds=3, seed=1
        ).run()
    assert report.broken == []
    assert report.counts["answered"] + report.counts["reported as failed"] == 18
    assert (report.counts["marked as repeats"], report.counts["kills"]) == (0, 5)
