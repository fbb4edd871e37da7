"""`talaria send`."""

import sys

import pytest

on_telegram = pytest.mark.platforms("telegram")


async def test_send_needs_no_gateway_and_no_model(world):
    ops, name = world.group(), world.platform.name
    assert "no home channel" in (await world.cli("send", "--to", name, "hi")).err
    assert (await world.cli("send", "--to", f"{name}:{ops.chat}", "disk *90%* full", "@everyone")).code == 0
    assert [(each.text.replace("\u200b", ""), each.pings) for each in ops.messages] == [
        ("disk *90%* full @everyone", [])
    ]


@on_telegram
@pytest.mark.process
async def test_send_goes_through_a_running_gateway_and_reports_a_rejection(world, machine):
    ops = world.group()
    world.configure_platform(home_channel=ops.chat)
    await world.start()
    assert (await machine.run("sh", "-c", f"echo piped | {sys.executable} -m talaria send --to telegram")).code == 0
    assert ops.texts == ["piped"]
    assert "refused the message" in (await world.cli("send", "--to", "telegram:-404", "hi")).err
    assert (await world.cli("status", "--json")).json["work"]["undeliverable"] == 1
