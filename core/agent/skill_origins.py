"""Where in a git repository a skill comes from, and fetching it from there."""

import contextlib
import re
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from core.agent.skills import SKILL_FILE
from core.base.errors import UserError
from core.base.files import expand_user
from core.base.text import truncate
from core.services import Services
from core.terminals.machine import run_and_capture
from core.terminals.terminals import Terminals

# A folder's or a file's page on GitHub or GitLab.
_PAGE = re.compile(r"(https://github\.com/[^/]+/[^/]+|https?://.+(?=/-/))(?:/-)?/(?:tree|blob)/([^/?#]+)/?([^?#]*).*")
_REPOSITORY = re.compile(r"(ssh|git|file)://.+|[\w.-]+@[\w.-]+:.+|.+\.git/?|https://github\.com/[^/]+/[^/]+/?")
_GITHUB_NAME = re.compile(r"(\w[\w-]*/[\w.-]+)(?:/(.*))?")


@dataclass(frozen=True)
class Origin:
    """A skill's place in a repository. It is stored as JSON in the skill's folder."""

    repository: str
    path: str = "."
    ref: str = "HEAD"  # the branch, tag or commit that an update follows
    commit: str = ""
    digest: str = ""  # of the files as they were installed, to notice edits


def parse_origin(source: str, path: str, ref: str) -> Origin | None:
    """Return the origin that the arguments of `skills install` name, or None if they name no repository."""
    local = expand_user(source)
    if local.exists():
        if not (path or ref or source.endswith(".git")):
            return None
        source = str(local.absolute())
    elif page := _PAGE.fullmatch(source):
        source, ref, path = page[1], ref or unquote(page[2]), path or unquote(page[3])
    elif (name := _GITHUB_NAME.fullmatch(source)) and not Path(local.parts[0]).exists():
        source, path = f"https://github.com/{name[1]}", path or name[2] or ""
    elif not (path or ref or _REPOSITORY.fullmatch(source)):
        return None
    if re.match(r"https?://[^/]*@", source):  # the address is stored where every command can read it
        raise UserError("Leave the login out of the address. Git uses its own credential helper or your SSH key.")
    folder = PurePosixPath(path.strip("/"))
    return Origin(source, str(folder.parent if folder.name == SKILL_FILE else folder), ref or "HEAD")


@contextlib.asynccontextmanager
async def check_out(services: Services, origin: Origin) -> AsyncIterator[tuple[Path, Origin]]:
    """Fetch a skill's folder alone, with the operator's own git settings. Yields it, and the origin with its commit."""
    variables = {name: value for name, value in services.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    variables |= {name: value for name, value in services.profile.env.items() if name.lower().endswith("_proxy")}
    run = partial(services.get(Terminals).children.run, variables=variables | {"GIT_TERMINAL_PROMPT": "0"})
    with tempfile.TemporaryDirectory() as scratch:
        # A skill with no `name` is named after its folder, which at the top is the repository.
        name = re.sub(r"[^\w-]", "-", PurePosixPath(origin.repository).name.removesuffix(".git"))
        clone = Path(scratch, name).resolve()
        clone.mkdir(exist_ok=True)

        async def git(*arguments: str) -> str:
            result = await run_and_capture(run, "git", "-C", str(clone), "--literal-pathspecs", *arguments)
            if result.code:
                raise UserError("Cannot fetch from {host}: {cause}", host=origin.repository, cause=result.stderr)
            return result.stdout.decode(errors="replace")

        await git("init", "--quiet")
        await git("remote", "add", "--", "origin", origin.repository)
        await git("fetch", "--quiet", "--depth=1", "--filter=blob:none", "--", "origin", origin.ref)
        _require_skill(origin, await git("ls-tree", "-r", "-z", "FETCH_HEAD"))
        await git("checkout", "--quiet", "FETCH_HEAD", "--", origin.path)
        yield clone / origin.path, replace(origin, commit=(await git("rev-parse", "FETCH_HEAD^{commit}")).strip())


def _require_skill(origin: Origin, tree: str) -> None:
    """Raise unless the path has a `SKILL.md` that is a plain file. A link could point to any file on this machine."""
    files = (PurePosixPath(row.partition("\t")[2]) for row in tree.split("\0") if row.startswith("100"))
    folders = [str(file.parent) for file in files if file.name == SKILL_FILE]
    if origin.path not in folders:
        similar = [folder for folder in folders if PurePosixPath(folder).name == PurePosixPath(origin.path).name]
        raise UserError(
            "The repository has no skill at {path}. It has: {found}",
            path=origin.path,
            found=truncate(", ".join(similar or folders), 2000) or "-",
        )
