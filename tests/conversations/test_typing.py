"""Commands as people type them: on a phone, from habit, and with words to spare."""

import re

import pytest

from tests.world.model import Gate, call, say

pytestmark = pytest.mark.platforms("telegram")


async def card_of(person, line):
    await person.says(line)
    return re.search(r"t_[0-9a-f]{8}", (await person.sees("t_", buttons=["Details"])).text)[0]


async def test_stop_stops_whatever_follows_it(world):
    ana, gate = world.member(), Gate()
    world.model.will(say(gate))
    await ana.says("count the stars")
    await gate.reached()
    await ana.says('/stop that, "please')
    await ana.sees("Stopped.")


async def test_a_word_that_steers_a_command_is_not_sent_to_a_model(world):
    slot = {"provider": "custom", "model": "scripted"}
    world.configure(moa={"presets": {"deep": {"reference_models": [slot], "aggregator": slot}}})
    ana = world.admin()
    for line, answer in (
        ("/goal Stop", "There is no goal now."),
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


async def test_an_approval_may_end_in_a_full_stop(world):
    ana = world.admin()
    world.model.will(call("terminal", command="rm -r build"), say("Gone."))
    await ana.says("clear it")
    await ana.sees(buttons=["Session"])
    await ana.says("/approve Session.")
    await ana.sees("Gone.")


async def test_a_card_does_not_move_on_without_the_words_meant_for_it(world):
    ana = world.admin()
    card = await card_of(ana, "/kanban create Price list --initial-status blocked")
    for verb, flag in (("unblock", "--reason"), ("complete", "--result")):
        await ana.says(f"/kanban {verb} *{card}* use last year's")
        await ana.sees(f"use is not a card's id. Put words after {flag}.")
    await ana.says(f"/kanban show *{card}*")
    await ana.sees("Status: blocked")
