"""One shell command on any machine.

Each command gets a new shell, so none can wedge the next. The shell reports its directory and variables on standard
error, apart from the command's output, and marks the end on both: a daemon may hold them open long after.
"""

import asyncio
import os
import re
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

from core.base.errors import UserError
from core.storage.tasks import Tasks, wait_for_event
from core.terminals.machine import TAG_VARIABLE, Machine, ProcessSpec
from core.terminals.output import OutputBuffer

MAX_OUTPUT_BYTES = 1_000_000
MAX_REPORT_BYTES = 1_000_000
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_SHELL_INTERNAL_VARIABLES = ("_", "PWD", "OLDPWD", "SHLVL", "SHELLOPTS", "BASHOPTS", TAG_VARIABLE)

# The script comes as one line of input, which keeps it and its variables out of the process list.
_READ_SCRIPT = "_nl='\n'; IFS= read -r _script && eval \"$_script\""
_SCRIPT = r"""{setup}
cd -- {directory} 2>/dev/null || {{ _gone=1; cd -- {workspace}; }}
_report() {{ printf '\000%s\000%s\000' {mark} "$(pwd -P)"; /usr/bin/env -0; }} >&9 2>/dev/null
_finish() {{ set +eux; [ "$_reported" ] || _report; _reported=1; }}
(
    exec 9>&2 2>&1
    _report
    trap '{{ _finish; }} 2>/dev/null' EXIT
    [ "$_gone" ] && printf 'Not run: %s cannot be entered. The directory is now %s.\n' {directory} "$PWD" && exit 1
    eval {command}
    {{ _code=$?; _finish; }} 2>/dev/null
    exit $_code
)
printf '\000%s\000%s\000%s.' {mark} $? {mark} >&2
printf '\000%s' {mark}
"""

Variables = Mapping[str, str | None]  # None: unset


@dataclass(frozen=True)
class CommandSpec:
    command: str
    directory: str
    variables: Variables
    unexported: Mapping[str, str]
    unconfined: bool


@dataclass(frozen=True)
class ShellChanges:
    directory: str
    changed: Variables


class ShellProcess:
    def __init__(self, machine: Machine, name: str, order: CommandSpec) -> None:
        self.spec = order
        self.started_at = time.time()
        self.code: int | None = None
        self.shell_changes: ShellChanges | None = None  # None if the shell was killed or replaced
        self.output = OutputBuffer(MAX_OUTPUT_BYTES)
        self._machine, self._tag = machine, name
        self._marker = os.urandom(12).hex()
        self._input: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._partial_marker, self._report = b"", bytearray()
        self._output_ended = False
        self._failure: UserError | None = None
        self._done = asyncio.Event()

    @property
    def running(self) -> bool:
        return not self._done.is_set()

    async def start(self, tasks: Tasks) -> None:
        layout, order = await self._machine.paths(), self.spec
        if "\0" in order.command:
            raise UserError("A command cannot contain a NUL character.")
        setup = [f"{name}={_quote(value)}" for name, value in order.unexported.items()]
        setup += [
            f"unset {name}" if value is None else f"export {name}={_quote(value)}"
            for name, value in order.variables.items()
            if _NAME.fullmatch(name)
        ]
        text = _SCRIPT.format(
            setup="\n".join(setup),
            directory=_quote(order.directory),
            workspace=_quote(layout.workspace),
            command=_quote(order.command),
            mark=self._marker,
        )
        self.write(b"eval %s\n" % os.fsencode(_quote(text).replace("\n", "'\"$_nl\"'")))
        # Under sshd, bash would read `.bashrc` a second time.
        argv = (layout.shell, *(["--norc"] if layout.shell.endswith("bash") else []), "-c", _READ_SCRIPT)
        self._task = tasks.start(
            self._run(
                ProcessSpec(argv, self._on_stdout, self._on_stderr, self._stdin_chunks(), self._tag, order.unconfined)
            )
        )

    def write(self, data: bytes | None) -> None:
        """None ends the input."""
        self._input.put_nowait(data)

    async def wait(self, seconds: float) -> None:
        """Until it ends, or for that long."""
        await wait_for_event(self._done, seconds)
        if self._failure:
            raise self._failure

    async def kill(self) -> None:
        """It then has no `code`."""
        self._done.set()
        try:
            await self._machine.kill_tagged([self._tag])
        finally:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _run(self, call: ProcessSpec) -> None:
        try:
            code = await self._machine.run(call)
            if self.running:
                self.code = code
                self.output.add(self._partial_marker + self._report.partition(b"\0")[0])  # what a backend's client said
        except UserError as failure:
            self._failure = failure
        finally:
            self._done.set()

    async def _stdin_chunks(self) -> AsyncIterator[bytes]:
        while (data := await self._input.get()) is not None:
            yield data

    def _on_stdout(self, data: bytes) -> None:
        if self._output_ended:
            self.output.add(data)
            return
        ending = b"\0" + self._marker.encode()
        before, found, after = (self._partial_marker + data).partition(ending)
        start = -1 if found else before.rfind(b"\0", -len(ending))
        self._partial_marker = before[start:] if start >= 0 and ending.startswith(before[start:]) else b""
        self.output.add(before.removesuffix(self._partial_marker) + after)
        self._output_ended = bool(found)
        self._finish_if_complete()

    def _on_stderr(self, data: bytes) -> None:
        if self.running:
            self._report += data
            del self._report[:-MAX_REPORT_BYTES]
            self._finish_if_complete()

    def _finish_if_complete(self) -> None:
        ending = f"\0{self._marker}."
        if not (self.running and self._output_ended and self._report.endswith(ending.encode())):
            return
        *parts, code = os.fsdecode(bytes(self._report)).removesuffix(ending).split(f"\0{self._marker}\0")
        self.code = int(code) if code.isdecimal() else None
        if len(parts) == 3:
            (_, before), (directory, after) = map(_parse_report, parts[1:])
            names = before | after if after else {}  # `env` cannot start once a variable is too large
            changed = {name: after.get(name) for name in names if before.get(name) != after.get(name)}
            self.shell_changes = ShellChanges(directory or self.spec.directory, changed)
        self._report.clear()
        self._done.set()


def _parse_report(report: str) -> tuple[str, dict[str, str]]:
    directory, *entries = report.split("\0")
    pairs = (entry.partition("=") for entry in entries)
    return directory, {
        name: value
        for name, is_set, value in pairs
        if is_set and _NAME.fullmatch(name) and name not in _SHELL_INTERNAL_VARIABLES
    }


def _quote(text: str) -> str:
    """Unlike `shlex.quote`, always inside single quotes, as the escaping of newlines needs."""
    return "'" + text.replace("'", "'\\''") + "'"
