"""The boards, as one process holds them."""

from core.services import Services


class BoardService:
    def __init__(self, services: Services) -> None:
        self._services = services

    async def serve(self) -> None:
        """Dispatch cards and relay notices until cancelled."""

    async def close(self) -> None:
        pass
