"""What Talaria needs from a forge. A merge request on GitLab counts as a pull request."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Literal, Protocol

ForgeState = Literal["open", "merged", "closed"]


@dataclass(frozen=True)
class Pull:
    """A pull request as its forge reports it."""

    number: int
    url: str
    state: ForgeState
    head: str  # its last commit
    author: str  # as `ReviewComment.author`


@dataclass(frozen=True)
class ReviewComment:
    key: str  # unique in its pull request
    author: str  # the name of an account
    text: str
    place: str = ""  # `FILE:LINE`, for a comment on a line
    author_id: int = 0


@dataclass(frozen=True)
class FailedCheck:
    key: str  # unique in its pull request; a check that runs again gets a new one
    name: str
    report: str  # its summary, its link and the end of its log, as far as the forge has them


class Forge(Protocol):
    """One repository on a forge. Its methods fail only with `ForgeError`."""

    async def may_push(self) -> bool:
        """Return whether the token's account has write access."""

    async def find_pull(self, branch: str, base: str) -> Pull | None:
        """Return the pull request from this branch of the repository itself, in any state."""

    async def open_pull(self, branch: str, base: str, title: str, body: str) -> Pull:
        """Open a draft. This is not idempotent, so call `find_pull` first."""

    async def get_pull(self, number: int) -> Pull: ...

    async def list_comments(self, pull: Pull) -> list[ReviewComment]:
        """Return the comments and submitted reviews, by anyone. An approval's own text is left out."""

    async def has_write_access(self, comment: ReviewComment) -> bool:
        """Return whether a comment's author may push to the repository."""

    async def list_failed_checks(self, pull: Pull, seen: Container[str]) -> list[FailedCheck]:
        """Return the checks that failed on the last commit, except those whose key is in `seen`."""
