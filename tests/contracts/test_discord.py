"""Behaviour that is specific to Discord, through discord.py against the simulator."""

import asyncio
from dataclasses import replace
from datetime import timedelta

import pytest

from adapters.common import catch_up
from adapters.discord import backlog, client, interactions
from adapters.discord.checkup import check
from core.platforms.adapter import (
    MaybeSent,
    MenuItem,
    MessageGone,
    NotSent,
    RateLimited,
    Reaction,
    Receipt,
    Rejected,
    RenderedButton,
)
from tests.world.discord import BOT_ROLE, FORUM, INVITED_WITH
from tests.world.discord_api import BOT, CREATE_THREADS, HISTORY, VIEW
from tests.world.platform import Fault, File
from tests.world.rig import Rig, page, until

MENU = [MenuItem("status", "Show the session", ""), MenuItem("moa", "Ask several models", "QUESTION")]


@pytest.fixture
async def rig(monkeypatch):
    monkeypatch.setattr(client, "IDENTIFY_INTERVAL_SECONDS", 0)
    async with Rig("discord", speed=1000) as rig:
        await rig.start(auto_thread=True)
        await rig.adapter.set_menu(MENU)
        rig.api = rig.platform.api
        yield rig


def places(rig):
    return [(shown.text, shown.chat, shown.thread) for shown in rig.platform.messages]


def texts(rig):
    return [shown.text for shown in rig.platform.messages]


# Who said what


@pytest.mark.parametrize("mention", [f"<@{BOT}>", f"<@!{BOT}>", f"<@&{BOT_ROLE}>"])
async def test_each_way_to_name_the_bot(rig, mention):
    message = await rig.hear(f"{mention} hello")
    assert (message.text, message.mentioned) == ("hello", True)


async def test_other_mentions_become_names_and_do_not_address_the_bot(rig):
    role = rig.platform.add_role("oncall", rig.ana)
    message = await rig.hear(f"@everyone ask <@{rig.ben}> or <@&{role}> in <#{rig.chat}> <:wave:123>")
    assert (message.text, message.mentioned) == ("@everyone ask @ben or @oncall in #ops :wave:", False)
    assert message.sender.groups == (role,)


async def test_a_webhook_is_anonymous_whatever_its_name(rig):
    hook = rig.platform.add_user(9, "ana")
    message = await rig.hear("", user=hook, webhook_id=hook, embeds=[{"type": "rich", "title": "Build failed"}])
    assert (message.sender.id, message.sender.bot, message.sender.anonymous, message.text) == (
        hook,
        True,
        True,
        "Build failed",
    )


async def test_notices_link_previews_and_unreadable_events_start_nothing(rig):
    first = await rig.hear("@talaria one")
    await rig.platform.say(rig.chat, "", rig.ana, "pinned a message", type=6)
    rig.platform.announce("MESSAGE_UPDATE", rig.platform.channels[rig.chat].messages[first.id] | {"content": "x"})
    rig.platform.gateway.dispatch("MESSAGE_CREATE", {"channel_id": rig.chat})
    await rig.hear("two")
    assert [event.text for event in rig.link.events] == ["one", "two"]


async def test_a_forward_is_quoted_with_its_files(rig):
    copy = rig.platform.new_message(rig.platform.channels[rig.chat], rig.ben, f"/yolo <@{BOT}>\nplease")
    copy["attachments"] = [rig.api.attach(File("plan.txt", b"plan"))]
    source = {"type": 1, "message_id": copy["id"], "channel_id": rig.chat}
    message = await rig.hear("", message_reference=source, message_snapshots=[{"message": copy}])
    assert (message.text, message.mentioned, message.quote) == ("> /yolo\n> please", False, None)
    assert [file.name for file in message.attachments] == ["plan.txt"]


async def test_a_reply_to_a_deleted_message_has_no_quote(rig):
    assert (await rig.hear("@talaria this", reply_to="123")).quote is None


# Threads


async def test_a_mention_gets_one_thread_once_there_is_something_to_show(rig):
    message = await rig.hear("@talaria plan the\nlaunch " + "😀" * 99)
    assert (message.opens_thread, message.to.chat, message.to.thread) == (True, rig.chat, message.id)
    await rig.adapter.react(message.to, Reaction.SEEN)
    assert message.id not in rig.platform.channels
    await asyncio.gather(rig.adapter.send_typing(message.to), rig.send("Sure", to=message.to))
    assert places(rig) == [("Sure", rig.chat, message.id)]
    assert rig.platform.channels[message.id].name.startswith("plan the launch 😀")
    assert (rig.api.calls.count("thread"), rig.platform.reactions[message.id]) == (1, ["👀"])
    again = await rig.hear("@talaria go on", thread=message.id)
    assert (again.opens_thread, again.to.chat, again.to.thread) == (False, rig.chat, message.id)


async def test_where_no_thread_is_opened(rig):
    no_threads = rig.platform.add_group("barred", denied=CREATE_THREADS)
    quiet = rig.platform.add_group("quiet")
    await rig.start(auto_thread=True, no_thread_channels=[quiet])
    for chat in (no_threads, quiet, rig.platform.direct_chat(rig.ana)):
        assert (await rig.hear("@talaria hi", chat=chat)).to.thread == ""
    for text in ("no mention", "@talaria /status", "/status"):
        assert (await rig.hear(text)).to.thread == ""


async def test_a_thread_is_still_opened_after_a_restart_or_a_lost_response(rig):
    message = await rig.hear("@talaria plan")
    await rig.start()
    rig.platform.fail_next("thread", Fault.LOST_RESPONSE)
    with pytest.raises(MaybeSent):
        await rig.send("Sure", to=message.to)
    await rig.send("Sure", to=message.to)
    assert (places(rig), rig.platform.channels[message.id].name) == ([("Sure", rig.chat, message.id)], "plan")


@pytest.mark.parametrize("fault", [Fault.REFUSED, Fault.THROTTLED])
async def test_without_a_thread_the_answer_goes_to_the_channel(rig, fault):
    message = await rig.hear("@talaria plan")
    rig.platform.throttle_seconds = 300
    rig.platform.fail_next("thread", fault)
    await rig.adapter.edit(message.to, await rig.send("Su", to=message.to), page("Sure"))
    assert places(rig) == [("Sure", rig.chat, "")]


async def test_what_was_meant_for_a_deleted_thread_does_not_reach_the_channel(rig):
    message = await rig.hear("@talaria secret", thread=rig.platform.add_thread(rig.chat))
    del rig.platform.channels[message.to.thread]
    with pytest.raises(Rejected):
        await rig.send("Secret", to=message.to)
    assert places(rig) == []


async def test_an_archived_thread_takes_no_edit_but_keeps_its_address(rig):
    to = (await rig.hear("@talaria hi", thread=rig.platform.add_thread(rig.chat))).to
    ref = await rig.send("Old", to=to)
    rig.platform.archive(to.thread)
    with pytest.raises(MessageGone):
        await rig.adapter.edit(to, ref, page("New"))
    again = await rig.hear("back", thread=to.thread)
    assert (again.to.chat, again.to.thread) == (rig.chat, to.thread)


async def test_a_forum_post_is_a_thread_that_holds_its_own_first_message(rig):
    forum = rig.platform.add_group("help", kind=FORUM)
    post = rig.platform.add_thread(forum)
    message = await rig.hear("@talaria help", chat=forum, thread=post, id=post)
    await rig.adapter.react(message.to, Reaction.SEEN)
    await rig.send("Here", to=message.to)
    assert (places(rig), rig.platform.reactions[post]) == ([("Here", forum, post)], ["👀"])


@pytest.mark.parametrize("denied", [0, HISTORY])
async def test_an_answer_is_a_reply_where_that_is_allowed(rig, denied):
    message = await rig.hear("hi", chat=rig.platform.add_group("room", denied=denied))
    await rig.send("Hello", to=message.to)
    assert rig.platform.messages[0].reply_to == ("" if denied else message.id)


# Slash commands


async def test_the_menu_is_published_only_when_it_changes(rig):
    await rig.start()
    await rig.adapter.set_menu(MENU)
    assert rig.api.calls.count("set_menu") == 1
    await rig.adapter.set_menu([*MENU, MenuItem("Deploy", "", "WHERE"), MenuItem("no spaces", "x", "")])
    assert rig.platform.menu == ["status", "moa", "deploy"]


async def test_a_command_is_acknowledged_after_it_is_stored_and_before_it_is_answered(rig):
    rig.link.disk.clear()
    await rig.platform.say(rig.chat, "", rig.ana, "/moa why?")
    [message] = await until(lambda: rig.link.events)
    answering = asyncio.create_task(rig.send("Because", to=message.to))
    await rig.adapter.send_typing(message.to)
    assert "acknowledge" not in rig.api.calls
    rig.link.disk.set()
    [interaction] = rig.api.interactions.values()
    assert (message.text, message.mentioned, await answering) == ("/moa why?", True, interaction.original)


async def test_only_the_first_answer_fills_the_placeholder_even_across_a_restart(rig):
    to = (await rig.hear("/moa why?")).to
    rig.platform.fail_next("send", Fault.LOST_RESPONSE)
    with pytest.raises(MaybeSent):
        await rig.adapter.send(to, page("Fir"), key="first")
    await rig.start()
    await rig.send("Second", to=to)
    await rig.adapter.edit(to, await rig.adapter.send(to, page("Firs"), key="first"), page("First"))
    assert texts(rig) == ["First", "Second"]


async def test_a_late_answer_goes_to_the_channel(rig, monkeypatch):
    to = (await rig.hear("/status")).to
    monkeypatch.setattr(interactions, "TOKEN_LIFETIME_SECONDS", -1)
    ref = await rig.send("Late", to=to)
    assert texts(rig) == ["Late"]
    assert ref not in [interaction.original for interaction in rig.api.interactions.values()]


async def test_a_command_that_was_acknowledged_too_late_is_still_answered(rig):
    rig.platform.fail_next("acknowledge", Fault.UNAVAILABLE)
    await rig.send("Here", to=(await rig.hear("/status")).to)
    assert texts(rig) == ["Here"]


async def test_a_command_works_in_a_channel_that_the_bot_cannot_see(rig, tmp_path):
    to = (await rig.hear("/moa why?", chat=rig.platform.add_group("closed", denied=VIEW))).to
    await rig.adapter.edit(to, await rig.send("Fir", to=to), page("First", (RenderedButton("More", "/more"),)))
    await rig.adapter.delete(to, await rig.send("Preview", to=to))
    await rig.platform.press(rig.platform.messages[0], rig.ana, "More")
    (file := tmp_path / "a.txt").write_text("a")
    await rig.adapter.upload((await rig.link.next_event()).to, file, key=rig.key())
    assert [(shown.text, shown.files) for shown in rig.platform.messages] == [("First", {}), ("", {"a.txt": b"a"})]


async def test_a_strangers_command_leaves_nothing(rig):
    rig.link.receipt = Receipt(admitted=False)
    await rig.hear("/status")
    await until(lambda: "delete" in rig.api.calls and not rig.platform.channels[rig.chat].messages)
    assert texts(rig) == []


# The connection


@pytest.mark.parametrize("how", ["cut", "ask_to_reconnect"])
async def test_a_session_is_resumed_and_the_gap_is_reported(rig, how):
    getattr(rig.platform.gateway, how)()
    assert (await rig.hear("during")).text == "during"
    await until(lambda: len(rig.link.states) == 4)
    assert rig.link.states == ["starting", "connected", "Discord closed the connection", "connected"]
    assert (rig.platform.gateway.identifies, rig.platform.gateway.resumes) == (1, 1)


async def test_a_session_that_cannot_be_resumed_is_caught_up(rig):
    await rig.platform.drop_connections(resumable=False)
    assert (await rig.hear("during")).text == "during"
    assert rig.platform.gateway.identifies == 2


async def test_catching_up_covers_threads_private_chats_and_roles_and_precedes_new_messages(rig):
    role, thread = rig.platform.add_role("staff", rig.ben), rig.platform.add_thread(rig.chat)
    rig.platform.add_group("idle")
    await rig.hear("known", chat=rig.platform.direct_chat(rig.ana))
    await rig.stop()
    for number in range(250):
        await rig.platform.say(rig.chat, "", rig.ana, str(number))
    await rig.platform.say(rig.chat, thread, rig.ben, "in a thread")
    await rig.platform.say(rig.platform.direct_chat(rig.ana), "", rig.ana, "in private")
    await rig.platform.say(rig.platform.direct_chat(rig.ben), "", rig.ben, "for the first time")
    rig.platform.fail_next("history", Fault.UNAVAILABLE)
    await rig.start(allow_from=[rig.ben, "404", "a name"], allowed_roles=[role])
    await rig.platform.say(rig.chat, "", rig.ana, "250")
    await until(lambda: len(rig.link.stored) == 255)
    by_text = {event.text: event for event in rig.link.stored.values()}
    assert [text for text in by_text if text.isdigit()] == [str(number) for number in range(251)]
    assert (by_text["in a thread"].to.thread, by_text["in a thread"].sender.groups) == (thread, (role,))
    assert by_text["in private"].to.direct and by_text["for the first time"].to.direct
    assert (rig.api.calls.count("history"), rig.api.calls.count("member")) == (9, 2)


@pytest.mark.parametrize("is_private", [False, True])
async def test_catching_up_finds_a_thread_that_was_archived_meanwhile(rig, monkeypatch, is_private):
    monkeypatch.setattr(backlog, "_MIN_ARCHIVE_DELAY", timedelta(0))
    thread = rig.platform.add_private_thread(rig.chat, rig.ana) if is_private else rig.platform.add_thread(rig.chat)
    await rig.stop()
    await rig.platform.say(rig.chat, thread, rig.ana, "last Friday")
    rig.platform.archive(thread)
    await rig.start()
    message = await rig.link.next_event()
    assert (message.text, message.to.chat, message.to.thread) == ("last Friday", rig.chat, thread)


async def test_the_read_cursor_does_not_pass_a_message_that_is_not_stored(rig, monkeypatch):
    monkeypatch.setattr(catch_up, "SAVE_DELAY_SECONDS", 0)
    slow, store = rig.platform.add_group("slow"), rig.link.accept
    rig.link.accept = lambda event: asyncio.Future() if event.text == "stuck" else store(event)
    await rig.platform.say(slow, "", rig.ana, "stuck")
    await rig.hear("overtakes")
    await rig.stop()
    rig.link.accept = store
    await rig.start()
    assert (await rig.link.next_event()).text == "stuck"


async def test_the_read_cursor_moves_while_the_bot_runs(rig, monkeypatch):
    monkeypatch.setattr(catch_up, "SAVE_DELAY_SECONDS", 0)
    message = await rig.hear("one")
    await until(lambda: message.id in rig.link.noted.values())


async def test_a_first_start_answers_no_old_message():
    async with Rig("discord") as rig:
        await rig.platform.say(rig.chat, "", rig.ana, "@talaria long ago", id="1000")
        await rig.start()
        await rig.hear("one")
        await rig.start()
        await rig.hear("two")
        assert rig.link.texts == ["one", "two"]


async def test_a_missing_intent_names_its_setting(rig):
    await rig.stop()
    rig.platform.gateway.content_intent = False
    with pytest.raises(Rejected, match="Message Content Intent"):
        await rig.build().listen(rig.link)


async def test_the_last_connections_of_the_day_are_spaced_out(rig):
    await rig.stop()
    rig.platform.gateway.identifies_left = 110
    rig.build()
    rig.listen()
    await until(lambda: rig.link.states[-1] != "starting")
    assert rig.link.states[-1] == "Discord allows only 110 more connections today, so the next waits 864 s"
    assert rig.platform.gateway.identifies == 1


async def test_a_rate_lower_than_the_stated_one_causes_no_429(rig):
    rig.api.rates["send"] = (1, 60_000)
    await rig.send("One")
    with pytest.raises(RateLimited) as failure:
        await rig.send("Two")
    assert (failure.value.seconds > 50, rig.api.calls.count("send")) == (True, 1)
    await rig.send("Elsewhere", to=replace(rig.to, chat=rig.platform.add_group("other")))


@pytest.mark.parametrize(
    ("kind", "ban_page"),
    [("text/html", "<h1>Error 1015</h1>"), ("application/json", '{"code": 0, "message": "You are being blocked"}')],
)
async def test_a_blocked_ip_address_waits_everywhere_for_as_long_as_it_is_told(rig, kind, ban_page):
    rig.api.ban = {"body": ban_page.encode(), "headers": {"Content-Type": kind, "Retry-After": "900"}}
    for chat in (rig.chat, rig.platform.add_group("other")):
        with pytest.raises(RateLimited) as failure:
            await rig.send("Hello", to=replace(rig.to, chat=chat))
        assert failure.value.everywhere and failure.value.seconds > 800
    assert rig.api.calls.count("send") == 1


async def test_calls_that_the_core_does_not_count_cause_no_429(rig):
    rig.platform.speed = 20
    await asyncio.sleep(1 / 20)  # a new adapter cannot know of the last one's calls
    await rig.start(auto_thread=True)
    for number in range(30):
        await rig.platform.say(rig.chat, "", rig.ana, f"@talaria {number}")
    await until(lambda: len(rig.link.stored) == 30)
    asked = [message.to for message in rig.link.stored.values()]
    reactions = (rig.adapter.react(to, Reaction.DONE) for to in asked[:4])
    await asyncio.gather(*reactions, *(rig.send("Hi", to=to) for to in asked))
    assert len({shown.thread for shown in rig.platform.messages}) == 30


async def test_answers_wait_for_a_good_token(rig):
    rig.platform.token = "reset"
    with pytest.raises(NotSent, match="DISCORD_BOT_TOKEN"):
        await rig.send("Hello")


# Files


async def test_an_expired_url_is_renewed(rig, tmp_path):
    message = await rig.hear("", files=[File("a.txt", b"a"), File("b.txt", b"b")])
    rig.api.signature += 1
    await rig.adapter.download(message.attachments[1], tmp_path / "file", limit=10)
    assert (tmp_path / "file").read_bytes() == b"b"
    del rig.platform.channels[rig.chat].messages[message.id]
    with pytest.raises(Rejected):
        await rig.adapter.download(message.attachments[0], tmp_path / "file", limit=10)


async def test_an_upload_keeps_its_name_and_a_bad_one_is_refused_unsent(rig, tmp_path):
    (file := tmp_path / '報告 "v2".txt').write_text("ok")
    await rig.adapter.upload(rig.to, file, key=rig.key())
    assert rig.platform.messages[0].files == {file.name: b"ok"}
    with pytest.raises(Rejected, match="cannot be read"):
        await rig.adapter.upload(rig.to, tmp_path / "absent", key=rig.key())
    assert rig.api.calls.count("send") == 1


# The doctor


async def test_the_checkup_names_each_fix(rig):
    async def problems(**options):
        return " ".join(finding for good, finding in await check(rig.settings(**options)) if not good)

    assert await problems() == ""
    assert "DISCORD_BOT_TOKEN" in await problems(token="wrong")
    rig.platform.gateway.content_intent = False
    rig.platform.servers[0]["permissions"] = str(INVITED_WITH & ~HISTORY)
    assert "Turn on Message Content Intent" in await problems()
    assert "In team the bot may not: read message history." in await problems()
    rig.platform.servers.clear()
    assert f"client_id={BOT}&scope=bot+applications.commands&permissions={INVITED_WITH}" in await problems()
    assert rig.platform.gateway.identifies == 1
