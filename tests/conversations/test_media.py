"""Files, images and voice notes that people send."""

import asyncio
import base64
import time

import pytest

from core.chat import media
from core.maintenance.erase_sessions import DAY
from core.maintenance.housekeeping import delete_old_images
from tests.world.media import photo
from tests.world.model import Gate
from tests.world.platform import File

telegram = pytest.mark.platforms("telegram")
VOICE = File("voice.ogg", b"sound", "audio/ogg", voice=True)


def has_image(request, file):
    return base64.b64encode(file.content).decode() in request.text


async def test_a_document_is_stored_for_its_sender_whatever_its_name(world):
    await world.member().asks("read this", files=[File("../../a “report”.txt", b"figures", "text/plain")])
    [saved] = world.folder.rglob("*report*")
    assert saved.is_relative_to(world.home / "audiences") and saved.read_bytes() == b"figures"
    assert str(saved) in world.model.requests[0].last


@pytest.mark.abilities("albums")
async def test_several_images_are_one_turn_in_a_group(world):
    ana, pictures = world.group().admin("ana"), [photo(name) for name in ("cats", "dogs", "owls")]
    await ana.says("", files=[photo("mice"), photo("rats")])
    await ana.asks("@talaria compare these", files=pictures)
    await world.settled()
    [request] = world.model.requests
    assert all(has_image(request, each) for each in pictures) and len(world.platform.downloads) == 3


async def test_a_voice_note_is_transcribed_or_the_sender_learns_why_not(world):
    ana = world.admin()
    assert "need a transcription service" in (await ana.asks("", files=[VOICE])).text
    world.configure(stt={"provider": "local", "local": {"base_url": f"{world.url}/model/v1"}})
    world.model.transcript = "/new is what I said"
    assert (await ana.asks("", files=[VOICE])).text == "OK."
    assert world.model.recordings[0]["file"] == b"sound"
    assert "/new is what I said" in world.model.requests[0].last


@pytest.mark.abilities("remote server")
async def test_a_file_over_the_limit_is_refused_before_any_download(world):
    ana, huge = world.admin(), File("film.bin", b"x", claimed_size=2**32)
    assert "film.bin is 4096.0 MB, over the limit of" in (await ana.asks("watch this", files=[huge])).text
    assert world.platform.downloads == world.model.requests == []


@pytest.mark.abilities("remote server", "albums")
async def test_a_file_over_the_limit_does_not_stop_the_rest_of_its_album(world):
    ana, huge = world.admin(), File("film.bin", b"x", claimed_size=2**32)
    assert "film.bin" in (await ana.asks("these", files=[photo("cats"), huge])).text
    await ana.sees("OK.")
    assert "film.bin could not be fetched" in world.model.requests[0].text


async def test_the_image_in_a_quoted_message_is_shown_too(world):
    ops = world.group()
    posted = await ops.member("ben").says("", files=[photo("cats")])
    await ops.admin("ana").asks("@talaria what is this?", reply_to=posted)
    assert has_image(world.model.requests[0], photo("cats"))


@telegram
async def test_a_session_continues_after_its_old_images_are_deleted(world):
    ana = world.admin()
    await ana.asks("look", files=[photo("cats")])
    for days, is_kept in ((29, True), (31, False)):
        delete_old_images(world.services.home.images, time.time() + days * DAY)
        await ana.asks("look again")
        assert has_image(world.model.requests[-1], photo("cats")) is is_kept


@telegram
async def test_stop_drops_a_message_whose_file_is_still_downloading(world, monkeypatch):
    gate, download = Gate(), media.download

    async def download_when_open(*arguments):
        await gate.hold()
        await download(*arguments)

    monkeypatch.setattr(media, "download", download_when_open)
    monkeypatch.setattr("core.chat.inbox.MAX_WAIT_SECONDS", 0.05)
    ana = world.admin()
    await asyncio.gather(ana.says("look", files=[photo("cats")]), gate.reached())
    assert (await ana.asks("/stop")).text == "Stopped."
    gate.open()
    await ana.asks("hello")
    [request] = world.model.requests
    assert not has_image(request, photo("cats"))


@pytest.mark.parametrize("name", ["moa", "background"])
@telegram
async def test_a_command_that_starts_a_turn_brings_its_album_its_quote_and_the_channels_prompt(world, name):
    model, ops = {"provider": "custom", "model": "scripted"}, world.group()
    world.configure(moa={"reference_models": [model], "aggregator": model}, personalities={"terse": "Be terse."})
    world.configure_platform(channel_prompts={ops.chat: "This is the kitchen."})
    ana, pictures = ops.admin("ana"), [photo("cats"), photo("dogs")]
    await ana.asks("/personality terse")
    await ana.says(f"/{name} compare these", files=pictures, reply_to=await ops.member("ben").says("I like owls"))
    await ana.sees("OK.")
    await world.settled()
    [request] = [each for each in world.model.requests if each.tools]
    assert all(has_image(request, each) for each in pictures) and "I like owls" in request.text
    assert "This is the kitchen." in request.system and "Be terse." in request.system


@telegram
async def test_a_paste_that_telegram_split_is_one_turn_within_the_limit(world):
    ops = world.group()
    ana, ben = ops.admin("ana"), ops.member("ben")
    parts = ["@talaria read " + "rye " * 1000, "spelt " * 600, "the end"]
    for part in parts:
        await ana.says(part)
        await ben.says("chatter")
    await ana.sees("OK.")
    await ana.says("not for the bot")
    world.configure(message_limits={"characters": 5000})
    for part in parts:
        await ben.says(part)
    await ben.sees("the limit is 5,000")
    await world.settled()
    [request] = world.model.requests
    assert request.last.count("rye") == 1000 and request.last.endswith("spelt\nthe end")
    assert "chatter" not in request.text


@pytest.mark.platforms("discord")
async def test_a_paste_that_discord_made_a_file_is_read_without_any_tool(world):
    world.configure(toolsets=["todo"])
    await world.member().asks("read", files=[File("message.txt", "黑麦 and spelt".encode(), "text/plain")])
    assert world.model.requests[0].last.endswith("read\n黑麦 and spelt")
