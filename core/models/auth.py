"""The `Auth` protocol, for providers whose credentials expire."""

from collections.abc import Mapping
from typing import Protocol


class Auth(Protocol):
    async def headers(
        self, method: str, url: str, content: bytes, rejected: Mapping[str, str] | None = None
    ) -> dict[str, str]:
        """Return the headers that authenticate one request. `rejected` are those that the provider has just refused."""
