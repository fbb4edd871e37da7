"""The bot's own messages are shown in the language that the settings name."""

import pytest

from core.chat import connections
from tests.world.model import say
from tests.world.rig import until


@pytest.mark.platforms("telegram")
async def test_menus_help_cards_buttons_and_errors_are_translated_and_user_text_is_not(world, monkeypatch):
    monkeypatch.setattr(connections, "MENU_DELAY_SECONDS", 0)
    quick = {"disk": {"command": "df", "description": "Cancel"}}
    world.configure(display={"language": "zh_TW"}, quick_commands=quick)
    ana = world.admin()
    world.model.will(say("Done"))

    assert (await ana.asks("hello")).text == "Done"
    await until(lambda: world.platform.menu)
    assert world.platform.menu_summaries["sessions"] == "列出你的工作階段。"
    listed = (await ana.asks("/help")).text
    assert "/sessions — 列出你的工作階段。" in listed and "/disk — Cancel" in listed
    assert "不先詢問" in (await ana.asks("/help undo")).text
    assert (await ana.asks("/undo two")).text.startswith("N：two 不是整數。用法：/undo")
    await ana.says("/kanban create Retry --triage")
    assert "待分類" in (await ana.sees("Retry", buttons=["詳細資訊", "取消"])).text

    world.configure(display={"language": "de-DE"})
    await ana.says("/undo two")
    await ana.sees("two ist keine ganze Zahl.")
    await until(lambda: world.platform.menu_summaries["sessions"] == "Deine Sitzungen auflisten.")
