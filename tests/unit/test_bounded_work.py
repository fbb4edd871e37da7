"""Parsing, splitting and rendering take work and space in line with the input. Work is counted in calls."""

import json
import sys
import tracemalloc

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from adapters.console.rendering import TerminalRenderer
from adapters.discord import rendering as discord
from adapters.slack import blocks as slack
from adapters.slack.stream_markdown import StreamContent
from adapters.telegram import rendering as telegram
from core.base.text import Style, utf16_length
from core.delivery.markdown import parse
from core.delivery.outbox import OutboxMessage
from core.delivery.partial_markdown import complete_markdown
from core.delivery.splitting import split
from core.platforms.adapter import OutgoingMessage
from core.platforms.styled import StyledText
from core.platforms.types import Address

# For each platform: whether a text fits, the length limit, and the rendering.
PLATFORMS = (
    (telegram.fits, telegram.MAX_LENGTH, telegram.render_message),
    (lambda body: utf16_length(discord.render(body)) <= discord.MAX_LENGTH, discord.MAX_LENGTH, discord.render_message),
    (slack.fits, slack.MAX_BODY_BYTES, slack.render_message),
)
# A shape is a list of pieces. Those at odd positions are repeated.
SHAPES = {
    "nested emphasis": ["", "*a _b ", "x", " b_ a*"],
    "nested quotes": ["", ">>>>", " x"],
    "nested lists": ["", "- - ", "x"],
    "nested images": ["", "![a", "", "](https://e.com)"],
    "a wide cell": ["|", "wwww", "|b|\n|-|-|\n", "|a|b|\n"],
    "missing cells": ["", "|a", "|\n", "|-", "|\n", "a\n"],
    "a long address": ["[", "a\n*b* ", "](https://e.com/", "xxxx", ")"],
    "links to localhost": ["", "[a](http://localhost) "],
    "code blocks": ["", "```\na\n```\nb\n"],
    "definitions": ["", "[1]: https://e.com\n"],
}
PIECES = [*"*_`~[]()|>#-\\<\n ", "**", "```", "\n\n", "- ", "1. ", "![", "](http://e)", "]: x", "|-|\n", "a", "字"]
shapes = st.lists(st.lists(st.sampled_from(PIECES), max_size=4).map("".join), min_size=2, max_size=6)


def expand(shape, count):
    return "".join(piece * count if position % 2 else piece for position, piece in enumerate(shape))


def deliver(source):
    """Return the size of everything that is rendered for the source."""
    body = parse(source)
    size = len(parse(complete_markdown(source)).text) + len(body.without_styles().text)
    size += len(StreamContent().extend_to(body).markdown)
    for fits, max_length, render in PLATFORMS:
        for part in split(body, fits, max_length):
            assert fits(part)
            size += len(json.dumps(render(OutgoingMessage(part)), ensure_ascii=False))
    return size


def count_calls(function, argument):
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        result = function(argument)
    finally:
        sys.setprofile(None)
    return calls, result


def peak_memory(source):
    tracemalloc.start()
    try:
        parse(source)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_four_times_the_input_takes_about_four_times_the_work_and_space(shape):
    """Quadratic growth would be sixteen times."""
    small, large = expand(shape, 250), expand(shape, 1000)
    (small_calls, small_size), (large_calls, large_size) = count_calls(deliver, small), count_calls(deliver, large)
    assert large_calls < 8 * small_calls
    assert large_size < 6 * small_size
    assert peak_memory(large) < 6 * peak_memory(small)


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_the_beginning_of_an_answer_of_any_length_takes_little_work(shape):
    def lay_out(source):
        message = OutboxMessage(Address("slack", "C1"), StyledText(source), markdown=((0, len(source)),))
        body, rest = message.parse_beginning()
        split(body, slack.fits, slack.MAX_BODY_BYTES, max_parts=4)
        return rest

    calls, rest = count_calls(lay_out, expand(shape, 100_000))
    assert calls < 1_000_000 and rest


@settings(max_examples=25)
@given(shapes)
@example(SHAPES["nested emphasis"])
def test_work_and_output_are_bounded_for_each_character(shape):
    source = expand(shape, 200)
    calls, size = count_calls(deliver, source)
    assert calls < 1500 * len(source) + 5000
    assert size < 100 * len(source) + 1000


@given(shapes)
def test_no_style_is_nested_in_itself(shape):
    ends = dict.fromkeys(Style, 0)
    for mark in parse(expand(shape, 20)).marks:
        assert mark.start >= ends[mark.style]
        ends[mark.style] = mark.end


@pytest.mark.parametrize("name", ["nested emphasis", "a wide cell", "code blocks"])
def test_the_terminal_renders_in_line_with_the_input(name):
    def render(count):
        return TerminalRenderer("default", coloured=True).render(parse(expand(SHAPES[name], count)), 12)

    (small_calls, small), (large_calls, large) = count_calls(render, 50), count_calls(render, 200)
    assert large_calls < 6 * small_calls and len(large) < 6 * len(small)


def test_deeply_nested_emphasis_is_one_message():
    assert len(split(parse(expand(SHAPES["nested emphasis"], 250)), telegram.fits, telegram.MAX_LENGTH)) == 1
