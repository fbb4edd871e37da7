"""Finds a profile's coding agent, and starts it in the sandbox."""

import contextlib
import os
import shutil
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from core.acp import known_agents
from core.acp.connection import AgentConnection
from core.acp.known_agents import KnownAgent
from core.base.errors import UserError
from core.base.files import expand_user, replace_file
from core.base.text import code
from core.guard.rights import Right, RightKind, Rights
from core.models.providers import Endpoint
from core.services import Services
from core.settings.profiles import Profile
from core.terminals import environment
from core.terminals.backends.local import Local
from core.terminals.machine import ConnectionHandler, Machine, ProcessSpec, sh_argv
from core.terminals.terminals import Terminals

# These would lead an agent from the home that it is given to the user's own settings, outside the sandbox.
_HOME_OVERRIDES = "XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME CLAUDE_CONFIG_DIR CODEX_HOME"
_START_SCRIPT = f'unset {_HOME_OVERRIDES}; cd -- "$1" && shift && exec /usr/bin/env "$@"'


@dataclass(frozen=True)
class Program:
    """The agent that a profile's settings name."""

    profile: Profile
    path: Path
    args: tuple[str, ...]
    known: KnownAgent | None

    @classmethod
    def find(cls, profile: Profile) -> "Program":
        settings = profile.settings
        command = str(expand_user(settings.acp_command))
        found = shutil.which(command, path=profile.env.get("PATH"))
        if not (found and Path(found).is_absolute()):
            raise UserError(
                "The coding agent {command} was not found. Install it, or give its full path in acp_command and its "
                "arguments in acp_args.",
                command=code(settings.acp_command),
            )
        known = known_agents.recognize((command, *settings.acp_args))
        return cls(profile, Path(found), settings.acp_args or (known.default_args if known else ()), known)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def rights(self) -> Rights:
        """Reading the program and the files that its arguments name, each with the npm packages that it is among."""
        files = [path.resolve() for path in (self.path, *map(Path, self.args)) if path.is_absolute() and path.is_file()]
        installed = [next((up for up in reversed(file.parents) if up.name == "node_modules"), file) for file in files]
        return frozenset(Right(RightKind.READ, str(path)) for path in installed)

    def variables(self, model: Endpoint) -> dict[str, str]:
        """Return the variables that set the agent up to use this model."""
        return known_agents.model_variables(model) | (self.known.variables(model) if self.known else {})

    @contextlib.asynccontextmanager
    async def start(
        self,
        services: Services,
        machine: Local,
        home: Path,
        variables: Mapping[str, str],
        *,
        session: str = "",
        on_connection: ConnectionHandler | None = None,
    ) -> AsyncIterator[AgentConnection]:
        """Start the agent in the machine's workspace, with `home` for its state. Its processes end with the block."""
        settings = self.profile.settings
        if any(services.secrets.mask(text) != text for text in (*self.args, *settings.acp_env.values())):
            raise UserError(
                "acp_args or acp_env holds a secret, which the agent could read. Name it under credentials."
            )
        if not home.exists():  # later it is the agent's, and may hold links to anywhere
            self._create_home(home)
        machine, workspace = machine.with_own_folder(home), (await machine.paths()).workspace
        all_variables = {
            **environment.NON_INTERACTIVE,
            **_home_variables(machine, home),
            **variables,
            **settings.acp_env,
        }
        assignments = (f"{name}={value}" for name, value in all_variables.items())
        argv = sh_argv(_START_SCRIPT, workspace, *assignments, str(self.path), *self.args)

        async def run(spec: ProcessSpec) -> int:
            # A process that the agent left behind would keep its output open, and so hide that it has exited.
            return await machine.run(
                replace(spec, on_exit=lambda _: services.tasks.start(machine.kill_tagged([spec.tag])))
            )

        async with services.get(Terminals).open_process(
            run, *argv, session=session, on_connection=on_connection
        ) as process:
            yield AgentConnection(process, self.name)

    def _create_home(self, home: Path) -> None:
        (draft := home.with_name(".draft-home")).mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, text in self.known.files if self.known else ():
            replace_file(draft / name, text)
        draft.rename(home)


def require_sandbox(machine: Machine) -> Local:
    """Return the machine if it is the local sandbox with the proxy. An agent runs commands without asking."""
    if not (isinstance(machine, Local) and machine.uses_proxy):
        raise UserError(
            "A coding agent runs only in the sandbox, behind the proxy. Its profile needs terminal.backend: local, "
            "terminal.sandbox: on and terminal.open_network: false, on a host that `talaria doctor` accepts."
        )
    return machine


def _home_variables(machine: Local, home: Path) -> dict[str, str]:
    variables = {"HOME": str(home)}
    policy = machine.sandbox.paths
    if policy.can_read(git_settings := os.path.realpath(f"{policy.user_home}/.gitconfig")):
        variables["GIT_CONFIG_GLOBAL"] = git_settings  # as an admin's commands have, for the author of commits
    return variables
