"""The part of GitHub's API that Gitea has copied."""

from pydantic import AliasChoices, AliasPath, BaseModel, Field

from core.repos.forges.api import Api, WebAddress
from core.repos.forges.forge import FailedCheck, Pull, ReviewComment


class PullJson(BaseModel):
    number: int
    html_url: WebAddress
    state: str
    merged_at: str | None = None
    head: str = Field(validation_alias=AliasPath("head", "sha"))
    author: str = Field("", validation_alias=AliasPath("user", "login"))

    def to_pull(self) -> Pull:
        if self.merged_at:
            return Pull(self.number, self.html_url, "merged", self.head, self.author)
        return Pull(self.number, self.html_url, "open" if self.state == "open" else "closed", self.head, self.author)


class CommentJson(BaseModel):
    """A comment on a pull request or on one of its lines, or a review."""

    id: int
    body: str | None = None
    author: str = Field("", validation_alias=AliasPath("user", "login"))  # missing once the account is deleted
    path: str = ""
    line: int | None = Field(None, validation_alias=AliasChoices("line", "original_line", "position"))
    state: str = ""  # of a review
    comments_count: int = 0  # of a review on Gitea

    def to_comment(self, kind: str) -> ReviewComment:
        place = f"{self.path}:{self.line}" if self.line else self.path
        return ReviewComment(f"{kind}:{self.id}", self.author, self.body or "", place)


class PermissionJson(BaseModel):
    permission: str

    @property
    def can_write(self) -> bool:
        return self.permission in ("write", "admin", "owner")


class _RepositoryJson(BaseModel):
    can_push: bool = Field(True, validation_alias=AliasPath("permissions", "push"))


class _StatusJson(BaseModel):
    id: int
    context: str
    state: str = Field(validation_alias=AliasChoices("state", "status"))
    description: str | None = None
    target_url: str | None = None


class _CombinedStatusJson(BaseModel):
    statuses: list[_StatusJson] | None = None


class GitHubStyleForge:
    """The base class of the clients for GitHub and Gitea."""

    def __init__(self, api: Api) -> None:
        self.api = api

    async def may_push(self) -> bool:
        return (await self.api.get(_RepositoryJson, "")).can_push

    async def get_pull(self, number: int) -> Pull:
        return (await self.api.get(PullJson, f"/pulls/{number}")).to_pull()

    async def add_comment(self, number: int, text: str) -> None:
        await self.api.post(CommentJson, f"/issues/{number}/comments", body=text)

    async def list_failed_statuses(self, pull: Pull, **query: int) -> list[FailedCheck]:
        combined = await self.api.get(_CombinedStatusJson, f"/commits/{pull.head}/status", **query)
        return [
            FailedCheck(
                f"status:{pull.head}:{each.id}",  # Gitea numbers the statuses of each commit from 1
                each.context,
                "\n".join(filter(None, (each.description, each.target_url))),
            )
            for each in combined.statuses or ()
            if each.state in ("failure", "error")
        ]
