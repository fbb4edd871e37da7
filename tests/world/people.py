"""Chats, and the people who talk to the bot in them."""

from dataclasses import dataclass, replace

from tests.world.rig import until

CURSOR = "▉"
PATIENCE_SECONDS = 20


@dataclass(frozen=True)
class Room:
    world: object
    chat: str
    thread: str = ""

    @property
    def messages(self):
        """The bot's, oldest first."""
        return [each for each in self.world.platform.messages if (each.chat, each.thread) == (self.chat, self.thread)]

    @property
    def texts(self):
        return [each.text for each in self.messages if not each.only_for]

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

    def inside(self, room):
        return Person(room, self.id)

    def in_private(self):
        return self.inside(Room(self._world, self._world.platform.direct_chat(self.id)))

    async def says(self, text, *, reply_to=None, **more):
        """`@talaria` is a mention, and a leading slash a command. `reply_to` is a message or a ref. Returns the ref."""
        await self._world.start_unless_stopped()
        ref = getattr(reply_to, "ref", reply_to)
        return await self._world.platform.say(self.room.chat, self.room.thread, self.id, text, reply_to=ref, **more)

    async def presses(self, message, label):
        await self._world.platform.press(message, self.id, label)

    async def sees(self, *texts, buttons=(), unfinished=False):
        """Wait for a message with all these texts, other than one that `sees` has already returned as it now stands."""
        return await self._look(lambda each: all(text in each.text for text in texts), texts, buttons, unfinished)

    async def asks(self, text, **more):
        """Say it, and return the next finished message."""
        self._seen |= {(each.ref, each.text) for each in self.room.messages}
        before = {each.ref for each in self.room.messages if _is_finished(each)}
        await self.says(text, **more)
        return await self._look(lambda each: each.text and each.ref not in before, ("any answer",))

    async def _look(self, matches, wanted, buttons=(), unfinished=False):
        def found():
            drafts = [each for each in self._world.platform.drafts if unfinished and each.chat == self.room.chat]
            for each in (*self.room.messages, *drafts):
                is_new = (each.ref, each.text) not in self._seen and each.only_for in ("", self.id)
                if (
                    is_new
                    and (unfinished or _is_finished(each))
                    and matches(each)
                    and set(buttons) <= set(each.buttons)
                ):
                    return each
            return None

        try:
            message = await until(found, PATIENCE_SECONDS)
        except TimeoutError:
            shown = [(each.text[:300], list(each.buttons)) for each in self.room.messages]
            raise AssertionError(f"never saw {wanted} {buttons or ''} among {shown}") from None
        if not unfinished:
            self._seen.add((message.ref, message.text))
        return message


def _is_finished(message):
    return not message.streaming and CURSOR not in message.text
