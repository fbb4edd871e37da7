"""The check of a profile's coding agent, for `talaria doctor`."""

import tempfile
from pathlib import Path

from core.acp.model_access import ModelAccess
from core.acp.program import Program, require_sandbox
from core.base.text import Phrase, Text, code
from core.platforms.audience import TERMINAL
from core.platforms.types import OPERATOR
from core.services import Services
from core.settings.profiles import Profile
from core.terminals.terminals import Terminals


async def check_agent(services: Services, profile: Profile) -> Text:
    """Start the agent in the sandbox, with no network, and open a session. Raises `UserError` if that fails."""
    program = Program.find(profile)
    model = ModelAccess.resolve(profile, "", program.known).for_agent
    machine = require_sandbox(await services.get(Terminals).machine(profile, OPERATOR, TERMINAL))
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=profile.home.path, ignore_cleanup_errors=True) as scratch:
        async with program.start(
            services, machine.with_rights(program.rights), Path(scratch, "home"), program.variables(model)
        ) as agent:
            info = await agent.initialize()
            await agent.new_session((await machine.paths()).workspace)
    return Phrase(
        "{agent} works the cards of {profile}, with {model}.",
        agent=info.label,
        profile=code(profile.name),
        model=model.label,
    )
