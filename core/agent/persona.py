"""Loads the agent's persona: `SOUL.md`, and an optional personality that is added to it."""

import contextlib
import logging
from functools import lru_cache
from pathlib import Path

from core.agent import documents
from core.base.errors import UserError
from core.sessions.sessions import Session
from core.settings.profiles import Profile

log = logging.getLogger(__name__)

DEFAULT_SOUL = "You are Talaria, an assistant in a team's chat. Be direct and brief. Use your tools rather than guess."


def load_soul(profile: Profile) -> str:
    """Return the profile's `SOUL.md`, creating it with the default text if it is missing."""
    path = profile.home.path / "SOUL.md"
    try:
        status = path.stat()
    except OSError:
        with contextlib.suppress(OSError), path.open("x", encoding="utf-8") as file:
            print(DEFAULT_SOUL, file=file)
        return DEFAULT_SOUL
    return _read(path, (status.st_ino, status.st_ctime_ns, status.st_size)) or DEFAULT_SOUL


def personality_name(profile: Profile, session: Session) -> str:
    """Return the session's choice, which is empty if it chose none, or else the default."""
    return str(session.options.get("personality", profile.settings.display.personality))


def get_personality(profile: Profile, name: str) -> str:
    found = profile.settings.personalities.get(name, "")
    if isinstance(found, str):
        return found
    parts = (found.system_prompt, found.tone and f"Tone: {found.tone}", found.style and f"Style: {found.style}")
    return "\n".join(filter(None, parts))


@lru_cache(maxsize=64)
def _read(path: Path, stamp: object) -> str:
    """Read the file. `stamp` is part of the cache key, so that a changed file is read again."""
    try:
        return documents.read(path)
    except UserError as error:
        log.warning("Using the built-in persona. %s", error)
        return ""
