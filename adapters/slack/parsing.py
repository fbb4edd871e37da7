"""Parses Slack's payloads into the core's events."""

from __future__ import annotations

import asyncio
import logging
import re
from dataclasses import dataclass, replace

from adapters.common.commands import TEXT_COMMAND
from adapters.slack import blocks, content
from adapters.slack.api import BotIdentity, Json, SlackApi
from core.base.bounded import BoundedDict
from core.platforms.adapter import PlatformError
from core.platforms.incoming import Attachment, ButtonPress, IncomingMessage, Quote
from core.platforms.types import Address, Author

log = logging.getLogger(__name__)

PREFIX_COMMANDS = ("/talaria", "/hermes")  # `/hermes` keeps an app that was made for Hermes working
LOOKUP_TIMEOUT_SECONDS = 0.7  # Slack allows 3 seconds for an acknowledgement
_MAX_CACHE_ENTRIES = 10_000
# The other subtypes are edits, link previews and notices.
_USER_MESSAGE_SUBTYPES = {None, "file_share", "thread_broadcast", "bot_message", "me_message"}
_MARKUP = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")
_USER = re.compile(r"<@(\w+)")


@dataclass(frozen=True)
class ReplyContext:
    """What is needed to answer an event: its user, their team, and any response URL.

    It is stored in `Address.token`.
    """

    user: str = ""
    team: str = ""
    response_url: str = ""

    @property
    def token(self) -> str:
        return f"{self.user} {self.team} {self.response_url}"

    @staticmethod
    def from_address(to: Address) -> ReplyContext:
        return ReplyContext(*to.token.split(" ", 2))


def make_address(chat: str, thread: str, context: ReplyContext, reply_to: str = "") -> Address:
    return Address("slack", chat, thread, direct=chat.startswith("D"), reply_to=reply_to, token=context.token)


class EventParser:
    """Parses messages, commands and presses, and caches user names. None means that the event is to be ignored."""

    def __init__(self, api: SlackApi, me: BotIdentity) -> None:
        self._api, self._settings, self._me = api, api.settings, me
        self._mention = re.compile(rf"^\s*<@{me.user}(?:\|[^<>]*)?>[:,，：]?| ?<@{me.user}(?:\|[^<>]*)?>")
        self.workspace_url = me.url
        self._names = BoundedDict[str, str](_MAX_CACHE_ENTRIES)
        self.joined_chats: set[str] = set()  # chats that the bot is known to be in
        # By thread and author: the message with which the thread's root was quoted.
        self._roots_quoted = BoundedDict[str, str](_MAX_CACHE_ENTRIES)

    def is_own_message(self, message: Json) -> bool:
        return self._me.user == message.get("user") or self._me.bot == message.get("bot_id")

    def is_user_message(self, message: Json) -> bool:
        """Return whether this is an ordinary message from someone other than the bot."""
        return (
            message.get("subtype") in _USER_MESSAGE_SUBTYPES
            and bool(_author_id(message))
            and not self.is_own_message(message)
        )

    async def parse_message(self, chat: str, message: Json) -> IncomingMessage | None:
        context = ReplyContext(_author_id(message), _team_id(message) or self._me.teams[0])
        if not self._is_allowed(context):
            return None
        ts, thread = message["ts"], message.get("thread_ts", "")
        thread = "" if thread == ts else thread  # history gives a thread's root its own ts
        raw, mentions = self._mention.subn("", content.own_text(message))
        if not TEXT_COMMAND.match(raw.strip()):  # a link's preview is no part of a command
            raw += "\n" + content.attachments_text(message, without=_shared_message(message))
        to = make_address(chat, thread, context, reply_to=ts)
        self.joined_chats.add(chat)
        name, text, quote, files = await asyncio.gather(
            self._author_name(message),
            self._decode_text(raw.strip()),
            self._find_quote(to, message, bool(mentions)),
            self._parse_attachments(message),
        )
        is_command = bool(TEXT_COMMAND.match(text))
        opens_thread = self._settings.reply_in_thread and not (thread or to.direct or is_command)
        return IncomingMessage(
            id=f"{chat}:{ts}",  # a mention comes as two events, with different event ids
            to=replace(to, thread=ts) if opens_thread else to,
            sender=Author(context.user, name, bot=bool(message.get("bot_id")) or context.user == "USLACKBOT"),
            text="/" + text[1:] if is_command else text,
            mentioned=bool(mentions),
            quote=quote,
            attachments=files,
            opens_thread=opens_thread,
            to_someone_else=raw.lstrip().startswith(("<@", "<!subteam^")),
            sent_at=float(ts),
        )

    async def parse_edit(self, chat: str, message: Json) -> IncomingMessage | None:
        event = await self.parse_message(chat, message)
        return replace(event, edited_at=float(message["edited"]["ts"])) if event else None

    async def parse_command(self, body: Json) -> IncomingMessage:
        context = ReplyContext(body["user_id"], body["team_id"], body["response_url"])
        name, text = await asyncio.gather(
            self._user_name(context.user, body["user_name"]), self._decode_text(body["text"].strip())
        )
        line = f"{body['command']} {text}"
        if body["command"] in PREFIX_COMMANDS:  # `/talaria new` means `/new`
            line = "/" + (text.lstrip("/!") or "help")
        to = make_address(body["channel_id"], "", context)
        to = replace(to, direct=await self._is_private_chat_with_bot(to))
        return IncomingMessage(body["trigger_id"], to, Author(context.user, name), line.strip(), mentioned=True)

    async def parse_press(self, body: Json) -> ButtonPress | None:
        user, container, action = body["user"], body["container"], body["actions"][0]
        context = ReplyContext(user["id"], user.get("team_id") or self._me.teams[0], body.get("response_url", ""))
        if not self._is_allowed(context) or "value" not in action:
            return None
        ts, thread = container["message_ts"], body.get("message", {}).get("thread_ts", "")
        to = make_address(container["channel_id"], "" if thread == ts else thread, context)
        to = replace(to, direct=await self._is_private_chat_with_bot(to))
        author = Author(context.user, await self._user_name(context.user, user.get("username", "")))
        return ButtonPress(f"{context.user}:{action['action_ts']}", to, author, action["value"], ts)

    async def parse_stop(self, event: Json) -> ButtonPress:
        """Parse a press of the stop button that Slack shows beside a working agent."""
        user, streams = event["user"], event.get("streaming_message_ts") or [""]
        to = make_address(event["channel"], event.get("thread_ts", ""), ReplyContext(user))
        return ButtonPress(
            f"{user}:{event['event_ts']}", to, Author(user, await self._user_name(user)), "/stop", streams[0]
        )

    async def parse_quote(self, message: Json) -> Quote:
        ours = self.is_own_message(message)
        rendered = [block for block in message.get("blocks", ()) if ours and block["type"] == "rich_text"]
        parts = (content.own_text(message), content.attachments_text(message))
        raw = "\n".join(filter(None, (*parts, content.reactions_text(message, self._me.user))))
        raw = "\n".join(map(blocks.extract_text, rendered)) or raw  # the bot's own `text` field is truncated
        name, text = await asyncio.gather(self._author_name(message), self._decode_text(raw))
        ref = str(message["ts"])  # in an app's attachment it is a number
        return Quote(ref, name, text, ours, await self._parse_attachments(message))

    def _is_allowed(self, context: ReplyContext) -> bool:
        """Return whether to pass on this user's events.

        Opening the bot to everyone covers only its own workspace, so an external user must be named or
        `allow_external_users` set.
        """
        settings = self._settings
        allowed = {*settings.allow_from, *settings.group_allow_from, *settings.allow_admin_from}
        return context.team in self._me.teams or settings.allow_external_users or context.user in allowed

    async def _is_private_chat_with_bot(self, to: Address) -> bool:
        """Return whether the bot is in this direct chat.

        A slash command can also come from a chat between two people, where nothing private may be shown.
        """
        if (
            to.direct
            and to.chat not in self.joined_chats
            and await self._look_up("conversations.info", channel=to.chat)
        ):
            self.joined_chats.add(to.chat)  # the lookup succeeds only for chats that the bot is in
        return to.direct and to.chat in self.joined_chats

    async def _find_quote(self, to: Address, message: Json, mentioned: bool) -> Quote | None:
        """Return the message that was forwarded with this one, or else its thread's root, once for each author."""
        if shared := _shared_message(message):
            source = {"user": shared.get("author_id"), "username": shared.get("author_name")}
            original: Json = next((each.get("message", {}) for each in shared.get("message_blocks", ())), {})
            return await self.parse_quote(original | shared | source)
        in_bot_thread = message.get("parent_user_id") == self._me.user and not self._settings.thread_require_mention
        if not to.thread or not (mentioned or to.direct or in_bot_thread):
            return None
        cache_key = f"{to.chat}:{to.thread}:{_author_id(message)}"
        if self._roots_quoted.get(cache_key, to.reply_to) != to.reply_to:
            return None
        found = await self._look_up("conversations.replies", channel=to.chat, ts=to.thread, limit=1)
        if not found or not found["messages"]:
            return None
        root = found["messages"][0]
        self._roots_quoted[cache_key] = to.reply_to
        was_their_question = _author_id(root) == _author_id(message) and self._mention.search(root.get("text", ""))
        if was_their_question and self._settings.reply_in_thread and not to.direct:
            return None  # the root is already in this author's session
        return await self.parse_quote(root)

    async def _parse_attachments(self, message: Json) -> tuple[Attachment, ...]:
        async def parse_file(file: Json) -> Attachment:
            if file.get("file_access") == "check_file_info":  # in a shared channel, only the id is sent
                file = (await self._look_up("files.info", file=file["id"]) or {}).get("file", file)
            voice, media_type = file.get("subtype") == "slack_audio", file.get("mimetype", "")
            media_type = media_type.replace("video/", "audio/") if voice else media_type
            return Attachment(file["id"], file.get("name") or file["id"], media_type, file.get("size"), voice)

        files = [file for file in message.get("files", ()) if file.get("mode") != "tombstone"]
        return tuple(await asyncio.gather(*map(parse_file, files)))

    async def _decode_text(self, text: str) -> str:
        """Return the text as it was typed, without Slack's markup for names and links or its three HTML escapes."""
        users = list(dict.fromkeys(_USER.findall(text)))
        names = dict(zip(users, await asyncio.gather(*map(self._user_name, users)), strict=True))
        text = _MARKUP.sub(lambda found: _decode_markup(found[1], found[2] or "", names), text)
        return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")

    async def _author_name(self, message: Json) -> str:
        name = _display_name(message.get("user_profile", {})) or message.get("bot_profile", {}).get("name")
        return name or message.get("username") or await self._user_name(_author_id(message))

    async def _user_name(self, user: str, default: str = "") -> str:
        if user not in self._names and (found := await self._look_up("users.info", user=user)):
            self._names[user] = _display_name(found["user"].get("profile", {})) or found["user"]["name"]
        return self._names.get(user) or default or user

    async def _look_up(self, method: str, **arguments: object) -> Json | None:
        """Fetch an optional detail.

        Returns None if the call would have to wait for the rate limit, is slow, or fails.
        """
        if not self._api.limiters[method].has_capacity:
            return None
        try:
            async with asyncio.timeout(LOOKUP_TIMEOUT_SECONDS):
                return await self._api.call(method, **arguments)
        except (PlatformError, TimeoutError) as error:
            log.debug("Skipped the optional lookup %s: %r", method, error)
            return None


def _shared_message(message: Json) -> Json | None:
    """Return the first of a message's attachments that is another message."""
    shared = (each for each in message.get("attachments", ()) if each.get("is_share") or each.get("is_msg_unfurl"))
    return next((each for each in shared if "ts" in each), None)


def _author_id(message: Json) -> str:
    return message.get("user") or message.get("bot_id") or ""


def _team_id(message: Json) -> str:
    """Return the author's team. A message with files may name it only in those files."""
    own = (file.get("user_team") for file in message.get("files", ()) if file.get("user") == message.get("user"))
    return message.get("user_team") or message.get("team") or next(filter(None, own), "")


def _display_name(profile: Json) -> str:
    return profile.get("display_name") or profile.get("real_name") or ""


def _decode_markup(target: str, label: str, names: dict[str, str]) -> str:
    kind, name = target[0], target[1:]
    if kind == "@":
        return "@" + names.get(name, label or name)
    if kind == "#":
        return "#" + (label or name)
    if kind == "!":
        return label or "@" + name
    was_typed_bare = label in (target, target.partition(":")[2].removeprefix("//"))
    if was_typed_bare:
        return label
    return f"{label} ({target})" if label else target
