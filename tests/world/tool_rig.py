"""Calls the terminal and file tools as a run would, with no chat and no model."""

import contextlib
import json
import os
import random
import time
from dataclasses import dataclass
from pathlib import Path

import yaml

from core.base.home import Home
from core.builtin.tools import code_execution, file, terminal
from core.guard.rights import UNSANDBOXED
from core.models.messages import ToolCall, User
from core.platforms.audience import Audience
from core.platforms.types import Caller, Role
from core.runs import rows
from core.runs.execution import Execution
from core.runs.run import RunSpec, SourceKind
from core.sessions import sessions
from core.storage import records
from core.terminals.workspaces import file_name, with_secret_suffix
from core.tools.tool import Output, ToolContext
from gateway.wiring import Wiring
from tests.world.rig import until

ANA = Caller("telegram:1", "ana", Role.ADMIN)
BEN = Caller("telegram:2", "ben", Role.MEMBER)
CAI = Caller("telegram:3", "cai", Role.MEMBER)
SECRET = "7d1f0c52-93ab-4e6d-b1c8-5a2e9f40d731"
TOOLS = {
    each.name: each
    for each in (
        *(terminal.terminal, terminal.process, code_execution.execute_code),
        *(file.read_file, file.write_file, file.patch, file.search_files),
    )
}


@dataclass
class Agent:
    """Calls tools within one execution."""

    execution: Execution

    async def call(self, name, *, approved=False, rights=(), **arguments):
        tool, context, parsed = self._prepare(name, [UNSANDBOXED] if approved else rights, arguments)
        await tool.risk_of(context, parsed)
        result = await tool.function(context, **parsed)
        return result.text if isinstance(result, Output) else result

    async def risk(self, name, **arguments):
        tool, context, parsed = self._prepare(name, (), arguments)
        return await tool.risk_of(context, parsed)

    async def sh(self, command, **options):
        return await self.call("terminal", command=command, **options)

    async def start(self, command):
        """Returns the background process's id."""
        return (await self.sh(command, background=True)).split()[1].rstrip(".")

    def _prepare(self, name, rights, arguments):
        call = ToolCall("call", name, json.dumps(arguments))
        return (
            TOOLS[name],
            ToolContext(self.execution, call, "key", frozenset(rights)),
            TOOLS[name].parse(call.arguments),
        )


class ToolRig:
    """A Talaria home with its services, from which a test creates agents."""

    def __init__(self, folder, config=None, environ=None):
        self.user_home = folder / "user"
        self.home = self.user_home / ".talaria"
        self.workspace = self.home / "workspaces" / with_secret_suffix(Home(self.home), f"people/{file_name(ANA.id)}")
        self.environ = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": str(self.user_home), **(environ or {})}
        self.home.mkdir(parents=True, exist_ok=True)
        (self.home / ".env").write_text(f"OPENROUTER_API_KEY={SECRET}\nDAYTONA_API_KEY=daytona-test-key\n")
        self.config = config or {}
        self.configure()
        self.services = Wiring(Home(self.home), self.environ)

    def configure(self, **sections):
        for name, keys in sections.items():
            self.config[name] = {**self.config.get(name, {}), **keys}
        (self.home / "config.yaml").write_text(yaml.safe_dump(self.config))

    async def agent(self, caller=ANA, *, session=None, parent=None, workspace=""):
        """Start a new run, in a new session unless one is given."""

        def begin(tx):
            session_id = session or sessions.create(tx, caller.id, Audience.person(caller.id), parent=parent)
            spec = records.dump(RunSpec(SourceKind.CHAT, caller, User("Get to work."), workspace=str(workspace)))
            tx.run("UPDATE runs SET state = 'ended' WHERE session = ?", session_id)
            query = "INSERT INTO runs (session, host, state, work, created_at) VALUES (?, 'console', 'running', ?, ?)"
            return rows.get(tx, tx.run(query, session_id, spec, time.time()).lastrowid)

        return Agent(await Execution.load(self.services, await self.services.db.write(begin)))

    async def restart(self):
        await self.services.close()
        self.services = Wiring(Home(self.home), self.environ)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *failure):
        await self.services.close()


class Sleepers:
    """A `sleep` command with a unique argument, so that its processes can be counted on the host."""

    def __init__(self):
        self._seconds = f"90.{os.getpid()}{random.randrange(10**6)}"

    def __str__(self):
        return f"sleep {self._seconds}"

    def count(self):
        found = 0
        for entry in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                found += entry.read_bytes() == f"sleep\0{self._seconds}\0".encode()
        return found

    async def wait_for_count(self, expected):
        await until(lambda: self.count() == expected)
