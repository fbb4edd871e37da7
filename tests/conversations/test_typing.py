"""Commands as people really type them: with stray punctuation, mixed case and extra words."""

import re

import pytest

from tests.world.model import Gate, call, say

telegram = pytest.mark.platforms("telegram")


async def create_card(person, line):
    await person.says(line)
    return re.search(r"t_[0-9a-f]{8}", (await person.sees("t_", buttons=["Details"])).text)[0]


@telegram
async def test_stop_works_whatever_text_follows_it(world):
    ana, gate = world.member(), Gate()
    world.model.will(say(gate))
    await ana.says("count the stars")
    await gate.reached()
    await ana.says('/stop that, "please')
    await ana.sees("Stopped.")


@telegram
async def test_a_subcommand_in_place_of_a_prompt_is_not_sent_to_a_model(world):
    model = {"provider": "custom", "model": "scripted"}
    world.configure(moa={"presets": {"deep": {"reference_models": [model], "aggregator": model}}})
    ana = world.admin()
    for line, answer in (
        ("/goal Stop", "The goal is cleared."),
        ("/goal status.", "There is no goal. Set one"),
        ("/moa configure", "talaria moa configure"),
        ("/sessions list", "no sessions here yet"),
        ("/model list", "The model is custom:scripted"),
        ("/model Deep", "now uses moa:deep"),
        ("/model Default", "now uses custom:scripted"),
        ("/model Scripted", "now uses custom:scripted"),
        ("/model Unlisted", "now uses custom:Unlisted"),
    ):
        assert answer in (await ana.asks(line)).text
    assert "The model is custom:scripted" in (await world.cli("model", "list")).out
    assert world.model.requests == []


@telegram
async def test_an_approval_may_end_in_a_full_stop(world):
    ana = world.admin()
    world.model.will(call("terminal", command="rm -r ~/build"), say("Gone."))
    await ana.says("clear it")
    await ana.sees(buttons=["Session"])
    await ana.says("/approve Session.")
    await ana.sees("Gone.")


@telegram
async def test_a_card_is_not_changed_if_its_text_lacks_the_flag(world):
    ana = world.admin()
    card = await create_card(ana, "/kanban create Price list --initial-status blocked")
    for verb, flag in (("unblock", "--reason"), ("complete", "--result")):
        await ana.says(f"/kanban {verb} *{card}* use last year's")
        await ana.sees(f"use is not a card id. Put text after {flag}.")
    await ana.says(f"/kanban show *{card}*")
    await ana.sees("Status: blocked")


@telegram
async def test_a_jobs_prompt_and_a_cards_body_arrive_as_typed(world):
    ana = world.admin()
    await ana.asks('/cron add every 2h Check:\n- the "big" oven --name oven')
    await ana.asks("/cron add 0 9 * * 1-5 “Count the loaves”")
    await ana.asks("/cron edit oven --schedule every 3h --name big oven")
    jobs = {job["prompt"]: job for job in (await world.cli("cron", "list", "--json")).json}
    assert jobs.keys() == {'Check:\n- the "big" oven', "Count the loaves"}
    assert "every 3h" in (await ana.asks("/cron pause big oven")).text

    card = await create_card(ana, "/kanban create Fix the\noven --body check the seal")
    created = (await world.cli("kanban", "show", card, "--json")).json["task"]
    assert (created["title"], created["body"]) == ("Fix the oven", "check the seal")


@telegram
async def test_a_command_that_is_not_available_is_never_suggested(world):
    assert (await world.member().asks("/clear")).text == "There is no command /clear. /help lists them."


@telegram
async def test_the_profile_may_be_named_after_the_command(world):
    await world.cli("profile", "create", "baker", "--no-alias")
    for words in (("profile", "-p", "baker"), ("profile", "--profile=baker")):
        assert "baker" in (await world.cli(*words)).out
    await world.cli("mcp", "add", "oven", "--", "oven-mcp", "-p", "80")
    assert (await world.cli("config", "get", "mcp_servers.oven.args", "--json")).json == ["-p", "80"]


@telegram
async def test_update_says_how_to_upgrade_in_the_terminal_too(world):
    assert "pipx install --force ." in (await world.cli("update")).out


async def test_a_bare_command_may_end_in_punctuation(world):
    ana = world.member()
    lines = {"telegram": "/stop@talaria_bot.", "discord": "@talaria /stop!", "web": "/stop!"}
    line = lines.get(world.platform.name, "!stop!")
    assert (await ana.asks(line)).text == "Nothing is running."
    assert (await ana.asks("@talaria /etc.conf?")).text == "OK."


async def test_help_says_how_to_type_a_command_where_a_slash_does_not_work(world):
    ana = world.member()
    await ana.asks("/help")
    await world.settled()
    assert ("as in !new." in "".join(ana.room.texts)) == (world.platform.name in ("slack", "matrix"))
