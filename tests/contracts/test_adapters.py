"""The contract of `core.platforms.adapter`, checked on each built-in adapter and on the sample plugin's."""

import asyncio
import time
from dataclasses import replace

import pytest

from core.delivery import markdown
from core.delivery.rate_limiter import RateLimiter
from core.delivery.splitting import split
from core.platforms import adapter as protocols
from core.platforms.adapter import (
    CallKind,
    HistoryWindow,
    MaybeSent,
    MenuItem,
    MessageGone,
    NoAccess,
    NotSent,
    OutgoingMessage,
    RateLimited,
    Reaction,
    Receipt,
    Rejected,
    RenderedButton,
)
from core.platforms.incoming import ButtonPress
from core.platforms.styled import StyledText
from core.platforms.types import MAX_ACTION_BYTES, Address, ButtonStyle
from tests.world.platform import Fault, File
from tests.world.platforms import MAIN_PLATFORMS
from tests.world.proxy import proxy_to
from tests.world.rig import Rig, page, until
from tests.world.web_rig import WebRig

FURTHER = {name: pytest.param(name, marks=pytest.mark.servers) for name in ("matrix", "web")}
MENU = [MenuItem("new", "Start afresh", ""), MenuItem("kanban", "Work with the board", "COMMAND [ARGS]")]


def only_on(*names):
    """Limit a test to the adapters with some feature. `test_the_optional_protocols_of_each_platform` checks which."""
    return pytest.mark.parametrize("rig", [FURTHER.get(name, name) for name in names], indirect=True)


@pytest.fixture(params=[*MAIN_PLATFORMS, *FURTHER.values(), "sample"])
async def rig(request):
    if request.param == "sample":
        request.getfixturevalue("sample_plugin")
    async with (WebRig if request.param == "web" else Rig)(request.param, speed=1000) as rig:
        rig.platform.require(*(ability for mark in request.node.iter_markers("abilities") for ability in mark.args))
        await rig.start()
        yield rig


async def paced(rig, call):
    """Wait out the slowest rate limit that two calls in a row can hit, and then make the call."""
    if rig.name != "matrix":  # its adapter paces itself
        await asyncio.sleep(3 / rig.platform.speed)
    return await call


async def test_the_optional_protocols_of_each_platform(rig):
    for protocol in (
        protocols.EditsMessages,
        protocols.SendsTyping,
        protocols.SendsReactions,
        protocols.UploadsFiles,
        protocols.DownloadsFiles,
    ):
        assert isinstance(rig.adapter, protocol)
    assert isinstance(rig.adapter, protocols.StreamsMessages) == (rig.name in ("telegram", "slack"))
    assert isinstance(rig.adapter, protocols.FindsSentMessages) == (rig.name == "slack")
    assert isinstance(rig.adapter, protocols.ReadsHistory) == (rig.name in ("discord", "slack", "matrix"))
    assert isinstance(rig.adapter, protocols.HasMenu) == (rig.name in ("discord", "telegram"))
    assert bool(rig.adapter.limits.dedup_seconds) == (rig.name in ("discord", "matrix", "web"))


# Listening


async def test_a_mention_arrives_without_the_bots_name(rig):
    ref = await rig.platform.say(rig.chat, "", rig.ana, "@talaria is a < b && c > d?")
    message = await rig.link.next_event()
    assert (message.text, message.mentioned) == ("is a < b && c > d?", not rig.to.direct)
    assert (message.sender.id, message.sender.name, message.sender.bot) == (rig.ana, "ana", False)
    assert replace(message.to, token="") == replace(rig.to, reply_to=ref)
    assert "talaria" in rig.link.bot_name.lower()


async def test_other_talk_is_not_a_mention(rig):
    message = await rig.hear("@talaria2 lunch?")
    assert (message.text, message.mentioned) == ("@talaria2 lunch?", False)


async def test_a_private_chat_is_direct(rig):
    chat = rig.platform.direct_chat(rig.ana)
    message = await rig.hear("hello", chat=chat)
    assert (message.to.chat, message.to.thread, message.to.direct) == (chat, "", True)


async def test_a_command_starts_with_a_slash(rig):
    if isinstance(rig.adapter, protocols.HasMenu):
        await rig.adapter.set_menu(MENU)
    message = await rig.hear('/kanban create "Fix it" --assignee default')
    assert message.text == '/kanban create "Fix it" --assignee default'
    await rig.send("Made.", to=message.to)
    assert [(shown.chat, shown.text, shown.only_for) for shown in rig.platform.messages] == [(rig.chat, "Made.", "")]


@pytest.mark.abilities("bots")
async def test_another_bot_is_marked_and_our_own_messages_are_ignored(rig):
    await rig.send("@talaria, said by itself")
    message = await rig.hear("@talaria beep", user=rig.platform.add_user(3, "robot", bot=True))
    assert (message.text, message.sender.bot) == ("beep", True)


@only_on("telegram", "discord", "matrix")
async def test_a_reply_quotes_its_target_and_is_no_typed_mention(rig):
    ref = await rig.send("Paris.")
    message = await rig.hear("Are you sure?", reply_to=ref)
    assert (message.quote.ref, message.quote.text, message.quote.ours, message.mentioned) == (
        ref,
        "Paris.",
        True,
        False,
    )


async def test_events_are_passed_on_in_order(rig):
    await rig.hear("@talaria first")
    rig.link.disk.clear()
    for number in range(20):
        await rig.platform.say(rig.chat, "", (rig.ana, rig.ben)[number % 2], f"@talaria {number}")
    await until(lambda: len(rig.link.events) > 1)
    rig.link.disk.set()
    await until(lambda: len(rig.link.stored) == 21)
    assert rig.link.texts[1:] == [str(number) for number in range(20)]


async def test_a_repeated_event_keeps_its_id(rig):
    await rig.hear("@talaria one")
    await rig.platform.redeliver()
    await rig.hear("@talaria two")
    assert rig.link.texts == ["one", "two"]


async def test_an_event_that_was_not_stored_comes_again_after_a_restart(rig):
    await rig.hear("@talaria stored")
    rig.link.disk.clear()
    await rig.platform.say(rig.chat, "", rig.ana, "@talaria cut off")
    await until(lambda: rig.link.events[-1].text == "cut off")
    await rig.stop()
    rig.link.disk.set()
    await rig.start()
    assert (await rig.link.next_event()).text == "cut off"


async def test_what_was_said_meanwhile_comes_first_after_a_restart(rig):
    await rig.hear("@talaria before")
    await rig.stop()
    for word in ("one", "two", "three"):
        await rig.platform.say(rig.chat, "", rig.ana, f"@talaria {word}")
    await rig.start()
    await until(lambda: len(rig.link.stored) == 4)
    assert rig.link.texts == ["before", "one", "two", "three"]


async def test_a_cut_connection_loses_nothing(rig):
    await rig.hear("@talaria before")
    await rig.platform.drop_connections()
    assert (await rig.hear("@talaria during")).text == "during"
    await until(lambda: rig.link.is_connected)


@pytest.mark.abilities("remote server")
async def test_a_platform_that_went_away_is_reported(rig):
    for site in rig.server.sites:
        await site.stop()
    await rig.platform.drop_connections()
    await rig.server.cleanup()
    await until(lambda: not rig.link.is_connected)


@pytest.mark.abilities("remote server")
async def test_a_wrong_token_is_reported_and_not_shown(rig):
    await rig.stop()
    token = rig.settings().token[:-4] + "0000"
    rig.build(token=token)
    rig.listen()
    await until(lambda: rig.link.states[-1] != "starting")
    assert not rig.link.is_connected
    assert "token" in rig.link.states[-1].lower()
    assert token not in rig.link.states[-1]


@pytest.mark.parametrize("scheme", ["http", "socks5"])
@pytest.mark.abilities("remote server")
async def test_events_sends_and_downloads_go_through_the_proxy_or_not_at_all(rig, scheme, tmp_path):
    async with proxy_to(rig.server.addresses[0][1], scheme) as (proxy, carried):
        await rig.start(proxy=proxy)
        message = await rig.hear("rye", files=[File("a.txt", b"barley")])
        await rig.adapter.download(message.attachments[0], tmp_path / "a.txt", limit=10)
        await rig.send("spelt")
        await rig.stop()
    assert all(word in carried for word in (b"rye", b"barley", b"spelt"))
    rig.build(proxy=proxy)
    with pytest.raises(NotSent):
        await rig.send("Nobody is there")


# Sending


async def test_sending_needs_no_listening(rig):
    await rig.stop()
    rig.build()
    ref = await rig.send("Hello")
    assert [(shown.ref, shown.chat, shown.text) for shown in rig.platform.messages] == [(ref, rig.chat, "Hello")]


async def test_everything_for_a_thread_stays_in_it(rig, tmp_path):
    thread = rig.platform.add_thread(rig.chat)
    to = (await rig.hear("@talaria hi", thread=thread)).to
    assert (to.chat, to.thread) == (rig.chat, thread)
    (file := tmp_path / "report.csv").write_bytes(b"a,b")
    await rig.adapter.send_typing(to)
    await rig.send("First", to=to)
    await paced(rig, rig.send("Second", to=replace(to, reply_to="")))
    await paced(rig, rig.adapter.upload(replace(to, reply_to=""), file, key=rig.key()))
    assert [(shown.chat, shown.thread) for shown in rig.platform.messages] == [(rig.chat, thread)] * 3
    assert rig.platform.typing == [(rig.chat, "" if rig.name == "matrix" else thread)]  # there it is the whole room's
    assert rig.platform.messages[-1].files == {"report.csv": b"a,b"}


async def test_text_stays_text_and_pings_nobody(rig):
    text = "*a* _b_ `c` ~~d~~ [e](f) <b>g</b> &amp; my_var @everyone @here <@&123> <!channel> <@U1>\n# h\n> i\n- j"
    ref = await rig.send(text)
    await paced(rig, rig.adapter.edit(rig.to, ref, page(text + "!")))
    [shown] = rig.platform.messages
    # On Telegram only code keeps a name from being read as a mention.
    names = "@everyone@here@U1" if rig.platform.name == "telegram" else ""
    assert (shown.frames, shown.code, shown.pings) == ([text, text + "!"], names, [])


@pytest.mark.parametrize(
    "source",
    ["😀" * 2100, "w" * 5000, "*_<&" * 1200, "```py\n" + "x = a < b  # `c`\n" * 530 + "```"],
    ids=["emoji", "word", "markup", "code"],
)
async def test_what_fits_is_accepted_whole(rig, source):
    body = markdown.parse(source) if source.startswith("```") else StyledText(source)
    for part in split(body, rig.adapter.fits, rig.adapter.limits.max_characters):
        await paced(rig, rig.adapter.send(rig.to, OutgoingMessage(part), key=rig.key()))
    seen = "".join(shown.code if body.marks else shown.text for shown in rig.platform.messages)
    assert "".join(seen.split()) == "".join(body.text.split())
    assert not rig.adapter.fits(StyledText("w" * (rig.adapter.limits.max_characters + 1)))


async def test_an_edit_replaces_text_and_buttons_and_may_change_nothing(rig):
    ref = await rig.send("Allow?", (RenderedButton("Allow", "/approve 1"),))
    for _ in range(2):
        await paced(rig, rig.adapter.edit(rig.to, ref, page("Allowed.")))
    assert [(shown.text, shown.buttons) for shown in rig.platform.messages] == [("Allowed.", {})]


async def test_a_deleted_message_can_be_deleted_but_not_edited(rig):
    ref = await rig.send("Soon gone")
    for _ in range(2):
        await paced(rig, rig.adapter.delete(rig.to, ref))
    assert rig.platform.messages == []
    with pytest.raises(MessageGone):
        await paced(rig, rig.adapter.edit(rig.to, ref, page("Back?")))


async def test_a_button_works_after_a_restart(rig):
    action = "/approve ".ljust(MAX_ACTION_BYTES, "7")
    ref = await rig.send(
        "Allow?",
        (RenderedButton("Allow", action, ButtonStyle.GOOD), RenderedButton("Deny", "/deny 7", ButtonStyle.DANGER)),
    )
    await rig.start()
    await rig.platform.press(rig.platform.messages[0], rig.ben, "Allow")
    pressed = await rig.link.next_event()
    assert isinstance(pressed, ButtonPress)
    assert (pressed.action, pressed.message, pressed.sender.id, pressed.to.chat) == (action, ref, rig.ben, rig.chat)


async def test_a_press_in_a_thread_is_addressed_to_it(rig):
    to = (await rig.hear("@talaria hi", thread=rig.platform.add_thread(rig.chat))).to
    await rig.send("Allow?", (RenderedButton("Allow", "/approve 1"),), to=to)
    await rig.platform.press(rig.platform.messages[0], rig.ana, "Allow")
    pressed = await rig.link.next_event()
    assert (pressed.to.chat, pressed.to.thread, pressed.to.direct) == (to.chat, to.thread, rig.to.direct)


async def test_a_notice_is_shown_only_to_whoever_pressed(rig):
    rig.platform.require("ephemeral messages")
    await rig.send("Allow?", (RenderedButton("Allow", "/approve 1"),))
    rig.link.receipt = Receipt(admitted=False, notice="Only an admin can answer this.")
    await paced(rig, rig.platform.press(rig.platform.messages[0], rig.ben, "Allow"))
    [notice] = await until(lambda: rig.platform.messages[1:])
    assert (notice.text, notice.only_for) == ("Only an admin can answer this.", rig.ben)


@pytest.mark.abilities("groups")
async def test_keeping_to_the_stated_limits_causes_no_429(rig):
    rig.platform.require("many messages")
    await rig.stop()
    rig.platform.speed = 200
    await asyncio.sleep(1 / 200)  # a new adapter cannot know of the last one's calls
    limiter = RateLimiter(rig.build().limits.rate_limits)

    async def answer(to):
        async with limiter.permit(to, CallKind.SEND):
            ref = await rig.send("…", to=to)
        async with limiter.permit(to, CallKind.EDIT):
            await rig.adapter.edit(to, ref, page("Done"))

    people = [rig.platform.add_user(number, f"user{number}") for number in range(10, 70)]
    private = [Address(rig.name, rig.platform.direct_chat(person), direct=True) for person in people]
    await asyncio.gather(*map(answer, [rig.to] * 12 + private))
    assert [shown.text for shown in rig.platform.messages] == ["Done"] * 72


# Failing


@pytest.mark.parametrize("call", ["send", "edit"])
@pytest.mark.parametrize(
    ("fault", "errors"),
    [
        (Fault.THROTTLED, RateLimited),
        (Fault.UNAVAILABLE, (NotSent, MaybeSent)),
        (Fault.SERVER_ERROR, MaybeSent),
        (Fault.GATEWAY_TIMEOUT, MaybeSent),
        (Fault.FORBIDDEN, NoAccess),
        (Fault.LOST_RESPONSE, MaybeSent),
        (Fault.REFUSED, Rejected),
    ],
)
async def test_a_failure_raises_the_right_error_and_is_not_retried(rig, call, fault, errors):
    ref = await rig.send("Old")
    rig.platform.throttle_seconds = 20
    rig.platform.fail_next(call, fault)
    with pytest.raises(errors) as failure:
        await paced(rig, rig.send("New") if call == "send" else rig.adapter.edit(rig.to, ref, page("New")))
    assert [shown.text for shown in rig.platform.messages].count("New") == (fault is Fault.LOST_RESPONSE)
    assert fault is not Fault.THROTTLED or failure.value.seconds == 20
    assert rig.settings().token not in str(failure.value)


@pytest.mark.abilities("remote server")
async def test_a_send_that_never_connected_raises_not_sent(rig):
    await rig.stop()
    await rig.server.cleanup()
    rig.build()
    with pytest.raises(NotSent):
        await rig.send("Hello")


@only_on("discord", "matrix")
async def test_a_repeat_under_one_key_is_dropped_even_after_a_restart(rig):
    rig.platform.fail_next("send", Fault.LOST_RESPONSE)
    with pytest.raises(MaybeSent):
        await rig.adapter.send(rig.to, page("Once"), key="k" * 25)
    await rig.start()
    ref = await rig.adapter.send(rig.to, page("Once"), key="k" * 25)
    assert [shown.ref for shown in rig.platform.messages] == [ref]


@only_on("slack")
async def test_a_send_whose_response_was_lost_can_be_found(rig):
    since, key = time.time(), rig.key()
    assert await rig.adapter.find_sent(rig.to, key, since) is None
    rig.platform.fail_next("send", Fault.LOST_RESPONSE)
    with pytest.raises(MaybeSent):
        await rig.adapter.send(rig.to, page("Once"), key=key)
    await rig.start()
    assert await rig.adapter.find_sent(rig.to, key, since) == rig.platform.messages[0].ref


@only_on("web")
async def test_a_repeat_under_one_key_changes_nothing_even_after_a_restart(rig):
    ref = await rig.adapter.send(rig.to, page("Once"), key="k" * 25)
    await rig.start()
    assert await rig.adapter.send(rig.to, page("Twice"), key="k" * 25) == ref
    assert [shown.text for shown in rig.platform.messages] == ["Once"]


# Optional protocols


@only_on("telegram", "slack")
async def test_a_stream_grows_and_a_later_process_can_end_it(rig):
    if rig.name == "telegram":
        to = (await rig.hear("hi", chat=rig.platform.direct_chat(rig.ana))).to
    else:
        to = (await rig.hear("@talaria hi", thread=rig.platform.add_thread(rig.chat))).to
    assert rig.adapter.can_stream(to)
    ref = await rig.adapter.start_stream(to, StyledText("One"), key=(key := rig.key()))
    await paced(rig, rig.adapter.update_stream(to, ref, StyledText("One two"), key=key))
    assert [shown.text for shown in (rig.platform.messages if ref else rig.platform.drafts)][-1] == "One two"
    await rig.start()
    final = page("One two three", (RenderedButton("More", "/more"),))
    await paced(rig, rig.adapter.end_stream(to, ref, final) if ref else rig.adapter.send(to, final, key=key))
    [shown] = rig.platform.messages
    assert (shown.text, list(shown.buttons), shown.streaming) == ("One two three", ["More"], False)


async def test_a_reaction_replaces_the_last_one(rig):
    to = (await rig.hear("@talaria hi")).to
    await rig.adapter.react(to, Reaction.SEEN)
    [seen] = rig.platform.reactions[to.reply_to]
    await rig.start()
    await paced(rig, rig.adapter.react(to, Reaction.DONE))
    [done] = rig.platform.reactions[to.reply_to]
    assert done != seen


async def test_a_file_is_fetched_only_on_request_and_within_the_limit(rig, tmp_path):
    message = await rig.hear("@talaria read this", files=[File("notes.txt", b"x" * 1000, "text/plain")])
    [file] = message.attachments
    assert (message.text, message.mentioned) == ("read this", not rig.to.direct)
    assert (file.name, file.media_type, file.size, file.voice) == ("notes.txt", "text/plain", 1000, False)
    assert rig.platform.downloads == []
    await rig.adapter.download(file, tmp_path / "whole", limit=1000)
    assert (tmp_path / "whole").read_bytes() == b"x" * 1000
    with pytest.raises(Rejected):
        await rig.adapter.download(file, tmp_path / "cut", limit=999)


async def test_a_voice_note_is_marked(rig):
    note = File("voice.ogg", b"OggS", "audio/ogg", voice=True)
    message = await rig.hear("", chat=rig.platform.direct_chat(rig.ana), files=[note])
    assert [file.voice for file in message.attachments] == [True]


@only_on("telegram", "discord")
async def test_a_menu_too_long_keeps_its_first_items(rig):
    await rig.adapter.set_menu([*MENU, *(MenuItem(f"skill-{n}", "Long. " * 99, "ARG " * 99) for n in range(200))])
    assert rig.platform.menu[:2] == ["new", "kanban"]


@only_on("discord", "slack", "matrix")
async def test_history_has_a_threads_latest_messages_and_a_chats_threads(rig):
    first = await rig.hear("in the channel")
    thread = rig.platform.add_thread(rig.chat)
    await rig.send("Hello", to=(await rig.hear("old news", thread=thread)).to)
    heard = []
    for text in ("one", "two", "three"):
        await asyncio.sleep(0.003)  # Discord's times are in milliseconds
        heard.append(await rig.hear(text, thread=thread, user=rig.ben))
    one, two, _ = heard

    async def read(at, *window, **more):
        return [each for each in await rig.adapter.read_history(at, HistoryWindow(*window, **more)) if each.text]

    found = await read(one.to, 50)
    assert [(each.text, each.ours) for each in found[:3]] == [("old news", False), ("Hello", True), ("one", False)]
    assert (found[2].author, found[2].author_id, found[2].thread) == ("ben", rig.ben, thread)
    assert found[2].sent_at == one.sent_at and found[2].link.startswith("https://")
    assert [each.text for each in await read(one.to, 2)] == ["two", "three"]
    assert [each.text for each in await read(one.to, 50, one.sent_at, two.sent_at)] == ["one", "two"]
    assert [each.text for each in await read(first.to, 50)] == ["in the channel"]
    assert [each.text for each in await read(first.to, 50, max_threads=1)][:2] == ["in the channel", "old news"]
