"""GitLab."""

from collections.abc import Container
from urllib.parse import quote, urlsplit

from pydantic import AliasChoices, AliasPath, BaseModel, Field

from core.repos.forges.api import Api, WebAddress
from core.repos.forges.forge import FailedCheck, ForgeState, Pull, ReviewComment
from core.services import Services

_PAGE_SIZE = 100
_DEVELOPER = 30  # the lowest access level that may push
_STATES: dict[str, ForgeState] = {"merged": "merged", "closed": "closed"}


class _PipelineJson(BaseModel):
    id: int
    sha: str
    ref: str
    status: str
    web_url: str


class _MergeRequestJson(BaseModel):
    iid: int
    web_url: WebAddress
    state: str
    sha: str | None = None
    author: str = Field(validation_alias=AliasPath("author", "username"))
    source_project_id: int | None = None
    target_project_id: int
    head_pipeline: _PipelineJson | None = None

    def to_pull(self) -> Pull:
        return Pull(self.iid, self.web_url, _STATES.get(self.state, "open"), self.sha or "", self.author)


class _NoteJson(BaseModel):
    id: int
    body: str
    system: bool  # GitLab wrote it, about something that happened
    # Hidden from some who can read the merge request.
    internal: bool | None = Field(None, validation_alias=AliasChoices("internal", "confidential"))
    author: str = Field(validation_alias=AliasPath("author", "username"))
    author_id: int = Field(validation_alias=AliasPath("author", "id"))
    path: str | None = Field(None, validation_alias=AliasPath("position", "new_path"))
    line: int | None = Field(None, validation_alias=AliasPath("position", "new_line"))

    def to_comment(self) -> ReviewComment:
        place = f"{self.path}:{self.line}" if self.line else self.path or ""
        return ReviewComment(f"note:{self.id}", self.author, self.body, place, self.author_id)


class _MemberJson(BaseModel):
    access_level: int


class _ProjectJson(BaseModel):
    own_level: int = Field(0, validation_alias=AliasPath("permissions", "project_access", "access_level"))
    group_level: int = Field(0, validation_alias=AliasPath("permissions", "group_access", "access_level"))


class _JobJson(BaseModel):
    id: int
    name: str
    allow_failure: bool
    web_url: str


class GitLab:
    def __init__(self, services: Services, url: str, api_url: str | None, token: str) -> None:
        parts = urlsplit(url)
        api_url = api_url or f"{parts.scheme}://{parts.netloc}/api/v4"
        prefix = urlsplit(api_url).path.removesuffix("/api/v4")  # of a server that is not at its host's root
        project = quote(parts.path.removeprefix(f"{prefix}/").lstrip("/"), safe="")
        self.api = Api(services, f"{api_url}/projects/{project}", token)

    async def may_push(self) -> bool:
        project = await self.api.get(_ProjectJson, "")
        return max(project.own_level, project.group_level) >= _DEVELOPER

    async def find_pull(self, branch: str, base: str) -> Pull | None:
        found = await self.api.get(list[_MergeRequestJson], "/merge_requests", source_branch=branch, state="all")
        return next((each.to_pull() for each in found if each.source_project_id == each.target_project_id), None)

    async def open_pull(self, branch: str, base: str, title: str, body: str) -> Pull:
        fields = {"source_branch": branch, "target_branch": base, "title": f"Draft: {title}", "description": body}
        return (await self.api.post(_MergeRequestJson, "/merge_requests", **fields)).to_pull()

    async def get_pull(self, number: int) -> Pull:
        return (await self.api.get(_MergeRequestJson, f"/merge_requests/{number}")).to_pull()

    async def list_comments(self, pull: Pull) -> list[ReviewComment]:
        path = f"/merge_requests/{pull.number}/notes"
        notes = await self.api.get_pages(list[_NoteJson], path, per_page=_PAGE_SIZE, sort="asc")
        return [note.to_comment() for note in notes if not (note.system or note.internal)]

    async def has_write_access(self, comment: ReviewComment) -> bool:
        member = await self.api.find(_MemberJson, f"/members/all/{comment.author_id}")
        return member is not None and member.access_level >= _DEVELOPER

    async def list_failed_checks(self, pull: Pull, seen: Container[str]) -> list[FailedCheck]:
        pipeline = (await self.api.get(_MergeRequestJson, f"/merge_requests/{pull.number}")).head_pipeline
        if pipeline is None or pipeline.status != "failed":
            return []
        is_for_merged_result = pipeline.ref.endswith("/merge")  # such a pipeline runs on a commit of its own
        if pipeline.sha != pull.head and not is_for_merged_result:
            return []
        path = f"/pipelines/{pipeline.id}/jobs"
        jobs = await self.api.get(list[_JobJson], path, scope="failed", per_page=_PAGE_SIZE)
        jobs = [job for job in jobs if not job.allow_failure]
        if not jobs:  # an outside service or a child pipeline failed
            key = f"pipeline:{pipeline.id}"
            return [] if key in seen else [FailedCheck(key, "pipeline", pipeline.web_url)]
        return [
            FailedCheck(key, job.name, f"{job.web_url}\n{await self.api.read_log(f'/jobs/{job.id}/trace')}")
            for job in jobs
            if (key := f"job:{job.id}") not in seen
        ]
