"""Keeps confined processes from filling a disk, which would stop the gateway and the machine's other programs."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import replace

from core.base.disk_space import bytes_above_reserve
from core.terminals.sandbox import Sandbox

ADVICE = (
    "The disk is nearly full (terminal.min_free_disk_mb). Until there is more room, commands can read and delete files"
    " but not write any. Delete what you no longer need, or tell an admin."
)


def spare_bytes(sandbox: Sandbox) -> float:
    """Return the free space above the reserve on the fullest disk that it can write to. Below that it is negative."""
    spare = math.inf
    for path in sandbox.paths.writable if sandbox.min_free_disk_mb and sandbox.may_write else ():
        with contextlib.suppress(OSError):
            spare = min(spare, bytes_above_reserve(path, sandbox.min_free_disk_mb))
    return spare


def restrict_if_full(sandbox: Sandbox, on_refusal: Callable[[str], object] | None) -> Sandbox:
    """Return the sandbox for a process that starts now. On a disk that is nearly full, it cannot write."""
    if spare_bytes(sandbox) >= 0:
        return sandbox
    if on_refusal:
        on_refusal(ADVICE)
    return replace(sandbox, may_write=False)
