"""Runs the parsers of documents, images and web pages, confined, because anyone can feed their native code."""

import asyncio
import re
import signal
import site
import sys
import tempfile
from pathlib import Path

from core.base.errors import UserError
from core.base.text import truncate_line
from core.platforms.types import Caller, Role
from core.services import Services
from core.storage.tasks import KeyedLocks
from core.terminals.machine import ProcessSpec, Runner, as_stream, sh_argv
from core.terminals.output import OutputBuffer
from core.terminals.terminals import Terminals

MAX_SECONDS = 30
MAX_MEMORY_MB = 1024
MAX_OUTPUT_BYTES = 20_000_000
MAX_PARALLEL = 4
PROGRAMS = Path(__file__).with_name("programs")

_WITH_LIMITS = 'ulimit -c 0; ulimit -f 0; ulimit -d "$1"; shift; exec "$@"'
_CALLER = Caller("parser", "", Role.MEMBER)  # a parser has no admin's paths, whoever sent the file


class Parsers:
    """Runs a few parsers at once, but only one for each person, so that nobody's files hold up everybody else's."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._slots = asyncio.Semaphore(MAX_PARALLEL)
        self._locks = KeyedLocks()

    async def run(self, person: str, program: str, data: bytes, *arguments: str) -> bytes:
        """Return what one of the `programs` makes of the data. Raises `UserError` with the reason if it fails."""
        script = str(PROGRAMS / f"{program}.py")
        argv = sh_argv(_WITH_LIMITS, str(MAX_MEMORY_MB * 1024), sys.executable, "-BP", script, *arguments)
        python = [Path(folder) for folder in (sys.prefix, sys.base_prefix, site.getusersitepackages(), PROGRAMS)]
        terminals = self._services.get(Terminals)
        async with self._locks[person], self._slots:
            with tempfile.TemporaryDirectory() as empty:
                run = terminals.confined_host_runner(self._services.profile, _CALLER, Path(empty), python)
                return await _capture(run, argv, data)


async def _capture(run: Runner, argv: tuple[str, ...], data: bytes) -> bytes:
    output, errors = bytearray(), OutputBuffer(4000)

    def collect(chunk: bytes) -> None:
        if len(output) <= MAX_OUTPUT_BYTES:
            output.extend(chunk)

    try:
        async with asyncio.timeout(MAX_SECONDS):
            code = await run(ProcessSpec(argv, collect, errors.add, as_stream(data)))
    except TimeoutError:
        raise UserError("reading it takes over {seconds} s", seconds=MAX_SECONDS) from None
    if code and re.search(r"MemoryError|memory allocation|DecompressionBombError", errors.text()):
        raise UserError("reading it takes over {limit} MB of memory", limit=MAX_MEMORY_MB)
    if code:
        last_line = re.sub(r"^[\w.]+Error: ", "", errors.text().strip().rpartition("\n")[2])
        cause = signal.strsignal(code - 128) if code > 128 else last_line
        raise UserError("{cause}", cause=truncate_line(cause or str(code), 300))
    if len(output) > MAX_OUTPUT_BYTES:
        raise UserError("its text is over {limit} MB", limit=MAX_OUTPUT_BYTES // 10**6)
    return bytes(output)
