"""Starts a card's agent with the workspace, the rights and the network that its worker's commands would have."""

import contextlib
import os
from collections.abc import AsyncIterator, Callable
from functools import partial

from core.acp.connection import AgentConnection
from core.acp.model_access import AgentPolicy, ModelAccess
from core.acp.model_calls import ModelCalls
from core.acp.program import Program, require_sandbox
from core.acp.saved_session import StateFolder
from core.approvals import grants
from core.approvals.revocations import permissions_of
from core.base.errors import UserError
from core.guard.rights import Rights
from core.kanban.cards.card import Card
from core.models.messages import ToolCall
from core.network.credentials import credentials_for
from core.network.proxy import Proxy
from core.runs.execution import Execution
from core.terminals import environment
from core.terminals.terminals import Terminals
from core.terminals.workspaces import private_folder
from core.tools import selection
from core.tools.terminal import Terminal
from core.tools.tool import ToolContext


class Launcher:
    """Holds what every process of one execution needs. Raises `UserError` if the agent cannot or may not run."""

    def __init__(self, execution: Execution, terminal: Terminal) -> None:
        self._execution, self._machine = execution, require_sandbox(terminal.machine)
        if "terminal" not in selection.toolsets_for_execution(execution):
            raise UserError(
                "A coding agent runs commands, and this card's worker has no shell. An admin can give it the "
                "terminal toolset, for a member under roles.member.toolsets."
            )
        self.program = Program.find(execution.profile)
        self.access = ModelAccess.resolve(execution.profile, execution.spec.model.model, self.program.known)
        execution.services.secrets.add([self.access.model.api_key])
        self.calls = ModelCalls(execution, self.access.model)
        self.state = StateFolder(execution)

    async def unprotected_folders(self, card: Card) -> list[str]:
        """Return the folders in which the agent could destroy other work than its card's, unless it is known to ask.

        A checkpoint does not protect a workspace fully, because it leaves out `.git` and large files.
        """
        execution, known = self._execution, self.program.known
        if known and known.asks_permission:
            return []
        rights = await execution.services.db.read(partial(grants.standing_rights, execution=execution))
        safe = {os.path.realpath(private_folder(execution.profile, execution.caller, execution.audience))}
        if card.workspace_kind == "scratch":
            safe.add((await self._machine.paths()).workspace)
        return [path for path in self._machine.with_rights(rights).sandbox.paths.resolved.writable if path not in safe]

    @contextlib.asynccontextmanager
    async def start(self, on_refusal: Callable[[str], object]) -> AsyncIterator[AgentConnection]:
        """Start the agent. `on_refusal` is told of all that the proxy stops."""
        execution, program = self._execution, self.program
        services, profile, proxy = execution.services, execution.profile, execution.services.get(Proxy)
        rights = await services.db.read(partial(grants.standing_rights, execution=execution))
        ctx = ToolContext(execution, ToolCall("", program.name, "{}"), f"{execution.run.id}:{execution.step}", rights)
        permissions = permissions_of(ctx)
        credentials = credentials_for(profile, execution.caller, execution.audience)
        for_commands = await proxy.policy_for(profile, credentials, permissions, execution.audience.key)
        egress = await proxy.open_with(AgentPolicy(for_commands, self.access, self.calls), on_refusal)
        variables = {
            **dict(execution.spec.env),
            **environment.passthrough_variables(profile, execution.caller, services.environ),
            **program.variables(self.access.for_agent),
            **egress.variables(*await self._machine.locate_proxy(egress.accept, proxy.bundle)),
        }
        machine = self._machine.with_rights(rights | program.rights)

        def on_withdrawn(lost: Rights) -> None:
            egress.disconnect()
            if any(right.is_fixed_at_start for right in lost & rights):
                services.tasks.start(services.get(Terminals).stop(execution.session.id))

        permissions.on_withdrawn.append(on_withdrawn)
        try:
            async with program.start(
                services, machine, self.state.home, variables, session=execution.session.id, on_connection=egress.accept
            ) as connection:
                yield connection
        finally:
            permissions.on_withdrawn.remove(on_withdrawn)
