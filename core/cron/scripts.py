"""Runs a job's script. Only the operator can install one, so it runs on the host with no sandbox or approval."""

import asyncio
import os
import sys
from pathlib import Path

from core.base.errors import UserError
from core.base.text import block, shorten
from core.cron.jobs import Job
from core.services import Services
from core.terminals import environment
from core.terminals.machine import ProcessSpec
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


async def run_script(services: Services, job: Job, session: str) -> str:
    """Run the job's script and return its output. Raise a `UserError` if it fails or times out."""
    terminals, seconds, mask = services.get(Terminals), services.profile.settings.cron.timeout, services.secrets.mask
    output, errors = OutputBuffer(MAX_OUTPUT_BYTES), OutputBuffer(MAX_ERROR_BYTES)
    argv = command_for(services, job.script)
    process = ProcessSpec(argv, output.add, errors.add, tag=f"{terminals.process_registry.session_tag(session)}script:")
    variables = terminals.variables | environment.passthrough_variables(services.profile, job.owner, services.environ)
    code = None
    try:
        async with asyncio.timeout(seconds or None):
            code = await terminals.children.run(process, variables, directory=job.workdir or Path(argv[-1]).parent)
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
