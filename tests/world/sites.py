"""A web site on two loopback addresses, of which the first stands in for a public one."""

import contextlib

from aiohttp import web

from core.tools.web import addresses

OUTSIDE, INSIDE = "127.0.0.1", "127.0.0.2"


@contextlib.asynccontextmanager
async def serve_site(answer, resolve_host, monkeypatch):
    """Serve `answer` on both addresses, and yield their ports. The web tools look names up with `resolve_host`."""
    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    for host in (OUTSIDE, INSIDE):
        await web.TCPSite(runner, host, 0).start()
    is_allowed = addresses.is_allowed
    monkeypatch.setattr(addresses, "resolve_host", resolve_host)
    monkeypatch.setattr(addresses, "is_allowed", lambda each, rules: str(each) == OUTSIDE or is_allowed(each, rules))
    yield [port for _, port in runner.addresses]
    await runner.cleanup()
