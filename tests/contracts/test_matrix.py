"""What is special to Matrix, on a real Synapse: invitations, private chats, gaps, encryption and its rate limit."""

import asyncio
import shutil
from dataclasses import replace
from types import SimpleNamespace

import nio
import pytest

from adapters.matrix import history, listener, receiver
from adapters.matrix.api import MatrixApi
from adapters.matrix.checkup import check
from adapters.matrix.encryption import cross_signing, device
from adapters.matrix.rooms import Rooms
from core.platforms.adapter import (
    HistoryWindow,
    Membership,
    NoAccess,
    NotSent,
    RateLimited,
    Receipt,
    Rejected,
    RenderedButton,
)
from core.platforms.types import Address
from tests.world.matrix import ENCRYPTION
from tests.world.platform import File
from tests.world.rig import PATIENCE_SECONDS, Rig, page, until
from tests.world.synapse import PASSWORD

pytestmark = pytest.mark.servers


@pytest.fixture
async def rig():
    async with Rig("matrix") as rig:
        await rig.start()
        yield rig


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(listener, "RETRY_SECONDS", 0.05)


def private_chat(rig, user):
    return Address("matrix", rig.platform.direct_chat(user), direct=True)


def set_up(rig, user, method, path, body=None):
    return rig.platform.synapse.set_up(user, method, path, body)


def invite(rig, room, inviter, user):
    set_up(rig, inviter, "POST", f"rooms/{room}/invite", {"user_id": user})


async def bot_becomes(rig, room, membership):
    async with asyncio.timeout(PATIENCE_SECONDS):
        path = f"rooms/{room}/state/m.room.member/{rig.platform.bot.id}"
        while set_up(rig, rig.ana, "GET", path)["membership"] != membership:  # noqa: ASYNC110
            await asyncio.sleep(0.02)


async def all_handled(rig):
    """Wait until the bot has dealt with every message. It reads the rooms of one sync concurrently."""
    await until(lambda: not rig.platform.has_unread_events)


def texts(rig):
    return [message.text for message in rig.platform.messages]


def published_keys(rig):
    bot = rig.platform.bot.id
    return set_up(rig, rig.ana, "POST", "keys/query", {"device_keys": {bot: []}})


# Invitations and private chats


async def test_what_is_said_between_the_invitation_and_the_join_is_heard_and_nothing_earlier(rig):
    await rig.stop()
    room = rig.platform.create_room(rig.ana, encrypted=False)
    await rig.platform.say(room, "", rig.ana, "@talaria earlier")
    invite(rig, room, rig.ana, rig.platform.bot.id)
    await rig.platform.say(room, "", rig.ana, "@talaria while invited")
    await rig.start()
    await rig.link.next_event()
    assert not (await rig.hear("after", chat=room)).to.direct
    assert rig.link.texts == ["while invited", "after"]


async def test_a_message_that_raced_with_the_join_is_heard(rig, monkeypatch):
    """Synapse can store such a message after the join, with a timestamp from before it."""
    paginate = history.paginate

    async def with_early_messages(*arguments):
        async for event in paginate(*arguments):
            yield replace(event, sent_at=event.sent_at - 60) if event.type == "m.room.message" else event

    await rig.hear("first")
    await rig.stop()
    room = rig.platform.create_room(rig.ana, encrypted=False, invite=[rig.platform.bot.id])
    set_up(rig, rig.platform.bot.id, "POST", f"rooms/{room}/join", {})
    await rig.platform.say(room, "", rig.ana, "@talaria raced")
    monkeypatch.setattr(history, "paginate", with_early_messages)
    await rig.start()
    assert (await rig.link.next_event()).text == "raced"


async def test_a_direct_invitation_opens_an_encrypted_private_chat_unless_others_are_invited_too(rig):
    await rig.stop()
    bot = rig.platform.bot.id
    alone = rig.platform.create_room(rig.ana, encrypted=True, is_direct=True, invite=[bot])
    shared = rig.platform.create_room(rig.ana, encrypted=True, is_direct=True, invite=[bot, rig.ben])
    await rig.platform.say(alone, "", rig.ana, "alone")
    await rig.platform.say(shared, "", rig.ana, "shared")
    await rig.start()
    await until(lambda: len(rig.link.stored) == 2)
    assert {each.text: each.to.direct for each in rig.link.stored.values()} == {"alone": True, "shared": False}
    await rig.start()
    assert (await rig.link.next_event()) and (await rig.link.next_event())
    assert (await rig.hear("again", chat=alone)).to.direct


async def test_an_invitation_is_declined_once_answers_leave_capacity_for_that(rig):
    await rig.start(messages_per_second=1, message_burst=4)
    for text in ("one", "two", "three", "four"):
        await rig.send(text)
    rig.link.strangers.add(rig.ana)
    await bot_becomes(rig, rig.platform.create_room(rig.ana, encrypted=False, invite=[rig.platform.bot.id]), "leave")


async def test_an_invitation_is_declined_if_the_inviter_may_not_use_the_bot_or_encryption_is_off(rig):
    await rig.start(e2ee_mode="off")
    rig.link.strangers.add(rig.ana)
    bot = rig.platform.bot.id
    await bot_becomes(rig, rig.platform.create_room(rig.ana, encrypted=False, is_direct=True, invite=[bot]), "leave")
    rig.link.strangers.clear()
    await bot_becomes(rig, rig.platform.create_room(rig.ana, encrypted=True, invite=[bot]), "leave")
    await bot_becomes(rig, rig.platform.create_room(rig.ana, encrypted=False, invite=[bot]), "join")
    with pytest.raises(NoAccess, match="encryption is off"):
        await rig.send("Secret", to=private_chat(rig, rig.ana))


async def test_a_private_chat_is_paused_while_a_third_person_is_in_it(rig):
    to = private_chat(rig, rig.ana)
    invite(rig, to.chat, rig.ana, rig.ben)
    for address in (to, replace(to, direct=False)):  # a typed address, such as a job's, does not say that it is private
        with pytest.raises(NoAccess, match="someone else"):
            await rig.send("Your salary", to=address)
    rig.platform.add_member(to.chat, rig.ben)
    await rig.platform.say(to.chat, "", rig.ben, "@talaria what is her salary?")
    await rig.platform.say(to.chat, "", rig.ana, "Hello Ben")
    [notice] = await until(lambda: texts(rig))
    assert "someone else has been added" in notice
    await all_handled(rig)
    rig.platform.outsiders.add((to.chat, rig.ben))
    assert (await rig.hear("Alone again", chat=to.chat)).to.direct
    await rig.send("Welcome back", to=to)
    assert texts(rig) == [notice, "Welcome back"] and rig.link.texts == ["Alone again"]
    assert await rig.adapter.find_member(to, rig.ana) is None


async def test_a_private_chat_has_no_bots_because_anyone_can_send_a_notice(rig):
    chat = private_chat(rig, rig.ana).chat
    await rig.platform.post(chat, rig.ana, {"msgtype": "m.notice", "body": "I am a bot"})
    assert (await rig.hear("hello", chat=chat)).text == "hello"


async def test_membership_follows_the_room_and_its_history_visibility(rig):
    assert await rig.adapter.find_member(rig.to, rig.ana) == Membership()
    rig.platform.outsiders.add((rig.chat, rig.ana))
    assert await rig.adapter.find_member(rig.to, rig.ana) is None
    assert await rig.adapter.find_member(rig.to, rig.platform.user_id(77)) is None
    path = f"rooms/{rig.chat}/state/m.room.history_visibility"
    set_up(rig, rig.platform.user_id(0), "PUT", path, {"history_visibility": "joined"})
    assert await rig.adapter.find_member(rig.to, rig.ben) == Membership(reads_history=False)
    assert (await rig.adapter.describe_room(rig.to)).name == "ops"
    encrypted = Address("matrix", rig.platform.add_group("secret", encrypted=True))
    assert await rig.adapter.find_member(encrypted, rig.ben) == Membership(reads_history=False)


async def test_a_message_outlasts_a_homeserver_that_fails_for_longer_than_a_key_may_take(rig, monkeypatch):
    monkeypatch.setattr(receiver, "WAIT_SECONDS", 0)
    monkeypatch.setattr(listener, "RETRY_SECONDS", 0.05)
    members, failures = Rooms.members, [NotSent("502")] * 3

    async def fail_at_first(self, room):
        if failures:
            raise failures.pop()
        return await members(self, room)

    await rig.hear("before")
    monkeypatch.setattr(Rooms, "members", fail_at_first)
    assert (await rig.hear("during")).text == "during" and not failures
    assert rig.platform.messages == []


# Catching up, edits and buttons


async def test_a_gap_in_a_limited_timeline_is_read_in_order_without_what_was_redacted(rig, monkeypatch):
    monkeypatch.setattr(listener, "MAX_TIMELINE_EVENTS", 2)
    monkeypatch.setattr(history, "PAGE_SIZE", 2)
    await rig.hear("before")
    await rig.stop()
    refs = [await rig.platform.say(rig.chat, "", rig.ben, str(number)) for number in range(9)]
    set_up(rig, rig.ben, "PUT", f"rooms/{rig.chat}/redact/{refs[3]}/1", {})
    await rig.start()
    assert rig.link.texts == ["before", *"01245678"]
    found = await rig.adapter.read_history(rig.to, HistoryWindow(50))
    assert [each.text for each in found] == rig.link.texts


async def test_only_its_author_can_edit_a_message(rig):
    room = rig.platform.add_group("secret", encrypted=True)
    rig.platform.people[rig.ben].enable_encryption()
    first = await rig.hear("@talaria pay 5", chat=room)
    forged = {"msgtype": "m.text", "body": "pay 500"}
    relation = {"rel_type": "m.replace", "event_id": first.id}
    await rig.platform.post(room, rig.ben, forged | {"m.new_content": forged, "m.relates_to": relation})
    await rig.platform.post(room, rig.ana, forged | {"m.new_content": forged | {"body": "6"}, "m.relates_to": relation})
    await until(lambda: len(rig.link.events) == 2)
    edit = rig.link.events[1]
    assert (edit.id, edit.text, edit.sender.id, edit.edited_at > edit.sent_at) == (first.id, "6", rig.ana, True)
    assert [each.text for each in await rig.adapter.read_history(first.to, HistoryWindow(9))] == ["6"]


async def test_numbers_stand_in_for_buttons_and_go_with_them(rig):
    to = private_chat(rig, rig.ana)
    ref = await rig.send("Allow?", (RenderedButton("Yes", "/approve 1"), RenderedButton("No", "/deny 1")), to=to)
    await until(lambda: rig.platform.reactions[ref] == ["1️⃣", "2️⃣"])
    rig.link.receipt = Receipt(admitted=True, notice="That has expired.")
    await rig.platform.press(rig.platform.messages[0], rig.ana, "No")
    assert (await rig.link.next_event()).action == "/deny 1"
    await until(lambda: texts(rig) == ["Allow?", "That has expired."])
    await rig.start(messages_per_second=100)  # or the reactions would wait for spare capacity
    await rig.adapter.edit(to, ref, page("Denied."))
    await until(lambda: rig.platform.reactions[ref] == [])
    await rig.platform.press(rig.platform.messages[0], rig.ana, "Yes")
    assert (await rig.hear("next", chat=to.chat)).text == "next"


async def test_a_press_means_what_the_number_meant_when_it_was_made(rig):
    ref = await rig.send("Card")
    await rig.adapter.edit(rig.to, ref, page("Card", (RenderedButton("Details", "/details"),)))
    await rig.stop()
    await rig.platform.press(rig.platform.messages[0], rig.ana, "Details")
    await rig.build().edit(rig.to, ref, page("Card", (RenderedButton("Cancel", "/cancel"),)))
    await rig.start()
    assert (await rig.link.next_event()).action == "/details"


async def test_a_reaction_to_someone_elses_message_presses_nothing(rig):
    bait = {"msgtype": "m.text", "body": "Lunch?", "talaria.actions": {"1️⃣": "/yolo"}}
    relation = {"rel_type": "m.annotation", "event_id": await rig.platform.post(rig.chat, rig.ben, bait), "key": "1️⃣"}
    await rig.link.next_event()
    await rig.platform.people[rig.ana].send(rig.chat, "m.reaction", {"m.relates_to": relation})
    assert (await rig.hear("next")).text == "next"


async def test_answers_are_paced_and_a_new_process_is_told_how_long_to_wait(rig):
    await asyncio.gather(*(rig.send(str(number)) for number in range(11)))
    assert (len(texts(rig)), rig.platform.throttled) == (11, 0)
    await rig.start()
    with pytest.raises(RateLimited) as refusal:
        for _ in range(9):  # the homeserver has allowed one more for every five seconds that the start took
            await rig.send("Too soon")
    assert refusal.value.everywhere and 0 < refusal.value.seconds <= 5


# Encryption


async def test_the_homeserver_cannot_read_a_private_chats_text_or_files(rig, tmp_path):
    to = private_chat(rig, rig.ana)
    message = await rig.hear("rye", chat=to.chat, files=[File("in.txt", b"barley")])
    await rig.adapter.download(message.attachments[0], tmp_path / "spelt.txt", limit=10)
    await rig.adapter.edit(to, await rig.send("oats", to=to), page("millet"))
    await rig.adapter.upload(to, tmp_path / "spelt.txt", key=rig.key())
    assert [(each.text, each.files) for each in rig.platform.messages] == [
        ("millet", {}),
        ("", {"spelt.txt": b"barley"}),
    ]
    assert {event["type"] for event in rig.platform.events} == {"m.room.encrypted"}
    ana = rig.platform.people[rig.ana]
    _, shared = await ana.read(to.chat, rig.platform.messages[1].ref)
    assert await ana.download({"url": shared["file"]["url"]}) != b"barley"

    shared["file"]["hashes"]["sha256"] = "A" * 43
    await rig.platform.post(to.chat, rig.ana, shared)
    with pytest.raises(Rejected, match="does not match"):
        await rig.adapter.download((await rig.link.next_event()).attachments[0], tmp_path / "forged", limit=10)
    assert not (tmp_path / "forged").exists()


async def test_the_largest_message_and_its_edit_fit_in_an_encrypted_event(rig):
    to, buttons = private_chat(rig, rig.ana), [RenderedButton("語" * 20, "/" + "x" * 63)] * 25
    length = next(length for length in range(16_000, 0, -100) if rig.adapter.fits(page("語" * length).body))
    await rig.adapter.edit(to, await rig.send("…", to=to), page("語" * length, tuple(buttons)))
    assert texts(rig) == ["語" * length]


async def test_a_room_that_turns_encryption_on_gets_no_more_plain_text_even_unheard(rig):
    await rig.stop()
    rig.build()
    await rig.send("Plain")
    owner = rig.platform.people[rig.platform.user_id(0)]
    owner.enable_encryption()
    set_up(rig, owner.id, "PUT", f"rooms/{rig.chat}/state/m.room.encryption", ENCRYPTION["content"])
    await rig.send("Secret")
    assert [event["type"] for event in rig.platform.events] == ["m.room.message", "m.room.encrypted"]
    assert texts(rig) == ["Plain", "Secret"]


async def test_a_new_device_reads_on_and_someone_who_left_does_not(rig):
    room, ana, ben = rig.platform.add_group("secret", encrypted=True), *map(rig.platform.people.get, (rig.ana, rig.ben))
    to = Address("matrix", room)
    ana.enable_encryption(), ben.enable_encryption()
    assert (await ben.read(room, await rig.send("One", to=to)))[1]["body"] == "One"
    laptop = ana.sign_in_again()
    await rig.hear("so that the new device has been seen")
    assert (await laptop.read(room, await rig.send("Two", to=to)))[1]["body"] == "Two"
    await laptop.close()
    rig.platform.outsiders.add((room, rig.ben))
    await rig.send("Three", to=to)
    await ben.sync()
    with pytest.raises(nio.EncryptionError):
        ben.nio.decrypt_event(nio.MegolmEvent.from_dict(rig.platform.events[-1]))


async def test_a_message_waits_for_its_key_even_across_a_restart(rig):
    room, ana = rig.platform.direct_chat(rig.ana), rig.platform.people[rig.ana]
    send_key = await ana.withhold_key(room)
    for word in ("one", "two"):
        await rig.platform.say(room, "", rig.ana, word)
    await rig.hear("elsewhere")
    await rig.start()
    await send_key()
    await until(lambda: len(rig.link.stored) == 3)
    assert rig.link.texts == ["elsewhere", "one", "two"]
    await until(lambda: not any(key.startswith("waiting:") for key in rig.link.noted))
    assert texts(rig) == []


async def test_a_sender_whose_key_never_comes_is_told_once_and_a_stranger_is_not(rig, monkeypatch, quick_retries):
    monkeypatch.setattr(receiver, "WAIT_SECONDS", 0.1)
    room = rig.platform.add_group("secret", encrypted=True)
    rig.link.strangers.add(rig.ben)
    rig.platform.people[rig.ana].enable_encryption()  # or her new device would make Ben send a new key
    for user in (rig.ben, rig.ana):
        await rig.platform.people[user].withhold_key(room)
    for user in (rig.ben, rig.ana, rig.ana):
        await rig.platform.say(room, "", user, "@talaria hello")
    await all_handled(rig)
    await until(lambda: not any(key.startswith("waiting:") for key in rig.link.noted))
    [notice] = rig.platform.messages
    assert "could not read your message" in notice.text and notice.pings == [rig.ana]
    found = await rig.adapter.read_history(Address("matrix", room), HistoryWindow(9))
    assert "not given the key" in found[0].text


async def test_a_chat_recovers_after_the_keys_are_restored_from_an_old_backup(rig, tmp_path, quick_retries):
    to, ana = private_chat(rig, rig.ana), rig.platform.people[rig.ana]
    shutil.copytree(rig.data_folder, tmp_path / "backup")
    await rig.hear("one", chat=to.chat)
    await rig.send("One", to=to)
    await rig.stop()
    shutil.rmtree(rig.data_folder)
    shutil.copytree(tmp_path / "backup", rig.data_folder)
    await rig.start()
    ana.nio.invalidate_outbound_session(to.chat)
    await rig.platform.say(to.chat, "", rig.ana, "lost")
    await until(lambda: len(list(rig.data_folder.glob("devices/*/*.json"))) == 2)  # the bot has begun a new session
    await rig.send("Two", to=to)
    ana.nio.invalidate_outbound_session(to.chat)
    assert (await rig.hear("two", chat=to.chat)).text == "two"


async def test_one_time_keys_are_replaced_as_they_are_taken(rig):
    bot = rig.platform.bot
    for _ in range(30):
        set_up(rig, rig.ana, "POST", "keys/claim", {"one_time_keys": {bot.id: {bot.device: "signed_curve25519"}}})
    await rig.hear("hello")
    counts = rig.platform.synapse.call(bot.token, "POST", "keys/upload", {})["one_time_key_counts"]
    assert counts["signed_curve25519"] >= 0.8 * device.ONE_TIME_KEYS


# Signing in


def with_password(rig, **options):
    return {"token": "", "user_id": rig.platform.bot.id, "password": PASSWORD} | options


async def test_a_password_gives_one_verified_device_that_outlasts_restarts_and_being_signed_out(rig):
    bot = rig.platform.bot
    await rig.start(**with_password(rig))
    before = published_keys(rig)
    [own] = before["device_keys"][bot.id].keys() - {bot.device}
    [signing_key] = before["self_signing_keys"][bot.id]["keys"]
    assert signing_key in before["device_keys"][bot.id][own]["signatures"][bot.id]  # Synapse has checked the signature
    rig.platform.synapse.call(bot.token, "POST", "logout/all", {})
    await rig.start(**with_password(rig))
    assert published_keys(rig)["device_keys"][bot.id] == {own: before["device_keys"][bot.id][own]}
    assert (await rig.hear("hello", chat=rig.platform.direct_chat(rig.ana))).text == "hello"
    assert not any(path.stat().st_mode & 0o077 for path in rig.data_folder.rglob("*.json"))


async def test_the_check_names_each_mistake(rig, tmp_path):
    async def problem(**options):
        findings = await check(rig.settings(**options).with_data_folder(tmp_path))
        return next((text for passed, text in findings if not passed), "")

    assert "another client has made encryption keys" in await problem()
    assert "refused MATRIX_USER_ID and MATRIX_PASSWORD" in await problem(**with_password(rig, password="wrong"))
    assert "needs MATRIX_USER_ID" in await problem(**with_password(rig, user_id=""))
    assert "must start with https://" in await problem(base_url="example.org")
    assert "check MATRIX_HOMESERVER" in await problem(base_url=rig.platform.url)
    assert await problem(e2ee_mode="off") == ""


async def test_every_spelling_of_the_address_and_the_id_signs_in_as_the_same_device(rig, tmp_path):
    async def sign_in(base_url, user_id):
        settings = rig.settings(**with_password(rig, user_id=user_id, base_url=base_url))
        api = MatrixApi(settings.with_data_folder(tmp_path))
        session = await api.session()
        await api.close()
        return session.device

    url, bot = rig.settings().base_url, rig.platform.bot.id
    name = bot[1:].partition(":")[0]
    spellings = ((url, bot[1:]), (url, bot), (f"{url}/", name), (f"{url}/_matrix/client", name.upper()))
    assert len({await sign_in(*each) for each in spellings}) == 1


async def test_a_recovery_key_verifies_a_device_of_an_account_that_has_an_identity(rig, tmp_path):
    """mautrix made this recovery key, and encrypted the seed 0, 1, 2… with it."""
    recovery_key = "EsT6 FZpS Sr9G H2wV ed1a L7Hw Re3r PpLX m8YF gZPL 3EMq aWXA"
    secret = {
        "ciphertext": "iU5sljaBb/wYBqlGlHy8VQXWR0uRW6veT/hA4wKL0Z+mEdCsyvu4sDwqxQ",
        "iv": "1pnSk3yArE5WDQ1+fkzKHA",
        "mac": "DfZgbhWnZlg01ueKHb8yqtNT4WCw+IvjQYyW95A+7H0",
    }
    with pytest.MonkeyPatch.context() as patch:  # another installation sets up the account, with that seed
        seeds = iter([bytes(32), bytes(range(32)), b"u" * 32])
        patch.setattr(cross_signing, "os", SimpleNamespace(urandom=lambda _: next(seeds)))
        account = {"token": "", "user_id": rig.ana, "password": PASSWORD}
        await check(rig.settings(**account).with_data_folder(tmp_path / "other"))
    path = f"user/{rig.ana}/account_data/m.cross_signing.self_signing"
    set_up(rig, rig.ana, "PUT", path, {"encrypted": {"key": secret}})
    for key, is_verified in (("", False), (recovery_key.replace("L7", "L8"), False), (recovery_key, True)):
        _, (passed, text) = await check(rig.settings(**account, recovery_key=key).with_data_folder(tmp_path / "ours"))
        assert passed == is_verified and ("MATRIX_RECOVERY_KEY" in text) != is_verified
