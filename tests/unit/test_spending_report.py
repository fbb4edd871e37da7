"""A report from the weekly totals agrees with adding up every call."""

import gzip
import random
import time
from pathlib import Path

import pytest

from core.models import ledger, spending_report
from core.storage.schema import MAIN_SCHEMA
from core.storage.sqlite import Database

DAY = 86400
FIXTURE = Path(__file__).parents[1] / "fixtures/talaria-1.db.gz"


def rounded(table):
    return [(key, vars(spent) | {"dollars": round(spent.dollars, 6)}) for key, spent in table.items()]


@pytest.mark.parametrize("scope", [{}, {"person": "ana"}, {"person": "ben", "audience": "room:a"}])
async def test_every_period_adds_up_to_its_calls(tmp_path, scope):
    pick, now = random.Random(0), time.time()

    def check(tx):
        for _ in range(600):
            at = pick.choice((now + pick.uniform(-40, 9) * DAY, (now // DAY - pick.randrange(40)) * DAY))
            source = pick.choice(("chat", "card", "job"))
            who = pick.choice(("ana", "ben")), source, "" if source == "chat" else pick.choice("xyz"), pick.choice("mn")
            amounts = (*(pick.randrange(99) for _ in range(5)), pick.choice((None, pick.random())))
            query = "INSERT INTO spending VALUES (NULL, ?, 'default', ?, 's', 1, ?, ?, 'p', ?, ?, ?, ?, ?, ?, ?, ?)"
            tx.run(query, at if abs(at - now) > 60 else now - 60, *who, *amounts, pick.choice(("room:a", "team")))
        tx.run("DELETE FROM spending WHERE id % 7 = 0 OR (about = 'z' AND source = 'job')")

        groups = {"people": "person", "models": ledger.MODEL_LABEL_SQL}
        for days in range(1, 45):
            since = ledger.midnight("UTC" if days % 2 else "Asia/Kathmandu", days - 1)
            for name, table in spending_report.break_down(tx, groups, since, **scope).items():
                assert rounded(table) == rounded(ledger.spending_by(tx, groups[name], since=since, **scope))
            for source, table in spending_report.by_subject(tx, ("job", "card"), since, **scope).items():
                assert rounded(table) == rounded(ledger.spending_by(tx, "about", since=since, source=source, **scope))
        daily = spending_report.by_day(tx, "Asia/Kathmandu", 44, **scope)
        assert sum(day.calls for day in daily.values()) == ledger.total_spending(tx, since=since, **scope).calls > 0

    database = Database(tmp_path / "talaria.db", MAIN_SCHEMA)
    await database.write(check)
    await database.close()


async def test_the_released_versions_calls_are_in_the_weekly_totals(tmp_path):
    (path := tmp_path / "talaria.db").write_bytes(gzip.decompress(FIXTURE.read_bytes()))
    database = Database(path, MAIN_SCHEMA)
    weekly = await database.all("SELECT about != '', sum(calls), sum(input) FROM spending_weeks GROUP BY 1")
    every_call = "SELECT 0, count(*), sum(input) FROM spending"
    with_subject = "SELECT 1, count(*), sum(input) FROM spending WHERE about != ''"
    assert list(map(tuple, weekly)) == list(map(tuple, await database.all(f"{every_call} UNION ALL {with_subject}")))
    await database.close()
