"""Chooses the client for a repository's forge."""

from collections.abc import Callable

from core.repos.forges.forge import Forge
from core.repos.forges.gitea import Gitea
from core.repos.forges.github import GitHub
from core.repos.forges.gitlab import GitLab
from core.repos.repository import ForgeError, Repository
from core.services import Services

_CLIENTS: dict[str, Callable[[Services, str, str | None, str], Forge]] = {
    "gitea": Gitea,
    "github": GitHub,
    "gitlab": GitLab,
}


def forge_of(services: Services, repository: Repository) -> Forge:
    settings = repository.settings
    return _CLIENTS[settings.forge](services, settings.url, settings.api_url, repository.token)


async def require_write_access(forge: Forge, repository: Repository) -> None:
    if not await forge.may_push():
        raise ForgeError("The token's account has no write access to {url}.", url=repository.settings.url)
