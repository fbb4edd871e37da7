"""Drives a real Synapse. Each test has a new bot and new people, and private chats are encrypted.

The bot reaches Synapse through a relay here, which can cut a connection or answer as a failing reverse proxy would.
After each event that the bot sends, a member of the room reads it back from Synapse.
"""

import asyncio
import json
import re
import secrets

import aiohttp
from aiohttp import web
from yarl import URL

from tests.world.matrix_people import Client, Rendered, compose
from tests.world.platform import SERVER_ERRORS, Fault, Shown, Simulator
from tests.world.synapse import shared_synapse

ENCRYPTION = {"type": "m.room.encryption", "state_key": "", "content": {"algorithm": "m.megolm.v1.aes-sha2"}}
_ROOM_CALL = re.compile(r"_matrix/client/v3/rooms/([^/]+)/(send|redact|typing)/([^/]+)")
_BUTTON = re.compile(r"\n(\d\ufe0f\u20e3|🔟|\d+\.) (.*) · !(.*)")


class Outsiders(set):
    """The pairs of room and user that have left. Changing the set changes the rooms."""

    def __init__(self, matrix):
        self._matrix = matrix

    def add(self, pair):
        super().add(pair)
        self._matrix.synapse.set_up(pair[1], "POST", f"rooms/{pair[0]}/leave", {})

    def clear(self):
        while self:
            self._matrix.add_member(*self.pop())


class Matrix(Simulator):
    name = "matrix"
    lacks = frozenset({"albums", "ephemeral messages", "many messages"})

    def __init__(self, speed=1):
        super().__init__(speed=1)
        self.outsiders = Outsiders(self)
        self.people, self.encrypted_rooms = {}, set()
        self.events = []  # all that the bot has sent, as Synapse has them
        self.throttled = 0  # how often Synapse has answered the bot with a 429
        self._suffix = secrets.token_hex(4)
        self._groups, self._direct_chats, self._readers = [], {}, {}
        self._button_keys, self._own_reactions, self._file_names, self._thread_ends = {}, {}, {}, {}
        self._polls, self._relays = set(), set()
        self._position = self._position_before_last = self._replay_from = None
        self._last_posts, self._last_sync, self._acknowledged = {}, b"", bytearray()

    async def open(self, world):
        self.synapse = shared_synapse()
        self._http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        self._owner = None
        self.add_bot()

    def add_bot(self):
        """Make a new account for the bot. `env` has its token."""
        account = self.synapse.register(f"talaria-{secrets.token_hex(4)}", "talaria")
        self.bot = Client(self.synapse, self._http, account, "talaria")

    async def close(self):
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)
        for client in self.people.values():
            await client.close()
        await self._http.close()

    @property
    def has_unread_events(self):
        """A sync acknowledges the answer to the one before it."""
        rooms = (*self._groups, *self._direct_chats.values())
        return any(ref.encode() not in self._acknowledged for room, ref in self._last_posts.items() if room in rooms)

    def routes(self):
        return [web.route("*", "/matrix/{path:.*}", self._on_request)]

    def config(self):
        return {"base_url": f"{self.url}/matrix", "auto_thread": False}

    def env(self):
        return {"MATRIX_ACCESS_TOKEN": self.bot.token}

    def user_id(self, number):
        return f"@u{number}-{self._suffix}:{self.synapse.name}"

    def add_user(self, number, name, *, bot=False):
        account = self.synapse.register(f"u{number}-{self._suffix}", name)
        client = self.people[account["user_id"]] = Client(self.synapse, self._http, account, name, bot=bot)
        for room in self._groups:
            self.add_member(room, client.id)
        return client.id

    def add_group(self, name, *, encrypted=False):
        self._owner = self._owner or self.add_user(0, "owner")
        room = self.create_room(self._owner, encrypted=encrypted, name=name, preset="public_chat")
        for user in (self.bot.id, *self.people):
            self.add_member(room, user)
        self._groups.append(room)
        return room

    def add_member(self, room, user):
        self.synapse.set_up(user, "POST", f"rooms/{room}/join", {})

    def create_room(self, creator, *, encrypted, **options):
        options["initial_state"] = [ENCRYPTION] if encrypted else []
        room = self.synapse.set_up(creator, "POST", "createRoom", options)["room_id"]
        self._readers[room] = self.people[creator]
        if encrypted:
            self.encrypted_rooms.add(room)
            self.people[creator].enable_encryption()
        return room

    def add_thread(self, chat):
        """A thread needs a first message. An empty one shows in no history."""
        path = f"rooms/{chat}/send/org.example.topic/{secrets.token_hex(8)}"
        return self.synapse.set_up(self._readers[chat].id, "PUT", path, {"topic": "A thread"})["event_id"]

    def direct_chat(self, user, *, encrypted=True):
        """The bot is put in with no invitation, as a test may need the chat before the gateway runs."""
        if user not in self._direct_chats:
            room = self._direct_chats[user] = self.create_room(user, encrypted=encrypted, preset="public_chat")
            direct = {person: [chat] for person, chat in self._direct_chats.items()}
            self.synapse.set_up(self.bot.id, "PUT", f"user/{self.bot.id}/account_data/m.direct", direct)
            self.add_member(room, self.bot.id)
        return self._direct_chats[user]

    async def say(self, chat, thread, user, text, *, reply_to=None, files=(), **fields):
        client, encrypted = self.people[user], chat in self.encrypted_rooms
        contents = [await client.upload(file, encrypted=encrypted) for file in files]
        for content in contents:
            self._file_names[content.get("file", content)["url"].rpartition("/")[2]] = content["filename"]
        contents = contents or [{"msgtype": "m.notice" if client.is_bot else "m.text"}]
        if text or not files:
            contents[-1] |= self._compose(text) | fields
        if any(message.ref == reply_to for message in self.messages):
            contents[-1].setdefault("m.mentions", {"user_ids": []})["user_ids"].append(self.bot.id)
        for content in contents:
            target = reply_to or self._thread_ends.get(thread, thread)
            relation = {"m.in_reply_to": {"event_id": target}} if target else {}
            if thread:
                relation |= {"rel_type": "m.thread", "event_id": thread, "is_falling_back": not reply_to}
            ref = await self.post(chat, user, content | ({"m.relates_to": relation} if relation else {}))
            if thread:
                self._thread_ends[thread] = ref
        return ref

    async def post(self, chat, user, content):
        self._position_before_last = self._position
        if chat in self.encrypted_rooms:
            self._last_posts[chat] = await self.people[user].send_encrypted(chat, content)
        else:
            self._last_posts[chat] = await self.people[user].send(chat, "m.room.message", content)
        return self._last_posts[chat]

    async def edit_as_author(self, chat, thread, ref, text):
        original, _ = await self._read(chat, ref)
        new = {"msgtype": "m.text"} | self._compose(text)
        relation = {"rel_type": "m.replace", "event_id": ref}
        await self.post(chat, original["sender"], new | {"m.new_content": new, "m.relates_to": relation})

    async def press(self, message, user, label):
        """To press again, a person takes their reaction off first."""
        client, key = self.people[user], self._button_keys[message.ref][label]
        if earlier := self._own_reactions.pop((user, message.ref, key), None):
            await client.call("PUT", f"client/v3/rooms/{message.chat}/redact/{earlier}/{secrets.token_hex()}", json={})
        relation = {"rel_type": "m.annotation", "event_id": message.ref, "key": key}
        reaction = await client.send(message.chat, "m.reaction", {"m.relates_to": relation})
        self._own_reactions[user, message.ref, key] = self._last_posts[message.chat] = reaction

    async def redeliver(self):
        self._replay_from = self._position_before_last
        await self.drop_connections()

    async def drop_connections(self):
        for transport in list(self._polls):
            transport.abort()
        self.connected.clear()

    def _compose(self, text):
        return compose(text, {client.name: client.id for client in (*self.people.values(), self.bot)})

    async def _read(self, room, ref):
        return await self._readers[room].read(room, ref)

    # The relay

    async def _on_request(self, request):
        url = URL(self.synapse.url + request.raw_path.removeprefix("/matrix"), encoded=True)
        if url.path.endswith("/sync"):
            return await self._relay_sync(request, url)
        body = await request.read()
        found = _ROOM_CALL.match(request.match_info["path"])
        kind = "upload" if url.path.endswith("/media/v3/upload") else found and _kind_of_call(found, body)
        fault = self.take_fault(kind) if kind else None
        if fault not in (None, Fault.LOST_RESPONSE):
            return self._failure(fault)
        # Synapse finishes a call even if the bot is killed meanwhile.
        self._relays.add(relay := asyncio.create_task(self._relay_call(request, url, body, found)))
        relay.add_done_callback(self._relays.discard)
        response = await asyncio.shield(relay)
        if fault:  # if nothing at all arrived, aiohttp would send the PUT again by itself
            request.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n")
            request.transport.close()
        return response

    async def _relay_sync(self, request, url):
        if self._replay_from:
            url, self._replay_from = url.update_query(since=self._replay_from), None
        self._position = url.query.get("since")
        if url.query["timeout"] != "0":
            self.connected.set()
        self._acknowledged += self._last_sync
        self._polls.add(transport := request.transport)
        try:
            response = await self._forward(request, url, None)
        finally:
            self._polls.discard(transport)
        self._last_sync = response.body
        return response

    async def _relay_call(self, request, url, body, room_call):
        response = await self._forward(request, url, body)
        self.throttled += response.status == 429
        if response.status == 200 and "/media/download/" in url.path:
            self.downloads.append(self._file_names.get(url.name))
        elif response.status == 200 and room_call:
            try:
                await self._observe(*room_call.groups(), body, response.body)
            except Exception as error:
                self.violations.append(f"an event could not be read: {error!r}")
        return response

    async def _forward(self, request, url, body):
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type") if name in request.headers}
        async with self._http.request(request.method, url, data=body or None, headers=headers) as answer:
            return web.Response(status=answer.status, body=await answer.read(), content_type=answer.content_type)

    def _failure(self, fault):
        if fault in SERVER_ERRORS:
            return web.Response(status=SERVER_ERRORS[fault][0], text=SERVER_ERRORS[fault][1])
        status, error = {
            Fault.THROTTLED: (
                429,
                {"errcode": "M_LIMIT_EXCEEDED", "retry_after_ms": int(self.throttle_seconds * 1000)},
            ),
            Fault.FORBIDDEN: (403, {"errcode": "M_FORBIDDEN"}),
            Fault.REFUSED: (400, {"errcode": "M_BAD_JSON"}),
        }[fault]
        return web.json_response(error, status=status)

    # What people see

    async def _observe(self, room, call, target, request_body, response_body):
        if call == "typing":
            self.typing += [(room, "")] if json.loads(request_body)["typing"] else []
            return
        event, content = await self._read(room, json.loads(response_body)["event_id"])
        if any(known["event_id"] == event["event_id"] for known in self.events):
            return
        self.events.append(event)
        relation = event["content"].get("m.relates_to", {})
        if room in self.encrypted_rooms and event["type"] == "m.room.message":
            self.violations.append(f"plain text in an encrypted room: {content}")
        if call == "redact":
            self._on_redaction(target)
        elif event["type"] == "m.reaction":
            self.reactions[relation["event_id"]].append(relation["key"])
        elif relation.get("rel_type") == "m.replace":
            for message in (each for each in self.messages if each.ref == relation["event_id"]):
                self._show(message, content["m.new_content"], content)
        else:
            await self._on_message(room, event["event_id"], relation, content)

    async def _on_message(self, room, ref, relation, content):
        reply_to = "" if relation.get("is_falling_back") else relation.get("m.in_reply_to", {}).get("event_id", "")
        message = Shown(ref, room, relation.get("event_id", ""), reply_to=reply_to)
        if "filename" in content:
            message.files[content["filename"]] = await self._readers[room].download(content)
        else:
            self._show(message, content, content)
        self.messages.append(message)
        self._thread_ends[message.thread or ref] = ref

    def _on_redaction(self, target):
        self.messages[:] = [message for message in self.messages if message.ref != target]
        for event in self.events:
            if (event["event_id"], event["type"]) == (target, "m.reaction"):
                relation = event["content"]["m.relates_to"]
                self.reactions[relation["event_id"]].remove(relation["key"])

    def _show(self, message, content, outer_content):
        if "m.mentions" not in outer_content:
            self.violations.append("without m.mentions, any name in the text would notify someone")
        rendered = Rendered(content)
        buttons = _BUTTON.findall(rendered.text)
        message.text = _BUTTON.sub("", rendered.text).rstrip("\n") if buttons else rendered.text
        message.code = rendered.code.removesuffix("".join(f"!{command}" for *_, command in buttons))
        message.buttons = {label: f"/{command}" for _, label, command in buttons}
        self._button_keys.setdefault(message.ref, {}).update({label: key for key, label, _ in buttons})
        message.pings += outer_content.get("m.mentions", {}).get("user_ids", [])
        if message.frames[-1:] != [message.text]:
            message.frames.append(message.text)


def _kind_of_call(room_call, body):
    _, call, target = room_call.groups()
    if call != "send":
        return {"redact": "delete"}.get(call, call)
    if target == "m.reaction":
        return "react"
    return "edit" if json.loads(body).get("m.relates_to", {}).get("rel_type") == "m.replace" else "send"
