"""What is kept of an agent's session on a card, so that a later process can continue it."""

import asyncio
from dataclasses import dataclass

from core.base.files import replace_file
from core.models.messages import Usage
from core.runs.execution import Execution
from core.storage import records
from core.terminals.workspaces import coding_agent_folder

_FILE = "session.json"


@dataclass(frozen=True)
class SavedSession:
    """It is stored as JSON."""

    id: str  # the agent's own
    reported: Usage = Usage()  # the agent's last running total


class StateFolder:
    """One card's folder. The session's id is kept beside the agent's files, so that the two are deleted together."""

    def __init__(self, execution: Execution) -> None:
        folder = coding_agent_folder(execution.profile, execution.caller, execution.audience) / execution.spec.about
        self.home = folder / "home"  # the only part that the agent can reach
        self._file = folder / _FILE

    def load(self) -> SavedSession | None:
        return records.load(SavedSession, self._file.read_text()) if self._file.exists() else None

    async def save(self, session: SavedSession) -> None:
        await asyncio.to_thread(replace_file, self._file, records.dump(session))
