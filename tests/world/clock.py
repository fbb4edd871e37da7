"""Keeps tests independent of the time of day, and of how fast the machine is."""

import time

import pytest

MIDNIGHT_MARGIN_SECONDS = 60


def wait_past_midnight(utc_offset_hours):
    """Wait out the last minute of a day in this zone, in which a test of "today" would see two days."""
    left = 86400 - (time.time() + utc_offset_hours * 3600) % 86400
    if left < MIDNIGHT_MARGIN_SECONDS:
        time.sleep(left)


@pytest.fixture(autouse=True)
def within_one_day():
    """A gateway's days are UTC's in a process of its own, and otherwise the host's."""
    wait_past_midnight(0)
    wait_past_midnight(time.localtime().tm_gmtoff / 3600)


@pytest.fixture
def skip_ahead(monkeypatch):
    """Return a function that advances this process's monotonic clock. That affects the test's own waits too.

    A test of a timeout sets a long one and moves the clock, so that a busy machine cannot trip it.
    """

    def skip(seconds):
        earlier = time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: earlier() + seconds)

    return skip
