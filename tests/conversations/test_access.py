"""Authorization and pairing, the channels in which the bot listens, and when a message is addressed to it."""

import logging
import re
import sqlite3
from contextlib import closing

import pytest

from core.sessions.admins import notify_admins
from tests.world.media import photo
from tests.world.rig import until
from tests.world.telegram_api import BOT

telegram = pytest.mark.platforms("telegram")


def code_in(message):
    return re.search(r"\b[A-HJ-NP-Z2-9]{8}\b", message.text)[0]


def age_pairing(world, seconds):
    with closing(sqlite3.connect(world.home / "talaria.db")) as database, database:
        database.execute("UPDATE pairing_requests SET told_at = told_at - ?1, expires_at = expires_at - ?1", [seconds])
        database.execute("UPDATE pairing_misses SET at = at - ?", [seconds])


async def sent_to_model(world, last_speaker):
    """Send one last message, and return all the prompts that have reached the model by then."""
    await last_speaker.asks("@talaria the end")
    await world.settled()
    return "\n".join(request.last for request in world.model.requests)


async def test_a_stranger_is_paired_without_a_restart_and_can_be_revoked(world, caplog):
    caplog.set_level(logging.INFO, "core.chat")
    world.configure(unauthorized_dm_behavior="pair")
    cy, platform = world.stranger(), world.platform.name
    code = code_in(await cy.asks("let me in"))
    await cy.says("please")
    await until(lambda: caplog.text.count("is not admitted here") >= 2)
    assert [each["code"] for each in (await world.cli("pairing", "list", "--json")).json["pending"]] == [code]
    await world.settled()
    assert len(cy.room.texts) == 1 and world.model.requests == []

    assert (await world.cli("pairing", "approve", platform, f"{code[:4]}-{code[4:]}".lower())).code == 0
    await cy.sees("Your access has been approved")
    assert "You are a member" in (await cy.asks("/whoami")).text

    assert (await world.cli("pairing", "revoke", platform, cy.id)).code == 0
    assert code_in(await cy.asks("hello again")) != code


@telegram
async def test_pairing_is_offered_by_default_only_without_an_allowlist(world):
    cy = world.stranger()
    await cy.says("hello")
    await world.admin().asks("hello")
    assert cy.room.texts == []
    world.configure_platform(allow_from=[])
    await world.group().stranger("cy").says("@talaria hello")
    assert code_in(await cy.asks("hello"))
    await world.admin().sees("asks to use the bot")
    assert len(world.platform.messages) == 3


@telegram
async def test_pairing_codes_are_limited_expire_and_cannot_be_guessed(world):
    world.configure_platform(unauthorized_dm_behavior="pair")
    people = [world.stranger(f"stranger{number}") for number in range(4)]
    codes = [code_in(await each.asks("hello")) for each in people[:3]]
    assert "Too many pairing requests" in (await people[3].asks("hello")).text
    age_pairing(world, 601)
    assert code_in(await people[0].asks("again")) == codes[0]

    for _ in range(5):
        assert "no pending pairing request" in (await world.cli("pairing", "approve", "telegram", "AAAAAAAA")).err
    assert "Too many wrong codes" in (await world.cli("pairing", "approve", "telegram", codes[0])).err
    age_pairing(world, 3601)
    assert "expired" in (await world.cli("pairing", "approve", "telegram", codes[0])).err
    code = code_in(await people[3].asks("hello"))
    assert "Only an admin" in (await world.member().asks(f"/pairing approve telegram {code}")).text
    assert (await world.cli("pairing", "clear-pending", "--json")).json == {"cleared": 1}


@telegram
async def test_groups_have_admins_and_commands_of_their_own(world):
    ops = world.group()
    ana, ben = ops.admin("ana"), ops.member("ben")
    world.configure_platform(group_allow_admin_from=[ben.id], group_user_allowed_commands=["/Status"])
    world.configure(quick_commands={"hi": {"command": "echo hi"}})
    assert "an admin" in (await ben.asks("/whoami")).text
    assert "a member" in (await ben.in_private().asks("/whoami")).text
    assert "Session" in (await ana.asks("/status")).text
    for line in ("/new", "/reset", "/hi", "/new-yes x"):
        assert (await ana.asks(line)).text == "Only an admin can do that."
    assert "/new" not in (await ana.asks("/help")).text
    assert (await ana.in_private().asks("/hi")).text == "hi"


@telegram
async def test_an_anonymous_sender_is_admitted_only_with_the_whole_chat_and_never_as_an_admin(world):
    ops = world.group()
    ana, anonymous = ops.admin("ana"), {"sender_chat": world.platform.chats[ops.chat]}
    world.configure_platform(allow_from=[ana.id, ops.chat], allow_admin_from=[])
    await ana.says("@talaria masked", **anonymous)
    assert "masked" not in await sent_to_model(world, ana)
    world.configure_platform(group_allowed_chats=[ops.chat])
    assert "a member" in (await ana.asks("/whoami", **anonymous)).text


async def test_channel_lists_decide_where_the_bot_listens(world):
    free, usual, ignored, other = (world.group(name) for name in ("free", "usual", "ignored", "other"))
    world.configure_platform(
        allowed_channels=[free.chat, usual.chat, ignored.chat],
        ignored_channels=[ignored.chat],
        free_response_channels=[free.chat],
        history_backfill=False,
    )
    await usual.admin("ana").says("unaddressed")
    await ignored.admin("ana").says("@talaria ignored")
    await other.admin("ana").says("@talaria unlisted")
    await free.admin("ana").asks("freely")
    await world.admin().asks("privately")
    assert re.findall(
        "unaddressed|ignored|unlisted|freely|privately", await sent_to_model(world, usual.admin("ana"))
    ) == [
        "freely",
        "privately",
    ]


@telegram
async def test_only_allowed_topics_are_answered_and_a_topic_always_needs_a_mention(world):
    world.configure_platform(history_backfill=False)
    ops = world.group()
    wanted, unwanted = ops.new_thread(), ops.new_thread()
    world.configure_platform(allowed_topics=[int(wanted.thread)], mention_patterns="^hey bot")
    world.configure_platform(channel_prompts={int(ops.chat): "Be formal.", int(wanted.thread): "Be brief."})
    await unwanted.admin("ana").says("@talaria elsewhere")
    await ops.admin("ana").says("@talaria general")
    await wanted.admin("ana").asks("Hey bot, hello")
    assert "Be brief." in (system := world.model.requests[0].system) and "Be formal." not in system
    await wanted.admin("ana").says("chatter")
    assert not re.search("elsewhere|general|chatter", await sent_to_model(world, wanted.admin("ana")))


@pytest.mark.platforms("discord", "slack")
async def test_a_mention_opens_a_thread_in_which_no_more_are_needed(world):
    world.configure_platform(auto_thread=True, reply_in_thread=True)
    ops = world.group()
    world.configure_platform(channel_prompts={ops.chat: "Speak like a pirate."})
    thread = type(ops)(world, ops.chat, await ops.admin("ana").says("@talaria apples"))
    await thread.admin("ana").sees("OK.")
    await world.restart()
    await ops.new_thread().admin("ana").says("unjoined")
    await thread.admin("ana").asks("and pears")
    assert "apples" in world.model.requests[-1].text and "Speak like a pirate." in world.model.requests[-1].system
    world.configure_platform(thread_require_mention=True, history_backfill=False)
    await thread.admin("ana").says("strictly")
    assert not re.search("unjoined|strictly", await sent_to_model(world, thread.admin("ana")))


async def test_a_name_that_only_begins_like_ours_is_not_a_mention_but_a_caption_is(world):
    world.configure_platform(history_backfill=False)
    ana = world.group().admin("ana")
    await ana.says("@talaria2 another")
    await ana.asks("@talaria caption", files=[photo("cat")])
    assert "caption" in (text := await sent_to_model(world, ana)) and "another" not in text


@telegram
async def test_another_bots_command_resets_nothing_and_our_name_may_be_in_capitals(world):
    world.configure(approvals={"destructive_slash_confirm": False})
    ana = world.group().admin("ana")
    answer = await ana.asks(f"@{BOT['username'].upper()} apples")
    await ana.says("/new@other_bot", reply_to=answer)
    await ana.says(f"@{BOT['username']}2 another")
    assert "another" not in await sent_to_model(world, ana)
    assert "apples" in world.model.requests[-1].text and ana.room.texts == ["OK.", "OK."]


@pytest.mark.platforms("slack", "telegram")
async def test_an_unknown_text_command_in_a_group_is_left_for_other_bots(world):
    ana, sign = world.group().admin("ana"), "!" if world.platform.name == "slack" else "/"
    await ana.says(f"{sign}deploy now")
    assert "Nothing is running" in (await ana.asks(f"{sign}stop")).text
    assert "There is no command /deploy" in (await ana.asks(f"@talaria {sign}deploy now")).text
    await world.settled()
    assert len(ana.room.texts) == 2


async def test_bots_are_ignored_unless_allowed_and_then_need_a_mention_and_are_capped(world):
    world.configure(message_limits={"bot_turns": 2})
    world.configure_platform(history_backfill=False)
    thread = world.group().new_thread()
    ana, bot = thread.admin("ana"), thread.stranger("robo", bot=True)
    await bot.says("@talaria unwelcome")
    answer = await ana.asks("@talaria hello")
    world.configure_platform(allow_bots="all")
    await bot.says("implicit", reply_to=answer)
    await bot.says("joining in")
    await bot.asks("@talaria first")
    await bot.asks("@talaria second")
    await bot.says("@talaria third")
    assert not re.search("unwelcome|implicit|joining|third", await sent_to_model(world, ana))
    await bot.asks("@talaria fourth")


@telegram
async def test_notices_go_to_the_admins_in_private_when_they_can(world):
    ops = world.group()
    assert "now the home channel" in (await ops.admin("ana").asks("/sethome")).text
    await notify_admins(world.services, "The first notice.")
    await ops.admin("ana").sees("The first notice.")
    await world.admin().asks("/whoami")
    await world.member().asks("/whoami")
    await notify_admins(world.services, "The second notice.")
    await world.admin().sees("The second notice.")
    await world.settled()
    assert sum("second" in each.text for each in world.platform.messages) == 1


@telegram
async def test_sethome_says_when_the_environment_overrides_it(world):
    world.environ["TELEGRAM_HOME_CHANNEL"] = "123"
    assert "TELEGRAM_HOME_CHANNEL" in (await world.admin().asks("/sethome")).text


@pytest.mark.platforms("discord")
async def test_a_role_admits_its_holders_as_members(world):
    ops = world.group()
    baker, visitor = ops.stranger("baker"), ops.stranger("visitor")
    world.configure_platform(allowed_roles=[world.platform.add_role("bakers", baker.id)], history_backfill=False)
    await visitor.says("@talaria unwelcome")
    assert (await baker.asks("@talaria hello")).text == "OK."
    assert "a member here" in (await baker.asks("/whoami")).text
    assert len(world.model.requests) == 1


@telegram
async def test_a_group_allowlist_admits_in_groups_only(world):
    guest = world.group().stranger("guest")
    world.configure_platform(group_allowed_users=[guest.id])
    await guest.in_private().says("unwelcome")
    assert (await guest.asks("@talaria hello")).text == "OK."
    assert len(world.model.requests) == 1 and not guest.in_private().room.messages
