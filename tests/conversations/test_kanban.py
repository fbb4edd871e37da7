"""Cards made, followed and answered in a chat."""

import json
import re

import pytest

from tests.world.boards import card_in, finish, id_in, on
from tests.world.model import Gate, call, calls, fail, say
from tests.world.platform import File
from tests.world.rig import until

telegram_only = pytest.mark.platforms("telegram")


def is_worker(request):
    return "# Card t_" in request.text


async def test_a_card_made_in_a_topic_is_worked_on_and_its_result_comes_back_there(world, kanban):
    ops = world.group("ops")
    topic = ops.new_thread()
    ana, gate = topic.admin("ana"), Gate()
    world.model.will(
        calls(say(gate), call("write_file", path="note.md", content="Version 2 is out.")),
        call("kanban_complete", summary="The note is **written**.", artifacts=["note.md"]),
    )

    start = "@talaria !" if world.platform.name == "slack" else "/"  # Slack has no slash commands in threads
    await ana.says(f'{start}kanban create "Write the release note" --assignee default')
    live = await ana.sees("Write the release note", "Running", buttons=["Details", "Cancel"])
    gate.open()

    await ana.sees("Done", id_in(live), "The note is written.")
    assert (await ana.sees("✅ Done ·")).ref == live.ref
    await world.settled()
    assert [each.files for each in topic.messages if each.files] == [{"note.md": b"Version 2 is out."}]
    assert "Cancel" not in live.buttons and ops.messages == []
    assert (await kanban("list")).out.split() == [id_in(live), "done", "default", "Write", "the", "release", "note"]
    assert "> write_file" in (await kanban(f"log {id_in(live)}")).out
    await kanban.until("SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM subscriptions)")


@telegram_only
async def test_a_reply_answers_a_workers_question_if_it_is_from_someone_who_may(world, kanban):
    world.configure(message_limits={"megabytes_per_day": 1})
    ops = world.group("ops")
    ben, dee = ops.member("ben"), ops.member("dee")

    def read_sample(request):
        return call("read_file", path=re.search(r"/\S+/sample.txt", request.last)[0])

    world.model.will(call("kanban_block", reason="Which colour?", kind="needs_input"), read_sample, finish)

    await ben.says("/kanban create Paint the door --assignee default")
    question = await ben.sees("Blocked", "Which colour?", "Reply to this message")
    await dee.says("Pink!", reply_to=question)
    await dee.sees("Only an admin or its creator")
    await ben.says("Like this", reply_to=question, files=[File("film.bin", bytes(2**20 + 1))])
    await ben.sees("You can send 1 MB in a day")
    assert await kanban.status(id_in(question)) == "blocked"

    await ben.says("Dark green", reply_to=question, files=[File("sample.txt", b"#013220")])
    result = await ben.sees("Finished Paint the door.")
    assert "ben (just now): Dark green" in world.model.requests[-1].text and "#013220" in world.model.requests[-1].last
    assert (await ben.asks("Thanks, what next?", reply_to=result)).text == "OK."


@telegram_only
async def test_a_swarm_has_one_live_message_and_its_verifier_gates_it(world, kanban):
    for name in ("client", "server", "senior", "lead"):
        kanban.profile(name)
    ops = world.group("ops")
    ana, gate = ops.admin("ana"), Gate()
    world.model.always(finish)
    for part in ("UI", "API"):
        world.model.will(calls(say(gate), call("kanban_complete", summary=f"{part} is built.")), when=on(part))
    world.model.will(
        call("kanban_complete", summary="Looks fine."),
        call("kanban_complete", summary="There is no logout.", metadata={"gate": "fail"}),
        call("kanban_complete", summary="All there.", metadata={"gate": "pass"}),
        when=on("Verify the work"),
    )

    await ana.says(
        '/kanban swarm "Build login" --worker client:UI --worker server:API --verifier senior --synthesizer lead'
    )
    await gate.reached(2)
    live = await ana.sees("Swarm: Build login", "▶️", "⏳")
    gate.open()
    await ana.sees("Blocked", "There is no logout.", "Reply to")
    await ana.sees("⛔", "⏳", "Swarm: Build login", buttons=["Unblock Verify the work"])
    assert {each.model for each in world.model.requests} == {"model-of-client", "model-of-server", "model-of-senior"}

    await ana.presses(live, "Unblock Verify the work")
    await ana.sees("Finished Write up the result.")
    await ana.sees("Swarm: Build login", "4 of 4 done")
    assert all(text in world.model.requests[-1].text for text in ("UI is built.", "API is built.", "All there."))
    await world.settled()
    assert len(ops.messages) == 3


@telegram_only
async def test_cancelling_a_swarm_stops_its_workers_and_releases_nothing(world, kanban):
    ops = world.group("ops")
    ana, ben, gate = ops.admin("ana"), ops.member("ben"), Gate()
    world.model.always(lambda request: say(gate))
    await ana.says("/kanban swarm Goal --worker default:Part --verifier default --synthesizer default")
    await gate.reached()
    live = await ana.sees("▶️", buttons=["Cancel"])

    await ben.presses(live, "Cancel")
    await ben.sees("Only an admin or the creator of")
    await ben.presses(live, "Details")
    await ben.sees("Status: running", "Needed by")
    await ana.presses(live, "Cancel")
    await world.model.requests[0].abandoned.wait()
    await world.settled()
    assert [task["title"] for task in await kanban.json("list")] == ["Swarm: Goal"]
    assert len(world.model.requests) == 1


@telegram_only
async def test_a_card_that_gives_up_says_why_and_can_be_retried(world, kanban):
    ana = world.admin()
    world.model.will(fail(400, "The oven is cold."), fail(400, "The oven is cold."), finish)
    await ana.says("/kanban create Bake --assignee default")
    await ana.sees("will be tried again", "The oven is cold.")
    notice = await ana.sees("Gave up after 2 attempts", "The oven is cold.", buttons=["Retry"])
    assert [task["id"] for task in await kanban.json("list --status failed")] == [id_in(notice)]
    await ana.presses(notice, "Retry")
    await ana.sees("Finished Bake.")


@telegram_only
async def test_asking_in_words_makes_two_linked_cards_and_the_agent_is_told_how_they_end(world, kanban):
    kanban.profile("researcher")
    kanban.profile("engineer")
    ben = world.group("ops").member("ben")

    def second(request):
        return call("kanban_create", title="Demo", assignee="engineer", parents=[json.loads(request.last)["task_id"]])

    world.model.will(
        call("kanban_create", title="Survey", assignee="researcher"), second, say("Both are queued."), when="survey X"
    )
    world.model.always(lambda request: finish(request) if is_worker(request) else say("Good."))
    gate = Gate()
    world.model.will(calls(say(gate), call("kanban_complete", summary="X has three parts.")), when=on("Survey"))

    await ben.says("@talaria have researcher survey X, then engineer write a demo")
    await ben.sees("Both are queued.")
    await ben.sees("Survey", "Demo", "⏳")
    gate.open()
    await ben.sees("Finished Demo.")
    await world.settled()
    (engineer,) = [each for each in world.model.requests if each.model == "model-of-engineer"]
    assert "X has three parts." in engineer.text and "terminal" not in engineer.tools
    assert "Finished Demo." in world.model.requests[-1].last and "survey X" in world.model.requests[-1].text


@telegram_only
async def test_a_member_sees_this_chats_cards_and_changes_only_their_own(world, kanban):
    world.configure(kanban={"auto_subscribe_on_create": False})
    ops = world.group("ops")
    ana, ben = ops.admin("ana"), ops.member("ben")
    private = id_in(await ana.in_private().asks("/kanban create Salaries --assignee default --initial-status blocked"))
    await kanban.json(f"complete {private} --result 'Dee earns most'")
    anas, bens = (
        id_in(await ana.asks("/kanban create Flour")),
        id_in(await ben.asks("/kanban create Sugar --created-by ana")),
    )

    for line in ("/kanban", "/kanban list", "/kanban list --json"):
        shown = (await ben.asks(line)).text
        assert "Flour" in shown and "Sugar" in shown and "Salaries" not in shown
    for line in (
        f"show {private}",
        f"comment {private} hi",
        f"context {private}",
        f"create X --parent {private}",
        f"subscribe {private}",
    ):
        assert "There is no card" in (await ben.asks(f"/kanban {line}")).text
    for line in (
        f"archive {anas}",
        f"link {bens} {anas}",
        "create X --workspace dir:/srv",
        "boards create x",
        f"attach {bens} /etc/hosts",
        "dispatch",
    ):
        assert "Only an admin" in (await ben.asks(f"/kanban {line}")).text
    assert "Comment added" in (await ben.asks(f"/kanban comment {anas} the fine kind")).text
    assert "talaria kanban watch" in (await ben.asks("/kanban watch")).text

    world.model.will(call("kanban_show", task_id=private), finish)
    await ben.asks(f"/kanban assign {bens} default")
    await kanban.reaches(bens, "done")
    assert "There is no card" in world.model.requests[-1].last and "Dee earns" not in world.model.requests[-1].text
    assert (await kanban.json(f"show {bens}"))["task"]["created_by"] == "ben"


@telegram_only
async def test_a_card_keeps_no_right_that_its_owner_has_lost(world, kanban, tmp_path):
    ana, bo, ben, gate = world.admin("ana"), world.admin("bo"), world.member("ben"), Gate()
    world.model.will(say(gate), finish, when=on("Audit"))
    world.model.will(call("kanban_create", title="Gossip", assignee="nobody"), say("Made it."), when="gossip")
    await ana.says("/kanban create Payroll --assignee nobody")
    await bo.says(f"/kanban create Deploy --workspace dir:{tmp_path}/site")
    await bo.says("/kanban create Audit --assignee default")
    await ben.says("gossip")
    await ben.sees("Made it.")
    await gate.reached()
    await kanban.until("SELECT 1 FROM cards LIMIT 1 OFFSET 3")
    ids = dict(await kanban.sql("SELECT title, id FROM cards"))
    elsewhere = await kanban.create(
        "Elsewhere"
    )  # as another profile's gateway, with its own allowlists, would create it
    await kanban.sql("UPDATE cards SET owner = 'telegram:77', chat = 'telegram:77' WHERE id = $1", elsewhere)

    world.configure_platform(allow_admin_from=[ana.id], allow_from=[ana.id, bo.id])
    await kanban.json(f"comment {elsewhere} Any news makes the gateway look")
    await kanban.reaches(ids["Audit"], "done")
    await kanban.json(f"assign {ids['Deploy']} default")
    await kanban.reaches(ids["Deploy"], "blocked")
    assert ["terminal" in each.tools for each in filter(on("Audit"), world.model.requests)] == [True, False]
    assert await kanban.sql("SELECT title, status, role, reason FROM cards ORDER BY title") == [
        ("Audit", "done", "member", None),
        ("Deploy", "blocked", "member", "Only an admin can give a card a folder or a worktree."),
        ("Elsewhere", "ready", "admin", None),
        ("Gossip", "scheduled", "member", "Its owner is no longer admitted."),
        ("Payroll", "ready", "admin", None),
    ]

    await kanban.json(f"unblock {ids['Gossip']}")
    await world.stop()
    world.configure_platform(allow_admin_from=[bo.id], allow_from=[bo.id])
    await world.start()
    await kanban.reaches(ids["Payroll"], "scheduled")
    assert await kanban.status(ids["Gossip"]) == "ready"


@telegram_only
async def test_the_columns_turn_their_pages_in_place(world, kanban):
    slug = "b" * 64
    await kanban.json(f"boards create {slug} --switch")
    for number in range(15):
        await kanban.create(f"'Loaf {number}.'")
    await kanban.create("*Stuck* --initial-status blocked")
    ana = world.admin()
    page = await ana.asks("/kanban")
    assert page.text.index("*Stuck*") < page.text.index("Loaf 0.") and "Loaf 14." not in page.text
    await kanban.json("boards switch default")
    await ana.presses(page, "Next ›")
    assert (await ana.sees("Loaf 14.", "Page 2 of 2", buttons=["‹ Back"])).ref == page.ref


@telegram_only
async def test_a_reply_to_the_live_message_is_never_a_guess(world, kanban):
    world.configure(stt={"provider": "local", "local": {"base_url": f"{world.url}/model/v1"}})
    ana = world.admin()
    await ana.says("/kanban swarm Goal --worker a:One --worker b:Two --verifier v --synthesizer s")
    live, (one, two) = await ana.sees("Swarm: Goal"), await kanban.json("list --status ready")
    await kanban.json(f"block {one['id']} Why? --ids {two['id']}")
    await ana.says("Because.", reply_to=live)
    await ana.sees("Several steps are waiting.")
    await kanban.json(f"unblock {one['id']}")
    await ana.says("Because.", reply_to=live, files=[File("answer.ogg", b"sound", "audio/ogg", voice=True)])
    await ana.sees(f"Work on {two['id']} continues.")
    assert (await kanban.json(f"show {two['id']}"))["comments"][-1]["body"] == "Because.\nA voice note."


@telegram_only
async def test_a_workers_request_for_approval_outlives_a_restart(world, kanban, tmp_path):
    ops = world.group("ops")
    ana, ben, target = ops.admin("ana"), ops.member("ben"), tmp_path / "outside.txt"
    world.model.will(call("write_file", path=str(target), content="yes"), finish)
    await ana.says("/kanban create Publish --assignee default")
    request = await ana.sees("From the worker", "outside.txt", buttons=["Once", "Deny"])
    await ana.sees("Publish", "🔐 Waiting for an approval")
    await world.restart()

    await ben.presses(request, "Once")
    await ben.sees("Only an admin")
    assert not target.exists()
    await ana.presses(request, "Once")
    await ana.sees("Finished Publish.")
    assert (await ana.sees("Approved once by ana")).ref == request.ref
    assert target.read_text() == "yes" and await kanban.outcomes(id_in(request)) == ["completed"]


@telegram_only
async def test_an_admin_hears_of_the_request_of_a_card_from_the_terminal(world, kanban, tmp_path):
    ana, gate = world.admin(), Gate()
    await ana.asks("hi")
    world.model.will(call("write_file", path=str(tmp_path / "outside.txt"), content="yes"), say(gate))
    card = await kanban.create("Publish --assignee default")
    request = await ana.sees("From the worker", "outside.txt", buttons=["Once"])

    async def shown(*words):
        return "waiting for an approval" in (await world.cli("kanban", *words)).out.lower()

    await until(lambda: not world.rows("SELECT 1 FROM card_posts"))  # a tick has put the request on the board
    assert await shown("list") and await shown("show", card) and await shown("diagnostics")
    await ana.presses(request, "Once")
    await gate.reached()
    assert (await ana.sees("Approved once by ana")).ref == request.ref
    await until(lambda: not world.rows("SELECT 1 FROM card_posts"))
    assert not await shown("list")


@telegram_only
async def test_a_model_cannot_give_a_worker_a_folder_that_it_could_not_write_to(world, kanban, tmp_path):
    ana = world.admin()
    world.model.will(
        call("kanban_create", title="Tidy", assignee="default", workspace_path=str(tmp_path / "elsewhere"))
    )
    await ana.says("tidy up")
    await ana.presses(await ana.sees("asks an admin", "elsewhere"), "Deny")
    await ana.sees("OK.")
    assert await kanban.json("list") == []


@telegram_only
async def test_events_from_while_the_gateway_was_down_are_relayed_once(world, kanban):
    ana = world.admin()
    world.model.will(call("kanban_create", title="Sweep", assignee="janitor"))
    await ana.says("have it swept")
    card = id_in(await ana.sees("Sweep"))
    await world.settled()
    await world.stop()
    await kanban.json(f"block {card} No broom")
    await world.start()
    await ana.sees("No broom", "Reply to")
    await world.settled()
    told = list(ana.room.texts)

    await kanban.sql("UPDATE subscriptions SET last_event_id = 0")  # as if it died before the cursor moved
    await kanban.until("SELECT 1 FROM subscriptions WHERE last_event_id > 0")
    await world.settled()
    assert ana.room.texts == told


@telegram_only
async def test_a_rough_card_is_decomposed_routed_and_summed_up(world, kanban):
    kanban.profile("researcher", "Finds things out")
    kanban.profile("orchestrator", "Splits goals")
    world.configure(kanban={"orchestrator_profile": "orchestrator"})
    tasks = [
        {"title": "Write", "body": "W", "assignee": "poet", "parents": [1, 7]},
        {"title": "Survey", "body": "S", "assignee": "Researcher", "parents": []},
    ]
    world.model.will(say(f"Here is {{my}} plan:\n```json\n{json.dumps({'fanout': True, 'tasks': tasks})}\n```"))
    world.model.always(finish)
    ops = world.group("ops")
    ana = ops.admin("ana")

    await ana.says("/kanban create Launch --triage --tenant acme")
    await ana.sees("Finished Launch.")
    planner, *workers = world.model.requests
    assert "researcher: Finds things out" in planner.text and not planner.tools
    assert [(card_in(each)[1], each.model) for each in workers] == [
        ("Survey", "model-of-researcher"),
        ("Write", "scripted"),
        ("Launch", "model-of-orchestrator"),
    ]
    assert "Finished Survey." in workers[-1].text and "Do none of the work yourself" in workers[-1].text
    assert len(await kanban.json("list --tenant acme")) == 3
    await world.settled()
    assert len(ops.messages) == 2
