"""Imports a whole Hermes home, one profile at a time."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from core.base.errors import ConfigError, UserError
from core.base.home import DEFAULT_PROFILE, Home
from core.base.text import Phrase, code
from core.kanban.service import BOARDS, BoardService
from core.maintenance import former_admins
from core.services import Services
from core.sessions import authorization
from core.storage.dialect import SqliteStore
from core.storage.notifier import Notifier
from core.storage.snapshot import SIDE_FILES, snapshot
from gateway.config.check import check_profile
from gateway.config.files import read_text
from gateway.hermes import boards, files, jobs, memories, paired_users, sessions
from gateway.hermes.migration import Migration, MigrationReport
from gateway.hermes.origins import SessionOrigins
from gateway.service import instance
from gateway.tty.progress import Progress
from gateway.wiring import Wiring

_MARKER_FILES = ("config.yaml", ".env", "state.db", "kanban.db")
_HANDLED_NAMES = {
    *files.SINGLE_FILES,
    *_MARKER_FILES,
    "skills",
    "scripts",
    "cron",
    "memories",
    "sessions",
    "kanban",
    "profiles",
    "platforms",
    "pairing",
    "auth.json",
}


async def import_home(services: Services, source: Path, progress: Progress, *, dry_run: bool) -> MigrationReport:
    """Import the home at `source`. A dry run does the same work on a temporary copy of Talaria's home."""
    root, report = services.home.for_profile(DEFAULT_PROFILE), MigrationReport()
    if not any((source / name).is_file() for name in _MARKER_FILES) or (source / "talaria.db").exists():
        raise UserError("{path} is not a Hermes home. Name one with --from.", path=str(source))
    if root.path.resolve().is_relative_to(source.resolve()):
        raise UserError("Talaria's home is inside {path}. Set TALARIA_HOME to a folder of its own.", path=str(source))
    with tempfile.TemporaryDirectory() if dry_run else _migration_lock(root) as scratch:
        for name in Home(source).profiles():
            home = root.for_profile(name)
            target = _copy_for_dry_run(home, Path(scratch, "home")) if dry_run else home
            target.create()
            async with Wiring(target, services.environ, secrets=services.secrets) as target_services:
                migration = Migration(Home(source, name).path, home, target_services, Path(scratch), report, progress)
                await _import_profile(migration, Home(source, name).config_file)
    services.profiles.refresh()
    return report


@contextlib.contextmanager
def _migration_lock(root: Home) -> Iterator[str]:
    """Keep other imports out, and yield a scratch folder. Any that a killed import left behind is deleted."""
    root.create()
    with instance.claim(root, "migration", instance.Instance()):
        for stale in root.runtime.glob("hermes-*"):
            shutil.rmtree(stale)
        with tempfile.TemporaryDirectory(dir=root.runtime, prefix="hermes-") as scratch:
            yield scratch


def _copy_for_dry_run(home: Home, root: Path) -> Home:
    (copy := Home(root, home.profile)).create()
    for file, name in ((home.config_file, "config.yaml"), (home.env_file, ".env")):
        if file.exists():
            shutil.copyfile(file, copy.path / name)
    for name in ("talaria.db", "kanban.db"):
        if (home.path / name).exists():
            snapshot(home.path / name, copy.path / name)
    return copy


async def _import_profile(migration: Migration, config_file: Path) -> None:
    if config_file.parent != migration.source:
        await files.copy_files(migration, [("config.yaml", config_file)])
    await files.import_files(migration)
    try:
        _check_settings(migration)
    except ConfigError as error:
        message = str(error).replace(str(migration.services.home.root), str(migration.home.root))
        raise UserError("{error}\nThe import stopped there. Fix that, and run it again.", error=message) from None
    if members := authorization.listed_members(migration.services.profile.settings):
        migration.report.notes.append(former_admins.describe(map(code, members)))
    await paired_users.import_paired_users(migration)
    await paired_users.turn_pairing_on(migration)
    with migration.open_database("state.db") as state:
        origins = SessionOrigins(migration, state)
        await memories.import_memories(migration, state, origins)
        await sessions.import_sessions(migration, state, origins)
    await jobs.import_jobs(migration)
    if migration.home.profile == DEFAULT_PROFILE:
        await _import_boards(migration)
    _report_unused_files(migration)


async def _import_boards(migration: Migration) -> None:
    if not migration.is_dry_run:
        service = migration.services.get(BoardService)
        await boards.import_boards(migration, service.store, is_postgres=service.is_shared)
        return
    # A dry run always uses SQLite, because the copied settings may name a real PostgreSQL server.
    home = migration.services.home
    store = SqliteStore(home.path / "kanban.db", BOARDS, Notifier(home.runtime / "board"))
    try:
        await boards.import_boards(migration, store, is_postgres=False)
    finally:
        await store.close()


def _check_settings(migration: Migration) -> None:
    """Report imported settings that have no effect, and paths that still point into Hermes's home."""
    profile = migration.services.profile
    if ineffective := [
        diagnostic.key for diagnostic in check_profile(profile) if diagnostic.kind in ("unknown", "unsupported")
    ]:
        migration.report_skipped(", ".join(ineffective), Phrase("These settings were copied, and have no effect here."))
    for file in (profile.home.config_file, profile.home.env_file):
        if any(mention in read_text(file) for mention in (f"{migration.source}/", "/.hermes/")):
            note = Phrase("{file} still names a path in Hermes's home.", file=str(migration.home.path / file.name))
            migration.report.notes.append(note)


def _report_unused_files(migration: Migration) -> None:
    if (migration.source / "auth.json").exists():
        reason = Phrase(
            "A sign-in cannot be shared. If you use one, run {command}.", command=code("talaria auth login")
        )
        migration.report_skipped("auth.json", reason)
    names = (path.name for path in migration.source.glob("*"))
    unused = sorted(name for name in names if name not in _HANDLED_NAMES and not name.endswith((*SIDE_FILES, ".lock")))
    if unused:
        migration.report_skipped(", ".join(unused), Phrase("Talaria has no use for these."))
