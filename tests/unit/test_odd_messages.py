"""Messages that fuzzing found to be unreadable or unstorable, so that they were skipped."""

from unittest.mock import Mock

import discord
import pytest

from adapters.discord.parsing import parse_quote
from adapters.slack.api import BotIdentity, SlackApi
from adapters.slack.parsing import EventParser
from adapters.slack.settings import SlackSettings
from adapters.telegram import lazy_aiogram  # noqa: F401
from adapters.telegram.parsing import parse_update
from core.platforms.incoming import ButtonPress, IncomingMessage
from core.storage import records

# isort: split
from aiogram import types

HALF_AN_EMOJI = "rye\ud83d"
TELEGRAM_BOT = types.User(id=1, is_bot=True, first_name="Talaria", username="talaria")


def stored(message):
    return records.load(IncomingMessage, records.dump(message))


async def from_slack(**fields):
    api = SlackApi(SlackSettings(base_url="http://127.0.0.1:9/"))  # every name is given, so nothing is looked up
    parser = EventParser(api, BotIdentity("UBOT", "B1", "talaria", "team", ("T1",), frozenset()))
    return stored(await parser.parse_message("C1", {"ts": "1.5", "user": "U2", "username": "ana", **fields}))


def test_half_an_emoji_in_any_text_of_a_telegram_message_is_replaced():
    message = {
        "message_id": 1,
        "date": 1,
        "chat": {"id": 5, "type": "private"},
        "from": {"id": 5, "is_bot": False, "first_name": HALF_AN_EMOJI},
        "caption": HALF_AN_EMOJI,
        "caption_entities": [{"type": "mention", "offset": 0, "length": 4}],
        "document": {"file_id": "f", "file_unique_id": "u", "file_name": HALF_AN_EMOJI, "mime_type": HALF_AN_EMOJI},
    }
    update = types.Update.model_validate({"update_id": 1, "message": message | {"reply_to_message": message}})
    event = stored(parse_update(update, TELEGRAM_BOT))
    (file,) = event.attachments
    assert {event.text, event.sender.name, event.quote.author, file.name, file.media_type} == {"rye\ufffd"}


def test_half_an_emoji_in_a_hidden_link_or_a_press_is_replaced():
    link = {"type": "text_link", "offset": 0, "length": 3, "url": HALF_AN_EMOJI}
    message = {"message_id": 1, "date": 1, "chat": {"id": 5, "type": "private"}, "text": "see", "entities": [link]}
    update = types.Update.model_validate({"update_id": 1, "message": message})
    assert stored(parse_update(update, TELEGRAM_BOT)).text == "see (rye\ufffd)"
    ana = {"id": 5, "is_bot": False, "first_name": "Ana"}
    press = {"id": "1", "from": ana, "chat_instance": "1", "message": message, "data": HALF_AN_EMOJI}
    event = parse_update(types.Update.model_validate({"update_id": 2, "callback_query": press}), TELEGRAM_BOT)
    assert records.load(ButtonPress, records.dump(event)).action == "rye\ufffd"


async def test_a_shared_slack_message_may_have_a_number_for_its_time():
    event = await from_slack(attachments=[{"is_share": True, "ts": 123, "author_name": "ben", "text": "rye"}])
    assert (event.quote.ref, event.quote.text) == ("123", "rye")


@pytest.mark.parametrize("fallback", [["today"], {"text": "today"}])
async def test_a_slack_element_of_an_undocumented_shape_is_still_read(fallback):
    event = await from_slack(blocks=[{"type": "context", "elements": [{"type": "date", "fallback": fallback}]}])
    assert event.text == "today"


@pytest.mark.parametrize(
    ("wrap", "text"),
    [
        (lambda inner: {"type": "link", "text": inner}, "rye"),
        (lambda inner: {"type": "date", "text": "", "fallback": inner}, "rye"),
        (lambda inner: {"type": "table", "rows": [[inner], None]}, "rye\n[Left out: a Slack table]"),
    ],
    ids=["link", "date", "table"],
)
async def test_nested_slack_elements_of_an_undocumented_shape_are_read_once(wrap, text):
    """Reading each level twice would exceed the test's timeout."""
    block = ""
    for _ in range(40):
        block = wrap(block)
    assert (await from_slack(text="rye", blocks=[block])).text == text


async def test_a_slack_element_may_have_any_value_for_its_type():
    assert (await from_slack(attachments=[{"fields": [{"type": [1]}]}])).text == "[Left out: a Slack [1]]"


async def test_a_shared_slack_message_that_names_the_bot_may_have_any_elements():
    elements = ["a", {"type": "user"}, {"text": {}}, {"type": "b", "elements": 1}, {"type": "text", "text": "rye"}]
    blocks = [{"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": elements}]}]
    event = await from_slack(
        attachments=[{"is_share": True, "ts": "1.2", "author_id": "UBOT", "author_name": "talaria", "blocks": blocks}]
    )
    assert event.quote.text == "rye"


@pytest.mark.parametrize("kind", ["poll_result", "call", "recipient_add", "guild_incident_alert_mode_enabled"])
def test_a_discord_notice_that_the_sdk_cannot_word_is_named(kind):
    state = Mock(**{"store_user.return_value": Mock(id=5, display_name="Ana")})
    data = {"id": "1", "type": discord.MessageType[kind].value, "content": "x", "author": {"id": "5"}, "mentions": []}
    message = discord.Message(state=state, channel=Mock(guild=None), data=data)
    assert parse_quote(message, 1).text == f"[Left out: a Discord notice of the kind {kind.replace('_', ' ')}]"
