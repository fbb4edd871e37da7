"""Kills the real process at each durable step of a scenario, restarts it, and checks for losses and repeats."""

import asyncio
import itertools
import signal

import pytest

from tests.crashes.kills import play_with_kill_at
from tests.crashes.scenarios import REPEAT, SCENARIOS
from tests.world.model import call, calls
from tests.world.rig import until
from tests.world.webhooks import SECRET, WebhookSender
from tests.world.world import World

pytestmark = [pytest.mark.sweep, pytest.mark.timeout(400)]


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=pytest.mark.needs(*kind.needs), id=kind.__name__) for kind in SCENARIOS]
)
async def test_a_kill_at_any_step_breaks_no_promise(tmp_path, github, kind):
    async with World(tmp_path, kind.platform, forked=True) as world:
        world.configure(message_limits={"per_minute": 10_000})
        shared, passes = kind.set_up(world, github), []
        await world.start()
        for step in itertools.count(1):
            passes.append(scenario := kind(world, step, shared))
            world.model.always(scenario.reply)
            await scenario.prepare()
            survived = await play_with_kill_at(world, step, scenario.play)
            scenario.check()
            if survived:
                break
        for scenario in passes:  # the later restarts have repeated nothing either
            scenario.check()
        assert step > 8
        assert "Traceback" not in (log := world.gateway.log.read_text()), log


@pytest.mark.needs("gitea", "git", "landlock")
async def test_a_kill_at_every_step_from_an_issue_to_a_second_commit_leaves_one_pull_request(tmp_path, gitea):
    """One pass takes seconds on a real forge, so it has every kill: before and after each kind of commit to the board.

    A push, or the opening of the pull request, is done when the kill before its record comes.
    """

    def work(request):
        content = "two" if "Call it two." in request.text else "one"
        return calls(call("write_file", path="login.py", content=content), call("kanban_complete", summary="Done."))

    async def keep_restarting():
        while True:
            assert int(await asyncio.shield(world.gateway.ended)) == -signal.SIGKILL
            await world.gateway.start()

    async def wait_for(words):
        await until(lambda: restarter.done() or any(words in text for text in ops.texts), 150)
        assert not restarter.done(), restarter.exception()

    async with World(tmp_path, "slack", forked=True) as world:
        ops, shop, steps = world.group(), gitea.new_repository(), tmp_path / "fatal_steps.txt"
        route = {"repo": "shop", "events": ["issues"], "card": {"assignee": "default"}, "deliver": f"slack:{ops.chat}"}
        sender = WebhookSender(world, shop=route)
        shop.add_to(world, setup="touch prepared")
        shop.send_events_to(f"{sender.url}/webhooks/shop", SECRET)
        world.configure(kanban={"failure_limit": 100, "retry_backoff_seconds": 0})  # three kills in a row fail a run
        world.model.always(work)
        steps.touch()
        world.gateway.dies_at_new_board_steps = True
        await sender.send("shop", {}, event="ping")
        restarter = asyncio.create_task(keep_restarting())

        shop.call("reader", "POST", "/issues", title="Login fails")
        await wait_for("Draft pull request")
        before_review = steps.read_text().splitlines()
        steps.write_text("".join(f"{step}\n" for step in before_review if "SET pushed" not in step))
        shop.call("writer", "POST", "/issues/2/comments", body="Call it two.")
        await wait_for("New commits were pushed")
        await shop.merge(2)
        await wait_for("Merged")
        restarter.cancel()

    (pull,) = shop.pulls()
    assert len(shop.branches()) == 2 and len(shop.commits(pull["head"]["ref"])) == 3
    assert shop.read(pull["head"]["ref"], "login.py") == "two"
    assert world.rows("SELECT count(*) FROM cards", file="kanban.db") == [(1,)]
    for words in ("Draft pull request", "Round", "New commits were pushed", "Merged"):
        assert sum(words in text and REPEAT not in text for text in ops.texts) <= 1, ops.texts
    assert sum("SET state = , number" in step for step in before_review) >= 2 and len(before_review) > 20
    assert "Traceback" not in (log := world.gateway.log.read_text()), log


async def test_a_kill_at_any_step_of_a_migration_leaves_a_database_that_opens(tmp_path):
    async with World(tmp_path, forked=True) as world:
        world.state, ana = "up", world.admin()
        for step in itertools.count(1):
            for file in world.home.glob("talaria.db*"):
                file.unlink()
            world.gateway.die_at_step(step)
            await world.gateway.start()
            await ana.says(f"step {step}")
            await asyncio.shield(world.gateway.ended)
            was_migrated = world.rows("PRAGMA user_version") != [(0,)]
            await world.gateway.start()
            await ana.sees("OK.")
            await world.settled()
            await world.gateway.kill()
            assert world.rows("PRAGMA integrity_check") == [("ok",)]
            if was_migrated:
                break
        assert step > 3
