"""Tells listeners, in this process and others, to look at a table. It carries no data."""

import asyncio
import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path


class Notifier:
    """Each listener holds a named pipe in `folder`. Pipes, unlike Unix sockets, have no limit on the path's length."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._local_events: dict[str, asyncio.Event] = {}

    def notify_local(self) -> None:
        for event in self._local_events.values():
            event.set()

    def notify(self) -> None:
        self.notify_local()
        self.notify_other_processes()

    def notify_other_processes(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            for entry in os.scandir(self._folder):
                if entry.name not in self._local_events and not entry.name.startswith("."):
                    _signal_pipe(entry.path)

    @contextlib.contextmanager
    def subscribe(self) -> Iterator[asyncio.Event]:
        """Clear the event before each look at the table."""
        name, rung, loop = os.urandom(8).hex(), asyncio.Event(), asyncio.get_running_loop()
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        hidden = self._folder / f".{name}"  # a visible pipe with no reader would be swept away as stale
        os.mkfifo(hidden, 0o600)
        pipe = os.open(hidden, os.O_RDWR | os.O_NONBLOCK)

        def on_ring() -> None:
            os.read(pipe, 65536)
            rung.set()

        self._local_events[name] = rung
        loop.add_reader(pipe, on_ring)
        try:
            hidden.rename(self._folder / name)
            yield rung
        finally:
            del self._local_events[name]
            loop.remove_reader(pipe)
            os.close(pipe)
            (self._folder / name).unlink(missing_ok=True)


def _signal_pipe(path: str) -> None:
    try:
        pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno == errno.ENXIO:  # its listener was killed
            Path(path).unlink(missing_ok=True)
        return
    with contextlib.suppress(BlockingIOError, BrokenPipeError):  # a full pipe has been rung already
        os.write(pipe, b".")
    os.close(pipe)
