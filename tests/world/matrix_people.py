"""What people's Matrix clients do. matrix-nio does their encryption, so the bot's is tested against another's."""

import asyncio
import html
import re
import uuid
from html.parser import HTMLParser
from urllib.parse import quote

import nio
from nio.crypto.attachments import decrypt_attachment, encrypt_attachment
from nio.store import SqliteMemoryStore

from tests.world.synapse import PASSWORD

_BLOCK_TAGS = {"pre", "blockquote", *(f"h{level}" for level in range(1, 7))}
_INLINE_TAGS = {"strong", "em", "del", "code", "a", "br"}


class Client:
    """One device of one person."""

    def __init__(self, synapse, http, account, name, *, bot=False):
        self._synapse, self._http = synapse, http
        self.id, self.device, self.token = account["user_id"], account["device_id"], account["access_token"]
        self.name, self.is_bot = name, bot
        self.nio = None
        self._lock = asyncio.Lock()

    def enable_encryption(self):
        if self.nio is None:
            config = nio.AsyncClientConfig(store=SqliteMemoryStore, encryption_enabled=True)
            self.nio = nio.AsyncClient(self._synapse.url, config=config)
            self.nio.restore_login(self.id, self.device, self.token)
            answer = self._synapse.call(self.token, "POST", "keys/upload", self.nio.olm.share_keys())
            self.nio.olm.handle_response(nio.KeysUploadResponse.from_dict(answer))

    def sign_in_again(self):
        """Return another device of the same person."""
        login = {"type": "m.login.password", "identifier": {"type": "m.id.user", "user": self.id}, "password": PASSWORD}
        other = Client(self._synapse, self._http, self._synapse.call("", "POST", "login", login), self.name)
        other.enable_encryption()
        return other

    async def withhold_key(self, room):
        """Make a new key for the next messages, and return a function that sends it to the room's devices."""
        await self.sync()
        if missing := self.nio.get_missing_sessions(room):
            await self.nio.keys_claim(missing)
        self.nio.olm.create_outbound_group_session(room)
        _, messages = self.nio.olm.share_group_session(room, self.nio.rooms[room].users, ignore_unverified_devices=True)
        self.nio.olm.outbound_group_sessions[room].shared = True
        return lambda: self.call("PUT", f"client/v3/sendToDevice/m.room.encrypted/{uuid.uuid4().hex}", json=messages)

    async def close(self):
        if self.nio:
            await self.nio.close()

    async def call(self, method, path, **options):
        """Call the homeserver, and wait out its rate limit as a client does."""
        url, headers = f"{self._synapse.url}/_matrix/{quote(path)}", {"Authorization": f"Bearer {self.token}"}
        while True:
            async with self._http.request(method, url, headers=headers, **options) as response:
                if response.status != 429:
                    assert response.status == 200, await response.text()
                    return await (response.read() if "/download/" in path else response.json())
                await asyncio.sleep((await response.json())["retry_after_ms"] / 1000)

    async def send(self, room, kind, content):
        path = f"client/v3/rooms/{room}/send/{kind}/{uuid.uuid4().hex}"
        return (await self.call("PUT", path, json=content))["event_id"]

    async def send_encrypted(self, room, content):
        async with self._lock:
            await self.sync()
            sent = await self.nio.room_send(room, "m.room.message", content, ignore_unverified_devices=True)
        assert isinstance(sent, nio.RoomSendResponse), sent
        return sent.event_id

    async def sync(self):
        self.enable_encryption()
        assert isinstance(answer := await self.nio.sync(timeout=0), nio.SyncResponse), answer
        if self.nio.should_query_keys:
            await self.nio.keys_query()

    async def read(self, room, ref):
        """Return an event as the homeserver has it, and its content. Raises `nio.EncryptionError`."""
        event = await self.call("GET", f"client/v3/rooms/{room}/event/{ref}")
        if event["type"] != "m.room.encrypted":
            return event, event["content"]
        async with self._lock:
            await self.sync()
            return event, self.nio.decrypt_event(nio.MegolmEvent.from_dict(event)).source["content"]

    async def upload(self, file, *, encrypted):
        """Return the content of a message that shares the file."""
        data, secrets = encrypt_attachment(file.content) if encrypted else (file.content, None)
        url = (await self.call("POST", "media/v3/upload", data=data))["content_uri"]
        kind = {"image": "m.image", "audio": "m.audio"}.get(file.media_type.partition("/")[0], "m.file")
        info = {"mimetype": file.media_type, "size": file.claimed_size or len(file.content)}
        content = {"msgtype": kind, "body": file.name, "filename": file.name, "info": info}
        content |= {"org.matrix.msc3245.voice": {}} if file.voice else {}
        return content | ({"file": secrets | {"url": url}} if encrypted else {"url": url})

    async def download(self, content):
        file = content.get("file", content)
        data = await self.call("GET", f"client/v1/media/download/{file['url'].removeprefix('mxc://')}")
        if "file" not in content:
            return data
        return decrypt_attachment(data, file["key"]["k"], file["hashes"]["sha256"], file["iv"])


def compose(text, users_by_name):
    """Return a text as Element sends it. `@name` becomes a pill, and a command is typed with `!`."""
    text = re.sub(r"^/(?=[A-Za-z][\w-]*(\s|$))", "!", text)
    names = re.compile(rf"(?<!\w)@({'|'.join(map(re.escape, users_by_name))})\b")
    mentioned = [users_by_name[name] for name in names.findall(text)]
    content = {"body": names.sub(r"\1", text), "m.mentions": {"user_ids": mentioned}}
    if mentioned:
        markup = html.escape(text).replace("\n", "<br>")
        pills = names.sub(lambda name: f'<a href="https://matrix.to/#/{users_by_name[name[1]]}">{name[1]}</a>', markup)
        content |= {"format": "org.matrix.custom.html", "formatted_body": pills}
    return content


class Rendered(HTMLParser):
    """A message's text as a client shows it, and the parts that are code."""

    def __init__(self, content):
        super().__init__()
        self.text, self.code, self._open, self._needs_break = "", "", [], False
        if "formatted_body" in content:
            self.feed(content["formatted_body"])
            self.close()
            assert not self._open, content
        else:
            self.text = content["body"]

    def handle_starttag(self, tag, attrs):
        assert tag in _BLOCK_TAGS | _INLINE_TAGS, tag
        self._needs_break |= tag in _BLOCK_TAGS
        if tag == "br":
            self.text += "\n"
        else:
            self._open.append(tag)

    def handle_endtag(self, tag):
        assert self._open.pop() == tag
        self._needs_break |= tag in _BLOCK_TAGS

    def handle_data(self, data):
        if "pre" not in self._open:
            data = re.sub(r"[ \n]+", " ", data).replace("\xa0", " ")
        self.text += ("\n\n" if self._needs_break and self.text else "") + data
        self.code += data if "code" in self._open else ""
        self._needs_break = False
