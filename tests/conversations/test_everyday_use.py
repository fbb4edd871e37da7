"""Small things that a team meets in its first week."""

import logging

import pytest

from tests.world.boards import id_in, on
from tests.world.model import call, say
from tests.world.shortcuts import prompt_for

telegram_only = pytest.mark.platforms("telegram")


async def test_a_card_with_no_assignee_has_a_start_button(world):
    world.model.will(call("kanban_complete", summary="Written."), when=on("Write the note"))
    ben = world.group().member("ben")
    await ben.says("/kanban create Write the note")
    await ben.presses(await ben.sees("Write the note", buttons=["Start"]), "Start")
    await ben.sees("Done:", "Written.")


@telegram_only
async def test_a_misspelled_assignee_makes_no_card(world):
    assert "Did you mean default?" in (await world.admin().asks("/kanban create Bake --assignee defualt")).text
    pasted = ("--worker", "“default:Agent", "Loop”", "--verifier", "default", "--synthesizer", "default")
    assert (await world.cli("kanban", "swarm", "Bake", *pasted)).code == 2
    assert (await world.cli("kanban", "list", "--json")).json == []


@telegram_only
async def test_only_the_same_question_twice_is_a_loop_and_each_is_shown_once(world):
    questions = ("Which region?", "Which size?", "Which size?")
    world.model.will(
        *(call("kanban_block", reason=each, kind="needs_input") for each in questions), when=on("Provision")
    )
    ana = world.group().admin("ana")
    await ana.says("/kanban create Provision --assignee default")
    first = await ana.sees("Which region?", "Reply to this")
    await ana.sees(buttons=["Unblock"])
    assert sum("Which region?" in text for text in ana.room.texts) == 1
    await ana.says("eu-west-1", reply_to=first)
    await ana.says("large", reply_to=await ana.sees("Blocked:", "Which size?"))
    assert id_in(await ana.sees("Blocked again:", "Which size?")) == id_in(first)


@telegram_only
async def test_the_footer_counts_the_turn_after_subagents(world):
    world.configure(display={"runtime_footer": {"enabled": True, "fields": ["tokens"]}})
    world.model.will(say(0.2, "child done"), when=lambda request: request.last.endswith("child"))
    world.model.will(call("delegate_task", goal="child"), say("Started."), say("All in."))
    ana = world.admin()
    await ana.says("go")
    footer = (await ana.sees("All in.")).text.splitlines()[-1]
    assert footer.endswith(" tokens") and footer != "0 tokens"


@telegram_only
async def test_the_log_says_why_the_bot_was_silent_without_anyones_words(world, caplog):
    room = world.group()
    ana, cy = room.admin("ana"), room.stranger("cy")
    await world.start()
    caplog.set_level(logging.DEBUG, "core")
    await cy.says("@talaria marmalade")
    await ana.says("marmalade")
    world.model.will(call("terminal", command="echo marmalade", unsandboxed=True))
    await ana.says("@talaria marmalade")
    await ana.presses(await ana.sees(buttons=["Deny"]), "Deny")
    await ana.sees("OK.")
    for line in (
        f"No answer to user {cy.id} in telegram:{room.chat}: its author is not admitted here",
        f"No answer to user {ana.id} in telegram:{room.chat}: it is not addressed to the bot",
        f"is working for telegram:{ana.id}",
        "needs a yes to approval request",
        "ended: ",
    ):
        assert line in caplog.text
    assert not any("marmalade" in record.message for record in caplog.records if record.name.startswith("core"))


@telegram_only
async def test_a_default_personality_holds_until_the_session_chooses_none(world):
    world.configure(personalities={"pirate": "Say arr."}, display={"personality": "pirate"})
    ana = world.admin()
    assert "Say arr." in (await prompt_for(ana)).system
    await ana.asks("/personality none")
    assert "Say arr." not in (await prompt_for(ana)).system


@telegram_only
async def test_a_members_help_is_short_and_a_reminder_is_not_called_a_job(world):
    ben = world.member()
    listed = (await ben.asks("/help")).text
    assert len(listed.splitlines()) < 15 and "/whoami" in listed
    await ben.asks("/cron add 2h renew it --name cert")
    await ben.says("/cron run cert")
    await ben.sees("⏰ cert")


@pytest.mark.platforms("slack")
async def test_a_command_in_a_channel_says_that_each_thread_has_its_own_session(world):
    world.configure_platform(reply_in_thread=True)
    ana = world.group().admin("ana")
    for command in ("/model custom:big", "/usage"):
        assert "send this in its thread" in (await ana.asks(command)).text
    assert "thread" not in (await ana.in_private().asks("/usage")).text


@telegram_only
async def test_an_unknown_setting_is_not_set(world):
    refused = await world.cli("config", "set", "budgets.users.ben", "1")
    assert refused.code == 2 and "is unknown" in refused.err and "users" not in (world.home / "config.yaml").read_text()


@telegram_only
async def test_a_swarms_result_is_headed_with_its_goal(world):
    world.model.always(lambda request: call("kanban_complete", summary="Fine.", metadata={"gate": "pass"}))
    ana = world.admin()
    await ana.says("/kanban swarm Plan the menu --worker default:Soups --verifier default --synthesizer default")
    assert (await ana.sees("✅ Done:", "Write up the result")).text.startswith("Swarm: Plan the menu\n")
