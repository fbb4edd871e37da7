"""Tests of a timeout set a long one and move the clock, so that a busy machine cannot trip it."""

import time

import pytest


@pytest.fixture
def skip_ahead(monkeypatch):
    """Return a function that advances this process's monotonic clock. That affects the test's own waits too."""

    def skip(seconds):
        earlier = time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: earlier() + seconds)

    return skip
