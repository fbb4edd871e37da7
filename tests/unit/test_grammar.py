import shlex
import sys
import types
from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.base.command_words import split
from core.base.errors import UsageError
from core.base.text import plain_text
from core.commands.command import Arg, RestOfLine, Surface, Verbatim, command
from core.commands.grammar import HelpRequested, did_you_mean
from core.commands.registry import CommandRegistry
from core.platforms.types import Role


@command("card new", role=Role.MEMBER, aliases=("card add",))
async def new_card(
    ctx,
    title: RestOfLine,
    *,
    board: str = "",
    body: RestOfLine = "",
    parent: list[str] = (),
    priority: int = 0,
    sort: Literal["age", "name"] | None = None,
    all_: Annotated[bool, Arg("Every one.", flags=("-a",))] = False,
):
    """Make a card."""


@command("card", role=Role.MEMBER)
async def cards(ctx):
    """Show the cards."""


@command("ask", role=Role.MEMBER, on=Surface.CHAT)
async def ask(ctx, question: Verbatim):
    """Ask."""


@command("ask list", role=Role.MEMBER)
async def list_questions(ctx):
    """List."""


@command("set-up", role=Role.ADMIN, on=Surface.CLI)
async def set_up(ctx):
    """Set up."""


@pytest.fixture
def registry(tmp_path, monkeypatch):
    package, family = types.ModuleType("toy"), types.ModuleType("toy.family")
    package.__path__ = [str(tmp_path)]
    (tmp_path / "family.py").touch()
    vars(family).update(a=new_card, b=cards, c=ask, d=list_questions, e=set_up)
    monkeypatch.setitem(sys.modules, "toy", package)
    monkeypatch.setitem(sys.modules, "toy.family", family)
    return CommandRegistry(["toy"])


@pytest.mark.parametrize(
    "line",
    [
        'card new "Ana\'s note" --priority 2',
        "card new Ana's note --priority=2",
        "Card ADD “Ana's note” —priority 2",
        "card new „Ana's note“ –priority 2",
        "card new ‘Ana's note’ --priority 2",
        "card　new　「Ana's note」　－－ｐｒｉｏｒｉｔｙ＝２",
        "card new Ana's --priority 2 note",
        "card new Ana's note --Priority 2",
        "card --priority 2 new Ana's note",
    ],
)
def test_a_line_typed_on_a_phone_means_what_a_clean_one_does(registry, line):
    assert registry.parse_line(line).arguments == {"title": "Ana's note", "priority": 2}


@pytest.mark.parametrize(
    ("line", "arguments"),
    [
        ('card new Check:\n- the "big" oven', {"title": 'Check:\n- the "big" oven'}),
        ('card new "Big" and "small"', {"title": '"Big" and "small"'}),
        (
            "card new Oven --body check the “old” seal -a",
            {"title": "Oven", "body": "check the “old” seal", "all_": True},
        ),
        ('card --board b new Oven --body {"a": 1}', {"title": "Oven", "body": '{"a": 1}', "board": "b"}),
        ("card new --body seal Big oven", {"title": "Big oven", "body": "seal"}),
        ('card new Big --body "the seal" oven --sort Name.', {"title": "Big oven", "body": "the seal", "sort": "name"}),
    ],
)
def test_free_text_needs_no_quotes_and_stays_as_typed(registry, line, arguments):
    given = registry.parse_line(line).arguments
    assert given == arguments and {type(each) for each in given.values()} <= {str, bool}


def test_flags(registry):
    invocation = registry.parse_argv(shlex.split("card new --parent a --parent b -a --sort NAME --json -- --odd title"))
    assert invocation.arguments == {"title": "--odd title", "parent": ["a", "b"], "all_": True, "sort": "name"}
    assert invocation.as_json


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("card new", "Missing TITLE"),
        ("card nwe x", "Did you mean /card new?"),
        ("crad", "Did you mean /card?"),
        ("card new x --prioriti 2", "Did you mean --priority?"),
        ("card new x --priority high", "high is not a whole number"),
        ("card new x --priority 99999999999999999999", "out of range"),
        ("card new x --sort size", "size is not one of age, name"),
        ("card new Never use --zap", "put the whole text in quotes"),
        ("card new x --body --priority 2", "--body needs a value"),
        ("card --json now", "Unexpected now. Usage"),
        ('card new "open', "never closed"),
        ("set_up", "It is available as talaria set_up"),
        ("ask", "Usage: /ask QUESTION"),
    ],
)
def test_an_invalid_line_is_refused_with_its_cause(registry, line, cause):
    with pytest.raises(UsageError) as raised:
        registry.parse_line(line)
    assert cause in str(raised.value)


def test_a_verbatim_command_gets_the_text_as_typed(registry):
    assert registry.parse_line('ask  is "this\n  --odd?').arguments == {"question": 'is "this\n  --odd?'}
    assert registry.parse_line("ask list three ideas").command is ask
    assert registry.parse_line("ask help me to decide").command is ask
    assert registry.parse_line("ask list").command is list_questions


@pytest.mark.parametrize(("line", "text"), [("card new -h", "--all, -a"), ("card help", "/card new  Make a card.")])
def test_help(registry, line, text):
    with pytest.raises(HelpRequested) as asked:
        registry.parse_line(line)
    assert text in plain_text(asked.value.text)


@given(st.lists(st.text("ab '\"\\字\n=", max_size=8), max_size=5))
def test_quoted_words_come_back_whole(words):
    quoted = ['"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"' for word in words]
    assert split(" ".join(quoted)) == words


@given(
    st.lists(
        st.sampled_from(["card", "new", "ask", "--", "--priority", "--body", "—", *"\"'“”「」=\\ a1\0"]), max_size=12
    )
)
def test_any_line_is_read_or_refused(registry, pieces):
    for line in ("".join(pieces), " ".join(pieces)):
        try:
            assert registry.parse_line(line).command in (new_card, cards, ask)
        except (UsageError, HelpRequested) as error:
            assert error.text


def test_the_start_of_a_name_suggests_that_name():
    assert plain_text(did_you_mean("stat", ["start", "status"])) == " Did you mean status?"
