"""Questions that a run waits on."""

from core.runs.run import Run
from core.services import Services
from core.storage.sqlite import Tx


class Questions:
    def __init__(self, services: Services) -> None:
        self._services = services

    def withdraw(self, tx: Tx, run: Run) -> None:
        """The run has ended, so take back what it asked."""

    def take_reply(self, tx: Tx, session: str, text: str) -> bool:
        """If the session waits on a question that words can answer, answer it."""
        return False

    async def serve(self) -> None:
        """Expire questions as they fall due."""
