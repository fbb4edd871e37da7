"""What a process imports is most of its start and its memory, so each must leave out what it does not use."""

import re
import subprocess
import sys

import pytest

from core.base.discovery import find_instances
from core.base.errors import UserError
from core.base.text import plain_text
from core.commands.command import Surface
from core.commands.grammar import HelpRequested
from core.commands.index import read_index
from core.commands.registry import CommandRegistry
from core.runs.run import SourceKind
from core.runs.source import Source
from core.tools.index import read_index as read_tool_index
from core.tools.tool import Tool
from gateway.config.packages import COMMAND_INDEX, COMMAND_PACKAGES, TOOL_INDEX, TOOL_PACKAGE
from gateway.run_sources import load_source_class
from tests.unit.test_lazy_imports import HEAVY
from tests.world.gateways import PROJECT
from tests.world.rig import until

pytestmark = pytest.mark.platforms("telegram")

SETTINGS = {"pydantic", "pydantic_settings"}
CHAT = SETTINGS | {"aiogram", "aiohttp"}
NOT_FOR_A_CHAT = (
    *("adapters.discord.adapter", "adapters.slack.adapter", "core.builtin.commands.", "core.cron.firings"),
    *("core.guard.guard", "core.kanban.chat.", "core.kanban.dispatch.source", "core.maintenance.erase_sessions"),
    *("core.network.policy", "core.network.requests", "core.search.words", "core.terminals.checkpoints"),
    *("core.terminals.remote", "gateway.backup", "gateway.console", "gateway.hermes", "gateway.setup", "gateway.web"),
    *("adapters.matrix.adapter", "adapters.web.adapter", "core.acp", "core.repos.forges"),
    *("core.builtin.tools.file", "core.builtin.tools.kanban", "core.builtin.tools.terminal", "core.tools.terminal"),
    *("core.approvals", "core.chat.media", "core.guard.risks", "core.models.mixture"),
    *("core.parsers", "core.terminals.machine", "core.terminals.sandbox", "core.webhooks.intake"),
    *("core.cron.jobs", "core.kanban.cards", "core.terminals.snapshots"),
    *("h11", "python_socks", "aiohttp.web"),
)
NOT_FOR_A_LISTING = ("core.chat.inbox", "core.models.factory", "core.terminals.terminals", "core.tools.tool")
NOT_FOR_SETTINGS_OR_CARDS = ("core.platforms.incoming", "core.runs.run")


def imported_in(verbose_output):
    modules = set(re.findall(r"^import '([\w.]+)'", verbose_output, re.MULTILINE))
    assert "gateway.cli" in modules
    return modules


@pytest.mark.process
async def test_a_gateway_that_has_only_chatted_has_loaded_no_other_feature(world):
    world.environ["PYTHONVERBOSE"] = "1"
    await world.admin().asks("hi")
    # The menu and the check of the settings come a few seconds after the start.
    await until(lambda: world.platform.menu and "import 'gateway.config.check'" in world.gateway.log.read_text())
    modules = imported_in(world.gateway.log.read_text())
    assert modules & HEAVY <= CHAT
    assert {name for name in modules if name.startswith(NOT_FOR_A_CHAT)} == set()


@pytest.mark.parametrize(
    ("line", "packages"),
    [
        ("--version", set()),
        ("--help", set()),
        ("gateway status", set()),
        ("sessions list", set()),
        ("kanban create Card", set()),
        ("kanban list", set()),
        ("cron list", set()),
        ("config get model.default", SETTINGS),
        ("config check", SETTINGS),
        ("moa list", SETTINGS),
        ("mcp list", SETTINGS),
    ],
)
async def test_a_terminal_command_loads_only_what_it_needs(world, line, packages):
    command = [sys.executable, "-v", "-m", "talaria", *line.split()]
    environ = world.environ | {"PYTHONPATH": str(PROJECT)}
    ran = subprocess.run(command, env=environ, cwd=world.folder, capture_output=True, text=True)  # noqa: ASYNC221
    assert ran.stdout
    modules = imported_in(ran.stderr)
    assert modules & HEAVY == packages
    assert modules.isdisjoint(NOT_FOR_A_LISTING)
    if packages == SETTINGS or line.startswith("kanban"):
        assert modules.isdisjoint(NOT_FOR_SETTINGS_OR_CARDS)


@pytest.mark.parametrize("kind", SourceKind)
def test_every_kind_of_run_has_a_source(kind):
    assert issubclass(load_source_class(kind), Source)


async def test_each_indexed_tool_is_listed_as_it_is_defined():
    listings = read_tool_index(TOOL_INDEX)
    assert listings.keys() == {tool.name for tool in find_instances(TOOL_PACKAGE, Tool)}
    for listing in listings.values():
        tool = await listing.load()
        assert vars(listing) == vars(tool.listing)


@pytest.mark.parametrize("surface", [Surface.CHAT, Surface.CLI])
def test_the_index_changes_no_answer_of_the_registry(surface):
    def outcome(registry, words):
        try:
            return registry.parse_argv(words, surface)
        except (UserError, HelpRequested) as stopped:
            return plain_text(stopped.text)

    index, whole = read_index(COMMAND_INDEX), CommandRegistry(COMMAND_PACKAGES)
    paths = [path.split() for command in whole.all(surface) for path in (command.path, *command.aliases)]
    for words in (line for path in paths for line in (path, [*path, "two", "words"], [*path, "--help"])):
        assert outcome(CommandRegistry(COMMAND_PACKAGES, index=index), words) == outcome(whole, words), words
