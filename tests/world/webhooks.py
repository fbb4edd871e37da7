"""Turns on a world's webhook listener, and sends it requests that are signed as GitHub signs them."""

import asyncio
import contextlib
import hmac
import json
import os
import weakref

import httpx

from tests.world.rig import PATIENCE_SECONDS, until
from tests.world.web import reserve_port

SECRET = "s3cret-of-the-route"


def github_headers(body, *, sender_id=None, event="alert", secret=SECRET):
    signature = hmac.digest(secret.encode(), body, "sha256").hex()
    return {
        "X-Hub-Signature-256": f"sha256={signature}",
        "X-GitHub-Delivery": sender_id or os.urandom(8).hex(),
        "X-GitHub-Event": event,
        "Content-Type": "application/json",
    }


class WebhookSender:
    def __init__(self, world, **routes):
        weakref.finalize(world, (reserved := reserve_port()).close)
        self._world, self.port = world, reserved.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        extra = {"port": self.port, "secret": SECRET, "routes": routes}
        world.configure(platforms={"webhook": {"enabled": True, "extra": extra}})

    async def post(self, route, body, headers):
        await self._world.start_unless_stopped()
        async with asyncio.timeout(PATIENCE_SECONDS), httpx.AsyncClient(trust_env=False, verify=False) as client:
            while True:
                with contextlib.suppress(httpx.ConnectError):  # the listener starts just after the gateway
                    return await client.post(f"{self.url}/webhooks/{route}", content=body, headers=headers, timeout=20)
                await asyncio.sleep(0.02)

    async def send(self, route, payload, **signing):
        body = json.dumps(payload).encode()
        return await self.post(route, body, github_headers(body, **signing))

    async def send_until_answered(self, route, payload, **signing):
        """Repeat a request, as a sender does while the gateway is down or cannot store it."""
        while True:
            with contextlib.suppress(httpx.NetworkError, httpx.RemoteProtocolError):
                if (response := await self.send(route, payload, **signing)).status_code != 503:
                    return response
            await asyncio.sleep(0.02)

    async def outcomes(self):
        """Wait until every event has been dealt with, and return their states, oldest first."""

        def states():
            return [state for (state,) in self._world.rows("SELECT state FROM webhook_events ORDER BY id")]

        await until(lambda: set(states()) <= {"done", "merged", "ignored", "failed"}, PATIENCE_SECONDS)
        return states()
