"""A disk or a database that fails gives a clear error, and loses nothing that was accepted."""

import asyncio
import contextlib
import ctypes
import resource
import sqlite3
import subprocess
import sys
import time

import pytest

from core.chat import messages
from core.storage.sqlite import StorageError
from tests.world.gateways import PROJECT
from tests.world.model import Gate, say
from tests.world.rig import PATIENCE_SECONDS, until

pytestmark = pytest.mark.platforms("telegram")


def failed_start(world):
    def obey_permissions_even_as_root():
        drop_from_bounding_set, dac_override = 24, 1
        ctypes.CDLL(None).prctl(drop_from_bounding_set, dac_override, 0, 0, 0)

    command = [sys.executable, "-m", "talaria", "gateway", "run"]
    options = {"env": world.environ, "cwd": PROJECT, "preexec_fn": obey_permissions_even_as_root}
    ended = subprocess.run(command, **options, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert ended.returncode != 0
    assert "Traceback" not in ended.stderr
    return ended.stderr


@pytest.mark.process
async def test_a_full_disk_delays_everything_until_there_is_space(world):
    ana, ben, gate = world.admin("ana"), world.member("ben"), Gate()
    world.model.will(say(gate, "Ana's answer."), say("Ben's answer."))
    await ana.says("first")
    await gate.reached()
    pid, unlimited = world.gateway.process.pid, resource.RLIM_INFINITY
    resource.prlimit(pid, resource.RLIMIT_FSIZE, ((world.home / "talaria.db-wal").stat().st_size, unlimited))
    gate.open()
    await ben.says("second")
    await until(lambda: world.gateway.log.read_text().count(f"Cannot use {world.home / 'talaria.db'}") >= 2)
    assert world.platform.api.unconfirmed

    resource.prlimit(pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    await ana.sees("Ana's answer.")
    await ben.sees("Ben's answer.")
    await world.settled()
    assert (ana.room.texts, ben.room.texts) == (["Ana's answer."], ["Ben's answer."])


async def test_a_locked_database_is_waited_out(world, monkeypatch, caplog):
    monkeypatch.setattr("core.storage.sqlite.LOCK_WAIT_SECONDS", 0.05)
    ana = world.admin()
    await ana.asks("first")
    await world.settled()
    with contextlib.closing(sqlite3.connect(world.home / "talaria.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        answer = asyncio.create_task(ana.asks("second"))
        await until(lambda: "database is locked" in caplog.text)
    assert (await answer).text == "OK."


async def test_attempts_to_store_one_message_do_not_count_as_a_flood(world, monkeypatch):
    original = messages.handle_if_plain_text

    def fail_once(*_):
        monkeypatch.setattr(messages, "handle_if_plain_text", original)
        raise StorageError("The disk is full.")

    monkeypatch.setattr(messages, "handle_if_plain_text", fail_once)
    world.configure(message_limits={"per_minute": 1})
    assert (await world.member().asks("hello")).text == "OK."


async def test_a_read_only_home_is_named_in_the_error(world):
    await world.admin().asks("first")
    await world.stop()
    for path in world.home.rglob("*"):
        path.chmod(0o500)
    message = failed_start(world)
    for path in world.home.rglob("*"):
        path.chmod(0o700)  # otherwise only root could delete it
    assert str(world.home) in message
    assert "Permission denied" in message


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file.write_bytes(b"not a database" * 100), "not a database"),
        (lambda file: file.write_bytes(file.read_bytes()[:6000]), "malformed"),
        (lambda file: pragma(file, "user_version = 999"), "newer Talaria"),
        (lambda file: pragma(file, "application_id = 7"), "not written by Talaria"),
    ],
    ids=["garbage", "cut short", "newer", "foreign"],
)
async def test_a_database_that_cannot_be_used_is_named_and_left_untouched(world, damage, cause):
    await world.admin().asks("first")
    await world.stop()
    damage(file := world.home / "talaria.db")
    before = file.read_bytes()
    result = await world.cli("pairing", "list")
    assert result.code != 0
    assert str(file) in result.err and cause in result.err
    assert cause in failed_start(world)
    assert file.read_bytes() == before


@pytest.mark.parametrize("days", [-400, 400])
async def test_a_clock_that_jumps_mid_turn_loses_nothing(world, monkeypatch, days):
    ana, gate, real_time = world.admin(), Gate(), time.time
    world.configure(streaming={"transport": "edit"})
    world.model.will(say("Before", gate, " and after."))
    await ana.says("first")
    await ana.sees("Before", unfinished=True)
    monkeypatch.setattr(time, "time", lambda: real_time() + days * 86400)
    gate.open()
    await ana.sees("Before and after.")
    await world.restart()
    await ana.asks("second")
    assert ana.room.texts == ["Before and after.", "OK."]
    assert "Before and after." in world.model.requests[-1].text


def pragma(file, setting):
    with contextlib.closing(sqlite3.connect(file)) as database:
        database.execute(f"PRAGMA {setting}")
