"""Wakes the scheduler, which loads the code for jobs only once there is one."""

from core.services import Services
from core.storage.notifier import Notifier


def jobs_notifier(services: Services) -> Notifier:
    return Notifier(services.home.runtime / "jobs")
