"""A job's script. Whoever runs the gateway put it there, so it runs on the host, unconfined and unasked."""

import asyncio
import os
import sys
from pathlib import Path

from core.cron.jobs import Job
from core.refusal import Refusal
from core.services import Services
from core.terminals import environment
from core.terminals.machine import Call
from core.terminals.output import Capture
from core.terminals.terminals import Terminals
from core.text import block

OUTPUT_BYTES = 50_000
COMPLAINT_BYTES = 1500
_INTERPRETERS = {".py": sys.executable, ".sh": "bash", ".bash": "bash"}


def command_for(services: Services, name: str) -> list[str]:
    """Only from `scripts`, where the agent cannot write."""
    folder = Path(os.path.realpath(services.home.path / "scripts"))
    path = Path(os.path.realpath(folder / name)) if "\0" not in name else folder
    if not (path.is_relative_to(folder) and path.is_file()):
        raise Refusal("There is no script {name} in {folder}.", name=name, folder=str(folder))
    if os.access(path, os.X_OK) and path.read_bytes().startswith(b"#!"):
        return [str(path)]
    if path.suffix not in _INTERPRETERS:
        raise Refusal("{name} must end in .py or .sh, or be executable and start with #!.", name=name)
    return [_INTERPRETERS[path.suffix], str(path)]


async def output_of(services: Services, job: Job, session: str) -> str:
    """Refuses if the script fails."""
    terminals, seconds, mask = services.get(Terminals), services.profile.settings.cron.timeout, services.secrets.mask
    output, errors = Capture(OUTPUT_BYTES), Capture(COMPLAINT_BYTES)
    argv = command_for(services, job.script)
    call = Call(argv, output.add, errors.add, job=f"{terminals.background.jobs_of(session)}script:")
    variables = terminals.variables | environment.passed_through(services.profile, job.owner, services.environ)
    code = None
    try:
        async with asyncio.timeout(seconds or None):
            code = await terminals.children.run(call, variables, directory=job.workdir or Path(argv[-1]).parent)
    except TimeoutError:
        raise Refusal("Its script was stopped after {seconds} s.", seconds=f"{seconds:g}") from None
    finally:
        if code is None:
            await terminals.children.end([call.job])
    if code:
        said = mask(errors.text() or output.text()).strip()[-COMPLAINT_BYTES:]
        raise Refusal("Its script ended with exit code {code}.{output}", code=code, output=said and ("\n", block(said)))
    return mask(output.text()).strip()
