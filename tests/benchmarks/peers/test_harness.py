"""Checks that the simulators and the verdicts can be believed."""

from __future__ import annotations

import asyncio
from typing import Any

import pytest
from aiohttp import FormData, web
from aiohttp.test_utils import TestClient, TestServer

from tests.benchmarks.peers import script
from tests.benchmarks.peers.flood import FloodControl
from tests.benchmarks.peers.markup import MarkupError, Rendered, render
from tests.benchmarks.peers.script import Question, Verdict
from tests.benchmarks.peers.telegram import TOKEN, Chat, Message, Telegram


def chat_showing(*texts: str) -> Chat:
    messages = {index: Message(Rendered(text), (), index) for index, text in enumerate(texts)}
    return Chat(messages, [(0, text) for text in texts])


@pytest.mark.parametrize(
    ("texts", "verdict"),
    [
        (["k0001w0001 k0001w0002"], Verdict.EXACT),
        (["k0001w0001 k00", "01w0002"], Verdict.EXACT),
        (["k0001w0001", "k0001w0001 k0001w0002"], Verdict.LEFTOVER),
        (["k0001w0001 k0001w0002"] * 2, Verdict.DUPLICATED),
        (["k0001w0002 k0001w0001"], Verdict.DISORDERED),
        (["k0001w0002"], Verdict.CUT),
        (["Sorry", "k0002w0001"], Verdict.LOST),
    ],
)
def test_verdicts(texts: list[str], verdict: Verdict) -> None:
    assert script.judge(Question(1, 7, script.prose(1, 2)), chat_showing(*texts)) == verdict


def test_an_answer_in_another_chat_is_crossed() -> None:
    questions = {1: Question(1, 7, script.prose(1, 1))}
    assert script.crossed(questions, {7: chat_showing("k0001w0001")}) == 0
    assert script.crossed(questions, {8: chat_showing("k0001w0001")}) == 1


def test_markup_is_rendered() -> None:
    assert render("*a* b\\_c\\. `d`\n```py\ne_f\n```", "MarkdownV2") == Rendered("a b_c. d\ne_f\n", "e_f\n")
    assert render("<b>a</b> &lt; <pre><code>b</code></pre>", "HTML") == Rendered("a < b", "b")
    assert render("🚀ab", entities=[{"type": "pre", "offset": 2, "length": 1}]).code == "a"


@pytest.mark.parametrize(
    ("source", "mode"),
    [("a.", "MarkdownV2"), ("a_b", "MarkdownV2"), ("```a", "MarkdownV2"), ("<b>a", "HTML"), ("a < b", "HTML")],
)
def test_broken_markup_is_refused(source: str, mode: str) -> None:
    with pytest.raises(MarkupError):
        render(source, mode)


def test_flood_limits() -> None:
    flood = FloodControl()
    assert [flood.admit(1, 0) for _ in range(4)] == [0, 0, 0, 1]
    assert [flood.admit(-1, 10 + second) for second in range(21)] == [0] * 20 + [40]
    assert [flood.admit(chat_id, 100) for chat_id in range(2, 33)] == [0] * 30 + [1]


def test_bot_api() -> None:
    async def exercise() -> None:
        telegram, app = Telegram(), web.Application()
        app.add_routes(telegram.routes())
        async with TestClient(TestServer(app)) as client:

            async def call(method: str, **body: Any) -> Any:
                reply = await (await client.post(f"/bot{TOKEN}/{method}", **body)).json()
                return reply["result"] if reply["ok"] else reply["description"]

            update_id = telegram.post(7, 7, "hi")
            assert len(await call("getUpdates")) == len(await call("getUpdates")) == 1
            poll = asyncio.create_task(call("getUpdates", json={"offset": update_id + 1, "timeout": 5}))
            await asyncio.sleep(0.1)
            telegram.post(7, 7, "again")
            assert [update["message"]["text"] for update in await poll] == ["again"]
            await call("deleteWebhook", data={"drop_pending_updates": "true"})
            assert await call("getUpdates") == []

            full = {"chat_id": "7", "text": "🚀" * 2048}
            sent = await call("sendMessage", data=FormData(full, default_to_multipart=True))
            edit = full | {"message_id": sent["message_id"]}
            assert "not modified" in await call("editMessageText", data=edit)
            assert "too long" in await call("editMessageText", json=edit | {"text": full["text"] + "a"})
            await call("sendMessageDraft", json={"chat_id": 7, "draft_id": 1, "text": "passing"})
            assert telegram.chats[7].text == full["text"]

    asyncio.run(exercise())
