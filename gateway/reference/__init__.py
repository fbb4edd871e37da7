"""Generates the reference pages, the example config, the unit file and the indexes of commands and tools.

`python -m gateway.reference` writes them.
"""

from core.base.host import HostKind
from gateway.reference import command_index, commands, settings, tool_index
from gateway.service import units


def generate_files() -> dict[str, str]:
    """Return the text of each generated file, by its path in the project."""
    return {
        "config.example.yaml": settings.render_example(),
        "core/builtin/tools/index.jsonl": tool_index.render_index(),
        "docs/commands.md": commands.render_page(),
        "docs/configuration.md": settings.render_page(),
        "gateway/commands/index.jsonl": command_index.render_index(),
        "systemd/talaria-dispatcher@.service": units.template(HostKind.DISPATCHER),
    }
