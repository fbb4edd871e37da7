"""Where a job's messages go."""

from core.chat.admins import admin_chats, home_channel
from core.chat.vocabulary import Address
from core.cron.jobs import Job
from core.refusal import Refusal
from core.services import Services
from core.storage.sqlite import Tx

ORIGIN, LOCAL = "origin", "local"


def names(job: Job) -> list[str]:
    return [name.strip() for name in job.deliver.split(",")]


def targets(services: Services, job: Job) -> list[Address]:
    """The chats that get its results. Refuses one that cannot be reached."""
    return list(dict.fromkeys(to for name in names(job) if (to := _address(services, job, name))))


def owners_chat(services: Services, tx: Tx, job: Job) -> Address | None:
    """Where its questions and failures go."""
    for name in (ORIGIN, *names(job)):
        try:
            if to := _address(services, job, name):
                return to
        except Refusal:
            continue
    return next(iter(admin_chats(services, tx)), None)


def _address(services: Services, job: Job, name: str) -> Address | None:
    named = Address.parse(name)
    to = job.origin if named.platform == ORIGIN else named
    if to is None or named.platform == LOCAL:
        return None
    section = services.profile.settings.platforms.get(to.platform)
    if not (section and section.is_on):
        raise Refusal(
            "“{name}” is not an enabled platform. Deliver to origin, local, PLATFORM or PLATFORM:CHAT[:THREAD].",
            name=to.platform,
        )
    if not (to.chat or (to := home_channel(services, to.platform))):
        raise Refusal(
            "There is no home channel on {name}. Send {command} in one.", name=named.platform, command="/sethome"
        )
    return job.origin if job.origin and _is_same_place(to, job.origin) else to


def _is_same_place(one: Address, other: Address) -> bool:
    return (one.platform, one.chat, one.thread) == (other.platform, other.chat, other.thread)
