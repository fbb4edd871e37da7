"""Which tests run on which platform."""

from pathlib import Path

import pytest

# Every `world` test runs on these, unless its `platforms` mark names others.
MAIN_PLATFORMS = ("telegram", "discord", "slack")
# A further platform repeats, under the `servers` mark, the unmarked `world` tests in these folders and files.
FURTHER_PLATFORMS: dict[str, tuple[str, ...]] = {
    "matrix": (
        "leaks/test_sweep.py",
        *(
            f"conversations/test_{name}.py"
            for name in (
                *("access", "alerts", "approvals", "backlogs", "clarify", "cron", "delivery"),
                *("kanban", "media", "moa", "people", "reading_the_room"),
                *("sessions", "sharing_a_group", "streaming", "subagents", "typing", "webhooks"),
            )
        ),
    ),
    "web": ("conversations",),
}

# It also repeats the tests in these that run on Telegram alone, which is the default for what no platform changes.
INSTEAD_OF_TELEGRAM = {
    "web": tuple(
        f"conversations/test_{name}.py"
        for name in ("approvals", "clarify", "everyday_use", "kanban", "moa", "sessions")
    )
}

_TESTS = Path(__file__).parents[1]


def platforms_for(test_file, named=()):
    """Return a test's platforms, as pytest parameters. `named` are those in its `platforms` mark."""
    repeated = {(): FURTHER_PLATFORMS, ("telegram",): INSTEAD_OF_TELEGRAM}.get(named, {})
    further = [
        pytest.param(name, marks=pytest.mark.servers)
        for name, paths in repeated.items()
        if any(test_file.is_relative_to(_TESTS / path) for path in paths)
    ]
    return [*(named or MAIN_PLATFORMS), *further]
