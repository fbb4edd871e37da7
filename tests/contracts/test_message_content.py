"""Whatever a person can see in a message reaches the model, or is named as left out.

The tests of each schema fail when an SDK gains a field. Read it in the adapter's `content.py`, or list it here.
"""

import inspect

import discord
import pytest
from slack_sdk.models import attachments as slack_attachments
from slack_sdk.models import blocks as slack_blocks

from adapters.discord import content as discord_content
from adapters.slack import content as slack_content
from adapters.telegram import content as telegram_content
from adapters.telegram import lazy_aiogram  # noqa: F401
from adapters.telegram.parsing import DEFAULT_FILE_NAMES
from tests.world.rig import Rig

# isort: split
from aiogram import types as telegram_types

TELEGRAM_PARSED = (
    "text entities caption caption_entities photo forward_origin origin reply_to_message external_reply quote"
)
TELEGRAM_NOT_CONTENT = """
    message_id date chat message_thread_id direct_messages_topic from_user sender_chat sender_boost_count
    sender_business_bot sender_tag guest_query_id business_connection_id is_topic_message is_automatic_forward
    reply_to_checklist_task_id reply_to_poll_option_id via_bot guest_bot_caller_user guest_bot_caller_chat edit_date
    has_protected_content is_from_offline is_paid_post media_group_id author_signature paid_star_count
    link_preview_options suggested_post_info effect_id show_caption_above_media has_media_spoiler receiver_user
    ephemeral_message_id forward_date forward_from forward_from_chat forward_from_message_id forward_sender_name
    forward_signature
"""
# These start no turn. A reply to one names its kind.
TELEGRAM_NOTICES = """
    new_chat_members left_chat_member chat_owner_left chat_owner_changed new_chat_title new_chat_photo
    delete_chat_photo group_chat_created supergroup_chat_created channel_chat_created
    message_auto_delete_timer_changed migrate_to_chat_id migrate_from_chat_id pinned_message successful_payment
    refunded_payment users_shared user_shared chat_shared gift unique_gift gift_upgrade_sent connected_website
    write_access_allowed passport_data proximity_alert_triggered boost_added chat_background_set
    checklist_tasks_done checklist_tasks_added direct_message_price_changed forum_topic_created forum_topic_edited
    forum_topic_closed forum_topic_reopened general_forum_topic_hidden general_forum_topic_unhidden giveaway_created
    giveaway_completed managed_bot_created paid_message_price_changed poll_option_added poll_option_deleted
    suggested_post_approved suggested_post_approval_failed suggested_post_declined suggested_post_paid
    suggested_post_refunded video_chat_scheduled video_chat_started video_chat_ended video_chat_participants_invited
    web_app_data community_chat_added community_chat_removed community_chat_joined
"""
TELEGRAM_RICH_PARSED = "cells location url is_checked"
TELEGRAM_RICH_NOT_CONTENT = """
    type name has_spoiler align valign is_open has_checkbox value zoom width height language size is_bordered
    is_striped is_compact is_header colspan rowspan anchor_name reference_name custom_emoji_id bank_card_number
    bot_command cashtag hashtag unix_time date_time_format email_address phone_number username user
"""

DISCORD_PARSED = """
    content embeds attachments stickers components poll activity application message_snapshots reactions reference
    mentions role_mentions author type title url description timestamp footer image thumbnail video provider fields
    media emoji
"""
DISCORD_NOT_CONTENT = """
    edited_timestamp created_at thread tts webhook_id mention_everyone nonce pinned pinned_at flags interaction
    interaction_metadata application_id position state colour id custom_id style disabled sku_id min_values
    max_values min_length max_length channel_types default_values required spoiler size spacing visible default
    value
"""
DISCORD_NOTICES = "role_subscription call purchase_notification"  # a reply to one quotes the SDK's wording for it

SLACK_PARSED = "value fallback user_id channel_id usergroup_id range timestamp"
SLACK_NOT_CONTENT = """
    type subtype block_id action_id callback_id style color emoji verbatim short markdown_in ts confirm deny
    author_icon footer_icon icon icon_url icon_name slack_icon provider_icon_url thumbnail_url app_icon_url align
    is_wrapped column_settings width horizontal_alignment grid_lines is_label_visible expand indent offset border
    language bold italic strike code underline client_highlight highlight unlink skin_tone unicode format
    accessibility_label agent_prompt agent_prompt_display visible_to_user_ids focus_on_load timezone
    show_search_input max_selected_items min_query_length include exclude_bot_users exclude_external_shared_channels
    response_url_enabled filter default_to_current_conversation dispatch_action_config dispatch_action
    trigger_actions_on min_lines max_lines multiline min_length max_length is_decimal_allowed min_value max_value
    filetypes max_files optional workflow trigger customizable_input_parameters api_decoration_available task_id
    is_collapsible default_collapsed has_header_divider is_connected auth_url disconnect_url page_size
    row_header_column_index full_size_preview_enabled hide_title is_skill_invocation from_llm is_slack_url index
    reference_object_type categories
"""
# Ids of what Slack shows and does not send. An element that has nothing else is named as left out.
SLACK_IDS = """
    id slack_file file_id external_id source call_id call app_id app_name product_name entity_id section_id
    root_message_ts root_message_channel thread_id descriptor memory_id channel message_ts author_id thread_ts
    record_id view_id team_id workflow_id function_trigger_id salesforce_record_id salesforce_field_label
    salesforce_field_api_name salesforce_include_field_label selected_option selected_user selected_channel
    selected_conversation initial_date_time initial_user initial_users initial_conversation initial_conversations
    initial_channel initial_channels
"""


def unaccounted(fields, *known):
    assert len(fields) > 20, "the SDK's layout has changed"
    return set(fields).difference(*(each.split() if isinstance(each, str) else each for each in known))


def classes_in(namespace):
    for _, found in inspect.getmembers(namespace, inspect.isclass):
        if found.__module__ == namespace.__name__:
            yield found
            yield from (inner for inner in vars(found).values() if inspect.isclass(inner))


def test_every_field_of_a_telegram_message_is_accounted_for():
    fields = {*telegram_types.Message.model_fields, *telegram_types.ExternalReplyInfo.model_fields}
    read = (telegram_content.READERS, DEFAULT_FILE_NAMES, TELEGRAM_PARSED)
    assert not unaccounted(fields, *read, TELEGRAM_NOT_CONTENT, TELEGRAM_NOTICES)
    names = getattr(telegram_types, "sources", None) or telegram_types.__all__
    rich = (getattr(telegram_types, name) for name in names if name.startswith(("RichBlock", "RichText")))
    fields = {field for model in rich for field in getattr(model, "model_fields", ())}
    read = (telegram_content.RICH_TEXT_KEYS, telegram_content.RICH_MEDIA_KEYS, TELEGRAM_RICH_PARSED)
    assert not unaccounted(fields, *read, TELEGRAM_RICH_NOT_CONTENT)


def test_every_field_of_a_discord_message_is_accounted_for():
    models = (discord.Message, discord.MessageSnapshot, discord.Embed, discord.MediaGalleryItem, discord.SelectOption)
    slots = (slot for model in (*models, *discord.Component.__subclasses__()) for slot in model.__slots__)
    fields = {slot.lstrip("_") for slot in slots if not slot.startswith("_cs_")}
    read = (discord_content.COMPONENT_TEXTS, discord_content.COMPONENT_CHILDREN, DISCORD_PARSED)
    assert not unaccounted(fields, *read, DISCORD_NOT_CONTENT, DISCORD_NOTICES)


def test_every_field_of_a_slack_block_or_attachment_is_accounted_for():
    modules = (slack_attachments, slack_blocks.blocks, slack_blocks.block_elements, slack_blocks.basic_components)
    models = [model for module in modules for model in classes_in(module) if "__init__" in vars(model)]
    parameters = (each for model in models for each in inspect.signature(model).parameters.values())
    fields = {each.name for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)}
    read = (slack_content.SHOWN_KEYS, slack_content.LINK_KEYS, SLACK_PARSED)
    assert not unaccounted(fields, *read, SLACK_NOT_CONTENT, SLACK_IDS)


def plain(text):
    return {"type": "plain_text", "text": text}


PLACE = {"latitude": 48.2, "longitude": 16.37}
CHANNEL = {"type": "channel", "date": 1, "message_id": 1, "chat": {"id": -1, "type": "channel", "title": "Harbour"}}
POLL = {"id": "1", "question": "Lunch?", "total_voter_count": 3, "type": "regular"}
POLL |= dict.fromkeys(
    ("is_closed", "is_anonymous", "allows_multiple_answers", "allows_revoting", "members_only"), False
)
POLL |= {"options": [{"persistent_id": "a", "text": "Soup", "voter_count": 3}]}
CELLS = [[{"align": "left", "valign": "top", "text": text} for text in ("rye", "12")]]
TASKS = [{"id": 1, "text": "knead", "completion_date": 5}, {"id": 2, "text": "bake"}]
ROW = {"type": 1, "components": [{"type": 2, "style": 5, "label": "Logs", "url": "https://a.test/logs"}]}
DISCORD_POLL = {
    "question": {"text": "Lunch?"},
    "answers": [{"answer_id": 1, "poll_media": {"text": "Soup"}}],
    "expiry": "2030-01-01T00:00:00+00:00",
    "allow_multiselect": False,
    "layout_type": 1,
    "results": {"is_finalized": False, "answer_counts": [{"id": 1, "count": 3, "me_voted": False}]},
}
SNAPSHOT = {"type": 0, "content": "", "embeds": [{"title": "Down"}], "attachments": []}
SNAPSHOT |= {"timestamp": "2030-01-01T00:00:00+00:00", "edited_timestamp": None}
KINDS = {
    "telegram": [
        ({"poll": POLL}, "[Poll] Lunch?\n- Soup (votes: 3)"),
        (
            {"venue": {"location": PLACE, "title": "Heron", "address": "12 Mill Lane"}, "location": PLACE},
            "[Place Heron, 12 Mill Lane]\n[Location 48.2, 16.37]",
        ),
        (
            {"forward_origin": CHANNEL, "dice": {"emoji": "🎲", "value": 4}},
            "[Forwarded from Harbour] [Dice 🎲, showing 4]",
        ),
        ({"checklist": {"title": "Bread", "tasks": TASKS}}, "[Checklist] Bread\n- [x] knead\n- [ ] bake"),
        ({"contact": {"phone_number": "123", "first_name": "A", "last_name": "B"}}, "[Contact A B, 123]"),
        ({"story": {"chat": CHANNEL["chat"], "id": 1}}, "[Left out: a story by Harbour, which bots cannot open]"),
        ({"rich_message": {"blocks": [{"type": "table", "cells": CELLS, "caption": "Stock"}]}}, "rye | 12\nStock"),
    ],
    "discord": [
        ({"poll": DISCORD_POLL}, "[Poll] Lunch?\n- Soup (votes: 3)"),
        (
            {"components": [{"type": 17, "components": [{"type": 10, "content": "Oven down"}, ROW]}]},
            "Oven down\n[Button: Logs (https://a.test/logs)]",
        ),
        ({"embeds": [{"author": {"name": "CI"}, "title": "Failed", "footer": {"text": "main"}}]}, "CI\nFailed\nmain"),
        ({"embeds": [{"type": "article", "title": "News", "description": "More"}]}, "[Link preview: News: More]"),
        (
            {"message_snapshots": [{"message": SNAPSHOT}], "message_reference": {"type": 1, "channel_id": "1"}},
            "> Down",
        ),
    ],
    "slack": [
        (
            {"attachments": [{"title": "Down", "fallback": "x", "fields": [{"title": "Site", "value": "Mill"}]}]},
            "Down\nSite: Mill",
        ),
        ({"attachments": [{"fallback": "Only this"}]}, "Only this"),
        ({"blocks": [{"type": "header", "text": plain("a <b> c")}, {"type": "divider"}]}, "a <b> c"),
        (
            {"attachments": [{"blocks": [{"type": "table", "rows": [[{"type": "raw_text", "text": "rye"}] * 2]}]}]},
            "rye | rye",
        ),
        (
            {"blocks": [{"type": "actions", "elements": [{"type": "button", "text": plain("Ack"), "value": "7"}]}]},
            "[Button: Ack]",
        ),
        ({"blocks": [{"type": "call", "call_id": "R1"}]}, "[Left out: a Slack call]"),
    ],
}


@pytest.fixture(params=KINDS)
async def rig(request):
    async with Rig(request.param) as rig:
        await rig.start()
        yield rig


async def test_each_kind_of_content_is_written_out(rig):
    for fields, text in KINDS[rig.platform.name]:
        assert (await rig.hear("", **fields)).text == text


@pytest.mark.parametrize("rig", ["telegram"], indirect=True)
async def test_a_reply_on_telegram_quotes_a_poll_a_notice_or_another_chat(rig):
    poll = await rig.hear("", poll=POLL)
    assert "Soup (votes: 3)" in (await rig.hear("who won?", reply_to=poll.to.reply_to)).quote.text
    notice = await rig.platform.say(rig.chat, "", rig.ana, "", new_chat_title="Bakers")
    assert "new chat title" in (await rig.hear("why?", reply_to=notice)).quote.text
    reply = await rig.hear("true?", external_reply={"origin": CHANNEL}, quote={"text": "No ferry", "position": 0})
    assert (reply.quote.author, reply.quote.text) == ("Harbour", "No ferry")
