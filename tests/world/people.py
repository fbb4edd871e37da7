"""Chats, and the people who talk to the bot in them."""

from dataclasses import dataclass, replace

from core.base.home import Home
from core.platforms.audience import Audience
from core.platforms.types import Address, Caller, Role
from core.terminals.workspaces import with_secret_suffix, workspace_name
from tests.world.rig import until

CURSOR = "▉"


@dataclass(frozen=True)
class Room:
    world: object
    chat: str
    thread: str = ""

    @property
    def messages(self):
        """The bot's messages in this chat or thread, oldest first."""
        return [
            message
            for message in self.world.platform.messages
            if (message.chat, message.thread) == (self.chat, self.thread)
        ]

    @property
    def texts(self):
        return [message.text for message in self.messages if not message.only_for]

    def new_thread(self):
        return replace(self, thread=self.world.platform.add_thread(self.chat))

    def admin(self, name):
        return Person(self, self.world.user(name, "admin"))

    def member(self, name):
        return Person(self, self.world.user(name, "member"))

    def stranger(self, name, *, bot=False):
        return Person(self, self.world.user(name, "stranger", bot=bot))


class Person:
    def __init__(self, room, user):
        self.room, self.id = room, user
        self._world = room.world
        self._seen = set()

    @property
    def workspace(self):
        """This person's own workspace in this chat."""
        platform = self._world.platform
        caller = Caller(f"{platform.name}:{self.id}", "", Role(self._world.role_of(self.id)))
        at = Address(platform.name, self.room.chat, direct=self.room.chat == platform.direct_chat(self.id))
        name = workspace_name(caller, Audience.of(at, caller.id))
        return self._world.home / "workspaces" / with_secret_suffix(Home(self._world.home), name)

    def inside(self, room):
        return Person(room, self.id)

    def leaves(self):
        self._world.platform.outsiders.add((self.room.chat, self.id))

    def in_private(self):
        return self.inside(Room(self._world, self._world.platform.direct_chat(self.id)))

    async def says(self, text, *, reply_to=None, **more):
        """Send a message and return its ref.

        `@talaria` is a mention, and a leading slash starts a command. `reply_to` is a message or a ref.
        """
        await self._world.start_unless_stopped()
        ref = getattr(reply_to, "ref", reply_to)
        return await self._world.platform.say(self.room.chat, self.room.thread, self.id, text, reply_to=ref, **more)

    async def edits(self, ref, text):
        await self._world.platform.edit_as_author(self.room.chat, self.room.thread, ref, text)

    async def presses(self, message, label):
        await self._world.platform.press(message, self.id, label)

    async def sees(self, *texts, buttons=(), unfinished=False):
        """Wait for a message with all these texts. One that `sees` has already returned counts only if it changed."""
        return await self._wait_for_message(
            lambda message: all(text in message.text for text in texts), texts, buttons, unfinished
        )

    async def asks(self, text, **more):
        """Send a message, and return the bot's next finished message."""
        self._seen |= {(message.ref, message.text) for message in self.room.messages}
        before = {message.ref for message in self.room.messages if _is_finished(message)}
        await self.says(text, **more)
        return await self._wait_for_message(lambda message: message.text and message.ref not in before, ("any answer",))

    async def _wait_for_message(self, matches, wanted, buttons=(), unfinished=False):
        def found():
            drafts = [draft for draft in self._world.platform.drafts if unfinished and draft.chat == self.room.chat]
            for message in (*self.room.messages, *drafts):
                is_new = (message.ref, message.text) not in self._seen and message.only_for in ("", self.id)
                has_buttons = set(buttons) <= set(message.buttons)
                if is_new and (unfinished or _is_finished(message)) and matches(message) and has_buttons:
                    return message
            return None

        try:
            message = await until(found)
        except TimeoutError:
            shown = [(message.text[:300], list(message.buttons)) for message in self.room.messages]
            raise AssertionError(f"never saw {wanted} {buttons or ''} among {shown}") from None
        if not unfinished:
            self._seen.add((message.ref, message.text))
        return message


def _is_finished(message):
    return not message.streaming and CURSOR not in message.text
