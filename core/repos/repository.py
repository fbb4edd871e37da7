"""A repository from the settings, with its token."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from core.base.errors import UserError
from core.services import Services

if TYPE_CHECKING:
    from core.settings.repos import Repo


class ForgeError(UserError):
    """The forge refused a request."""


class ForgeUnavailable(ForgeError):
    """The forge could not be reached, or failed in a way that may pass."""


@dataclass(frozen=True)
class Repository:
    """Only the gateway's own requests and git commands get the token."""

    name: str
    settings: Repo
    token: str = field(repr=False)

    @classmethod
    def load(cls, services: Services, name: str) -> Repository:
        profile = services.profile
        if not (settings := profile.settings.repos.get(name)):
            raise UserError("There is no repository {name} in {path}.", name=name, path=str(profile.home.config_file))
        if not (token := profile.env.get(settings.token_env, "").strip()):
            raise UserError(
                "The repository {name} has no token. Add {variable} to {path}.",
                name=name,
                variable=settings.token_env,
                path=str(profile.home.env_file),
            )
        return cls(name, settings, token)
