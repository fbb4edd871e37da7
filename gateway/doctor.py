"""The checks behind `talaria doctor` and `talaria setup`. A finding that is not good names its fix."""

import asyncio
import shutil
import stat
from collections.abc import Awaitable, Sequence

from core.board.service import BoardService
from core.chat.vocabulary import OPERATOR
from core.models import presets, providers
from core.models.messages import User
from core.models.model import ModelError, Payer, Request
from core.models.remote import Remote
from core.refusal import Refusal
from core.services import Services
from core.settings.models import Slot
from core.settings.profiles import Profile
from core.storage.portable import first
from core.storage.sqlite import StorageFailure
from core.terminals import health
from core.terminals.terminals import Terminals
from core.text import Phrase, Text, lines, plain
from core.tools.toolbox import Toolbox
from gateway import VERSION
from gateway.config.review import remarks
from gateway.daemon import NO_LINGER, Daemon
from gateway.running import gaps
from gateway.wiring import platforms_on

PATIENCE_SECONDS = 120  # a local model may have to load first, and a backend its image
LEAST_FREE_MB = 200

_MARKS = {True: "✓", None: "·", False: "✗"}

Finding = tuple[bool | None, Text]  # None: worth knowing, and no fault


def examinations(services: Services) -> dict[str, Awaitable[Sequence[Finding]]]:
    profile = services.profile
    return {
        "Settings": _settings(profile),
        "Storage": _storage(services),
        "Service": _service(services),
        **{name.title(): profile.platforms[name].check(section) for name, section in platforms_on(profile).items()},
        "Tools": _tools(services),
        "Models": _models(services),
    }


async def outcome(examination: Awaitable[Sequence[Finding]]) -> Sequence[Finding]:
    try:
        return await asyncio.wait_for(examination, PATIENCE_SECONDS)
    except Refusal as refusal:
        return [(False, refusal.text)]
    except TimeoutError:
        return [(False, Phrase("No answer came in {count} seconds. Check the address.", count=PATIENCE_SECONDS))]


def drawn(findings: Sequence[Finding]) -> Text:
    return lines(*((f"  {_MARKS[good]} ", text) for good, text in findings))


async def try_model(services: Services, profile: Profile, slot: Slot) -> Sequence[Finding]:
    """One short request, with no retry or fallback that could hide a bad key."""
    if preset := presets.named_by(profile, slot):
        slot = presets.checked(profile, preset).aggregator
    endpoint = providers.resolve(profile, slot)
    request = Request(Payer(OPERATOR.id, source="doctor"), "", [User("Reply with the one word: ready")])
    try:
        await Remote(services, profile, endpoint).answer(request)
    except ModelError as error:
        fix = Phrase("Check the key, the model's name and the address, {url}.", url=endpoint.base_url)
        return [(False, (error.text, "\n    ", fix))]
    return [(True, Phrase("{model} answers.", model=endpoint.label))]


async def _settings(profile: Profile) -> Sequence[Finding]:
    found = remarks(profile)
    findings: list[Finding] = [
        (True, Phrase("config.yaml and .env are valid.")),
        *((False, gap) for gap in gaps(profile)),
    ]
    findings += [(None, each.text) for each in found if each.kind != "unsupported"]
    if count := sum(each.kind == "unsupported" for each in found):
        findings.append(
            (None, Phrase("Hermes settings with no effect: {count}. `talaria config check` lists them.", count=count))
        )
    return findings


async def _models(services: Services) -> Sequence[Finding]:
    profile = services.profile
    slots = (Slot.model_construct(), *profile.settings.fallback_providers)
    tried = await asyncio.gather(*(outcome(try_model(services, profile, slot)) for slot in slots))
    findings = [finding for each in tried for finding in each]
    said = [plain(text) for _, text in findings]
    return [*findings, *((False, fault) for fault in presets.faults(profile) if not plain(fault).endswith(tuple(said)))]


async def _tools(services: Services) -> Sequence[Finding]:
    profile = services.profile
    return [*await health.findings(services.get(Terminals), profile), *await services.get(Toolbox).mcp.check(profile)]


async def _storage(services: Services) -> Sequence[Finding]:
    """Only through SQLite: closing a plain handle on a database would drop this process's locks on it."""
    root, board = services.home.root, services.get(BoardService)
    services.home.create()
    findings: list[Finding] = []
    if root.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        findings.append((False, Phrase("Other users can look into the home. Run: chmod 700 {path}", path=str(root))))
    if (free := shutil.disk_usage(root).free // 2**20) < LEAST_FREE_MB:
        findings.append((False, Phrase("The disk has only {count} MB left. Make room.", count=free)))
    check, fix = "PRAGMA quick_check(1)", Phrase("If the disk is in order, restore a backup with `talaria import`.")
    findings.append(await _soundness(str(services.db.path), services.db.read(lambda tx: tx.value(check)), fix))
    if board.is_shared:
        check, fix = "SELECT 'ok'", Phrase("Check kanban.database_url, and that PostgreSQL is running.")
    if board.store.exists:
        findings.append(await _soundness(board.store.location, board.store.read(lambda tx: first(tx, check)), fix))
    return findings


async def _soundness(database: str, check: Awaitable[str], fix: Text) -> Finding:
    try:
        verdict = await check
    except StorageFailure as failure:
        return False, (failure.text, " ", fix)
    if verdict == "ok":
        return True, Phrase("{database} is sound.", database=database)
    return False, Phrase("{database} is damaged: {cause}. Restore a backup.", database=database, cause=verdict)


async def _service(services: Services) -> Sequence[Finding]:
    daemon = Daemon(services)
    now, unit = daemon.running, daemon.unit
    findings: list[Finding] = [(None, Phrase("The gateway is not running. `talaria gateway start` starts it."))]
    if now:
        findings = [(True, Phrase("The gateway is {state}.", state=now.state))]
        findings += [(False, f"{platform}: {cause}") for platform, cause in now.troubles.items()]
        if now.version != VERSION:
            findings.append((False, Phrase("It is version {old}. Run `talaria gateway restart`.", old=now.version)))
    if unit is None:
        findings.append((None, Phrase("No service starts it at boot. `talaria gateway install` adds one.")))
    elif unit.system or await asyncio.to_thread(unit.lingers):
        findings.append((True, Phrase("It is installed as {file}.", file=str(unit.file))))
    else:
        findings.append((False, NO_LINGER))
    return findings
