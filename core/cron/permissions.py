"""Who may have which job. It is asked when a job is made or changed, and again each time that it runs."""

from dataclasses import replace

from core.base.errors import UserError
from core.cron import targets
from core.cron.jobs import Job
from core.models.model import ModelChoice
from core.platforms.types import OPERATOR, Address, Author, Caller, IncomingMessage, Role
from core.services import Services
from core.sessions import authorization
from core.storage.sqlite import Tx


def current_owner(services: Services, tx: Tx, job: Job) -> Caller | None:
    """With no higher a role than they had then, or have now. None if they are no longer admitted."""
    if job.owner.id == OPERATOR.id:
        return job.owner
    settings, (platform, _, user) = services.profile.settings, job.owner.id.partition(":")
    sender = Author(user, job.owner.name, settings.platform(platform).allowed_roles if job.by_role else ())
    at = job.origin if job.origin and job.origin.platform == platform else Address(platform, "", direct=True)
    caller = authorization.authorize(tx, settings, IncomingMessage("", at, sender, ""))
    return caller and (job.owner if caller.is_admin else replace(job.owner, role=Role.MEMBER))


def check_allowed(job: Job, owner: Caller) -> None:
    if owner.is_admin:
        return
    if job.script or job.workdir or job.model != ModelChoice():
        raise UserError("Only an admin's job can have a script, a working folder or a model of its own.")
    if not {name.lower() for name in targets.target_names(job)} <= {targets.ORIGIN, targets.LOCAL}:
        raise UserError("Only an admin's job can deliver to another chat.")
