"""Sets up a long-lived process's descriptors, memory and threads, before anything else can use them up."""

import asyncio
import ctypes
import gc
import resource
import threading
from concurrent.futures import ThreadPoolExecutor

MAX_DESCRIPTORS = 65_536  # matches the unit's LimitNOFILE
WORKER_THREADS = 12
LARGE_BUFFER_BYTES = 2**20
_M_MMAP_THRESHOLD = -3  # from malloc.h


def raise_descriptor_limit() -> None:
    """Raise the soft limit as far as the hard one allows. The usual 1,024 is less than one for each run."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(MAX_DESCRIPTORS, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def return_large_buffers() -> None:
    """Make glibc give large buffers back when they are freed. Each worker thread would keep its largest otherwise."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, LARGE_BUFFER_BYTES)


def freeze_loaded_code() -> None:
    """Leave what has been imported so far out of garbage collections.

    It is never freed, and a full collection that scans it holds up every chat for 40 to 60 ms.
    """
    gc.freeze()


def start_worker_threads() -> None:
    """Start all the threads for `asyncio.to_thread` now.

    A pool starts them on demand, which fails once a command has taken every process slot of the user.
    """
    pool, all_started = ThreadPoolExecutor(WORKER_THREADS, "worker"), threading.Event()
    try:
        for _ in range(WORKER_THREADS):
            pool.submit(all_started.wait)  # keeps this thread busy, so that the next call starts another
    finally:
        all_started.set()
    asyncio.get_running_loop().set_default_executor(pool)
