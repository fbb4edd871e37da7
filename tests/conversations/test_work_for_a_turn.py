"""Limits on the database's work for one message, which is most of what the gateway adds to an answer's time."""

from collections import Counter

import pytest

from core.storage import sqlite

pytestmark = pytest.mark.platforms("telegram")

TRANSACTION_CONTROL = ("BEGIN", "SAVEPOINT", "RELEASE", "ROLLBACK", "COMMIT")


@pytest.fixture
def work(monkeypatch):
    """Count the handoffs to a database's thread, and the statements other than transaction control."""
    counts, execute, run = Counter(), sqlite._execute, sqlite.Tx.run

    def counted_execute(*arguments):
        counts["handoffs"] += 1
        return execute(*arguments)

    def counted_run(tx, sql, *values):
        counts["statements"] += not sql.startswith(TRANSACTION_CONTROL)
        return run(tx, sql, *values)

    monkeypatch.setattr(sqlite, "_execute", counted_execute)
    monkeypatch.setattr(sqlite.Tx, "run", counted_run)
    return counts


@pytest.mark.parametrize(
    ("role", "text", "handoffs", "statements"),
    [("admin", "hi", 7, 44), ("member", "hi", 8, 51), ("admin", "/ping", 4, 11)],
)
async def test_a_message_costs_few_statements_and_handoffs(world, work, role, text, handoffs, statements):
    world.configure(quick_commands={"ping": {"command": "echo pong"}})
    person, costs = getattr(world, role)(), []
    for _ in range(4):
        work.clear()
        await person.asks(text)
        await world.settled()
        costs.append(work.copy())
    # The first also starts the gateway, and whether two writes share a commit depends on timing.
    assert 0 < min(cost["handoffs"] for cost in costs) <= handoffs
    assert 0 < min(cost["statements"] for cost in costs) <= statements
