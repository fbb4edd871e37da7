import random
import subprocess
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from core.base.errors import UserError
from core.base.text import plain_text
from core.builtin.commands import checkpoints, rollback
from core.commands.command import CommandContext
from core.terminals import snapshots
from core.terminals.checkpoints import list_stores
from tests.world.tool_rig import ANA, BEN, SECRET, Workshop

pytestmark = pytest.mark.needs("git")


@pytest.fixture
async def shop(tmp_path):
    async with Workshop(tmp_path, {"checkpoints": {"enabled": True}}) as shop:
        shop.workspace.mkdir(parents=True)
        yield shop


async def say(shop, command, *arguments, caller=ANA, **flags):
    return await command.function(CommandContext(shop.services, caller), *arguments, **flags)


async def turn(shop, *commands):
    agent = await shop.agent()
    for command in commands:
        await agent.sh(f"rm -f nothing; {command}")


def contents(folder):
    return {
        str(path.relative_to(folder)): path.readlink()
        if path.is_symlink()
        else (path.read_bytes(), path.stat().st_mode & 0o100)
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


async def test_a_rollback_restores_everything_and_can_be_undone(shop):
    setup = r"""git init -q . && git init -q clone && echo '*.log' >.gitignore && echo '* text eol=lf' >.gitattributes
    echo kept >a.log; echo nested >clone/file; printf 'x\r\n' >'é *
    .txt'; ln -s a.log link; echo run >tool; chmod +x tool; mkdir folder; echo deep >folder/file"""
    subprocess.run(setup, shell=True, cwd=shop.workspace, check=True)  # noqa: ASYNC221
    before = contents(shop.workspace)
    await turn(
        shop, "rm -r a.log clone/file é* link folder; chmod -x tool", "echo new >folder; mkdir link; echo new >link/new"
    )
    after = contents(shop.workspace)
    assert len((await say(shop, rollback.rollback)).data) == 1
    assert "-nested" in (await say(shop, rollback.diff, 1)).data["diff"]
    await say(shop, rollback.rollback, 1)
    assert contents(shop.workspace) == before  # both `.git` folders included
    await say(shop, rollback.rollback, 1)
    assert contents(shop.workspace) == after


async def test_one_file_can_be_restored(shop):
    await turn(shop, "echo 1 | tee a b")
    await turn(shop, "echo 2 | tee a b")
    assert (await say(shop, rollback.rollback, 1, "a")).data["restored"] == ["a"]
    assert [(shop.workspace / name).read_text() for name in "ab"] == ["1\n", "2\n"]
    for arguments, cause in (
        ((9,), "no checkpoint 9"),
        ((0,), "no checkpoint 0"),
        ((1, "../x"), "not in the workspace"),
    ):
        with pytest.raises(UserError, match=cause):
            await say(shop, rollback.rollback, *arguments)


async def test_a_rollback_never_destroys_what_it_has_no_copy_of(shop):
    shop.configure(checkpoints={"max_file_size_mb": 0.001})
    await turn(shop, "echo small | tee grows becomes-folder; seq 1000 | tee shrinks stays")
    await turn(
        shop, "seq 1000 >grows; echo small >shrinks; rm becomes-folder; mkdir becomes-folder; cp grows becomes-folder"
    )
    before = contents(shop.workspace)
    assert (await say(shop, rollback.rollback, 1)).data == {
        "restored": [],
        "left": ["becomes-folder", "grows", "shrinks"],
    }
    assert contents(shop.workspace) == before


async def test_only_a_turn_that_may_destroy_something_new_adds_a_checkpoint(shop):
    await (await shop.agent()).sh("ls")
    assert list_stores(shop.services.profile) == []
    await turn(shop, "true")
    await (await shop.agent()).call("write_file", path="a", content="")
    await (await shop.agent()).call("write_file", path="b", content="")
    assert [each["reason"] for each in (await say(shop, rollback.rollback)).data] == [
        "before b",
        "before rm -f nothing; true",
    ]


async def test_members_roll_back_only_their_own_workspace(shop):
    await turn(shop, "echo admin >a")
    assert (await say(shop, rollback.rollback, caller=BEN)).data == []
    await (await shop.agent(BEN)).call("write_file", path="b", content="member")
    assert (await say(shop, rollback.rollback, 1, caller=BEN)).data["restored"] == ["b"]
    assert (shop.workspace / "a").exists()


async def test_a_workspace_that_holds_the_home_is_saved_without_it(shop, monkeypatch):
    monkeypatch.chdir(shop.user_home)
    (shop.user_home / "notes").write_text("old")
    await (await shop.agent(workspace=shop.user_home)).sh("rm -f nothing; echo new >notes")
    (shop.home / ".env").write_text(f"OPENROUTER_API_KEY={SECRET}\nADDED=1\n")
    assert (await say(shop, rollback.rollback, 1)).data == {"restored": ["notes"], "left": []}


async def test_the_limits_on_count_size_and_age_hold(shop, monkeypatch):
    shop.configure(checkpoints={"max_snapshots": 3})
    for number in range(5):
        (shop.workspace / "noise").write_bytes(random.Random(number).randbytes(400_000))
        await turn(shop, "true")
    assert [each["checkpoints"] for each in (await say(shop, checkpoints.list_stores)).data] == [3]
    shop.configure(checkpoints={"max_total_size_mb": 1})
    await shop.agent()
    [kept] = (await say(shop, checkpoints.prune)).data
    assert kept["checkpoints"] == 2
    assert kept["bytes"] < 1 << 20
    await say(shop, rollback.rollback, 2)
    assert (shop.workspace / "noise").read_bytes() == random.Random(3).randbytes(400_000)
    next_month = time.time() + 30 * 86400
    monkeypatch.setattr(time, "time", lambda: next_month)
    assert (await say(shop, checkpoints.prune)).data == []


async def test_clearing_needs_force(shop):
    await turn(shop, "true")
    with pytest.raises(UserError, match="--force"):
        await say(shop, checkpoints.clear)
    await say(shop, checkpoints.clear, force=True)
    assert "no checkpoints" in plain_text((await say(shop, rollback.rollback)).text)


async def test_the_agent_is_told_when_no_checkpoint_could_be_taken(shop, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_FILES", 1)
    await turn(shop, "touch a b")
    assert "No checkpoint was taken" in await (await shop.agent()).sh("rm -r a")


async def test_checkpoints_are_listed_in_the_profiles_time_zone(tmp_path):
    async with Workshop(tmp_path, {"checkpoints": {"enabled": True}, "timezone": "Pacific/Kiritimati"}) as shop:
        await turn(shop, "touch a")
        listing = await say(shop, rollback.rollback)
    taken = datetime.fromtimestamp(listing.data[0]["at"], ZoneInfo("Pacific/Kiritimati"))
    assert f"1. {taken:%Y-%m-%d %H:%M}" in plain_text(listing.text)
