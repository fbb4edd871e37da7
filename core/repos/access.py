"""Who may use a repository, and where."""

from __future__ import annotations

from typing import TYPE_CHECKING

from core.base.errors import UserError
from core.platforms.audience import Audience
from core.platforms.types import Address, Caller

if TYPE_CHECKING:
    from core.settings.repos import Repo
    from core.settings.root import Settings


def may_use(repo: Repo, caller: Caller, audience: Audience, *, is_agent: bool) -> bool:
    """Return whether a caller's cards in this audience may work on the repository.

    What a worker reads is shown to its audience, so an agent never brings a repository into a room that is not listed.
    """
    is_named = caller.is_admin or caller.id in repo.people
    if audience.is_person:
        return is_named
    if not repo.rooms:
        return caller.is_admin and not is_agent
    chat = Address.parse(audience.id).label  # a private thread has fewer readers than its chat
    return not {"*", audience.id, chat}.isdisjoint(repo.rooms) and (is_named or not repo.people)


def usable_repos(settings: Settings, caller: Caller, audience: Audience, *, is_agent: bool) -> dict[str, Repo]:
    return {name: repo for name, repo in settings.repos.items() if may_use(repo, caller, audience, is_agent=is_agent)}


def require_usable(settings: Settings, name: str, caller: Caller, audience: Audience, *, is_agent: bool) -> None:
    """Raise a `UserError` unless the caller may use the repository here. It does not say whether one exists."""
    if name not in (usable := usable_repos(settings, caller, audience, is_agent=is_agent)):
        raise UserError(
            "There is no repository {name} that you may use here. An admin sets that under {key}. Available: {names}",
            name=name,
            key="repos",
            names=", ".join(usable) or "-",
        )
