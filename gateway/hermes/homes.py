"""A whole Hermes home, profile by profile. A dry run does the same work on a stand-in for Talaria's home."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from core.base.errors import ConfigError, UserError
from core.base.home import DEFAULT_PROFILE, Home
from core.base.text import Phrase, code
from core.kanban.service import BOARDS, BoardService
from core.services import Services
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
}
_HANDLED_NAMES |= {"platforms", "pairing", "auth.json"}


async def import_home(services: Services, source: Path, progress: Progress, *, dry_run: bool) -> MigrationReport:
    root, report = services.home.for_profile(DEFAULT_PROFILE), MigrationReport()
    if not any((source / name).is_file() for name in _MARKER_FILES) or (source / "talaria.db").exists():
        raise UserError("{path} is not a Hermes home. Name one with --from.", path=str(source))
    if root.path.resolve().is_relative_to(source.resolve()):
        raise UserError("Talaria's home is inside {path}. Set TALARIA_HOME to a folder of its own.", path=str(source))
    with tempfile.TemporaryDirectory() if dry_run else _migration_lock(root) as scratch:
        for name in Home(source).profiles():
            home = root.for_profile(name)
            written = _copy_for_dry_run(home, Path(scratch, "home")) if dry_run else home
            written.create()
            async with Wiring(written, services.environ, secrets=services.secrets) as own:
                move = Migration(Home(source, name).path, home, own, Path(scratch), report, progress)
                await _import_profile(move, Home(source, name).config_file)
    services.profiles.refresh()
    return report


@contextlib.contextmanager
def _migration_lock(root: Home) -> Iterator[str]:
    """Yields a scratch folder. One that a killed import left is cleared."""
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


async def _import_profile(move: Migration, config_file: Path) -> None:
    if config_file.parent != move.source:
        await files.copy_files(move, [("config.yaml", config_file)])
    await files.import_files(move)
    try:
        _check_settings(move)
    except ConfigError as fault:
        shown = str(fault).replace(str(move.services.home.root), str(move.home.root))
        raise UserError("{error}\nThe import stopped there. Fix that, and run it again.", error=shown) from None
    await paired_users.import_paired_users(move)
    with move.open_database("state.db") as state:
        origins = SessionOrigins(move, state)
        await memories.import_memories(move, state, origins)
        await sessions.import_sessions(move, state, origins)
    await jobs.import_jobs(move)
    if move.home.profile == DEFAULT_PROFILE:
        await _import_boards(move)
    _report_unused_files(move)


async def _import_boards(move: Migration) -> None:
    if not move.is_dry_run:
        await boards.import_boards(
            move, move.services.get(BoardService).store, is_postgres=move.services.get(BoardService).is_shared
        )
        return
    home = move.services.home  # its settings may name a real PostgreSQL
    store = SqliteStore(home.path / "kanban.db", BOARDS, Notifier(home.runtime / "board"))
    try:
        await boards.import_boards(move, store, is_postgres=False)
    finally:
        await store.close()


def _check_settings(move: Migration) -> None:
    profile = move.services.profile
    if idle := [each.key for each in check_profile(profile) if each.kind in ("unknown", "unsupported")]:
        move.report_skipped(", ".join(idle), Phrase("These settings were copied, and have no effect here."))
    for file in (profile.home.config_file, profile.home.env_file):
        if any(mention in read_text(file) for mention in (f"{move.source}/", "/.hermes/")):
            note = Phrase("{file} still names a path in Hermes's home.", file=str(move.home.path / file.name))
            move.report.notes.append(note)


def _report_unused_files(move: Migration) -> None:
    if (move.source / "auth.json").exists():
        why = Phrase("A sign-in cannot be shared. If you use one, run {command}.", command=code("talaria auth login"))
        move.report_skipped("auth.json", why)
    names = (path.name for path in move.source.glob("*"))
    if rest := sorted(
        name for name in names if name not in _HANDLED_NAMES and not name.endswith((*SIDE_FILES, ".lock"))
    ):
        move.report_skipped(", ".join(rest), Phrase("Talaria has no use for these."))
