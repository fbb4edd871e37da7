"""`talaria dashboard` and `talaria kanban mcp` on a world's home, with a client for each."""

import asyncio
import contextlib
import io
import json
import shutil
import sys

import aiohttp
from mcp import Client, StdioServerParameters, types
from playwright.async_api import async_playwright, expect

from core.storage.schema import MAIN_SCHEMA
from core.storage.sqlite import Database
from gateway.cli import execute
from tests.world.gateways import PROJECT
from tests.world.rig import PATIENCE_SECONDS, until

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
]


class Site:
    def __init__(self, link, http):
        self.link, self.http = link, http
        self.url, _, self.token = link.partition("#token=")

    async def request(self, method, path, *, headers=(), **options):
        """Send a request with the token, unless `headers` has another. The body is stored in `response.body`."""
        headers = {"Authorization": f"Bearer {self.token}"} | dict(headers)
        async with self.http.request(method, self.url + path, headers=headers, **options) as response:
            response.body = await response.read()
        return response

    async def post(self, command, **arguments):
        return await self.request("POST", f"api/{command.replace(' ', '/')}", json=arguments)

    async def call(self, command, **arguments):
        response = await self.post(command, **arguments)
        assert response.status == 200, response.body
        return json.loads(response.body)["result"]


@contextlib.asynccontextmanager
async def dashboard(world, port=0):
    out, err = io.StringIO(), io.StringIO()
    server = asyncio.create_task(execute(["dashboard", "--port", str(port), "--json"], world.environ, out, err))
    try:
        await until(lambda: out.getvalue() or server.done())
        assert not server.done(), err.getvalue() or server.exception()
        async with aiohttp.ClientSession() as http:
            yield Site(json.loads(out.getvalue())["url"], http)
    finally:
        server.cancel()
        await asyncio.wait([server])


@contextlib.asynccontextmanager
async def browser(host_name="127.0.0.1", **options):
    """Open a blank tab, in which `host_name` is 127.0.0.1.

    The test fails on a script error, a policy violation or a request to another host.
    """
    args = [*_OFFLINE, f"--host-resolver-rules=MAP {host_name} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    async with async_playwright() as playwright:
        chromium = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=args)
        context = await chromium.new_context(**{"viewport": {"width": 1440, "height": 860}} | options)
        page, problems = await context.new_page(), []
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on(
            "console",
            lambda message: message.text.startswith("Failed to load resource") or problems.append(message.text),
        )
        page.on("request", lambda request: f"://{host_name}:" in request.url or problems.append(request.url))
        try:
            yield page
        finally:
            await chromium.close()
            assert problems == []


def outside_agent(world, *words, name="coder", **options):
    """Return the official MCP client, connected to a real server process."""
    server = StdioServerParameters(
        command=sys.executable,
        args=["-m", "talaria", "kanban", "mcp", *words],
        env=world.environ | {"PYTHONPATH": str(PROJECT)},
        cwd=world.folder,
    )
    return Client(server, client_info=types.Implementation(name=name, version="1"), **options)


async def record_spending(world, *rows, person="ana"):
    """Each row is a time, a profile, a model, input tokens and dollars."""
    query = "INSERT INTO spending VALUES (NULL, ?1, ?2, ?6, 's', NULL, 'chat', '', 'test', ?3, ?4, 0, 0, 0, 0, ?5, '')"
    database = Database(world.home / "talaria.db", MAIN_SCHEMA)
    await database.write(lambda tx: [tx.run(query, *row, person) for row in rows])
    await database.close()
