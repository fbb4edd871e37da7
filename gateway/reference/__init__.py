"""The files that are made from the definitions. `python -m gateway.reference` writes them."""

from core.host import HostKind
from gateway import units
from gateway.reference import commands, settings


def generated() -> dict[str, str]:
    """Each file's text, by its path in the project."""
    return {
        "config.example.yaml": settings.example(),
        "docs/commands.md": commands.page(),
        "docs/configuration.md": settings.page(),
        "systemd/talaria-dispatcher@.service": units.template(HostKind.DISPATCHER),
    }
