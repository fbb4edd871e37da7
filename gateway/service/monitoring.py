"""Serves `/healthz` and Prometheus's `/metrics` on loopback."""

import asyncio
import logging
import time

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.process_collector import ProcessCollector

from core.chat.connections import Connections
from core.delivery.sender import Sender
from core.services import Services
from core.storage.sqlite import Tx
from gateway.service.instance import Instance
from gateway.service.lifecycle import current_status
from gateway.service.queue_depths import queue_depths

log = logging.getLogger(__name__)

TURN_BUCKETS = (0.5, 1, 2, 5, 10, 20, 60, 120, 300, 900, 3600)
_TOKEN_KINDS = ("input", "output", "cache_read", "cache_write")


class Monitor:
    """The monitoring server.

    It reads the database on each request, so it adds no work to a turn. Counters start at zero with the process.
    """

    def __init__(self, services: Services) -> None:
        self._services = services
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._connected = Gauge(
            "talaria_platform_up", "Whether the platform is connected.", ["platform"], registry=registry
        )
        self._queue_depth = Gauge(
            "talaria_queue_depth", "Events, runs and posts that are not finished.", ["queue"], registry=registry
        )
        self._turns = Histogram(
            "talaria_turn_seconds",
            "Time from a run being queued to its end.",
            ["outcome"],
            buckets=TURN_BUCKETS,
            registry=registry,
        )
        self._tokens = Counter("talaria_tokens", "Tokens used.", ["provider", "model", "kind"], registry=registry)
        self._dollars = Counter(
            "talaria_cost_dollars",
            "Cost of the model calls whose price is known.",
            ["provider", "model"],
            registry=registry,
        )
        self._rate_limits = Counter(
            "talaria_throttles", "Requests that the platform rate-limited.", ["platform"], registry=registry
        )
        self._rate_limits_counted: dict[str, int] = {}
        # How far each table has been counted. Only newer rows are added, so pruning old ones never lowers a counter.
        self._ended_until = self._started_at = time.time()
        self._oldest_open_run = self._last_charge = 0

    async def serve(self, port: int) -> None:
        app = web.Application()
        app.add_routes([web.get("/healthz", self._health), web.get("/metrics", self._metrics)])
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
            await asyncio.Future()
        except OSError as error:
            log.error("monitoring.port %d cannot be used, so nothing listens there: %s", port, error.strerror)
        finally:
            await runner.cleanup()

    async def _health(self, _: web.Request) -> web.Response:
        status = current_status(self._services, Instance())
        report = {"healthy": status.is_healthy, "state": status.state, "troubles": status.troubles}
        return web.json_response(report, status=200 if status.is_healthy else 503)

    async def _metrics(self, _: web.Request) -> web.Response:
        await self._services.db.read(self._update_from_database)
        for platform, connection in self._services.get(Connections).by_platform.items():
            self._connected.labels(platform).set(not connection.problem)
        for platform, count in self._services.get(Sender).rate_limited_counts().items():
            self._rate_limits.labels(platform).inc(count - self._rate_limits_counted.get(platform, 0))
            self._rate_limits_counted[platform] = count
        return web.Response(body=generate_latest(self._registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    def _update_from_database(self, tx: Tx) -> None:
        for queue, depth in queue_depths(tx).items():
            self._queue_depth.labels(queue).set(depth)
        query = "SELECT ending, created_at, ended_at FROM runs WHERE id >= ? AND ended_at > ? ORDER BY ended_at"
        for outcome, created_at, ended_at in tx.run(query, self._oldest_open_run, self._ended_until):
            self._turns.labels(outcome).observe(ended_at - created_at)
            self._ended_until = ended_at
        # Every run before this one has ended and been counted, so the next scan starts here.
        self._oldest_open_run = tx.value(
            "SELECT coalesce((SELECT min(id) FROM runs WHERE state != 'ended'), (SELECT max(id) FROM runs), 0)"
        )
        for charge in tx.run("SELECT * FROM spending WHERE id > ? AND at >= ?", self._last_charge, self._started_at):
            for kind in _TOKEN_KINDS:
                self._tokens.labels(charge["provider"], charge["model"], kind).inc(charge[kind])
            self._dollars.labels(charge["provider"], charge["model"]).inc(charge["dollars"] or 0)
        self._last_charge = tx.value("SELECT coalesce(max(id), 0) FROM spending")
