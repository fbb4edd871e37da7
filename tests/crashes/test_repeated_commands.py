"""A command that a full disk or a restart cuts off between two changes is finished by sending it again."""

import errno
import re
from pathlib import Path

import pytest

from core.agent import prompt_context
from core.kanban.folders import BoardFolders
from core.maintenance import erase_sessions
from core.maintenance.indexing import update_search_index
from core.storage.sqlite import StorageError
from core.terminals.snapshot_repository import SnapshotRepository
from tests.world.media import photo
from tests.world.model import Gate, call, say
from tests.world.rig import until
from tests.world.shortcuts import files_containing, prompt_for, put, result_of

pytestmark = pytest.mark.platforms("telegram")

NO_SPACE = errno.ENOSPC, "No space left on device"


def disk_is_full(*_, **__):
    raise StorageError("The disk is full.")


async def erase_twice(world, monkeypatch, person, *failing_step):
    await world.stop()
    line = "sessions", "erase-person", f"telegram:{person.id}", "--yes"
    with monkeypatch.context() as patch:
        patch.setattr(*failing_step, disk_is_full)
        assert (await world.cli(*line)).code == 1
    assert (await world.cli(*line)).code == 0


async def test_a_turn_ends_if_its_caller_lost_access_just_before_a_restart(world, monkeypatch):
    ana, ben, gate = world.admin(), world.member(), Gate()
    world.model.always(lambda request: say(gate, "Done."))
    for person in (ana, ben):
        await person.says("work for me")
    await gate.reached(2)
    await world.crash()
    world.configure_platform(allow_from=[ana.id])
    monkeypatch.setattr("gateway.service.gateway_process.REMOVAL_DELAY_SECONDS", 0)
    await world.start()
    await until(lambda: world.rows("SELECT 1 FROM runs WHERE ending = 'stopped'"))
    gate.open()
    await ana.sees("Done.")
    await world.settled()
    assert "Done." not in ben.room.texts


async def test_erasing_again_removes_photos_indexed_words_and_subagents_logs(world, monkeypatch):
    ana, ben = world.admin(), world.member()
    for _ in range(6):  # so that the index is purged only at the end
        await ben.asks("keep this")
    await ana.asks("my passport", files=[photo("cat")])
    world.model.will(call("delegate_task", goal="Count the ǂǂǂ."), when=lambda request: "hand it on" in request.last)
    world.model.will(say("ǂǂǂ"), when=lambda request: "hand it on" not in request.text)
    await ana.asks("hand it on")
    await world.settled()
    await update_search_index(world.services)
    assert list(world.home.glob("cache/images/*")) and files_containing(world, "ǂǂ")
    await erase_twice(world, monkeypatch, ana, erase_sessions, "_purge_search_index")
    assert list(world.home.glob("cache/images/*")) == [] and files_containing(world, "ǂǂ") == set()


async def test_erasing_again_removes_the_cards_files(world, monkeypatch):
    ben, folders = world.member(), BoardFolders(world.home)
    card = re.search(r"t_\w+", (await ben.asks("/kanban create Tidy")).text)[0]
    put(folders.workspaces("default") / card / "draft.txt", "BENS draft")
    put(folders.log("default", card), "BENS log")
    await erase_twice(world, monkeypatch, ben, BoardFolders, "delete_files")
    assert files_containing(world, "BENS") == set()


async def test_a_fact_that_is_gone_from_its_file_is_gone_from_the_prompt(world, monkeypatch):
    ben = world.member()
    await result_of(ben, "memory", action="add", target="user", content="Has diabetes.")
    await ben.asks("/new --yes")
    assert "diabetes" in (await prompt_for(ben)).system
    await world.settled()

    def invalidate(tx, original=prompt_context.invalidate, **which):
        if not any("diabetes" in file.read_text() for file in world.home.rglob("*.md")):
            disk_is_full()
        original(tx, **which)

    with monkeypatch.context() as patch:
        patch.setattr(prompt_context, "invalidate", invalidate)
        assert "disk is full" in (await ben.asks("/memory forget diabetes")).text
    await world.restart()
    assert "diabetes" not in (await prompt_for(ben)).system


async def test_half_of_a_file_is_never_shared(world, monkeypatch):
    ana, prices = world.admin(), "bread,4\ncake,125\n"
    await ana.asks("hi")
    put(ana.workspace / "prices.csv", prices)

    def write_bytes(path, data, original=Path.write_bytes):
        if data != prices.encode():
            return original(path, data)
        original(path, data[:-2])
        raise OSError(*NO_SPACE)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_bytes)
        await ana.presses(await ana.asks("/share file prices.csv"), "Share")
        await ana.sees("No space left")
    assert list(world.home.glob("audiences/*/shared/*")) == []
    await ana.presses(await ana.asks("/share file prices.csv"), "Share")
    await ana.sees("Shared with")
    assert [file.read_text() for file in world.home.glob("audiences/*/shared/*")] == [prices]


async def test_a_rollback_that_fails_says_that_the_checkpoints_have_new_numbers(world, monkeypatch):
    ana = world.admin()
    await ana.asks("hi")
    file = put(ana.workspace / "a.txt", "good")
    await result_of(ana, "write_file", path="a.txt", content="ruined")

    def fail(*_):
        raise OSError(*NO_SPACE)

    with monkeypatch.context() as patch:
        patch.setattr(SnapshotRepository, "_put", fail)
        assert "new numbers" in (await ana.asks("/rollback 1")).text
    await ana.asks("/rollback 2")
    assert file.read_text() == "good"
