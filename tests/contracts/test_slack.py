"""Behaviour that is specific to Slack, through the real SDK against the simulator."""

import asyncio
import time
from dataclasses import replace

import pytest

from adapters.common import catch_up
from adapters.slack import checkup
from core.base.text import Style
from core.delivery.markdown import parse
from core.platforms.adapter import (
    HistoryWindow,
    MaybeSent,
    MessageGone,
    NotSent,
    OutgoingMessage,
    RateLimited,
    Receipt,
    Rejected,
    RenderedButton,
)
from core.platforms.incoming import ButtonPress
from core.platforms.styled import Mark, StyledText
from tests.world.platform import Fault, File
from tests.world.rig import Rig, until
from tests.world.slack_api import APP_TOKEN, BOT, BOT_TOKEN

KEY = "0123456789abcdef01234567"


@pytest.fixture
async def rig():
    async with Rig("slack", speed=1000) as rig:
        await rig.start()
        yield rig


async def all_acknowledged(rig):
    await until(lambda: not rig.platform.unacknowledged)


async def event_for(rig, text, *, chat=None, thread="", user=None, **more):
    """Post a message, and return the event that the adapter made of it, if any."""
    before = len(rig.link.stored)
    await rig.platform.say(chat or rig.chat, thread, user or rig.ana, text, **more)
    await all_acknowledged(rig)
    return next(iter(list(rig.link.stored.values())[before:]), None)


def page(markdown, *buttons):
    return OutgoingMessage(parse(markdown), (buttons,) if buttons else ())


# Receiving


async def test_a_mention_with_a_link_is_one_event_however_often_it_arrives(rig):
    message = await event_for(rig, "@talaria: is a < b && c? See https://example.com/x")
    await rig.platform.redeliver()
    ref = await rig.adapter.send(message.to, page("Yes"), key=KEY)
    await rig.adapter.edit(message.to, ref, page("Yes, it is"))
    await all_acknowledged(rig)

    assert rig.link.texts == ["is a < b && c? See https://example.com/x"]
    assert (message.mentioned, message.sender.name, message.to.direct) == (True, "ana", False)


async def test_an_event_that_was_not_stored_is_neither_acknowledged_nor_skipped(rig):
    slow, store = rig.platform.add_group("slow"), rig.link.accept
    rig.link.accept = lambda event: asyncio.Future() if event.text == "one" else store(event)
    await rig.platform.say(slow, "", rig.ana, "one")
    await rig.platform.say(rig.chat, "", rig.ana, "two")
    await until(lambda: rig.link.texts == ["two"] and len(rig.platform.unacknowledged) == 1)

    await rig.stop()
    rig.link.accept = store
    rig.platform.give_up_retries()
    await rig.start()
    await until(lambda: rig.link.texts == ["two", "one"])


async def test_an_event_that_is_slow_to_store_does_not_hold_up_the_next(rig):
    rig.link.disk.clear()
    await rig.platform.say(rig.chat, "", rig.ana, "/kanban list")
    await rig.platform.say(rig.chat, "", rig.ben, "/stop")
    await until(lambda: [event.text for event in rig.link.events] == ["/kanban list", "/stop"])
    assert len(rig.platform.unacknowledged) == 2


async def test_wrapped_names_and_links_read_as_they_were_typed(rig):
    ben = rig.ben
    text = f"<@{ben}> <#C1|ops> <!here> <!subteam^S1|@bakers> <http://a.io|a.io> <mailto:x@a.io|x@a.io> "
    event = {"type": "message", "channel": rig.chat, "user": rig.ana, "ts": "1.000001"}
    await rig.platform.emit(event | {"text": text + "<https://a.io/?b&amp;c|this> &amp;lt;"})
    await all_acknowledged(rig)
    assert rig.link.texts == ["@ben #ops @here @bakers a.io x@a.io this (https://a.io/?b&c) &lt;"]


@pytest.mark.parametrize(
    ("typed", "in_thread", "text", "mentioned"),
    [
        ("/moa a & b?", False, "/moa a & b?", True),
        ("/talaria", False, "/help", True),
        ("/talaria model big", False, "/model big", True),
        ("!stop", True, "/stop", False),
        ("！new", True, "/new", False),
        ("@talaria /moa why?", True, "/moa why?", True),
        ("!!! wow", True, "!!! wow", False),
    ],
)
async def test_commands_have_a_slash_form_and_a_text_form(rig, typed, in_thread, text, mentioned):
    thread = rig.platform.add_thread(rig.chat) if in_thread else ""
    message = await event_for(rig, typed, thread=thread)
    assert (message.text, message.mentioned, message.to.thread) == (text, mentioned, thread)


async def test_a_conversation_between_two_people_is_not_a_direct_chat_with_the_bot(rig):
    own, theirs = rig.platform.direct_chat(rig.ana), rig.platform.direct_chat("U99")
    rig.platform.channels[theirs].joined = False
    assert (await event_for(rig, "/status", chat=own)).to.direct
    assert not (await event_for(rig, "/status", chat=theirs)).to.direct


async def test_a_direct_chat_is_still_known_after_a_restart_without_asking_slack(rig):
    own = rig.platform.direct_chat(rig.ana)
    await event_for(rig, "hello", chat=own)
    rig.platform.scopes.remove("im:read")
    await rig.start()
    assert (await event_for(rig, "/new", chat=own)).to.direct


async def test_a_channel_message_opens_a_thread_and_a_direct_one_does_not(rig):
    await rig.start(reply_in_thread=True)
    message = await event_for(rig, "@talaria hi")
    assert message.opens_thread and message.to.thread == message.to.reply_to

    follow_up = await event_for(rig, "@talaria and?", thread=message.to.thread)
    assert (follow_up.opens_thread, follow_up.to.thread, follow_up.quote) == (False, message.to.thread, None)
    assert (await event_for(rig, "hi", chat=rig.platform.direct_chat(rig.ana))).to.thread == ""


async def test_bots_are_marked_and_notices_are_not_messages(rig):
    assert (await event_for(rig, "built", user=rig.platform.add_user(2, "ci", bot=True))).sender.bot
    assert (await event_for(rig, "also here", subtype="thread_broadcast")).text == "also here"
    assert await event_for(rig, "ana has joined", subtype="channel_join") is None


@pytest.mark.parametrize(
    ("settings", "accepted"),
    [({"allow_all_users": True}, False), ({"allow_external_users": True}, True), ({"allow_from": "U00000002"}, True)],
)
async def test_people_from_other_workspaces_are_accepted_only_when_configured(rig, settings, accepted):
    await rig.start(**settings)
    guest = rig.platform.add_user(2, "guest", team="T0PARTNER")
    await rig.adapter.send(rig.to, page("Go?", RenderedButton("Yes", "/approve")), key=KEY)
    await rig.platform.press(rig.platform.messages[0], guest, "Yes")
    await all_acknowledged(rig)
    message = await event_for(rig, "@talaria hi", user=guest, thread=rig.platform.add_thread(rig.chat))

    assert len(rig.link.stored) == 2 * accepted
    if accepted:  # the simulator refuses any team but the reader's own
        await rig.adapter.start_stream(message.to, StyledText("Hello"), key=KEY)


async def test_the_root_of_a_thread_is_quoted_whole_and_once(rig):
    report = "Rye & spelt. " * 100 + "End."
    root = await rig.adapter.send(rig.to, page(report), key=KEY)
    quote = (await event_for(rig, "why?", thread=root)).quote
    assert (quote.ref, quote.text, quote.ours) == (root, report, True)
    assert (await event_for(rig, "and then?", thread=root)).quote is None


async def test_a_forwarded_message_is_the_quote(rig):
    ref = await rig.platform.say(rig.chat, "", rig.ben, "1 < 2")
    await all_acknowledged(rig)
    quote = (await event_for(rig, "@talaria true?", reply_to=ref)).quote
    assert (quote.author, quote.text, quote.ours) == ("ben", "1 < 2", False)


async def test_a_notice_about_the_stop_button_is_for_its_presser_alone(rig, thread_address):
    await rig.adapter.start_stream(thread_address, StyledText("Once"), key=KEY)
    rig.link.receipt = Receipt(admitted=False, notice="Not <!you>.")
    await rig.platform.press_stop(rig.platform.messages[0], rig.ben)
    [notice] = await until(lambda: rig.platform.messages[1:])
    assert (notice.text, notice.only_for, notice.thread) == ("Not <!you>.", rig.ben, thread_address.thread)


# Connections


async def test_a_long_outage_is_caught_up_on_in_order(rig):
    slack, ben = rig.platform, rig.ben
    slack.api.page_size = 2
    recent, ancient = slack.add_thread(rig.chat), f"{time.time() - 30 * 86_400:.6f}"
    slack.channels[rig.chat].records[ancient] = {"ts": ancient, "user": ben, "text": "old"}
    await event_for(rig, "before", thread=ancient)
    await rig.stop()
    rig.link.stored.clear()

    for thread, text in (("", "one"), (recent, "two"), (ancient, "three"), ("", "four")):
        await slack.say(rig.chat, thread, rig.ana, text)
    await slack.say(slack.direct_chat(ben), "", ben, "first time")
    slack.give_up_retries()
    await slack.say(rig.chat, "", rig.ana, "five")  # Slack still retries this one
    slack.fail_next("history", Fault.THROTTLED)
    slack.throttle_seconds = 0
    await rig.start()

    await until(lambda: len(rig.link.stored) == 6)
    assert [text for text in rig.link.texts if text != "first time"] == ["one", "two", "three", "four", "five"]


async def test_a_first_mention_in_an_old_thread_is_caught_up_on(rig):
    slack, old = rig.platform, f"{time.time() - 30 * 86_400:.6f}"
    slack.channels[rig.chat].records[old] = {"ts": old, "user": rig.ben, "text": "old"}
    await rig.stop()
    await slack.say(rig.chat, old, rig.ana, "@talaria is this still true?")
    await slack.say(rig.chat, "", rig.ana, "later")
    slack.give_up_retries()
    await rig.start()
    await until(lambda: "later" in rig.link.texts)
    assert rig.link.texts == ["is this still true?", "later"]


async def test_the_bots_own_message_reads_back_with_whom_it_mentioned(rig):
    body = StyledText("ben: is 1 < 2 &amp; <@U1>?", (Mark(0, 3, Style.MENTION, rig.ben),))
    await rig.adapter.send(rig.to, OutgoingMessage(body), key=KEY)
    [message] = await rig.adapter.read_history(rig.to, HistoryWindow(9))
    assert message.text == "@ben: is 1 < 2 &amp; <@U1>?"


async def test_an_unreadable_message_holds_up_neither_the_next_nor_the_read_cursor(rig, monkeypatch):
    monkeypatch.setattr(catch_up, "SAVE_DELAY_SECONDS", 0)
    await rig.stop()
    await rig.platform.say(rig.chat, "", rig.ana, "odd, and missed", attachments=[None])
    await rig.platform.say(rig.chat, "", rig.ana, "one")
    rig.platform.give_up_retries()
    await rig.start()
    await rig.platform.say(rig.chat, "", rig.ana, "odd", attachments=[None])
    ref = await rig.platform.say(rig.chat, "", rig.ana, "two")
    await until(lambda: ref.replace(".", "") in rig.link.noted.values())
    assert rig.link.texts == ["one", "two"]


async def test_what_a_channel_said_before_the_bot_joined_it_is_not_caught_up_on(rig):
    chat = rig.platform.add_group("board", joined=False)
    await rig.platform.say(chat, "", rig.ana, "!new")
    rig.platform.channels[chat].joined = True
    await event_for(rig, "has joined", chat=chat, user=BOT, subtype="channel_join")
    await rig.start()
    await event_for(rig, "hello", chat=chat)
    assert rig.link.texts == ["hello"]


async def test_the_first_start_answers_no_old_messages(rig):
    await rig.stop()
    rig.link.noted.clear()
    await rig.platform.say(rig.chat, "", rig.ana, "@talaria long ago")
    rig.platform.give_up_retries()
    await rig.start()
    await rig.start()
    await event_for(rig, "now")
    assert rig.link.texts == ["now"]


async def test_a_planned_change_of_socket_leaves_no_gap(rig):
    await rig.platform.ask_to_reconnect()
    await event_for(rig, "on the old one")
    await until(lambda: len(rig.platform.sockets) == 2)
    rig.platform.sockets[0][1].abort()
    await event_for(rig, "on the new one")
    assert len(rig.link.stored) == 2 and rig.link.states == ["starting", "connected"]


async def test_every_kind_of_disconnection_ends_listening_with_its_cause(rig):
    for cause, reason in (
        (rig.platform.drop_connections, "was lost"),
        (lambda: rig.platform.ask_to_reconnect("link_disabled"), "Socket Mode was turned off"),
        (lambda: rig.platform.emit({"type": "app_uninstalled"}), "uninstalled"),
    ):
        await rig.start()
        await cause()
        await until(lambda reason=reason: any(reason in state for state in rig.link.states))


async def test_the_process_environment_does_not_redirect_the_sdk(rig, monkeypatch):
    for name in ("SLACK_CLIENT_ID", "SLACK_CLIENT_SECRET", "SLACK_BOT_TOKEN"):
        monkeypatch.setenv(name, "other")
    monkeypatch.setenv("HTTP_PROXY", rig.platform.url)
    await rig.start()
    assert await event_for(rig, "hi")


async def test_the_checkup_names_each_fix(rig):
    async def failures(**changes):
        return " ".join(text for passed, text in await checkup.check(rig.settings(**changes)) if not passed)

    assert await failures() == ""
    assert "set SLACK_BOT_TOKEN" in await failures(token="xoxb-wrong")
    assert "set SLACK_APP_TOKEN" in await failures(app_token="xapp-wrong")
    assert "SLACK_APP_TOKEN is not set" in await failures(app_token="")
    assert "must start with xoxb-" in await failures(token=APP_TOKEN, app_token=BOT_TOKEN)
    assert "http://HOST:PORT" in await failures(proxy="no scheme")
    rig.platform.scopes.remove("files:read")
    assert "files:read is needed for reading files" in await failures()


# Sending


async def test_a_failed_send_is_tried_once_and_can_be_found(rig):
    to, slack = rig.to, rig.platform
    slack.throttle_seconds = 20
    slack.fail_next("send", Fault.THROTTLED, Fault.UNAVAILABLE, Fault.LOST_RESPONSE)
    with pytest.raises(RateLimited, match="20 s"):
        await rig.adapter.send(to, page("Once"), key=KEY)
    for lands in (False, True):
        with pytest.raises(MaybeSent):
            await rig.adapter.send(to, page("Once"), key=KEY)
        assert await rig.adapter.find_sent(to, KEY, time.time()) == (slack.messages[0].ref if lands else None)
    assert slack.api.calls["chat.postMessage"] == 3
    assert await rig.adapter.find_sent(to, "another key", time.time()) is None


async def test_a_429_blocks_its_method_in_every_chat_except_for_posts(rig):
    places = [rig.to, replace(rig.to, chat=rig.platform.add_group("other"))]
    rig.platform.throttle_seconds = 600
    rig.platform.fail_next("send", Fault.THROTTLED)
    rig.platform.fail_next("edit", Fault.THROTTLED)
    with pytest.raises(RateLimited):
        await rig.send("Too soon", to=replace(rig.to, chat=rig.platform.add_group("busy")))
    for to in places:
        ref = await rig.send("Old", to=to)
        with pytest.raises(RateLimited):
            await rig.adapter.edit(to, ref, page("New"))
    assert rig.platform.api.calls["chat.update"] == 1


async def test_an_answer_waits_for_a_new_token(rig):
    rig.platform.tokens.remove(BOT_TOKEN)
    with pytest.raises(NotSent, match="SLACK_BOT_TOKEN"):
        await rig.adapter.send(rig.to, page("Hello"), key=KEY)


async def test_a_command_is_answered_in_a_private_channel_that_the_bot_has_not_joined(rig):
    message = await event_for(rig, "/moa why?", chat=rig.platform.add_group("board", joined=False, public=False))
    ref = await rig.adapter.send(message.to, page("Because."), key=KEY)
    assert [(shown.chat, shown.text, shown.only_for) for shown in rig.platform.messages] == [
        (message.to.chat, "Because.", "")
    ]
    with pytest.raises(MessageGone):
        await rig.adapter.edit(message.to, ref, page("Later."))
    with pytest.raises(Rejected, match="invite the bot"):
        await rig.adapter.send(replace(message.to, token=""), page("Unasked"), key=KEY)


# Streams


@pytest.fixture
async def thread_address(rig):
    return (await event_for(rig, "@talaria go", thread=rig.platform.add_thread(rig.chat))).to


async def test_a_stream_grows_and_ends_as_an_ordinary_message(rig, thread_address):
    assert rig.adapter.can_stream(thread_address) and not rig.adapter.can_stream(replace(thread_address, thread=""))
    ref = await rig.adapter.start_stream(thread_address, parse("Hi <"), key=KEY)
    await rig.adapter.update_stream(thread_address, ref, parse("Hi <!here> **all**"), key=KEY)
    (shown,) = rig.platform.messages
    assert shown.streaming and shown.frames == ["Hi <", "Hi <!here> all"]

    await rig.start()  # another process ends it
    assert await rig.adapter.find_sent(thread_address, KEY, time.time()) == ref
    await rig.adapter.end_stream(thread_address, ref, page("Hi `all`", RenderedButton("More", "/more")))
    assert (shown.streaming, shown.text, shown.buttons, shown.pings) == (False, "Hi all", {"More": "/more"}, [])
    assert rig.platform.sessions[thread_address.chat, thread_address.thread] == "active"
    assert not rig.platform.api.calls["agents.sessions.setStatus"]


async def test_a_stream_that_slack_closed_is_still_finished_and_no_longer_shown_as_working(rig, thread_address):
    ref = await rig.adapter.start_stream(thread_address, StyledText("Once"), key=KEY)
    rig.platform.messages[0].streaming = False
    await rig.adapter.end_stream(thread_address, ref, page("Once upon a time."))
    assert (rig.platform.messages[0].text, list(rig.platform.sessions.values())) == ("Once upon a time.", ["active"])


async def test_the_stop_button_is_a_press_of_stop(rig, thread_address):
    ref = await rig.adapter.start_stream(thread_address, StyledText("Once"), key=KEY)
    await rig.platform.press_stop(rig.platform.messages[0], rig.ana)
    await until(lambda: rig.platform.sessions[thread_address.chat, thread_address.thread] == "active")
    press = rig.link.events[-1]
    assert isinstance(press, ButtonPress) and (press.action, press.message, press.to.thread) == (
        "/stop",
        ref,
        thread_address.thread,
    )

    with pytest.raises(Rejected):
        await rig.adapter.update_stream(thread_address, ref, StyledText("Once upon"), key=KEY)
    await rig.adapter.end_stream(thread_address, ref, page("Stopped."))
    assert rig.platform.messages[0].text == "Stopped."


@pytest.mark.parametrize("restart", [False, True])
async def test_deleting_an_open_stream_takes_its_stop_button_away(rig, thread_address, restart):
    ref = await rig.adapter.start_stream(thread_address, StyledText("Once"), key=KEY)
    if restart:
        await rig.start()
    await rig.adapter.delete(thread_address, ref)
    assert (rig.platform.messages, list(rig.platform.sessions.values())) == ([], ["active"])


async def test_an_append_whose_response_was_lost_is_never_repeated(rig, thread_address):
    ref = await rig.adapter.start_stream(thread_address, StyledText("a"), key=KEY)
    rig.platform.throttle_seconds = 0
    rig.platform.fail_next("stream", Fault.THROTTLED, Fault.LOST_RESPONSE)
    for failure in (RateLimited, MaybeSent, Rejected):
        with pytest.raises(failure):
            await rig.adapter.update_stream(thread_address, ref, StyledText("ab"), key=KEY)
    assert rig.platform.messages[0].text == "ab"


@pytest.mark.parametrize("later", ["rewritten", "start" + "*" * 7000])
async def test_a_stream_that_cannot_go_on_falls_back_to_edits(rig, thread_address, later):
    rig.platform.scopes.remove("assistant:write")  # an app that is no agent streams all the same
    ref = await rig.adapter.start_stream(thread_address, StyledText("start"), key=KEY)
    with pytest.raises(Rejected):
        await rig.adapter.update_stream(thread_address, ref, StyledText(later), key=KEY)
    await rig.adapter.edit(thread_address, ref, OutgoingMessage(StyledText(later)))
    assert [(shown.text, shown.streaming) for shown in rig.platform.messages] == [(later, False)]


# Files


async def test_a_voice_clip_in_a_shared_channel_is_described_and_downloaded(rig, tmp_path):
    await event_for(rig, "", files=[File("clip.mp4", b"sound", "video/mp4", voice=True)])
    (clip,) = rig.link.events[-1].attachments
    assert (clip.name, clip.media_type, clip.size, clip.voice) == ("clip.mp4", "audio/mp4", 5, True)
    stub = {"id": clip.ref, "file_access": "check_file_info"}
    await rig.platform.emit(
        {"type": "message", "channel": rig.chat, "user": rig.ana, "ts": "1.000001", "files": [stub]}
    )
    await until(lambda: len(rig.link.stored) == 2)
    assert rig.link.events[-1].attachments == (clip,)

    await rig.adapter.download(clip, tmp_path / "clip", limit=5)
    assert (tmp_path / "clip").read_bytes() == b"sound"
    with pytest.raises(Rejected, match="larger"):
        await rig.adapter.download(clip, tmp_path / "clip", limit=4)


async def test_the_token_is_not_sent_to_a_file_kept_elsewhere(rig, tmp_path):
    (file,) = (await event_for(rig, "", files=[File("plan", b"x")])).attachments
    async with Rig("slack") as elsewhere:
        rig.platform.files[file.ref][0]["url_private_download"] = f"{elsewhere.platform.url}/plan"
        with pytest.raises(Rejected, match="outside Slack"):
            await rig.adapter.download(file, tmp_path / "plan", limit=9)


async def test_a_download_follows_redirects_within_slack_only(rig, tmp_path):
    (file,) = (await event_for(rig, "", files=[File("plan", b"x")])).attachments
    metadata = rig.platform.files[file.ref][0]
    url = metadata["url_private_download"]
    metadata["url_private_download"] = f"{url}?to={url}"
    await rig.adapter.download(file, tmp_path / "plan", limit=9)
    assert (tmp_path / "plan").read_bytes() == b"x"
    async with Rig("slack") as elsewhere:
        metadata["url_private_download"] = f"{url}?to={elsewhere.platform.url}/plan"
        with pytest.raises(Rejected, match="outside Slack"):
            await rig.adapter.download(file, tmp_path / "plan", limit=9)


async def test_an_outsider_is_known_by_their_file_when_the_message_names_no_team(rig):
    await rig.start()
    guest = rig.platform.add_user(2, "guest", team="T0PARTNER")
    for user, team in ((guest, "T0PARTNER"), (rig.ben, None)):
        bare = {"team": None, "user_team": None, "bot_id": None, "subtype": "file_share"}
        files = [{"id": "F1", "user": user, "user_team": team}]
        message = await rig.adapter._parser.parse_message(rig.chat, {"ts": "1.0", "user": user, "files": files, **bare})
        assert message is None if team else not message.sender.bot


async def test_an_upload_lands_in_its_thread(rig, thread_address, tmp_path):
    (tmp_path / "价格.csv").write_bytes(b"rye,4")
    ref = await rig.adapter.upload(thread_address, tmp_path / "价格.csv", key=KEY)
    assert [(shown.thread, shown.files) for shown in rig.platform.messages] == [
        (thread_address.thread, {"价格.csv": b"rye,4"})
    ]
    await rig.adapter.delete(thread_address, ref)
    await rig.adapter.delete(thread_address, ref)
    assert rig.platform.messages == []


async def test_lookups_count_against_slacks_limit_after_a_restart(rig):
    for _ in range(25):
        await rig.adapter.describe_room(rig.to)
    await rig.start()
    for _ in range(25):
        await rig.adapter.describe_room(rig.to)
    with pytest.raises(RateLimited):
        await rig.adapter.describe_room(rig.to)
