import json
from pathlib import Path

import pytest

from core.delegation import watchdog
from tests.world.model import Gate, call, fail, say
from tests.world.rig import until

telegram_only = pytest.mark.platforms("telegram")
RISKY = "rm -rf ~/build"


def by_child(request):
    return "You are a subagent" in request.system


def on(goal):
    return lambda request: by_child(request) and goal in request.text


def by_parent(request):
    return not by_child(request)


def batch(*goals, **more):
    return call("delegate_task", tasks=[{"goal": goal} for goal in goals], **more)


def results_in(request):
    return json.JSONDecoder().raw_decode(request.last[request.last.index('{"results"') :])[0]["results"]


def summing_up(request):
    if by_child(request):
        return say(f"Did {request.last}")
    if '{"results"' in request.last:
        return say("All in: " + ", ".join(each["summary"] or each["status"] for each in results_in(request)))
    return say("On it." if "dispatched" in request.last else f"Heard {request.last}")


@pytest.fixture
def ana(world):
    world.model.always(summing_up)
    return world.admin("ana")


@pytest.fixture
def foreground(world):
    """Make parents wait for their batches, so that none runs in the background."""
    world.configure(delegation={"max_async_children": 0})


async def delegation_results(world, ana, delegation):
    world.model.will(delegation, when=by_parent)
    await ana.says("go")
    await ana.sees("All in")
    return results_in(world.model.requests[-1])


@telegram_only
async def test_the_turn_that_gets_the_results_has_the_role_that_its_caller_has_by_then(world, ana):
    bo, gate = world.admin("bo"), Gate()
    world.model.will(batch("apples"), when=by_parent)
    world.model.will(say(gate, "red"), when=by_child)
    await ana.says("go")
    await ana.sees("On it.")
    await gate.reached()
    world.configure_platform(allow_admin_from=[bo.id], allow_from=[bo.id, ana.id])
    await ana.says("/whoami")
    await ana.sees("member")
    gate.open()
    await ana.sees("All in: red")
    roles = world.rows("SELECT json_extract(work, '$.caller.role') FROM runs ORDER BY id")
    assert roles == [("admin",), ("admin",), ("member",)]


async def test_fan_out_runs_in_the_background_under_one_progress_message(world, ana):
    gate = Gate()
    world.configure(delegation={"max_concurrent_children": 2})
    world.model.will(batch("apples", "pears", "plums"), when=by_parent)
    world.model.will(say(gate, "red"), say(gate, "green"), when=by_child)
    await ana.says("compare the fruit")
    await ana.sees("On it.")
    await gate.reached(2)
    progress = await ana.sees("Subagents: 0 of 3", "plums")

    await ana.says("still there?")
    await ana.sees("Heard", "still there?")
    await ana.says("/agents")
    await ana.sees("apples · running", "pears · running", "plums · queued")
    gate.open()

    answer = await ana.sees("All in:", "Did plums")
    assert "red" in answer.text and "green" in answer.text
    assert (await ana.sees("Subagents: 3 of 3")).ref == progress.ref
    assert sum("Subagents:" in text for text in ana.room.texts) == 1


@telegram_only
async def test_a_pipeline_hands_each_summary_to_the_next_child(world, ana, foreground):
    def hand_on(request):
        return call("delegate_task", goal="edit", context=results_in(request)[0]["summary"])

    world.model.will(call("delegate_task", goal="draft"), hand_on, when=by_parent)
    await ana.says("write it")
    await ana.sees("All in: Did edit", "Did draft")


@telegram_only
async def test_a_supervisor_delegates_again_what_failed(world, ana):
    def retry(request):
        return batch(*(f"again {each['task_index']}" for each in results_in(request) if each["status"] != "completed"))

    world.model.will(fail(400, "No luck."), when=on("flaky"))
    world.model.will(retry, when="No luck.")
    world.model.will(batch("steady", "flaky"), when=by_parent)
    await ana.says("do both")
    await ana.sees("Subagents: 1 of 2", "flaky · failed")
    await ana.sees("All in: Did again 1")


@telegram_only
@pytest.mark.needs("landlock")
async def test_a_child_starts_in_its_parents_folder_and_only_its_summary_comes_back(world, ana, foreground):
    (world.home / "SOUL.md").write_text("Speak like a pirate.")
    world.model.will(call("terminal", command="mkdir deep && cd deep"), when=by_parent)
    world.model.will(call("terminal", command="pwd; cd ..; expr 4000000000 + 242"), say("Looked."), when=by_child)
    [result] = await delegation_results(
        world, ana, call("delegate_task", goal="look", background=True, max_iterations=3)
    )

    child, parent = world.model.requests[-2:]
    assert "/deep" in child.last and "4000000242" in child.last and "4000000242" not in parent.text
    assert "pirate" in parent.system and "pirate" not in child.text and "mkdir" not in child.text
    assert (result["status"], result["exit_reason"], result["api_calls"]) == ("completed", "completed", 2)
    assert result["model"] == "scripted" and result["tokens"]["input"] > 0
    assert result["tool_trace"] == [{"tool": "terminal", "status": "ok", "calls": 1}]
    assert "4000000242" in (world.home / "cache/delegation/live/1/task-0.log").read_text()
    assert len(world.rows("SELECT DISTINCT session, run FROM spending")) == 1


@telegram_only
@pytest.mark.needs("landlock")
async def test_a_process_that_a_child_leaves_behind_ends_with_it(world, ana):
    gate, pid = Gate(), world.workspace / "pid"
    sleep = call("terminal", command="echo $BASHPID > pid; sleep 300", background=True)
    world.model.will(sleep, say(gate, "Started."), when=by_child)
    world.model.will(batch("serve"), when=by_parent)
    await ana.says("go")
    process = Path("/proc", await until(lambda: pid.exists() and pid.read_text().strip()))
    assert process.exists()
    gate.open()
    await until(lambda: not process.exists())


@telegram_only
async def test_a_child_never_has_more_tools_than_its_parent(world, ana, foreground):
    tasks = [{"goal": "narrow", "toolsets": ["file", "terminal"]}, {"goal": "wide", "role": "orchestrator"}]
    await delegation_results(world, world.member("ben"), call("delegate_task", tasks=json.dumps(tasks)))
    narrow, wide = (next(filter(on(goal), world.model.requests)) for goal in ("narrow", "wide"))
    assert "read_file" in narrow.tools and "terminal" not in narrow.tools
    assert set(narrow.tools) < set(wide.tools) < set(world.model.requests[0].tools)
    assert not {"clarify", "memory", "delegate_task"} & set(wide.tools) and "cronjob" not in wide.text


@telegram_only
@pytest.mark.parametrize("inherits", [True, False])
async def test_a_narrowed_child_keeps_mcp_servers_if_configured_to(world, ana, inherits):
    world.configure(mcp_servers={"shop": {"command": "true"}}, delegation={"inherit_mcp_toolsets": inherits})
    await delegation_results(world, ana, batch("narrow", toolsets=["file"]))
    assert ("MCP server shop" in next(filter(by_child, world.model.requests)).text) is inherits


@telegram_only
async def test_a_job_waits_for_its_children_and_they_may_ask_no_more_than_it(world, ana):
    world.configure(delegation={"subagent_auto_approve": True}, approvals={"cron_mode": "deny"})
    world.model.will(batch("sweep"), when=by_parent)
    world.model.will(call("terminal", command=RISKY), when=by_child)
    await ana.asks("/cron add 1h tidy")
    await ana.says("/cron run tidy")
    await ana.sees("⏰ tidy", "All in", "may not ask")
    await ana.sees("needed an approval")


@telegram_only
async def test_a_cards_children_ask_in_its_chat_and_end_with_it(world, ana):
    world.model.will(batch("sweep"), when=by_parent)
    world.model.will(call("terminal", command=RISKY), when=by_child)
    await ana.says("/kanban create tidy --assignee default")
    await ana.sees("From the subagent", RISKY, buttons=["Deny"])
    assert "kanban_complete" not in next(filter(by_child, world.model.requests)).text
    [(card,)] = world.rows("SELECT card FROM card_workers")
    await ana.says(f"/kanban archive {card}")
    await until(lambda: world.rows("SELECT status FROM children") == [("interrupted",)])


@telegram_only
@pytest.mark.parametrize("enabled", [True, False])
async def test_an_orchestrator_delegates_as_deep_as_is_allowed(world, ana, enabled):
    world.configure(delegation={"max_spawn_depth": 2, "orchestrator_enabled": enabled, "max_concurrent_children": 1})
    world.model.will(batch("leafwork", role="orchestrator"), when=on("manage"))
    [result] = await delegation_results(world, ana, batch("manage", role="orchestrator"))
    assert ("Did leafwork" if enabled else "no tool named delegate_task") in result["summary"]
    assert ("Split a larger job" in world.model.requests[0].system) is enabled
    assert sum("delegate_task" in each.tools for each in filter(by_child, world.model.requests)) == 2 * enabled


@telegram_only
async def test_a_call_that_makes_no_sense_starts_nothing(world, ana):
    for wrong in (batch(), batch("fine", " "), batch(*"x" * 101), batch("a", toolsets=["telepathy"])):
        world.model.will(wrong)
        await ana.says("go")
        await ana.sees('Heard {"error":')
    world.configure(delegation={"max_spawn_depth": 0})
    await ana.says("and now?")
    await ana.sees("and now?")
    assert "delegate_task" not in world.model.requests[-1].tools
    assert world.rows("SELECT count(*) FROM children") == [(0,)]


@telegram_only
async def test_children_run_on_their_own_model(world, ana):
    endpoint = {"model": "cheap", "base_url": f"{world.url}/model/v1", "api_key": "another-model-key"}
    world.configure(delegation=endpoint | {"api_mode": "anthropic_messages"})
    await delegation_results(world, ana, batch("work"))
    [child] = filter(by_child, world.model.requests)
    assert child.model == "cheap" and "another-model-key" in str(list(child.headers.values()))
    assert {each.model for each in filter(by_parent, world.model.requests)} == {"scripted"}


@telegram_only
async def test_a_child_is_limited_in_time_and_in_steps_and_its_siblings_go_on(world, ana):
    gate = Gate()
    world.set_env(DELEGATION_CHILD_TIMEOUT_SECONDS="0.001")
    world.configure(delegation={"max_iterations": 1})
    world.model.will(say(gate), when=on("slow"))
    world.model.will(call("todo"), say("Half done."), when=on("busy"))
    world.model.will(batch("slow", "busy", "quick"), when=by_parent)
    await ana.says("go")
    await gate.reached()
    await ana.sees("2 of 3")
    assert world.rows("SELECT timeout FROM batches") == [(30,)]
    await world.services.db.run("UPDATE entries SET at = at - 30")
    watchdog.notifier(world.services).notify()
    await ana.sees("All in")
    results = results_in(world.model.requests[-1])
    assert [each["exit_reason"] for each in results] == ["timeout", "max_iterations", "completed"]
    assert [each["summary"] for each in results] == ["", "Half done.", "Did quick"]
    await next(filter(on("slow"), world.model.requests)).abandoned.wait()


@telegram_only
async def test_a_long_summary_is_truncated_and_saved_in_full_in_the_workspace(world, ana):
    world.configure(delegation={"max_summary_chars": 400})
    world.model.will(say(whole := "Head " + "middle " * 500 + "tail"), when=by_child)
    [result] = await delegation_results(world, ana, batch("ramble"))
    head, _note, tail = result["summary"].split("\n")
    assert head.startswith("Head") and tail.endswith("tail") and len(head + tail) <= 400
    file = Path(result["summary"].partition("The whole is in ")[2].partition("]")[0])
    await until(lambda: file.exists() and file.read_text() == whole)


@telegram_only
@pytest.mark.parametrize(("command", "background_limit"), [("/stop", 0), ("/stop", 1), ("/new --yes", 1)])
@pytest.mark.needs("landlock")
async def test_stopping_ends_children_their_streams_and_their_processes(world, ana, command, background_limit):
    gate, pids = Gate(), world.workspace / "pids"
    world.configure(delegation={"max_async_children": background_limit})
    world.model.will(batch("talk", "sleep"), when=by_parent)
    world.model.will(say(gate, "Late."), when=on("talk"))
    sleeps = (call("terminal", command="echo $BASHPID >> pids; sleep 300", background=way) for way in (True, False))
    world.model.will(*sleeps, when=on("sleep"))
    await ana.says("go")
    await gate.reached()
    await until(lambda: pids.exists() and pids.read_text().count("\n") == 2)
    await ana.says(command)
    await ana.sees("talk · stopped", "sleep · stopped")
    await next(filter(on("talk"), world.model.requests)).abandoned.wait()
    await until(lambda: not any(Path("/proc", pid).exists() for pid in pids.read_text().split()))
    await world.settled()
    assert not any('"results"' in each.text for each in world.model.requests)


@telegram_only
@pytest.mark.process
async def test_children_and_their_results_survive_a_crash(world, ana):
    gate = Gate()
    world.model.will(batch("early", "late"), when=by_parent)
    world.model.will(say(gate), when=on("late"))
    await ana.says("go")
    await ana.sees("On it.")
    progress = await ana.sees("1 of 2")
    await until(
        lambda: world.rows("SELECT 1 FROM shown WHERE ref = ?", progress.ref)
    )  # before this row exists, a crash would rightly repeat the message
    await gate.reached()
    await world.crash_and_restart()
    await ana.sees("All in: Did early, Did late")
    assert (await ana.sees("2 of 2")).ref == progress.ref
    assert len(list(filter(on("early"), world.model.requests))) == 1


@telegram_only
async def test_the_children_of_a_process_that_died_are_stopped(world, ana):
    gate = Gate()
    world.configure(delegation={"orphan_timeout": 0.2})
    world.model.will(batch("stranded"), when=by_parent)
    world.model.will(say(gate), when=by_child)
    await ana.says("go")
    await gate.reached()
    await until(
        lambda: world.rows("SELECT beats FROM batches")[0][0] > 4
    )  # the gateway's own subagents are not stopped, however long they idle
    await world.services.db.run("UPDATE runs SET host = 'a closed terminal' WHERE parent IS NOT NULL")
    await ana.sees("All in: interrupted")
    assert "has exited" in results_in(world.model.requests[-1])[0]["error"]


@pytest.mark.abilities("many messages")
async def test_each_childs_request_goes_to_its_own_chat_and_outlives_its_parent_and_a_crash(world, ana):
    bo = world.group("ops").admin("bo")
    for person, name in ((ana, "one"), (bo, "two")):
        world.model.will(batch(f"clear {name}"), when=lambda each, name=name: each.last.endswith(f"tidy {name}"))
        world.model.will(call("terminal", command=f"rm -rf ~/{name}; echo gone-{name}"), when=on(f"clear {name}"))
        await person.says(f"@talaria tidy {name}")
    first, second = [await each.sees("From the subagent", "rm -rf", buttons=["Once"]) for each in (ana, bo)]
    assert "~/one" in first.text and "~/two" in second.text
    await world.settled()
    await world.crash_and_restart()

    await ana.presses(first, "Once")
    await bo.presses(second, "Deny")
    await ana.sees("All in", "gone-one")
    await bo.sees("All in", "denied")


@telegram_only
async def test_auto_approval_is_logged_and_deny_rules_still_hold(world, ana):
    world.configure(delegation={"subagent_auto_approve": True}, approvals={"deny": ["*keep*"]})
    world.model.will(call("terminal", command=f"{RISKY}; echo swept"), when=on("sweep"))
    world.model.will(call("terminal", command="rm -rf ~/keep"), when=on("wipe"))
    first, second = await delegation_results(world, ana, batch("sweep", "wipe"))
    assert "swept" in first["summary"] and "Not run" in second["summary"]
    assert ("delegation.subagent_auto_approve",) in world.rows("SELECT decided_by FROM approvals")
    world.model.will(call("terminal", command=RISKY))
    await ana.says("now you")
    await ana.sees(RISKY, buttons=["Deny"])


@telegram_only
async def test_a_batchs_message_says_which_subagent_waits_for_an_approval(world, ana):
    world.model.will(call("terminal", command=RISKY), when=on("sweep"))
    world.model.will(batch("sweep"))
    await ana.says("go")
    await ana.sees("Subagents: 0 of 1", "waiting for an approval", unfinished=True)


@telegram_only
async def test_a_chain_of_background_batches_comes_to_an_end(world, ana):
    def delegate_for_ever(request):
        if by_child(request) or "dispatched" in request.last:
            return say("Fine.")
        return say("Spent.") if "all your steps" in request.last else batch("more")

    world.configure(agent={"max_turns": 2})
    world.model.always(delegate_for_ever)
    await ana.says("go")
    await ana.sees("Spent.")
    await world.settled()
    assert world.rows("SELECT count(DISTINCT run) FROM spending") == [(1,)]


@telegram_only
async def test_a_background_task_has_its_own_session_and_stops_with_the_chats(world, ana):
    gate = Gate()
    world.model.will(say(gate, "Forty-two."), when="the long sum")
    await ana.says("/bg do the long sum")
    await ana.sees("Started in the background")
    await gate.reached()
    await ana.says("hello")
    assert "long sum" not in (await ana.sees("Heard", "hello")).text + world.model.requests[-1].text
    gate.open()
    await ana.sees("Background task: do the long sum", "Forty-two.")

    world.model.will(say(Gate()), when="for ever")
    await ana.says("/btw think for ever")
    await ana.sees("Started in the background")
    await ana.says("/tasks")
    await ana.sees("Background task · think for ever")
    await ana.says("/stop")
    await ana.sees("Stopped.")
    assert (await ana.asks("/agents")).text == "Nothing is running."


def by_judge(request):
    return "You check whether" in request.system


@telegram_only
async def test_a_goal_is_pursued_until_the_judge_agrees_or_its_turns_run_out(world, ana):
    world.configure(goals={"max_turns": 2})
    world.model.will(say("CONTINUE: no tests"), say("CONTINUE: one fails"), say("DONE"), when=by_judge)
    await ana.says("/goal make it green")
    await ana.sees("paused after 2 turns", "one fails")
    await ana.sees("Heard", "no tests")
    await ana.says("unrelated")
    await ana.sees("Heard", "unrelated")
    assert "Paused" in (await ana.asks("/goal")).text

    await ana.says("/goal resume")
    await ana.sees("The goal is met.")
    await world.settled()
    assert sum(map(by_judge, world.model.requests)) == 3
    assert "The goal has been met." in (await ana.asks("/goal status")).text
    await ana.asks("/goal clear")
    assert "no goal" in (await ana.asks("/goal pause")).text


@telegram_only
async def test_a_paused_goal_or_a_failed_judge_loses_no_answer(world, ana):
    gate = Gate()
    world.model.will(say(gate, "First try."))
    await ana.says("/goal make it green")
    await gate.reached()
    await ana.says("/goal pause")
    await ana.sees("is paused")
    gate.open()
    await ana.sees("First try.")
    assert not any(map(by_judge, world.model.requests))

    world.model.will(fail(400, "No judge."), when=by_judge)
    world.model.will(say("Second try."))
    await ana.says("/goal resume")
    await ana.sees("judge model failed", "No judge.")
    await ana.sees("Second try.")


@telegram_only
async def test_a_child_with_nothing_to_say_has_failed_and_one_whose_model_refuses_is_an_error(world, ana, foreground):
    world.configure(delegation={"max_iterations": 1})
    world.model.will(*[call("read_file", path="notes")] * 2, when=on("mute"))
    world.model.will(fail(400, "No luck."), when=on("broken"))
    mute, broken, fine = await delegation_results(world, ana, batch("mute", "broken", "fine"))
    assert (mute["status"], mute["exit_reason"]) == ("failed", "max_iterations")
    assert (broken["status"], broken["exit_reason"]) == ("error", "error") and "No luck." in broken["error"]
    assert fine["status"] == "completed"
