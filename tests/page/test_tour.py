"""A walk through the board and the reports, by keyboard, by mouse and on a phone."""

import re
import shlex
import time

import pytest
from playwright.async_api import expect

from tests.world.dashboard import browser, dashboard, record_spending
from tests.world.model import say
from tests.world.page import IN_A_BROWSER, MARKUP, PHONE, assert_nothing_sticks_out, card_titles

pytestmark = IN_A_BROWSER


async def test_a_card_is_made_moved_and_read_by_keyboard_and_by_mouse(world, kanban):
    async with dashboard(world) as site, browser() as page:
        keys, panel = page.keyboard, page.locator("#card")
        await page.goto(site.link)
        await expect(page.get_by_text("Nothing needs you")).to_be_visible()
        assert site.token not in page.url

        await keys.press("n")
        await keys.insert_text(" ")
        await keys.press("Enter")
        await expect(page.locator(".error-text")).to_contain_text("title")
        await keys.insert_text(MARKUP)
        await keys.press("Enter")
        await expect(card_titles(page, "Ready")).to_have_text([MARKUP])
        await expect(page.locator(".ask")).to_have_count(0)
        (card,) = [each["id"] for each in await kanban.json("list")]

        await page.locator(".card-link").focus()
        await kanban.create("Made elsewhere --triage")
        await expect(card_titles(page, "Triage")).to_have_text(["Made elsewhere"])
        await keys.press("ArrowLeft")
        await expect(page.locator(":focus")).to_contain_text("Made elsewhere")
        await keys.press("ArrowRight")
        await keys.press("Enter")
        await expect(page.locator("#card-title")).to_be_focused()

        await panel.get_by_role("textbox", name="Comment").fill(MARKUP)
        (file := world.folder / "page.html").write_text(MARKUP)
        await kanban.json(f"attach {card} {file}")
        await expect(panel.get_by_role("button", name="Files 1")).to_be_visible()
        await keys.press("Control+Enter")  # the update left the draft and the focus alone
        await expect(panel.locator(".comment")).to_have_text(MARKUP)

        (logs := world.home / "kanban/logs").mkdir()
        (logs / f"{card}.log").write_text(MARKUP)
        await panel.get_by_role("button", name="Log").press("Enter")
        await expect(panel.locator("pre")).to_have_text(MARKUP)
        await panel.get_by_role("button", name="Files").press("Enter")
        async with page.expect_download() as saving:
            await panel.get_by_role("button", name="page.html").press("Enter")
        assert (await (await saving.value).path()).read_text() == MARKUP

        await panel.get_by_role("button", name="Block").press("Enter")
        await keys.insert_text(MARKUP)
        await keys.press("Shift+Tab")
        await page.locator(".ask").get_by_role("button", name="Block").press("Enter")
        await expect(panel.locator("#card-about .reason")).to_have_text(MARKUP)
        await expect(page.locator(".ask")).to_have_count(0)
        await keys.press("Escape")
        await expect(page.locator(".card-link:focus")).to_contain_text(card)
        await expect(page.locator("#columns :is(img, b), dialog :is(img, b)")).to_have_count(0)

        await card_titles(page, "Triage").drag_to(page.get_by_role("region", name="Ready"))
        await expect(card_titles(page, "Ready")).to_have_text(["Made elsewhere"])
        await keys.press("/")
        await keys.type("no such")
        await expect(page.locator(".card-link")).to_have_count(0)
    assert [each["author"] for each in (await kanban.json(f"show {card}"))["comments"]] == ["operator"] * 2


@pytest.mark.process
async def test_a_swarm_and_the_reports_fit_a_phone_in_the_dark(world, kanban):
    world.model.will(say("Hello."))
    await world.admin().says("hi")
    await world.settled()
    await record_spending(world, (time.time(), "default", "big", 1000, 1.5))
    await kanban.json("boards create ops")
    await kanban.create(f"{shlex.quote('x' * 500)} --board ops --assignee {'y' * 60}")

    async with browser(**PHONE, color_scheme="dark") as page, dashboard(world) as site:
        await page.goto(site.url)
        await page.get_by_label("Link or token").fill("wrong")
        await page.keyboard.press("Enter")
        await expect(page.locator(".error-text")).to_have_text("That is not the token.")
        await page.get_by_label("Link or token").fill(f" {site.link} ")
        await page.keyboard.press("Enter")
        await expect(page.locator("body")).to_have_css("background-color", "rgb(16, 17, 22)")

        await page.get_by_label("Board", exact=True).select_option("ops")
        await expect(card_titles(page, "Ready")).to_have_count(1)
        await assert_nothing_sticks_out(page)
        await page.get_by_role("button", name="New swarm").click()
        for label, text in {
            "Goal": "Go",
            "Workers": "a: UI\n\nb: API",
            "Verifier": "v",
            "Synthesizer": "s",
        }.items():
            await page.get_by_label(label).fill(text)
        await page.keyboard.press("Enter")
        await expect(page.locator("#toast")).to_contain_text("There is no profile named a")
        await page.locator("#jump").get_by_text("Done").click()
        await expect(page.get_by_text("Finished work")).to_be_in_viewport()
        await card_titles(page, "Waiting").first.click()
        await expect(page.locator(".graph b")).to_have_text(
            ["Swarm: Go", "UI", "API", re.compile("Verify"), re.compile("Write")]
        )
        await expect(page.locator(".graph path")).to_have_count(5)
        await assert_nothing_sticks_out(page)
        await page.locator(".graph").get_by_text("API").click()
        await expect(page.locator("#card-title")).to_have_text("API")
        await page.get_by_role("button", name="Assign").click()
        await page.get_by_label("Assignee").fill("c")
        await page.keyboard.press("Enter")
        await expect(page.locator(".graph [aria-current]")).to_contain_text("ready · c")
        await page.locator(".graph").get_by_text("Verify").click()
        await page.get_by_role("button", name="Make ready").click()
        await page.get_by_role("button", name="Start anyway").click()
        await expect(page.locator(".graph [aria-current]")).to_contain_text("ready · v")
        await page.get_by_label("Close").click()

        await page.get_by_role("link", name="Spending").click()
        await expect(page.locator("#spending .bars > div").last).to_have_attribute("title", re.compile(r"\$1\.50"))
        await assert_nothing_sticks_out(page)
        await page.get_by_role("link", name="Health").click()
        await expect(page.get_by_role("img", name="1 ended, 0 failed")).to_have_count(1)
        await expect(page.locator("#health .badge")).to_have_text(["Running", "Connected", "Running"])
        await assert_nothing_sticks_out(page)
