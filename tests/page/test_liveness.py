"""What is on the page is current, or else looks stale and says why."""

import re

from playwright.async_api import expect
from yarl import URL

from tests.world.dashboard import browser, dashboard
from tests.world.model import Gate, call, calls, fail, say
from tests.world.page import IN_A_BROWSER, column, is_told, item, open_card, open_page, press

pytestmark = IN_A_BROWSER


async def test_a_workers_request_its_log_and_an_outage_are_shown_as_they_happen(world, kanban, tmp_path):
    target, gate = tmp_path / "outside.txt", Gate()
    world.model.will(
        call("write_file", path=str(target), content="yes"),
        calls(say(gate), call("search_files", pattern="needle")),
        say(Gate()),
        when="Publish",
    )
    world.model.always(lambda request: fail(500, "The upstream is down."))
    await world.start()
    card = await kanban.create("Publish --assignee default")
    async with open_page(world) as page:
        panel = page.locator("#card")
        await expect(column(page, "Running")).to_contain_text("Needs an approval")
        await open_card(page, card)
        await expect(panel.locator(".entry", has_text="Worker said")).to_contain_text("outside.txt")
        await expect(item(page, "asks an admin").locator(".block")).to_contain_text("outside.txt")
        await press(panel, "Once")
        await gate.reached()
        assert target.read_text() == "yes"
        await expect(page.get_by_text("Needs an approval")).to_have_count(0)

        async with page.expect_request(re.compile(r"changes\?wait=1&")):  # nothing on the board changes at each step
            await press(panel, "Log")
        await expect(panel.get_by_role("group", name="Log")).to_contain_text("write_file")
        gate.open()
        await expect(panel.get_by_role("group", name="Log")).to_contain_text("search_files")

        await open_card(page, await kanban.create("Translate --assignee default"))
        await press(panel, "History")
        await expect(panel.locator(".entry", has_text="Model unavailable")).to_contain_text("The upstream is down.")
        await expect(panel.locator("#card-about")).to_contain_text(re.compile(r"Next try.*\d:\d\d"))
        await expect(column(page, "Ready")).to_contain_text(re.compile(r"upstream is down.*Next try at.*\d:\d\d"))


async def test_a_stopped_or_restarted_server_is_plain_to_see(world, kanban):
    card = await kanban.create("Task")
    async with browser() as page:
        banner, is_on_top = page.locator("#banner"), "banner => banner.matches(':popover-open')"
        async with dashboard(world) as site:
            await page.goto(f"{site.link}&view=health")
            await expect(page.locator("#health")).to_contain_text("Gateway")
            await expect(page.locator("#health")).to_have_css("filter", "none")
        await expect(banner).to_contain_text("The server cannot be reached. Last updated at")
        await expect(page.locator("#health")).to_have_css("filter", "grayscale(1)")

        async with dashboard(world, URL(site.url).port) as again:
            await expect(page.locator(".ask")).to_contain_text("The server was restarted, so the old link no longer")
            await page.get_by_label("Link or token").fill(again.link)
            await page.keyboard.press("Enter")
            await expect(banner).to_be_hidden()

            other_tab = await page.context.new_page()
            await other_tab.goto(site.link)
            await is_told(other_tab, "That link no longer works.")
            await other_tab.close()
            await open_card(page, card)
            await expect(page.locator("#link")).to_have_text("Live")
        await expect(banner).to_be_visible()
        assert await banner.evaluate(is_on_top)  # the open panel covers the top bar, and not the banner
        await expect(page.locator("#card-scroll")).to_have_css("filter", "grayscale(1)")
