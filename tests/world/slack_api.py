"""The simulator's Web API: a method of this class for each of Slack's, behind its tokens, scopes and rate limits."""

import json
import math
import time
from collections import Counter, defaultdict, deque
from decimal import Decimal

from aiohttp import web

from tests.world.platform import SERVER_ERRORS, Fault
from tests.world.slack_content import ApiError, read_markdown, read_message, require

BOT, BOT_ID, TEAM = "U0TALARIA", "B0TALARIA", "T0HOME"
BOT_TOKEN, APP_TOKEN = "xoxb-simulated-bot-token", "xapp-simulated-app-token"

# Calls a minute, the scope needed, and the kind of call that `fail_next` names.
METHODS = {
    "auth.test": (600, None, None),
    "apps.connections.open": (600, None, None),
    "chat.postMessage": (300, "chat:write", "send"),
    "chat.postEphemeral": (100, "chat:write", None),
    "chat.update": (50, "chat:write", "edit"),
    "chat.delete": (50, "chat:write", "delete"),
    "chat.startStream": (20, "chat:write", "stream"),
    "chat.appendStream": (100, "chat:write", "stream"),
    "chat.stopStream": (20, "chat:write", "stream"),
    "assistant.threads.setStatus": (600, "chat:write", None),
    "agents.sessions.setStatus": (50, "assistant:write", None),
    "conversations.history": (50, "channels:history", "history"),
    "conversations.replies": (50, "channels:history", "history"),
    "conversations.info": (50, "im:read", None),
    "conversations.members": (100, "channels:read", None),
    "users.conversations": (20, "channels:read", None),
    "users.info": (100, "users:read", None),
    "reactions.add": (50, "reactions:write", "react"),
    "reactions.remove": (20, "reactions:write", None),
    "files.info": (100, "files:read", None),
    "files.delete": (50, "files:write", None),
    "files.getUploadURLExternal": (100, "files:write", None),
    "files.completeUploadExternal": (100, "files:write", "upload"),
}
POST_BURST = 3  # a channel takes one message a second, after these
STREAM_SECONDS = 300
EMOJI = {"eyes": "👀", "white_check_mark": "✅", "x": "❌", "+1": "👍", "tada": "🎉"}


class WebApi:
    def __init__(self, slack):
        self.slack = slack
        self.calls = Counter()
        self.page_size = 200
        self._recent = defaultdict(deque)
        self._bucket_full_at = defaultdict(float)  # when each channel's bucket is full again
        self._streams = {}  # ts: when it started
        self._uploads = {}

    async def handle(self, request):
        method, slack = request.match_info["method"], self.slack
        is_json = request.content_type == "application/json"
        arguments = {**request.query, **(await request.json() if is_json else await request.post())}
        self.calls[method] += 1
        try:
            require(method in METHODS, "unknown_method")
            require(
                not is_json or not method.startswith(("conversations.", "users.", "files.get")), "invalid_arguments"
            )
            self._authorize(method, request.headers.get("Authorization", "").removeprefix("Bearer "))
            if wait := self._wait_for(method, arguments):
                slack.violations.append(f"{method} caused a 429")
                return self._throttle(math.ceil(wait))
            fault = slack.take_fault(METHODS[method][2])
            if fault is Fault.THROTTLED:
                return self._throttle(slack.throttle_seconds)
            if fault in SERVER_ERRORS:
                status, reason = SERVER_ERRORS[fault]
                return web.Response(status=status, text=f"<html>{reason}</html>", content_type="text/html")
            require(fault is not Fault.FORBIDDEN, "not_in_channel", expected=True)
            require(fault is not Fault.REFUSED, "invalid_blocks", expected=True)
            result = {"ok": True, **(await getattr(self, method.replace(".", "_"))(arguments) or {})}
            if fault is Fault.LOST_RESPONSE:
                request.transport.abort()
        except (ApiError, KeyError) as error:
            api_error = error if isinstance(error, ApiError) else ApiError("invalid_arguments", missing=str(error))
            if not api_error.expected:
                slack.violations.append(f"{method}: {api_error.code} {api_error.more or ''}")
            result = {"ok": False, "error": api_error.code, **api_error.more}
        return web.json_response(result, headers={"x-oauth-scopes": ",".join(slack.scopes)})

    def _authorize(self, method, token):
        require(token in self.slack.tokens, "invalid_auth", expected=True)
        require((token == APP_TOKEN) == (method == "apps.connections.open"), "not_allowed_token_type", expected=True)
        scope = METHODS[method][1]
        require(scope is None or scope in self.slack.scopes, "missing_scope", expected=True, needed=scope)

    def _wait_for(self, method, arguments):
        now, second, recent = time.monotonic(), 1 / self.slack.speed, self._recent[method]
        while recent and recent[0] <= now - 60 * second:
            recent.popleft()
        if len(recent) >= METHODS[method][0]:
            return recent[0] + 60 * second - now
        if method == "chat.postMessage":
            full_at = max(now, self._bucket_full_at[arguments["channel"]]) + second
            if full_at - now > POST_BURST * second + 1e-6:
                return second
            self._bucket_full_at[arguments["channel"]] = full_at
        recent.append(now)
        return 0

    @staticmethod
    def _throttle(seconds):
        return web.json_response(
            {"ok": False, "error": "ratelimited"}, status=429, headers={"Retry-After": str(seconds)}
        )

    def _channel(self, chat, *, posting=False):
        channel = self.slack.channels.get(chat)
        require(channel and (channel.joined or channel.public), "channel_not_found", expected=True)
        require(
            channel.joined or (posting and "chat:write.public" in self.slack.scopes), "not_in_channel", expected=True
        )
        return channel

    def _find_own_message(self, arguments):
        record = self._channel(arguments["channel"], posting=True).records.get(arguments["ts"])
        require(record, "message_not_found", expected=True)
        require(record.get("user") == BOT, "cant_update_message")
        shown = self.slack.shown[record["ts"]]
        if shown.streaming and time.monotonic() - self._streams[shown.ref] > STREAM_SECONDS:
            shown.streaming = False
        return record, shown

    async def auth_test(self, arguments):
        workspace = {"team_id": TEAM, "team": "Bakery", "url": "https://bakery.slack.com/"}
        return {"user_id": BOT, "bot_id": BOT_ID, "user": "talaria", **workspace}

    async def apps_connections_open(self, arguments):
        return {"url": f"{self.slack.url.replace('http', 'ws', 1)}/slack/socket"}

    async def chat_postMessage(self, arguments):
        self._channel(arguments["channel"], posting=True)
        kept = {name: arguments[name] for name in ("text", "blocks", "metadata") if name in arguments}
        shown = await self.slack.post(arguments["channel"], arguments.get("thread_ts"), kept, read_message(arguments))
        return {"channel": shown.chat, "ts": shown.ref}

    async def chat_postEphemeral(self, arguments):
        self._channel(arguments["channel"])
        self.slack.post_ephemeral(arguments["channel"], arguments["user"], arguments)

    async def chat_update(self, arguments):
        record, shown = self._find_own_message(arguments)
        require(not shown.streaming, "streaming_state_conflict", expected=True)
        seen = read_message(arguments, editing=True)
        record.update({name: arguments[name] for name in ("text", "blocks") if name in arguments})
        await self.slack.change(shown, record, seen)
        return {"ts": shown.ref}

    async def chat_delete(self, arguments):
        _, shown = self._find_own_message(arguments)
        require(not shown.streaming, "streaming_state_conflict", expected=True)
        self.slack.remove(shown)

    async def chat_startStream(self, arguments):
        chat, text = arguments["channel"], arguments.get("markdown_text", "")
        self._channel(chat)
        require(arguments.get("thread_ts"), "invalid_thread_ts")
        if not chat.startswith("D"):
            require(user := self.slack.users.get(arguments.get("recipient_user_id")), "missing_recipient_user_id")
            require(arguments.get("recipient_team_id") == user["team_id"], "missing_recipient_team_id")
        shown = await self.slack.post(chat, arguments["thread_ts"], {"text": text}, read_markdown(text))
        shown.streaming, self._streams[shown.ref] = True, time.monotonic()
        self.slack.sessions[chat, shown.thread] = "processing"
        return {"channel": chat, "ts": shown.ref}

    async def chat_appendStream(self, arguments):
        require(arguments["markdown_text"], "no_text")
        record, shown = self._streaming(arguments)
        seen = read_markdown(record["text"] + arguments["markdown_text"])
        record["text"] += arguments["markdown_text"]
        await self.slack.change(shown, record, seen)

    async def chat_stopStream(self, arguments):
        _, shown = self._streaming(arguments)
        shown.streaming, self.slack.sessions[shown.chat, shown.thread] = False, "active"

    def _streaming(self, arguments):
        record, shown = self._find_own_message(arguments)
        require(shown.ref not in self.slack.stopped, "stopped_by_user", expected=True)
        require(shown.streaming, "message_not_in_streaming_state", expected=True)
        return record, shown

    async def assistant_threads_setStatus(self, arguments):
        require(arguments["thread_ts"] in self._channel(arguments["channel_id"]).records, "invalid_thread_ts")
        thread = arguments["channel_id"], arguments["thread_ts"]
        self.slack.statuses[thread] = arguments["status"]
        if arguments["status"]:
            self.slack.typing.append(thread)

    async def agents_sessions_setStatus(self, arguments):
        require(arguments["status"] in ("processing", "active", "suspended", "closed"), "invalid_arguments")
        self.slack.sessions[arguments["channel_id"], arguments["thread_ts"]] = arguments["status"]

    async def conversations_history(self, arguments):
        records = self._channel(arguments["channel"]).records.values()
        top = [record for record in records if record.get("thread_ts", record["ts"]) == record["ts"]]
        newest_first = sorted(self._between(top, arguments), key=lambda record: Decimal(record["ts"]), reverse=True)
        return self._messages(newest_first, arguments)

    async def conversations_replies(self, arguments):
        records = self._channel(arguments["channel"]).records
        require(root := records.get(arguments["ts"]), "thread_not_found", expected=True)
        replies = [each for each in records.values() if each.get("thread_ts") == root["ts"] and each is not root]
        return self._messages([root, *self._between(replies, arguments)], arguments)

    @staticmethod
    def _between(records, arguments):
        oldest, latest = Decimal(arguments.get("oldest", 0)), Decimal(arguments.get("latest", "Infinity"))
        return [record for record in records if oldest < Decimal(record["ts"]) < latest]

    def _messages(self, records, arguments):
        hidden = () if arguments.get("include_all_metadata") in ("1", "true") else ("metadata",)
        return self._page(
            "messages", [{k: v for k, v in each.items() if k not in hidden} for each in records], arguments
        )

    def _page(self, field, items, arguments):
        start = int(arguments.get("cursor") or 0)
        end = start + min(int(arguments.get("limit", 100)), self.page_size)
        return {field: items[start:end], "response_metadata": {"next_cursor": str(end) if end < len(items) else ""}}

    async def conversations_info(self, arguments):
        channel = self.slack.channels.get(arguments["channel"])
        require(channel and (channel.joined or channel.public), "channel_not_found", expected=True)
        return {"channel": {"id": arguments["channel"], "name": channel.name, "is_member": channel.joined}}

    async def conversations_members(self, arguments):
        self._channel(chat := arguments["channel"])
        members = [user for user in self.slack.users if (chat, user) not in self.slack.outsiders]
        return self._page("members", members, arguments)

    async def users_conversations(self, arguments):
        joined = [{"id": chat} for chat, channel in self.slack.channels.items() if channel.joined]
        return self._page("channels", joined, arguments)

    async def users_info(self, arguments):
        require(user := self.slack.users.get(arguments["user"]), "user_not_found", expected=True)
        return {"user": user}

    async def reactions_add(self, arguments):
        require(
            arguments["timestamp"] in self._channel(arguments["channel"]).records, "message_not_found", expected=True
        )
        reactions, emoji = self.slack.reactions[arguments["timestamp"]], EMOJI[arguments["name"]]
        require(emoji not in reactions, "already_reacted", expected=True)
        reactions.append(emoji)

    async def reactions_remove(self, arguments):
        reactions, emoji = self.slack.reactions[arguments["timestamp"]], EMOJI[arguments["name"]]
        require(emoji in reactions, "no_reaction", expected=True)
        reactions.remove(emoji)

    async def files_info(self, arguments):
        require(arguments["file"] in self.slack.files, "file_not_found", expected=True)
        return {"file": self.slack.files[arguments["file"]][0]}

    async def files_delete(self, arguments):
        require(upload := self._uploads.pop(arguments["file"], None), "file_not_found", expected=True)
        self.slack.remove(upload["shown"])

    async def files_getUploadURLExternal(self, arguments):
        require(int(arguments["length"]) > 0, "missing_argument", expected=True)
        file = self.slack.new_id("F")
        self._uploads[file] = dict(arguments)
        return {"file_id": file, "upload_url": f"{self.slack.url}/slack/upload/{file}"}

    async def take_upload(self, request):
        self._uploads[request.match_info["file"]]["content"] = await request.content.read()
        return web.Response(text="OK")

    async def files_completeUploadExternal(self, arguments):
        self._channel(arguments["channel_id"])
        (file,) = arguments["files"] if isinstance(arguments["files"], list) else json.loads(arguments["files"])
        upload = self._uploads[file["id"]]
        require(len(upload["content"]) == int(upload["length"]), "invalid_arguments")
        record, seen = {"text": "", "files": [file]}, {"files": {upload["filename"]: upload["content"]}}
        upload["shown"] = await self.slack.post(arguments["channel_id"], arguments.get("thread_ts"), record, seen)
        return {"files": [file]}
