"""Kills and faults against a real Synapse with its rate limits on, in encrypted private chats."""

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


async def test_a_kill_at_any_step_from_the_first_start_to_an_answer_loses_and_repeats_nothing(tmp_path):
    """Each write of a key counts as a step too. Each pass has a new bot, and so a whole rate limit."""
    async with World(tmp_path, "matrix", forked=True) as world:
        world.state, matrix = "up", world.platform
        world.configure(allow_all_users=True)
        world.model.always(lambda _: say("Half", 0.03, " and whole."))
        for step in itertools.count(1):
            matrix.add_bot()
            world.set_env(**matrix.env())
            survived = await play_with_kill_at(world, step, partial(invite_and_ask, world, f"user{step}"))
            await matrix.drop_connections()
            assert [message.text for message in matrix.messages] == ["Half and whole."] * step
            if survived:
                break
        assert step > 20
        assert "Traceback" not in (log := world.gateway.log.read_text()), log


async def invite_and_ask(world, name):
    matrix, user = world.platform, world.user(name, "stranger")
    await until(matrix.connected.is_set, 20)
    person = Person(Room(world, matrix.create_room(user, encrypted=True, is_direct=True, invite=[matrix.bot.id])), user)
    await person.says("hello")
    await person.sees("Half and whole.")


class ShortStorm(Storm):
    async def _awkward_answers(self, views):
        """They take dozens of messages, at one in five seconds."""


async def test_a_short_storm_breaks_no_promise_and_marks_no_repeat(tmp_path):
    async with World(tmp_path, "matrix", forked=True) as world:
        report = await ShortStorm(world, people=3, rounds=6, kills=5, burst_seconds=1, backlog=5, seed=1).run()
    assert report.broken == []
    assert (report.counts["answered"], report.counts["marked as repeats"], report.counts["kills"]) == (18, 0, 5)
