"""Reads, writes and searches files on a terminal's machine.

A child process does the work, so that it is confined like any command. This also keeps the gateway from opening a live
database as a plain file, which would release SQLite's locks.
"""

import asyncio
import contextlib
import itertools
import math
import os
import posixpath
import re
from collections.abc import AsyncIterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from core.base.errors import UserError
from core.base.files import is_under
from core.guard.rights import NO_RIGHTS, UNSANDBOXED, Right, RightKind, Rights
from core.terminals.machine import Machine, MachinePaths, ProcessSpec, Sink, as_stream, sh_argv
from core.terminals.output import OutputBuffer

MAX_FILE_BYTES = 50_000_000
MAX_SEARCH_BYTES = 2_000_000
MAX_GLOB_ALTERNATIVES = 100
TIMEOUT_SECONDS = 120
CLEANUP_SECONDS = 5
SKIPPED_FOLDERS = (".git", "node_modules", "__pycache__", ".venv", ".mypy_cache")

_PROC_PID_PATH = re.compile(r"/proc/\d")
_MATCH = re.compile(r"(.*?)\0(\d+):(.*)")
_PLAIN_MATCH = re.compile(r"(.*?):(\d+):(.*)")  # from a grep that cannot end the name with a NUL

_IS_FILE = """
[ -e "$1" ] || { echo 'there is no such file' >&2; exit 1; }
[ -f "$1" ] || { echo 'it is a folder or a device, not a file' >&2; exit 1; }
"""
_READ = _IS_FILE + 'exec head -c "$2" -- "$1"'
_READ_LINES = (
    _IS_FILE + 'head -c 1 -- "$1" >/dev/null && tail -n "+$2" -- "$1" 2>/dev/null | head -n "$3" | head -c "$4"'
)
# The new file replaces the old one only once it is complete, and keeps its mode.
_WRITE = """
new=$3
trap 'rm -f -- "$new"' EXIT
if [ -e "$1" ]; then
    [ -f "$1" ] && [ -w "$1" ] || { echo 'it is not a file that can be written' >&2; exit 1; }
    cp -p -- "$1" "$new"
else
    mkdir -p -- "${1%/*}/"
fi && cat >"$new" && [ $(wc -c <"$new") -eq "$2" ] && mv -f -- "$new" "$1"
"""
_RESOLVE = """
path=$1 rest=
until [ -e "$path/" ] || [ -e "$path" ] || [ -L "$path" ]; do rest="/${path##*/}$rest" path=${path%/*}; done
printf %s "$(readlink -f -- "$path/" || readlink -f -- "$path")$rest"
"""
_PRUNED = " -o ".join(f"-name {name}" for name in SKIPPED_FOLDERS)
_FIND = rf"""find "$root" \( {_PRUNED} \) -type d ! -path "$root" -prune -o \( "$@" \)"""
_SEARCHABLE = """
[ -e "$1" ] || { echo 'there is no such file or folder' >&2; exit 1; }
[ -f "$1" ] || ls -- "$1" >/dev/null || exit 1
root=$1; shift
"""
_LIST = _SEARCHABLE + rf"""{_FIND} ! -type d -print0 2>/dev/null | head -c {MAX_SEARCH_BYTES}"""
# Models write Perl-style regular expressions. `/dev/null` makes grep name the file even when there is only one.
# Binary files are left out first, because in a UTF-8 locale `grep -I` would also skip text in another encoding.
_GREP = (
    _SEARCHABLE
    + rf"""
pattern=$1 options=-E list=-print0; shift
if echo a | grep -qP a 2>/dev/null; then options='-aP --null' list='-exec env LC_ALL=C grep -Il --null ^ {{}} +'; fi
grep $options -e "$pattern" /dev/null; [ $? -lt 2 ] || exit 1
{{ {_FIND} -type f $list | xargs -0 grep $options -n -e "$pattern" /dev/null; }} 2>/dev/null |
    head -c {MAX_SEARCH_BYTES}
"""
)


@dataclass(frozen=True, order=True)
class GrepMatch:
    path: str
    line: int
    text: str


@dataclass(frozen=True)
class MachineFiles:
    """File access for one caller. Relative paths start at `directory`.

    Every method raises `UserError`, with the reason, for what it cannot or may not do.
    """

    machine: Machine
    paths: MachinePaths
    directory: str
    workspace_only: bool  # for a member on a machine that others use too
    stored: tuple[str, ...] = ()  # the folders of received files and saved output, which such a member may read too
    rights: Rights = NO_RIGHTS

    def with_rights(self, rights: Rights) -> "MachineFiles":
        return replace(self, machine=self.machine.with_rights(rights), rights=rights)

    async def resolve(self, path: str) -> str:
        """Return the absolute path, with symbolic links resolved."""
        if "\0" in path:
            raise UserError("A path cannot hold a NUL character.")
        absolute = posixpath.join(self.directory, self.paths.home + path[1:] if is_under(path, "~") else path)
        if policy := self.machine.path_policy:
            # With a private /tmp, a path there means the host's file only if the private folder has no such file.
            own = policy.on_host(absolute)
            return os.path.realpath(absolute if os.path.lexists(absolute) and not os.path.lexists(own) else own)
        found = await self._capture(path, _RESOLVE, posixpath.normpath(absolute))
        return "/" + posixpath.normpath(os.fsdecode(found)).lstrip("/")

    async def read(self, path: str, limit: int = MAX_FILE_BYTES) -> bytes:
        data = await self.read_start(path, limit + 1)
        _check_size(path, len(data), limit)
        return data

    async def read_start(self, path: str, count: int) -> bytes:
        """Read at most the first `count` bytes."""
        return await self._capture(path, _READ, await self._resolve_readable(path), str(count))

    async def read_lines(self, path: str, first: int, count: int, limit: int) -> bytes:
        """Read `count` lines starting at line `first`, truncated to `limit` bytes."""
        return await self._capture(
            path, _READ_LINES, await self._resolve_readable(path), str(first), str(count), str(limit)
        )

    async def fetch(self, path: str, to: Path, limit: int = MAX_FILE_BYTES) -> None:
        """Copy a file to the gateway's host. `to` must be in a folder that no command can write to."""
        source = await self._resolve_readable(path)
        try:
            with to.open("wb") as copy:
                await self._run(path, sh_argv(_READ, source, str(limit + 1)), copy.write)
                _check_size(path, copy.tell(), limit)
        except BaseException:
            to.unlink(missing_ok=True)
            raise

    async def write(self, path: str, data: bytes) -> str:
        """Create or replace a file, creating its folders if needed. Returns its absolute path."""
        target = await self.resolve(path)
        self.check_not_private(path, target)
        # Replacing a file needs its folder, which the sandbox cannot open for one file alone. No command can put a link
        # in such a folder either, so it is safe to write there from outside the sandbox.
        unconfined = not self.can_write(target)
        if unconfined and not (UNSANDBOXED in self.rights or Right(RightKind.WRITE, target).is_covered_by(self.rights)):
            raise UserError(
                "{path} is outside what you may write to. The workspace is {workspace}.",
                path=path,
                workspace=self.paths.workspace,
            )
        temporary = posixpath.join(posixpath.dirname(target), f".talaria-{os.urandom(6).hex()}")
        run = partial(self._run, path, on_stdout=lambda output: None, unconfined=unconfined)
        try:
            await run(sh_argv(_WRITE, target, str(len(data)), temporary), stdin=as_stream(data))
        except (asyncio.CancelledError, UserError):  # a shell that was killed has not run its trap
            with contextlib.suppress(UserError, TimeoutError):
                async with asyncio.timeout(CLEANUP_SECONDS):
                    await run(sh_argv('rm -f -- "$1"', temporary))
            raise
        return target

    async def find(self, path: str, glob: str) -> list[str]:
        output = await self._capture(path, _LIST, await self._resolve_readable(path), *_name_tests(glob))
        return await asyncio.to_thread(lambda: sorted(filter(self._can_read, os.fsdecode(output).split("\0")[:-1])))

    async def grep(self, path: str, pattern: str, glob: str) -> list[GrepMatch]:
        output = await self._capture(path, _GREP, await self._resolve_readable(path), pattern, *_name_tests(glob))
        return await asyncio.to_thread(self._parse_matches, output)

    async def rights_to_read(self, path: str) -> Rights:
        """Return what an admin must grant before this path can be read. Raises `UserError` if nobody can."""
        target = await self.resolve(path)
        self.check_not_private(path, target)
        return NO_RIGHTS if self._can_read(target) else frozenset({Right(RightKind.READ, target)})

    def check_not_private(self, path: str, target: str) -> None:
        """Raise `UserError` if no approval would let the caller read `target`."""
        policy = self.machine.path_policy
        is_private = _PROC_PID_PATH.match(target) or (policy and policy.is_private(target))
        if not self._can_read(target) and (is_private or self.workspace_only):
            raise UserError("{path} is private: it is the gateway's, someone else's, or holds credentials.", path=path)

    def can_write(self, target: str) -> bool:
        """Whether the sandbox and the caller's role allow writing there without an approval."""
        policy = self.machine.path_policy
        if self.workspace_only:
            return policy.can_write(target) if policy else is_under(target, self.paths.workspace)
        return policy is None or not self.machine.confined or policy.can_write(target)

    def _can_read(self, target: str) -> bool:
        policy = self.machine.path_policy
        if self.workspace_only and not is_under(target, self.paths.workspace):
            # Members often have no shell, so their file tools do not get the system folders that a shell needs.
            folders = (*policy.resolved.writable, *policy.granted, policy.resolved.skills) if policy else ()
            if not any(is_under(target, folder) for folder in (*self.stored, *folders)):
                return False
        return policy is None or (policy.can_read(target) and not _PROC_PID_PATH.match(target))

    async def _resolve_readable(self, path: str) -> str:
        target = await self.resolve(path)
        self.check_not_private(path, target)
        if not self._can_read(target):
            raise UserError("{path} is outside what you may read. Copy it to the workspace first.", path=path)
        return target

    def _parse_matches(self, output: bytes) -> list[GrepMatch]:
        rows = output.decode(errors="replace").split("\n")[:-1]
        parsed = filter(None, ((_MATCH if "\0" in row else _PLAIN_MATCH).fullmatch(row) for row in rows))
        found = sorted(GrepMatch(match[1], int(match[2]), match[3]) for match in parsed)
        allowed = set(filter(self._can_read, {match.path for match in found}))
        return [match for match in found if match.path in allowed]

    async def _capture(self, path: str, script: str, *arguments: str) -> bytes:
        output = bytearray()
        await self._run(path, sh_argv(script, *arguments), output.extend)
        return bytes(output)

    async def _run(
        self,
        path: str,
        argv: Sequence[str],
        on_stdout: Sink,
        stdin: AsyncIterable[bytes] | None = None,
        unconfined: bool = False,
    ) -> None:
        errors = OutputBuffer(2000)
        spec = ProcessSpec(
            argv,
            on_stdout,
            errors.add,
            stdin,
            unconfined=unconfined,
            on_refusal=lambda why: errors.add(f"{why}\n".encode()),
        )
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                code = await self.machine.run(spec)
        except TimeoutError:
            raise UserError("Gave up on {path} after {seconds} seconds.", path=path, seconds=TIMEOUT_SECONDS) from None
        if code:
            raise UserError("Cannot use {path}: {cause}", path=path, cause=errors.text().strip() or str(code))


def _check_size(path: str, size: int, limit: int) -> None:
    if size > limit:
        raise UserError("{path} is larger than the limit of {limit} bytes.", path=path, limit=limit)


def _name_tests(glob: str) -> list[str]:
    """Translate a glob into tests for `find`, with one for each alternative of braces such as `*.{ts,tsx}`."""
    parts = re.split(r"\{([^{},]*,[^{}]*)\}", glob)  # what was in braces is at the odd places
    choices = [part.split(",") if index % 2 else [part] for index, part in enumerate(parts)]
    if math.prod(map(len, choices)) > MAX_GLOB_ALTERNATIVES:
        raise UserError("The glob has too many alternatives. Use at most {count}.", count=MAX_GLOB_ALTERNATIVES)
    return [word for choice in itertools.product(*choices) for word in ("-o", *_name_test("".join(choice)))][1:]


def _name_test(glob: str) -> tuple[str, str]:
    """Translate a glob into a test for `find`, in which `*` also matches slashes."""
    glob = glob.removeprefix("./").removeprefix("**/").replace("**/", "*")
    if "/" not in glob:
        return "-name", glob or "*"
    return "-path", glob if glob.startswith("/") else f"*/{glob}"
