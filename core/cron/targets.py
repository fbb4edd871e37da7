"""Finds the chats that a job's messages go to."""

from core.base.errors import UserError
from core.cron.jobs import Job, audience_of
from core.delivery.readers import audience_of_work
from core.platforms.audience import TEAM, Audience
from core.platforms.types import Address
from core.services import Services
from core.sessions.admins import admin_chats, home_channel
from core.storage.sqlite import Tx

ORIGIN, LOCAL = "origin", "local"


def target_names(job: Job) -> list[str]:
    return [name.strip() for name in job.deliver.split(",")]


def resolve(services: Services, job: Job) -> list[Address]:
    """Return the chats that get the job's results. Raise a `UserError` if one cannot be reached."""
    return list(dict.fromkeys(to for name in target_names(job) if (to := _address(services, job, name))))


def run_audience(services: Services, tx: Tx, job: Job) -> Audience:
    """Return who sees the job's results, and so what its runs may read.

    Several audiences have only the team's things in common.
    """
    try:
        chats = resolve(services, job)
    except UserError:
        chats = []  # nothing is delivered
    readers = {audience_of(job) if to == job.origin else audience_of_work(services, tx, to) for to in chats}
    if len(readers) > 1:
        return TEAM
    (audience,) = readers or {audience_of(job)}
    # In someone else's private chat, the run would read that person's things with its owner's instructions.
    return TEAM if audience.is_person and audience != Audience.person(job.owner.id) else audience


def owner_chat(services: Services, tx: Tx, job: Job) -> Address | None:
    """Return the chat for the job's questions and failures: its origin, else a target, else an admin's chat."""
    for name in (ORIGIN, *target_names(job)):
        try:
            if to := _address(services, job, name):
                return to
        except UserError:
            continue
    return next(iter(admin_chats(services, tx)), None)


def _address(services: Services, job: Job, name: str) -> Address | None:
    named = Address.parse(name)
    to = job.origin if named.platform == ORIGIN else named
    if to is None or named.platform == LOCAL:
        return None
    section = services.profile.settings.platforms.get(to.platform)
    if not (section and section.is_active):
        raise UserError(
            "“{name}” is not an enabled platform. Deliver to origin, local, PLATFORM or PLATFORM:CHAT[:THREAD].",
            name=to.platform,
        )
    to = chat_or_home(services, to)
    return job.origin if job.origin and _is_same_thread(to, job.origin) else to


def chat_or_home(services: Services, to: Address) -> Address:
    """Return the address, or its platform's home channel if it names no chat."""
    if found := to if to.chat else home_channel(services, to.platform):
        return found
    raise UserError("There is no home channel on {name}. Send {command} in one.", name=to.platform, command="/sethome")


def _is_same_thread(one: Address, other: Address) -> bool:
    return (one.platform, one.chat, one.thread) == (other.platform, other.chat, other.thread)
