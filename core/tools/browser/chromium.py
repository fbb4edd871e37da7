"""Finds the Chromium that the browser tools use, or says why there can be none."""

import importlib.util
import shutil

from core.base.files import expand_user
from core.services import Services
from core.settings.profiles import Profile
from core.terminals import landlock
from core.terminals.confinement.host_support import can_supervise

HEADLESS_SHELLS = ("chromium-headless-shell", "chrome-headless-shell")
# A full browser needs a named Unix socket, which the sandbox can allow only on a new kernel.
FULL_BROWSERS = ("chromium", "chromium-browser", "google-chrome")


class Chromium:
    """Looks once in a process, because a session's tools must not change."""

    def __init__(self, services: Services) -> None:
        self._found: dict[str, str | None] = {}

    def find(self, profile: Profile) -> str | None:
        """Return the program's path, or None if the browser cannot run here."""
        named = profile.settings.browser.executable_path
        if named not in self._found:
            self._found[named] = None if missing_requirement(profile) else _find_program(profile)
        return self._found[named]


def missing_requirement(profile: Profile) -> str:
    """Return what the operator must supply before the browser can run, if anything."""
    if not importlib.util.find_spec("playwright"):
        return "The browser needs Playwright: install Talaria with its `browser` extra."
    if not (landlock.version() and can_supervise()):
        return "The browser runs only in the sandbox, which this host lacks. See `talaria doctor`."
    if not _find_program(profile):
        return "The browser needs Chromium: install chromium-headless-shell, or correct `browser.executable_path`."
    return ""


def _find_program(profile: Profile) -> str | None:
    if named := profile.settings.browser.executable_path:
        return shutil.which(expand_user(named).absolute().as_posix())
    names = HEADLESS_SHELLS + (FULL_BROWSERS if landlock.version() >= landlock.NAMED_SOCKETS_VERSION else ())
    return next(filter(None, (shutil.which(name, path=profile.env.get("PATH")) for name in names)), None)
