"""The gateway's own copy of a repository. Every fetch and push goes through it, and no worker can read or write it."""

import base64
import contextlib
import os
import shutil
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from core.base.errors import UserError
from core.base.http import proxy_for
from core.platforms.types import OPERATOR
from core.repos.processes import output_of, parse_commit_id, run_program
from core.repos.repository import ForgeError, ForgeUnavailable, Repository
from core.services import Services
from core.storage import file_locks
from core.terminals.machine import ProcessResult, sh_argv
from core.terminals.terminals import Terminals
from core.terminals.workspaces import short_hash

_BRANCHES = "refs/remotes/origin/"
_CHUNK_BYTES = 2**20
_MAX_SECRET_BYTES = 8192
_SETTINGS = {
    "gc.autoDetach": "false",  # a collection must end while the mirror is locked
    "maintenance.autoDetach": "false",
    "http.followRedirects": "false",  # the token goes to the configured address only
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "120",
}
_ISOLATED = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
# Checks and stores a pack, and prints the new objects that the commit $3 needs.
_IMPORT = """
export GIT_DIR=$1 GIT_OBJECT_DIRECTORY=$2 GIT_ALTERNATE_OBJECT_DIRECTORIES=$1/objects
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
git index-pack --stdin --fix-thin --strict >/dev/null &&
git rev-list --objects --no-object-names "$3^{commit}" --not --all >"$2/new" &&
git cat-file --batch <"$2/new"
"""


class BadCommits(UserError):
    """Commits that must not be pushed. Trying again will not help."""


class BranchMoved(Exception):
    """The forge's branch has commits that those to push do not build on."""


@dataclass(frozen=True)
class Commits:
    """Commits as plain data: a git pack with all that `head` adds to its base."""

    head: str
    pack: bytes


@dataclass(frozen=True)
class Snapshot:
    """A mirror's content, for a checkout."""

    base: str  # a branch's name
    refs: dict[str, str]  # the id for each full name
    objects: AsyncIterator[bytes]  # a tar archive of the folder `objects`

    def tip_of(self, branch: str) -> str | None:
        return self.refs.get(_BRANCHES + branch)


class Mirror:
    """It holds only what the forge has. Commits on their way there are kept beside it."""

    def __init__(self, services: Services, repository: Repository) -> None:
        self._services, self._repository = services, repository
        self._terminals = services.get(Terminals)
        self._url = f"{repository.settings.url}.git"
        self._path = services.home.root / "cache" / "repos" / f"{short_hash(self._url)}.git"

    @contextlib.asynccontextmanager
    async def snapshot(self, base: str) -> AsyncIterator[Snapshot]:
        """Fetch, and yield the result. With no `base`, the forge's default branch is the base."""
        async with self._locked():
            await self._fetch()
            base = base or await self.default_branch()
            listing = output_of(await self._git("for-each-ref", "--format=%(refname) %(objectname)"))
            refs = dict(line.split(" ") for line in os.fsdecode(listing).split("\n") if line)
            if _BRANCHES + base not in refs:
                raise UserError(
                    "The repository {name} has no branch {branch}.", name=self._repository.name, branch=base
                )
            async with contextlib.aclosing(self._read_objects()) as objects:
                yield Snapshot(base, refs, objects)

    async def default_branch(self) -> str:
        listing = self._check_reached(await self._git("ls-remote", "--symref", self._url, "HEAD", with_token=True))
        reference = os.fsdecode(listing.partition(b"\t")[0])
        if not reference.startswith("ref: refs/heads/"):
            raise UserError("The repository {name} has no branch {branch}.", name=self._repository.name, branch="HEAD")
        return reference.removeprefix("ref: refs/heads/")

    async def push(self, commits: Commits, branch: str) -> None:
        """Push to one branch, never by force. Raises `BadCommits` or `BranchMoved` if the commits are at fault."""
        head = parse_commit_id(commits.head.encode())
        async with self._locked():
            await self._fetch()
            with tempfile.TemporaryDirectory(dir=self._path, prefix="incoming-") as incoming:
                await self._import(commits, Path(incoming))
                refspec = f"{head}:refs/heads/{branch}"
                result = await self._git("push", "--porcelain", self._url, refspec, with_token=True, also=incoming)
        if b"\t[rejected]" in result.stdout:
            raise BranchMoved
        if b"\t[remote rejected]" in result.stdout:
            reason = result.stdout.decode(errors="replace").partition("\t[remote rejected] ")[2].partition("\n")[0]
            cause = " ".join(f"{reason} {result.stderr}".replace("remote:", "").split())
            raise BadCommits("The forge refused the commits: {cause}", cause=cause)
        self._check_reached(result)

    async def _import(self, commits: Commits, folder: Path) -> None:
        """Unpack a worker's commits, in the sandbox and without the token, and search them for secrets."""
        (folder / "pack").mkdir()
        run = self._terminals.confined_host_runner(self._services.profile, OPERATOR, folder, read_only=[self._path])
        tail, has_secret = b"", False

        def search(data: bytes) -> None:
            nonlocal tail, has_secret
            has_secret = has_secret or self._services.secrets.found_in(tail + data)
            tail = (tail + data)[-_MAX_SECRET_BYTES:]

        argv = sh_argv(_IMPORT, str(self._path), str(folder), commits.head)
        result = await run_program(run, *argv, stdin=commits.pack, on_stdout=search)
        if result.code:
            raise BadCommits("The commits cannot be read: {cause}", cause=result.stderr)
        if has_secret:
            raise BadCommits("The commits hold one of the gateway's secrets, so they were not pushed.")

    @contextlib.asynccontextmanager
    async def _locked(self) -> AsyncIterator[None]:
        """Lock the mirror, and remove what a killed git or gateway left in it."""
        async with file_locks.lock_file_async(self._path.with_suffix(".lock")):
            for pattern in ("*.lock", "refs/**/*.lock", "objects/*.lock", "objects/pack/tmp_*"):
                for file in self._path.glob(pattern):
                    file.unlink()
            for folder in self._path.glob("incoming-*"):
                shutil.rmtree(folder)
            yield

    async def _fetch(self) -> None:
        if not (self._path / "objects" / "pack").exists():
            output_of(await self._git("init", "--quiet", "--bare", "--template="))
        refspecs = (f"+refs/heads/*:{_BRANCHES}*", "+refs/tags/*:refs/tags/*")
        self._check_reached(await self._git("fetch", "--quiet", "--prune", self._url, *refspecs, with_token=True))

    async def _read_objects(self) -> AsyncGenerator[bytes, None]:
        run = partial(self._terminals.children.run, variables=self._terminals.variables)
        async with self._terminals.open_process(run, "tar", "-cf", "-", "-C", str(self._path), "objects") as tar:
            tar.write(None)
            while chunk := await tar.stdout.read(_CHUNK_BYTES):
                yield chunk

    def _check_reached(self, result: ProcessResult) -> bytes:
        """Return the output of a command that talks to the forge, or raise a `ForgeError`."""
        if not result.code:
            return result.stdout
        name = self._repository.name
        if "terminal prompts disabled" in result.stderr:  # git's answer to a 401 is to ask for a password
            raise ForgeError("The forge did not accept the token for {name}.", name=name)
        is_refusal = "returned error: 403" in result.stderr or "not found" in result.stderr
        error_type = ForgeError if is_refusal else ForgeUnavailable
        raise error_type("Cannot reach the repository {name}: {cause}", name=name, cause=result.stderr)

    async def _git(self, *arguments: str, with_token: bool = False, also: str = "") -> ProcessResult:
        """Run git on the mirror, with none of this user's settings. `also` is a further folder of objects.

        The token is in git's environment, which a confined process cannot read. Any process can read its arguments.
        """
        env, settings = self._services.profile.env, dict(_SETTINGS)
        if with_token:
            login = base64.b64encode(f"x-access-token:{self._repository.token}".encode()).decode()
            settings["http.extraHeader"] = f"Authorization: Basic {login}"
            settings["http.proxy"] = proxy_for(self._url, env) or ""
            if authorities := env.get("SSL_CERT_FILE"):
                settings["http.sslCAInfo"] = authorities
        variables = _ISOLATED | {"PATH": self._terminals.variables["PATH"], "GIT_DIR": str(self._path)}
        variables["GIT_CONFIG_COUNT"] = str(len(settings))
        for number, (key, value) in enumerate(settings.items()):
            variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        if also:
            variables["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = also
        return await run_program(partial(self._terminals.children.run, variables=variables), "git", *arguments)
