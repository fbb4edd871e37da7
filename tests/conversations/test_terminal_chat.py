"""`talaria chat` as a real process, on a pseudo-terminal and through pipes."""

import contextlib
import re
import signal
import sqlite3

import pytest

from tests.world.console import CTRL_C, CTRL_D, DOWN, ENTER, TAB, UP, piped, terminal
from tests.world.model import Gate, call, calls, fail, say
from tests.world.rig import until

pytestmark = pytest.mark.platforms("telegram")

LEFTOVER_ROWS = """
    SELECT 'run' FROM runs WHERE state != 'ended'
    UNION ALL SELECT 'outbox' FROM outbox WHERE platform = 'console'
    UNION ALL SELECT 'inbox' FROM inbox WHERE platform = 'console'
    UNION ALL SELECT key FROM conversations WHERE key LIKE 'console|%'
"""


def stored(world, query):
    with contextlib.closing(sqlite3.connect(world.home / "talaria.db")) as db:
        return [value for (value,) in db.execute(query)]


def folder_to_remove(world):
    """Return a new folder, and a tool call that removes it and so needs approval."""
    (folder := world.folder / "project" / "build").mkdir(parents=True)
    return folder, call("terminal", command=f"rm -r {folder}", access=[f"write:{folder.parent}"])


async def test_a_pipe_gets_the_answer_as_written_and_can_continue_the_session(world):
    world.configure(platform_toolsets={"cli": ["terminal", "clarify"]})
    folder, remove = folder_to_remove(world)
    world.model.will(calls(say("Looking."), call("terminal", command="pwd")), remove, say("**Kept**\x1b[2J\n- it"))

    first = await piped(world, "chat", "-q", "clear up")

    assert (first.code, first.out) == (0, "**Kept**[2J\n- it\n")
    assert first.err.startswith("Looking.\n› terminal pwd\n")
    assert first.err.count("✗ terminal rm") == 1
    assert "nobody is here to approve" in first.err and "Kept" not in first.err
    assert world.model.requests[1].last.startswith(str(world.folder / "project"))
    assert "terminal" in world.model.requests[0].tools
    assert {"clarify", "read_file"}.isdisjoint(world.model.requests[0].tools)
    assert folder.exists()

    world.model.will(remove, say("Gone."))
    flags = ("--continue", "--yolo", "-m", "other", "-t", "terminal,file", "-s", "writing-plans")
    second = await piped(world, "-Q", *flags, stdin="\ufefftry again\n".encode())

    assert (second.code, second.out, second.err) == (0, "Gone.\n", "")
    request = world.model.requests[3]
    assert request.model == "other" and "read_file" in request.tools and request.last.endswith("\ntry again")
    assert "clear up" in request.text and len(request.system) > len(world.model.requests[0].system) + 500
    assert not folder.exists()
    assert stored(world, LEFTOVER_ROWS) == []


@pytest.mark.parametrize("place", ["", "home"], ids=["above the home", "in the home"])
@pytest.mark.needs("landlock")
async def test_the_current_directory_does_not_open_the_talaria_home(world, place):
    world.model.will(call("terminal", command=f"pwd; cat {world.home}/config.yaml"), say("Done."))
    assert (await piped(world, "-z", "look", "--yolo", cwd=world.folder / place)).code == 0
    seen = world.model.requests[-1].last
    assert seen.splitlines()[0] == str(
        next(world.home.glob("workspaces/people/console+operator.*")) if place else world.folder
    )
    assert "Permission denied" in seen and "base_url" not in seen


async def test_a_failed_turn_exits_1_with_its_cause(world):
    world.model.will(fail(401, "bad key"))
    printed = await piped(world, "-z", "hi")
    assert (printed.code, printed.out) == (1, "")
    assert "bad key" in printed.err


async def test_a_command_gives_its_reply_and_whether_it_worked(world):
    lines = {"good": "echo fine", "bad": "echo broken; false"}
    world.configure(quick_commands={name: {"type": "exec", "command": line} for name, line in lines.items()})
    good, bad, unknown = [await piped(world, "-z", line) for line in ("/good", "/bad", "/nothing")]
    assert (good.code, good.out) == (0, "fine\n")
    assert bad.code == 1 and "broken" in bad.err
    assert unknown.code == 1 and "There is no command" in unknown.err


@pytest.mark.parametrize(
    ("words", "code", "cause"),
    [
        (["-q", " "], 2, "There is no question"),
        (["-q", "hi", "-t", "termnal"], 2, "Did you mean terminal?"),
        (["-q", "hi", "-s", "nothing"], 1, "no skill named nothing"),
        (["-q", "hi", "--provider", "nobody"], 1, "nobody"),
    ],
)
async def test_a_wrong_flag_is_refused_before_anything_is_asked(world, words, code, cause):
    printed = await world.cli("chat", *words)
    assert printed.code == code and cause in printed.err
    assert world.model.requests == []


async def test_an_answer_streams_and_ctrl_c_stops_the_next(world):
    world.configure(display={"bell_on_complete": True, "show_cost": True})
    gate, paragraphs = Gate(), [f"Paragraph {number}.\n\n" for number in range(30)]
    world.model.will(say(*paragraphs, "Half **way", gate, "** there.\x1b]0;title\x07"), say("On and on", Gate()))
    async with terminal(world) as screen:
        await screen.asks("tell me", "Paragraph 0.", "Half way")
        gate.open()
        await screen.sees("Half way there.␛]0;title␇", "price unknown")
        assert [screen.text.count(each.strip()) for each in paragraphs] == [1] * 30
        assert b"\x1b]" not in screen.raw
        await until(lambda: b"\x07" in screen.raw)

        await screen.asks(UP, "On and on", "Ctrl-C stops")
        assert world.model.requests[1].last.endswith("tell me")
        screen.types(CTRL_C)
        await screen.sees("Stopped.")
        screen.types(CTRL_D)
        assert await screen.exit_code() == 0
        await screen.sees("talaria chat --resume")


async def test_dialogs_and_commands(world):
    models = [{"provider": "custom", "model": name} for name in ("adviser", "scripted")]
    world.configure(
        quick_commands={"uptime": {"type": "exec", "command": "echo all $((1 + 1)) are up"}},
        moa={"presets": {"duo": {"reference_models": models[:1], "aggregator": models[1]}}, "default_preset": "duo"},
    )
    folder, remove = folder_to_remove(world)
    async with terminal(world, rows=30) as screen:
        screen.types("/upt")
        await screen.sees("uptime")
        screen.types(TAB)
        await screen.asks("", "all 2 are up")
        await screen.asks("/platform", "connects to no platform")
        await screen.asks("/sethome", "cannot be the home channel")
        await screen.asks("/kanban create tidy up", "Created t_")
        await screen.asks("/kanban subscribe " + screen.text.partition("Created ")[2].split()[0], "cannot follow")
        assert world.model.requests == []

        world.model.will(remove, call("clarify", question="Which?", choices=["Red", "Blue"]), say("Finished."))
        await screen.asks("clear up", "asks an admin", "1. Once", "4. Deny")
        await screen.asks(ENTER + "/status", "Session:")  # Enter alone chooses nothing
        assert folder.exists()
        await screen.asks(DOWN, "Approved once", "2. Blue")
        assert not folder.exists()
        await screen.asks("2", "Finished.")
        assert world.model.requests[-1].last == "The user answered: Blue"

        world.model.will(say("All of the advice."), say("The upshot."))
        await screen.asks("/moa which?", "All of the advice.", "The upshot.")
        await screen.asks("/model", "2. moa:duo")
        await screen.asks("2", "now uses moa:duo")


async def test_two_terminals_and_a_gateway_share_a_home_and_a_killed_one_blocks_nothing(world):
    await world.start()
    ana, gate = world.admin("ana"), Gate()
    world.model.will(say("For the first", Gate()), when="first question")
    world.model.will(say("For the second", gate, " only."), when="second question")
    async with terminal(world) as first, terminal(world) as second:
        await first.asks("/title doomed", "called doomed")
        await first.asks("first question", "For the first")
        await second.asks("second question", "For the second")
        await ana.says("hello")
        await ana.sees("OK.")
        await second.asks("/title kept", "called kept")
        gate.open()
        await second.sees("For the second only.")
        await second.asks("/resume doomed", "A turn is running")
        assert "second" not in first.text and "first" not in second.text and "OK." not in first.text + second.text
        assert len(world.model.requests) == 3

        first.process.kill()
        await first.exit_code()
        await second.asks("/resume doomed", "Resumed doomed")
        world.model.will(say("Carrying on", Gate()))
        await second.asks("go on", "Carrying on")
        assert "first question" in world.model.requests[-1].text
        second.process.send_signal(signal.SIGHUP)
        await second.exit_code()
    assert stored(world, LEFTOVER_ROWS) == []

    world.configure(display={"compact": True})
    async with terminal(world, "--resume", "kept") as again:
        await again.sees("❯ second question\nFor the second only.\nResumed kept.")
        assert "/help" not in again.text
    await world.restart()
    assert stored(world, LEFTOVER_ROWS) == []


async def test_one_question_on_a_terminal_can_be_approved(world):
    folder, remove = folder_to_remove(world)
    world.model.will(remove, say("Gone."))
    async with terminal(world, "chat", "-q", "clear up") as screen:
        await screen.sees("1. Once")
        await screen.asks("once", "Gone.")
        assert await screen.exit_code() == 0
    assert not folder.exists()


async def test_one_question_waits_for_its_subagents(world):
    world.model.will(call("delegate_task", goal="count the flour"), say("Nine sacks."), say("The helper found nine."))
    printed = await piped(world, "-t", "delegation", "-z", "take stock")
    assert (printed.code, printed.out) == (0, "The helper found nine.\n")
    assert "Nine sacks." in world.model.requests[-1].last


async def test_a_minimal_resume_repeats_nothing_and_no_color_leaves_colours_out(world):
    colour = re.compile(rb"\x1b\[(\d+;)*(3[0-8]|4[0-8]|9[0-7])(;\d+)*m")
    world.model.always(lambda _: say("# Rye\n\nUse `flour`."))
    async with terminal(world) as screen:
        await screen.asks("which bread?", "Use flour.")
        screen.types(CTRL_D)
        await screen.exit_code()
    assert colour.search(screen.raw)

    world.configure(display={"resume_display": "minimal"})
    world.environ["NO_COLOR"] = "1"
    async with terminal(world, "-c") as screen:
        await screen.sees("Messages so far: 2.")
        assert "Use flour." not in screen.text
        await screen.asks("again", "Use flour.")
    assert not colour.search(screen.raw)
