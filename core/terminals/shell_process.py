"""Runs one shell command on any machine.

Each command gets a new shell, so that a stuck one cannot block the next. The shell reports its directory and variables
on standard error, separately from the command's output. It marks the end of both streams, because a daemon may keep
them open long afterwards.
"""

import asyncio
import os
import re
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field

from core.base.errors import UserError
from core.guard.rights import Rights
from core.network.permissions import Permissions
from core.storage.tasks import Tasks, wait_for_event
from core.terminals.machine import TAG_VARIABLE, ConnectionHandler, Machine, ProcessSpec
from core.terminals.output import OutputBuffer, Refusals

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
    """A shell command, with the directory and variables that it starts with."""

    command: str
    directory: str
    variables: Variables
    unexported: Mapping[str, str]
    unconfined: bool
    on_connection: ConnectionHandler | None = None
    refusals: Refusals = field(default_factory=Refusals)


@dataclass(frozen=True)
class ShellChanges:
    """The directory that a command ended in, and the variables that it changed."""

    directory: str
    changed: Variables


class ShellProcess:
    """One running or finished shell command, with its output and exit code."""

    def __init__(self, machine: Machine, tag: str, spec: CommandSpec) -> None:
        self.spec = spec
        self.started_at = time.time()
        self.code: int | None = None
        self.shell_changes: ShellChanges | None = None  # None if the shell was killed or replaced
        self.output = OutputBuffer(MAX_OUTPUT_BYTES)
        self.refusals = spec.refusals
        self._machine, self.tag = machine, tag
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
        paths, spec = await self._machine.paths(), self.spec
        if "\0" in spec.command:
            raise UserError("A command cannot contain a NUL character.")
        setup = [f"{name}={_quote(value)}" for name, value in spec.unexported.items()]
        setup += [
            f"unset {name}" if value is None else f"export {name}={_quote(value)}"
            for name, value in spec.variables.items()
            if _NAME.fullmatch(name)
        ]
        text = _SCRIPT.format(
            setup="\n".join(setup),
            directory=_quote(spec.directory),
            workspace=_quote(paths.workspace),
            command=_quote(spec.command),
            mark=self._marker,
        )
        self.write(b"eval %s\n" % os.fsencode(_quote(text).replace("\n", "'\"$_nl\"'")))
        # Without --norc, bash under sshd would read `.bashrc` a second time.
        options = ["--norc"] if paths.shell.endswith("bash") else []
        argv = (paths.shell, *options, "-c", _READ_SCRIPT)
        process = ProcessSpec(
            argv,
            self._on_stdout,
            self._on_stderr,
            self._stdin_chunks(),
            self.tag,
            spec.unconfined,
            on_connection=spec.on_connection,
            on_refusal=self.refusals.add,
            throttled=True,
        )
        self._task = tasks.start(self._run(process))

    def write(self, data: bytes | None) -> None:
        """Send data to the command's standard input. None closes the input."""
        self._input.put_nowait(data)

    async def wait(self, seconds: float) -> None:
        """Wait until the command ends, for at most `seconds`."""
        await wait_for_event(self._done, seconds)
        if self._failure:
            raise self._failure

    async def kill(self) -> None:
        """Kill the command and everything that it started. `code` stays None."""
        self._done.set()
        try:
            await self._machine.kill_tagged([self.tag])
        finally:
            self._task.cancel()
            await asyncio.wait([self._task])

    def end_if_revoked(self, permissions: Permissions, tasks: Tasks) -> None:
        """Kill the command, and what it leaves running, if it loses a right that its sandbox was built with."""
        self._permissions = permissions  # grants are watched only for permissions that something refers to
        fixed = {right for right in permissions.granted if right.is_fixed_at_start}

        def on_withdrawn(lost: Rights) -> None:
            if revoked := ", ".join(right.key for right in sorted(lost & fixed)):
                if self.running:
                    self._failure = UserError("It was killed, because an admin revoked {rights}.", rights=revoked)
                tasks.start(self.kill())

        if fixed:
            permissions.on_withdrawn.append(on_withdrawn)

    async def _run(self, process: ProcessSpec) -> None:
        try:
            code = await self._machine.run(process)
            if self.running:
                self.code = code
                # The shell never sent its end marker. Text before its report is an error from the backend's client.
                self.output.add(self._partial_marker + self._report.partition(b"\0")[0])
        except UserError as failure:
            self._failure = failure
        finally:
            self._done.set()

    async def _stdin_chunks(self) -> AsyncIterator[bytes]:
        while (data := await self._input.get()) is not None:
            yield data

    def _on_stdout(self, data: bytes) -> None:
        """Store output, and look for the end marker. Bytes that may be the start of the marker are held back."""
        if self._output_ended:
            self.output.add(data)
            return
        end_marker = b"\0" + self._marker.encode()
        before, found, after = (self._partial_marker + data).partition(end_marker)
        start = -1 if found else before.rfind(b"\0", -len(end_marker))
        self._partial_marker = before[start:] if start >= 0 and end_marker.startswith(before[start:]) else b""
        self.output.add(before.removesuffix(self._partial_marker) + after)
        self._output_ended = bool(found)
        self._finish_if_complete()

    def _on_stderr(self, data: bytes) -> None:
        if self.running:
            self._report += data
            del self._report[:-MAX_REPORT_BYTES]
            self._finish_if_complete()

    def _finish_if_complete(self) -> None:
        """Once both streams have their end markers, read the exit code and the shell's changes."""
        end_marker = f"\0{self._marker}."
        if not (self.running and self._output_ended and self._report.endswith(end_marker.encode())):
            return
        *parts, code = os.fsdecode(bytes(self._report)).removesuffix(end_marker).split(f"\0{self._marker}\0")
        self.code = int(code) if code.isdecimal() else None
        if len(parts) == 3:
            (_, before), (directory, after) = map(_parse_report, parts[1:])
            names = before | after if after else {}  # `after` is empty if a huge variable broke `env`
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
    """Quote text for the shell. Unlike `shlex.quote` it always uses single quotes, which escaping newlines needs."""
    return "'" + text.replace("'", "'\\''") + "'"
