import re

import pytest

from tests.world.clock import wait_past_midnight
from tests.world.model import call, calls

pytestmark = pytest.mark.platforms("telegram")


async def test_a_member_who_spends_without_end_is_stopped_and_the_admin_is_warned_once(world):
    ana, ben = world.admin("ana"), world.member("ben")
    wait_past_midnight(5.75)
    world.configure(timezone="Asia/Kathmandu", compression={"enabled": False})
    await ana.asks("hello")
    world.model.will(*[calls(call("todo"), tokens=(2_000_000, 1))] * 20, when="keep at it")
    await ben.says("keep at it")

    refusal = await ben.sees("Your budget today: 28,000,014 of 30,000,000 tokens", "budgets.per_member_daily")
    assert re.search(r"It resets at \d{4}-\d\d-\d\d 00:00 \+0545", refusal.text)
    await ana.sees("at least 80% spent", f"telegram:{ben.id}", "24,000,012 of 30,000,000 tokens")
    assert (await ana.asks("hello")).text == "OK."
    assert sum("80%" in text for text in ana.room.texts) == 1
    assert "The shared budget today: 28,000,014 of 200,000,000 tokens" in (await ana.asks("/usage")).text
