"""Helpers for reading and using the operator's page in a browser."""

import contextlib

import pytest
from playwright.async_api import expect

from tests.world.dashboard import browser, dashboard

IN_A_BROWSER = [
    pytest.mark.needs("chromium"),
    pytest.mark.platforms("telegram"),
    pytest.mark.engines("sqlite", "postgres among the servers"),
]
PHONE = {"viewport": {"width": 360, "height": 700}}
MARKUP = '<img src=x onerror="console.log(1)"><b>bold</b>'


@contextlib.asynccontextmanager
async def open_page(world, fragment="", **options):
    """Yield a tab that shows the page of a running `talaria dashboard`, with that server as `page.site`."""
    async with dashboard(world) as site, browser(**options) as page:
        page.site = site
        await page.goto(site.link + fragment)
        await expect(page.locator("#link")).to_have_text("Live")
        yield page


def column(page, name):
    return page.get_by_role("region", name=name, exact=True)


def card_titles(page, name):
    return column(page, name).locator(".card-link h3")


def item(page, text):
    return page.locator(".item:visible", has_text=text)


async def open_card(page, card):
    await page.evaluate("card => { location.hash = `view=board&card=${card}` }", card)
    await expect(page.locator("#card-head code")).to_have_text(card)


async def press(scope, label):
    await scope.get_by_role("button", name=label, exact=True).click()


async def fill_in(page, fields):
    for label, text in fields.items():
        await page.locator(".ask").get_by_label(label).fill(text)


async def submit(page, verb, fields=()):
    """Fill in the open form, send it, and wait for it to close."""
    await fill_in(page, dict(fields))
    await press(page.locator(".ask"), verb)
    await expect(page.locator(".ask")).to_have_count(0)


async def is_told(page, text):
    await expect(page.locator("#toast")).to_contain_text(text)


async def assert_nothing_sticks_out(page):
    parts = page.locator("html, .top, main:visible, #card-scroll:visible")
    assert await parts.evaluate_all("all => all.filter(each => each.scrollWidth > innerWidth).map(e => e.id)") == []
