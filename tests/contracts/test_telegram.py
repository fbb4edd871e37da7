"""Behaviour that is specific to Telegram, through aiogram against the simulator."""

import asyncio
import itertools
import json
import math
import subprocess
import sys
from dataclasses import replace

import aiohttp
import pytest

from adapters.telegram.checkup import check
from core.delivery import markdown
from core.delivery.rate_limiter import RateLimiter
from core.platforms.adapter import CallKind, MenuItem, MessageGone, NotSent, OutgoingMessage, Rejected
from core.platforms.styled import StyledText
from core.platforms.types import Address
from tests.world.gateways import PROJECT
from tests.world.host import free_port
from tests.world.platform import File
from tests.world.rig import Rig, page, until
from tests.world.telegram_api import BOT, TOKEN


@pytest.fixture
async def rig():
    async with Rig("telegram") as rig:
        await rig.start()
        yield rig


@pytest.mark.parametrize(
    ("text", "expected", "mentioned"),
    [
        ("😀 @TALARIA_BOT hi", "😀  hi", True),
        ("@talaria_bot2 hi", "@talaria_bot2 hi", False),
        ("/new@Talaria_Bot a name", "/new a name", True),
        ("/roll 2d6", "/roll 2d6", False),
        ("/etc/hosts is wrong", "/etc/hosts is wrong", False),
    ],
)
async def test_who_is_addressed(rig, text, expected, mentioned):
    message = await rig.hear(text)
    assert (message.text, message.mentioned) == (expected, mentioned)


async def test_another_bots_command_is_dropped_even_as_a_reply_to_us(rig):
    await rig.platform.say(rig.chat, "", rig.ana, "/new@other_bot", reply_to=await rig.send("hello"))
    assert (await rig.hear("next")).text == "next"


async def test_a_forwarded_command_is_not_obeyed(rig):
    origin = {"type": "hidden_user", "date": 1, "sender_user_name": "someone"}
    assert (await rig.hear("/new", forward_origin=origin)).text == "[Forwarded from someone] /new"


async def test_a_chain_of_replies_is_no_topic_and_a_topic_is_no_reply(rig):
    reply = await rig.hear("yes", reply_to=await rig.send("hello"))
    assert (reply.to.thread, reply.quote.ours) == ("", True)
    in_topic = await rig.hear("yes", thread=(topic := rig.platform.add_thread(rig.chat)))
    assert (in_topic.to.thread, in_topic.quote) == (topic, None)


async def test_an_anonymous_admin_is_not_the_placeholder_user(rig):
    sender = (await rig.hear("hi", sender_chat=rig.platform.chats[rig.chat])).sender
    assert (sender.id, sender.anonymous) == (rig.chat, True)


async def test_a_rich_message_is_read(rig):
    words = ["Very ", {"type": "bold", "text": "rich"}]
    blocks = [{"type": "paragraph", "text": words}, {"type": "paragraph", "text": "indeed"}]
    assert (await rig.hear("", rich_message={"blocks": blocks})).text == "Very rich\nindeed"


async def test_an_unreadable_update_does_not_block_the_rest(rig):
    rig.platform.api.add_update(message={"message_id": "not a number"})
    cut_in_two = [{"type": "mention", "offset": 1, "length": 1}]
    assert (await rig.hear("😀", entities=cut_in_two)).text == "😀"
    assert (await rig.hear("next")).text == "next"
    await until(lambda: not rig.platform.api.unconfirmed)


async def test_a_group_keeps_its_identity_when_it_becomes_a_supergroup(rig):
    new = rig.platform.upgrade(rig.chat)
    await rig.send("sent before we heard of it")
    assert (await rig.hear("hi", chat=new)).to.chat == rig.chat
    await rig.start()
    assert (await rig.hear("hi", chat=new)).to.chat == rig.chat
    await rig.start(group_allowed_chats=[new])
    assert (await rig.hear("hi", chat=new)).to.chat == new
    assert [each.chat for each in rig.platform.messages] == [new]


async def test_a_supergroups_messages_are_not_taken_for_the_old_groups_with_the_same_numbers(rig):
    rig.platform.speed = math.inf  # it makes more calls in a row than a chat's rate limit allows
    rig.platform.message_ids = itertools.count(1)
    old_message, old_post = await rig.hear("before"), await rig.send("old post")
    new = rig.platform.upgrade(rig.chat)
    rig.platform.message_ids = itertools.count(1)  # a supergroup has a counter of its own
    new_message, new_post = await rig.hear("after", chat=new), await rig.send("new post")
    assert len({old_message.to.reply_to, old_post, new_message.to.reply_to, new_post}) == 4

    with pytest.raises(MessageGone):
        await rig.adapter.edit(rig.to, old_post, page("old post, edited"))
    await rig.adapter.delete(rig.to, old_post)
    await rig.adapter.edit(rig.to, new_post, page("new post, edited"))
    await rig.send("late answer", to=old_message.to)
    await rig.send("answer", to=new_message.to)
    shown = [(each.text, each.reply_to) for each in rig.platform.messages if each.chat == new]
    assert shown == [("new post, edited", ""), ("late answer", ""), ("answer", "1")]
    assert (await rig.hear("this one", chat=new, reply_to="2")).quote.ref == new_post


async def test_a_second_poller_is_reported_and_polling_resumes_after_it(rig):
    rig.platform.api.rival = True
    await rig.platform.drop_connections()
    await until(lambda: "another program" in rig.link.states[-1])
    rig.platform.api.rival = False
    assert (await rig.hear("back")).text == "back"
    assert rig.link.is_connected
    assert rig.platform.api.max_polls_open == 1


async def test_a_leftover_webhook_is_removed_without_dropping_its_backlog(rig):
    await rig.stop()
    rig.platform.api.webhook = {"url": "https://example.com/old"}
    await rig.platform.say(rig.chat, "", rig.ana, "waiting")
    await rig.start()
    assert (await rig.link.next_event()).text == "waiting"


async def test_a_webhook_takes_only_deliveries_with_its_secret_and_only_once_stored(rig):
    await rig.stop()
    port = free_port()
    rig.build(webhook_url="https://example.com/hook", webhook_port=port)
    rig.listen()
    await until(lambda: rig.link.is_connected)
    await rig.platform.say(rig.chat, "", rig.ana, "hooked")

    async def deliver(secret):
        headers = {"X-Telegram-Bot-Api-Secret-Token": secret}
        async with aiohttp.ClientSession() as session:
            url, update = f"http://127.0.0.1:{port}/hook", rig.platform.api.unconfirmed[-1]
            return (await session.post(url, json=update, headers=headers)).status

    assert (await deliver("guess"), await deliver(""), rig.link.events) == (403, 403, [])
    rig.link.disk.clear()
    delivery = asyncio.create_task(deliver(rig.platform.api.webhook["secret_token"]))
    await until(lambda: rig.link.events)
    assert not delivery.done()
    rig.link.disk.set()
    assert (await delivery, rig.link.texts) == (200, ["hooked"])


async def test_a_wrong_token_is_named_but_not_shown(rig):
    assert "does not know this token" in (await check(rig.settings(token="1:wrong")))[0][1]
    assert "should look like" in (await check(rig.settings(token="wrong")))[0][1]
    await rig.stop()
    with pytest.raises(NotSent) as raised:
        await rig.build(token="1:wrong").send(rig.to, page("hi"), key="k")
    assert "1:wrong" not in str(raised.value)


async def test_the_checkup_notices_privacy_mode(rig):
    assert [passed for passed, _ in await check(rig.settings())] == [True, True]
    rig.platform.api.privacy_mode = True
    assert "/setprivacy" in (await check(rig.settings()))[1][1]


async def test_a_link_that_telegram_would_refuse_is_written_out_and_the_styles_stay(rig):
    source = "**[App](http://localhost:8000) up**, <a@b.io>, [docs](https://b.io/x), [mail](mailto:a@b.io) `ok`"
    await rig.adapter.send(rig.to, OutgoingMessage(markdown.parse(source)), key=rig.key())
    [shown] = rig.platform.messages
    assert shown.text.startswith("App (http://localhost:8000) up, a@b.io")
    assert shown.text.endswith(", docs, mail (mailto:a@b.io) ok") and shown.code == "ok"
    assert not rig.adapter.fits(markdown.parse("w" * 4090 + "[App](http://localhost)"))


async def test_drafts_and_typing_share_one_rate_limit(rig):
    limiter, to = (
        RateLimiter(rig.adapter.limits.rate_limits),
        Address("telegram", rig.platform.direct_chat(rig.ana), direct=True),
    )

    async def repeat(call, make):
        for _ in range(22):
            async with limiter.permit(to, call):
                await make()

    await asyncio.gather(
        repeat(CallKind.TYPING, lambda: rig.adapter.send_typing(to)),
        repeat(CallKind.STREAM_GROW, lambda: rig.adapter.update_stream(to, None, StyledText("Once"), key="k")),
    )
    assert len(rig.platform.typing) == len(rig.platform.drafts[0].frames) == 22


async def test_what_was_meant_for_a_deleted_topic_goes_to_its_group(rig):
    topic = rig.platform.add_thread(rig.chat)
    rig.platform.topics.clear()
    await rig.send("Done", to=replace(rig.to, thread=topic))
    assert [(each.text, each.thread) for each in rig.platform.messages] == [("Done", "")]


async def test_an_unknown_chat_is_refused(rig):
    with pytest.raises(Rejected, match="chat not found"):
        await rig.send("hi", to=replace(rig.to, chat="-5"))


COMPARISON = """
import json, sys
if sys.argv[1] == "lazy":
    import adapters.telegram.lazy_aiogram
from aiogram import Bot, methods, types
from pydantic import BaseModel, ValidationError

def shape(value):
    if isinstance(value, BaseModel):
        return [type(value).__name__, value.bot is bot, {name: shape(item) for name, item in value if item is not None}]
    return list(map(shape, value)) if isinstance(value, list) else repr(value)

def read(update):
    try:
        return shape(types.Update.model_validate(update, context={"bot": bot}))
    except ValidationError as error:
        return error.errors()[0]["loc"]

def form(name, fields):
    dumped = getattr(methods, name)(**fields).model_dump(warnings=False)
    return {key: bot.session.prepare_value(value, bot, {}) for key, value in dumped.items()}

token, updates, calls = json.load(sys.stdin)
bot = Bot(token)
names = sorted(getattr(types, "sources", None) or types.__all__)
built = [name for name in names if getattr(getattr(types, name), "__pydantic_complete__", False)]
json.dump([list(map(read, updates)), [form(*call) for call in calls], built], sys.stdout)
"""


def test_lazy_aiogram_reads_and_writes_what_stock_aiogram_does():
    chat, file = {"id": -1, "type": "supergroup"}, {"file_id": "f", "file_unique_id": "u"}
    message = {"message_id": 1, "date": 1700000000, "chat": chat, "from": BOT}
    press = {"id": "1", "from": BOT, "chat_instance": "1", "data": "/x"}
    bold = {"type": "bold", "offset": 0, "length": 1}
    updates = [
        {
            "message": message
            | {"text": "a", "entities": [bold], "reply_to_message": message | {"voice": file | {"duration": 1}}}
        },
        {
            "message": message
            | {
                "photo": [file | {"width": 1, "height": 1}],
                "forward_origin": {"type": "user", "date": 1, "sender_user": BOT},
            }
        },
        {
            "message": message
            | {"rich_message": {"blocks": [{"type": "paragraph", "text": ["a", {"type": "bold", "text": "b"}]}]}}
        },
        {"callback_query": press | {"message": message}},
        {"callback_query": press | {"message": {"chat": chat, "message_id": 1, "date": 0}}},
        {"message": message | {"chat": None}},
    ]
    keyboard = {"inline_keyboard": [[{"text": "a", "callback_data": "b", "style": "danger"}]]}
    calls = [
        (
            "SendMessage",
            {
                "chat_id": "-1",
                "text": "a",
                "entities": [bold],
                "reply_markup": keyboard,
                "reply_parameters": {"message_id": 1},
            },
        ),
        (
            "EditMessageText",
            {"chat_id": 1, "message_id": 1, "text": "a", "link_preview_options": {"is_disabled": True}},
        ),
        ("SetMessageReaction", {"chat_id": 1, "message_id": 1, "reaction": [{"type": "emoji", "emoji": "👍"}]}),
    ]
    given = json.dumps([TOKEN, [update | {"update_id": 1} for update in updates], calls])
    lazy, stock = (
        json.loads(subprocess.check_output([sys.executable, "-c", COMPARISON, way], input=given.encode(), cwd=PROJECT))
        for way in ("lazy", "stock")
    )
    assert lazy[:2] == stock[:2]
    assert {*lazy[2], "TelegramObject"} == set(stock[2])  # only their base is left unbuilt
    assert len(lazy[2]) > 300


async def test_the_menus_that_hermes_left_no_longer_hide_ours(rig):
    menus = rig.platform.api.narrower_menus = {"all_private_chats", "all_group_chats", rig.chat}
    await rig.adapter.set_menu([MenuItem("new", "Start again.", "")])
    assert menus == {rig.chat}
    await rig.hear("hi", thread=rig.platform.add_thread(rig.chat))
    await until(lambda: not menus)


async def test_a_menu_that_is_too_large_keeps_its_commands_and_its_short_descriptions(rig):
    long = [MenuItem(f"quick{number}", "word " * 50, "") for number in range(40)]
    await rig.adapter.set_menu([MenuItem("new", "Start again.", ""), *long])
    assert len(rig.platform.menu) == 41 and rig.platform.menu_summaries["new"] == "Start again."


async def test_a_local_servers_files_are_read_from_disk(tmp_path):
    async with Rig("telegram") as rig:
        rig.platform.api.local_folder = tmp_path
        await rig.start(local_mode=True)
        [file] = (await rig.hear("look", files=[File("a.txt", b"barley")])).attachments
        await rig.adapter.download(file, tmp_path / "copy", limit=6)
        assert (tmp_path / "copy").read_bytes() == b"barley"
        with pytest.raises(Rejected, match="larger than 5"):
            await rig.adapter.download(file, tmp_path / "copy", limit=5)
