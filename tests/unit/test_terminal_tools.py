import asyncio
import re
import tracemalloc

import pytest

from core.base.errors import UserError
from core.base.text import plain_text
from core.commands import quick
from core.settings.terminal import QuickCommand
from core.terminals.edits import replace_text
from core.terminals.output import OutputBuffer
from core.terminals.terminals import Terminals
from tests.world.rig import until
from tests.world.tool_rig import ANA, BEN, SECRET, Sleepers, ToolRig


@pytest.fixture
async def rig(tmp_path):
    async with ToolRig(tmp_path) as rig:
        rig.workspace.mkdir(parents=True)
        yield rig


async def test_the_directory_and_variables_outlive_a_restart_but_secrets_are_not_stored(rig):
    agent = await rig.agent()
    await agent.sh(f"mkdir sub; cd sub; export STAGE=test KEY={SECRET}")
    await rig.restart()
    again = await rig.agent(session=agent.execution.session.id)
    assert (await again.risk("terminal", command="ls")).place.directory == f"{rig.workspace}/sub"
    assert await again.sh("echo $STAGE,$KEY") == "test,"


async def test_workdir_holds_for_one_command_and_persistence_can_be_turned_off(rig):
    agent = await rig.agent()
    assert await agent.sh("pwd", workdir="/usr") == "/usr"
    assert await agent.sh("pwd") == str(rig.workspace)
    rig.configure(terminal={"persistent_shell": False})
    agent = await rig.agent()
    await agent.sh("cd /usr; export STAGE=test")
    assert await agent.sh("echo $PWD$STAGE") == str(rig.workspace)


@pytest.mark.needs("landlock")
async def test_people_who_share_a_session_share_neither_its_shell_nor_its_processes(rig):
    project = rig.user_home / "project"
    ben = await rig.agent(BEN, workspace=project)
    await ben.sh("export STAGE=bens")
    name = await ben.start("cat")
    ana = await rig.agent(ANA, session=ben.execution.session.id, workspace=project)
    assert await ana.sh("echo [$STAGE]") == "[]"
    with pytest.raises(UserError, match="no process"):
        await ana.call("process", action="log", session_id=name)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("exec echo replaced", "replaced"),
        ("exec >/dev/null; echo unseen", "[exit 0]"),
        ("echo going; kill -9 $$", "going\n[exit 137]"),
        ("set -x; true", "+++ true"),
        ("PATH=; echo still", "still"),
        (r"printf '\033[31mred\033[0m\0'", "red"),
        ("export BIG=$(printf %0200000d 0)", "[exit 0]"),
        ("read line; echo $?", "1"),
    ],
)
async def test_no_command_breaks_the_next(rig, command, expected):
    agent = await rig.agent()
    await agent.sh("export KEPT=yes")
    assert (await agent.sh(command)).lstrip("+") == expected.lstrip("+")
    assert await agent.sh("/usr/bin/printenv KEPT") == "yes"


async def test_endless_output_takes_no_more_memory(rig):
    agent = await rig.agent()
    tracemalloc.start()
    await agent.sh("yes | head -c 60000000")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10_000_000


def test_truncation_never_leaves_part_of_a_secret():
    for limit in range(20, 120, 7):
        buffer = OutputBuffer(limit)
        buffer.add(f"key {SECRET}\n".encode() * 10)
        assert set(re.sub(r"\[\d+ bytes left out. The whole was not kept]", "", buffer.text()).split()) <= {
            "key",
            SECRET,
        }


async def test_a_background_process_is_listed_polled_and_killed(rig):
    agent, sleep = await rig.agent(), Sleepers()
    name = await agent.start(f"echo up; {sleep}")
    await sleep.wait_for_count(1)
    (process,) = rig.services.get(Terminals).process_registry.list_in([agent.execution.session.id])
    await until(process.shell.output.text)
    assert await agent.call("process", action="list") == f"{name} [running] echo up; {sleep}"
    assert (await agent.risk("process", action="submit", session_id=name, data="rm -r x")).command == "rm -r x"
    assert await agent.call("process", action="kill", session_id=name) == "up\n\n[killed]"
    await sleep.wait_for_count(0)


async def test_read_file_pages_through_a_file_as_windows_saves_it(rig):
    agent = await rig.agent()
    (rig.workspace / "f").write_bytes("\ufeffone\r\ntwo\r\n三".encode())
    assert await agent.call("read_file", path="f", limit=2) == "1|one\n2|two\n[more from offset 3]"
    assert await agent.call("read_file", path="f", offset=3) == "3|三"
    assert await agent.call("read_file", path="f", offset=4) == "[the file ends before line 4]"
    (rig.workspace / "f").write_text("word " * 100_000)
    assert (await agent.call("read_file", path="f")).endswith("[line 1 is cut at 100000 characters]")


@pytest.mark.parametrize(
    ("tool", "arguments", "cause"),
    [
        ("read_file", {"path": "."}, "folder"),
        ("read_file", {"path": "pipe"}, "not a file"),
        ("read_file", {"path": "a\0b"}, "NUL"),
        ("write_file", {"path": "pipe", "content": ""}, "not a file"),
        ("write_file", {"path": "pipe/under", "content": ""}, "Not a directory|File exists"),
        ("search_files", {"pattern": "("}, "parenthes"),
        ("search_files", {"pattern": "a", "path": "absent"}, "no such file"),
        ("search_files", {"pattern": "a", "file_glob": "{a,b}" * 20}, "too many alternatives"),
        ("write_file", {"path": f"{'a' * 300}/b", "content": ""}, "name too long"),
        ("terminal", {"command": "a\0b"}, "NUL"),
    ],
)
async def test_bad_input_is_refused_with_its_cause(rig, tool, arguments, cause):
    agent = await rig.agent()
    await agent.sh("mkfifo pipe")
    with pytest.raises(UserError, match=cause):
        await agent.call(tool, **arguments)


async def test_search_takes_globs_and_skips_what_is_not_the_projects(rig):
    agent = await rig.agent()
    for path in ("a.py", "src/b.py", "src/deep/c.py", "src/d.txt", "node_modules/e.py", ".git/f.py"):
        await agent.call("write_file", path=path, content="x = 12\n")
    assert (await agent.call("search_files", pattern="src/**/*.py", target="files")).split() == [
        "src/b.py",
        "src/deep/c.py",
    ]
    assert (
        await agent.call("search_files", pattern=r"= \d+", file_glob="*.py", limit=1)
        == "a.py:1:x = 12\n[at least 2 more]"
    )
    assert await agent.call("search_files", pattern="12", path="node_modules") == "node_modules/e.py:1:x = 12"
    found = await agent.call("search_files", pattern="12", file_glob="{a,d}.{py,txt}")
    assert found.split("\n") == ["a.py:1:x = 12", "src/d.txt:1:x = 12"]


async def test_search_reads_text_that_is_not_utf_8_and_skips_binary_files(rig):
    rig.environ["LC_ALL"] = "C.UTF-8"
    await rig.restart()
    (rig.workspace / "prices.csv").write_bytes("Müller;Rye\n".encode("cp1252"))
    (rig.workspace / "program").write_bytes(b"\0Rye\n")
    assert await (await rig.agent()).call("search_files", pattern="Rye") == "prices.csv:1:M\ufffdller;Rye"


async def test_a_long_match_is_truncated_whatever_its_script_and_never_through_a_secret(rig):
    (rig.workspace / "f").write_text(f"{'面包' * 190}{SECRET}{'面包' * 100}")
    found = await (await rig.agent()).call("search_files", pattern="面包")
    assert found == f"f:1:{'面包' * 190}[redacted]面包面包面…"


async def test_patch_keeps_the_bytes_that_it_does_not_touch(rig):
    (rig.workspace / "f").write_bytes(b"\xef\xbb\xbfcaf\xe9\r\none  \r\ntwo\r\n")
    await (await rig.agent()).call("patch", path="f", old_string="one\ntwo", new_string="1\n2")
    assert (rig.workspace / "f").read_bytes() == b"\xef\xbb\xbfcaf\xe9\r\n1\r\n2\r\n"


async def test_two_agents_patching_one_file_lose_no_edit(rig):
    (rig.workspace / "f").write_text("a b c")
    agents = {letter: await rig.agent() for letter in "abc"}
    await asyncio.gather(
        *(agent.call("patch", path="f", old_string=old, new_string=old.upper()) for old, agent in agents.items())
    )
    assert (rig.workspace / "f").read_text() == "A B C"


def test_a_replacement_must_be_unambiguous():
    assert replace_text("a a", "a", r"\1", everywhere=True) == (r"\1 \1", 2)
    for old, cause in (("a", "2 times"), ("b", "not in the file"), ("", "empty")):
        with pytest.raises(UserError, match=cause):
            replace_text("a a", old, "c", everywhere=False)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("echo up; echo noise >&2", "up"),
        ("true", "Done, with no output."),
        ("echo half; echo broke >&2; exit 3", "half\nbroke\nFailed with exit code 3."),
        ("cat ~/.talaria/.env | head -n 1; echo [$OPENROUTER_API_KEY]", "OPENROUTER_API_KEY=[redacted]\n[]"),
    ],
)
async def test_a_quick_command_replies_with_its_masked_output(rig, command, expected):
    assert plain_text((await quick.run_quick(rig.services, QuickCommand(command=command))).text) == expected


async def test_a_quick_command_that_hangs_is_stopped(rig, monkeypatch):
    monkeypatch.setattr(quick, "TIMEOUT_SECONDS", 0.3)
    sleep = Sleepers()
    reply = await quick.run_quick(rig.services, QuickCommand(command=f"setsid {sleep} & {sleep}"))
    assert "Stopped after" in plain_text(reply.text)
    await sleep.wait_for_count(0)


async def test_a_quick_command_that_starts_a_daemon_replies_at_once(rig):
    sleep = Sleepers()
    reply = await quick.run_quick(rig.services, QuickCommand(command=f"{sleep} & echo started"))
    assert plain_text(reply.text) == "started"
    await sleep.wait_for_count(1)
