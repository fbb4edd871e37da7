"""`deliver: github_comment`, which posts on a pull request with the host's `gh`."""

import re

from core.base.errors import UserError
from core.cron import scripts
from core.platforms.types import Address
from core.services import Services
from core.terminals.terminals import Terminals

GITHUB_COMMENT = "github_comment"
# Anyone may read a pull request, so a run that answers there gets nothing that could read the team's things.
TOOLSETS = ("web", "search", "vision")
TIMEOUT_SECONDS = 60
_GH_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN", "GH_HOST", "GH_ENTERPRISE_TOKEN", "GH_CONFIG_DIR")


def address_of(repo: str, number: str) -> Address:
    if not (re.fullmatch(r"\w[\w.-]*/[\w.-]+", repo, re.ASCII) and re.fullmatch(r"[0-9]+", number)):
        raise UserError("{key} must give a repository as OWNER/NAME and a pull request's number.", key="deliver_extra")
    return Address(GITHUB_COMMENT, repo, number)


def is_comment(to: Address | None) -> bool:
    return to is not None and to.platform == GITHUB_COMMENT


async def post(services: Services, to: Address, text: str) -> None:
    env = services.profile.env
    variables = services.get(Terminals).variables | {name: env[name] for name in _GH_VARIABLES if name in env}
    argv = ["env", "gh", "pr", "comment", to.thread, "--repo", to.chat, "--body-file", "-"]
    await scripts.run_program(
        services,
        argv,
        variables,
        session=f"{to.label}:{to.thread}",
        seconds=TIMEOUT_SECONDS,
        directory="/",
        stdin=text.encode(),
    )
