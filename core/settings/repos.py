"""Settings for the git repositories that cards can work on."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, ConfigDict, Field, NonNegativeInt, PositiveFloat, StringConstraints

from core.settings.section import Keyword, NameList, Section, section


def _validate_address(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.fragment:
        raise ValueError("Expected an address that starts with https://")
    if "@" in parts.netloc:
        raise ValueError("Expected an address without a user or a password. Name the token in token_env")
    return url.rstrip("/")


def _validate_repository_address(url: str) -> str:
    url = _validate_address(url).removesuffix(".git")
    if len(urlsplit(url).path.split("/")) < 3:
        raise ValueError("Expected a repository's address, such as https://git.example.com/acme/shop")
    return url


_OneLine = Annotated[str, StringConstraints(pattern=r"^[^\n<>]+$")]


class Repo(Section):
    model_config = ConfigDict(extra="forbid")  # a mistyped key would leave a restriction off

    url: Annotated[str, AfterValidator(_validate_repository_address)]
    """The repository's web address."""
    forge: Annotated[Literal["gitea", "github", "gitlab"], Keyword]
    """The kind of server. Forgejo counts as `gitea`."""
    token_env: str = Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    """The variable that holds the token, with which the gateway fetches, pushes and opens pull requests."""
    api_url: Annotated[str, AfterValidator(_validate_address)] | None = None
    """The root of the forge's API. Unset: the usual place for `url`."""
    description: str = ""
    """What the agent is told about it, to choose between repositories."""
    base: str = ""
    """The branch that work starts from, and that pull requests ask to change. Unset: the default branch."""
    setup: str = ""
    """A shell command that prepares each new checkout, such as `npm ci`. It runs like a worker's commands."""
    setup_timeout_seconds: PositiveFloat = 900
    """How long `setup` may run."""
    test: str = ""
    """A shell command that must succeed on a swarm's combined work, such as `npm test`. It runs as `setup` does."""
    test_timeout_seconds: PositiveFloat = 1800
    """How long `test` may run."""
    git_name: _OneLine = "Talaria"
    """The author of the workers' commits."""
    git_email: _OneLine = "talaria@localhost"
    """That author's address."""
    rooms: NameList = ()
    """The rooms in which it may be used, each `platform:chat`, or `*`. Unset: where an admin names it in a command."""
    people: NameList = ()
    """The members who may use it, in those rooms and in private, each `platform:user`. Unset: all in those rooms."""
    max_rounds: NonNegativeInt = 5
    """How often checks, review comments and replies may send a card's worker back."""
    poll_seconds: float = Field(default=60, ge=1)
    """The time between two looks at an open pull request. It grows to 15 minutes while nothing happens there."""


class RepoSettings(Section):
    repos: dict[Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9_-]{0,63}$")], Repo] = section()
    """The repositories that cards can work on, by a name in lower case."""
