"""`deliver: github_comment`, which posts on a pull request on GitHub or Gitea."""

import re
from functools import partial

from core.base.errors import UserError
from core.platforms.types import Address
from core.repos.processes import run_program
from core.repos.repository import Repository
from core.services import Services
from core.terminals.terminals import Terminals

GITHUB_COMMENT = "github_comment"
# Anyone may read a pull request, so a run that answers there gets nothing that could read the team's things.
TOOLSETS = ("web", "search", "vision")
_GITHUB = "github.com"


def address_of(repo: str, number: str) -> Address:
    if not (re.fullmatch(r"\w[\w.-]*/\.*[\w-][\w.-]*", repo, re.ASCII) and re.fullmatch(r"[0-9]{1,10}", number)):
        raise UserError("{key} must give a repository as OWNER/NAME and a pull request's number.", key="deliver_extra")
    return Address(GITHUB_COMMENT, repo, number)


def is_comment(to: Address | None) -> bool:
    return to is not None and to.platform == GITHUB_COMMENT


def find_repo(services: Services, to: Address) -> str | None:
    """Return the name under `repos` of the GitHub or Gitea repository that has this address's path."""
    for name, repo in services.profile.settings.repos.items():
        if repo.forge != "gitlab" and repo.url.lower().endswith(f"/{to.chat.lower()}"):
            return name
    return None


async def post(services: Services, to: Address, text: str) -> None:
    """Comment with the token of the repository that has this name under `repos`, or else as `gh` would."""
    from core.repos.forges.gitea import Gitea  # loads httpx
    from core.repos.forges.github import GitHub

    if name := find_repo(services, to):
        repository = Repository.load(services, name)
        client = Gitea if repository.settings.forge == "gitea" else GitHub
        forge = client(services, repository.settings.url, repository.settings.api_url, repository.token)
    else:
        host = services.profile.env.get("GH_HOST") or _GITHUB
        forge = GitHub(services, f"https://{host}/{to.chat}", None, await _github_token(services, host))
    await forge.add_comment(int(to.thread), text)


async def _github_token(services: Services, host: str) -> str:
    """Return the token from one of `gh`'s variables, or else from its sign-in."""
    env = services.profile.env
    names = ("GH_TOKEN", "GITHUB_TOKEN") if host == _GITHUB else ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
    if token := next(filter(None, map(env.get, names)), None):
        return token
    variables = services.get(Terminals).variables | {name: env[name] for name in ("GH_CONFIG_DIR",) if name in env}
    run = partial(services.get(Terminals).children.run, variables=variables)
    result = await run_program(run, "env", "gh", "auth", "token", "--hostname", host)
    if result.code:
        raise UserError(
            "There is no token for {host}. Add the repository to {key}, or set {variable}.",
            host=host,
            key="repos",
            variable=names[0],
        )
    services.secrets.add([token := result.stdout.decode().strip()])
    return token
