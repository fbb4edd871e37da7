"""A turn's view of its machine: its session's directory and variables, its commands and its files."""

import asyncio
import json
import logging
import re
from dataclasses import asdict, dataclass, field, replace

from core.base.errors import UserError
from core.guard.risks import FileWrite, Place, Risk, text_of
from core.runs.execution import Execution
from core.sessions import sessions
from core.terminals import environment
from core.terminals.files import MachineFiles
from core.terminals.shell_process import CommandSpec, ShellChanges, ShellProcess
from core.terminals.terminals import Terminals
from core.terminals.workspaces import private_folder, short_hash

log = logging.getLogger(__name__)

MAX_STATE_BYTES = 100_000


@dataclass(frozen=True)
class ShellState:
    directory: str
    variables: dict[str, str | None] = field(default_factory=dict)
    trusted: dict[str, str | None] = field(default_factory=dict)  # those set outside the sandbox


class Terminal:
    def __init__(self, execution: Execution, files: MachineFiles) -> None:
        self._execution, self._files = execution, files
        self._settings = execution.profile.settings.terminal
        self.machine = files.machine
        # The state is stored, so that a command approved before a restart runs in the directory that was shown.
        # People who share a session do not share it.
        self._state_key = "shell " + short_hash((self._settings.backend, files.paths.workspace, execution.caller.id))

    @property
    def sandboxed(self) -> bool:
        return self.machine.confined and self.machine.path_policy is not None

    @property
    def files(self) -> MachineFiles:
        return replace(self._files, directory=self._state.directory)

    async def place(self, workdir: str | None = None) -> Place:
        directory = await self.files.resolve(workdir) if workdir else self._state.directory
        return Place(
            self._files.paths.workspace, directory, self.machine.confined, self.machine.path_policy is not None
        )

    async def checkpoint_before(self, risk: Risk) -> str:
        """Take this turn's checkpoint, if one is due. Returns a note for the model if that failed."""
        execution, folder = self._execution, self.machine.folder
        if not (execution.profile.settings.checkpoints.enabled and folder):
            return ""
        from core.guard import guard  # its parser is slow to import

        if isinstance(risk, FileWrite) or await asyncio.to_thread(guard.may_destroy, risk):
            reason = "before " + " ".join(execution.services.secrets.mask(text_of(risk)).split())[:80]
            try:
                await execution.services.get(Terminals).checkpoints.take_once(
                    execution.profile, execution.caller, folder, execution.run.root or execution.run.id, reason
                )
            except (UserError, OSError) as failure:
                log.warning("No checkpoint of %s: %s", folder, failure)
                return f"\n[No checkpoint was taken, so /rollback cannot undo this. Tell the user: {failure}]"
        return ""

    async def start(self, command: str, *, workdir: str | None = None, approved: bool = False) -> ShellProcess:
        execution, state, lifted = self._execution, self._state, approved and self.sandboxed
        if not (execution.caller.is_admin or self.machine.confined):
            raise UserError("Members cannot run commands here, because there is no sandbox.")
        given = environment.NON_INTERACTIVE | dict(execution.spec.env)
        given |= environment.passthrough_variables(execution.profile, execution.caller, execution.services.environ)
        variables, unexported = {**given, **state.variables}, {}
        if lifted:
            # A confined command's PATH or LD_PRELOAD must not steer what an admin approved. A variable that the
            # command spells out still expands, or `rm -r "$OUT"/*` would start at the root.
            variables = {**given, **state.trusted}
            named = set(re.findall(r"\$\{?(\w+)", command)) - {*variables, *execution.services.environ, "PATH"}
            unexported = {name: value for name in named if (value := state.variables.get(name))}
            if "TMPDIR" in command:
                variables["TMPDIR"] = f"{private_folder(execution.profile, execution.caller)}/tmp"
        order = CommandSpec(command, (await self.place(workdir)).directory, variables, unexported, lifted)
        return await execution.services.get(Terminals).process_registry.start(self.machine, execution.session.id, order)

    async def run(
        self, command: str, *, seconds: float, workdir: str | None = None, approved: bool = False, data: bytes = b""
    ) -> ShellProcess:
        """The job has no `code` if it ran out of time. That, or cancelling, ends every process that it started."""
        job = await self.start(command, workdir=workdir, approved=approved)
        job.write(data)
        job.write(None)
        try:
            await job.wait(seconds)
        finally:
            if job.running:
                await job.kill()
        if job.shell_changes and self._persistent:
            await self._save_state(job.shell_changes, moved=not workdir, trusted=job.spec.unconfined)
        return job

    @property
    def _persistent(self) -> bool:
        return self._settings.persistent_shell and (self._settings.backend != "ssh" or self._settings.ssh_persistent)

    @property
    def _state(self) -> ShellState:
        stored = self._execution.session.options.get(self._state_key) if self._persistent else None
        return ShellState(**json.loads(stored)) if stored else ShellState(self._files.paths.workspace)

    async def _save_state(self, aftermath: ShellChanges, *, moved: bool, trusted: bool) -> None:
        execution, old = self._execution, self._state
        changed = dict(aftermath.changed)
        if len(json.dumps(old.variables | changed)) > MAX_STATE_BYTES:  # more could keep later programs from starting
            changed = {}
        directory = aftermath.directory if moved else old.directory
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


async def open_terminal(execution: Execution) -> Terminal:
    return Terminal(
        execution,
        await execution.services.get(Terminals).files(execution.profile, execution.caller, execution.spec.workspace),
    )
