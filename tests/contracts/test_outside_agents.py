"""`talaria kanban mcp`, through the official client. A server starts slowly, so each test is a whole scenario."""

import asyncio
import json

import pytest

from tests.world.dashboard import outside_agent

pytestmark = pytest.mark.platforms("telegram")


async def use(agent, tool, /, **arguments):
    answer = await agent.call_tool(f"kanban_{tool}", arguments)
    assert not answer.is_error, answer.content
    assert json.loads(answer.content[0].text) == answer.structured_content
    return answer.structured_content["result"]


async def error_from(agent, tool, /, **arguments):
    answer = await agent.call_tool(f"kanban_{tool}", arguments)
    assert answer.is_error, answer.content
    return answer.content[0].text


async def test_an_agent_works_under_the_same_lease_as_any_worker(world, kanban):
    card = await kanban.create("Fix the build --assignee coder --body 'It fails on Mondays.'")
    after = await kanban.create(f"Release --parent {card}")
    async with outside_agent(world) as agent:
        assert [each["id"] for each in await use(agent, "list", status="ready", assignee="coder")] == [card]
        claims = await asyncio.gather(*(agent.call_tool("kanban_claim", {"card": card}) for _ in range(3)))
        (lost,) = [each.structured_content["result"]["run_id"] for each in claims if not each.is_error]
        assert "It fails on Mondays." in (await use(agent, "context", card=card))["context"]

        kanban.dispatcher()
        await kanban.sql("UPDATE attempts SET expires = 1")
        await kanban.reaches(card, "ready")
        run = (await use(agent, "claim", card=card))["run_id"]
        assert "has ended" in await error_from(agent, "heartbeat", card=card, run=lost)
        assert "has ended" in await error_from(agent, "block", card=card, run=lost)
        assert "has ended" in await error_from(agent, "complete", cards=[card], run=lost)
        assert "run: Field required" in await error_from(agent, "complete", cards=[card])
        assert "run: Input should be" in await error_from(agent, "complete", cards=[card], run=None)

        await use(agent, "heartbeat", card=card, run=run)
        await use(agent, "comment", card=card, text="--author is only a word here")
        await use(agent, "complete", cards=card, run=run, summary="Fixed.", metadata={"commit": "1a2b"})

    shown = await kanban.json(f"show {card}")
    assert [(each["author"], each["body"]) for each in shown["comments"]] == [("coder", "--author is only a word here")]
    assert [(each["outcome"], each["metadata"]) for each in shown["runs"]] == [
        ("reclaimed", None),
        ("completed", {"commit": "1a2b"}),
    ]
    assert await kanban.status(after) == "ready"


@pytest.mark.engines("sqlite")
async def test_an_agent_gets_one_board_and_nothing_that_reaches_a_path(world, kanban):
    world.set_env(SHOP_API_KEY="a-long-secret")
    elsewhere = await kanban.create("On the default board")
    await kanban.json("boards create ops")
    await kanban.create("The key is a-long-secret --board ops")
    async with outside_agent(world, "--board", "ops", "--name", "night-shift", mode="legacy") as agent:
        tools = {each.name.removeprefix("kanban_"): each for each in (await agent.list_tools()).tools}
        reading = {name for name, each in tools.items() if each.annotations.read_only_hint}
        assert reading == {"list", "show", "context", "attachments", "stats", "assignees"}
        assert tools.keys() - reading == {
            "create",
            "swarm",
            "link",
            "comment",
            "claim",
            "heartbeat",
            "complete",
            "block",
        }
        assert tools["block"].input_schema["required"] == ["card", "run"]

        assert "no tool" in await error_from(agent, "attach", card=elsewhere, path=str(world.home / ".env"))
        assert "no card" in await error_from(agent, "show", card=elsewhere)
        for extra in ({"board": "default"}, {"workspace": f"dir:{world.folder}"}, {"created_by": "user"}):
            assert "Extra inputs" in await error_from(agent, "create", title="No", **extra)
        assert "priority: Input should be less" in await error_from(agent, "create", title="No", priority=2**70)
        assert "metadata: " in await error_from(agent, "complete", cards=["t_0"], run=1, metadata="{")
        assert "status: Input should be" in await error_from(agent, "list", status="finished")

        made = [await use(agent, "create", title=f"Card {n}", body="a-long-secret", assignee=None) for n in range(51)]
        assert made[0]["created_by"] == "night-shift"
        listed = await use(agent, "list")
        assert (len(listed), listed[0]["title"]) == (50, "The key is [redacted]")
        assert len(await use(agent, "list", limit=100)) == 52
    assert await kanban.sql("SELECT DISTINCT body FROM cards WHERE title LIKE 'Card%'") == [("[redacted]",)]


async def test_an_unknown_board_is_refused_before_serving(world):
    printed = await world.cli("kanban", "mcp", "--board", "nope")
    assert (printed.code, printed.out) == (1, "")
    assert "no board nope" in printed.err
