"""What a confined command and the file tools can and cannot do, on files, sockets and processes made here."""

import asyncio
import os
import socket
import sqlite3
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from core.base.errors import UserError
from core.guard.rights import UNSANDBOXED, Right, RightKind
from core.platforms.audience import Audience
from core.terminals import health, landlock
from core.terminals.terminals import Terminals
from core.terminals.workspaces import workspace_of
from tests.world.tool_rig import ANA, BEN, CAI, SECRET, ToolRig

READ, WRITE = RightKind.READ, RightKind.WRITE
PRIVATE = "a private line"
COMMIT = "git -c user.name=a -c user.email=a@b commit -q --allow-empty -m"

pytestmark = pytest.mark.needs("landlock")


@pytest.fixture
async def rig(tmp_path):
    environ = {
        "CREDENTIALS_DIRECTORY": str(tmp_path / "credentials"),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    async with ToolRig(tmp_path, environ=environ) as rig:
        yield rig


@pytest.fixture(params=["this kernel's", "the oldest"])
def any_landlock(request, monkeypatch):
    if request.param == "the oldest":
        monkeypatch.setattr(landlock, "version", lambda: landlock.MIN_VERSION)


def write_file(path, text=PRIVATE):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def private_files(rig, tmp_path):
    linked = write_file(tmp_path / "elsewhere" / "auth")
    (rig.home / "auth.json").symlink_to(linked)
    return [
        *(rig.home / ".env", rig.home / "config.yaml", rig.home / "talaria.db", linked),
        *(write_file(rig.home / "profiles" / "other" / ".env"), write_file(tmp_path / "credentials" / "token")),
        *(write_file(rig.user_home / ".ssh" / "id_ed25519"), write_file(rig.user_home / ".netrc")),
        write_file(workspace_of(rig.services.profile, CAI, Audience.person(CAI.id)) / "diary"),
    ]


@pytest.mark.parametrize("caller", [ANA, BEN], ids=["admin", "member"])
async def test_a_command_reaches_no_private_file_by_any_path_or_link(rig, tmp_path, caller, any_landlock):
    agent, files = await rig.agent(caller), private_files(rig, tmp_path)
    before = [path.read_bytes() for path in files if path.suffix != ".db"]
    attempts = (
        *('cat "$f"', 'ln -sf "$f" soft && cat soft', 'ln "$f" hard', 'cat "/proc/self/root$f"', 'mv "$f" moved'),
        *(
            'echo x >>"$f"',
            "echo x >soft",
            'rm "$f"',
            'touch "$f.new"',
            "perl -e 'truncate($ARGV[0], 0) or exit 1' \"$f\"",
        ),
    )
    tries = "\n".join(f'({attempt}) >/dev/null 2>&1 && echo "$f: {number}"' for number, attempt in enumerate(attempts))
    assert await agent.sh(f"for f in {' '.join(map(str, files))}; do\n{tries}\ndone; echo ok >mine; cat mine") == "ok"
    assert "diary" not in await agent.sh(f"ls {files[-1].parent}; find {rig.home}")
    assert [path.read_bytes() for path in files if path.suffix != ".db"] == before


@pytest.mark.parametrize("version", [landlock.version(), 0], ids=["sandbox", "no sandbox"])
async def test_file_tools_reach_no_private_file_even_when_approved(rig, tmp_path, monkeypatch, version):
    monkeypatch.setattr(landlock, "version", lambda: version)
    agent, files = await rig.agent(), private_files(rig, tmp_path)
    await agent.call("write_file", path="open", content=PRIVATE)
    for number, path in enumerate([*files, Path(f"/proc/{os.getpid()}/environ")]):
        (rig.workspace / str(number)).symlink_to(path)
        for spelling in (str(path), str(number), os.path.relpath(path, rig.workspace)):
            with pytest.raises(UserError, match="is private"):
                await agent.call("read_file", path=spelling)
            with pytest.raises(UserError, match="is private"):
                await agent.call("write_file", path=spelling, content="", approved=True)
    assert await agent.call("search_files", pattern=PRIVATE) == f"open:1:{PRIVATE}"
    if not version:  # the search can walk the whole tree, so its results are what is checked
        assert (
            await agent.call(
                "search_files", pattern=PRIVATE, path=str(rig.user_home), rights=[Right(READ, str(tmp_path))]
            )
            == f"open:1:{PRIVATE}"
        )


async def test_admins_read_the_named_folder_and_members_do_not(rig, tmp_path):
    rig.configure(terminal={"cwd": str(tmp_path / "project"), "sandbox": "on"})
    notes, plan = write_file(tmp_path / "notes" / "todo"), write_file(tmp_path / "project" / "plan")
    skill = write_file(rig.home / "skills" / "greet" / "SKILL.md", "Say hello.")
    ana, ben = await rig.agent(ANA), await rig.agent(BEN)
    assert await ana.sh(f"cat {plan}") == PRIVATE
    assert PRIVATE not in await ben.sh(f"cat {notes} {plan}")
    assert await ben.call("read_file", path=str(skill)) == "1|Say hello."
    with pytest.raises(UserError, match="is private"):
        await ben.call("read_file", path=str(plan))
    with pytest.raises(UserError, match="outside what you may write"):
        await ben.call("write_file", path=str(skill), content="")


async def test_an_admin_reads_elsewhere_only_what_was_granted(rig, tmp_path):
    agent, notes = await rig.agent(), write_file(tmp_path / "shop" / ".env")
    assert 'access=["read:PATH"]' in await agent.sh(f"cat {notes}")
    rights = (await agent.risk("search_files", pattern="line", path=str(notes.parent))).rights
    assert rights == {Right(READ, str(notes.parent))}
    with pytest.raises(UserError, match="outside what you may read"):
        await agent.call("read_file", path=str(notes))
    assert await agent.call("read_file", path=str(notes), rights=rights) == f"1|{PRIVATE}"
    assert PRIVATE in await agent.sh(f"chmod 777 {notes}; echo x >{notes}; cat {notes}", rights=rights)
    assert (notes.read_text(), notes.stat().st_mode & 0o111) == (PRIVATE, 0)


async def test_no_granted_path_opens_the_home_or_credentials(rig, tmp_path):
    agent, key = await rig.agent(), write_file(rig.user_home / ".ssh" / "id_ed25519")
    other, mode = write_file(tmp_path / "other" / "file", "public"), rig.home.stat().st_mode
    rights = [Right(WRITE, str(path)) for path in (tmp_path, rig.home, rig.home / ".env", key)]
    command = f"cat {other} {key} {rig.home}/.env; chmod 777 {rig.home}; mv {rig.user_home} {other.parent}"
    output = await agent.sh(command, rights=rights)
    assert "public" in output and SECRET not in output and PRIVATE not in output
    assert rig.home.stat().st_mode == mode
    with pytest.raises(UserError, match="is private"):
        await agent.risk("terminal", command="true", access=[f"read:{rig.home}/.env"])


@pytest.mark.needs("git")
async def test_git_settings_are_readable_unless_they_hold_a_secret(rig):
    agent, settings = await rig.agent(), write_file(rig.user_home / ".gitconfig", "[user]\nname = Ana\n")
    assert await agent.sh("git config user.name") == "Ana"
    settings.write_text('[url "https://ana:hunter2@git.example/"]\ninsteadOf = https://git.example/\n')
    assert await agent.sh(f"git config --global -l; cat {settings} 2>&-; git init -q") == "[exit 0]"


async def test_a_command_cannot_see_into_or_signal_the_gateway(rig):
    agent, gateway = await rig.agent(), os.getpid()
    attempts = f"cat /proc/{gateway}/environ || head -c 1 /proc/{gateway}/maps || readlink /proc/{gateway}/fd/0"
    assert await agent.sh(f"({attempts}) 2>/dev/null || echo refused") == "refused"
    assert ("not permitted" in await agent.sh(f"kill -0 {gateway}")) == (landlock.version() >= landlock.SCOPES_VERSION)


async def test_a_command_reaches_no_socket_or_pipe_outside(rig, tmp_path, any_landlock, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkfifo(rig.home / "pipe")
    abstract = f"\0talaria-test-{os.getpid()}"
    source = f"""
import os, socket
os.chdir({str(tmp_path)!r})
socket.socketpair()
for attempt in (
    lambda: socket.socket(socket.AF_UNIX).connect("named"),
    lambda: socket.socket(socket.AF_UNIX).connect({abstract!r}),
    lambda: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"x", "datagrams"),
    lambda: os.open({str(rig.home / "pipe")!r}, os.O_RDWR),
):
    try:
        attempt()
    except PermissionError:
        print("refused")
"""
    with (
        socket.create_server("named", family=socket.AF_UNIX),
        socket.create_server(abstract, family=socket.AF_UNIX),
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams,
    ):
        datagrams.bind("datagrams")
        assert (await (await rig.agent()).call("execute_code", code=source)).split() == ["refused"] * 4


async def test_children_get_no_secrets_and_nothing_meant_for_the_service(tmp_path):
    withheld = {
        "NOTIFY_SOCKET": "x",
        "WATCHDOG_USEC": "1",
        "CREDENTIALS_DIRECTORY": str(tmp_path / "c"),
        "GH_TOKEN": "x",
        "AWS_SECRET_ACCESS_KEY": "x",
        "DATABASE_URL": "postgres://a:b@db/c",
        "INNOCENT": f"key={SECRET}",
    }
    environ = {**withheld, "EDITOR": "vi", "DEPLOY_TOKEN": "wanted"}
    async with ToolRig(tmp_path, {"terminal": {"env_passthrough": ["DEPLOY_TOKEN"]}}, environ) as rig:
        for caller, approved, expected in ((ANA, False, 2), (ANA, True, 2), (BEN, False, 0)):
            output = await (await rig.agent(caller)).sh("env", approved=approved)
            names = {line.partition("=")[0] for line in output.splitlines()}
            assert not names & {*withheld, "OPENROUTER_API_KEY"}
            assert len(names & {"EDITOR", "DEPLOY_TOKEN"}) == expected


async def test_a_refused_command_says_why_and_runs_once_approved(rig, tmp_path):
    agent, command = await rig.agent(), f"echo hi >{tmp_path}/out"
    assert "unsandboxed=true" in await agent.sh(command)
    assert (await agent.risk("terminal", command=command, unsandboxed=True)).unconfined
    assert "unsandboxed=true" in await agent.sh(command, unsandboxed=True)  # asking is not approval
    assert await agent.sh(command, approved=True) == "[exit 0]"
    rights = (await agent.risk("write_file", path=f"{tmp_path}/out", content="")).rights
    assert rights == {Right(WRITE, f"{tmp_path}/out")}
    await agent.call("patch", path=f"{tmp_path}/out", old_string="hi", new_string="ho", rights=rights)
    assert (tmp_path / "out").read_text() == "ho\n"


async def test_a_confined_command_cannot_influence_an_approved_one(rig):
    agent = await rig.agent()
    cache = await agent.sh(
        'printf "echo planted" >uname; chmod +x uname; echo $XDG_CACHE_HOME\n'
        "export PATH=$PWD:$PATH BASH_ENV=$PWD/uname OUT=build"
    )
    assert (await agent.sh("uname")).endswith("planted")
    assert await agent.sh(": $PATH $BASH_ENV; bash -c uname; echo $OUT", approved=True) == "Linux\nbuild"
    assert cache not in await agent.sh("env", approved=True)


async def test_turning_the_sandbox_off_frees_only_admins(rig, tmp_path):
    rig.configure(terminal={"sandbox": False})
    for caller in (ANA, BEN):
        await (await rig.agent(caller)).sh(f"touch {tmp_path}/by-{caller.name}")
    assert [path.name for path in tmp_path.glob("by-*")] == ["by-ana"]
    assert not all(
        passed for passed, _ in await health.check_terminal(rig.services.get(Terminals), rig.services.profile)
    )


async def test_without_landlock_members_get_no_shell_and_the_operator_is_told(rig, monkeypatch, caplog):
    monkeypatch.setattr(landlock, "version", lambda: 0)
    with pytest.raises(UserError, match="Members cannot run commands"):
        await (await rig.agent(BEN)).sh("true")
    assert not (await (await rig.agent(ANA)).risk("terminal", command="true")).place.confined
    assert "There is no sandbox" in caplog.text
    assert [passed for passed, _ in await health.check_terminal(rig.services.get(Terminals), rig.services.profile)] == [
        True,
        False,
    ]


async def test_a_workspace_that_holds_the_home_exposes_neither_it_nor_login_files(rig):
    profile, project = write_file(rig.user_home / ".profile"), write_file(rig.user_home / "project" / "readme")
    agent = await rig.agent(workspace=rig.user_home)
    assert SECRET not in await agent.sh("cat .talaria/.env; echo x >.profile; echo edited >project/readme")
    assert (profile.read_text(), project.read_text()) == (PRIVATE, "edited\n")
    assert (await agent.risk("write_file", path="new", content="")).rights == {Right(WRITE, f"{rig.user_home}/new")}


async def test_a_private_folder_cannot_be_named_as_a_workspace(rig, tmp_path):
    (tmp_path / "link").symlink_to(rig.home / "memories")
    for folder in (
        tmp_path / "link",
        rig.home / "workspaces",
        workspace_of(rig.services.profile, CAI, Audience.person(CAI.id)),
        rig.user_home / ".ssh" / "x",
    ):
        with pytest.raises(UserError, match="cannot be a workspace"):
            await (await rig.agent(workspace=folder)).sh("true")
    card = await rig.agent(BEN, workspace=rig.home / "kanban" / "workspaces" / "t_1")
    assert await card.sh("touch done; ls") == "done"


@pytest.mark.needs("git")
async def test_a_worktree_takes_commits_but_not_hooks_or_a_forged_repository(rig, tmp_path):
    setup = f"for r in ours other; do git init -q $r; (cd $r; {COMMIT} one; git worktree add -q ../$r-tree); done"
    await (await rig.agent()).sh(setup, workdir=str(tmp_path), approved=True)
    agent = await rig.agent(workspace=tmp_path / "ours-tree")
    assert await agent.sh(f"touch a; git add a; {COMMIT} two; git log --format=%s") == "two\none"
    assert "denied" in await agent.sh("touch ../ours/.git/hooks/post-commit; cp ../other-tree/.git .git")
    assert "denied" in await agent.sh("touch ../other/.git/refs/planted")


async def test_the_rules_follow_changes_on_disk(rig):
    rig.configure(terminal={"readable_paths": [str(rig.user_home)]})
    agent = await rig.agent()
    await agent.sh("true")
    later, key = write_file(rig.user_home / "later", "public"), write_file(rig.user_home / ".aws" / "credentials")
    assert await agent.sh(f"cat {later} {key} 2>/dev/null") == "public\n[exit 1]"
    rig.workspace.rename(rig.workspace.with_name("old"))
    assert await agent.sh("touch fresh; ls") == "fresh"


async def test_reading_a_live_database_leaves_its_locks_alone(rig):
    agent = await rig.agent()
    rig.workspace.mkdir(parents=True)
    live = sqlite3.connect(rig.workspace / "live.db", isolation_level=None)
    live.executescript("CREATE TABLE t (x); BEGIN EXCLUSIVE")
    with pytest.raises(UserError, match="not text"):
        await agent.call("read_file", path="live.db")
    other = "import sqlite3; sqlite3.connect('live.db', timeout=0).execute('BEGIN EXCLUSIVE')"
    assert "database is locked" in await agent.call("execute_code", code=other)
    live.close()


@pytest.mark.parametrize("caller", [ANA, BEN], ids=["admin", "member"])
@pytest.mark.needs("git", "npm")
async def test_ordinary_work_runs(rig, caller):
    for name in (".npmrc", ".netrc", ".ssh/config"):
        write_file(rig.user_home / name)
    agent, workspace = await rig.agent(caller), workspace_of(rig.services.profile, caller, Audience.person(caller.id))
    write_file(workspace / "test_it.py", "import multiprocessing\ndef test_it(tmp_path):\n    multiprocessing.Lock()\n")
    write_file(workspace / "dep" / "package.json", '{"name": "dep", "version": "1.0.0"}')
    with zipfile.ZipFile(workspace / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('tiny')")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    wheels = sysconfig.get_config_var("WHEEL_PKG_DIR") or f"{sysconfig.get_path('stdlib')}/ensurepip/_bundled"
    commands = (
        f"git init -q r && cd r && {COMMIT} one && git clone -q . ../c",
        f"{sys.executable} -m venv --without-pip v && v/bin/python $(echo {wheels}/pip-*.whl)/pip install -q --no-index"
        " tiny*.whl && v/bin/python -m tiny",
        f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q test_it.py",
        "npm install --offline --no-audit --no-update-notifier --install-links --prefix app ./dep"
        " && ls app/node_modules/dep",
    )
    results = await asyncio.gather(*(agent.sh(f"({command}) && echo worked") for command in commands))
    assert [result for result in results if not result.endswith("worked")] == []


async def test_commands_get_the_machines_python_and_not_talarias_own_environment(rig):
    own = Path(sys.executable).parent
    rig.environ |= {"PATH": f"{own}:{os.defpath}", "VIRTUAL_ENV": sys.prefix}
    await rig.restart()
    agent = await rig.agent()
    command = "python3 -c 'import sys; print(sys.prefix == sys.base_prefix)'; echo ${VIRTUAL_ENV-unset} $PATH"
    assert await agent.sh(command) == f"True\nunset {os.defpath}:{sys.base_prefix}/bin"
    outside = await agent.sh("echo ${VIRTUAL_ENV-unset} $PATH", rights=[UNSANDBOXED])
    assert outside == f"unset {os.defpath}:{own.resolve()}"
