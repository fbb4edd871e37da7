"""A passing fault of the host is waited out. It loses no result, and causes no lasting act."""

import asyncio
import contextlib
import errno
import os
import pkgutil
import resource
import shutil
import sqlite3
import subprocess
import threading

import pytest

from core.base.errors import UserError
from core.base.home import Home
from core.kanban.dispatch import dispatcher, workspaces
from gateway.service import instance, resources
from tests.world.boards import finish
from tests.world.model import Gate, call, say
from tests.world.rig import until

pytestmark = pytest.mark.platforms("telegram")


async def test_a_commands_result_waits_for_a_locked_database(world, monkeypatch, caplog):
    monkeypatch.setattr("core.storage.sqlite.LOCK_WAIT_SECONDS", 0.05)
    ana = world.admin()
    world.model.will(call("terminal", command="touch began; until [ -e go ]; do sleep 0.01; done; echo $((6 * 7))"))
    await ana.says("work it out")
    await until((ana.workspace / "began").exists)
    with contextlib.closing(sqlite3.connect(world.home / "talaria.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        (ana.workspace / "go").touch()
        await until(lambda: caplog.text.count("database is locked") >= 2)
    await ana.sees("OK.")
    assert len(world.model.requests) == 2 and "42" in world.model.requests[-1].last
    assert not any("unknown" in text for text in ana.room.texts)


@pytest.mark.process
async def test_a_lack_of_descriptors_fails_no_turn(world):
    world.configure(agent={"api_max_retries": 1})
    people, gate = [world.member(f"user{number}") for number in range(4)], Gate()
    await people[0].asks("first")
    pid = world.gateway.process.pid
    limits = soft, hard = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    assert soft == min(hard, resources.MAX_DESCRIPTORS)

    world.model.always(lambda request: say(gate, "Done."))  # so that each turn needs a connection of its own
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, hard))
    for person in people:
        await person.says("again")
    await until(lambda: "Too many open files" in world.gateway.log.read_text())
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    gate.open()
    for person in people:
        await person.sees("Done.")


@pytest.mark.parametrize(
    "step",
    [
        "gateway.config.check.check_profile",
        "core.maintenance.housekeeping.delete_old_images",
        "core.kanban.dispatch.dispatcher.Dispatcher.serve",
        "core.kanban.chat.relay.EventRelay.serve",
    ],
)
async def test_a_lack_of_descriptors_soon_after_the_start_does_not_stop_the_gateway(world, monkeypatch, step):
    def fail_once(*arguments):
        nonlocal calls
        if (calls := calls + 1) == 1:
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        return original(*arguments)

    calls, original = 0, pkgutil.resolve_name(step)
    monkeypatch.setattr(step, fail_once)
    monkeypatch.setattr("gateway.service.gateway_process.CONFIG_CHECK_DELAY_SECONDS", 0)
    monkeypatch.setattr("core.maintenance.housekeeping._START_DELAY_SECONDS", 0)
    await world.cli("kanban", "init")
    await world.start()
    await until(lambda: calls == 2)
    assert (await world.admin().asks("hello")).text == "OK."


async def test_a_command_waits_for_a_free_process_slot(world, monkeypatch, caplog):
    def refuse(*arguments, **options):
        raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN))

    ana = world.admin()
    world.model.will(call("terminal", command="echo $((6 * 7))"))
    with monkeypatch.context() as patch:
        patch.setattr(subprocess.Popen, "_execute_child", refuse)
        await ana.says("work it out")
        await until(lambda: os.strerror(errno.EAGAIN) in caplog.text)
    await ana.sees("OK.")
    assert "42" in world.model.requests[-1].last


@pytest.mark.engines("sqlite")
async def test_a_full_disk_does_not_count_against_a_card_that_is_starting(world, kanban, monkeypatch):
    shortages, make = iter(range(3)), workspaces.make

    async def make_when_there_is_room(*arguments):
        if next(shortages, None) is not None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return await make(*arguments)

    monkeypatch.setattr(workspaces, "make", make_when_there_is_room)
    monkeypatch.setattr(dispatcher, "SHORTAGE_PAUSE_SECONDS", 0)
    world.model.always(finish)
    await world.start()
    card = await kanban.create("Count --assignee default")
    await kanban.until("SELECT 1 FROM cards WHERE status IN ('done', 'blocked')")
    assert await kanban.outcomes(card) == ["reclaimed"] * 3 + ["completed"]


async def test_work_on_threads_needs_no_new_thread(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    resources.start_worker_threads()
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        assert await asyncio.gather(*(asyncio.to_thread(abs, -n) for n in range(100))) == list(range(100))


@pytest.mark.parametrize("name", [".env", "config.yaml"])
async def test_an_empty_settings_file_changes_nothing(world, name):
    ana, ben, file = world.admin(), world.member(), world.home / name
    world.configure_platform(allow_from=[ana.id])
    world.set_env(TELEGRAM_ALLOWED_USERS=f"{ana.id},{ben.id}")
    await ana.asks("hello")
    file.write_text("")
    assert (await ben.asks("hello")).text == "OK."
    assert ana.room.texts == ["OK."]

    os.utime(file, (0, 0))  # it has now been empty for a long time
    assert (await ben.asks("hello")).text == "OK."
    await ana.sees("last valid settings still apply", f"{name} is empty")


@pytest.mark.process
async def test_a_gateway_whose_run_folder_is_deleted_stays_the_only_one_and_is_found_again(world):
    ana = world.admin()
    await ana.asks("hello")
    home = Home(world.home)
    shutil.rmtree(home.runtime)
    with pytest.raises(UserError, match="already running"), instance.claim(home, "gateway", instance.Instance()):
        pass
    await until(lambda: instance.find(home, "gateway"))
    assert (await ana.asks("again")).text == "OK."
