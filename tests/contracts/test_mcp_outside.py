"""The MCP client against the official conformance suite, and against oidc-provider. Both need Node.js 24."""

import asyncio
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import yaml
from aiohttp import web
from mcp.server.auth.provider import AccessToken

from core.tools.mcp.servers import McpConnections
from tests.world import hosted_mcp
from tests.world.host import free_port
from tests.world.model import call, say
from tests.world.rig import until
from tests.world.shortcuts import result_of

pytestmark = [pytest.mark.outside, pytest.mark.platforms("telegram"), pytest.mark.timeout(600)]

PACKAGES = ("@modelcontextprotocol/conformance@0.2.0-alpha.12", "oidc-provider@9.16.1")
# The suite runs a command for each case. This one hands the case to the test, which has a gateway running.
FORWARDER = """
import json, os, sys, urllib.request
case = {"name": os.environ["MCP_CONFORMANCE_SCENARIO"], "url": sys.argv[2]}
case["context"] = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
urllib.request.build_opener(urllib.request.ProxyHandler({})).open(sys.argv[1], json.dumps(case).encode())
"""
EXAMPLES = {"string": "rye", "number": 1, "integer": 1, "boolean": True}


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("npm")
    subprocess.run(["npm", "install", "--prefix", folder, "--silent", "--no-audit", *PACKAGES], check=True)
    return folder


class User:
    """Has the agent use every tool of a server, and does whatever the chat asks of them meanwhile."""

    def __init__(self, world):
        self._world, self._person = world, world.admin()
        self._handled = set()

    async def use(self, server, context):
        await self._person.asks("/new")
        await self._call_signing_in(server, "find_tools", {"query": server})
        connections = self._world.services.get(McpConnections)._servers.values()
        tools = {name: tool for each in connections if each.name == server for name, tool in each.tools.items()}
        calls = [(f"mcp__{server}__{each['name']}", each["arguments"]) for each in context.get("toolCalls", ())]
        for name, arguments in calls or [(name, _example_for(tool)) for name, tool in tools.items()]:
            result = await self._call_signing_in(server, name, arguments)
            if name.endswith("__list_resources") and result.startswith("{"):
                await self._call(f"mcp__{server}__read_resource", {"uri": json.loads(result.splitlines()[0])["uri"]})
            if name.endswith("__list_prompts") and result.startswith("{"):
                await self._call(f"mcp__{server}__get_prompt", {"prompt": json.loads(result.splitlines()[0])["name"]})

    async def _call_signing_in(self, server, name, arguments):
        """Sign in as often as Talaria asks, so that only its own limit ends a loop."""
        while "call mcp_sign_in" in (result := await self._call(name, arguments)):
            if "did not sign in" in await self._call("mcp_sign_in", {"server": server}):
                break
        return result

    async def _call(self, name, arguments):
        model, person = self._world.model, self._person
        model.will(call("use_tool", name=name, arguments=arguments), say(done := f"Done {len(model.requests)}."))
        await person.says("go on")
        while (message := await until(lambda: self._next_message(done), 60)).text != done:
            self._handled.add(message.ref)
            if "Connect" in message.buttons:
                await self._sign_in(message)
            else:
                choices = [label for label in message.buttons if label.startswith("Use ")] or list(message.buttons)
                await person.presses(message, choices[0])
        return model.requests[-1].last

    def _next_message(self, done):
        messages = (each for each in self._person.room.messages if each.ref not in self._handled)
        return next((each for each in messages if each.text == done or {"Connect", "Decline"} & {*each.buttons}), None)

    async def _sign_in(self, question):
        person = self._person
        reply = await person.asks("/" + self._command_of(question))
        if "Sign in to" in reply.text:
            async with httpx.AsyncClient(trust_env=False) as browser:
                reply = await person.asks((await browser.get(hosted_mcp.link_in(reply))).headers["location"])
        if "failed" in reply.text or "must first" in reply.text:
            await person.presses(question, "Cancel")

    def _command_of(self, question):
        return "mcp login " + re.search(r"sign in to (\S+)\.", question.text)[1]


def _example_for(tool):
    schema = tool.spec.parameters
    return {name: EXAMPLES.get(schema["properties"][name].get("type")) for name in schema.get("required", ())}


def _settings_for(case):
    if not case["name"].startswith("auth/"):
        return {"url": case["url"]}
    oauth = {key: case["context"][key] for key in ("client_id", "client_secret") if key in case["context"]}
    if case["name"] == "auth/basic-cimd":
        oauth["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"  # an id; never fetched
    return {"url": case["url"], "auth": "oauth", "oauth": oauth}


@pytest.mark.parametrize(("revision", "count"), [("2026-07-28", 32), ("2025-11-25", 18)])
async def test_every_required_client_case_passes(world, packages, tmp_path, revision, count):
    suite = packages / "node_modules/@modelcontextprotocol/conformance"
    required = yaml.safe_load((suite / f"requirements/{revision}.yaml").read_text())["client"]
    world.configure(approvals={"mode": "off"}, streaming={"enabled": False})
    user, lock, ran = User(world), asyncio.Lock(), []

    async def run_case(request):
        case = json.loads(await request.text())
        if case["name"] in required:
            async with lock:
                world.configure(mcp_servers={(name := f"case{len(ran)}x"): _settings_for(case)})
                ran.append(case["name"])
                await user.use(name, case["context"])
                await world.admin().asks(f"/mcp remove {name}")
        return web.Response()

    app = web.Application()
    app.router.add_post("/", run_case)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    (tmp_path / "forward.py").write_text(FORWARDER)
    command = f"{sys.executable} -IS {tmp_path / 'forward.py'} http://127.0.0.1:{runner.addresses[0][1]}/"
    options = "--command", command, "--requirements", revision, "--timeout", "500000", "-o", tmp_path / "results"
    try:
        process = await asyncio.create_subprocess_exec("node", suite / "dist/index.js", "client", *options)
        assert await process.wait() == 0
    finally:
        await runner.cleanup()
    assert sorted(ran) == sorted(required) and len(ran) == count


@pytest.fixture
async def issuer(packages):
    script, port = shutil.copy(Path(__file__).parents[1] / "world/authorization_server.mjs", packages), free_port()
    process = await asyncio.create_subprocess_exec("node", script, str(port), stdout=asyncio.subprocess.PIPE)
    try:
        while (line := await process.stdout.readline()) != b"listening\n":
            assert line, "oidc-provider did not start"
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        await process.wait()


class Introspection:
    """Asks the authorization server about each token. Those in `refused` count as expired."""

    def __init__(self, issuer):
        self._issuer, self.seen, self.refused = issuer, set(), set()

    async def verify_token(self, token):
        self.seen.add(token)
        async with httpx.AsyncClient(trust_env=False, auth=("shop", "shop-secret")) as client:
            facts = (await client.post(f"{self._issuer}/token/introspection", data={"token": token})).json()
        if not facts["active"] or token in self.refused:
            return None
        return AccessToken(
            token=token, client_id=facts["client_id"], scopes=[], subject=facts["sub"], resource=facts["aud"]
        )


async def fill_in_pages(link, issuer, account):
    """Go through oidc-provider's sign-in and consent pages, and return the address that the browser ends at."""
    async with httpx.AsyncClient(trust_env=False) as browser:
        while link.startswith(f"{issuer}/"):
            response = await browser.get(link)
            if not response.is_redirect:
                prompt = re.search(r'name="prompt" value="(\w+)"', response.text)[1]
                response = await browser.post(link, data={"prompt": prompt, "login": account, "password": "any"})
            link = str(response.url.join(response.headers["location"]))
    return link


async def test_signing_in_refreshing_and_revoking_at_a_real_authorization_server(world, issuer):
    verifier, ana = Introspection(issuer), world.admin()
    async with hosted_mcp.serve(world, issuer=issuer, verifier=verifier) as url:
        world.configure(mcp_servers={"shop": {"url": url, "auth": "oauth", "oauth": {"scope": "shop offline_access"}}})
        link = hosted_mcp.link_in(await ana.asks("/mcp login shop"))
        await world.restart()
        assert (await ana.asks(await fill_in_pages(link, issuer, "ana"))).text == "shop: signed in as you."
        assert await result_of(ana, "mcp__shop__whoami") == "You are ana."
        verifier.refused |= verifier.seen
        assert await result_of(ana, "mcp__shop__whoami") == "You are ana."
        (refreshed,) = verifier.seen - verifier.refused
        assert (await ana.asks("/mcp logout shop")).text == "Signed out of shop."
        assert await verifier.verify_token(refreshed) is None
