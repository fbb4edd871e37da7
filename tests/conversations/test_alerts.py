"""Asking about what another bot posted."""

from dataclasses import replace

import pytest

from tests.world.model import say

TITLE, DETAIL, SITE = "Oven 2 is down", "No heartbeat for 5 minutes", "Mill Lane"
ALERTS = {
    "telegram": {
        "rich_message": {
            "blocks": [
                {"type": "heading", "size": 1, "text": TITLE},
                {"type": "details", "summary": DETAIL, "blocks": [{"type": "paragraph", "text": SITE}]},
            ]
        }
    },
    "discord": {
        "embeds": [{"title": TITLE, "footer": {"text": SITE}}],
        "components": [{"type": 10, "content": DETAIL}],
    },
    "slack": {
        "blocks": [{"type": "section", "text": {"type": "mrkdwn", "text": TITLE}}],
        "attachments": [{"text": DETAIL, "fields": [{"title": "Site", "value": SITE}]}],
    },
    "matrix": {"body": f"{TITLE}\n{DETAIL}\n{SITE}"},
}


@pytest.mark.parametrize("role", ["member", "admin"])
async def test_investigate_this_under_an_alert(world, role):
    room = world.group()
    person = getattr(room, role)("ana")
    world.model.will(
        say("The oven lost power."), when=lambda request: all(each in request.last for each in (TITLE, DETAIL, SITE))
    )
    alert = await room.stranger("pager", bot=True).says("", **ALERTS[world.platform.name])
    if world.platform.name == "slack":
        await person.inside(replace(room, thread=alert)).says("@talaria investigate this")
        await person.inside(replace(room, thread=alert)).sees("The oven lost power.")
    else:
        await person.says("@talaria investigate this", reply_to=alert)
        await person.sees("The oven lost power.")
    assert "pager" in world.model.requests[0].text
