"""What `talaria doctor` checks about a repository."""

from collections.abc import Sequence

from core.base.text import Phrase, Text
from core.repos.forges.clients import forge_of, require_write_access
from core.repos.mirror import Mirror
from core.repos.repository import Repository
from core.services import Services


async def check_repository(services: Services, name: str) -> Sequence[tuple[bool, Text]]:
    """Try the token with git and with the API. Raises a `UserError` if either refuses it."""
    repository = Repository.load(services, name)
    default_branch = await Mirror(services, repository).default_branch()
    await require_write_access(forge_of(services, repository), repository)
    url, base = repository.settings.url, repository.settings.base or default_branch
    return [(True, Phrase("The token's account can push to {url}. Work starts from {branch}.", url=url, branch=base))]
