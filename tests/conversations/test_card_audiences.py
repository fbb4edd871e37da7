"""Cards and jobs stay in the place where they were made."""

import json

import pytest

from tests.world.boards import finish, id_in, on
from tests.world.model import Gate, call, say

pytestmark = [pytest.mark.platforms("telegram"), pytest.mark.engines("sqlite")]


async def create_card(person, words):
    await person.says(f"/kanban create {words}")
    return id_in(await person.sees("t_"))


async def tool_result(world, person, name, **arguments):
    world.model.will(call("use_tool", name=name, arguments=arguments), say("Checked."))
    await person.says("@talaria check")
    await person.sees("Checked.")
    return world.model.requests[-1].last


@pytest.mark.engines("sqlite", "postgres")
async def test_a_group_lists_its_own_cards_and_counts_those_that_the_caller_can_see_in_private(world, kanban):
    leads, general = world.group("leads"), world.group("general")
    card = await create_card(leads.admin("ana"), "Plan the merger")
    await kanban.json("create 'Rotate the keys'")

    ana, ben = general.admin("ana"), general.member("ben")
    assert (await ana.asks("/kanban list")).text == "No cards match.\n2 more in private."
    assert (await ben.asks("/kanban list")).text == "No cards match."
    assert "There is no card" in (await ana.asks(f"/kanban show {card}")).text
    listed = (await world.admin("ana").asks("/kanban list")).text
    assert "Plan the merger" in listed and "Rotate the keys" in listed


async def test_an_admins_agent_reads_only_that_admins_cards_and_writes_only_in_its_own_audience(world, kanban):
    await create_card(world.member("ben"), "Find a new job")
    own = await create_card(world.group("ops").admin("ana"), "Order the chairs")

    ana = world.admin("ana")
    assert [task["id"] for task in json.loads(await tool_result(world, ana, "kanban_list"))["tasks"]] == [own]
    assert "has other readers" in await tool_result(world, ana, "kanban_comment", task_id=own, body="A secret.")
    assert (await kanban.json(f"show {own}"))["comments"] == []


@pytest.mark.engines("sqlite", "postgres")
async def test_other_peoples_comments_do_not_push_out_the_owners(world, kanban, monkeypatch):
    monkeypatch.setattr("core.kanban.dispatch.briefing.MAX_COMMENTS", 2)
    ops = world.group("ops")
    ana, ben = ops.admin("ana"), ops.member("ben")
    card = await create_card(ana, "Clean up")
    await ana.asks(f"/kanban comment {card} Leave the production table alone")
    for number in range(3):
        await ben.asks(f"/kanban comment {card} note {number}")

    briefing = (await kanban.json(f"context {card}"))["context"]
    assert "Leave the production table alone" in briefing and "note 2" in briefing
    assert "note 0" not in briefing and "1 older comments are left out" in briefing


@pytest.mark.needs("landlock")
async def test_a_reply_to_a_finished_card_can_read_its_workspace_and_continue_its_work(world, kanban):
    ops = world.group("ops")
    ana, ben = ops.member("ana"), ops.member("ben")
    write, complete = call("write_file", path="fix.py", content="FIXED"), call("kanban_complete", summary="Fixed.")
    world.model.will(write, complete, when=on("Fix the login"))
    await ana.says("/kanban create Fix the login --assignee default")
    done = await ana.sees("Done:", "Fixed.")
    card = id_in(done)
    read = call("read_file", path=f"{world.home}/kanban/workspaces/{card}/fix.py")

    world.model.will(read, say("Not mine."))
    await ben.asks("show me the fix", reply_to=done)
    assert "FIXED" not in world.model.requests[-1].last

    def second_attempt(request):
        assert "Add a test" in request.text and "Summary: Fixed." in request.text
        return call("read_file", path="fix.py")

    def reopen(request):
        assert "FIXED" in request.last and "kanban_reopen" in request.text
        return call("use_tool", name="kanban_reopen", arguments={"task_id": card, "instruction": "Add a test"})

    def report(request):
        return call("kanban_complete", summary=f"Tested {request.last}")

    world.model.will(second_attempt, report, when=on("Fix the login"))
    world.model.will(read, reopen)
    world.model.always(lambda request: say("On it."))
    await ana.says("also add a test", reply_to=done)
    await ana.sees("Done:", "Tested", "FIXED")


@pytest.mark.needs("landlock")
async def test_a_card_can_read_the_workspace_of_a_card_that_it_waited_for(world, kanban):
    ana = world.group("ops").admin("ana")
    world.model.will(call("write_file", path="api.py", content="BUILT"), finish, when=on("Build"))
    parent = await create_card(ana, "Build --assignee default")
    await ana.sees("Done:")
    folder = f"{world.home}/kanban/workspaces/{parent}"

    def inspect(request):
        assert f"which you can read: {folder}" in request.text
        return call("read_file", path=f"{folder}/api.py")

    world.model.will(inspect, lambda request: call("kanban_complete", summary=request.last), when=on("Verify"))
    await ana.says(f"/kanban create Verify --assignee default --parent {parent}")
    await ana.sees("Done:", "BUILT")


async def test_jobs_are_listed_where_they_were_made_and_an_admins_agent_sees_only_their_own(world):
    await world.member("ben").asks("/cron add 30m Remind me of my interview")
    await world.group("leads").admin("ana").asks("/cron add 30m Plan the merger")

    in_general = await world.group("general").admin("ana").asks("/cron list")
    assert in_general.text == "There are no jobs here.\n2 more in private."
    listed = await tool_result(world, world.admin("ana"), "cronjob", action="list")
    assert "merger" in listed and "interview" not in listed


async def test_an_agents_job_for_another_chat_waits_for_the_caller_to_confirm_it(world):
    ops, ana = world.group("ops"), world.admin("ana")
    job = {"action": "create", "schedule": "30m", "prompt": "Announce the merger", "deliver": f"telegram:{ops.chat}"}
    world.model.will(call("use_tool", name="cronjob", arguments=job), say("Scheduled."))
    await ana.says("tell ops later")
    request = await ana.sees("Announce the merger", buttons=["Confirm"])
    assert world.rows("SELECT count(*) FROM jobs") == [(0,)]

    await ana.presses(request, "Confirm")
    await ana.sees("Scheduled.")
    assert world.rows("SELECT count(*) FROM jobs") == [(1,)]


async def test_a_job_that_a_person_sends_to_another_chat_is_in_the_audit_log(world):
    ops, ana = world.group("ops"), world.admin("ana")
    await ana.asks("/cron add 30m Stretch --name own")
    assert world.rows("SELECT 1 FROM approvals") == []
    await ana.asks(f"/cron add 30m Announce --deliver telegram:{ops.chat}")
    await ana.asks(f"/cron edit own --deliver telegram:{ops.chat}")
    assert sorted(world.rows("SELECT subject FROM approvals")) == sorted(world.rows("SELECT 'job ' || id FROM jobs"))


async def test_a_room_hears_no_more_of_a_card_that_has_moved_to_another(world, kanban):
    ops, leads = world.group("ops"), world.group("leads")
    await leads.admin("ana").asks("@talaria hi")
    card = await create_card(ops.admin("ana"), "Plan the merger")
    refusal = (await leads.admin("ana").asks(f"/kanban subscribe {card}")).text
    assert f"first send /share card ID --to telegram:{leads.chat} there" in refusal
    assert (await leads.admin("ana").asks("/kanban subscribe t_00000000")).text == refusal.replace(card, "t_00000000")
    ana = world.admin("ana")
    await ana.presses(await ana.asks(f"/share card {card} --to telegram:{leads.chat}"), "Share")
    await kanban.until("SELECT 1 FROM cards WHERE audience = $1", f"room:telegram:{leads.chat}")
    await leads.admin("ana").says(f"/kanban subscribe {card}")
    await leads.admin("ana").sees("This chat follows")
    assert await kanban.sql("SELECT chat FROM subscriptions") == [(str(leads.chat),)]


async def test_a_cards_news_is_withheld_from_a_room_outside_its_audience(world, kanban):
    ana = world.group("ops").admin("ana")
    card = await create_card(ana, "Plan the merger")
    await kanban.sql("UPDATE cards SET audience = 'room:telegram:-1'")
    await kanban.json(f"complete {card} --summary 'We buy Acme'")
    await ana.sees("withheld")
    await world.settled()
    assert "Acme" not in "".join(ana.room.texts)


async def test_a_jobs_result_is_withheld_if_its_chat_changes_during_the_run(world):
    leads, general, gate = world.group("leads"), world.group("general"), Gate()
    await leads.admin("ana").asks("/sethome")
    world.model.will(say(gate, "We buy Acme"))
    job = (await world.cli("cron", "create", "every 1d", "Report", "--deliver", "telegram", "--json")).json["id"]
    await world.cli("cron", "run", job)
    await gate.reached()
    await general.admin("ana").asks("/sethome")
    gate.open()
    await general.admin("ana").sees("its message was not delivered")
    assert "Acme" not in "".join(general.texts)


@pytest.mark.engines("postgres")
async def test_an_admin_hears_of_a_request_from_a_machine_with_no_gateway(world, kanban, tmp_path):
    await (ana := world.admin()).asks("hi")
    world.model.will(call("write_file", path=str(tmp_path / "outside.txt"), content="yes"), finish)
    kanban.dispatcher(kanban.machine("rack", {"cook": ""}))
    card = await kanban.create("Publish --assignee cook")
    request = await ana.sees("From the worker", "outside.txt", buttons=["Once"])
    await ana.presses(request, "Once")
    assert (await ana.sees("Approved once by ana")).ref == request.ref
    await kanban.reaches(card, "done")


async def test_diagnostics_in_a_chat_count_the_cards_past_their_limit(world, kanban, monkeypatch):
    monkeypatch.setattr("core.builtin.commands.kanban.read.MAX_DIAGNOSTICS_IN_CHAT", 2)
    for title in "ABC":
        await kanban.create(f"{title} --assignee nobody")
    text = (await world.admin().asks("/kanban diagnostics")).text
    assert text.count("t_") == 2 and "1 more are stuck" in text
    assert (await kanban("diagnostics")).out.count("t_") == 3
