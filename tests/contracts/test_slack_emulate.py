"""Slack's calls against Vercel's `emulate`, which shares none of our assumptions. It needs Node.js 24."""

import asyncio
import contextlib
import os
import signal
import time
from dataclasses import replace

import pytest

from adapters.slack.adapter import SlackAdapter
from adapters.slack.api import SlackApi
from adapters.slack.settings import SlackSettings
from core.delivery.markdown import parse
from core.platforms.adapter import MessageGone, NotSent, OutgoingMessage, Reaction, RenderedButton
from core.platforms.incoming import Attachment
from core.platforms.types import Address
from tests.world.host import free_port

pytestmark = pytest.mark.outside

PACKAGE = "emulate@0.12.2"  # later versions under this name are an unrelated program
SEED = """
tokens: {xoxb-test: {login: developer}}
slack:
  users: [{name: developer}]
  channels: [{name: general}]
  oauth_apps: [{client_id: "1.1", client_secret: unused, name: Talaria, redirect_uris: [], bot_id: B1}]
  tokens: [{token: xoxb-test, type: bot, user: developer, bot_id: B1}]
"""


@pytest.fixture
async def settings(tmp_path):
    (tmp_path / "seed.yaml").write_text(SEED)
    port = free_port()
    command = f"npx --yes {PACKAGE} start -s slack -p {port} --seed seed.yaml --base-url http://127.0.0.1:{port}"
    process = await asyncio.create_subprocess_exec(*command.split(), cwd=tmp_path, start_new_session=True)
    try:
        yield SlackSettings(token="xoxb-test", base_url=f"http://127.0.0.1:{port}/api/").with_data_folder(tmp_path)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        await process.wait()


async def first_channel(api):
    async with asyncio.timeout(40):
        while True:
            with contextlib.suppress(NotSent):
                return (await api.call("conversations.list"))["channels"][0]["id"]
            await asyncio.sleep(0.2)


async def test_the_calls_of_a_conversation_are_understood(settings, tmp_path):
    api, adapter = SlackApi(settings), SlackAdapter(settings)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(api.close)
        stack.push_async_callback(adapter.close)
        channel = Address("slack", await first_channel(api))
        root = await adapter.send(channel, OutgoingMessage(parse("**Rye** & spelt")), key="a" * 24)
        thread = replace(channel, thread=root, reply_to=root)
        reply = await adapter.send(
            thread, OutgoingMessage(parse("Allow?"), ((RenderedButton("Allow", "/approve"),),)), key="b" * 24
        )
        await adapter.edit(thread, reply, OutgoingMessage(parse("`Allowed`")))
        await adapter.react(thread, Reaction.SEEN)
        await adapter.react(thread, Reaction.DONE)

        first, second = (await api.call("conversations.replies", channel=channel.chat, ts=root))["messages"]
        assert (first["text"], second["text"]) == ("Rye &amp; spelt", "Allowed")
        assert [block["type"] for block in second["blocks"]] == ["rich_text"]
        assert [reaction["name"] for reaction in first["reactions"]] == ["white_check_mark"]
        assert await adapter.find_sent(channel, "a" * 24, time.time()) == root
        assert await adapter.find_sent(thread, "b" * 24, time.time()) == reply
        assert await adapter.find_sent(thread, "c" * 24, time.time()) is None

        (tmp_path / "prices.csv").write_bytes(b"rye,4")
        file = await adapter.upload(thread, tmp_path / "prices.csv", key="d" * 24)
        await adapter.download(Attachment(file, "prices.csv"), tmp_path / "copy", limit=100)
        assert (tmp_path / "copy").read_bytes() == b"rye,4"

        for _ in range(2):
            await adapter.delete(thread, reply)
        with pytest.raises(MessageGone):
            await adapter.edit(thread, reply, OutgoingMessage(parse("Back?")))
