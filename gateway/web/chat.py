"""The chat's routes. Each acts on the private chat of whoever is signed in, so no request names a person."""

import asyncio
import contextlib
import json
import re
from collections import defaultdict

from aiohttp import web

from adapters.web import chats
from adapters.web.adapter import Watcher, WebAdapter
from adapters.web.parsing import MAX_FILE_BYTES, MAX_FILES, THREAD_PATTERN, Pressed, Said, Upload, read_message
from core.base.text import plain_text
from core.base.validation import parse_arguments
from core.builtin.commands.help import list_offered
from core.commands.command import CommandContext, Surface
from core.commands.grammar import grammar_of
from core.commands.registry import Commands, may_run
from core.platforms.audience import Audience
from core.platforms.incoming import IncomingMessage
from core.platforms.types import Author, Caller
from core.services import Services
from core.sessions import web_messages
from core.sessions.inbox_event import InboxEvent
from core.sessions.upload_limits import DailyUploads
from core.storage.sqlite import StorageError
from core.storage.tasks import wait_for_event
from gateway.web.auth import CALLER
from gateway.web.chat_feed import MAX_MESSAGES, MESSAGES_AT_FIRST, ChatFeed

MAX_PARALLEL_UPLOADS = 4  # of one person; each is held in memory until it is stored
MESSAGE_OVERHEAD_BYTES = 4096  # what a message's rows take, so that short ones count too
POLL_SECONDS = 1  # for changes that other processes make, such as erasing a session
HEARTBEAT_SECONDS = 5  # so that the page can tell a quiet stream from a dead one, and a proxy keeps it open
_STREAM_HEADERS = {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}  # nginx would hold events back


class ChatRoutes:
    def __init__(self, services: Services, adapter: WebAdapter) -> None:
        self._services, self._adapter = services, adapter
        # Not the instance that counts received files, or a file that the agent is given would count twice.
        self._uploads = DailyUploads(services)
        self._upload_slots = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(MAX_PARALLEL_UPLOADS))

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/chat/events", self._events, allow_head=False),
            web.get("/api/chat/commands", self._commands),
            web.get("/api/chat/files/{file}", self._file),
            web.post("/api/chat/messages", self._message),
            web.post("/api/chat/presses", self._press),
        ]

    async def _message(self, request: web.Request) -> web.Response:
        async with self._upload_slots[request[CALLER].id]:
            said, uploads = await read_message(request)
            # Shielded, so that a message that was stored is counted and passed on even if the browser has gone.
            ref = await self._services.tasks.shield(self._submit(request[CALLER], said, uploads))
        return web.json_response({"ref": ref})

    async def _submit(self, caller: Caller, said: Said, uploads: list[Upload]) -> str:
        size = MESSAGE_OVERHEAD_BYTES + len(said.text.encode()) + sum(len(upload.content) for upload in uploads)
        with self._uploads.count(caller, size):
            return await self._adapter.submit(caller, said, uploads)

    async def _press(self, request: web.Request) -> web.Response:
        pressed = parse_arguments(Pressed, await request.read())
        receipt = await self._services.tasks.shield(self._adapter.press(request[CALLER], pressed))
        return web.json_response({"notice": receipt.notice})

    async def _file(self, request: web.Request) -> web.StreamResponse:
        """Send a file as a download, whatever its type, so that the browser never renders it."""
        reader, ref, home = Audience.person(request[CALLER].id), request.match_info["file"], self._services.home
        if not (path := await self._services.db.read(lambda tx: web_messages.find_file(tx, home, reader, ref))):
            raise web.HTTPNotFound(text="That file has been deleted.")
        headers = {"Content-Type": "application/octet-stream", "Content-Disposition": "attachment"}
        return web.FileResponse(path, headers=headers)

    async def _commands(self, request: web.Request) -> web.Response:
        """List what can follow a slash: this person's commands and skills, and then their subcommands."""
        caller, registry = request[CALLER], self._services.get(Commands)
        await registry.preload()
        typed = IncomingMessage("", chats.address_of(caller.id), Author("", caller.name), "")
        offered = await list_offered(CommandContext(self._services, caller, InboxEvent(0, typed, caller, "")))
        items = [(item.name, item.usage, plain_text(item.summary)) for item in offered]
        families = {item.name for item in offered}
        for command in registry.all(Surface.CHAT):
            family, _, subcommand = command.path.partition(" ")
            if subcommand and family in families and may_run(command, caller) and not command.hidden:
                items.append((command.path, grammar_of(command).short_usage, command.summary))
        return web.json_response([dict(zip(("name", "usage", "summary"), item, strict=True)) for item in items])

    async def _events(self, request: web.Request) -> web.StreamResponse:
        """Stream one thread or session as server-sent events: first all of it, and then what changes."""
        thread, count = request.query.get("thread", ""), request.query.get("count", str(MESSAGES_AT_FIRST))
        if not (re.fullmatch(THREAD_PATTERN, thread) and re.fullmatch("[1-9][0-9]{0,8}", count)):
            raise web.HTTPBadRequest(text="That is not the address of a chat.")
        person = request[CALLER].id
        feed = ChatFeed(person, thread, request.query.get("session"), min(int(count), MAX_MESSAGES))
        response = web.StreamResponse(headers=_STREAM_HEADERS)
        with self._adapter.watch(person) as watcher, contextlib.suppress(ConnectionError):
            await self._stream(request, response, feed, watcher)
        return response

    async def _stream(
        self, request: web.Request, response: web.StreamResponse, feed: ChatFeed, watcher: Watcher
    ) -> None:
        loop, sent_at = asyncio.get_running_loop(), 0.0
        while True:
            watcher.changed.clear()
            typing, watcher.typing = watcher.typing, set()
            try:
                event = await self._services.db.read(feed.read_changes)
            except StorageError:
                if response.prepared:
                    return  # the page connects again, and is then told the cause
                raise
            if not response.prepared:
                event["limits"] = {"files": MAX_FILES, "bytes": MAX_FILE_BYTES}
            if feed.thread in typing:
                event["typing"] = True
            if event or loop.time() - sent_at >= HEARTBEAT_SECONDS:
                await response.prepare(request)
                data = self._services.secrets.mask(json.dumps(event, ensure_ascii=False))
                await response.write(f"data: {data}\n\n".encode(errors="replace"))
                sent_at = loop.time()
            await wait_for_event(watcher.changed, POLL_SECONDS)
