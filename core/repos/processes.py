"""Runs git, and scripts round it, with limits on their time and output."""

import asyncio
import re
from collections.abc import AsyncIterable

from core.base.errors import UserError
from core.terminals.machine import ProcessResult, ProcessSpec, Runner, Sink, as_stream
from core.terminals.output import OutputBuffer

TIMEOUT_SECONDS = 1800  # long enough for the first fetch of a large repository
MAX_OUTPUT_BYTES = 50 * 2**20
_COMMIT_ID = re.compile(r"[0-9a-f]{40}")


class GitFailed(UserError):
    """A program ended with an error."""


async def run_program(
    run: Runner, *argv: str, stdin: bytes | AsyncIterable[bytes] | None = None, on_stdout: Sink | None = None
) -> ProcessResult:
    """Run a program. Its output is returned, cut off just past `MAX_OUTPUT_BYTES`, unless `on_stdout` takes it."""
    output, errors = bytearray(), OutputBuffer(2000)

    def keep(data: bytes) -> None:
        output.extend(data[: MAX_OUTPUT_BYTES + 1 - len(output)])

    spec = ProcessSpec(argv, on_stdout or keep, errors.add, as_stream(stdin) if isinstance(stdin, bytes) else stdin)
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            code = await run(spec)
    except TimeoutError:
        raise GitFailed("git did not finish in {seconds} s.", seconds=TIMEOUT_SECONDS) from None
    return ProcessResult(code, bytes(output), errors.text().strip())


def output_of(result: ProcessResult) -> bytes:
    """Return a program's output, or raise `GitFailed` with what it reported."""
    if result.code:
        raise GitFailed("git failed: {cause}", cause=result.stderr or f"exit code {result.code}")
    return result.stdout


def parse_commit_id(output: bytes) -> str:
    """Return the id that a program printed. One from a checkout could be any text, such as an option."""
    if not _COMMIT_ID.fullmatch(text := output.decode(errors="replace").strip()):
        raise GitFailed("git failed: {cause}", cause="it printed no SHA-1 id of a commit")
    return text
