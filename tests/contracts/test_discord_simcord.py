"""The Discord adapter against simcord, a simulator by other authors, which does not share our blind spots."""

import asyncio
import contextlib

import pytest

from adapters.discord.adapter import DiscordAdapter
from adapters.discord.settings import DiscordSettings
from core.delivery.markdown import parse
from core.platforms.adapter import (
    HistoryWindow,
    MenuItem,
    MessageGone,
    OutgoingMessage,
    Reaction,
    Receipt,
    Rejected,
    RenderedButton,
)
from core.platforms.types import Address
from tests.world.rig import Recorder, page


@contextlib.asynccontextmanager
async def simulated():
    """simcord takes the place of the client's socket and HTTP layer, and feeds its events to discord.py."""
    import simcord

    adapter, host = DiscordAdapter(DiscordSettings(token="test", base_url="http://127.0.0.1:9")), Recorder()
    adapter.client.run_session = lambda on_error: asyncio.Future()
    async with simcord.run(adapter.client) as env:
        listening = asyncio.create_task(adapter.listen(host))
        await asyncio.sleep(0)
        guild = env.create_guild()
        channel, ana = guild.create_text_channel("ops"), guild.add_member(env.create_user("ana"))
        await env.settle()
        try:
            yield adapter, host, channel, ana
        finally:
            listening.cancel()


async def test_a_mention_is_answered_in_a_thread(tmp_path):
    async with simulated() as (adapter, host, channel, ana):
        await ana.send(channel, "the build is red")
        await ana.send(channel, f"{adapter.client.user.mention} why?", attachments=[("log.txt", b"boom")])
        message = host.events[-1]
        assert (message.text, message.opens_thread, message.attachments[0].name) == ("why?", True, "log.txt")
        earlier = await adapter.read_history(Address("discord", message.to.chat), HistoryWindow(50))
        assert [quote.text for quote in earlier] == ["the build is red", "why?"]
        await adapter.react(message.to, Reaction.SEEN)
        await adapter.send_typing(message.to)
        ref = await adapter.send(message.to, page("Look"), key="one")
        await adapter.edit(message.to, ref, OutgoingMessage(parse("**A test** fails, @everyone")))
        (file := tmp_path / "fix.patch").write_text("+")
        await adapter.upload(message.to, file, key="two")
        await adapter.react(message.to, Reaction.DONE)
        [thread] = channel.threads
        answer, upload = thread.history()
        assert (answer.content, answer.mention_everyone) == ("**A test** fails, \\@everyone", False)
        assert upload.attachments[0].filename == "fix.patch"
        assert [str(each.emoji) for each in channel.history()[1].reactions] == ["✅"]


async def test_commands_and_buttons():
    async with simulated() as (adapter, host, channel, ana):
        await adapter.set_menu([MenuItem("kanban", "Work with the board", "COMMAND")])
        result = await ana.slash(channel, "kanban", args="list")
        message = host.events[-1]
        assert (message.text, message.to.chat, result.deferred) == ("/kanban list", str(channel.id), True)
        ref = await adapter.send(message.to, page("No cards", (RenderedButton("Add", "/kanban add"),)), key="one")
        [answer] = channel.history()
        host.receipt = Receipt(admitted=False, notice="Admins only")
        result = await ana.click(answer, label="Add")
        assert (answer.content, host.events[-1].action, host.events[-1].message) == ("No cards", "/kanban add", ref)
        assert (result.response.content, result.ephemeral) == ("Admins only", True)


async def test_private_chats_replies_and_errors():
    async with simulated() as (adapter, host, channel, ana):
        await ana.send_dm("hello")
        assert host.events[-1].to.direct
        await adapter.send(host.events[-1].to, page("Hi"), key="one")
        to = Address("discord", str(channel.id))
        ref = await adapter.send(to, page("x" * 2000), key="two")
        await ana.send(channel, "too long", reply_to=channel.history()[0])
        assert (host.events[-1].quote.ref, host.events[-1].quote.ours) == (ref, True)
        with pytest.raises(Rejected, match="50035"):
            await adapter.send(to, page("x" * 2001), key="three")
        for _ in range(2):
            await adapter.delete(to, ref)
        with pytest.raises(MessageGone):
            await adapter.edit(to, ref, page("Back?"))
