import base64
import json
import re

import pytest

from core.terminals import landlock
from core.tools.registry import ToolRegistry
from core.tools.toolset_names import BUILT_IN
from tests.world.media import picture
from tests.world.model import Gate, call, calls, raw_call, say
from tests.world.rig import until
from tests.world.shortcuts import confirmed_result_of, prompt_for, put, result_of

pytestmark = pytest.mark.platforms("telegram")


@pytest.mark.parametrize("api_mode", ["chat_completions", "anthropic_messages", "codex_responses"])
async def test_an_admins_hi_reaches_every_tool_in_one_call_of_under_ten_thousand_bytes(world, api_mode):
    world.configure(model=world.model.config(api_mode))
    await world.admin().asks("hi")
    await world.settled()
    (request,) = world.model.requests
    tools = world.services.get(ToolRegistry).tools
    assert len(request.raw) <= 10_000
    unnamed = {name for name in tools if not re.search(rf"\b{name}\b", request.text)}
    assert all(f"{name.partition('_')[0]}_*" in request.text for name in unnamed)
    found = await result_of(world.admin(), "find_tools", query="zzz")
    assert {name for name in unnamed if not re.search(rf"\b{name}\b", found)} == {"kanban_heartbeat"}
    assert {tool.toolset for tool in tools.values()} <= BUILT_IN


async def test_a_member_cannot_reach_restricted_tools_by_any_route(world):
    ben = world.member()
    request = await prompt_for(ben)
    assert {"read_file", "web_search", "send_file", "skill_view"} <= set(request.tools)
    for name in ("terminal", "execute_code", "send_message", "skill_manage"):
        assert not re.search(rf"\b{name}\b", json.dumps(request.body["tools"]))
        assert await result_of(ben, name) == f"There is no tool named {name}."
        assert await result_of(ben, "use_tool", name=name, arguments={}) == f"There is no tool named {name}."


async def test_a_granted_shell_is_withdrawn_where_nothing_would_confine_it(world, monkeypatch):
    world.configure(roles={"member": {"toolsets": "terminal, messaging"}})
    monkeypatch.setattr(landlock, "version", lambda: 4)
    granted = await prompt_for(world.member())
    assert "terminal" in granted.tools and "send_message" in granted.text and "execute_code" not in granted.text
    monkeypatch.setattr(landlock, "version", lambda: 0)
    assert "terminal" not in (await prompt_for(world.member())).tools


async def test_a_platforms_list_overrides_the_general_one_and_disabled_overrides_both(world):
    world.configure(toolsets=["file", "tts"])
    assert set((await prompt_for(world.admin())).tools) == {
        "read_file",
        "write_file",
        "patch",
        "search_files",
        "send_file",
    }
    world.configure(platform_toolsets={"telegram": ["web", "todo"]}, agent={"disabled_toolsets": ["todo"]})
    assert set((await prompt_for(world.admin())).tools) == {"web_search", "web_extract"}
    world.configure(platform_toolsets={"telegram": []})
    assert (await prompt_for(world.admin())).tools == []


async def test_the_tools_command_edits_one_platforms_list(world):
    assert (await world.cli("tools", "disable", "terminal", "web", "--platform", "telegram")).code == 0
    states = (await world.cli("tools", "list", "--platform", "telegram", "--json")).json
    assert {name for name, is_on in states.items() if not is_on} == {"terminal", "web", "search"}
    assert all((await world.cli("tools", "--json")).json.values())
    assert "terminal" not in (await prompt_for(world.admin())).tools
    await world.admin().asks("/tools enable terminal")
    assert "terminal" in (await prompt_for(world.admin())).tools
    mistyped = await world.cli("tools", "enable", "termnal")
    assert mistyped.code == 2 and "Did you mean terminal?" in mistyped.err


async def test_a_deferred_tool_is_found_and_used_without_changing_the_list(world):
    ana = world.admin()
    schema = json.loads((await result_of(ana, "find_tools", query="execute_code")).splitlines()[0])
    assert schema["parameters"]["required"] == ["code"]
    assert "writing-plans" in await result_of(ana, "use_tool", name="skills_list", arguments={"query": "plan"})
    assert "writing-plans" in await result_of(ana, "use_tool", name="skills_list", arguments='{"query": "plan"}')
    assert '"parameters"' in await result_of(ana, "use_tool", name="skills_list", arguments={"guess": 1})
    assert "takes a tool's name" in await result_of(ana, "use_tool", tool="skills_list")
    assert len({json.dumps(request.body["tools"]) for request in world.model.requests}) == 1


async def test_reads_run_together_and_a_write_keeps_its_place(world):
    put(world.workspace / "cat.png", picture("cat"))
    gate, look = Gate(), call("vision_analyze", image_url="cat.png")
    world.model.will(say(gate, "A cat."), say(gate, "A cat."), when="Answer from the image.")
    write, read = call("write_file", path="a", content="new"), call("read_file", path="a")
    world.model.will(calls(look, look, write, read, raw_call("read_file", "{oops")), say("Finished."))
    await world.admin().says("look")
    await gate.reached(2)
    assert not (world.workspace / "a").exists()
    gate.open()
    await world.admin().sees("Finished.")
    *results, bad = [each["content"] for each in world.model.requests[-1].body["messages"] if each["role"] == "tool"]
    assert results[:2] == ["A cat.", "A cat."] and results[3] == "1|new" and "Bad arguments" in bad
    assert f"data:image/png;base64,{base64.b64encode(picture('cat')).decode()}" in world.model.requests[1].text


@pytest.mark.parametrize("limits", [{"max_bytes": 2000}, {"max_lines": 50}])
async def test_a_large_result_is_truncated_and_can_be_read_from_its_file(world, limits):
    world.configure(tool_output=limits)
    rows = [f"第{number}行" for number in range(1000)]
    put(
        world.home / "skills/long/SKILL.md", "---\ndescription: Long.\n---\n" + "\n".join([*rows, "scripted-model-key"])
    )
    truncated = await result_of(ben := world.member(), "skill_view", name="long")
    assert (
        len(truncated.encode()) < 2100
        and "第0行" in truncated
        and "第999行" in truncated
        and "第500行" not in truncated
    )
    full_text = await result_of(ben, "read_file", path=re.search(r"is in (\S+)\]", truncated)[1], limit=2000)
    assert all(row in full_text for row in rows)
    assert not any(b"scripted-model-key" in file.read_bytes() for file in world.home.glob("cache/tool-output/**/*.txt"))


async def test_a_turn_is_stopped_by_silence_but_not_by_length(world, skip_ahead):
    world.configure(agent={"gateway_timeout": 15})
    ana, gates = world.admin(), {word: Gate() for word in ("Slow ", "but ", "sure", "Stuck")}
    script = [chunk for pair in gates.items() for chunk in pair]
    world.model.will(say(*script[:6], "."), say(*script[6:]))
    await ana.says("first")
    for word in ("Slow ", "but ", "sure"):
        await ana.sees(word.strip(), unfinished=True)
        skip_ahead(6)
        gates[word].open()
    await ana.sees("Slow but sure.")
    await ana.says("second")
    await ana.sees("Stuck", unfinished=True)
    skip_ahead(15)
    await ana.sees("Nothing happened for 15 s")


async def test_the_notice_that_a_turn_is_still_working_does_not_keep_it_going(world, skip_ahead):
    world.configure(agent={"gateway_timeout": 45, "gateway_notify_interval": 40})
    ana = world.admin()
    world.model.will(say("Stuck", Gate()))
    await ana.says("go")
    await ana.sees("Stuck", unfinished=True)
    skip_ahead(40)
    await ana.sees("Still working")
    skip_ahead(5)
    await ana.sees("Nothing happened for 45 s")


async def test_anyone_can_be_sent_their_own_files_and_no_others(world):
    ben = world.member()
    await result_of(ben, "write_file", path="out/report.txt", content="figures")
    await result_of(ben, "send_file", path="out/report.txt")
    await world.settled()
    assert [each.files for each in ben.room.messages if each.files] == [{"report.txt": b"figures"}]
    assert "is private" in await result_of(ben, "send_file", path=str(world.home / ".env"))


async def test_an_admins_message_goes_to_a_named_chat_or_the_home_channel(world):
    ana, ops = world.admin(), world.group()
    assert "no home channel" in await result_of(ana, "send_message", target="telegram", message="one")
    assert "not an enabled platform" in await result_of(ana, "send_message", target="slack:C1", message="one")
    assert await confirmed_result_of(ana, "send_message", target=f"telegram:{ops.chat}", message="two") == "Delivered."
    world.configure_platform(home_channel={"chat_id": ops.chat})
    await confirmed_result_of(ana, "send_message", target="Telegram", message="three")
    await world.settled()
    assert ops.texts == ["two", "three"]


@pytest.mark.needs("landlock")
async def test_a_call_that_a_crash_cut_off_is_reported_and_not_made_again(world):
    ana, marks = world.admin(), world.workspace / "marks"
    command = call("use_tool", name="terminal", arguments={"command": "echo once >> marks; sleep 30"})
    world.model.will(calls(command, call("read_file", path="marks")), say("I checked."))
    await ana.says("go")
    await until(lambda: marks.exists() and marks.read_text())
    await world.crash_and_restart()
    await ana.sees("during a terminal call", "outcome is unknown")
    await ana.sees("I checked.")
    assert "outcome unknown" in world.model.requests[-1].text and world.model.requests[-1].last == "1|once"


@pytest.mark.platforms("telegram")
async def test_an_mcp_server_named_browser_takes_the_place_of_the_built_in_one(world):
    assert (await world.cli("mcp", "add", "browser", "--", "browser-server")).code == 0
    enabled = (await world.cli("tools", "enable", "browser", "--json")).json
    assert enabled["mcp-browser"] and not enabled.get("browser")


@pytest.mark.platforms("telegram")
async def test_the_limits_on_a_read_and_on_the_notes_follow_the_settings(world):
    work = world.folder / "work"
    put(work / "notes", "rye and spelt\n" * 400)
    world.configure(terminal={"cwd": str(work)}, file_read_max_chars=500, memory={"memory_char_limit": 20})
    assert 0 < (await result_of(world.admin(), "read_file", path="notes")).count("rye") < 500 / 13
    assert "20" in await result_of(world.admin(), "memory", action="add", target="memory", content="rye " * 9)
    assert not (world.home / "memories/MEMORY.md").exists()
