"""Registers Matrix. The adapter is imported only when it is built or checked."""

from __future__ import annotations

from typing import TYPE_CHECKING

from adapters.matrix.settings import MatrixSettings
from core.settings.plugins import Platform

if TYPE_CHECKING:
    from core.platforms.adapter import Adapter


def _build(settings: MatrixSettings) -> Adapter:
    from adapters.matrix.adapter import MatrixAdapter  # loads aiohttp

    return MatrixAdapter(settings)


async def _check(settings: MatrixSettings) -> list[tuple[bool, str]]:
    from adapters.matrix.checkup import check  # loads aiohttp

    return await check(settings)


PLATFORM = Platform(
    name="matrix",
    settings=MatrixSettings,
    build=_build,
    check=_check,
    token_variables=("MATRIX_HOMESERVER", "MATRIX_USER_ID", "MATRIX_PASSWORD"),
    setup_hint=(
        "Make an account for the bot on your homeserver. Give the server's address, such as "
        "https://matrix.example.org, the account's id, such as @talaria:example.org, and its password."
    ),
    unsupported_options=("allowed_roles",),
)
