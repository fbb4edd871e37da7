"""A turn's view of its machine: its session's directory and variables, its commands and its files."""

import asyncio
import json
import logging
import re
from dataclasses import asdict, dataclass, field, replace

from core.agent.turn import Turn
from core.approvals.risks import FileWrite, Place, Risk, text_of
from core.chat import sessions
from core.refusal import Refusal
from core.terminals import environment
from core.terminals.files import Files
from core.terminals.jobs import Aftermath, Job, Order
from core.terminals.terminals import Terminals
from core.terminals.workspaces import private_folder, short_name

log = logging.getLogger(__name__)

KEPT_BYTES = 100_000


@dataclass(frozen=True)
class ShellState:
    directory: str
    variables: dict[str, str | None] = field(default_factory=dict)
    trusted: dict[str, str | None] = field(default_factory=dict)  # those set outside the sandbox


class Terminal:
    def __init__(self, turn: Turn, files: Files) -> None:
        self._turn, self._files = turn, files
        self._settings = turn.profile.settings.terminal
        self.machine = files.machine
        # The state is stored, so that a command approved before a restart runs in the directory that was shown.
        # People who share a session do not share it.
        self._option = "shell " + short_name((self._settings.backend, files.layout.workspace, turn.caller.id))

    @property
    def sandboxed(self) -> bool:
        return self.machine.confined and self.machine.reach is not None

    @property
    def files(self) -> Files:
        return replace(self._files, directory=self._state.directory)

    async def place(self, workdir: str | None = None) -> Place:
        directory = await self.files.resolve(workdir) if workdir else self._state.directory
        return Place(self._files.layout.workspace, directory, self.machine.confined, self.machine.reach is not None)

    async def checkpoint_before(self, risk: Risk) -> str:
        """Take this turn's checkpoint, if one is due. Returns a note for the model if that failed."""
        turn, folder = self._turn, self.machine.folder
        if not (turn.profile.settings.checkpoints.enabled and folder):
            return ""
        from core.approvals import guard  # its parser is slow to import

        if isinstance(risk, FileWrite) or await asyncio.to_thread(guard.may_destroy, risk):
            reason = "before " + " ".join(turn.services.secrets.mask(text_of(risk)).split())[:80]
            try:
                await turn.services.get(Terminals).checkpoints.take_once(
                    turn.profile, turn.caller, folder, turn.run.root or turn.run.id, reason
                )
            except (Refusal, OSError) as failure:
                log.warning("No checkpoint of %s: %s", folder, failure)
                return f"\n[No checkpoint was taken, so /rollback cannot undo this. Tell the user: {failure}]"
        return ""

    async def start(self, command: str, *, workdir: str | None = None, approved: bool = False) -> Job:
        turn, state, lifted = self._turn, self._state, approved and self.sandboxed
        if not (turn.caller.is_admin or self.machine.confined):
            raise Refusal("Members cannot run commands here, because there is no sandbox.")
        given = environment.UNATTENDED | dict(turn.work.env)
        given |= environment.passed_through(turn.profile, turn.caller, turn.services.environ)
        variables, unexported = {**given, **state.variables}, {}
        if lifted:
            # A confined command's PATH or LD_PRELOAD must not steer what an admin approved. A variable that the
            # command spells out still expands, or `rm -r "$OUT"/*` would start at the root.
            variables = {**given, **state.trusted}
            named = set(re.findall(r"\$\{?(\w+)", command)) - {*variables, *turn.services.environ, "PATH"}
            unexported = {name: value for name in named if (value := state.variables.get(name))}
            if "TMPDIR" in command:
                variables["TMPDIR"] = f"{private_folder(turn.profile, turn.caller)}/tmp"
        order = Order(command, (await self.place(workdir)).directory, variables, unexported, lifted)
        return await turn.services.get(Terminals).background.start(self.machine, turn.session.id, order)

    async def run(
        self, command: str, *, seconds: float, workdir: str | None = None, approved: bool = False, data: bytes = b""
    ) -> Job:
        """The job has no `code` if it ran out of time. That, or cancelling, ends every process that it started."""
        job = await self.start(command, workdir=workdir, approved=approved)
        job.write(data)
        job.write(None)
        try:
            await job.wait(seconds)
        finally:
            if job.running:
                await job.kill()
        if job.aftermath and self._persistent:
            await self._remember(job.aftermath, moved=not workdir, trusted=job.order.lifted)
        return job

    @property
    def _persistent(self) -> bool:
        return self._settings.persistent_shell and (self._settings.backend != "ssh" or self._settings.ssh_persistent)

    @property
    def _state(self) -> ShellState:
        stored = self._turn.session.options.get(self._option) if self._persistent else None
        return ShellState(**json.loads(stored)) if stored else ShellState(self._files.layout.workspace)

    async def _remember(self, aftermath: Aftermath, *, moved: bool, trusted: bool) -> None:
        turn, old = self._turn, self._state
        changed = dict(aftermath.changed)
        if len(json.dumps(old.variables | changed)) > KEPT_BYTES:  # more could keep later programs from starting
            changed = {}
        directory = aftermath.directory if moved else old.directory
        new = ShellState(directory, old.variables | changed, old.trusted | changed if trusted else old.trusted)
        if new == old:
            return

        def without_secrets(variables: dict[str, str | None]) -> dict[str, str | None]:
            return {
                name: value
                for name, value in variables.items()
                if not value or turn.services.secrets.mask(value) == value
            }

        turn.session.options[self._option] = json.dumps(asdict(new))
        stored = json.dumps(asdict(ShellState(directory, without_secrets(new.variables), without_secrets(new.trusted))))
        await turn.write(lambda tx: sessions.set_options(tx, turn.session.id, **{self._option: stored}))


async def open_terminal(turn: Turn) -> Terminal:
    return Terminal(turn, await turn.services.get(Terminals).files(turn.profile, turn.caller, turn.work.workspace))
