"""What a worker is given and may do, and planning from the terminal."""

import asyncio
import base64
import json
import re
import shlex

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from core.kanban.chat.replies import take_reply
from tests.world.boards import card_in, finish, id_in, on
from tests.world.model import Gate, call, calls, fail, say
from tests.world.rig import until
from tests.world.shortcuts import put

pytestmark = pytest.mark.platforms("telegram")
sqlite_only = pytest.mark.engines("sqlite")


def plan(*tasks):
    return say(json.dumps({"fanout": True, "tasks": tasks}))


async def test_a_worker_has_its_profile_its_workspace_and_its_variables(world, kanban, tmp_path):
    (kanban.profile("chef", approvals={"mode": "off"}) / "SOUL.md").write_text("You are a chef.")
    card = await kanban.create(f"Cook --assignee chef --tenant acme --skill missing --workspace dir:{tmp_path}/kitchen")
    command = 'echo "$PWD $TALARIA_KANBAN_TASK $HERMES_KANBAN_BOARD $TALARIA_PROFILE $HERMES_TENANT"'
    world.model.will(call("terminal", command=command), finish)
    kanban.dispatcher()
    await kanban.reaches(card, "done")
    last = world.model.requests[-1]
    assert f"{tmp_path}/kitchen {card} default chef acme" in last.last
    assert last.model == "model-of-chef" and "You are a chef." in last.system
    assert {"kanban_complete", "kanban_block"} <= set(last.tools) and not {"clarify", "kanban_list"} & set(last.tools)


async def test_a_worker_finishes_only_its_own_card_and_cannot_claim_cards_it_did_not_create(world, kanban):
    other, card = await kanban.create("Other"), await kanban.create("Mine --assignee default --tenant acme")
    secret = world.model.config()["api_key"]
    steps = {
        "only to its own card": call("kanban_complete", task_id=other, summary="Done."),
        "You did not create": call("kanban_complete", summary="Done.", created_cards=[other]),
        "no such file": call("kanban_complete", summary="Done.", artifacts=["missing.txt"]),
        "private": call("kanban_complete", summary="Done.", artifacts=[str(world.home / ".env")]),
        "Give a summary": call("kanban_complete"),
        "Not run": call("kanban_comment", task_id=other, body=f"The key is {secret}"),
        other: call("kanban_comment", task_id=other, body="Noted."),
        '"size": 2': call("kanban_attach", filename="a.txt", content_base64=base64.b64encode(b"hi").decode()),
        "No such profile": call("kanban_create", title="Next", assignee="nobody"),
    }
    world.model.will(
        *steps.values(),
        lambda request: call("kanban_complete", summary="Done.", created_cards=[json.loads(request.last)["task_id"]]),
    )
    kanban.dispatcher()
    await kanban.reaches(card, "done")
    for expected, request in zip(steps, world.model.requests[1:], strict=True):
        assert expected in request.last
    assert await kanban.sql("SELECT author, body FROM comments") == [("default", "Noted.")]
    assert await kanban.sql("SELECT summary FROM attempts") == [("Done.",)]
    assert [task["title"] for task in await kanban.json("list --tenant acme --status ready")] == ["Next"]


async def test_an_orchestrator_can_wait_for_more_work_more_than_once(world, kanban):
    card = await kanban.create("Lead --assignee default")
    world.model.always(finish)
    for title in ("First", "Second"):
        world.model.will(
            call("kanban_create", title=title, assignee="default", initial_status="blocked"),
            lambda request: call("kanban_link", parent_id=json.loads(request.last)["task_id"], child_id=card),
            call("kanban_block", reason="Waiting.", kind="dependency"),
            when=on("Lead"),
        )
    kanban.dispatcher()
    for waits in (1, 2):
        await kanban.until("SELECT 1 FROM events WHERE kind = 'dependency_wait' LIMIT 1 OFFSET $1", waits - 1)
        (step,) = await kanban.json("list --status blocked")
        await kanban.json(f"unblock {step['id']}")
    await kanban.reaches(card, "done")
    assert "Finished Second." in world.model.requests[-1].text


async def test_what_a_parent_handed_over_outlives_its_archiving(world, kanban):
    parent = await kanban.create("Measure --assignee default")
    child = await kanban.create(f"Chart --parent {parent}")
    world.model.will(
        call("write_file", path="data.csv", content="1,2,3"),
        call("kanban_complete", summary="Measured.", artifacts=["data.csv"]),
        lambda request: call("read_file", path=re.search(r"/\S+/received/\S+/data.csv", request.text)[0]),
        finish,
    )
    kanban.dispatcher()
    await kanban.reaches(parent, "done")
    for line in (f"archive {parent}", "gc --event-retention-days 0", f"assign {child} default"):
        await kanban.json(line)
    await kanban.reaches(child, "done")
    last = world.model.requests[-1]
    assert "Measured." in last.text and f"/received/{parent}/data.csv (5 bytes" in last.text and "1,2,3" in last.last


async def test_a_goal_is_judged_until_it_is_met_or_the_turns_run_out(world, kanban):
    world.configure(auxiliary={"goal_judge": {"model": "judge"}})
    kanban.dispatcher()

    def by_judge(request):
        return request.model == "judge"

    world.model.always(lambda request: say("CONTINUE: no tests.") if by_judge(request) else finish(request))
    world.model.will(say("CONTINUE: no tests."), say("CONTINUE: one fails."), say("**DONE**"), when=by_judge)
    world.model.will(say("I wrote it."), when=on("Parser"))
    met = await kanban.create("Parser --assignee default --goal")
    await kanban.reaches(met, "done")
    assert ["no tests" in each.last or "one fails" in each.last for each in world.model.requests[::2]] == [
        False,
        True,
        True,
    ]

    unmet = await kanban.create("Compiler --assignee default --goal --goal-max-turns 2")
    await kanban.reaches(unmet, "blocked")
    assert "not met in 2 turns. no tests." in (await kanban.json(f"show {unmet}"))["latest_summary"]


@pytest.mark.parametrize(
    "line", ["block {} stop", "archive {}", "complete {}", "schedule {}", "reassign {} x --reclaim"]
)
async def test_a_card_that_leaves_running_stops_its_worker(world, kanban, line):
    card, gate = await kanban.create("A --assignee default"), Gate()
    world.model.will(say(gate))
    kanban.dispatcher()
    await gate.reached()
    await kanban.json(line.format(card))
    await until(world.model.requests[0].abandoned.is_set)


async def test_a_swarm_is_made_once_for_a_key(kanban):
    line = "swarm 'Open a shop' --worker a:Rent:law,maths --worker b:Stock --verifier v --synthesizer s "
    line += "--tenant t --priority 2 --idempotency-key k"
    ids = await kanban.json(line)
    assert await kanban.json(line) == ids
    tasks = await kanban.json("list")
    assert [task["id"] for task in tasks] == [
        ids["root_id"],
        *ids["worker_ids"],
        ids["verifier_id"],
        ids["synthesizer_id"],
    ]
    assert [task["status"] for task in tasks] == ["done", "ready", "ready", "todo", "todo"]
    assert all((task["tenant"], task["priority"]) == ("t", 2) and "Open a shop" in task["body"] for task in tasks)
    assert tasks[1]["skills"] == ["law", "maths"]
    for value in (1, 2):
        await kanban.json(f"""comment {ids["root_id"]} '[swarm:blackboard] {{"key": "rent", "value": {value}}}'""")
    await kanban.json(f"comment {ids['root_id']} '[swarm:blackboard] {'[' * 3000}'")  # too deep to read as a note
    assert "- rent: 2" in (await kanban(f"context {ids['verifier_id']}")).out


async def test_a_bad_plan_leaves_the_card_untouched(world, kanban):
    card = await kanban.create("Idea --triage")
    before = await kanban.json(f"show {card}")
    cycle = plan({"title": "a", "parents": [1]}, {"title": "b", "parents": [0]})
    for reply in (
        say("I cannot."),
        say('{"title": ' + "[" * 3000),
        plan(),
        plan({"title": " "}),
        cycle,
        fail(400),
        say('{"title": "x"}', cut_short=True),
    ):
        world.model.will(reply)
        printed = await kanban(f"decompose {card} --json")
        assert (printed.code, printed.json["ok"], printed.json["child_ids"]) == (1, False, [])
    assert await kanban.json(f"show {card}") == before


async def test_specify_and_decompose_from_the_terminal(world, kanban):
    world.configure(kanban={"auto_promote_children": False})
    prose, failing = await kanban.create("One --triage --tenant t"), await kanban.create("Two --triage --tenant t")
    single, split = await kanban.create("Three --triage"), await kanban.create("Four --triage")
    world.model.will(say("Just do it."), fail(400))
    printed = await kanban("specify --all --tenant t --json")
    assert printed.code == 0 and [json.loads(line)["ok"] for line in printed.out.splitlines()] == [True, False]
    assert (await kanban.json(f"show {prose}"))["task"].items() >= {
        "title": "One",
        "body": "Just do it.",
        "status": "ready",
    }.items()
    assert await kanban.status(failing) == "triage"

    world.model.will(say('{"fanout": false, "title": "3", "body": "B", "assignee": null}'), plan({"title": "Step"}))
    assert (await kanban.json(f"decompose {single}")).items() >= {"ok": True, "fanout": False, "new_title": "3"}.items()
    (step,) = (await kanban.json(f"decompose {split}"))["child_ids"]
    await kanban.json("dispatch --max 0")
    assert await kanban.status(step) == "todo" and (await kanban.json(f"show {split}"))["parents"] == [step]


async def test_the_dispatcher_backs_off_from_a_failing_planner_and_does_not_plan_a_block_loop(world, kanban):
    looping, rough = await kanban.create("Loop"), await kanban.create("Rough --triage")
    for line in (f"block {looping} same", f"unblock {looping}", f"block {looping} same"):
        await kanban.json(line)
    world.model.will(say("No."))
    world.model.always(finish)
    kanban.dispatcher()
    await kanban.until("SELECT 1 FROM events WHERE kind = 'decompose_failed' AND card = $1", rough)
    await kanban.reaches(await kanban.create("Later --assignee default"), "done")
    assert len(world.model.requests) == 2 and await kanban.status(looping) == "triage"


@sqlite_only
async def test_an_unused_board_leaves_no_database(world, kanban):
    await world.admin().asks("hello")
    assert not (world.home / "kanban.db").exists()
    world.model.will(calls(say("On it."), call("kanban_complete", summary="Done.")))
    printed = await kanban("create First --assignee default --json")
    assert printed.err == ""
    await kanban.reaches(printed.json["id"], "done")
    assert card_in(world.model.requests[-1])[1] == "First"


async def test_a_worker_attaches_a_download_only_from_a_public_address(world, kanban):
    async def menu(request):
        return web.Response(text="soup")

    (app := web.Application()).router.add_get("/the menu.txt", menu)
    async with TestServer(app) as server:
        proxy = {"download_hosts": [f"{server.host}:{server.port}"]}  # or the address would need confirming
        world.configure(proxy=proxy)
        kanban.profile("trusted", security={"allow_private_urls": True}, proxy=proxy)
        kanban.dispatcher()
        for profile, expected in (("default", []), ("trusted", [("the menu.txt", "text/plain", 4)])):
            world.model.will(call("kanban_attach_url", url=str(server.make_url("/the menu.txt"))), finish)
            await kanban.reaches(await kanban.create(f"Fetch --assignee {profile}"), "done")
            assert await kanban.sql("SELECT filename, content_type, size FROM attachments") == expected


async def test_a_workspace_that_has_become_a_link_is_refused(world, kanban, tmp_path):
    card = await kanban.create(f"A --workspace dir:{tmp_path}/work")
    for line in ("claim", "reclaim"):
        await kanban.json(f"{line} {card}")
    (tmp_path / "work").rmdir()
    (tmp_path / "work").symlink_to(world.home)
    assert "replaced by a symbolic link" in (await kanban(f"claim {card}")).err


async def test_a_workers_log_is_rotated(world, kanban):
    world.configure(kanban={"worker_log_rotate_bytes": 500})
    card = await kanban.create("A --assignee default")
    world.model.will(*[call("kanban_heartbeat", note="x" * 300)] * 5, finish)
    kanban.dispatcher()
    await kanban.reaches(card, "done")
    logs = {path.name: path.stat().st_size for path in (world.home / "kanban/logs").iterdir()}
    assert logs.keys() == {f"{card}.log", f"{card}.log.1"} and max(logs.values()) < 900


async def test_the_orchestrator_recipe_runs_as_written(world, kanban):
    for line in (
        'profile create orchestrator --clone --description "Splits goals, assigns and sums up"',
        "-p orchestrator tools disable terminal file web browser code_execution",
        "config set kanban.orchestrator_profile orchestrator",
        "config set kanban.auto_decompose true",
    ):
        printed = await world.cli(*shlex.split(line))
        assert printed.code == 0, printed.err
    card = await kanban.create("Launch --triage")
    world.model.will(plan({"title": "Step"}))
    world.model.always(finish)
    kanban.dispatcher()
    await kanban.reaches(card, "done")
    planner, step, summing_up = world.model.requests
    assert "orchestrator: Splits goals" in planner.text and "terminal" in step.tools
    assert "Do none of the work" in summing_up.text and "Do none of the work" not in step.text
    assert "kanban_create" in summing_up.tools and not {"terminal", "write_file"} & set(summing_up.tools)


@sqlite_only
async def test_with_orchestration_off_a_rough_card_stays_in_triage(world, kanban):
    world.configure(delegation={"orchestrator_enabled": False})
    world.model.will(plan({"title": "Step"}), when="Rough")
    world.model.always(finish)
    rough = await kanban.create("Rough --triage")
    kanban.dispatcher()
    await kanban.reaches(await kanban.create("Later --assignee default"), "done")
    assert len(world.model.requests) == 1 and await kanban.status(rough) == "triage"


@sqlite_only
async def test_the_specifier_and_the_decomposer_have_models_of_their_own(world, kanban):
    world.configure(auxiliary={"triage_specifier": {"model": "specifier"}, "kanban_decomposer": {"model": "splitter"}})
    world.model.will(say("A body."), plan({"title": "Step"}))
    for verb in ("specify", "decompose"):
        await kanban.json(f"{verb} {await kanban.create('Rough --triage')}")
    assert [request.model for request in world.model.requests] == ["specifier", "splitter"]


async def test_a_reply_during_the_work_gets_a_worker_before_later_cards_start(world, kanban):
    room, gate = world.group(), Gate()
    ana, ben = room.admin("ana"), room.member("ben")
    red, blue = (call("kanban_complete", summary=f"It is {colour}.") for colour in ("red", "blue"))
    world.model.will(calls(say(gate), red), blue, finish)
    await ana.says("/kanban create Paint --assignee default")
    live = await ana.sees("Paint", "t_")
    await gate.reached()
    later = await kanban.create(f"Frame --assignee default --parent {id_in(live)}")
    await ana.says("Make it blue.", reply_to=live)
    await ana.sees("The next worker on it will read it.")
    gate.open()

    await ben.sees("Done:", "It is blue.")
    await kanban.reaches(later, "done")
    assert [card_in(request)[1] for request in world.model.requests] == ["Paint", "Paint", "Frame"]
    assert "Make it blue." in world.model.requests[1].last and "It is red." in world.model.requests[1].last


async def test_a_reply_that_a_crash_repeats_is_added_once(world, kanban, monkeypatch):
    async def take_and_hang(*arguments):
        await take_reply(*arguments)
        await asyncio.Future()

    ana = world.admin()
    await ana.says("/kanban create Paint")
    with monkeypatch.context() as patch:
        patch.setattr("core.kanban.dispatch.source.take_reply", take_and_hang)
        await ana.says("Make it blue.", reply_to=await ana.sees("Paint", "t_"))
        await kanban.until("SELECT 1 FROM comments")
        await world.crash()
    await world.start()
    await world.settled()
    assert await kanban.sql("SELECT body FROM comments") == [("Make it blue.",)]


@sqlite_only
async def test_cancelling_in_a_room_names_a_private_dependent_by_its_id_alone(world, kanban):
    ana = world.group().admin("ana")
    await ana.says("/kanban create Announce")
    card = id_in(await ana.sees("Announce", "t_"))
    private = await kanban.create(f"Layoffs --parent {card}")
    await ana.says(f"/kanban cancel {card} --dry-run --json")
    assert "Layoffs" not in (await ana.sees(private)).text


@sqlite_only
async def test_deleting_a_board_deletes_its_workers_copies_of_attachments(world, kanban):
    await kanban("boards create shop")
    card = await kanban.create("Read --board shop")
    put(copy := world.home / "audiences/team/received" / card / "prices.csv", "")
    assert (await kanban("boards delete shop")).code == 0
    assert not copy.exists()
