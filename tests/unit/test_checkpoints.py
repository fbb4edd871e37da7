import asyncio
import random
import shutil
import subprocess
import threading
import time
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from dulwich.objects import Blob

from core.base.errors import UserError
from core.base.text import plain_text
from core.builtin.commands import checkpoints, rollback
from core.commands.command import CommandContext
from core.storage import file_locks
from core.terminals import snapshot_repository
from core.terminals.checkpoints import Checkpoints
from core.terminals.snapshots import SnapshotStore, store_of
from tests.world.rig import until
from tests.world.tool_rig import ANA, BEN, SECRET, ToolRig


@pytest.fixture
async def rig(tmp_path):
    async with ToolRig(tmp_path, {}) as rig:
        rig.workspace.mkdir(parents=True)
        yield rig


async def run_command(rig, command, *arguments, caller=ANA, **flags):
    return await command.function(CommandContext(rig.services, caller), *arguments, **flags)


async def run_turn(rig, *commands):
    agent = await rig.agent()
    for command in commands:
        await agent.sh(command)


def contents(folder):
    return {
        str(path.relative_to(folder)): path.readlink()
        if path.is_symlink()
        else (path.read_bytes(), path.stat().st_mode & 0o100)
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


@pytest.mark.needs("git")
async def test_a_rollback_restores_everything_and_can_be_undone(rig):
    setup = r"""git init -q . && git init -q clone && echo '*.log' >.gitignore && echo '* text eol=lf' >.gitattributes
    echo kept >a.log; echo nested >clone/file; printf 'x\r\n' >'é *
    .txt'; ln -s a.log link; echo run >tool; chmod +x tool; mkdir folder; echo deep >folder/file"""
    subprocess.run(setup, shell=True, cwd=rig.workspace, check=True)  # noqa: ASYNC221
    before = contents(rig.workspace)
    await run_turn(
        rig, "rm -r a.log clone/file é* link folder; chmod -x tool", "echo new >folder; mkdir link; echo new >link/new"
    )
    after = contents(rig.workspace)
    assert len((await run_command(rig, rollback.rollback)).data) == 1
    assert "-nested" in (await run_command(rig, rollback.diff, 1)).data["diff"]
    await run_command(rig, rollback.rollback, 1)
    assert contents(rig.workspace) == before  # both `.git` folders included
    await run_command(rig, rollback.rollback, 1)
    assert contents(rig.workspace) == after


@pytest.mark.parametrize("change", ["rm d/a", "mv d/a d/c", "mv d/e d/f", "chmod +x d/a", "echo 2 >d/e/x", "rm d/e/x"])
async def test_a_change_among_files_that_are_not_read_again_is_seen(rig, monkeypatch, change):
    monkeypatch.setattr(snapshot_repository, "_CLOCK_TICK_NS", 0)
    await run_turn(rig, "mkdir -p d/e; echo 1 | tee d/a d/b d/e/x; sleep 0.02")
    await run_turn(rig, change)
    changed = contents(rig.workspace)
    await run_turn(rig, "rm -r d")
    await run_command(rig, rollback.rollback, 1)
    assert contents(rig.workspace) == changed


async def test_a_private_file_is_still_private_after_a_rollback(rig):
    for name in ("changed", "deleted"):
        (rig.workspace / name).touch(0o600)
    await run_turn(rig, "echo new >changed; rm deleted")
    await run_command(rig, rollback.rollback, 1)
    assert [(rig.workspace / name).stat().st_mode & 0o777 for name in ("changed", "deleted")] == [0o600, 0o600]


async def test_one_file_can_be_restored(rig):
    await run_turn(rig, "echo 1 | tee a b")
    await run_turn(rig, "echo 2 | tee a b")
    assert (await run_command(rig, rollback.rollback, 1, "a")).data["restored"] == ["a"]
    assert [(rig.workspace / name).read_text() for name in "ab"] == ["1\n", "2\n"]
    for arguments, cause in (
        ((9,), "no checkpoint 9"),
        ((0,), "no checkpoint 0"),
        ((1, "../x"), "not in the workspace"),
    ):
        with pytest.raises(UserError, match=cause):
            await run_command(rig, rollback.rollback, *arguments)


async def test_a_rollback_never_destroys_what_it_has_no_copy_of(rig):
    rig.configure(checkpoints={"max_file_size_mb": 0.001})
    await run_turn(rig, "echo small | tee grows becomes-folder; seq 1000 | tee shrinks stays")
    await run_turn(
        rig, "seq 1000 >grows; echo small >shrinks; rm becomes-folder; mkdir becomes-folder; cp grows becomes-folder"
    )
    before = contents(rig.workspace)
    assert (await run_command(rig, rollback.rollback, 1)).data == {
        "restored": [],
        "left": ["becomes-folder", "grows", "shrinks"],
    }
    assert contents(rig.workspace) == before


async def test_only_a_turn_that_finds_something_new_adds_a_checkpoint(rig):
    await run_turn(rig, "true")
    await (await rig.agent()).call("write_file", path="a", content="")
    await (await rig.agent()).call("write_file", path="b", content="")
    assert [each["reason"] for each in (await run_command(rig, rollback.rollback)).data] == [
        "before b",
        "before true",
    ]


async def test_members_roll_back_only_their_own_workspace(rig):
    await run_turn(rig, "echo admin >a")
    assert (await run_command(rig, rollback.rollback, caller=BEN)).data == []
    await (await rig.agent(BEN)).call("write_file", path="b", content="member")
    assert (await run_command(rig, rollback.rollback, 1, caller=BEN)).data["restored"] == ["b"]
    assert (rig.workspace / "a").exists()


async def test_a_workspace_that_holds_the_home_is_saved_without_it(rig, monkeypatch):
    monkeypatch.chdir(rig.user_home)
    (rig.user_home / "notes").write_text("old")
    await (await rig.agent(workspace=rig.user_home)).sh("echo new >notes")
    (rig.home / ".env").write_text(f"OPENROUTER_API_KEY={SECRET}\nADDED=1\n")
    assert (await run_command(rig, rollback.rollback, 1)).data == {"restored": ["notes"], "left": []}


async def test_the_limits_on_count_size_and_age_hold(rig, monkeypatch):
    rig.configure(checkpoints={"max_snapshots": 3})
    for number in range(5):
        (rig.workspace / "noise").write_bytes(random.Random(number).randbytes(400_000))
        await run_turn(rig, "true")
    assert [each["checkpoints"] for each in (await run_command(rig, checkpoints.list_directories)).data] == [3]
    rig.configure(checkpoints={"max_total_size_mb": 1})
    await rig.agent()
    [kept] = (await run_command(rig, checkpoints.prune)).data
    assert kept["checkpoints"] == 2
    assert kept["bytes"] < 1 << 20
    await run_command(rig, rollback.rollback, 2)
    assert (rig.workspace / "noise").read_bytes() == random.Random(3).randbytes(400_000)
    next_month = time.time() + 30 * 86400
    monkeypatch.setattr(time, "time", lambda: next_month)
    assert (await run_command(rig, checkpoints.prune)).data == []


async def test_clearing_needs_force(rig):
    await run_turn(rig, "true")
    with pytest.raises(UserError, match="--force"):
        await run_command(rig, checkpoints.clear)
    await run_command(rig, checkpoints.clear, force=True)
    assert "no checkpoints" in plain_text((await run_command(rig, rollback.rollback)).text)


async def test_the_agent_is_told_when_no_checkpoint_could_be_taken(rig, monkeypatch):
    monkeypatch.setattr(snapshot_repository, "MAX_FILES", 1)
    await run_turn(rig, "touch a b")
    agent = await rig.agent()
    assert (await agent.risk("terminal", command="rm -r a")).place.undo is None
    assert "No checkpoint was taken" in await agent.sh("rm -r a")


async def test_a_kill_while_a_file_was_being_saved_does_not_stop_the_next_checkpoint(rig):
    await run_turn(rig, "echo notes >a")
    name = Blob.from_string(b"notes\n").id.decode()
    left = store_of(rig.services.profile, rig.workspace).path / "objects" / name[:2] / f"{name[2:]}.lock"
    left.parent.mkdir(exist_ok=True)
    left.write_bytes(b"half")
    await run_turn(rig, "rm a")
    assert contents(rig.workspace) == {}
    await run_command(rig, rollback.rollback, 1)
    assert (rig.workspace / "a").read_text() == "notes\n"


async def test_a_kill_while_checkpoints_are_cleared_does_not_spoil_the_next(rig, monkeypatch):
    monkeypatch.setattr(snapshot_repository, "_CLOCK_TICK_NS", 0)
    await run_turn(rig, "echo notes >a; sleep 0.02")
    await run_turn(rig, "true")
    store, rmtree = store_of(rig.services.profile, rig.workspace), shutil.rmtree
    with monkeypatch.context() as patch:  # the kill comes when the objects have gone
        patch.setattr(shutil, "rmtree", lambda path, **_: rmtree(path / "objects" if path == store.path else path))
        await run_command(rig, checkpoints.clear, force=True)
    await run_turn(rig, "rm a")
    await run_command(rig, rollback.rollback, 1)
    assert (rig.workspace / "a").read_text() == "notes\n"


@pytest.mark.parametrize("name", ["take", "restore", "diff", "delete_unused_objects", "delete"])
async def test_the_store_stays_locked_until_the_thread_of_a_cancelled_task_ends(rig, monkeypatch, name):
    await run_turn(rig, "echo notes >a")
    profile, repository = rig.services.profile, snapshot_repository.SnapshotRepository
    owner, start = {
        "take": (repository, lambda: Checkpoints(rig.services).take_once(profile, rig.workspace, 1, "test")),
        "restore": (repository, lambda: run_command(rig, rollback.rollback, 1)),
        "diff": (repository, lambda: run_command(rig, rollback.diff, 1)),
        "delete_unused_objects": (snapshot_repository, lambda: run_command(rig, checkpoints.prune)),
        "delete": (SnapshotStore, lambda: run_command(rig, checkpoints.clear, force=True)),
    }[name]
    began, may_end = threading.Event(), threading.Event()
    monkeypatch.setattr(owner, name, lambda *_: (began.set(), may_end.wait()))
    lock = store_of(profile, rig.workspace).path.with_suffix(".lock")
    task = asyncio.create_task(start())
    try:
        await until(began.is_set)
        task.cancel()
        await asyncio.wait([task])
        assert file_locks.is_locked(lock)
        await rig.services.tasks.cancel()  # as when the gateway stops
        assert file_locks.is_locked(lock)
    finally:
        may_end.set()
    await until(lambda: not file_locks.is_locked(lock))


async def test_a_checkpoint_that_is_dropped_while_they_are_listed_is_left_out(rig, monkeypatch):
    await run_turn(rig, "echo 1 >a")
    await run_turn(rig, "echo 2 >a")
    store, read_bytes = store_of(rig.services.profile, rig.workspace), Path.read_bytes
    newest, oldest = store.snapshots()

    def drop_and_read(file):
        if file.stem == oldest.ref:
            store.drop(oldest)
        return read_bytes(file)

    monkeypatch.setattr(Path, "read_bytes", drop_and_read)
    assert store.snapshots() == [newest]


async def test_a_link_is_saved_and_restored_as_a_link(rig):
    await run_turn(rig, "mkdir folder; echo mine >folder/.env")
    await run_turn(rig, f"rm -r folder; ln -s {rig.home} folder")
    keys = (rig.home / ".env").read_text()
    assert "OPENROUTER" not in (await run_command(rig, rollback.diff, 1)).data["diff"]
    await run_command(rig, rollback.rollback, 1)
    assert ((rig.home / ".env").read_text(), (rig.workspace / "folder/.env").read_text()) == (keys, "mine\n")


@pytest.mark.needs("git")
async def test_a_store_that_git_wrote_can_be_restored_and_pruned(rig):
    (rig.workspace / "a").write_text("old")
    store = store_of(rig.services.profile, rig.workspace)
    store.create(rig.workspace)
    script = f"export GIT_DIR={store.path} GIT_WORK_TREE=.; git init -q; git -c core.bigFileThreshold=1 add a"
    script += "; git write-tree"
    tree = subprocess.check_output(script, shell=True, cwd=rig.workspace, text=True)  # noqa: ASYNC221
    assert list(store.path.glob("objects/pack/*.pack"))
    store.add(tree.strip(), "before", [])
    (rig.workspace / "a").write_text("new")
    await run_command(rig, checkpoints.prune)
    await run_command(rig, rollback.rollback, 1)
    assert (rig.workspace / "a").read_text() == "old"


async def test_checkpoints_are_listed_in_the_profiles_time_zone(tmp_path):
    async with ToolRig(tmp_path, {"timezone": "Pacific/Kiritimati"}) as rig:
        await run_turn(rig, "touch a")
        listing = await run_command(rig, rollback.rollback)
    taken = datetime.fromtimestamp(listing.data[0]["at"], ZoneInfo("Pacific/Kiritimati"))
    assert f"1. {taken:%Y-%m-%d %H:%M}" in plain_text(listing.text)
