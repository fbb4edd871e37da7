"""Tests of a timeout set a long one and move the clock, so that a busy machine cannot trip it."""

import time

import pytest


@pytest.fixture
def skip_ahead(monkeypatch):
    """`skip_ahead(seconds)` moves this process's monotonic clock. Every timer moves, a test's own waits too."""

    def skip(seconds):
        earlier = time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: earlier() + seconds)

    return skip
