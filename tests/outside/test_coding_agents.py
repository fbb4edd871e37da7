"""The real OpenCode, Claude Code and Codex work cards against the scripted model.

Each runs in the sandbox with no default hosts, so the scripted model is all that it can reach.
"""

import os
import subprocess
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import httpx
import pytest
from aiohttp import web

from tests.world.boards import id_in
from tests.world.internet import TOKEN
from tests.world.model import Gate, call, fail, say
from tests.world.model_formats import FORMATS

pytestmark = [
    *(pytest.mark.outside, pytest.mark.timeout(600), pytest.mark.needs("landlock", "npm")),
    *(pytest.mark.platforms("telegram"), pytest.mark.engines("sqlite")),
]


@dataclass(frozen=True)
class Agent:
    package: str
    command: str
    api_mode: str
    shell_tool: str
    argument: str = "command"

    def runs(self, command):
        return call(self.shell_tool, **{self.argument: command})


OPENCODE = Agent("opencode-ai@1.19.5", "opencode", "chat_completions", "bash")
CLAUDE = Agent("@agentclientprotocol/claude-agent-acp@0.117.1", "claude-agent-acp", "anthropic_messages", "Bash")
CODEX = Agent("@agentclientprotocol/codex-acp@2.14.1", "codex-acp", "codex_responses", "exec_command", "cmd")
AGENTS = {"opencode": OPENCODE, "claude": CLAUDE, "codex": CODEX}


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder, packages = tmp_path_factory.mktemp("npm"), [agent.package for agent in AGENTS.values()]
    subprocess.run(["npm", "install", "--prefix", folder, "--silent", "--no-audit", *packages], check=True)
    return folder / "node_modules" / ".bin"


@pytest.fixture(params=AGENTS)
def agent(request, world, programs, monkeypatch):
    agent = AGENTS[request.param]
    world.environ["PATH"] += f"{os.pathsep}{programs}"
    world.configure(acp_command=agent.command, model=world.model.config(agent.api_mode), proxy={"default_hosts": False})
    for wire in (FORMATS["messages"], FORMATS["responses"]):
        monkeypatch.setattr(wire, "check", partial(check_what_the_simulator_knows, wire.check))
    world.model.will(*[say("A title")] * 10, when=lambda request: not request.tools)
    return agent


def check_what_the_simulator_knows(check, body, *rest):
    """Leave out the parts of the APIs that Talaria's own requests never use, such as groups of tools."""
    known = body | {"tools": [tool for tool in body.get("tools", ()) if tool.get("type", "function") == "function"]}
    if "messages" in body:
        known["messages"] = merge_roles([message for message in body["messages"] if message["role"] != "system"])
    else:
        known["input"] = [
            {"type": "message"} | item for item in body["input"] if item.get("type") != "additional_tools"
        ]
    return check(known, *rest)


def merge_roles(messages):
    return [list(same)[-1] for _, same in groupby(messages, lambda message: message["role"])]


def main_requests(world):
    """The requests of the agent's own loop. It may also ask for a title, with no tools."""
    return [request for request in world.model.requests if request.tools]


async def test_it_works_a_card_and_continues_its_session_in_a_further_round(world, kanban, agent):
    ana, key = world.admin(), world.model.config()["api_key"]
    world.model.will(agent.runs("echo hello > greeting.txt; env"), say("Wrote the greeting.", tokens=(7000, 11)))
    card = id_in(await ana.asks("/kanban create Write a greeting --assignee default"))
    await ana.sees("Done:", "Wrote the greeting.")
    assert (world.home / "kanban/workspaces" / card / "greeting.txt").read_text() == "hello\n"
    assert "talaria-stand-in" in main_requests(world)[-1].text and key not in main_requests(world)[-1].text
    assert all(key in str(request.headers) for request in world.model.requests)
    assert not [
        path for path in world.home.glob("coding-agents/**/*") if path.is_file() and key.encode() in path.read_bytes()
    ]
    assert "greeting.txt" in (await kanban(f"log {card}")).out
    assert world.rows("SELECT count(*), sum(input = 7000 AND output = 11) FROM spending") == [
        (len(world.model.requests), 1)
    ]

    world.model.will(say("It is in French now."))
    await ana.says(f"/kanban reopen {card} Translate it")
    await ana.sees("Done:", "It is in French now.")
    assert "Wrote the greeting." in str(main_requests(world)[-1].body).partition("You have worked on this card")[0]
    assert world.rows("SELECT subject, rights FROM approvals") == []


async def test_its_key_is_put_in_over_https(world, agent, internet):
    async def pass_on(request):
        headers = {name: value for name, value in request.headers.items() if name.lower() != "host"}
        body = next(seen.body for seen in reversed(internet.seen) if seen.headers is request.headers)
        async with httpx.AsyncClient(trust_env=False) as client:
            answer = await client.post(f"{world.url}/model{request.path}", content=body, headers=headers)
        return web.Response(status=answer.status_code, body=answer.content, content_type="text/event-stream")

    internet.pages |= {f"provider/v1/{api}": pass_on for api in FORMATS}
    world.set_env(SSL_CERT_FILE=internet.ca_file)
    world.configure(model={"base_url": f"{internet.url('provider')}/v1", "api_key": TOKEN})
    await world.admin().says("/kanban create Try --assignee default")
    await world.admin().sees("Done:", "OK.")
    assert all(TOKEN in str(request.headers) for request in world.model.requests)
    assert not world.rows("SELECT rights FROM approvals")


@pytest.mark.needs("gitea", "git")
async def test_it_takes_a_card_to_a_pull_request(world, agent, gitea):
    ana, shop = world.admin(), gitea.new_repository()
    shop.add_to(world)
    world.model.will(agent.runs("echo fixed > login.py && git add . && git commit -qm Fix"), say("It works now."))
    await ana.says('/kanban create "Fix the login" --repo shop --assignee default')
    await ana.sees("Draft pull request", f"{shop.url}/pulls/1")
    (pull,) = shop.pulls()
    assert "It works now." in pull["body"]
    assert [each["filename"] for each in shop.call("owner", "GET", "/pulls/1/files")] == ["login.py"]
    assert [commit["message"].strip() for commit in shop.commits(pull["head"]["ref"])] == ["Initial commit", "Fix"]


@pytest.mark.process
async def test_it_resumes_after_a_kill(world, kanban, agent):
    ana, gate = world.admin(), Gate()
    world.model.will(agent.runs("echo ran >> tally"), say(gate), say("Carried on."))
    card = id_in(await ana.asks("/kanban create Count --assignee default"))
    await ana.sees("echo ran")
    await gate.reached()
    await world.crash_and_restart()
    await ana.sees("Done:", "Carried on.")
    assert "echo ran >> tally" in main_requests(world)[-1].text
    assert (world.home / "kanban/workspaces" / card / "tally").read_text() == "ran\n"


@pytest.mark.parametrize("agent", ["opencode", "claude"], indirect=True)  # Codex asks for nothing
async def test_a_destructive_command_waits_for_a_button(world, kanban, agent):
    ana = world.admin()
    world.model.will(agent.runs("git init -q && git push --force"), agent.runs("git stash drop; touch ran"))
    world.model.will(say("BLOCKED: May I push?"))
    card = id_in(await ana.asks("/kanban create Publish --assignee default"))
    await ana.presses(await ana.sees("git push --force", buttons=["Deny"]), "Deny")
    await ana.presses(await ana.sees("git stash drop", buttons=["Once"]), "Once")
    await ana.sees("Blocked:", "May I push?")
    assert [path.name for path in (world.home / "kanban/workspaces" / card).iterdir()] == ["ran"]


@pytest.mark.parametrize("status", [400, 401])
async def test_a_refusal_by_the_provider_fails_the_card(world, kanban, agent, status):
    world.model.always(lambda request: fail(status, "That key has been revoked."))
    await world.admin().says("/kanban create Try --assignee default --max-retries 1")
    await world.admin().sees("Gave up", "That key has been revoked.")


@pytest.mark.parametrize("api_mode", ["anthropic_messages", "codex_responses"])
@pytest.mark.parametrize("agent", ["opencode"], indirect=True)
async def test_opencode_speaks_each_wire_format(world, kanban, agent, api_mode):
    world.configure(model=world.model.config(api_mode))
    await world.admin().says("/kanban create Try --assignee default")
    await world.admin().sees("Done:", "OK.")


async def test_doctor_starts_it(world, agent):
    assert "works the cards of default, with custom:scripted" in (await world.cli("doctor")).out
