"""The systemd units, and installing them."""

import os
import subprocess
from pathlib import Path

import pytest

from core.base.home import Home
from core.base.host import HostKind
from gateway.service import daemon, supervisor
from gateway.service.units import Unit
from tests.world.gateways import PROJECT
from tests.world.model import call
from tests.world.rig import until


def analyze(*words):
    result = subprocess.run(["systemd-analyze", *map(str, words)], capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


@pytest.fixture
def unit_files(tmp_path):
    """The two units in the repository, and those that `install` writes for a home whose name needs quoting."""
    files = list((PROJECT / "systemd").iterdir())
    for kind, system in ((HostKind.GATEWAY, True), (HostKind.GATEWAY, False), (HostKind.DISPATCHER, True)):
        unit = Unit(Home(tmp_path / 'my "100%" home', f"for-{system}".lower()), kind, {}, system)
        files.append(tmp_path / unit.name)
        files[-1].write_text(unit.render("talaria"))
    return files


@pytest.mark.needs("systemd-analyze")
def test_systemd_reports_no_problem_in_any_unit(unit_files, tmp_path):
    assert analyze("verify", *unit_files) == (0, "")
    (misspelt := tmp_path / "misspelt.service").write_text(unit_files[0].read_text().replace("KillMode", "KilMode"))
    assert "KilMode" in analyze("verify", misspelt)[1]


@pytest.mark.needs("systemd-analyze")
def test_the_system_units_have_an_exposure_score_of_at_most_two_and_a_half(unit_files):
    code, report = analyze(
        "security", "--offline=true", "--threshold=25", *(f for f in unit_files if "false" not in f.name)
    )
    assert code == 0, report


def test_the_stop_timeout_is_longer_than_the_drain():
    assert f"TimeoutStopSec={daemon.STOP_TIMEOUT_SECONDS}\n" in (PROJECT / "systemd" / "talaria.service").read_text()
    assert daemon.STOP_TIMEOUT_SECONDS > 2 * (supervisor.DRAIN_TIMEOUT_SECONDS + supervisor.DELIVERY_TIMEOUT_SECONDS)


@pytest.mark.platforms("telegram")
@pytest.mark.needs("landlock")
async def test_no_child_survives_a_stop_even_without_systemd(world, monkeypatch):
    monkeypatch.setattr(supervisor, "DRAIN_TIMEOUT_SECONDS", 0)
    pids = world.workspace / "pids"
    world.model.will(
        call("terminal", command="echo $BASHPID >> pids; sleep 300", background=True),
        call("terminal", command="echo $BASHPID >> pids; sleep 300"),
    )
    await world.admin().says("wait")
    await until(lambda: pids.exists() and pids.read_text().count("\n") == 2)
    await world.stop()
    await until(lambda: not any(Path("/proc", pid).exists() for pid in pids.read_text().split()))


async def test_a_user_unit_is_installed_controlled_and_removed(machine):
    file, calls = machine.folder / ".config/systemd/user/talaria.service", machine.folder / "systemctl.calls"
    installed = await machine.cli("gateway", "install")
    assert "enable-linger" in installed.err
    assert f'Environment="TALARIA_HOME={machine.home}"' in file.read_text()
    assert "User=" not in file.read_text()
    assert {"enable", "start"} <= {line.split()[2] for line in calls.read_text().splitlines()}

    machine.program("loginctl", "echo Linger=yes")
    del machine.environ["WEB_PORT"]
    assert (await machine.cli("gateway", "install")).err == ""
    machine.environ["OPENAI_API_KEY"] = "only-in-this-shell"
    assert "OPENAI_API_KEY" in (await machine.cli("gateway", "install")).err
    await machine.cli("gateway", "stop")
    assert calls.read_text().endswith("--user --no-ask-password stop talaria.service\n")

    machine.environ["TALARIA_HOME"] = str(machine.folder / "other")
    assert "serves another home" in (await machine.cli("gateway", "install")).err
    assert (await machine.cli("gateway", "uninstall")).code == 1
    machine.environ["TALARIA_HOME"] = str(machine.home)
    assert (await machine.cli("gateway", "uninstall")).code == 0
    assert not file.exists()


async def test_nothing_is_installed_where_systemd_does_not_answer(machine):
    machine.program("systemctl", "echo Failed to connect to bus >&2; exit 1")
    refused = await machine.cli("gateway", "install")
    assert (refused.code, "Failed to connect to bus" in refused.err) == (1, True)
    assert not (machine.folder / ".config").exists()


async def test_a_credential_sets_a_variable(machine):
    (folder := machine.folder / "credentials").mkdir()
    (folder / "TELEGRAM_ALLOWED_USERS").write_text("7,8\n")
    machine.environ["CREDENTIALS_DIRECTORY"] = os.fspath(folder)
    assert (await machine.cli("config", "get", "telegram.allow_from", "--json")).json == ["7", "8"]
