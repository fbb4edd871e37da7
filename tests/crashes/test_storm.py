import pytest

from tests.crashes.storm import SHORTAGES, storm
from tests.crashes.storm_sources import ROUTES

pytestmark = [pytest.mark.sweep, pytest.mark.timeout(400)]


@pytest.mark.needs("gitea", "git", "landlock")
async def test_a_short_storm_breaks_no_promise(tmp_path, gitea):
    # A backlog of over 60 would wait for the next minute. In four rounds, each source has each platform once.
    report = await storm(tmp_path, gitea, people=45, rounds=6, kills=5, burst_seconds=1, backlog=40, work_rounds=4)
    assert report.broken == []
    assert report.counts["answered"] + report.counts["reported as failed"] >= 45 * 6
    assert all(report.counts[fault] for fault in ("kills", "cut streams", "lost_response", "unrepeatable calls"))
    assert all(report.counts[f"shortages of {name}"] for name in SHORTAGES)
    assert all(report.counts[f"results: {kind}"] for kind in (*ROUTES, "alert", "heartbeat", "job"))
