"""The terminal that an execution's tools use: its commands, its files, and its session's shell state."""

import json
import re
import time
from dataclasses import asdict, dataclass, field, replace

from core.base.discovery import import_in_thread
from core.base.errors import UserError
from core.guard.rights import UNSANDBOXED
from core.guard.risks import Access, Place, Undo
from core.network.permissions import Permissions
from core.runs.execution import Execution
from core.sessions import sessions
from core.terminals import environment, stored_files
from core.terminals.files import MachineFiles
from core.terminals.shell_process import CommandSpec, ShellChanges, ShellProcess
from core.terminals.terminals import Terminals
from core.terminals.workspaces import named_workspace, private_folder, short_hash
from core.tools.tool import ToolContext

MAX_STATE_BYTES = 100_000


@dataclass(frozen=True)
class ShellState:
    """The directory and variables that carry over from one command to the next. It is stored as JSON."""

    directory: str
    variables: dict[str, str | None] = field(default_factory=dict)
    trusted: dict[str, str | None] = field(default_factory=dict)  # those set outside the sandbox


class Terminal:
    """Runs commands and accesses files for one execution, on its caller's machine."""

    def __init__(self, execution: Execution, files: MachineFiles) -> None:
        self._execution, self._files = execution, files
        self._settings = execution.profile.settings.terminal
        self.machine = files.machine
        # The state is stored, so that a command approved before a restart runs in the directory that was shown.
        # Each person in a shared session has their own state.
        self._state_key = "shell " + short_hash((self._settings.backend, files.paths.workspace, execution.caller.id))

    @property
    def sandboxed(self) -> bool:
        return self.machine.confined and self.machine.path_policy is not None

    @property
    def files(self) -> MachineFiles:
        return replace(self._files, directory=self._state.directory)

    async def place(self, workdir: str | None = None) -> Place:
        """Describe, for the guard, where a command would run."""
        directory = await self.files.resolve(workdir) if workdir else self._state.directory
        paths, policy = self._files.paths, self.machine.path_policy
        return Place(
            paths.workspace,
            directory,
            confined=self.machine.confined,
            on_host=policy is not None,
            home=paths.home,
            writable=policy.resolved.writable if policy else (),
            open_network=not self.machine.uses_proxy,
            stored=self._files.stored,
        )

    async def place_with_checkpoint(self, action: str, workdir: str | None = None) -> Place:
        """Take this run's checkpoint, and describe the place. The guard relies only on a checkpoint that exists."""
        place, settings = await self.place(workdir), self._execution.profile.settings.checkpoints
        if settings.enabled and self.machine.folder and not await self.checkpoint(action):
            return replace(place, undo=Undo(str(self.machine.folder), settings.max_file_bytes))
        return place

    async def checkpoint(self, action: str) -> str:
        """Take this run's checkpoint, unless it has one. Returns a note for the model if that failed."""
        execution, folder = self._execution, self.machine.folder
        if not (execution.profile.settings.checkpoints.enabled and folder):
            return ""
        reason = "before " + " ".join(execution.services.secrets.mask(action).split())[:80]
        if execution.caller.is_admin and named_workspace(execution.profile):  # every chat can list its checkpoints
            reason = f"before run {execution.run.id}"
        checkpoints, run = execution.services.get(Terminals).checkpoints, execution.run
        failure = await checkpoints.take_once(execution.profile, folder, run.root or run.id, reason)
        return failure and f"\n[No checkpoint was taken, so /rollback cannot undo changes: {failure}]"

    async def start(self, command: str, permissions: Permissions, *, workdir: str | None = None) -> ShellProcess:
        """Start a command. The sandbox and the proxy allow it what `permissions` grant."""
        rights = permissions.granted
        execution, state, unconfined = self._execution, self._state, UNSANDBOXED in rights and self.sandboxed
        if not (execution.caller.is_admin or self.machine.confined):
            raise UserError("Members cannot run commands here, because there is no sandbox.")
        base_variables = environment.NON_INTERACTIVE | dict(execution.spec.env)
        base_variables |= environment.passthrough_variables(
            execution.profile, execution.caller, execution.services.environ
        )
        variables, unexported = {**base_variables, **state.variables}, {}
        if unconfined:
            # A PATH or LD_PRELOAD that a confined command set must not affect a command that an admin approved.
            # A variable that the command names still expands, or `rm -r "$OUT"/*` would start at the root.
            variables = {**base_variables, **state.trusted}
            named = set(re.findall(r"\$\{?(\w+)", command)) - {*variables, *execution.services.environ, "PATH"}
            unexported = {name: value for name in named if (value := state.variables.get(name))}
            if "TMPDIR" in command:
                variables["TMPDIR"] = f"{private_folder(execution.profile, execution.caller, execution.audience)}/tmp"
        spec = CommandSpec(command, (await self.place(workdir)).directory, variables, unexported, unconfined)
        if self.machine.uses_proxy and not unconfined:
            spec = await self._through_proxy(spec, permissions)
        registry = execution.services.get(Terminals).process_registry
        machine = self.machine.with_rights(rights)
        process = await registry.start(machine, execution.session.id, execution.caller.id, spec)
        process.end_if_revoked(permissions, registry.tasks)
        return process

    async def _through_proxy(self, spec: CommandSpec, permissions: Permissions) -> CommandSpec:
        await import_in_thread("core.terminals.proxied_commands")  # loads cryptography
        from core.terminals.proxied_commands import through_proxy

        execution = self._execution
        return await through_proxy(
            execution.services, execution.profile, execution.caller, execution.audience, self.machine, spec, permissions
        )

    async def run(
        self, command: str, permissions: Permissions, *, seconds: float, workdir: str | None = None, data: bytes = b""
    ) -> ShellProcess:
        """Run a command to its end, and save the changes to the shell's state.

        After a timeout the result has no `code`. A timeout or a cancellation kills every process that the command
        started.
        """
        process = await self.start(command, permissions, workdir=workdir)
        process.write(data)
        process.write(None)
        try:
            await _wait_without_counting_approvals(process, permissions, seconds)
        finally:
            if process.running:
                await process.kill()
        if process.code != 0 and (right := await permissions.wait()):
            process.refusals.add(f"The command ended before an admin allowed {right.key}. Run it again.")
        if process.shell_changes and self._persistent:
            await self._save_state(process.shell_changes, moved=not workdir, trusted=process.spec.unconfined)
        return process

    @property
    def _persistent(self) -> bool:
        return self._settings.persistent_shell and (self._settings.backend != "ssh" or self._settings.ssh_persistent)

    @property
    def _state(self) -> ShellState:
        stored = self._execution.session.options.get(self._state_key) if self._persistent else None
        return ShellState(**json.loads(stored)) if stored else ShellState(self._files.paths.workspace)

    async def _save_state(self, changes: ShellChanges, *, moved: bool, trusted: bool) -> None:
        execution, old = self._execution, self._state
        changed = dict(changes.changed)
        if len(json.dumps(old.variables | changed)) > MAX_STATE_BYTES:
            changed = {}  # a huge environment stops programs from starting
        directory = changes.directory if moved else old.directory
        new = ShellState(directory, old.variables | changed, old.trusted | changed if trusted else old.trusted)
        if new == old:
            return

        def without_secrets(variables: dict[str, str | None]) -> dict[str, str | None]:
            return {
                name: value
                for name, value in variables.items()
                if not value or execution.services.secrets.mask(value) == value
            }

        execution.session.options[self._state_key] = json.dumps(asdict(new))
        stored = json.dumps(asdict(ShellState(directory, without_secrets(new.variables), without_secrets(new.trusted))))
        await execution.write(lambda tx: sessions.set_options(tx, execution.session.id, **{self._state_key: stored}))


async def _wait_without_counting_approvals(process: ShellProcess, permissions: Permissions, seconds: float) -> None:
    """Wait for the command, for at most `seconds` besides the time that it waits for an admin."""
    deadline, left = time.monotonic() + seconds, seconds
    while left > 0:
        await process.wait(max(left, 1) if permissions.is_waiting else left)
        left = deadline + permissions.seconds_waited - time.monotonic() if process.running else 0


async def open_terminal(execution: Execution) -> Terminal:
    files = await execution.services.get(Terminals).files(
        execution.profile, execution.caller, execution.audience, execution.spec.workspace, execution.readable_folders
    )
    if stored_files.is_copied(execution.profile) and not execution.has_copied_files:
        await stored_files.copy_missing(execution.profile, files, execution.audience, execution.session.id)
        execution.has_copied_files = True
    return Terminal(execution, files)


async def read_risk(ctx: ToolContext, path: str) -> Access | None:
    """The risk of a tool that reads `path`: an admin is asked for what a command could not read either."""
    rights = await (await open_terminal(ctx.execution)).files.rights_to_read(path)
    return Access(rights) if rights else None


async def granted_files(ctx: ToolContext) -> MachineFiles:
    """Return file access for a tool call, with the paths that an admin has granted."""
    return (await open_terminal(ctx.execution)).files.with_rights(ctx.rights)
