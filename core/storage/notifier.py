"""Tells subscribers, in this process and in others, that a table has changed. A notification carries no data."""

import asyncio
import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

from core.base.faults import is_host_fault

_RETRY_SECONDS = 1


class Notifier:
    """Each subscriber reads a named pipe in `folder`, and a notification writes one byte to every pipe.

    Pipes are used because, unlike Unix sockets, they have no limit on the length of their path.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._local_events: dict[str, asyncio.Event] = {}

    def notify_local(self) -> None:
        """Wake the subscribers of this instance only."""
        for event in self._local_events.values():
            event.set()

    def notify(self) -> None:
        """Wake every subscriber."""
        self.notify_local()
        self.notify_other_processes()

    def notify_other_processes(self) -> None:
        """Wake every subscriber except those of this instance."""
        try:
            for entry in list(os.scandir(self._folder)):
                if entry.name not in self._local_events and not entry.name.startswith("."):
                    _signal_pipe(entry.path)
        except FileNotFoundError:
            pass  # nobody has ever subscribed
        except OSError as error:
            if not is_host_fault(error):
                raise
            asyncio.get_running_loop().call_later(_RETRY_SECONDS, self.notify_other_processes)

    @contextlib.contextmanager
    def subscribe(self) -> Iterator[asyncio.Event]:
        """Yield an event that each notification sets. Clear it before each read of the table."""
        name = os.urandom(8).hex()
        event = asyncio.Event()
        loop = asyncio.get_running_loop()
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The pipe is hidden until it is open, because notifiers delete a visible pipe that has no reader.
        hidden = self._folder / f".{name}"
        os.mkfifo(hidden, 0o600)
        pipe = os.open(hidden, os.O_RDWR | os.O_NONBLOCK)

        def on_readable() -> None:
            os.read(pipe, 65536)
            event.set()

        self._local_events[name] = event
        loop.add_reader(pipe, on_readable)
        try:
            hidden.rename(self._folder / name)
            yield event
        finally:
            del self._local_events[name]
            loop.remove_reader(pipe)
            os.close(pipe)
            (self._folder / name).unlink(missing_ok=True)


def _signal_pipe(path: str) -> None:
    try:
        pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if is_host_fault(error):
            raise
        if error.errno == errno.ENXIO:  # the pipe has no reader, so its subscriber was killed
            Path(path).unlink(missing_ok=True)
        return
    with contextlib.suppress(BlockingIOError, BrokenPipeError):  # a full pipe will wake its reader anyway
        os.write(pipe, b".")
    os.close(pipe)
