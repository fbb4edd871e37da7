"""Matrix's parsing and rendering. Anyone in a room can send any JSON as an event's content."""

from datetime import UTC

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.matrix import rendering
from adapters.matrix.encryption.directory import Peer
from adapters.matrix.events import Event
from adapters.matrix.parsing import EventParser
from adapters.matrix.rooms import Members
from adapters.matrix.settings import MatrixSettings
from core.base.text import Style
from core.delivery import markdown
from core.history.quoting import format_time
from core.platforms.incoming import IncomingMessage
from core.platforms.styled import Mark, StyledText
from core.platforms.types import Address
from core.storage import records

ME, BEN = "@bot:example.org", "@ben:example.org"
FIELDS = (
    *("body", "formatted_body", "msgtype", "filename", "file", "key", "url", "info", "size", "mimetype", "geo_uri"),
    *("m.mentions", "user_ids", "m.relates_to", "rel_type", "event_id", "m.in_reply_to", "m.new_content"),
)
WORDS = ("m.text", "m.file", "m.location", "m.thread", "m.replace", "$1", ME, "!new", "\ud800", "> <a> b\n\n")
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=9) | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(FIELDS), inner, max_size=5),
    max_leaves=12,
)


def parse(content, direct=False, kind="m.room.message", **options):
    members = Members(frozenset({BEN}), frozenset(), {ME: "Talaria Bot", BEN: "Ben"})
    parser = EventParser(MatrixSettings(**options), ME, members, direct=direct)
    return parser.message(Event("!room", "$id", BEN, kind, content, 1, {}), None)


def pill(user, label):
    return f'<a href="https://matrix.to/#/{user}">{label}</a>'


@pytest.mark.parametrize(
    ("body", "markup", "text", "mentioned"),
    [
        ("Talaria Bot: !new", f"{pill(ME, 'Talaria Bot')}: !new", "/new", True),
        ("ask R&D now", f"ask {pill('%40bot%3Aexample.org', 'R&amp;D')} now", "ask now", True),
        (f"[{ME}](https://matrix.to/#/{ME}) hi", f"{pill(ME, ME)} hi", "hi", True),
        (f"{ME}, hi", "", "hi", True),
        ("@bot hi", "", "hi", True),
        ("@bot:example.org.evil hi", "", "@bot:example.org.evil hi", False),
        ("@bot:other.org hi", "", "@bot:other.org hi", False),
        ("mail me@bot now, Talaria Bot is slow", "", "mail me@bot now, Talaria Bot is slow", False),
        (f"> <{ME}> old\n> words\n\nyes", f"<mx-reply>{pill(ME, ME)}</mx-reply>yes", "yes", False),
        ("!!! wow", "", "!!! wow", False),
    ],
)
def test_a_mention_is_found_in_each_clients_form_and_nowhere_else(body, markup, text, mentioned):
    message = parse({"body": body, "formatted_body": markup, "m.relates_to": {"m.in_reply_to": {"event_id": "$1"}}})
    assert (message.text, message.mentioned) == (text, mentioned)


def test_the_settings_decide_where_a_thread_opens_and_who_is_a_bot():
    talk, mention = {"body": "hi", "msgtype": "m.notice"}, {"body": "@bot hi"}
    assert (parse(talk).to.thread, parse({"body": "!new"}).to.thread, parse(talk, True).to.thread) == ("$id", "", "")
    assert parse(talk, True, dm_auto_thread=True).opens_thread
    assert [parse(each, True, dm_mention_threads=True).opens_thread for each in (talk, mention)] == [False, True]
    assert (parse(talk).sender.bot, parse(talk, process_notices=True).sender.bot) == (True, False)
    assert MatrixSettings(ignore_user_patterns="^@irc_,^@ben:").ignores(BEN)


def test_stickers_polls_and_places_are_given_as_text():
    assert parse({"body": "A cat"}, kind="m.sticker").text == "[Sticker: A cat]"
    poll = {"org.matrix.msc1767.text": "Lunch?\n1. Yes"}
    assert parse(poll, kind="org.matrix.msc3381.poll.start").text == "[Poll]\nLunch?\n1. Yes"
    assert parse({"msgtype": "m.location", "body": "Here", "geo_uri": "geo:1,2"}).text == "Here\ngeo:1,2"


@settings(max_examples=40)
@given(st.dictionaries(st.sampled_from(FIELDS), JSON))
def test_any_content_gives_a_message_that_can_be_stored(content):
    message = parse(content)
    assert records.load(IncomingMessage, records.dump(message).encode()) == message


@pytest.mark.parametrize(
    ("stamp", "shown"),
    [(86_400_000, "1970-01-02 00:00"), (2**53 - 1, "9999-01-01 00:00"), (-(2**52), "1970-01-01 00:00")],
)
def test_any_time_that_another_homeserver_claims_can_be_shown(stamp, shown):
    assert format_time(Event.parse("!room", {"origin_server_ts": stamp}).sent_at, UTC) == shown


@pytest.mark.parametrize(("claimed", "size"), [(12, 12), (-1, None), (10**400, None)], ids=range(3))
def test_an_impossible_size_of_a_file_is_taken_as_unknown(claimed, size):
    assert parse({"msgtype": "m.file", "info": {"size": claimed}}).attachments[0].size == size


@pytest.mark.parametrize("length", [0, 42, 43, 44])
def test_a_devices_key_of_any_length_is_only_refused(length):
    assert not Peer(BEN, "D", "", "A" * length).has_signed({"signatures": {BEN: {"ed25519:D": "A" * 86}}})


@pytest.mark.parametrize(
    ("source", "markup"),
    [
        ("**a** <b> & `<i>`", "<strong>a</strong> &lt;b&gt; &amp; <code>&lt;i&gt;</code>"),
        ("# T\n\na\nb\n\n> q\n\nc", "<h1>T</h1>a<br>b<blockquote>q</blockquote>c"),
        ("```py\na  <\n\nb\n```\n*c*", '<pre><code class="language-py">a  &lt;\n\nb</code></pre><em>c</em>'),
        ('[a](<https://x.example/"onclick=>)', '<a href="https://x.example/&quot;onclick=">a</a>'),
        ("- *a*\n  - b", "• <em>a</em><br>\xa0 • b"),
    ],
)
def test_text_stays_text_in_html(source, markup):
    assert rendering.render_text(markdown.parse(source))["formatted_body"] == markup


def test_only_a_mention_mark_notifies_and_an_edit_does_not_notify_again():
    linked = rendering.render_text(markdown.parse(f"@room [Ben](https://matrix.to/#/{BEN})"))
    named = rendering.render_text(StyledText("Ben?", (Mark(0, 3, Style.MENTION, BEN),)))
    assert (linked["m.mentions"], named["m.mentions"]) == ({}, {"user_ids": [BEN]})
    assert [rendering.render_edit("$1", named, shown)["m.mentions"] for shown in (linked, named)] == [
        {"user_ids": [BEN]},
        {},
    ]


@pytest.mark.parametrize(
    ("target", "chat", "thread"),
    [
        ("matrix:!a:example.org:8448", "!a:example.org:8448", ""),
        ("matrix:!a:example.org:$b:example.org", "!a:example.org", "$b:example.org"),
        ("matrix:!a:$b", "!a", "$b"),
        ("slack:C1:1.2", "C1", "1.2"),
    ],
)
def test_a_chats_id_may_hold_a_servers_name(target, chat, thread):
    assert (Address.parse(target).chat, Address.parse(target).thread) == (chat, thread)
