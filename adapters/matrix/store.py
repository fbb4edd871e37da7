"""The files in which the adapter keeps its sign-in and its keys. Several processes may use them at once."""

import asyncio
import contextlib
import hashlib
import json
from collections.abc import AsyncIterator
from pathlib import Path

from adapters.matrix.events import Json
from core.base.files import replace_file, report_read_errors
from core.storage.file_locks import lock_file_async


def digest(*parts: str) -> str:
    """Return a name that stands for these ids, which may be long and may hold any character."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


class Store:
    """A folder of JSON files. Each is replaced whole and synced, so a kill leaves the old one or the new one."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = asyncio.Lock()  # spares this process's tasks from polling for the file lock

    def read(self, name: str) -> Json:
        """Return a file's content, or an empty dict if there is no such file."""
        path = self.folder / f"{name}.json"
        with report_read_errors(path), contextlib.suppress(FileNotFoundError):
            return dict(json.loads(path.read_bytes()))
        return {}

    async def write(self, name: str, content: Json) -> None:
        await asyncio.to_thread(replace_file, self.folder / f"{name}.json", json.dumps(content))

    @contextlib.asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Keep other tasks and processes out while the block reads a file and writes it back."""
        async with self._lock, lock_file_async(self.folder / "lock"):
            yield
