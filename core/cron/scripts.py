"""Runs a job's or a route's script. Only the operator can install one, so it needs no sandbox or approval."""

import asyncio
import contextlib
import json
import os
import sys
from pathlib import Path

from core.base.errors import UserError
from core.base.text import block, shorten
from core.platforms.types import Caller
from core.services import Services
from core.terminals import environment
from core.terminals.machine import ProcessSpec, as_stream
from core.terminals.output import OutputBuffer
from core.terminals.terminals import Terminals

MAX_OUTPUT_BYTES = 50_000
MAX_ERROR_BYTES = 1500
_INTERPRETERS = {".py": sys.executable, ".sh": "bash", ".bash": "bash"}


def command_for(services: Services, name: str) -> list[str]:
    """Return the command line that runs a script. It must be in `scripts`, where the agent cannot write."""
    folder = Path(os.path.realpath(services.home.path / "scripts"))
    path = Path(os.path.realpath(folder / name)) if "\0" not in name else folder
    if not (path.is_relative_to(folder) and path.is_file()):
        raise UserError("There is no script {name} in {folder}.", name=name, folder=str(folder))
    if os.access(path, os.X_OK) and path.read_bytes().startswith(b"#!"):
        return [str(path)]
    if path.suffix not in _INTERPRETERS:
        raise UserError("{name} must end in .py or .sh, or be executable and start with #!.", name=name)
    return [_INTERPRETERS[path.suffix], str(path)]


def declines_to_wake(output: str) -> bool:
    """Return whether a script's output, or its last line, is `{"wakeAgent": false}`."""
    for candidate in (output, output.rpartition("\n")[2]):
        with contextlib.suppress(ValueError, RecursionError):
            printed = json.loads(candidate)
            return isinstance(printed, dict) and printed.get("wakeAgent") is False
    return False


async def run_script(
    services: Services,
    name: str,
    owner: Caller,
    *,
    session: str,
    seconds: float,
    directory: str = "",
    stdin: bytes = b"",
    max_bytes: int = MAX_OUTPUT_BYTES,
) -> str:
    """Run a script, by default in its own folder, and return its output. Raise a `UserError` if it fails."""
    argv, terminals, mask = command_for(services, name), services.get(Terminals), services.secrets.mask
    variables = terminals.variables | environment.passthrough_variables(services.profile, owner, services.environ)
    output, errors = OutputBuffer(max_bytes), OutputBuffer(MAX_ERROR_BYTES)
    tag = f"{terminals.process_registry.session_tag(session)}script:"
    process = ProcessSpec(argv, output.add, errors.add, as_stream(stdin) if stdin else None, tag)
    code = None
    try:
        async with asyncio.timeout(seconds or None):
            code = await terminals.children.run(process, variables, directory=directory or Path(argv[-1]).parent)
    except TimeoutError:
        raise UserError("Its script was stopped after {seconds} s.", seconds=f"{seconds:g}") from None
    finally:
        if code is None:
            await terminals.children.kill_tagged([process.tag])
    if code:
        error_output = mask(errors.text()).strip() or shorten(mask(output.text()).strip(), MAX_ERROR_BYTES, whole=None)
        raise UserError(
            "Its script ended with exit code {code}.{output}",
            code=code,
            output=error_output and ("\n", block(error_output)),
        )
    return mask(output.text()).strip()
