"""Everyday tasks take no more model calls, and no larger requests, than docs/performance.md says."""

import pytest

from tests.benchmarks import round_trips
from tests.world.shortcuts import prompt_for, result_of

pytestmark = pytest.mark.platforms("telegram")

CALLS = dict.fromkeys(round_trips.TASKS, 2) | {
    round_trips.question_about_a_document: 1,
    round_trips.small_fix_in_a_repository: 4,
}


@pytest.mark.parametrize("task", CALLS, ids=lambda task: task.__name__)
async def test_an_everyday_task_takes_few_calls(world, task):
    requests = await task(world)
    assert len(requests) == CALLS[task]
    assert max(len(request.raw) for request in requests) < 9500


async def test_rare_options_are_left_out_of_requests_and_can_be_found(world):
    ana = world.admin()
    assert b"goal_mode" not in (await prompt_for(ana)).raw
    assert "goal_mode" in await result_of(ana, "find_tools", query="kanban_create")


async def test_a_room_is_not_found_by_name_from_another_room(world):
    await world.group("secret").admin("ana").asks("@talaria hello")
    ana = world.group("ops").admin("ana")
    assert "only from a private chat" in await result_of(ana, "send_message", target="#secret", message="Hi")
