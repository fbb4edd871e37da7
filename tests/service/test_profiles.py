import os
import sys

import pytest


async def test_a_clone_has_its_own_settings_and_a_command_of_its_name(machine):
    machine.config.write_text("model: small  # mine\n")
    history = ("logs/gateway.log", "chat_history", "web-files/a", "coding-agents/a", "audiences/ana/received/s/a.pdf")
    for name in (".env", "SOUL.md", "auth.json", "skills/x/SKILL.md", "audiences/ana/shared/received", *history):
        (machine.home / name).parent.mkdir(parents=True, exist_ok=True)
        (machine.home / name).write_text("")

    async def created(name, *flags):
        assert (await machine.cli("profile", "create", name, *flags)).code == 0
        return {entry.name for entry in (machine.home / "profiles" / name).iterdir()}

    basics = {"config.yaml", ".env", "SOUL.md"}
    assert await created("writer", "--clone", "--description", "Writes: notes") == basics | {"skills", "profile.yaml"}
    assert await created("twin", "--clone-all", "--no-skills") == basics | {"audiences"}
    twin = machine.home / "profiles/twin/audiences/ana"
    assert [str(each.relative_to(twin)) for each in twin.rglob("*")] == ["shared", "shared/received"]
    assert await created("blank", "--no-alias") == set()
    assert sorted(entry.name for entry in (machine.folder / ".local/bin").iterdir()) == ["twin", "writer"]

    assert (await machine.run(machine.folder / ".local/bin/writer", "config", "set", "model", "large")).code == 0
    assert (await machine.cli("profile", "list")).out.splitlines() == [
        "* default  small  stopped",
        "  blank    -      stopped",
        "  twin     small  stopped",
        "  writer   large  stopped  Writes: notes",
    ]


async def test_use_describe_rename_and_delete(machine):
    await machine.cli("profile", "create", "Writer")
    await machine.cli("profile", "alias", "writer", "--name", "pen")
    await machine.cli("profile", "use", "writer")
    await machine.cli("profile", "describe", "writer", "--text", "写作")
    assert (await machine.cli("profile", "rename", "writer", "author")).code == 0

    shown = (await machine.cli("profile", "show", "author", "--json")).json
    assert (shown["active"], shown["description"]) == (True, "写作")
    assert shown["aliases"] == [f"{machine.folder}/.local/bin/{name}" for name in ("author", "pen")]

    assert (await machine.cli("profile", "delete", "author")).code == 1
    assert (await machine.cli("profile", "delete", "author", "-y")).code == 0
    assert (await machine.cli("profile", "--json")).json == {"name": "default"}
    assert [*(machine.home / "profiles").iterdir(), *(machine.folder / ".local/bin").iterdir()] == []


async def test_delete_removes_a_folder_that_a_command_made_read_only(machine):
    (cache := machine.home / "profiles/coder/workspaces/main/go").mkdir(parents=True)
    (cache / "module.go").touch()
    cache.chmod(0o555)
    # Without its capabilities, root too is bound by the folder's mode.
    script = """
import struct, gateway.cli
from core.terminals.kernel import check_errno, libc
check_errno(libc.capset(struct.pack("Ii", 0x20080522, 0), bytes(24)))
gateway.cli.run(["profile", "delete", "coder", "-y"])
"""
    assert (await machine.run(sys.executable, "-c", script)).err == ""
    assert list((machine.home / "profiles").iterdir()) == []


@pytest.mark.parametrize("name", ["default", "root", "../up", "a b", "x" * 65, ""])
async def test_a_bad_name_makes_and_deletes_nothing(machine, name):
    assert (await machine.cli("profile", "create", name)).code == 2
    assert (await machine.cli("profile", "delete", name, "-y")).code == 1
    assert list(machine.home.iterdir()) == []


async def test_an_alias_neither_replaces_nor_hides_a_program(machine):
    (mine := machine.folder / ".local/bin/notes").parent.mkdir(parents=True)
    mine.write_text("mine")
    for name in ("notes", "ls"):
        made = await machine.cli("profile", "create", name)
        assert (made.code, "is another program" in made.err) == (0, True)
        await machine.cli("profile", "delete", name, "-y")
    assert [entry.read_text() for entry in mine.parent.iterdir()] == ["mine"]


async def test_a_lone_yaml_file_is_a_profile(machine):
    (machine.home / "profiles").mkdir()
    (machine.home / "profiles/scout.yaml").write_text("model: small\n")
    await machine.cli("-p", "scout", "config", "set", "agent.max_turns", "5")
    await machine.cli("profile", "rename", "scout", "ranger")
    assert (await machine.cli("-p", "ranger", "config")).out.count("small") == 1
    assert (await machine.cli("-p", "ranger", "config", "get", "agent.max_turns")).out == "5\n"
    await machine.cli("profile", "delete", "ranger", "-y")
    assert list((machine.home / "profiles").iterdir()) == []


@pytest.mark.platforms("telegram")
async def test_anyone_can_ask_which_profile_answers(world):
    assert (await world.member().asks("/profile")).text == "This is the profile default."
    assert "Only an admin" in (await world.member().asks("/profile list")).text


@pytest.mark.platforms("telegram")
async def test_cards_and_settings_follow_a_rename_which_waits_for_a_running_card(world, kanban):
    await world.cli("profile", "create", "writer", "--no-alias")
    world.configure(kanban={"default_assignee": "writer", "profiles": ["default", "writer"]})
    card = await kanban.create("Draft --assignee writer")
    await kanban(f"claim {card}")
    assert f"working on {card}" in (await world.cli("profile", "rename", "writer", "author")).err
    await kanban(f"reclaim {card}")
    home = f"{os.uname().nodename if kanban.url else ''}:default"
    await kanban.sql("INSERT INTO checkouts VALUES ($1, 'working', $2, 'writer', 'main', '', NULL, NULL)", card, home)

    assert (await world.cli("profile", "rename", "writer", "author")).code == 0
    assert await kanban.sql("SELECT assignee FROM cards") == [("author",)]
    assert await kanban.sql("SELECT profile FROM checkouts") == [("author",)]
    saved = (await world.cli("config", "--json")).json["kanban"]
    assert (saved["default_assignee"], saved["profiles"]) == ("author", ["default", "author"])
