"""Discord's gateway socket: identify, heartbeats, numbered events and resuming."""

import asyncio
import json
from dataclasses import dataclass, field

from aiohttp import WSMsgType, web

NEEDED_INTENTS = 1 << 0 | 1 << 9 | 1 << 12 | 1 << 15  # servers, their messages, direct messages, content


@dataclass
class Session:
    id: str
    frames: list[str] = field(default_factory=list)  # frame N has sequence number N + 1
    outgoing: asyncio.Queue | None = None  # while a socket carries it


class Gateway:
    def __init__(self, discord):
        self.identifies = 0
        self.resumes = 0
        self.identifies_left = 1000
        self.content_intent = True  # the switch in the Developer Portal
        self._discord = discord
        self._session = None
        self._transports = set()

    @property
    def is_up(self):
        return bool(self._session and self._session.outgoing)

    def dispatch(self, event, data):
        if session := self._session:
            session.frames.append(json.dumps({"op": 0, "t": event, "s": len(session.frames) + 1, "d": data}))
            if session.outgoing:
                session.outgoing.put_nowait(session.frames[-1])

    def ask_to_reconnect(self):
        self._session.outgoing.put_nowait(json.dumps({"op": 7, "d": None}))
        self._detach()

    def cut(self, *, resumable=True):
        self._detach()
        if not resumable:
            self._session = None
        for transport in self._transports:
            transport.abort()

    async def serve(self, request):
        socket, outgoing, transport = web.WebSocketResponse(), asyncio.Queue(), request.transport
        await socket.prepare(request)
        self._transports.add(transport)
        outgoing.put_nowait(json.dumps({"op": 10, "d": {"heartbeat_interval": 41250}}))
        writer = asyncio.create_task(self._write(socket, outgoing))
        try:
            async for frame in socket:
                if frame.type is WSMsgType.TEXT and (code := self._handle_frame(json.loads(frame.data), outgoing)):
                    await socket.close(code=code)
        finally:
            writer.cancel()
            self._transports.discard(transport)
            if self._session and self._session.outgoing is outgoing:
                self._detach()
        return socket

    async def _write(self, socket, outgoing):
        try:
            while True:
                await socket.send_str(await outgoing.get())
        except ConnectionError:
            pass

    def _detach(self):
        self._discord.connected.clear()
        if self._session:
            self._session.outgoing = None

    def _handle_frame(self, frame, outgoing):
        """Returns the code to close with, if any."""
        if frame["op"] == 1:
            return outgoing.put_nowait(json.dumps({"op": 11}))
        if frame["op"] not in (2, 6):
            self._discord.violations.append(f"unexpected opcode {frame['op']}")
            return 4001
        if frame["d"]["token"] != self._discord.token:
            return 4004
        return (self._identify if frame["op"] == 2 else self._resume)(frame["d"], outgoing)

    def _identify(self, data, outgoing):
        self.identifies += 1
        self.identifies_left -= 1
        if self.identifies_left < 0:
            self._discord.violations.append("too many identifies: Discord would reset the token")
        if data["intents"] != NEEDED_INTENTS:
            self._discord.violations.append(f"intents {data['intents']:b}")
        if not self.content_intent:
            return 4014
        self._session = Session(f"session{self.identifies}", outgoing=outgoing)
        for event, payload in self._discord.initial_events(self._session.id):
            self.dispatch(event, payload)
        return self._discord.connected.set()

    def _resume(self, data, outgoing):
        if self._session is None or self._session.id != data["session_id"]:
            return outgoing.put_nowait(json.dumps({"op": 9, "d": False}))
        self.resumes += 1
        self._session.outgoing = outgoing
        for frame in self._session.frames[data["seq"] :]:
            outgoing.put_nowait(frame)
        self.dispatch("RESUMED", {})
        return self._discord.connected.set()
