"""Who may have which job. It is asked when a job is made or changed, and again each time that it runs."""

from dataclasses import replace

from core.chat import access
from core.chat.vocabulary import OPERATOR, Address, Caller, Role, Said, Sender
from core.cron import places
from core.cron.jobs import Job
from core.models.model import Choice
from core.refusal import Refusal
from core.services import Services
from core.storage.sqlite import Tx


def owner_now(services: Services, tx: Tx, job: Job) -> Caller | None:
    """With no higher a role than they had then, or have now. None if they are no longer admitted."""
    if job.owner.id == OPERATOR.id:
        return job.owner
    settings, (platform, _, user) = services.profile.settings, job.owner.id.partition(":")
    sender = Sender(user, job.owner.name, settings.platform(platform).allowed_roles if job.by_role else ())
    at = job.origin if job.origin and job.origin.platform == platform else Address(platform, "", direct=True)
    caller = access.admit(tx, settings, Said("", at, sender, ""))
    return caller and (job.owner if caller.is_admin else replace(job.owner, role=Role.MEMBER))


def check(job: Job, owner: Caller) -> None:
    if owner.is_admin:
        return
    if job.script or job.workdir or job.model != Choice():
        raise Refusal("Only an admin's job can have a script, a working folder or a model of its own.")
    if not {name.lower() for name in places.names(job)} <= {places.ORIGIN, places.LOCAL}:
        raise Refusal("Only an admin's job can deliver to another chat.")
