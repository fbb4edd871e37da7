"""Registers the web page's chat."""

from __future__ import annotations

from typing import TYPE_CHECKING

from adapters.web.settings import WebSettings
from core.platforms.types import WEB
from core.settings.plugins import Platform

if TYPE_CHECKING:
    from core.platforms.adapter import Adapter


def _build(settings: WebSettings) -> Adapter:
    from adapters.web.adapter import WebAdapter  # loads aiohttp

    return WebAdapter(settings)


async def _check(settings: WebSettings) -> list[tuple[bool, str]]:
    findings = [(True, f"The page is at {settings.url}. `talaria web` prints a link that signs you in.")]
    if settings.public_url.startswith("http://"):
        findings.append((False, "public_url is not https, so anyone on the network can take over a sign-in."))
    return findings


PLATFORM = Platform(
    name=WEB,
    settings=WebSettings,
    build=_build,
    check=_check,
    token_variables=(),
    setup_hint="",
    unsupported_options=("token", "base_url", "proxy", "allowed_roles", "group_allow_from", "group_allowed_chats"),
)
