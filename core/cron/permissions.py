"""Checks who may have which job. The checks run when a job is created or changed, and again each time it fires."""

from core.base.errors import UserError
from core.cron import targets
from core.cron.jobs import Job
from core.models.model import ModelChoice
from core.platforms.types import Address, Caller
from core.services import Services
from core.sessions import authorization
from core.storage.sqlite import Tx


def current_owner(services: Services, tx: Tx, job: Job) -> Caller | None:
    """Return the job's owner with the lower of their original and current roles.

    Return None if they are no longer admitted.
    """
    platform = job.owner.id.partition(":")[0]
    at = job.origin if job.origin and job.origin.platform == platform else Address(platform, "", direct=True)
    return authorization.current_caller(tx, services.profile.settings, job.owner, at)


def check_allowed(job: Job, owner: Caller) -> None:
    """Raise a `UserError` if the job uses something that this owner's role does not allow."""
    if owner.is_admin:
        return
    if job.script or job.workdir or job.model != ModelChoice():
        raise UserError("Only an admin's job can have a script, a working folder or a model of its own.")
    if not {name.lower() for name in targets.target_names(job)} <= {targets.ORIGIN, targets.LOCAL}:
        raise UserError("Only an admin's job can deliver to another chat.")
