"""A worker's checkout. The worker can write all of it, so git runs there only in the sandbox, without the token.

Commits go in and out as packs on standard input and output, which works on every backend.
"""

import os
from collections.abc import AsyncIterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from core.base.errors import UserError
from core.base.text import shorten
from core.guard.rights import Right
from core.history.quoting import quoted
from core.network.permissions import Permissions
from core.platforms.audience import Audience
from core.platforms.types import Caller
from core.repos.mirror import BadCommits, Commits, Snapshot
from core.repos.processes import MAX_OUTPUT_BYTES, output_of, parse_commit_id, run_program
from core.services import Services
from core.settings.profiles import Profile
from core.settings.repos import Repo
from core.terminals import environment
from core.terminals.isolation import Isolation
from core.terminals.machine import Machine, Runner, sh_argv
from core.terminals.proxied_commands import through_proxy
from core.terminals.shell_process import CommandSpec
from core.terminals.terminals import Terminals

MAX_COMMAND_OUTPUT_LENGTH = 800  # of `setup` and `test`

# Each script starts with this. It replaces the settings, which a worker could have filled with programs to run, and
# removes the locks that a killed git leaves. After `.git/undo` was made, it also undoes what `test` or an interrupted
# merge wrote, which must stay out of the commits.
_PRELUDE = r"""
set -e
cd -- "$1"
export GIT_DIR="$PWD/.git" GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 LC_ALL=C
git() { command git -c core.hooksPath=/dev/null -c gc.auto=0 -c maintenance.auto=false "$@"; }
commit_all() { git add --all; git diff --cached --quiet || git commit --quiet --message "$1"; }
mkdir -p .git/info
rm -f .git/config .git/commondir .git/*.lock
[ ! -d .git/refs ] || find .git/refs -name '*.lock' -exec rm {} +
printf '%s\n' "$2" >.git/config
if [ -e .git/undo ]; then git reset --quiet --hard; git clean --quiet --force -d; rm .git/undo; fi
shift 2
"""
_CONFIG = """\
[core]
bare = false
logAllRefUpdates = true
[user]
name = {name}
email = {email}
[commit]
gpgSign = false"""
_RECEIVE_OBJECTS = "git init --quiet --template=; tar -xof - -C .git"
# Prints "new" if the checkout has never been prepared to the end, and then starts the branch $1 at the commit $2.
_START_BRANCH = """
rm -rf .git/refs/remotes .git/logs/refs/remotes  # a deleted branch `a` would be in the way of a new `a/b`
git update-ref --stdin
[ -e .git/prepared ] || { git checkout --quiet --force -B "$1" "$2"; echo new; }
"""
# What `setup` has made must stay out of the commits, also where the repository does not ignore it.
_MARK_PREPARED = r"""
git -c core.quotePath=false ls-files --others --directory --exclude-standard >.git/made
sed 's/[][*?\\]/\\&/g; s|^|/|' .git/made >>.git/info/exclude
git checkout --quiet --force
mv .git/made .git/prepared
"""
# Prints the files with conflicts. They are committed with their markers, which a worker with no shell can also mend.
_MERGE = """
git merge-base --is-ancestor "$1" HEAD && exit
commit_all "Save unfinished work"
touch .git/undo
if ! git merge --quiet --message "$2" "$1" >&2; then
    git diff --name-only --diff-filter=U | grep .
    git add --all
    git commit --quiet --message "$2, with conflicts"
fi
rm .git/undo
"""
_FIND_MARKERS = """git diff --name-only -G'^<<<<<<< ' "$(git merge-base "$1" HEAD || echo "$1")" --"""
_SAVE = 'commit_all "$1"; git rev-list --max-count=1 HEAD "^$2"'
_PACK = r"printf '%s\n^%s\n' $1 $2 | git pack-objects --quiet --revs --thin --delta-base-offset --stdout"


@dataclass(frozen=True)
class Checkout:
    """One folder, on the machine where its worker's commands run."""

    services: Services
    repo: Repo
    profile: Profile
    caller: Caller
    audience: Audience
    machine: Machine
    run: Runner  # for git

    @classmethod
    async def open(
        cls, services: Services, repo: Repo, profile: Profile, caller: Caller, audience: Audience, folder: Path
    ) -> Self:
        terminals = services.get(Terminals)
        machine = await terminals.machine(profile, caller, audience, str(folder))
        run: Runner = machine.run
        if profile.settings.terminal.backend == "local":
            if not services.get(Isolation).confines(profile):
                raise UserError("A card can work on a repository only with a sandbox, and this host has none.")
            run = terminals.confined_host_runner(profile, caller, folder)  # even with `terminal.sandbox` off
        return cls(services, repo, profile, caller, audience, machine, run)

    async def fill(self, snapshot: Snapshot, branch: str) -> bool:
        """Copy a mirror's objects and branches. Return whether the checkout is new, and so needs `prepare`."""
        await self._run_script(_RECEIVE_OBJECTS, stdin=snapshot.objects)
        updates = "".join(f"update {name} {target}\n" for name, target in snapshot.refs.items())
        start = snapshot.tip_of(snapshot.base) or ""
        return bool(await self._run_script(_START_BRANCH, branch, start, stdin=os.fsencode(updates)))

    async def prepare(self, session: str) -> None:
        """Run the repository's `setup`."""
        command, seconds = self.repo.setup, self.repo.setup_timeout_seconds
        if command and (cause := await self._run_command(command, seconds, session)):
            raise UserError("The repository's setup command failed: {cause}", cause=cause)
        await self._run_script(_MARK_PREPARED)

    async def test(self, session: str) -> None:
        """Run the repository's `test`, after `save` has committed everything. Raises a `UserError` if it fails."""
        await self._run_script("touch .git/undo")
        if cause := await self._run_command(self.repo.test, self.repo.test_timeout_seconds, session):
            raise UserError("The repository's tests failed on the combined work: {cause}", cause=cause)

    async def merge(self, commits: Commits, message: str) -> list[str]:
        """Merge commits into the branch, unless it has them. Return the files that now hold conflict markers."""
        if commits.pack:
            await self._run_script("git index-pack --stdin --fix-thin", stdin=commits.pack)
        return (await self._run_script(_MERGE, commits.head, message)).decode(errors="replace").splitlines()

    async def find_conflict_markers(self, base_commit: str) -> list[str]:
        """Return the files that have gained conflict markers since the base, also from an earlier attempt's merge."""
        return (await self._run_script(_FIND_MARKERS, base_commit)).decode(errors="replace").splitlines()

    async def save(self, base_commit: str, message: str) -> Commits | None:
        """Commit what is left uncommitted, and return all that was added to the base, if anything."""
        if not (printed := await self._run_script(_SAVE, message, base_commit)):
            return None
        head = parse_commit_id(printed)
        if len(pack := await self._run_script(_PACK, head, base_commit)) > MAX_OUTPUT_BYTES:
            raise BadCommits("The commits are larger than the limit of {size} MiB.", size=MAX_OUTPUT_BYTES // 2**20)
        return Commits(head, pack)

    async def _run_script(
        self, script: str, *arguments: str, stdin: bytes | AsyncIterable[bytes] | None = None
    ) -> bytes:
        config = _CONFIG.format(name=quoted(self.repo.git_name), email=quoted(self.repo.git_email))
        argv = sh_argv(_PRELUDE + script, (await self.machine.paths()).workspace, config, *arguments)
        return output_of(await run_program(self.run, *argv, stdin=stdin))

    async def _run_command(self, command: str, seconds: float, session: str) -> str | None:
        """Run a command from the settings, and kill the processes that it leaves. Return why it failed, if it did."""
        services = self.services
        variables = environment.NON_INTERACTIVE | environment.passthrough_variables(
            self.profile, self.caller, services.environ
        )
        spec = CommandSpec(command, (await self.machine.paths()).workspace, variables, {}, unconfined=False)
        if self.machine.uses_proxy:
            permissions = Permissions(frozenset(), _refuse, services.tasks)
            spec = await through_proxy(
                services, self.profile, self.caller, self.audience, self.machine, spec, permissions
            )
        process = await services.get(Terminals).process_registry.start(self.machine, session, self.caller.id, spec)
        process.write(None)
        try:
            await process.wait(seconds)
        finally:
            await process.kill()
        if process.code == 0:
            return None
        status = f"[stopped after {seconds:g} s]" if process.code is None else f"[exit {process.code}]"
        output = shorten(services.secrets.mask(process.output.text()), MAX_COMMAND_OUTPUT_LENGTH, whole=None)
        return "\n".join((status, *process.refusals.reasons, output))


async def _refuse(right: Right) -> None:
    raise UserError("A setup or test command cannot ask for that. Add the host to {key}.", key="proxy.download_hosts")
