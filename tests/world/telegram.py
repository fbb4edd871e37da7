"""The Telegram simulator: what users do and see. `telegram_api` is the side that the bot calls."""

import itertools
import re
import time

from tests.world.platform import Simulator
from tests.world.telegram_api import BOT, TOKEN, BotApi, utf16_length


class Telegram(Simulator):
    name = "telegram"

    def __init__(self, speed=1):
        super().__init__(speed)
        self.users, self.chats, self.topics, self.files = {}, {}, set(), {}
        self.posted = {}  # every message as the API gives it, by chat and id
        self.open_presses = {}  # by id: the chat and the user
        self.migrated = {}  # the new chat id, by the old one
        self.menu_summaries = {}  # by command
        self.message_ids = itertools.count(100)
        self.api = BotApi(self)

    @property
    def has_unread_events(self):
        return bool(self.api.unconfirmed) and not self.api.webhook

    def routes(self):
        return self.api.routes()

    def config(self):
        return {"base_url": f"{self.url}/telegram/bot"}

    def env(self):
        return {"TELEGRAM_BOT_TOKEN": TOKEN}

    def user_id(self, number):
        return str(5000 + number)

    def add_user(self, number, name, *, bot=False):
        user = self.user_id(number)
        self.users[user] = {"id": int(user), "is_bot": bot, "first_name": name}
        self.chats[user] = {"id": int(user), "type": "private", "first_name": name}
        return user

    def add_group(self, name):
        chat = str(-1001000000000 - len(self.chats))
        self.chats[chat] = {"id": int(chat), "type": "supergroup", "title": name}
        return chat

    def add_thread(self, chat):
        topic = self.new_message(chat, "", BOT, forum_topic_created={"name": "topic", "icon_color": 7322096})
        self.chats[chat]["is_forum"] = True
        self.topics.add((chat, str(topic["message_id"])))
        return str(topic["message_id"])

    def direct_chat(self, user):
        return user

    async def say(self, chat, thread, user, text, *, reply_to=None, files=(), **fields):
        """Several files go as an album, with the caption on the first. `fields` are added to the message."""
        text = re.sub(r"@talaria\b", f"@{BOT['username']}", text)
        if reply_to or thread:
            target = self.posted[chat, reply_to or thread]
            fields["reply_to_message"] = {key: value for key, value in target.items() if key != "reply_to_message"}
        if reply_to and not thread and chat.startswith("-"):
            fields["message_thread_id"] = int(reply_to)  # as a chain of replies has, though it is no topic
        if len(files) > 1:
            fields["media_group_id"] = str(next(self.message_ids))
        contents = [self._attach(file) for file in files] or [{}]
        if text:
            text_field, entities = ("caption", "caption_entities") if files else ("text", "entities")
            contents[0] |= {text_field: text, entities: _entities(text)}
        messages = [self.new_message(chat, thread, self.users[user], **content | fields) for content in contents]
        for message in messages:
            self.api.add_update(message=message)
        return str(messages[0]["message_id"])

    async def edit_as_author(self, chat, thread, ref, text):
        message, text = self.posted[chat, ref], re.sub(r"@talaria\b", f"@{BOT['username']}", text)
        text_field, entities = ("text", "entities") if "text" in message else ("caption", "caption_entities")
        self.posted[chat, ref] = message | {text_field: text, entities: _entities(text), "edit_date": int(time.time())}
        self.api.add_update(edited_message=self.posted[chat, ref])

    async def press(self, message, user, label):
        press = str(next(self.message_ids))
        self.open_presses[press] = message.chat, message.thread, user
        query = {"id": press, "from": self.users[user], "chat_instance": "1", "data": message.buttons[label]}
        self.api.add_update(callback_query=query | {"message": self.posted[message.chat, message.ref]})

    def stop_draft(self, draft):
        self.api.add_update(stopped_message_generation={"chat": self.chats[draft.chat], "draft_id": int(draft.ref)})

    def upgrade(self, chat):
        """Make a group a supergroup, and return its new id."""
        new = self.migrated[chat] = self.add_group(self.chats[chat]["title"])
        self.api.add_update(message=self.new_message(chat, "", BOT, migrate_to_chat_id=int(new)))
        self.api.add_update(message=self.new_message(new, "", BOT, migrate_from_chat_id=int(chat)))
        return new

    async def redeliver(self):
        self.api.repeat_last()

    async def drop_connections(self):
        self.api.cut_poll()
        self.connected.clear()

    def new_message(self, chat, thread, author, **fields):
        number = next(self.message_ids)
        topic = {"message_thread_id": int(thread), "is_topic_message": True} if thread else {}
        message = {"message_id": number, "date": int(time.time()), "chat": self.chats[chat], "from": author}
        self.posted[chat, str(number)] = message = message | topic | fields
        return message

    def _attach(self, file):
        self.files[file_id := f"file{len(self.files)}"] = file
        common = {"file_id": file_id, "file_unique_id": file_id, "file_size": file.claimed_size or len(file.content)}
        if file.voice:
            return {"voice": common | {"duration": 1, "mime_type": file.media_type}}
        if file.media_type == "image/jpeg":
            return {"photo": [common | {"width": 90, "height": 90}]}
        return {"document": common | {"file_name": file.name, "mime_type": file.media_type}}


def _entities(text):
    kinds = {"bot_command": r"^/\w+(@\w+)?", "mention": r"(?<!\w)@\w+"}
    return [
        {"type": kind, "offset": utf16_length(text[: found.start()]), "length": utf16_length(found[0])}
        for kind, pattern in kinds.items()
        for found in re.finditer(pattern, text, re.ASCII)
    ]
