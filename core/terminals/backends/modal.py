"""A Modal sandbox. If persistent, it is snapshotted as it stops and the next one starts from that."""

import asyncio
import contextlib
from collections.abc import AsyncIterable, Iterator

import modal
from modal.container_process import ContainerProcess

from core.files import replace_file
from core.refusal import Refusal
from core.terminals.machine import Call, Sink, feeding
from core.terminals.remote import Remote
from core.terminals.workspaces import private_name

APP = "talaria"
LONGEST_LIFE = 24 * 3600  # Modal's own limit
PIECE = 1 << 20  # its input buffer holds two of these


class Modal(Remote):
    needs_beats = True
    _sandbox: modal.Sandbox

    async def hold(self, keeper: Call) -> int:
        settings, env = self.settings, self.lease.profile.env
        record = (
            self.lease.profile.home.path
            / "sandboxes"
            / f"modal-{private_name(self.lease.caller, settings.modal_image)}"
        )
        snapshot = record.read_text() if settings.container_persistent and record.exists() else ""
        with _failures():
            client = None  # the SDK then reads `~/.modal.toml`
            if env.get("MODAL_TOKEN_ID") and env.get("MODAL_TOKEN_SECRET"):
                client = await modal.Client.from_credentials.aio(env["MODAL_TOKEN_ID"], env["MODAL_TOKEN_SECRET"])
            self._sandbox = sandbox = await modal.Sandbox.create.aio(
                *("sleep", "infinity"),
                app=await modal.App.lookup.aio(APP, client=client, create_if_missing=True),
                image=modal.Image.from_id(snapshot, client)
                if snapshot
                else modal.Image.from_registry(settings.modal_image),
                cpu=settings.container_cpu or None,
                memory=settings.container_memory or None,
                timeout=LONGEST_LIFE,
                idle_timeout=120,  # reached only once the gateway has died and the keeper has noticed
                client=client,
            )
            try:
                code = await self.execute(keeper)
                if settings.container_persistent:
                    image = await sandbox.snapshot_filesystem.aio(ttl=None)
                    replace_file(record, image.object_id)
            finally:
                await sandbox.terminate.aio()
            if snapshot:
                await modal.Image.objects.delete.aio(snapshot, client=client)
            return code

    async def execute(self, call: Call) -> int:
        with _failures():
            process = await self._sandbox.exec.aio(*call.argv, text=False)
            async with feeding(_feed(process, call.feed)):
                await asyncio.gather(_copy(process.stdout, call.out), _copy(process.stderr, call.err))
                return await process.wait.aio()


async def _feed(process: "ContainerProcess[bytes]", feed: AsyncIterable[bytes] | None) -> None:
    with contextlib.suppress(modal.Error):  # it ended without reading all of it
        if feed:
            async for data in feed:
                for start in range(0, len(data), PIECE):
                    process.stdin.write(data[start : start + PIECE])
                    await process.stdin.drain.aio()
        process.stdin.write_eof()
        await process.stdin.drain.aio()


async def _copy(stream: AsyncIterable[bytes], sink: Sink) -> None:
    async for data in stream:
        sink(data)


@contextlib.contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except modal.Error as error:
        raise Refusal("Modal failed: {why}", why=str(error)) from None
