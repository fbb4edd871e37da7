"""Tells a passing fault of the machine from a fault of the input. The first is waited out, and blamed on nobody."""

import errno
import os

from core.base.errors import UserError

_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS, errno.EAGAIN)


class HostFault(UserError):
    """Something that this process depends on cannot be used for now."""


def is_host_fault(error: BaseException | None) -> bool:
    """Return whether an error, or one that caused it, is a `HostFault` or a shortage.

    A shortage is of disk space, descriptors, memory, processes or threads.
    """
    match error:
        case None:
            return False
        case HostFault():
            return True
        case OSError() if error.errno in _SHORTAGES:
            return True
        case RuntimeError() if str(error) == "can't start new thread":
            return True
        # The cause is not on record if a compiled module could not be opened, or another thread's import failed.
        case ImportError() if not _has_free_descriptor():
            return True
    return is_host_fault(error.__cause__)


def _has_free_descriptor() -> bool:
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError:
        return False
    return True
