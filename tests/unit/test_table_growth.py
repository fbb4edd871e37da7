"""What happens for every run or model call must not cost more as the tables grow. Cost is counted in SQLite's steps."""

import time

import pytest

from core.base.home import Home
from core.models import accounts
from core.models.budgets import budgets_for, check_budgets
from core.models.messages import Usage, User
from core.models.model import Payer
from core.platforms.audience import TEAM
from core.platforms.types import OPERATOR
from core.runs import rows
from core.runs.queue import Pool, RunQueue
from core.runs.run import STOPPED, RunSpec, SourceKind
from core.runs.runner import Runner
from core.sessions import sessions
from gateway.wiring import Wiring

SERIES = "WITH RECURSIVE series(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM series WHERE n < ?1)"


@pytest.fixture
async def services(tmp_path):
    async with Wiring(Home(tmp_path), {}) as services:
        yield services


def count_steps(tx, work):
    steps = []
    tx.connection.set_progress_handler(lambda: steps.append(1), 1)
    work(tx)
    tx.connection.set_progress_handler(None, 1)
    return len(steps)


async def test_queueing_claiming_and_ending_a_run_cost_the_same_in_a_long_queue(services):
    runner, spec = services.get(Runner), RunSpec(SourceKind.CHAT, OPERATOR, User("hi"))

    def enqueue(tx):
        return services.get(RunQueue).enqueue(tx, sessions.create(tx, "ana", TEAM), spec, pool=Pool("jobs", 1))

    def grow(tx, count):
        """Add runs to the pool: half in sessions of their own, and half behind another run in one session."""
        model = enqueue(tx)
        tx.run("PRAGMA defer_foreign_keys = ON")
        query = f"""
            {SERIES} INSERT INTO runs (session, host, state, pool, pool_size, work, created_at, startable_at)
            SELECT iif(n % 2, 'own' || n, 'busy'), host, state, pool, pool_size, '{{}}', 0, iif(n % 2, 9e9, NULL)
            FROM series, runs WHERE id = ?2
        """
        tx.run(query, count, model)

    def one_run(tx):
        enqueue(tx)
        runner._claim(tx)
        assert runner.end(tx, min(rows.running_pools(tx, "gateway")), STOPPED)

    def cost_with(count):
        def measure(tx):
            tx.run("SAVEPOINT grown")
            grow(tx, count)
            steps = count_steps(tx, one_run)
            tx.run("ROLLBACK TO grown")
            return steps

        return services.db.write(measure)

    await cost_with(100)  # the first use of the search index reads its settings
    assert await cost_with(100_000) == await cost_with(100)


async def test_a_budget_check_costs_the_same_after_many_calls(services):
    payer = Payer("ben", "session", 1, attended=False)
    budgets, now = list(budgets_for(services.profile, services.profile, payer)), time.time()

    def cost_after(tx, count):
        for _ in range(count // 100):
            accounts.add(tx, "default", payer, Usage(100), now)
        query = f"{SERIES} INSERT INTO spending SELECT NULL, ?2, 'default', 'ben', 'session', 1, '', '', '', '', {{}}"
        tx.run(query.format("1, 0, 0, 0, 0, NULL, '' FROM series"), count, now)
        assert budgets[0].spent(tx).tokens >= count
        return count_steps(tx, lambda tx: check_budgets(tx, budgets, Usage(1), "model"))

    few, many = await services.db.write(lambda tx: (cost_after(tx, 100), cost_after(tx, 100_000)))
    assert few == many
