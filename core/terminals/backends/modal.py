"""The `modal` backend. A persistent sandbox is snapshotted when it stops, and the next one starts from that."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterable, Iterator
from pathlib import Path

import modal
from grpclib.exceptions import StreamTerminatedError
from modal.container_process import ContainerProcess

from core.base.errors import UserError
from core.base.files import replace_file
from core.terminals.machine import ProcessSpec, Sink, stdin_writer
from core.terminals.remote import STOP_TIMEOUT_SECONDS, RemoteMachine
from core.terminals.workspaces import caller_hash

APP = "talaria"
MAX_LIFETIME_SECONDS = 24 * 3600  # Modal's own limit
SNAPSHOT_TIMEOUT_SECONDS = 600
CHUNK_BYTES = 1 << 20  # well within its input buffer
_ERRORS = (modal.Error, OSError, StreamTerminatedError)  # the SDK lets the last two through once it stops retrying


class Modal(RemoteMachine):
    needs_heartbeat = True
    stop_timeout_seconds = SNAPSHOT_TIMEOUT_SECONDS + STOP_TIMEOUT_SECONDS
    _sandbox: modal.Sandbox

    async def keep_running(self, keepalive: ProcessSpec) -> int:
        if self._unsaved_marker.exists():
            self._unsaved_marker.unlink()
            raise UserError(
                "The last sandbox could not be saved, so its newest files are lost. Tell the user. The next command "
                "starts from the snapshot before it."
            )
        env = self.spec.profile.env
        with _translate_errors():
            async with contextlib.AsyncExitStack() as cleanup:
                client = None  # the SDK then reads `~/.modal.toml`
                if env.get("MODAL_TOKEN_ID") and env.get("MODAL_TOKEN_SECRET"):
                    client = await modal.Client.from_credentials.aio(env["MODAL_TOKEN_ID"], env["MODAL_TOKEN_SECRET"])
                    cleanup.push_async_callback(client.close.aio)
                self._sandbox = await self._create(client)
                cleanup.push_async_callback(self._sandbox.detach.aio)  # terminating leaves its connection open
                cleanup.push_async_callback(self._sandbox.terminate.aio)
                if self.settings.container_persistent:
                    cleanup.push_async_callback(self._save, client)  # even if only the keepalive's stream has failed
                return await self.execute(keepalive)

    async def execute(self, spec: ProcessSpec) -> int:
        with _translate_errors():
            process = await self._sandbox.exec.aio(*spec.argv, text=False)
            async with stdin_writer(_write_stdin(process, spec.stdin)):
                await asyncio.gather(_copy(process.stdout, spec.on_stdout), _copy(process.stderr, spec.on_stderr))
                return await process.wait.aio()

    @property
    def _snapshot_id_file(self) -> Path:
        """The file that stores the id of the last snapshot."""
        name = caller_hash(self.spec.caller, self.spec.audience, self.settings.modal_image)
        return self.spec.profile.home.path / "sandboxes" / f"modal-{name}"

    @property
    def _unsaved_marker(self) -> Path:
        """A file that exists from the start of a snapshot until it has succeeded, or its failure has been reported."""
        return self._snapshot_id_file.with_suffix(".unsaved")

    def _last_snapshot(self) -> str:
        if self.settings.container_persistent and self._snapshot_id_file.exists():
            return self._snapshot_id_file.read_text()
        return ""

    async def _create(self, client: modal.Client | None) -> modal.Sandbox:
        settings, snapshot = self.settings, self._last_snapshot()
        image = modal.Image.from_id(snapshot, client) if snapshot else modal.Image.from_registry(settings.modal_image)
        return await modal.Sandbox.create.aio(
            "sleep",
            "infinity",
            app=await modal.App.lookup.aio(APP, client=client, create_if_missing=True),
            image=image,
            cpu=settings.container_cpu or None,
            memory=settings.container_memory or None,
            timeout=MAX_LIFETIME_SECONDS,
            idle_timeout=120,  # reached only after the gateway has died and the keepalive process has exited
            client=client,
        )

    async def _save(self, client: modal.Client | None) -> None:
        previous = self._last_snapshot()
        replace_file(self._unsaved_marker, "")
        image = await self._sandbox.snapshot_filesystem.aio(timeout=SNAPSHOT_TIMEOUT_SECONDS, ttl=None)
        replace_file(self._snapshot_id_file, image.object_id)
        self._unsaved_marker.unlink()
        if previous:
            await modal.Image.objects.delete.aio(previous, client=client)


async def _write_stdin(process: ContainerProcess[bytes], chunks: AsyncIterable[bytes] | None) -> None:
    with contextlib.suppress(*_ERRORS):  # the process may exit without reading all its input
        if chunks:
            async for data in chunks:
                for start in range(0, len(data), CHUNK_BYTES):
                    process.stdin.write(data[start : start + CHUNK_BYTES])
                    await process.stdin.drain.aio()
        process.stdin.write_eof()
        await process.stdin.drain.aio()


async def _copy(stream: AsyncIterable[bytes], sink: Sink) -> None:
    async for data in stream:
        sink(data)


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except _ERRORS as error:
        raise UserError("Modal failed: {cause}", cause=str(error)) from None
