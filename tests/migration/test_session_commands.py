"""`talaria sessions`: listing, exporting, pruning and erasing."""

import contextlib
import json
import sqlite3

import pytest

from core.maintenance import erase_sessions, housekeeping
from core.maintenance.indexing import update_search_index
from core.storage.sqlite import StorageError
from tests.world.hermes import ALEX, CURRENT
from tests.world.media import photo
from tests.world.model import Gate, call, say
from tests.world.rig import until
from tests.world.shortcuts import files_containing

telegram = pytest.mark.platforms("telegram")


async def session_ids(machine, *flags):
    return [each["id"] for each in (await machine.cli("sessions", "list", "--json", *flags)).json]


def age_sessions(machine, days):
    with contextlib.closing(sqlite3.connect(machine.home / "talaria.db")) as database, database:
        database.execute("UPDATE sessions SET active_at = unixepoch() - ? * 86400", [days])


async def test_list_rename_and_export(machine, hermes):
    await machine.cli("migrate", "hermes")
    assert (
        len(await session_ids(machine, "--source", "cli"))
        == len(await session_ids(machine, "--owner", f"telegram:{ALEX}"))
        == 3
    )
    assert "More than one" in (await machine.cli("sessions", "rename", "2027", "x")).err
    assert "no session" in (await machine.cli("sessions", "delete", "", "-y")).err
    await machine.cli("sessions", "rename", CURRENT[:17], "Bread", "and", "flour")
    assert "Bread and flour" in (await machine.cli("sessions")).out

    file = machine.folder / "all.jsonl"
    await machine.cli("sessions", "export", str(file))
    exported = {each["id"]: each for each in map(json.loads, file.read_text().splitlines())}
    assert sum(len(each["messages"]) for each in exported.values()) == 25 and not file.stat().st_mode & 0o077
    assert exported[CURRENT]["messages"][0] == {
        "role": "user",
        "content": "周六要烤多少面包？",
        "timestamp": 1798791207,
    }
    assert (await machine.cli("sessions", "export", "--session-id", CURRENT)).json == exported[CURRENT]
    assert "File exists" in (await machine.cli("sessions", "export", str(file))).err


async def test_prune_keeps_what_is_recent_or_current(machine, hermes):
    await machine.cli("migrate", "hermes")
    age_sessions(machine, 100)  # the sample keeps them for 180
    assert (await machine.cli("sessions", "prune", "-y", "--json")).json["deleted"] == []
    assert "--yes" in (await machine.cli("sessions", "prune", "--older-than", "90")).err
    assert "4 sessions" in (await machine.cli("sessions", "prune", "--older-than", "2w", "--dry-run")).out
    assert (await machine.cli("sessions", "prune", "--older-than", "-1", "-y")).code == 2
    await machine.cli("sessions", "prune", "--older-than", "90", "--source", "cli", "-y")
    assert len(await session_ids(machine)) == 3
    await machine.cli("sessions", "prune", "--older-than", "90", "-y")
    assert b"Saturday bake plan" not in (machine.home / "talaria.db").read_bytes()
    assert sorted(await session_ids(machine)) == [CURRENT, "20270101_081338_300cf35d"]


async def test_erasing_uses_small_writes_and_can_resume_after_an_interruption(machine, hermes, monkeypatch):
    await machine.cli("migrate", "hermes")
    age_sessions(machine, 200)
    write, left = erase_sessions.write_then_pause, []

    async def fail_fourth_write(services, work):
        left.append((await services.db.all("SELECT count(*) FROM entries"))[0][0])
        if len(left) == 4:
            raise StorageError("The disk is full.")
        return await write(services, work)

    monkeypatch.setattr(erase_sessions, "MAX_CHARACTERS_PER_WRITE", 1)
    monkeypatch.setattr(erase_sessions, "write_then_pause", fail_fourth_write)
    assert (await machine.cli("sessions", "prune", "-y")).code == 1 and left == [25, 24, 23, 22]
    assert (await machine.cli("sessions", "prune", "-y")).out == "Erased 4 sessions.\n"
    assert b"Saturday bake plan" not in (machine.home / "talaria.db").read_bytes()


@telegram
async def test_the_gateway_prunes_by_itself(world, monkeypatch):
    world.configure(sessions={"auto_prune": True}, approvals={"destructive_slash_confirm": False})
    for text in ("one", "/new", "two"):
        await world.admin().asks(text)
    await world.stop()
    age_sessions(world, 91)
    monkeypatch.setattr(housekeeping, "_START_DELAY_SECONDS", 0)
    await world.start()
    await until(lambda: world.rows("SELECT json_extract(body, '$.text') FROM entries") == [("two",), ("OK.",)])


@telegram
async def test_a_deleted_session_is_in_no_file_of_the_home(world):
    world.configure(tool_output={"max_bytes": 500})
    ana, ben, writing = world.admin(), world.member(), Gate()
    await ben.asks("keep the marmalade")
    world.model.will(call("terminal", command="seq -f 'ǂǂǂ%g' 500"), say(writing, "ǂǂǂ it is."))
    await ana.says("the word is ǂǂǂ", files=[photo("cat")])
    await writing.reached()
    (session,) = await session_ids(world, "--owner", f"telegram:{ana.id}")
    busy = await world.cli("sessions", "delete", session, "-y")
    assert busy.code == 1 and "a turn is running" in busy.err
    writing.open()
    await ana.sees("it is.")
    await ana.asks("/branch")
    await world.settled()
    await update_search_index(world.services)
    assert world.rows("SELECT 1 FROM entry_words('ǂǂǂ')")

    assert any(name.endswith(".txt") for name in files_containing(world, "ǂǂǂ"))
    assert (await world.cli("sessions", "delete", session, "-y")).code == 0
    assert len(list(world.home.glob("cache/images/*"))) == 1, "the branch still shows it"
    await world.cli("sessions", "delete", *await session_ids(world, "--owner", f"telegram:{ana.id}"), "-y")
    assert (
        not files_containing(world, "ǂǂ")
        and files_containing(world, "marmalade")
        and not list(world.home.glob("cache/images/*"))
    )
    assert world.rows("SELECT count(*) FROM entry_words_data WHERE id > 10") == [(1,)], "the index was not merged"
    await ana.asks("what was the word?")
    assert "ǂ" not in world.model.requests[-1].text


@telegram
async def test_deleting_a_session_deletes_its_subagents_text(world):
    world.configure(delegation={"max_summary_chars": 2000})
    ana = world.admin()
    world.model.will(call("delegate_task", goal="Count the ǂǂǂ."), when=lambda request: "hand it on" in request.last)
    world.model.will(say("ǂǂǂ " * 2000), when=lambda request: "hand it on" not in request.text)
    await ana.asks("hand it on")
    await until(lambda: list(world.home.glob("cache/tool-output/*/*/summary.txt")))
    await world.settled()
    assert len(files_containing(world, "ǂǂǂ") - {"talaria.db", "talaria.db-wal"}) == 2, "its summary and its log"
    assert (await world.cli("sessions", "delete", *await session_ids(world), "-y")).code == 0
    assert not files_containing(world, "ǂǂ")
