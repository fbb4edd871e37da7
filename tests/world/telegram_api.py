"""The Bot API, with Telegram's limits and errors."""

import asyncio
import contextlib
import itertools
import json
import math
import re
import time
from collections import defaultdict, deque
from urllib.parse import urlsplit

from aiohttp import web

from tests.world.platform import SERVER_ERRORS, Fault, Shown

TOKEN = "4242:simulated-telegram-token"
BOT = {"id": 4242, "is_bot": True, "first_name": "Talaria", "username": "talaria_bot"}

_FAULTS = {  # the kind of call that `fail_next` and `fail_for` name
    "sendMessage": "send",
    "sendDocument": "upload",
    "sendPhoto": "upload",
    "editMessageText": "edit",
    "deleteMessage": "delete",
    "sendMessageDraft": "stream",
    "sendChatAction": "typing",
    "getUpdates": "poll",
}
_USER_LINK = re.compile(r"tg://user\?id=(\d+)")
_ENTITIES = ("bold", "italic", "strikethrough", "code", "pre", "text_link", "blockquote")


def utf16_length(text):
    return len(text.encode("utf-16-le")) // 2


class ApiError(Exception):
    def __init__(self, description, status=400, **parameters):
        self.status, self.parameters = status, parameters
        self.description = f"Bad Request: {description}" if status == 400 else description


class Violation(ApiError):
    """An error that a correct bot never causes."""


class BotApi:
    def __init__(self, telegram):
        self.telegram = telegram
        self.unconfirmed = []
        self.webhook = {}
        self.rival = False  # another program is polling
        self.privacy_mode = False
        self.narrower_menus = set()  # the scopes and chats whose menus hide the default one
        self.local_folder = None  # set for a server that runs with `--local`
        self.polls_open = self.max_polls_open = 0
        self._update_ids = itertools.count(1)
        self._last = self._repeat = self._poll = None
        self._has_updates = asyncio.Event()
        self._bucket_full_at = {}
        self._paused_until = {}
        self._windows = defaultdict(deque)

    def routes(self):
        return [
            web.post("/telegram/bot{token}/{method}", self._serve),
            web.get(f"/telegram/file/bot{TOKEN}/{{path}}", self._serve_file),
        ]

    def add_update(self, **update):
        self._last = {"update_id": next(self._update_ids)} | update
        self.unconfirmed.append(self._last)
        self._has_updates.set()

    def repeat_last(self):
        self._repeat = self._last
        self._has_updates.set()

    def cut_poll(self):
        if self._poll and self._poll.transport:
            self._poll.transport.abort()

    async def _serve(self, request):
        method, fields = request.match_info["method"], await _fields_of(request)
        fault = self.telegram.take_fault(_FAULTS.get(method))
        try:
            if request.match_info["token"] != TOKEN:
                raise ApiError("Unauthorized", 401)
            if fault is Fault.SERVER_ERROR:
                return web.json_response(
                    {"ok": False, "error_code": 500, "description": "Internal Server Error"}, status=500
                )
            if fault in SERVER_ERRORS:
                status, reason = SERVER_ERRORS[fault]
                return web.Response(status=status, text=f"<html><title>{status} {reason}</title></html>")
            if fault is Fault.FORBIDDEN:
                raise ApiError("Forbidden: bot was kicked from the group chat", 403)
            if fault is Fault.REFUSED:
                raise ApiError("TEXTDRAFT_PEER_INVALID" if method == "sendMessageDraft" else "can't parse entities")
            if fault is Fault.THROTTLED:
                seconds = self.telegram.throttle_seconds
                self._paused_until[fields.get("chat_id")] = time.monotonic() + seconds
                raise ApiError(f"Too Many Requests: retry after {seconds}", 429, retry_after=seconds)
            if method == "getUpdates":
                result = await self._get_updates(request, **fields)
            else:
                result = getattr(self, re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), method))(**fields)
        except ApiError as error:
            if isinstance(error, Violation):
                self.telegram.violations.append(f"{method}: {error.description}")
            body = {"ok": False, "error_code": error.status, "description": error.description}
            return web.json_response(body | {"parameters": error.parameters}, status=error.status)
        except (AttributeError, TypeError, KeyError, ValueError) as error:
            self.telegram.violations.append(f"{method}: {error!r}")
            raise
        if fault is Fault.LOST_RESPONSE:
            request.transport.abort()
        return web.json_response({"ok": True, "result": result})

    async def _serve_file(self, request):
        file = self.telegram.files[request.match_info["path"]]
        self.telegram.downloads.append(file.name)
        return web.Response(body=file.content)

    async def _get_updates(self, request, allowed_updates, offset=0, timeout=0):
        if self.webhook:
            raise ApiError("Conflict: can't use getUpdates method while webhook is active", 409)
        if self.rival:
            raise ApiError("Conflict: terminated by other getUpdates request", 409)
        self.unconfirmed = [update for update in self.unconfirmed if update["update_id"] >= int(offset)]
        self.telegram.connected.set()
        self._poll, self._has_updates = request, asyncio.Event()
        self.polls_open += 1
        self.max_polls_open = max(self.max_polls_open, self.polls_open)
        try:
            with contextlib.suppress(TimeoutError):
                if not (self.unconfirmed or self._repeat):
                    await asyncio.wait_for(self._has_updates.wait(), int(timeout))
        finally:
            self.polls_open -= 1
        repeated, self._repeat = [self._repeat] if self._repeat else [], None
        kinds = set(json.loads(allowed_updates))
        return [update for update in repeated + self.unconfirmed if kinds & set(update)][:100]

    def get_me(self):
        return BOT | {"can_read_all_group_messages": not self.privacy_mode}

    def set_webhook(self, **webhook):
        self.webhook = webhook
        return True

    def delete_webhook(self, drop_pending_updates="false"):
        self.webhook = {}
        if drop_pending_updates == "true":
            self.unconfirmed = []
        return True

    def set_my_commands(self, commands):
        commands = json.loads(commands)
        for each in commands:
            if not (re.fullmatch("[a-z0-9_]{1,32}", each["command"]) and 0 < len(each["description"]) <= 256):
                raise Violation("BOT_COMMAND_INVALID")
        if len(commands) > 100:
            raise Violation("BOT_COMMANDS_TOO_MUCH")
        if sum(len(each["description"]) for each in commands) > 4000:  # an undocumented limit
            raise Violation("BOT_COMMANDS_TOO_MUCH")
        self.telegram.menu_summaries = {each["command"]: each["description"] for each in commands}
        self.telegram.menu = list(self.telegram.menu_summaries)
        return True

    def send_message(self, chat_id, text, link_preview_options, entities="[]", reply_markup="{}", **place):
        if not json.loads(link_preview_options)["is_disabled"]:
            raise Violation("a link would be fetched")
        content = checked_content(text, entities, reply_markup)
        shown = self._post(chat_id, **place)
        shown.pings = mentions_in(text, entities)
        return self._show(shown, *content)

    def send_document(self, chat_id, document, **fields):
        upload = fields.pop(document.removeprefix("attach://"))
        shown = self._post(chat_id, **fields)
        with upload.file:
            shown.files[upload.filename] = upload.file.read()
        return self.telegram.posted[chat_id, shown.ref]

    def send_photo(self, photo, **fields):
        return self.send_document(document=photo, **fields)

    def edit_message_text(self, chat_id, message_id, text, link_preview_options, entities="[]", reply_markup="{}"):
        shown, content = (
            self._find_own_message(chat_id, message_id, "edit"),
            checked_content(text, entities, reply_markup),
        )
        self._limit_messages(chat_id)
        if content == (shown.text, shown.code, shown.buttons):
            raise ApiError("message is not modified: specified new message content and reply markup are the same")
        return self._show(shown, *content)

    def delete_message(self, chat_id, message_id):
        self.telegram.messages.remove(self._find_own_message(chat_id, message_id, "delete"))
        return True

    def send_message_draft(self, chat_id, draft_id, text, can_stop, entities="[]", message_thread_id=""):
        if chat_id.startswith("-") or not int(draft_id):
            raise Violation("TEXTDRAFT_PEER_INVALID")
        self._check_destination(chat_id, message_thread_id)
        self._limit_actions(chat_id)
        drafts = self.telegram.drafts
        if not (draft := next((each for each in drafts if (each.chat, each.ref) == (chat_id, draft_id)), None)):
            drafts.append(draft := Shown(draft_id, chat_id, message_thread_id))
        draft.text, draft.code, _ = checked_content(text, entities, "{}")
        draft.frames.append(draft.text)
        return True

    def send_chat_action(self, chat_id, action, message_thread_id=""):
        self._check_destination(chat_id, message_thread_id)
        self._limit_actions(chat_id)
        self.telegram.typing.append((chat_id, message_thread_id))
        return True

    def get_chat(self, chat_id):
        self._check_destination(chat_id, "")
        kinds = ("unlimited_gifts", "limited_gifts", "unique_gifts", "premium_subscription", "gifts_from_channels")
        details = {"accent_color_id": 0, "max_reaction_count": 11, "accepted_gift_types": dict.fromkeys(kinds, False)}
        return self.telegram.chats[chat_id] | details

    def get_chat_member(self, chat_id, user_id):
        self._check_destination(chat_id, "")
        if user_id == str(BOT["id"]):
            return {"status": "member", "user": BOT}
        status = "left" if (chat_id, user_id) in self.telegram.outsiders else "member"
        return {"status": status, "user": self.telegram.users[user_id]}

    def set_message_reaction(self, chat_id, message_id, reaction):
        if (chat_id, message_id) not in self.telegram.posted:
            raise ApiError("message to react not found")
        self.telegram.reactions[message_id] = [each["emoji"] for each in json.loads(reaction)]
        return True

    def answer_callback_query(self, callback_query_id, text=""):
        if callback_query_id not in self.telegram.open_presses:
            raise ApiError("query is too old and response timeout expired or query ID is invalid")
        if len(text) > 200:
            raise Violation("MESSAGE_TOO_LONG")
        chat, thread, user = self.telegram.open_presses.pop(callback_query_id)
        if text:
            self.telegram.messages.append(Shown(callback_query_id, chat, thread, text, only_for=user, frames=[text]))
        return True

    def delete_my_commands(self, scope):
        scope = json.loads(scope)
        self.narrower_menus.discard(str(scope.get("chat_id", scope["type"])))
        return True

    def get_file(self, file_id):
        file = self.telegram.files[file_id]
        if self.local_folder:
            (path := self.local_folder / file_id).write_bytes(file.content)
            return {"file_id": file_id, "file_unique_id": file_id, "file_path": str(path)}
        if (file.claimed_size or len(file.content)) > 20 * 2**20:
            raise ApiError("file is too big")
        return {"file_id": file_id, "file_unique_id": file_id, "file_path": file_id}

    def _post(self, chat, message_thread_id="", reply_parameters="{}"):
        self._check_destination(chat, message_thread_id)
        reply = json.loads(reply_parameters)
        reply_to = str(reply.get("message_id", ""))
        if reply_to and (chat, reply_to) not in self.telegram.posted:
            if not reply.get("allow_sending_without_reply"):
                raise Violation("message to be replied not found")
            reply_to = ""
        self._limit_messages(chat)
        ref = str(self.telegram.new_message(chat, message_thread_id, BOT)["message_id"])
        self.telegram.messages.append(shown := Shown(ref, chat, message_thread_id, reply_to=reply_to))
        return shown

    def _show(self, shown, text, code, buttons):
        shown.text, shown.code, shown.buttons = text, code, buttons
        shown.frames.append(text)
        self.telegram.posted[shown.chat, shown.ref]["text"] = text
        return self.telegram.posted[shown.chat, shown.ref]

    def _find_own_message(self, chat, ref, verb):
        for shown in reversed(self.telegram.messages):
            if (shown.chat, shown.ref) == (chat, ref):
                return shown
        raise ApiError(f"message to {verb} not found")

    def _check_destination(self, chat, thread):
        if new := self.telegram.migrated.get(chat):
            raise ApiError("group chat was upgraded to a supergroup chat", migrate_to_chat_id=int(new))
        if chat not in self.telegram.chats:
            raise ApiError("chat not found")
        if thread and (chat, thread) not in self.telegram.topics:
            was_deleted = "forum_topic_created" in self.telegram.posted.get((chat, thread), ())
            raise (ApiError if was_deleted else Violation)("message thread not found")

    def _limit_actions(self, chat):
        """Drafts and typing share 20 calls in 5 seconds, and 40 in 30."""
        now, times = time.monotonic(), self._windows["actions", chat]
        for count, seconds in ((20, 5), (40, 30)):
            if len(times) >= count and now - times[-count] < seconds / self.telegram.speed:
                raise Violation("Too Many Requests", 429, retry_after=3)
        times.append(now)

    def _limit_messages(self, chat):
        """One a second in a chat, with a burst of three; 20 a minute in a group; 30 a second in all."""
        now, second = time.monotonic(), 1 / self.telegram.speed
        bucket_full_at = max(self._bucket_full_at.get(chat, now), now)
        windows = [(self._windows[None], 30, second)]
        if chat.startswith("-"):
            windows.append((self._windows[chat], 20, 60 * second))
        waits = [bucket_full_at - now - 2 * second, self._paused_until.get(chat, 0) - now]
        waits += [times[-count] + span - now for times, count, span in windows if len(times) >= count]
        if max(waits) > 0:
            raise Violation("Too Many Requests", 429, retry_after=math.ceil(max(waits)))
        self._bucket_full_at[chat] = bucket_full_at + second
        for times, count, _ in windows:
            times.append(now)
            if len(times) > count:
                times.popleft()


def mentions_in(text, entities):
    """Telegram notifies each `@username` that is outside code and links, and each user that a link names."""
    opaque = [each for each in json.loads(entities) if each["type"] in ("code", "pre", "text_link")]
    by_id = [found[1] for each in opaque if (found := _USER_LINK.fullmatch(each.get("url", "")))]
    return by_id + [
        found[1]
        for found in re.finditer(r"(?<!\w)@(\w{4,32})", text, re.ASCII)
        if not any(0 <= utf16_length(text[: found.start()]) - each["offset"] < each["length"] for each in opaque)
    ]


def checked_content(text, entities, reply_markup):
    """Validate a message as Telegram does, and return its text, its code and its buttons."""
    if not text.strip():
        raise Violation("text must be non-empty")
    if utf16_length(text) > 4096:
        raise Violation("message is too long")
    encoded, entities = text.encode("utf-16-le"), json.loads(entities)
    spans = [(each["type"], 2 * each["offset"], 2 * (each["offset"] + each["length"])) for each in entities]
    for index, (kind, start, end) in enumerate(spans):
        if kind not in _ENTITIES or not 0 <= start < end <= len(encoded) or index >= 100:
            raise Violation("can't parse entities")
        encoded[start:end].decode("utf-16-le")  # it must not cut a character in two
        enclosing = [outer for outer, _, outer_end in spans[:index] if outer_end > start]
        if {"code", "pre"} & set(enclosing) or (kind == "blockquote" and kind in enclosing):
            raise Violation("entities are wrongly nested")
    for url in (urlsplit(each["url"]) for each in entities if each["type"] == "text_link"):
        if not _USER_LINK.fullmatch(url.geturl()) and (url.scheme not in ("http", "https") or "." not in url.hostname):
            raise Violation(f"entity URL '{url.geturl()}' is invalid: Wrong HTTP URL")
    code = "".join(encoded[start:end].decode("utf-16-le") for kind, start, end in spans if kind in ("code", "pre"))
    buttons = [button for row in json.loads(reply_markup).get("inline_keyboard", ()) for button in row]
    if not all(0 < len(button["callback_data"].encode()) <= 64 for button in buttons):
        raise Violation("BUTTON_DATA_INVALID")
    return text.strip(), code, {button["text"]: button["callback_data"] for button in buttons}


async def _fields_of(request):
    """Telegram reads a JSON body as a form, with the source text of each value that is not a string."""
    if request.content_type != "application/json":
        return dict(await request.post())
    return {name: each if isinstance(each, str) else json.dumps(each) for name, each in (await request.json()).items()}
