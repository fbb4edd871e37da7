"""Files that tools keep for a while on the gateway's host, where no command can reach them."""

import shutil
import tempfile
from datetime import date, timedelta
from pathlib import Path

from core.settings.profiles import Profile

RETENTION_DAYS = 7


def cache_folder(profile: Profile, name: str) -> Path:
    (path := profile.home.path / "cache" / name).mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def new_file(profile: Profile, name: str) -> Path:
    """A path with this name that nothing else has. It also clears out old ones, so call it off the event loop."""
    days, today = cache_folder(profile, "tools"), date.today()
    for day in days.iterdir():
        if day.name < str(today - timedelta(RETENTION_DAYS)):
            shutil.rmtree(day, ignore_errors=True)
    return Path(tempfile.mkdtemp(dir=cache_folder(profile, f"tools/{today}"))) / name
