"""Stops the runs and processes of people whom an edit of the settings has removed.

Their jobs, heartbeats and cards are checked by their own packages.
"""

from functools import partial

from core.platforms.types import governing_chat
from core.runs import rows
from core.runs.questions import Questions
from core.runs.run import STOPPED, Run, RunState, SourceKind
from core.runs.runner import Runner
from core.services import Services
from core.sessions import authorization
from core.settings.root import Settings
from core.storage.sqlite import Tx
from core.terminals.terminals import Terminals


async def stop_removed_users(services: Services, before: Settings | None, after: Settings) -> None:
    """Stop work in the chats where an edit took its caller's access, unless a later edit has given it back.

    `before` is None at a start, when the earlier settings are not known.
    """

    def was_removed(tx: Tx, run: Run) -> bool:
        person, origin = run.spec.caller.id, run.spec.origin
        if origin is None or not person.startswith(f"{governing_chat(person, origin).platform}:"):  # such as a route
            return False
        platform = after.platforms.get(person.partition(":")[0])
        # A run does not record whether its caller is a bot, which needs no place on an allowlist.
        if platform is None or (platform.allow_bots != "none" and person not in named):
            return False
        role_under = partial(authorization.assumed_role, tx, person=person, at=origin)
        if role_under(after) or role_under(services.profile.settings):
            return False
        if before:
            return bool(role_under(before))
        # A run does not record a platform role that admitted its caller either, and a job may post anywhere.
        is_certain = person in named or not platform.allowed_roles
        return is_certain and platform.is_active and run.spec.source != SourceKind.JOB

    def end_runs(tx: Tx) -> None:
        # The end of one run may queue another.
        while runs := [
            run for run in rows.list_all_open(tx) if run.spec.source != SourceKind.CARD and was_removed(tx, run)
        ]:
            for run in runs:
                services.get(Runner).end(tx, run.id, STOPPED)
        services.get(Questions).withdraw_where(tx, lambda run: run.state is RunState.ENDED and was_removed(tx, run))

    def select_removed(tx: Tx) -> list[tuple[str, str]]:
        return [each for each in owners if (run := rows.latest_of(tx, *each)) and was_removed(tx, run)]

    named = {*authorization.named_people(before or after), *after.people}
    await services.db.write(end_runs)
    terminals = services.get(Terminals)
    owners = terminals.process_registry.list_owners()
    await terminals.stop_owners(await services.db.read(select_removed))
