"""Restores a backup. It is unpacked and checked in a staging folder first, so a bad backup changes nothing."""

import contextlib
import json
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from core.base.errors import UserError
from core.base.home import DEFAULT_PROFILE, Home
from core.base.host import HostKind
from core.base.text import Phrase, Text
from core.delivery.outbox import Outbox
from core.runs.run import Outcome, RunResult
from core.runs.runner import Runner
from core.services import Services
from core.sessions import web_sign_ins
from core.storage.sqlite import Tx
from gateway.backup.unpack import Archive
from gateway.service import instance
from gateway.tty.progress import progress_line
from gateway.wiring import Wiring

_KEPT_FOLDERS = ("run", "locks", "logs", "backups")


@dataclass(frozen=True)
class RestoreResult:
    """The links that were not restored, and the folder to which the previous files were moved."""

    links_left_out: list[str]
    set_aside: Path | None = None

    @property
    def warnings(self) -> tuple[Text, ...]:
        links, count = ", ".join(self.links_left_out[:10]), len(self.links_left_out)
        warning = Phrase("Left out {count} links that lead outside their folder: {links}", count=count, links=links)
        return (warning,) if links else ()


async def restore_home(services: Services, archive: Archive, *, force: bool, any_size: bool) -> RestoreResult:
    """Restore a whole home. With `force`, existing files are first moved to its `backups` folder."""
    home = services.home.for_profile(DEFAULT_PROFILE)
    _check_stopped(home)
    if _replaceable_entries(home.path) and not force:
        raise UserError(
            "{path} is in use. --force restores anyway, and moves what is there into its backups folder.",
            path=str(home.path),
        )
    with _staging_home(home) as staging:
        links = await _unpack_and_prepare(services.environ, archive, staging, home, any_size)
        with instance.claim(home, HostKind.GATEWAY, instance.Instance()):  # so that no gateway starts meanwhile
            _check_stopped(home, ignore=HostKind.GATEWAY)
            aside = _move_to_backups(home.path)
            for entry in _replaceable_entries(staging.path):
                entry.rename(home.path / entry.name)
    return RestoreResult(links, aside)


async def restore_profile(services: Services, archive: Archive, home: Home, *, any_size: bool) -> RestoreResult:
    """Restore a profile's backup as the new profile `home`."""
    with _staging_home(home) as staging:
        links = await _unpack_and_prepare(services.environ, archive, staging, home, any_size)
        home.path.parent.mkdir(mode=0o700, exist_ok=True)
        staging.path.rename(home.path)
    return RestoreResult(links)


@contextlib.contextmanager
def _staging_home(home: Home) -> Iterator[Home]:
    try:
        home.for_profile(DEFAULT_PROFILE).create()
        with tempfile.TemporaryDirectory(dir=home.root, prefix=".draft-") as scratch:
            (staging := Home(Path(scratch), home.profile)).create()
            yield staging
    except OSError as error:
        raise UserError("Cannot restore into {path}: {cause}.", path=str(home.path), cause=str(error)) from None


async def _unpack_and_prepare(
    environ: Mapping[str, str], archive: Archive, staging: Home, home: Home, any_size: bool
) -> list[str]:
    """Unpack into `staging` and make its databases ready to run in `home`. Returns the links that were left out."""
    with progress_line() as progress:
        links = archive.unpack(staging.path, progress, any_size=any_size)
    for profile_home in map(staging.for_profile, staging.profiles()):
        if (profile_home.path / "talaria.db").exists():
            async with Wiring(profile_home, environ) as services:
                images = profile_home.images.relative_to(staging.path)
                await services.db.write(
                    partial(_rewrite_image_paths, Path(archive.manifest.path, images), home.path / images)
                )
                await services.db.write(services.get(Outbox).mark_as_repeats)
                await services.db.write(web_sign_ins.delete_all)  # some have been used up or ended since
                await services.db.write(partial(_end_open_runs, services))
    return links


def _rewrite_image_paths(old: Path, new: Path, tx: Tx) -> None:
    """Point the images in transcripts at the new home."""
    old_prefix, new_prefix = ('"path":' + json.dumps(f"{folder}/", ensure_ascii=False)[:-1] for folder in (old, new))
    if old_prefix != new_prefix:
        tx.run("UPDATE entries SET body = replace(body, ?1, ?2) WHERE instr(body, ?1)", old_prefix, new_prefix)


def _end_open_runs(services: Services, tx: Tx) -> None:
    """Stop the runs that were open in the backup.

    They probably continued after the backup was made, so resuming one could repeat its actions.
    """
    cause = Phrase("The gateway was restored from a backup that was made during this turn, so it will not go on.")
    while run := tx.value("SELECT min(id) FROM runs WHERE state != 'ended'"):
        services.get(Runner).end(tx, run, RunResult(Outcome.STOPPED, cause=cause))


def _check_stopped(root: Home, ignore: str = "") -> None:
    """Raise if a process of any profile is running, other than the default profile's `ignore`."""
    for home in map(root.for_profile, root.profiles()):
        for host in (lock_file.stem for lock_file in home.runtime.glob("*.alive")):
            if (home, host) != (root, ignore) and (running := instance.find(home, host)):
                raise UserError(
                    "A {host} of the profile {profile} is running, as process {pid}. Stop it first.",
                    host=host,
                    profile=home.profile,
                    pid=running.pid,
                )


def _replaceable_entries(folder: Path) -> list[Path]:
    return [
        entry for entry in folder.glob("*") if entry.name not in _KEPT_FOLDERS and not entry.name.startswith(".draft-")
    ]


def _move_to_backups(folder: Path) -> Path | None:
    if not (entries := _replaceable_entries(folder)):
        return None
    (backups := folder / "backups").mkdir(mode=0o700, exist_ok=True)
    aside = Path(tempfile.mkdtemp(prefix=time.strftime("before-import-%Y%m%d-%H%M%S-"), dir=backups))
    for entry in entries:
        entry.rename(aside / entry.name)
    return aside
