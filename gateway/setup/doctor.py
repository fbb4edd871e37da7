"""The checks behind `talaria doctor` and `talaria setup`. Each failed check names its fix."""

import asyncio
import shutil
import stat
from collections.abc import Awaitable, Sequence

from core.acp.health import check_agent
from core.base.errors import UserError
from core.base.text import Phrase, Text, code, lines, plain_text
from core.kanban.service import BoardService
from core.models import presets, providers
from core.models.errors import ModelError
from core.models.messages import User
from core.models.model import ModelRequest, Payer
from core.models.remote import RemoteModel
from core.platforms.types import OPERATOR
from core.repos.health import check_repository
from core.services import Services
from core.settings.models import ModelConfig
from core.settings.profiles import Profile
from core.storage.dialect import fetch_value
from core.storage.sqlite import StorageError
from core.terminals import health
from core.terminals.terminals import Terminals
from core.tools.registry import ToolRegistry
from gateway import VERSION
from gateway.config.check import check_profile
from gateway.config.setup_problems import setup_problems
from gateway.service.daemon import NO_LINGER_WARNING, Daemon, shell_only_variable_warnings
from gateway.wiring import platforms_on

CHECK_TIMEOUT_SECONDS = 120  # a local model may have to load first, or a backend to pull its image
MIN_FREE_MB = 200

_STATUS_SYMBOLS = {True: "✓", None: "·", False: "✗"}

Finding = tuple[bool | None, Text]  # whether it passed, and its message; None marks information only


def checks_by_area(services: Services) -> dict[str, Awaitable[Sequence[Finding]]]:
    """Return each check, not yet awaited, under the heading that it is shown with."""
    profile = services.profile
    return {
        "Settings": _check_settings(profile),
        "Storage": _check_storage(services),
        "Service": _check_service(services),
        **{name.title(): profile.platforms[name].check(section) for name, section in platforms_on(profile).items()},
        **{f"Repository {name}": check_repository(services, name) for name in profile.settings.repos},
        "Tools": _check_tools(services),
        "Models": _check_models(services),
    }


async def run_check(check: Awaitable[Sequence[Finding]]) -> Sequence[Finding]:
    """Await a check, and turn an error or a timeout into a failed finding."""
    try:
        return await asyncio.wait_for(check, CHECK_TIMEOUT_SECONDS)
    except UserError as error:
        return [(False, error.text)]
    except TimeoutError:
        return [(False, Phrase("No answer came in {count} seconds. Check the address.", count=CHECK_TIMEOUT_SECONDS))]


def format_findings(findings: Sequence[Finding]) -> Text:
    return lines(*((f"  {_STATUS_SYMBOLS[passed]} ", text) for passed, text in findings))


async def check_model(services: Services, profile: Profile, config: ModelConfig) -> Sequence[Finding]:
    """Send the model one short request, with no retry or fallback that could hide a bad key."""
    if preset := presets.preset_name_for(profile, config):
        config = presets.get_valid_preset(profile, preset).aggregator
    endpoint = providers.resolve_endpoint(profile, config)
    request = ModelRequest(
        Payer(OPERATOR.id, source="doctor", is_admin=True), "", [User("Reply with the one word: ready")]
    )
    try:
        await RemoteModel(services, profile, endpoint).answer(request)
    except ModelError as error:
        fix = Phrase("Check the key, the model's name and the address, {url}.", url=endpoint.base_url)
        return [(False, (error.text, "\n    ", fix))]
    return [(True, Phrase("{model} answers.", model=endpoint.label))]


async def _check_settings(profile: Profile) -> Sequence[Finding]:
    diagnostics = check_profile(profile)
    findings: list[Finding] = [
        (True, Phrase("config.yaml and .env are valid.")),
        *((False, problem) for problem in setup_problems(profile)),
    ]
    findings += [(None, diagnostic.text) for diagnostic in diagnostics if diagnostic.kind != "unsupported"]
    if count := sum(diagnostic.kind == "unsupported" for diagnostic in diagnostics):
        findings.append(
            (None, Phrase("Hermes settings with no effect: {count}. `talaria config check` lists them.", count=count))
        )
    return findings


async def _check_models(services: Services) -> Sequence[Finding]:
    profile = services.profile
    configs = (ModelConfig.model_construct(), *profile.settings.fallback_providers)  # an empty one is the main model
    results = await asyncio.gather(*(run_check(check_model(services, profile, config)) for config in configs))
    findings = [finding for result in results for finding in result]
    already_reported = tuple(plain_text(text) for _, text in findings)
    for error in presets.list_config_errors(profile):
        if not plain_text(error).endswith(already_reported):
            findings.append((False, error))
    return findings


async def _check_tools(services: Services) -> Sequence[Finding]:
    profile = services.profile
    return [
        *await health.check_terminal(services.get(Terminals), profile),
        *await services.get(ToolRegistry).mcp.check(profile),
        *[finding for name in services.home.profiles() for finding in await _check_coding_agent(services, name)],
    ]


async def _check_coding_agent(services: Services, name: str) -> Sequence[Finding]:
    """Check any profile's agent, since the gateway runs the workers of them all."""
    try:
        profile = services.profiles.get(name)
        return [(True, await check_agent(services, profile))] if profile.settings.acp_command else []
    except UserError as error:
        return [(False, (code(name), ": ", error.text))]


async def _check_storage(services: Services) -> Sequence[Finding]:
    """Check the home's permissions, the free disk space and the databases.

    The databases are opened only through SQLite. Closing a plain file handle on one would release this process's locks
    on it.
    """
    root, board = services.home.root, services.get(BoardService)
    services.home.create()
    findings: list[Finding] = []
    if root.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        findings.append((False, Phrase("Other users can look into the home. Run: chmod 700 {path}", path=str(root))))
    if (free := shutil.disk_usage(root).free // 2**20) < MIN_FREE_MB:
        findings.append((False, Phrase("The disk has only {count} MB left. Make room.", count=free)))
    query, fix = "PRAGMA quick_check(1)", Phrase("If the disk is in order, restore a backup with `talaria import`.")
    findings.append(await _check_database(str(services.db.path), services.db.read(lambda tx: tx.value(query)), fix))
    if board.is_shared:
        query, fix = "SELECT 'ok'", Phrase("Check kanban.database_url, and that PostgreSQL is running.")
    if board.store.exists:
        findings.append(
            await _check_database(board.store.location, board.store.read(lambda tx: fetch_value(tx, query)), fix)
        )
    return findings


async def _check_database(database: str, check: Awaitable[str], fix: Text) -> Finding:
    try:
        result = await check
    except StorageError as error:
        return False, (error.text, " ", fix)
    if result == "ok":
        return True, Phrase("{database} is sound.", database=database)
    return False, Phrase("{database} is damaged: {cause}. Restore a backup.", database=database, cause=result)


async def _check_service(services: Services) -> Sequence[Finding]:
    daemon = Daemon(services)
    process, unit = daemon.running, daemon.unit
    findings: list[Finding] = [(None, Phrase("The gateway is not running. `talaria gateway start` starts it."))]
    if process:
        findings = [(True, Phrase("The gateway is {state}.", state=process.state))]
        findings += [(False, f"{platform}: {cause}") for platform, cause in process.troubles.items()]
        if process.version != VERSION:
            findings.append((False, Phrase("It is version {old}. Run `talaria gateway restart`.", old=process.version)))
    if unit is None:
        findings.append((None, Phrase("No service starts it at boot. `talaria gateway install` adds one.")))
    elif unit.system or await asyncio.to_thread(unit.is_linger_enabled):
        findings.append((True, Phrase("It is installed as {file}.", file=str(unit.file))))
    else:
        findings.append((False, NO_LINGER_WARNING))
    findings += [(None, warning) for warning in shell_only_variable_warnings(services.profile)]
    return findings
