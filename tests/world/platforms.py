"""Which tests run on which platform."""

from pathlib import Path

import pytest

# Every `world` test runs on these, unless its `platforms` mark names others.
MAIN_PLATFORMS = ("telegram", "discord", "slack")
# A further platform repeats, under the `servers` mark, the unmarked `world` tests in these folders and files.
FURTHER_PLATFORMS: dict[str, tuple[str, ...]] = {
    "matrix": tuple(
        f"conversations/test_{name}.py"
        for name in (
            *("access", "alerts", "approvals", "arrivals", "backlogs", "clarify", "cron", "delivery"),
            *("documents", "everyday_use", "kanban", "manners", "media", "moa", "people", "reading_the_room"),
            *("sessions", "sharing_a_group", "streaming", "subagents", "typing", "webhooks"),
        )
    ),
}

_TESTS = Path(__file__).parents[1]


def platforms_for(test_file):
    """Return the platforms, as pytest parameters, for a test that does not name its own."""
    further = [
        pytest.param(name, marks=pytest.mark.servers)
        for name, paths in FURTHER_PLATFORMS.items()
        if any(test_file.is_relative_to(_TESTS / path) for path in paths)
    ]
    return [*MAIN_PLATFORMS, *further]
