"""A home from release 0.1.0 is upgraded with nothing lost, and nothing shown to more people than before."""

import contextlib
import json
import shutil
import sqlite3
import zipfile

import pytest

from core.base.home import Home
from core.maintenance import upgrade
from core.storage.schema import MAIN_SCHEMA, migrate
from gateway.wiring import Wiring
from tests.migration.test_old_databases import open_fixture
from tests.migration.test_released_home import unpack_released_home
from tests.world.model import call, say
from tests.world.rig import until
from tests.world.shortcuts import prompt_for, put, result_of, skill

pytestmark = pytest.mark.platforms("telegram")

NOTICE = "keeps each person's and each room's things apart"


@pytest.fixture
def released(world):
    """The world on the released home with no open work, plus old notes and two skills, one written by the agent."""
    unpack_released_home(world)
    for file in world.home.glob("kanban.db*"):
        file.unlink()
    put(world.home / "memories/MEMORY.md", "Said in some group.\n§\n[private] Said in private.")
    put(world.home / "memories/users/telegram%3A5010.md", "[group] Learnt in some group.")
    for name in ("severance", "installed"):
        put(world.home / f"skills/{name}/SKILL.md", skill(name))
    created = {"id": "s", "name": "skill_manage", "arguments": json.dumps({"action": "create", "name": "severance"})}
    saved = {"call_id": "s", "name": "skill_manage", "text": "Saved /old/skills/severance/SKILL.md."}
    with contextlib.closing(sqlite3.connect(world.home / "talaria.db")) as database, database:
        for kind, body in (("assistant", {"text": "", "calls": [created]}), ("result", saved)):
            query = """INSERT INTO entries (session, run, kind, body, active, at)
                SELECT session, run, ?, ?, 0, at FROM entries WHERE instr(body, 'notes.txt') LIMIT 1"""
            database.execute(query, (kind, json.dumps(body)))
        for table in ("outbox", "inbox", "questions", "grants", "approvals", "goals"):
            database.execute(f"DELETE FROM {table}")
        database.execute("UPDATE runs SET state = 'ended', ending = coalesce(ending, 'stopped')")
    return world


def test_each_session_gets_the_narrowest_audience_that_it_may_have_had(tmp_path):
    expected = {
        ("telegram|7||", True, None): "person:p:1",
        ("telegram|-5|9|1", False, None): "room:telegram:-5",
        ("slack|C1|1.5|", False, None): "room:slack:C1",
        ("discord|3||1", False, None): "room:discord:3",
        ("discord|3|4|1", False, None): "room:discord:3:4",
        (None, False, None): "person:p:1",
        (None, False, "s4"): "room:discord:3:4",
        (None, False, "s6"): "room:discord:3:4",
        (None, False, "s0"): "person:p:1",
        (None, True, "s1"): "person:p:1",
    }
    with open_fixture(MAIN_SCHEMA, 1, tmp_path) as database:
        query = "INSERT INTO sessions VALUES (?, ?, 'p:1', ?, NULL, ?, '{}', 0, 0)"
        database.executemany(query, ((f"s{number}", *row) for number, row in enumerate(expected)))
        migrate(database, MAIN_SCHEMA, tmp_path / "talaria.db")
        found = database.execute("SELECT audience FROM sessions WHERE owner = 'p:1' ORDER BY id").fetchall()
    assert [audience for (audience,) in found] == list(expected.values())


@pytest.mark.platforms("discord")
async def test_a_thread_that_turns_out_to_be_public_rejoins_its_room(world):
    ana = world.group().new_thread().admin("ana")
    await prompt_for(ana)
    [(audience,)] = world.rows("SELECT audience FROM sessions")
    await world.services.db.run("UPDATE sessions SET audience = audience || ':' || ?", ana.room.thread)
    await prompt_for(ana)
    assert world.rows("SELECT audience FROM sessions") == [(audience,)]


async def test_old_notes_skills_and_files_stay_with_their_owners_until_they_are_shared(released):
    ana, ben = released.admin(), released.member()
    in_group = ana.inside(released.group())
    words = ("Said in some group", "Said in private", "Learnt in some group", "severance", "installed")

    async def known_to(person):
        system = (await prompt_for(person)).system
        return [word for word in words if word in system]

    await released.start()
    await ana.sees(NOTICE, "/share note", "terminal.cwd")
    assert await known_to(ana) == ["Said in some group", "Said in private", "severance", "installed"]
    assert await known_to(ben) == ["Learnt in some group", "installed"]
    assert await known_to(in_group) == ["installed"]

    [file] = released.home.rglob("notes.txt")
    assert str(file) in (await prompt_for(ana)).text
    assert "rye" in await result_of(ana, "read_file", path=str(file))
    assert "is private" in await result_of(released.admin("bo"), "read_file", path=str(file))
    draft = put(released.home / "workspaces/main/draft", "spelt")
    assert "spelt" in await result_of(ana, "read_file", path=str(draft))
    assert "is private" in await result_of(in_group, "read_file", path=str(draft))

    await ana.presses(await ana.asks("/share note some group"), "Share")
    await released.restart()
    assert await known_to(in_group) == ["Said in some group", "installed"]
    assert sum(NOTICE in text for text in ana.room.texts) == 1


async def test_a_members_old_workspace_gets_a_name_that_others_cannot_guess(released):
    ben, people = released.member(), released.home / "workspaces/people"
    old = put(people / f"telegram%3A{ben.id}/diary", "rye")
    with_paths_inside = put(people / "telegram%3A77/shop/.venv/pyvenv.cfg", "")
    await released.start()
    await result_of(ben, "patch", path=str(next(people.glob("*+*/diary"))), old_string="rye", new_string="spelt")
    assert not old.parent.exists() and with_paths_inside.exists()


async def test_an_old_workspace_is_renamed_with_its_checkpoints_once_its_work_has_ended(world):
    ben = world.member()
    await world.start()
    old = put(world.home / f"workspaces/people/telegram%3A{ben.id}/diary", "rye")
    world.model.will(call("write_file", path="diary", content="spelt"), call("clarify", question="More?"), say("Done."))
    await ben.says("write")
    await ben.sees("More?")
    await world.restart()
    await ben.says("no")
    await ben.sees("Done.")
    assert old.read_text() == "spelt"
    await until(lambda: not world.rows("SELECT 1 FROM runs WHERE state != 'ended'"))
    await world.restart()
    await ben.asks("/rollback 1")
    [new] = world.home.glob("workspaces/people/*/diary")
    assert new != old and new.read_text() == "rye" and str(new) in (await prompt_for(ben)).text


async def test_a_crash_after_a_file_has_moved_loses_nothing(released, monkeypatch):
    def crash(*_):
        raise RuntimeError("The power is off.")

    async with Wiring(Home(released.home), released.environ) as services:
        with monkeypatch.context() as patch, pytest.raises(RuntimeError):
            patch.setattr(upgrade, "_record_move", crash)
            await upgrade.move_files(services)
        await upgrade.move_files(services)
    [file] = released.home.rglob("notes.txt")
    assert file.read_text() == "rye" and released.rows("SELECT count(*) FROM received_files") == [(1,)]
    assert released.rows("SELECT 1 FROM entries WHERE instr(body, ?)", str(file))


async def test_a_restored_backup_of_the_release_is_upgraded_too(released):
    files = (file for file in released.home.rglob("*") if file.is_file())
    manifest = {"kind": "home", "profile": "default", "path": "/srv/old", "version": "0.1.0", "format": 1}
    with zipfile.ZipFile(archive := released.folder / "old.zip", "w") as zipped:
        zipped.writestr("talaria-backup.json", json.dumps(manifest))
        for file in files:
            zipped.write(file, file.relative_to(released.home))
    shutil.rmtree(released.home)
    assert (await released.cli("import", str(archive))).code == 0
    await released.start()
    await released.admin().sees(NOTICE)
    [file] = released.home.rglob("notes.txt")
    assert file.is_relative_to(released.home / "audiences") and not (released.home / "skills/severance").exists()
