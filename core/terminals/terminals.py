"""Gives each run its terminal."""

from core.services import Services


class Terminals:
    def __init__(self, services: Services) -> None:
        self._services = services

    async def stop(self, session: str) -> None:
        """End the background processes of a session and its descendants."""

    async def close(self) -> None:
        pass
