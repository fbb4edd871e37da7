"""Measures a disk's free space against the reserve that keeps the gateway and other programs running."""

import math
import os
from pathlib import Path

BYTES_PER_INODE = 65536  # so that running out of inodes counts too


def bytes_above_reserve(path: Path | str, reserve_mb: int) -> float:
    """Return the free space above the reserve. It is negative below the reserve, and infinite if there is none."""
    disk = os.statvfs(path)
    free = min(disk.f_bavail * disk.f_frsize, disk.f_favail * BYTES_PER_INODE if disk.f_files else math.inf)
    # A small disk, such as a tmpfs, would otherwise always count as full.
    reserve = min(reserve_mb * 2**20, disk.f_blocks * disk.f_frsize // 10)
    return free - reserve if reserve else math.inf
