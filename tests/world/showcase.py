"""Takes the manual's screenshots of the operator's page, from a sample board: `python -m tests.world.showcase`."""

import asyncio
import tempfile
from pathlib import Path

from tests.world.boards import Kanban
from tests.world.dashboard import browser, dashboard
from tests.world.gateways import PROJECT
from tests.world.model import call
from tests.world.world import World

PROFILES = {"client": "Builds screens", "server": "Builds services", "reviewer": "Reviews code", "writer": "Writes"}
CARDS = (  # the arguments that create each card, and a command to run on it afterwards
    ("Make onboarding shorter --triage", ""),
    ("Find out why exports are slow --triage --tenant acme", ""),
    ("Rotate the staging certificates --assignee server", "schedule {} After the freeze"),
    ("Write the 2.4 release notes --assignee writer --priority 2", ""),
    ("Add a dark theme to settings --assignee client", ""),
    ("Triage this week's crash reports --assignee reviewer", ""),
    ("Fix the flaky checkout test --assignee server --priority 1", "claim {}"),
    ("Move billing to the new API --assignee server --tenant acme", "block {} Should old invoices be migrated too?"),
    ("Upgrade PostgreSQL --assignee server", "complete {}"),
    ("Translate the help pages --assignee writer", "complete {}"),
)


async def fill_board(kanban):
    """Create the sample cards, and return the id of the one to open."""
    for name, description in PROFILES.items():
        kanban.profile(name, description)
    for line, follow_up in CARDS:
        card = await kanban.create(line.replace("'", "’"))
        if follow_up:
            await kanban.json(follow_up.format(card))
    workers = "--worker 'client:Login screen' --worker 'server:Session API' --worker 'writer:Help page'"
    swarm = await kanban.json(f"swarm Build login {workers} --verifier reviewer --synthesizer writer")
    _, api, help_page = swarm["worker_ids"]
    for card in swarm["worker_ids"]:
        await kanban.json(f"claim {card}")
    await kanban.json(f"complete {help_page} --summary 'Covers signing in and resetting a password.'")
    await kanban.json(f"comment {api} --author client The screen expects a 401 once the session has expired.")
    await kanban.json(f"heartbeat {api} --note 'Endpoints are done. Writing the tests.'")
    await kanban.sql("UPDATE cards SET since = since - (18 - seq) * (18 - seq) * 50, created_at = created_at - 3000")
    await kanban.sql("UPDATE events SET created_at = created_at - 170 * ((SELECT max(id) FROM events) - id + 1)")
    await kanban.sql("UPDATE comments SET created_at = created_at - 340")
    return api


async def leave_requests_open(world):
    """Have the agent wait for an approval and for an answer."""
    target = f"telegram:{world.group().chat}"
    world.model.will(call("send_message", target=target, message="Version 2.4 ships on Friday."))
    await world.admin().says("Tell the team about the release.")
    await world.admin().sees("ships on Friday", buttons=["Confirm"])
    world.model.will(call("clarify", question="Which region is the new bucket for?", choices=["Europe", "US East"]))
    await world.member().says("Plan a bucket for the exports.")
    await world.member().sees("Which region")


async def main():
    with tempfile.TemporaryDirectory() as folder:
        async with World(Path(folder)) as world:
            kanban = Kanban(world, "")
            card = await fill_board(kanban)
            world.configure(kanban={"auto_decompose": False, "profiles": ["default"]})  # so that nothing moves
            await leave_requests_open(world)
            async with dashboard(world) as site, browser(viewport={"width": 1440, "height": 830}) as page:
                await page.goto(f"{site.link}&card={card}")
                await page.locator(".graph").wait_for()
                await page.screenshot(path=PROJECT / "docs/images/dashboard.png")
                await page.keyboard.press("Escape")
                await page.get_by_role("link", name="Needs you").click()
                await page.get_by_role("button", name="Confirm").wait_for()
                await page.screenshot(path=PROJECT / "docs/images/needs-you.png")
            await kanban.close()


if __name__ == "__main__":
    asyncio.run(main())
