"""The tests that every terminal backend must pass. A subclass supplies the `rig` fixture."""

import asyncio
import json
import random
import sys

import pytest

from core.base.errors import UserError
from core.terminals import stored_files
from core.terminals.shell_process import MAX_OUTPUT_BYTES, ShellProcess
from core.terminals.terminals import Terminals
from core.tools.terminal import open_terminal
from tests.world.rig import until
from tests.world.tool_rig import SECRET, Sleepers

GATEWAY = """
import asyncio, json, pathlib, sys
from tests.world.tool_rig import ToolRig

async def main(folder, config, environ, command):
    agent = await ToolRig(pathlib.Path(folder), json.loads(config), json.loads(environ)).agent()
    await agent.sh(command)

asyncio.run(main(*sys.argv[1:]))
"""


class TerminalContract:
    async def test_a_command_gives_its_output_in_order_and_its_exit_code(self, rig):
        agent = await rig.agent()
        assert (
            await agent.sh("echo one; echo två >&2; printf 'it'\\''s\\n\\377'; exit 3")
            == "one\ntvå\nit's\n\ufffd\n[exit 3]"
        )
        assert await agent.sh("cat <<'END'\n$HOME \\n `x`\nEND\ncat") == "$HOME \\n `x`"
        assert "syntax error" in (await agent.sh("if then")).lower()
        assert SECRET not in await agent.sh("env")

    async def test_each_session_keeps_its_own_directory_and_variables(self, rig):
        one, other = await rig.agent(), await rig.agent()
        await one.sh("mkdir 'a b'; cd 'a b'; export NOTE='x\n\"$y'\\''' GONE=1; exit 1")
        await one.sh("trap 'echo bye' EXIT; set -eu; unset GONE")
        again = await rig.agent(session=one.execution.session.id)
        assert await again.sh('echo "${PWD##*/}|$NOTE|${GONE-unset}"') == "a b|x\n\"$y'|unset"
        assert await other.sh('ls; echo "[$NOTE]"') == "a b\n[]"
        await other.sh("rmdir 'a b'")
        assert (await again.sh("touch misplaced")).startswith("Not run:")
        assert await again.sh("ls; echo back") == "back"

    async def test_a_timeout_ends_the_whole_tree_and_keeps_the_output(self, rig, monkeypatch):
        rig.configure(terminal={"timeout": 0.01})
        agent, sleep, wait = await rig.agent(), Sleepers(), ShellProcess.wait

        async def wait_once_started(process, seconds):
            await until(lambda: process.output.text() and sleep.count() == 4)
            await wait(process, seconds)

        monkeypatch.setattr(ShellProcess, "wait", wait_once_started)
        result = await agent.sh(
            f"echo begun; trap '' TERM; {sleep} & (setsid {sleep} &); env -i setsid {sleep} & {sleep}"
        )
        assert result.startswith("begun\n[stopped after")
        await sleep.wait_for_count(0)

    async def test_cancelling_ends_the_whole_tree(self, rig):
        agent, sleep = await rig.agent(), Sleepers()
        running = asyncio.create_task(agent.sh(f"(setsid {sleep} &); env -i setsid {sleep} & {sleep} | {sleep}"))
        await sleep.wait_for_count(4)
        running.cancel()
        await asyncio.wait([running])
        await sleep.wait_for_count(0)

    async def test_stop_ends_what_a_session_and_its_children_left_running_and_no_more(self, rig):
        parent, stranger, ours, theirs = await rig.agent(), await rig.agent(), Sleepers(), Sleepers()
        child = await rig.agent(parent=parent.execution.session.id)
        assert await parent.sh(f"setsid {ours} & echo left") == "left"
        await child.start(str(ours))
        await stranger.start(str(theirs))
        await ours.wait_for_count(2)
        await theirs.wait_for_count(1)
        await rig.services.get(Terminals).stop(parent.execution.session.id)
        await ours.wait_for_count(0)
        assert theirs.count() == 1
        await rig.services.get(Terminals).close()
        await theirs.wait_for_count(0)

    async def test_long_output_keeps_its_two_ends(self, rig):
        result = await (await rig.agent()).sh("echo first; yes line | head -c 3000000; echo last")
        assert result.startswith("first\nline\n")
        assert result.endswith("line\nlast")
        assert "bytes left out. The whole" in result
        assert len(result) < MAX_OUTPUT_BYTES + 100

    async def test_a_background_process_takes_input_and_is_waited_for(self, rig):
        agent = await rig.agent()
        name = await agent.start('read word; echo "got $word"; cat; exit 4')
        assert [each.id for each in rig.services.get(Terminals).processes(agent.execution.session.id)] == [name]
        await agent.call("process", action="submit", session_id=name, data="héllo")
        await agent.call("process", action="close", session_id=name)
        assert await agent.call("process", action="wait", session_id=name) == "got héllo\n\n[exit 4]"
        assert rig.services.get(Terminals).processes(agent.execution.session.id) == []

    async def test_the_file_tools_and_the_shell_see_the_same_files(self, rig):
        agent, name = await rig.agent(), "src/-it's $(odd): é.sh"
        await agent.call("write_file", path=name, content="echo one\necho two\n")
        await agent.sh("cd src; chmod +x ./*; ln -s ./-it* link")
        await agent.call("patch", path="link", old_string="two", new_string="2")
        assert await agent.sh("test -L link && ./-it*") == "one\n2"
        assert await agent.call("read_file", path=f"../{name}", offset=2) == "2|echo 2"
        assert await agent.call("search_files", pattern="*.sh", target="files") == name[4:]
        assert await agent.call("search_files", pattern="echo [0-9]+") == f"{name[4:]}:2:echo 2"
        with pytest.raises(UserError, match="no such file"):
            await agent.call("read_file", path="absent/too")

    async def test_bytes_travel_both_ways_unchanged(self, rig, tmp_path):
        files = (await open_terminal((await rig.agent()).execution)).files
        data = random.Random(1).randbytes(2_500_000)
        assert await files.write("in/blob", data) == f"{files.directory}/in/blob"
        await files.fetch("in/blob", tmp_path / "copy")
        assert (tmp_path / "copy").read_bytes() == data
        with pytest.raises(UserError, match="larger than the limit"):
            await files.fetch("in/blob", tmp_path / "copy", limit=1000)
        assert not (tmp_path / "copy").exists()


class GatewayCrashContract:
    async def test_a_stored_file_can_be_read_by_the_shell_and_the_file_tools(self, rig):
        execution = (agent := await rig.agent()).execution
        files = (await open_terminal(execution)).files
        stored = stored_files.received_folder(execution.profile, execution.audience, execution.session.id) / "a.txt"
        path = await stored_files.save(execution.profile, files, stored, b"rye")
        assert not path.startswith(files.directory)
        assert await agent.sh(f"cat {path}") == "rye"
        assert await agent.call("read_file", path=path) == "1|rye"
        if stored_files.is_copied(execution.profile):
            await stored_files.delete_copy(execution.profile, files, stored.parent)
            with pytest.raises(UserError, match="no such file"):
                await agent.call("read_file", path=path)

    async def test_nothing_outlives_a_gateway_that_is_killed(self, rig):
        sleep = Sleepers()
        command = f"(setsid {sleep} &); env -i {sleep} & {sleep}"
        arguments = (rig.user_home.parent, json.dumps(rig.config), json.dumps(rig.environ), command)
        gateway = await asyncio.create_subprocess_exec(sys.executable, "-c", GATEWAY, *arguments)
        try:
            await sleep.wait_for_count(3)
        finally:
            gateway.kill()
            await gateway.wait()
        await sleep.wait_for_count(0)
