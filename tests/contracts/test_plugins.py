"""Plugins, as their users and authors meet them. `test_adapters` runs the sample platform through the contract."""

import importlib.metadata
import re
import subprocess
import sys

import pytest

from core.tools import toolset_names
from gateway.reference import tool_index
from talaria import api
from tests.world.gateways import PROJECT
from tests.world.sample import SOURCE, TOKEN
from tests.world.shortcuts import prompt_for, result_of
from tests.world.world import World

pytestmark = [pytest.mark.platforms("telegram"), pytest.mark.usefixtures("sample_plugin")]

COMMAND = '@command({}, role=Role.MEMBER)\nasync def {}(ctx: CommandContext{}):\n    "Help."\n'
TOOL = '@tool(toolset={!r}, effect=Effect.READ_ONLY)\nasync def {}(ctx: ToolContext{}):\n    "Help."\n'
PLATFORM = "value = Platform({!r}, {}, None, None, (), '', {!r})"


@pytest.fixture
async def sample_world(tmp_path):
    async with World(tmp_path, "sample") as world:
        world.configure(plugins={"load": ["sample"]})
        yield world


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Returns a function that installs a plugin with one entry point and one module."""

    def install(name, group, source):
        (info := tmp_path / "site" / "broken-1.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1\n")
        attribute = ":value" if group == "platforms" else ""
        (info / "entry_points.txt").write_text(f"[talaria.{group}]\n{name} = broken_plugin{attribute}\n")
        (info.parent / "broken_plugin.py").write_text(f"from talaria.api import *\n{source}")
        monkeypatch.syspath_prepend(info.parent)

    yield install
    sys.modules.pop("broken_plugin", None)


async def test_the_agent_answers_on_a_plugins_platform_with_its_tool_and_command(sample_world):
    ana = sample_world.group().admin("ana")
    assert await result_of(ana, "count_words", text="one two three") == "3"
    assert (await ana.asks("/roll 1")).text == "ana rolled 1."
    assert "Roll a die." in (await ana.asks("/help roll")).text


async def test_a_plugins_command_works_in_the_terminal(sample_world):
    assert (await sample_world.cli("roll", "1", "--json")).json == {"result": 1}
    assert "Roll a die." in (await sample_world.cli("help")).out
    failed = await sample_world.cli("roll", "0")
    assert (failed.code, failed.err) == (2, "A die needs at least one side.\n")


async def test_a_member_gets_a_plugins_toolset_only_when_it_is_granted(world):
    world.configure(plugins={"load": "sample"})
    assert await result_of(world.member(), "count_words", text="a b") == "There is no tool named count_words."
    world.configure(roles={"member": {"toolsets": "text"}})
    assert await result_of(world.member("dee"), "count_words", text="a b") == "2"
    assert (await world.cli("tools", "disable", "text", "--platform", "telegram", "--json")).json["text"] is False
    assert "count_words" not in (await prompt_for(world.admin())).tools


async def test_a_plugins_platform_is_configured_and_checked_like_a_built_in_one(sample_world):
    cli = sample_world.cli
    changed = await cli("config", "set", "platforms.sample.poll_seconds", "5")
    assert (changed.code, changed.err) == (0, "")
    assert (await cli("config", "get", "platforms.sample.poll_seconds", "--json")).json == 5
    assert "poll_seconds" in (await cli("config", "set", "platforms.sample.poll_seconds", "soon")).err
    sample_world.set_env(SAMPLE_POLL_SECONDS="7")
    sample_world.configure_platform(allowed_roles=["staff"], pol_seconds=1)
    remarks = (await cli("config", "check", "--json")).json["remarks"]
    assert {(remark["kind"], remark["key"]) for remark in remarks} == {
        ("conflict", "SAMPLE_POLL_SECONDS"),
        ("unknown", "platforms.sample.pol_seconds"),
        ("unsupported", "sample.allowed_roles"),
    }
    assert "The token belongs to talaria." in (await cli("doctor")).out
    assert TOKEN not in (await cli("config", "show")).out


async def test_an_installed_plugin_that_is_not_named_is_not_even_looked_for(world, monkeypatch):
    monkeypatch.setattr(importlib.metadata, "entry_points", lambda: pytest.fail("entry points were scanned"))
    assert "count_words" not in (await prompt_for(world.admin())).tools
    assert "There is no command" in (await world.cli("roll")).err


async def test_only_the_named_plugins_are_imported(world, install):
    install("broken", "commands", "raise RuntimeError('imported')")
    world.configure(plugins={"load": ["sample"]})
    assert (await world.cli("roll")).code == 0


async def test_hermess_plugins_are_reported_and_do_not_stop_a_start(world):
    world.configure(plugins={"enabled": ["sample", "disk-cleanup"]})
    report = (await world.cli("config", "check", "--json")).json
    [remark] = report["remarks"]
    assert (report["ok"], remark["key"]) == (True, "plugins.enabled")
    assert "plugins.load" in remark["message"]
    assert "count_words" not in (await prompt_for(world.admin())).tools


async def test_a_missing_plugin_is_named_and_can_be_removed_with_a_command(world):
    world.configure(plugins={"load": ["smaple"]})
    for words in (["gateway", "run"], ["roll"]):
        failed = await world.cli(*words)
        assert failed.code == 78
        assert re.search("The plugin smaple is not installed.*Installed plugins: .*sample", failed.err)
    assert (await world.cli("help")).code == 0
    assert (await world.cli("config", "unset", "plugins.load")).code == 0
    assert (await world.cli("config", "check")).code == 0


@pytest.mark.parametrize(
    ("name", "group", "source", "cause"),
    [
        ("mine", "tools", "import no_such_sdk", "No module named 'no_such_sdk'"),
        ("mine", "tools", "def (", "SyntaxError"),
        ("mine", "tools", "", "it defines no tool"),
        ("mine", "tools", TOOL.format("mine", "read_file", ""), "the tool name read_file is taken"),
        ("mine", "tools", TOOL.format("text", "count_words", ""), "the tool name count_words is taken"),
        ("mine", "tools", TOOL.format("My Tools", "mine", ""), "the toolset name My Tools must be lower-case"),
        ("mine", "tools", TOOL.format("mine", "mine", ", adapter: Adapter"), "Unable to generate pydantic-core schema"),
        ("mine", "commands", "", "it defines no command"),
        ("mine", "commands", COMMAND.format("'kanban mine'", "a", ""), "the command name kanban is taken"),
        ("mine", "commands", COMMAND.format("'a', aliases=('stop',)", "a", ""), "the command name stop is taken"),
        ("mine", "commands", COMMAND.format("'a'", "a", "") + COMMAND.format("'a'", "b", ""), "two commands"),
        ("mine", "commands", COMMAND.format("'a'", "a", ", count: 'Missing'"), "Missing"),
        ("mine", "platforms", "value = 1", "it is not a Platform"),
        ("mine", "platforms", PLATFORM.format("other", "PlatformSettings", ()), "its entry point is named mine"),
        ("mine", "platforms", PLATFORM.format("mine", "dict", ()), "does not extend PlatformSettings"),
        ("mine", "platforms", PLATFORM.format("mine", "PlatformSettings", ("typo",)), "are not settings: typo"),
        ("slack", "platforms", PLATFORM.format("slack", "PlatformSettings", ()), "the platform name slack is taken"),
    ],
)
async def test_a_broken_plugin_is_reported_with_its_cause(world, install, name, group, source, cause):
    install(name, group, source)
    failed = await world.cli("config", "set", "plugins.load", f"[sample, {name}]")
    assert re.search(f"The plugin ({name}|sample) could not be loaded", failed.err)
    assert cause in failed.err
    assert "plugins" not in (world.home / "config.yaml").read_text()


async def test_kanban_list_loads_no_plugin_and_no_heavy_package(sample_world, sample_plugin_folder):
    await sample_world.cli("kanban", "create", "A card")
    environ = sample_world.environ | {"PYTHONPATH": f"{PROJECT}:{sample_plugin_folder}"}
    command = [sys.executable, "-X", "importtime", "-m", "talaria", "kanban", "list"]
    listed = subprocess.run(command, env=environ, capture_output=True, text=True, check=True)  # noqa: ASYNC221
    imported = {line.rpartition("|")[2].strip() for line in listed.stderr.splitlines()}
    assert "A card" in listed.stdout
    assert "asyncio" in imported
    assert not imported & {"aiohttp", "importlib.metadata", "pydantic", "talaria.api"}


def test_a_built_in_tool_in_an_unlisted_toolset_is_an_error(monkeypatch):
    monkeypatch.setattr(toolset_names, "BUILT_IN", toolset_names.BUILT_IN - {"todo"})
    with pytest.raises(ValueError, match="todo would never be offered"):
        tool_index.render_index()


def test_the_manual_names_everything_in_the_api():
    manual = (PROJECT / "docs" / "plugins.md").read_text()
    assert [name for name in api.__all__ if not re.search(f"`@?{name}[`(]", manual)] == []


def test_the_sample_imports_nothing_internal():
    sources = "".join(file.read_text() for file in SOURCE.rglob("*.py"))
    assert "talaria.api" in sources
    assert not re.findall(r"^ *(?:from|import) (?:adapters|core|gateway)\b", sources, re.MULTILINE)
