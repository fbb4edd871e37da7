"""Gitea, and Forgejo, which has the same API."""

from collections.abc import Container
from http import HTTPStatus
from urllib.parse import quote

from pydantic import AliasPath, BaseModel, Field

from core.repos.forges.api import Api, RequestRefused
from core.repos.forges.forge import FailedCheck, Pull, ReviewComment
from core.repos.forges.github_style import CommentJson, GitHubStyleForge, PermissionJson, PullJson
from core.repos.repository import ForgeError
from core.services import Services

_PAGE_SIZE = 50


class _UserJson(BaseModel):
    login: str


class _TeamJson(BaseModel):
    code_access: str = Field("", validation_alias=AliasPath("units_map", "repo.code"))


class Gitea(GitHubStyleForge):
    def __init__(self, services: Services, url: str, api_url: str | None, token: str) -> None:
        server, owner, name = url.rsplit("/", 2)
        super().__init__(Api(services, f"{api_url or f'{server}/api/v1'}/repos/{owner}/{name}", token))

    async def find_pull(self, branch: str, base: str) -> Pull | None:
        found = await self.api.find(PullJson, f"/pulls/{quote(base, safe='')}/{quote(branch, safe='')}")
        return found.to_pull() if found else None

    async def open_pull(self, branch: str, base: str, title: str, body: str) -> Pull:
        opened = await self.api.post(PullJson, "/pulls", head=branch, base=base, title=f"WIP: {title}", body=body)
        return opened.to_pull()

    async def list_comments(self, pull: Pull) -> list[ReviewComment]:
        general = await self.api.get(list[CommentJson], f"/issues/{pull.number}/comments")
        comments = [each.to_comment("comment") for each in general]
        reviews = f"/pulls/{pull.number}/reviews"
        for review in await self.api.get_pages(list[CommentJson], reviews, limit=_PAGE_SIZE):
            if review.state in ("COMMENT", "REQUEST_CHANGES"):
                comments.append(review.to_comment("review"))
            if review.comments_count and review.state != "PENDING":
                on_lines = await self.api.get(list[CommentJson], f"{reviews}/{review.id}/comments")
                comments += [each.to_comment("comment") for each in on_lines]
        return comments

    async def has_write_access(self, comment: ReviewComment) -> bool:
        try:
            found = await self.api.find(PermissionJson, f"/collaborators/{quote(comment.author, safe='')}/permission")
        except RequestRefused as error:
            if error.status != HTTPStatus.FORBIDDEN:  # only the repository's administrators may ask that
                raise
            return await self._is_assignable_as_writer(comment.author)
        return found is not None and found.can_write

    async def list_failed_checks(self, pull: Pull, seen: Container[str]) -> list[FailedCheck]:
        return [each for each in await self.list_failed_statuses(pull, limit=_PAGE_SIZE) if each.key not in seen]

    async def _is_assignable_as_writer(self, login: str) -> bool:
        """Gitea lists as assignees those who can write, and also the members of teams that can only read."""
        if all(user.login != login for user in await self.api.get(list[_UserJson], "/assignees")):
            return False
        try:
            teams = await self.api.get(list[_TeamJson], "/teams")
        except RequestRefused as error:
            if error.status != HTTPStatus.METHOD_NOT_ALLOWED:  # the answer if a person owns the repository
                raise
            return True
        if all(team.code_access in ("write", "admin", "owner") for team in teams):
            return True
        raise ForgeError("To see who has write access, the token's account must be an administrator of the repository.")
