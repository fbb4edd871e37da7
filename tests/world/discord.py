"""The Discord simulator, with one server: what users do there, and what they see."""

import re
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from aiohttp import web

from tests.world.discord_api import APPLICATION, BOT, CREATE_THREADS, HISTORY, STAMP, VIEW, Api, Interaction
from tests.world.discord_gateway import Gateway
from tests.world.platform import Simulator

GUILD = "800000000000000001"
BOT_ROLE = "800000000000000002"
TEXT, DIRECT, THREAD, PRIVATE_THREAD, FORUM = 0, 1, 11, 12, 15

INVITED_WITH = VIEW | HISTORY | CREATE_THREADS | 1 << 6 | 1 << 11 | 1 << 15 | 1 << 38


@dataclass
class Channel:
    id: str
    type: int
    name: str = ""
    parent: str = ""
    user: str = ""  # the other side of a direct chat
    denied: int = 0  # permissions that the bot lacks here
    hidden_from: tuple[str, ...] = ()  # users who may not view it
    archived: str = ""  # when
    members: tuple[str, ...] = ()  # of a private thread
    messages: dict[str, dict] = field(default_factory=dict)

    @property
    def place(self):
        """Chat and thread."""
        return (self.parent, self.id) if self.parent else (self.id, "")


class Discord(Simulator):
    name = "discord"
    token = "discord-test-token"

    def __init__(self, speed=1):
        super().__init__(speed)
        self.users = {BOT: _user(BOT, "talaria", bot=True)}
        self.roles = {GUILD: "@everyone", BOT_ROLE: "talaria"}
        self.servers = [{"id": GUILD, "name": "team", "permissions": str(INVITED_WITH)}]
        self.roles_of = {BOT: [BOT_ROLE]}
        self.channels: dict[str, Channel] = {}
        self.gateway, self.api = Gateway(self), Api(self)
        self._last_id = 0
        self._last_event = None

    def routes(self):
        return [web.get("/discord/gateway", self.gateway.serve), *self.api.routes()]

    def config(self):
        return {"base_url": f"{self.url}/discord/api/v10", "auto_thread": False}

    def env(self):
        return {"DISCORD_BOT_TOKEN": self.token}

    def user_id(self, number):
        return str(700000000000000000 + number)

    def add_user(self, number, name, *, bot=False):
        user = self.user_id(number)
        self.users[user] = _user(user, name, bot=bot)
        return user

    def add_role(self, name, *users):
        role = self.new_id()
        self.roles[role] = name
        for user in users:
            self.roles_of.setdefault(user, []).append(role)
        self.gateway.dispatch("GUILD_ROLE_CREATE", {"guild_id": GUILD, "role": self._role(role)})
        return role

    def add_group(self, name, *, kind=TEXT, denied=0):
        return self.add_channel(Channel(self.new_id(), kind, name, denied=denied))

    def add_thread(self, chat, *, thread=None, name="thread"):
        return self.add_channel(Channel(thread or self.new_id(), THREAD, name, chat, denied=self.channels[chat].denied))

    def add_private_thread(self, chat, *members):
        return self.add_channel(Channel(self.new_id(), PRIVATE_THREAD, "private", chat, members=members))

    def hide(self, chat, user):
        """Deny a user the permission to view a channel."""
        self.channels[chat].hidden_from += (user,)
        self.gateway.dispatch("CHANNEL_UPDATE", self.channel_json(self.channels[chat]))

    def add_channel(self, channel):
        self.channels[channel.id] = channel
        self.gateway.dispatch("THREAD_CREATE" if channel.parent else "CHANNEL_CREATE", self.channel_json(channel))
        return channel.id

    def archive(self, thread):
        self.channels[thread].archived = datetime.now(UTC).isoformat()
        self.gateway.dispatch("THREAD_UPDATE", self.channel_json(self.channels[thread]))

    def direct_chat(self, user):
        chat = str(int(user) - 100000000000000000)
        return self.channels.setdefault(chat, Channel(chat, DIRECT, user=user)).id

    async def say(self, chat, thread, user, text, *, reply_to=None, files=(), **fields):
        """Post a message.

        A command that is not registered, or is sent while the bot is offline, is typed after a mention.
        """
        channel = self.channels[thread or chat]
        assert channel.type != PRIVATE_THREAD or user in channel.members, (
            "only its members can write in a private thread"
        )
        name, _, arguments = text.partition(" ")
        if name.startswith("/"):
            command = self.api.commands.get(name[1:])
            if command and (command["options"] or not arguments) and self.gateway.is_up and not (files or reply_to):
                options = [{"type": 3, "name": command["options"][0]["name"], "value": arguments}] if arguments else []
                return self._interact(2, channel, user, {"id": command["id"], "name": name[1:], "options": options})
            text = text if channel.user else f"@talaria {text}"
        content = re.sub(r"(?i)@talaria\b", f"<@{BOT}>", text)
        content = re.sub(r"^@(\w+)", self._mention, content)
        attachments = [self.api.attach(file) for file in files]
        message = self.new_message(channel, user, content, reply_to, attachments=attachments, **fields)
        self._last_event = self.announce("MESSAGE_CREATE", message)
        return message["id"]

    def _mention(self, typed):
        return next((f"<@{user['id']}>" for user in self.users.values() if user["username"] == typed[1]), typed[0])

    async def edit_as_author(self, chat, thread, ref, text):
        messages, content = self.channels[thread or chat].messages, re.sub(r"(?i)@talaria\b", f"<@{BOT}>", text)
        messages[ref] = messages[ref] | {"content": content, "edited_timestamp": datetime.now(UTC).isoformat()}
        self.announce("MESSAGE_UPDATE", messages[ref])

    async def press(self, message, user, label):
        channel = self.channels[message.thread or message.chat]
        data = {"custom_id": message.buttons[label], "component_type": 2}
        self._interact(3, channel, user, data, message=channel.messages[message.ref])

    async def redeliver(self):
        if self._last_event[0] == "INTERACTION_CREATE":
            self.api.interactions[self._last_event[1]["token"]].is_repeated = True
        self.gateway.dispatch(*self._last_event)

    async def drop_connections(self, *, resumable=True):
        self.gateway.cut(resumable=resumable)

    def new_id(self):
        self._last_id = max(self._last_id + 1, (int(time.time() * 1000) - 1420070400000 << 22) + 1)
        return str(self._last_id)

    def new_message(self, channel, user, content, reply_to=None, **fields):
        mentioned = [self.users[each] for each in re.findall(r"<@!?(\d+)>", content) if each in self.users]
        message = {
            "id": self.new_id(),
            "channel_id": channel.id,
            "type": 0,
            "author": self.users[user],
            "content": content,
            "timestamp": STAMP,
            "edited_timestamp": None,
            "mentions": mentioned,
            **dict.fromkeys(("tts", "pinned", "mention_everyone"), False),
            **{name: [] for name in ("mention_roles", "attachments", "embeds")},
        }
        if reply_to:
            target = channel.messages.get(reply_to)
            reference = {"type": 0, "message_id": reply_to, "channel_id": channel.id}
            message |= {"type": 19, "message_reference": reference, "referenced_message": target}
            mentioned += [target["author"]] if target else []
        channel.archived = ""
        message |= fields
        channel.messages[message["id"]] = message
        return message

    def announce(self, event, message):
        """Dispatch a message event. Only the socket's copy of a message names its server and its author's roles."""
        channel = self.channels[message["channel_id"]]
        if not channel.user:
            member = {} if "webhook_id" in message else {"member": self.member_json(message["author"]["id"])}
            message = message | {"guild_id": GUILD} | member
        if not channel.denied & VIEW:
            self.gateway.dispatch(event, message)
        return event, message

    def initial_events(self, session):
        ready = {"v": 10, "user": self.users[BOT], "session_id": session, "resume_gateway_url": self.gateway_url}
        guilds = [{"id": GUILD, "unavailable": True}]
        yield "READY", ready | {"guilds": guilds, "application": {"id": APPLICATION, "flags": 0}}
        channels = [channel for channel in self.channels.values() if not channel.user and not channel.archived]
        contents = {
            "roles": [self._role(role) for role in self.roles],
            "members": [self.member_json(BOT)],
            "channels": [self.channel_json(channel) for channel in channels if not channel.parent],
            "threads": [self.channel_json(channel) for channel in channels if channel.parent],
        }
        yield "GUILD_CREATE", {"id": GUILD, "name": "team", "unavailable": False, "owner_id": "1", **contents}

    @property
    def gateway_url(self):
        return f"{self.url.replace('http', 'ws', 1)}/discord/gateway"

    def member_json(self, user):
        return {"user": self.users[user], "roles": self.roles_of.get(user, []), "flags": 0, "joined_at": STAMP}

    def channel_json(self, channel):
        data = {"id": channel.id, "type": channel.type, "last_message_id": next(reversed(channel.messages), None)}
        if channel.user:
            return data | {"recipients": [self.users[channel.user]]}
        data |= {"guild_id": GUILD, "name": channel.name}
        if not channel.parent:
            overwrite = {"id": BOT, "type": 1, "allow": "0", "deny": str(channel.denied)}
            hidden = [{"id": user, "type": 1, "allow": "0", "deny": str(VIEW)} for user in channel.hidden_from]
            return data | {"position": 0, "permission_overwrites": [overwrite, *hidden]}
        state = {
            "archived": bool(channel.archived),
            "auto_archive_duration": 1440,
            "archive_timestamp": channel.archived or STAMP,
        }
        counts = {"message_count": len(channel.messages), "member_count": 1}
        return data | {"parent_id": channel.parent, "owner_id": BOT, "thread_metadata": state} | counts

    def _role(self, role):
        tags = {"tags": {"bot_id": BOT}, "managed": True} if role == BOT_ROLE else {}
        permissions = str({BOT_ROLE: INVITED_WITH, GUILD: VIEW | HISTORY}.get(role, 0))
        return {"id": role, "name": self.roles[role], "permissions": permissions, "position": int(role != GUILD)} | tags

    def _interact(self, kind, channel, user, data, **more):
        interaction = Interaction(self.new_id(), channel, user)
        self.api.interactions[token := f"token-{interaction.id}"] = interaction
        member = {"guild_id": GUILD, "member": self.member_json(user) | {"permissions": "0"}, "context": 0}
        event = {
            "id": interaction.id,
            "application_id": APPLICATION,
            "type": kind,
            "token": token,
            "version": 1,
            "attachment_size_limit": 10 * 2**20,
            "channel": self.channel_json(channel),
            "data": data,
            **({"user": self.users[user], "context": 1} if channel.user else member),
            **more,
        }
        self._last_event = ("INTERACTION_CREATE", event)
        self.gateway.dispatch(*self._last_event)
        return interaction.id


def _user(user, name, *, bot):
    return {"id": user, "username": name, "discriminator": "0", "avatar": None, "bot": bot}
