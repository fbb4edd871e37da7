"""A whole Hermes home, profile by profile. A dry run does the same work on a stand-in for Talaria's home."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from core.board.service import BOARDS, BoardService
from core.home import DEFAULT_PROFILE, Home
from core.refusal import BadConfig, Refusal
from core.services import Services
from core.storage.doorbell import Doorbell
from core.storage.portable import SqliteStore
from core.storage.snapshot import SIDE_FILES, snapshot
from core.text import Phrase, code
from gateway import instance
from gateway.config.files import read_text
from gateway.config.review import remarks
from gateway.hermes import boards, files, history, jobs, memories, people
from gateway.hermes.move import Move, Report
from gateway.hermes.origins import Origins
from gateway.progress import Progress
from gateway.wiring import Wiring

_SIGNS = ("config.yaml", ".env", "state.db", "kanban.db")
_READ = {*files.SINGLE, *_SIGNS, "skills", "scripts", "cron", "memories", "sessions", "kanban", "profiles"}
_READ |= {"platforms", "pairing", "auth.json"}


async def bring(services: Services, source: Path, progress: Progress, *, dry_run: bool) -> Report:
    root, report = services.home.of(DEFAULT_PROFILE), Report()
    if not any((source / name).is_file() for name in _SIGNS) or (source / "talaria.db").exists():
        raise Refusal("{path} is not a Hermes home. Name one with --from.", path=str(source))
    if root.path.resolve().is_relative_to(source.resolve()):
        raise Refusal("Talaria's home is inside {path}. Set TALARIA_HOME to a folder of its own.", path=str(source))
    with tempfile.TemporaryDirectory() if dry_run else _alone_in(root) as scratch:
        for name in Home(source).profiles():
            home = root.of(name)
            written = _stand_in(home, Path(scratch, "home")) if dry_run else home
            written.create()
            async with Wiring(written, services.environ, secrets=services.secrets) as own:
                move = Move(Home(source, name).path, home, own, Path(scratch), report, progress)
                await _bring_profile(move, Home(source, name).config_file)
    services.profiles.refresh()
    return report


@contextlib.contextmanager
def _alone_in(root: Home) -> Iterator[str]:
    """Yields a scratch folder. One that a killed import left is cleared."""
    root.create()
    with instance.claim(root, "migration", instance.Instance()):
        for stale in root.runtime.glob("hermes-*"):
            shutil.rmtree(stale)
        with tempfile.TemporaryDirectory(dir=root.runtime, prefix="hermes-") as scratch:
            yield scratch


def _stand_in(home: Home, root: Path) -> Home:
    (copy := Home(root, home.profile)).create()
    for file, name in ((home.config_file, "config.yaml"), (home.env_file, ".env")):
        if file.exists():
            shutil.copyfile(file, copy.path / name)
    for name in ("talaria.db", "kanban.db"):
        if (home.path / name).exists():
            snapshot(home.path / name, copy.path / name)
    return copy


async def _bring_profile(move: Move, config_file: Path) -> None:
    if config_file.parent != move.source:
        await files.place(move, [("config.yaml", config_file)])
    await files.bring(move)
    try:
        _review_settings(move)
    except BadConfig as fault:
        shown = str(fault).replace(str(move.services.home.root), str(move.home.root))
        raise Refusal("{error}\nThe import stopped there. Fix that, and run it again.", error=shown) from None
    await people.bring(move)
    with move.database("state.db") as state:
        origins = Origins(move, state)
        await memories.bring(move, state, origins)
        await history.bring(move, state, origins)
    await jobs.bring(move)
    if move.home.profile == DEFAULT_PROFILE:
        await _bring_boards(move)
    _list_the_rest(move)


async def _bring_boards(move: Move) -> None:
    if not move.is_dry:
        await boards.bring(
            move, move.services.get(BoardService).store, is_postgres=move.services.get(BoardService).is_shared
        )
        return
    home = move.services.home  # its settings may name a real PostgreSQL
    store = SqliteStore(home.path / "kanban.db", BOARDS, Doorbell(home.runtime / "board"))
    try:
        await boards.bring(move, store, is_postgres=False)
    finally:
        await store.close()


def _review_settings(move: Move) -> None:
    profile = move.services.profile
    if idle := [each.key for each in remarks(profile) if each.kind in ("unknown", "unsupported")]:
        move.leave(", ".join(idle), Phrase("These settings were copied, and have no effect here."))
    for file in (profile.home.config_file, profile.home.env_file):
        if any(mention in read_text(file) for mention in (f"{move.source}/", "/.hermes/")):
            note = Phrase("{file} still names a path in Hermes's home.", file=str(move.home.path / file.name))
            move.report.notes.append(note)


def _list_the_rest(move: Move) -> None:
    if (move.source / "auth.json").exists():
        why = Phrase("A sign-in cannot be shared. If you use one, run {command}.", command=code("talaria auth login"))
        move.leave("auth.json", why)
    names = (path.name for path in move.source.glob("*"))
    if rest := sorted(name for name in names if name not in _READ and not name.endswith((*SIDE_FILES, ".lock"))):
        move.leave(", ".join(rest), Phrase("Talaria has no use for these."))
