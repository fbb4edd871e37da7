"""GitHub, and GitHub Enterprise Server."""

from collections.abc import Container
from urllib.parse import quote, urlsplit

from pydantic import AliasPath, BaseModel, Field

from core.repos.forges.api import Api
from core.repos.forges.forge import FailedCheck, Pull, ReviewComment
from core.repos.forges.github_style import CommentJson, GitHubStyleForge, PermissionJson, PullJson
from core.services import Services

_PAGE_SIZE = 100
_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}


class _CheckRunJson(BaseModel):
    id: int
    name: str
    conclusion: str | None = None
    html_url: str | None = None
    title: str | None = Field(None, validation_alias=AliasPath("output", "title"))
    summary: str | None = Field(None, validation_alias=AliasPath("output", "summary"))
    app: str = Field("", validation_alias=AliasPath("app", "slug"))


class _CheckRunsJson(BaseModel):
    check_runs: list[_CheckRunJson]


class GitHub(GitHubStyleForge):
    def __init__(self, services: Services, url: str, api_url: str | None, token: str) -> None:
        server, self._owner, name = url.rsplit("/", 2)
        usual = "https://api.github.com" if urlsplit(url).hostname == "github.com" else f"{server}/api/v3"
        super().__init__(Api(services, f"{api_url or usual}/repos/{self._owner}/{name}", token, _HEADERS))

    async def find_pull(self, branch: str, base: str) -> Pull | None:
        found = await self.api.get(list[PullJson], "/pulls", head=f"{self._owner}:{branch}", state="all")
        return found[0].to_pull() if found else None

    async def open_pull(self, branch: str, base: str, title: str, body: str) -> Pull:
        opened = await self.api.post(PullJson, "/pulls", head=branch, base=base, title=title, body=body, draft=True)
        return opened.to_pull()

    async def list_comments(self, pull: Pull) -> list[ReviewComment]:
        async def list_at(path: str) -> list[CommentJson]:
            return await self.api.get_pages(list[CommentJson], path, per_page=_PAGE_SIZE)

        reviews = await list_at(f"/pulls/{pull.number}/reviews")
        return [
            *(each.to_comment("comment") for each in await list_at(f"/issues/{pull.number}/comments")),
            *(each.to_comment("review") for each in reviews if each.state in ("COMMENTED", "CHANGES_REQUESTED")),
            *(each.to_comment("line") for each in await list_at(f"/pulls/{pull.number}/comments")),
        ]

    async def has_write_access(self, comment: ReviewComment) -> bool:
        found = await self.api.find(PermissionJson, f"/collaborators/{quote(comment.author, safe='')}/permission")
        return found is not None and found.can_write

    async def list_failed_checks(self, pull: Pull, seen: Container[str]) -> list[FailedCheck]:
        failed = [each for each in await self.list_failed_statuses(pull, per_page=_PAGE_SIZE) if each.key not in seen]
        runs = await self.api.get(_CheckRunsJson, f"/commits/{pull.head}/check-runs", per_page=_PAGE_SIZE)
        for run in runs.check_runs:
            if run.conclusion in ("failure", "timed_out") and (key := f"check:{run.id}") not in seen:
                # A job of GitHub Actions has its check run's id.
                log = await self.api.read_log(f"/actions/jobs/{run.id}/logs") if run.app == "github-actions" else ""
                report = "\n".join(filter(None, (run.title, run.summary, run.html_url, log)))
                failed.append(FailedCheck(key, run.name, report))
        return failed
