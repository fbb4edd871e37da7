"""Temporary files that tools keep on the gateway's host, out of reach of sandboxed commands."""

import shutil
import tempfile
from datetime import date, timedelta
from pathlib import Path

from core.settings.profiles import Profile

RETENTION_DAYS = 7


def cache_folder(profile: Profile, name: str) -> Path:
    path = profile.home.path / "cache" / name
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def new_file(profile: Profile, name: str) -> Path:
    """Return an unused path with this file name. It also deletes expired files, so call it off the event loop."""
    days, today = cache_folder(profile, "tools"), date.today()
    for day in days.iterdir():
        if day.name < str(today - timedelta(RETENTION_DAYS)):
            shutil.rmtree(day, ignore_errors=True)
    return Path(tempfile.mkdtemp(dir=cache_folder(profile, f"tools/{today}"))) / name
