"""Keeps what people send from filling the disk: a daily limit for each member, and a reserve that binds everyone."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator

from core.base.disk_space import bytes_above_reserve
from core.base.durations import DAY
from core.base.errors import UserError
from core.platforms.types import Caller
from core.services import Services


class DailyUploads:
    """Counts the bytes that are stored for each member. The counts start again each day, and after a restart."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._day, self._bytes = 0, Counter[str]()

    @contextlib.contextmanager
    def count(self, caller: Caller, size: int) -> Iterator[None]:
        """Count `size` bytes, unless the block that stores them fails. Raises `UserError` if they are too many."""
        if (today := int(time.time() // DAY)) != self._day:
            self._day, self._bytes = today, Counter()
        counts, limit = self._bytes, self._services.profile.settings.message_limits.megabytes_per_day
        if not caller.is_admin and counts[caller.id] + size > limit * 2**20:
            raise UserError(
                "You can send {limit} MB in a day, and this would be more. Try again tomorrow.", limit=limit
            )
        counts[caller.id] += size
        try:
            yield
        except BaseException:
            counts[caller.id] -= size
            raise


def within_upload_limits(services: Services, caller: Caller, size: int) -> contextlib.AbstractContextManager[None]:
    """Check the disk's reserve, and count a file of this size as `DailyUploads.count` does."""
    check_disk_space(services, size)
    return services.get(DailyUploads).count(caller, size)


def check_disk_space(services: Services, size: int) -> None:
    """Raise `UserError` if files of this size would use up the disk's reserve."""
    if size > bytes_above_reserve(services.home.path, services.profile.settings.terminal.min_free_disk_mb):
        raise UserError("The disk is nearly full, so no file can be saved until an admin makes room.")
