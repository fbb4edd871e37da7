"""Where each person's files are."""

from pathlib import Path
from urllib.parse import quote

from core.chat.vocabulary import Caller
from core.settings.profiles import Profile


def workspace_of(profile: Profile, caller: Caller) -> Path:
    """Admins share one; each member has their own. It may not exist yet."""
    folder = profile.home.path / "workspaces"
    return folder / "main" if caller.is_admin else folder / "people" / quote(caller.id, safe="")
