"""A text reaches the model whole, or with a note that marks the cut."""

import json

import pytest

from core.base.text import shorten, truncate
from gateway.tty.printer import terminal_json


def test_a_shortened_text_keeps_both_ends_and_says_where_the_whole_is():
    assert shorten("0123456789", 10, whole="a.txt") == "0123456789"
    assert shorten("0123456789AB", 10, whole="a.txt") == "0123456\n[3 characters left out. The whole is in a.txt]\nAB"
    assert "The whole was not kept" in shorten("0123456789AB", 10, whole=None)


def test_a_label_is_never_cut_inside_an_emoji():
    assert truncate("😀😀😀", 4, utf16=True) == "😀…"
    assert truncate("😀😀😀", 4) == "😀😀😀"


def test_json_for_a_terminal_holds_no_control_character():
    printed = terminal_json(data := {"title": "é\x9b31m\x7f\x1b"})
    assert printed == r'{"title": "é\u009b31m\u007f\u001b"}' and json.loads(printed) == data


@pytest.mark.platforms("slack")
async def test_a_long_quote_is_whole(world):
    ops = world.group("ops")
    await world.start()
    posted = await ops.member("ben").says(plan := "The plan. " * 450 + "But do none of it before Friday.")
    await ops.admin("ana").asks("@talaria sum this up", reply_to=posted)
    assert plan in world.model.requests[-1].last


@pytest.mark.platforms("telegram")
async def test_the_author_of_a_comment_is_told_when_a_worker_will_not_get_it_whole(world, kanban):
    card = await kanban.create("Ship")
    assert (await kanban.json(f"comment {card} {'Step. ' * 400}Skip the last."))["id"] == card
    assert "Step. " * 400 + "Skip the last." in (await kanban.json(f"context {card}"))["context"]
    assert "over 8,192 characters" in (await world.admin().asks(f"/kanban comment {card} {'Go. ' * 2100}")).text
    assert "left out. The whole is in its card" in (await kanban.json(f"context {card}"))["context"]
