import asyncio
import json
import sys
from pathlib import Path

import psutil
import pytest

from core.tools.mcp import policy
from core.tools.registry import ToolRegistry
from tests.world.model import call, say
from tests.world.rig import until
from tests.world.shortcuts import prompt_for, result_of

pytestmark = pytest.mark.platforms("telegram")

# Without `-P`, the simulators in the script's folder would shadow the packages that they are named after.
ARGUMENTS = ["-P", str(Path(__file__).parents[1] / "world/mcp_server.py")]
STDIO = {"command": sys.executable, "args": ARGUMENTS}


def connection(world, name):
    return world.services.get(ToolRegistry).mcp.get(world.services.profile, name)


async def test_a_stdio_server_is_used_survives_its_faults_and_is_for_admins(world):
    world.environ["OTHER_API_KEY"] = "another-secret"
    settings = STDIO | {"env": {"SHOP": "north", "DEBUG": True}, "tools": {"exclude": ["delete_*"]}}
    world.configure(mcp_servers={"memory": settings})  # named like a toolset that members have
    ana, ben = world.admin(), world.member()
    found = await result_of(ana, "find_tools", query="memory sum")
    assert json.loads(found.splitlines()[0])["name"] == "mcp__memory__add" and "delete_all" not in found
    assert await result_of(ana, "use_tool", name="mcp__memory__add", arguments={"a": 2, "b": 3}) == "5"
    variables = await result_of(ana, "mcp__memory__variables")
    assert "SHOP=north" in variables and "DEBUG=true" in variables and "OTHER_API_KEY" not in variables
    assert f"npm_config_cache={world.home}/cache/mcp/" in variables
    assert "out of flour" in await result_of(ana, "mcp__memory__refuse")
    assert "no tool named" in await result_of(ana, "mcp__memory__delete_all")
    process = await result_of(ana, "mcp__memory__process_id")
    assert "refused the call: the till is jammed" in await result_of(ana, "mcp__memory__protocol_error")
    assert await result_of(ana, "mcp__memory__process_id") == process
    assert "image/svg+xml, 6 bytes, saved as /" in await result_of(ana, "mcp__memory__drawing")
    await result_of(ana, "mcp__memory__learn")
    await until(lambda: "mcp__memory__learnt" in connection(world, "memory").tools)
    assert "outcome is unknown" in await result_of(ana, "mcp__memory__die")
    await result_of(ana, "mcp__memory__photo")
    assert "data:image/png;base64,iVBORw0KGgo" in world.model.requests[-1].text
    assert len(list(world.home.glob("cache/tools/*/*/image*"))) == 1
    assert len({json.dumps(request.body["tools"]) for request in world.model.requests}) == 1

    assert "no tool named" in await result_of(ben, "mcp__memory__add", a=1, b=1)
    assert "mcp__" not in await result_of(ben, "find_tools", query="memory sum")
    world.configure(roles={"member": {"toolsets": ["mcp-memory"]}})
    assert await result_of(ben, "mcp__memory__add", a=1, b=1) == "2"


async def test_a_server_that_ignores_the_end_of_its_input_is_killed_though_the_gateway_stops_meanwhile(world, tmp_path):
    pid, input_ended = tmp_path / "pid", tmp_path / "input-ended"
    script = f"echo $$ > {pid}; cat > /dev/null; touch {input_ended}; exec sleep 100"
    world.configure(mcp_servers={"stuck": {"command": "sh", "args": ["-c", script]}})
    await world.start()
    (server := connection(world, "stuck")).start()
    process = psutil.Process(int(await until(lambda: pid.exists() and pid.read_text())))
    server.stop("its settings have changed")
    await until(input_ended.exists)
    stopping = asyncio.create_task(world.stop())
    await until(lambda: not process.is_running())
    await stopping


async def test_a_tool_that_may_destroy_waits_for_an_admin_who_can_grant_all_its_calls(world):
    world.configure(mcp_servers={"shop": STDIO}, approvals={"mode": "smart"})
    ana = world.admin()
    world.model.will(call("mcp__shop__eat", cake="stollen"), lambda request: say(request.last))
    await ana.says("eat it")
    request = await ana.sees("mcp__shop__eat\ncake: stollen", "server says", "with any arguments", buttons=["Once"])
    assert len(world.model.requests) == 1  # smart mode's model was not asked
    await ana.presses(request, "Session")
    await ana.sees("stollen is gone")
    assert await result_of(ana, "mcp__shop__eat", cake="bun") == "bun is gone"

    world.model.will(call("use_tool", name="mcp__shop__delete_all", arguments={}), lambda request: say(request.last))
    await ana.says("clear the shelves")
    await ana.presses(await ana.sees("mcp__shop__delete_all", "only reads", buttons=["Once"]), "Deny")
    await ana.sees("An admin denied this")
    world.configure(command_allowlist=["mcp__shop__*"])
    assert await result_of(ana, "mcp__shop__delete_all") == "deleted"


@pytest.mark.parametrize(
    ("name", "read_only", "destructive", "asks"),
    [
        ("delete_all", True, True, False),
        ("send_mail", False, False, True),
        ("click", False, None, True),  # the protocol's default is destructive
        ("get_page", None, True, True),
        ("forecast", None, None, True),
        ("jira_list_issues", None, None, False),
        ("create_list_item", None, None, True),
        ("mark_read", None, None, True),
        ("get_or_create_user", None, None, True),
        ("get_release", None, None, False),
        ("jiraDeleteIssue", None, None, True),
        ("executeSQLQuery", None, None, True),
        ("find-and-replace", None, None, True),
        ("search_replace", None, None, True),
        ("redis_list_append", None, None, True),
        ("list_merge_requests", None, None, False),
    ],
)
def test_the_servers_hints_decide_and_without_them_the_name(name, read_only, destructive, asks):
    assert (policy.risk_of(name, read_only, destructive) is not None) == asks


@pytest.mark.tracebacks  # the SDK logs one if an SSE message arrives while its connection is being closed
async def test_http_servers_get_their_headers_and_may_restart_hang_or_go(world):
    server = await asyncio.create_subprocess_exec(sys.executable, *ARGUMENTS, "http", stdout=asyncio.subprocess.PIPE)
    try:
        url = f"http://127.0.0.1:{int(await server.stdout.readline())}"
        await world.cli("mcp", "add", "new", "--url", f"{url}/mcp", "--header", "X-Shop: north")
        await world.cli("mcp", "add", "old", "--url", f"{url}/sse", "--header", "X-Shop: south", "--sse")
        assert "mcp__old__add" in (await world.cli("mcp", "test", "old")).out
        ana = world.admin()
        assert await result_of(ana, "mcp__new__header", name="x-shop") == "north"
        assert await result_of(ana, "mcp__old__header", name="x-shop") == "south"
        await ana.asks("/mcp remove old")
        assert (await ana.asks("/reload-mcp")).text == "✓ new. Tools: 18."

        world.configure(
            mcp_servers={"dated": {"url": f"{url}/mcp?dated"}, "hasty": {"url": f"{url}/mcp", "timeout": 0.05}}
        )
        assert "No answer within 0.05 s" in await result_of(ana, "mcp__hasty__hang")
        await result_of(ana, "mcp__dated__end_session")
        assert "was not made" in await result_of(ana, "mcp__dated__add", a=1, b=1)
        assert await result_of(ana, "mcp__dated__add", a=1, b=1) == "2"
    finally:
        server.kill()
        await server.wait()
    await until(lambda: connection(world, "new").error)
    assert "is not available" in await result_of(ana, "mcp__new__add", a=1, b=1)


async def test_a_server_that_hangs_or_fails_delays_no_turn_and_says_why(world):
    mute = {"command": "sh", "args": ["-c", "cat >/dev/null"], "connect_timeout": 600}
    world.configure(
        mcp_servers={"mute": mute, "brief": mute | {"connect_timeout": 0.2}, "gone": {"command": "nonesuch"}}
    )
    await world.cli("mcp", "add", "loud", "--env", "WHY=bad", "--", "sh", "-c", "echo $WHY key scripted-model-key >&2")
    ana = world.admin()
    assert "MCP server mute" in (await prompt_for(ana)).text
    assert "mute: still connecting" in await result_of(ana, "find_tools", query="weather")
    assert "It said: bad key [redacted]" in await result_of(ana, "mcp__loud__x")
    assert "did not answer within 0.2 s" in await result_of(ana, "mcp__brief__x")
    tested = await world.cli("mcp", "test", "gone")
    assert tested.code == 1 and "no program nonesuch" in tested.out
    assert [each["name"] for each in (await world.cli("mcp", "list", "--json")).json] == [
        "mute",
        "brief",
        "gone",
        "loud",
    ]
