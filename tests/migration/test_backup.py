import base64
import contextlib
import json
import shutil
import sqlite3
import stat
import zipfile
from pathlib import Path

import pytest

from core.delivery.outbox import Outbox
from core.platforms.audience import TEAM
from core.platforms.types import Address, Post
from core.tools.mcp import sign_ins
from gateway.backup import unpack
from gateway.config.profiles import find_home
from gateway.wiring import Wiring
from tests.world.media import photo
from tests.world.model import Gate, call, say

telegram = pytest.mark.platforms("telegram")
MANIFEST = {"kind": "home", "profile": "default", "path": "/srv/old", "version": "1", "format": 1}


def symlink_member(name):
    member = zipfile.ZipInfo(name)
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


def make_archive(machine, members, compression=zipfile.ZIP_DEFLATED, **manifest):
    with zipfile.ZipFile(path := machine.folder / "given.zip", "w", compression) as file:
        file.writestr("talaria-backup.json", json.dumps(MANIFEST | manifest))
        for name, content in members.items():
            file.writestr(name, content)
    return str(path)


async def error_from(machine, *words):
    """Run a command that must fail and change no file, and return its error."""

    def files():
        return {path for path in machine.folder.rglob("*") if path.is_file()}

    before, printed = files(), await machine.cli(*words)
    assert printed.code == 1 and files() == before
    return printed.err


@telegram
@pytest.mark.process  # SQLite's locks act only between processes
async def test_a_live_home_is_backed_up_and_continues_somewhere_else(world):
    ana, ben, writing = world.admin(), world.member(), Gate()
    await ana.asks("the code word is quince", files=[photo("cat")])
    await world.cli("kanban", "create", "Count the flour")
    world.model.will(say(writing, "Late."))
    await ben.says("something slow")
    await writing.reached()
    saved = (await world.cli("backup", "--json")).json["path"]
    names = zipfile.ZipFile(saved).namelist()
    assert {"talaria.db", "kanban.db", ".env"} < set(names)
    assert not [name for name in names if name.endswith(("-wal", "-shm")) or name.startswith(("run/", "logs/"))]
    assert "Stop it first" in (await world.cli("import", saved, "--force")).err
    writing.open()
    await ben.sees("Late.")
    await world.stop()

    saved = shutil.copy(saved, world.folder)
    world.home.rename(world.folder / "lost")
    world.home = world.folder / "new"
    world.environ["TALARIA_HOME"] = str(world.home)
    assert (await world.cli("import", saved)).code == 0
    assert "Count the flour" in (await world.cli("kanban", "list")).out
    asked = len(world.model.requests)
    await world.start()
    await ana.asks("which word?")
    assert len(world.model.requests) == asked + 1, "the turn that was under way ran again"
    assert (
        "quince" in world.model.requests[-1].text
        and base64.b64encode(photo("cat").content).decode() in world.model.requests[-1].text
    )


@telegram
async def test_backups_and_exports_go_where_no_run_can_read_them(world):
    ana = world.admin()
    await ana.asks("hello")
    for command in (["backup"], ["profile", "export", "default"]):
        saved = (await world.cli(*command, "--json")).json["path"]
        assert saved.startswith(f"{world.home}/backups/")
        world.model.will(call("send_file", path=saved), say("It is private."))
        await ana.asks("send me the backup")
        assert "is private" in world.model.requests[-1].last
    for command in (["backup", "-o"], ["sessions", "export"]):
        assert "The agent can read" in (await world.cli(*command, str(world.workspace / "copy"))).err
    assert not (world.workspace / "copy").exists()


@telegram
async def test_a_message_that_waited_in_a_backup_is_marked_as_a_possible_repeat(world):
    ops = world.group()
    services = Wiring(find_home(world.environ), world.environ)
    await services.get(Outbox).send(Address("telegram", ops.chat), Post("The oven is hot."))
    await services.close()
    saved = (await world.cli("backup", "--json")).json["path"]
    assert (await world.cli("import", saved, "--force")).code == 0
    await world.start()
    await world.settled()
    assert ops.texts == ["(may be a repeat)\nThe oven is hot."]


async def test_a_used_home_needs_force_and_is_kept(machine):
    machine.config.write_text("timezone: UTC\n")
    saved = machine.folder / "a.zip"
    await machine.cli("backup", "-o", str(saved))
    assert saved.stat().st_mode & 0o777 == 0o600
    assert "there already" in await error_from(machine, "backup", "-o", str(saved))
    machine.config.write_text("timezone: Asia/Tokyo\n")
    assert "--force" in await error_from(machine, "import", str(saved))
    assert (await machine.cli("import", str(saved), "--force")).code == 0
    (kept,) = machine.home.glob("backups/*/config.yaml")
    assert "UTC" in machine.config.read_text() and "Tokyo" in kept.read_text()


async def test_links_databases_and_programs_in_a_workspace(machine):
    (dotfile := machine.folder / "dotfile").write_text("timezone: UTC\n")
    machine.config.symlink_to(dotfile)
    machine.env.write_text("A_TOKEN=the-secret-value\n")
    (workspace := machine.home / "workspaces/people/ben").mkdir(parents=True)
    (workspace / "run.sh").touch(0o755)
    (workspace / "near").symlink_to("run.sh")
    (workspace / "escaping").symlink_to("../../../.env")
    with contextlib.closing(sqlite3.connect(workspace / "shop.db")) as shop:
        shop.executescript("PRAGMA journal_mode = WAL; CREATE TABLE stock AS SELECT 'rye'")
        saved = (await machine.cli("backup", "--json")).json["path"]
    restored = await machine.cli("import", saved, "--force")
    assert "workspaces/people/ben/escaping" in restored.err
    assert sorted(each.name for each in workspace.iterdir()) == ["near", "run.sh", "shop.db"]
    assert (workspace / "near").stat().st_mode & 0o777 == 0o700 and machine.config.read_text() == "timezone: UTC\n"
    with contextlib.closing(sqlite3.connect(workspace / "shop.db")) as shop:
        assert shop.execute("SELECT * FROM stock").fetchall() == [("rye",)]


async def test_bad_archives_change_nothing(machine, monkeypatch):
    monkeypatch.setattr(unpack, "ALWAYS_ALLOWED_BYTES", 2**20)
    await machine.cli("-p", "default", "sessions", "list")
    with contextlib.closing(sqlite3.connect(database := machine.home / "talaria.db")) as connection:
        whole = connection.serialize()
        connection.execute("PRAGMA user_version = 999")
    cases = [
        ("outside its folder", {"../escaped": "x"}, {}),
        ("outside its folder", {str(machine.folder / "escaped"): "x"}, {}),
        ("--any-size", {"zeros": bytes(2**22)}, {}),
        ("compressed in a way", {"a": "x"}, {"compression": zipfile.ZIP_BZIP2}),
        ("talaria.db was written by a newer", {"talaria.db": database.read_bytes()}, {}),
        ("kanban.db was not written by Talaria", {"kanban.db": whole}, {}),
        ("talaria.db is damaged", {"talaria.db": whole[:9000]}, {}),
        ("newer Talaria", {}, {"format": 2}),
        ("profile import", {}, {"kind": "profile"}),
        ("Cannot unpack", {"a": "x", "a/b": "y"}, {}),
    ]
    for cause, members, more in cases:
        assert cause in await error_from(machine, "import", make_archive(machine, members, **more), "--force")
    assert "not a zip file" in await error_from(machine, "import", str(database), "--force")
    assert "No such file" in await error_from(machine, "import", "missing.zip")


async def test_nothing_is_written_through_a_link(machine):
    (outside := machine.folder / "outside").mkdir()
    members = {
        "skills/": "",
        symlink_member("skills/a"): str(outside),
        "skills/a/file": "x",
        symlink_member("skills/b"): str(outside),
    }
    members |= {
        symlink_member("skills/b/c"): "x",
        symlink_member("skills/d"): "../../outside",
        symlink_member("talaria.db"): str(outside / "db"),
    }
    restored = await machine.cli("import", make_archive(machine, members), "--json")
    assert len(restored.json["links_left_out"]) == 5 and not list(outside.iterdir())
    assert not any(path.is_symlink() for path in machine.home.rglob("*"))


async def test_a_profile_is_exported_without_its_secrets(machine, hermes):
    await machine.cli("migrate", "hermes")
    saved = str(machine.folder / "default.zip")
    assert (await machine.cli("profile", "export", "default", "-o", saved)).code == 0
    assert "--name" in (await machine.cli("profile", "import", saved)).err
    assert "already" in await error_from(machine, "profile", "import", saved, "--name", "researcher")
    assert (await machine.cli("profile", "import", saved, "--name", "copy")).code == 0
    copy = machine.home / "profiles/copy"
    assert {each.name for each in copy.iterdir()} == {"SOUL.md", "config.yaml", "memories", "talaria.db"}
    assert len((await machine.cli("-p", "copy", "sessions", "list", "--json")).json) == 6
    escaping = make_archive(machine, {"SOUL.md": "x"}, kind="profile", profile="../outside")
    assert (await machine.cli("profile", "import", escaping)).code == 2


async def test_an_export_has_no_mcp_token_or_route_secret_and_a_backup_has_both(machine):
    await machine.cli("webhook", "subscribe", "alerts", "--secret", "the-route-secret")
    sign_in = sign_ins.SignIn(TEAM, "wiki", "https://wiki.example")
    async with Wiring(find_home(machine.environ), machine.environ) as services:
        await services.db.write(lambda tx: sign_ins.set_value(tx, sign_in, "k", "tokens", "the-mcp-token"))
    for command, has_secrets in ((["backup"], True), (["profile", "export", "default"], False)):
        with zipfile.ZipFile(saved := (await machine.cli(*command, "--json")).json["path"]) as archive:
            content = b"".join(map(archive.read, archive.namelist()))
        assert (b"the-route-secret" in content, b"the-mcp-token" in content) == (has_secrets, has_secrets)
    await machine.cli("profile", "import", saved, "--name", "copy")
    assert "The route has no secret" in (await machine.cli("-p", "copy", "webhook", "list")).out


async def test_a_path_too_long_to_restore_is_left_out_and_named(machine, monkeypatch):
    (workspace := machine.home / "workspaces/people/ben").mkdir(parents=True)
    (workspace / "notes").write_text("rye")
    with monkeypatch.context() as inside:
        inside.chdir(workspace)
        for _ in range(17):
            Path("d" * 250).mkdir()
            inside.chdir("d" * 250)
    saved = await machine.cli("backup", "--json")
    assert "Left out 1 files" in saved.err
    assert (await machine.cli("import", saved.json["path"], "--force")).code == 0
    assert (workspace / "notes").read_text() == "rye"
