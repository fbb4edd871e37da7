"""Says whether commands would be isolated, without loading what runs them."""

import logging

from core.platforms.types import Caller
from core.services import Services
from core.settings.profiles import Profile
from core.terminals import landlock

log = logging.getLogger(__name__)


class Isolation:
    """Warns once in a process if this host has no sandbox."""

    def __init__(self, services: Services) -> None:
        self._warned = False

    def confines(self, profile: Profile) -> bool:
        """Whether the backend would isolate a member's commands from the gateway and from other people."""
        backend = profile.settings.terminal.backend
        if backend != "local":
            return backend != "ssh"
        if not (landlock.version() or self._warned):
            self._warned = True
            log.warning("%s", landlock.NO_SANDBOX)
        return landlock.version() > 0

    def is_confined(self, profile: Profile, caller: Caller) -> bool:
        """Whether the `local` backend runs this caller's commands in the sandbox."""
        return self.confines(profile) and (profile.settings.terminal.sandbox == "on" or not caller.is_admin)
