"""The browser tools, in real Chromium. Only the names of this test's own loopback servers resolve."""

import asyncio
import re
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from aiohttp import web

from core.terminals import landlock
from core.tools.browser import browsers
from tests.world.model import call, say
from tests.world.rig import PATIENCE_SECONDS, until
from tests.world.shortcuts import confirmed_result_of, result_of
from tests.world.sites import INSIDE, OUTSIDE, serve_site

pytestmark = [pytest.mark.platforms("telegram"), pytest.mark.needs("chromium-headless-shell", "landlock")]

FORM = """<title>Order</title><form method="post" action="/order" onsubmit="return confirm('Sure?')">
<label>Name <input name="name"></label><label>Loaf <select name="loaf"><option>Rye<option>Spelt</select></label>
<button>Order</button></form><a href="/who" target="_blank">Who am I</a><img src="/logo.png" alt="Logo">
<img src="http://{inner}/pixel"><script>console.log("ready")</script>"""
APP = """<div id="app"></div>
<script>fetch("/who").then(r => r.text()).then(t => app.textContent = `Menu: ${t}`)</script>"""


@pytest.fixture
async def site(monkeypatch):
    orders, hosts = [], set()

    async def answer(request):
        hosts.add(request.url.host)
        if request.method == "POST":
            orders.append(dict(await request.post()))
            return web.Response(text="Thank you", headers={"set-cookie": "customer=Ana; Max-Age=600"})
        if request.path == "/who":
            await asyncio.sleep(site.slow_seconds)
            return web.Response(text=f"You are {request.cookies.get('customer', 'a stranger')}")
        if request.path == "/inward":
            raise web.HTTPFound(f"http://{INSIDE}:{inner_port}/")
        page = APP if request.path == "/app" else FORM.format(inner=f"inner.test:{inner_port}")
        return web.Response(text=page, content_type="text/html")

    async def resolve_host(host):
        if not (found := {"site.test": OUTSIDE, "inner.test": INSIDE, INSIDE: INSIDE}.get(host)):
            raise OSError("no such host")
        return [found]

    async with serve_site(answer, resolve_host, monkeypatch) as (port, inner_port):
        yield (site := SimpleNamespace(url=f"http://site.test:{port}", orders=orders, hosts=hosts, slow_seconds=0))


def ref(page, element):
    return re.search(rf"{element}.*?\[ref=(\w+)\]", page)[1]


def browser_is_running():
    names = {process.pid: process.info["name"] for process in psutil.process_iter(["name"])}
    return any("chrom" in names.get(child.pid, "") for child in psutil.Process().children(recursive=True))


async def test_a_form_is_filled_in_and_its_screenshot_is_sent(world, site, monkeypatch):
    version = min(landlock.version(), landlock.NAMED_SOCKETS_VERSION - 1)  # as on most kernels
    monkeypatch.setattr(landlock, "version", lambda: version)
    ana = world.member()
    assert "No page is open" in await result_of(ana, "browser_snapshot")
    page = await confirmed_result_of(ana, "browser_navigate", url=site.url)
    assert "inner.test is a private address" in page
    await confirmed_result_of(ana, "browser_type", ref="@" + ref(page, 'textbox "Name"'), text="Zoë")
    assert await confirmed_result_of(ana, "browser_console", expression="document.images.length") == "2"
    world.configure(proxy={"extra_allowed_hosts": [site.url.removeprefix("http://")]})
    await result_of(ana, "browser_type", ref=ref(page, 'combobox "Loaf"'), text="Spelt")
    assert "log: ready" in await result_of(ana, "browser_console")
    assert "/logo.png 0x0 Logo" in await result_of(ana, "browser_get_images")
    assert "no element e999" in await result_of(ana, "browser_click", ref="e999")

    path = (await result_of(ana, "browser_vision", annotate=True)).split()[-1]
    assert await result_of(ana, "send_file", path=path, caption="The form") == "Delivered."
    (sent,) = (content for message in ana.room.messages for content in message.files.values())
    assert sent.startswith(b"\x89PNG") and sent == Path(path).read_bytes()

    site.slow_seconds = 1  # a new window is waited for until its page has come
    assert "a stranger" in await result_of(ana, "browser_click", ref=ref(page, 'link "Who am I"'))
    page = await result_of(ana, "browser_back")
    assert "The page asks: Sure?" in await result_of(ana, "browser_click", ref=ref(page, 'button "Order"'))
    assert "Thank you" in await result_of(ana, "browser_dialog", action="accept")
    assert site.orders == [{"name": "Zoë", "loaf": "Spelt"}]
    assert "is a private address" in await result_of(ana, "browser_navigate", url=f"{site.url}/inward")
    assert site.hosts == {"site.test"}


async def test_a_button_is_confirmed_once_the_site_knows_the_visitor_and_a_link_is_not(world, site):
    ana = world.member()
    page = await confirmed_result_of(ana, "browser_navigate", url=site.url)
    await result_of(ana, "browser_click", ref=ref(page, 'button "Order"'))
    await result_of(ana, "browser_dialog", action="accept")
    page = await result_of(ana, "browser_back")
    assert "You are Ana" in await result_of(ana, "browser_click", ref=ref(page, 'link "Who am I"'))
    page = await result_of(ana, "browser_back")

    world.model.will(call("browser_click", ref=ref(page, 'button "Order"')), say("Not ordered."))
    await ana.says("order again")
    await ana.presses(await ana.sees("Click: Order", buttons=["Confirm"]), "Deny")
    await ana.sees("Not ordered.")
    assert "The page asks" in await confirmed_result_of(ana, "browser_click", ref=ref(page, 'button "Order"'))
    await result_of(ana, "browser_dialog", action="dismiss")
    assert "The page asks" in await confirmed_result_of(ana, "browser_press", key="Enter")
    assert len(site.orders) == 1


async def test_a_fragment_that_the_model_adds_to_a_given_address_is_confirmed(world, site):
    ana = world.member()
    address = f"{site.url}/who"
    world.model.will(call("web_extract", urls=[f"{address}#top"]), call("browser_navigate", url=f"{address}#secret"))
    await ana.says(f"open {address}")
    await ana.sees("/who#secret", buttons=["Confirm"])  # the page's scripts could read it, and send it on


@pytest.mark.parametrize("ending", ["idle", "restart"])
async def test_cookies_outlive_the_browser_and_stay_in_their_audience(world, site, monkeypatch, ending):
    monkeypatch.setattr(browsers, "STOP_SECONDS", PATIENCE_SECONDS)  # Chromium saves its cookies as it ends
    world.configure(approvals={"mode": "off"}, browser={"inactivity_timeout": 0.2 if ending == "idle" else 600})
    ana = world.member()
    world.model.will(
        call("browser_navigate", url=f"{site.url}/who"),
        call("browser_console", expression="fetch('/order', {method: 'POST'}).then(reply => reply.status)"),
        say("Signed in."),
    )
    await ana.says("@talaria sign in")
    await ana.sees("Signed in.")
    (browser,) = world.services.get(browsers.Browsers)._browsers.values()
    if ending == "restart":
        await world.restart()
    await until(browser.task.done)  # first, as it is far cheaper to ask
    await until(lambda: not browser_is_running())
    assert "You are Ana" in await result_of(ana, "browser_navigate", url=f"{site.url}/who")
    assert "Menu: You are a stranger" in await result_of(ana, "web_extract", urls=[f"{site.url}/app"])
    elsewhere = world.group("ops").member("ben")
    assert "a stranger" in await result_of(elsewhere, "browser_navigate", url=f"{site.url}/who")


async def test_without_chromium_there_are_no_browser_tools_and_enabling_them_says_why(world, site):
    world.configure(approvals={"mode": "off"}, browser={"executable_path": str(world.folder / "no-chromium")})
    ana = world.member()
    assert "no tool named" in await result_of(ana, "browser_navigate", url=site.url)
    assert "may need a browser" in await result_of(ana, "web_extract", urls=[f"{site.url}/app"])
    assert "needs Chromium" in (await world.cli("tools", "enable", "browser")).err


async def test_keys_and_scrolling_act_on_the_page_and_one_browser_too_many_replaces_the_oldest(
    world, site, monkeypatch
):
    monkeypatch.setattr(browsers, "MAX_BROWSERS", 1)
    world.configure(approvals={"mode": "off"})
    ana = world.member()
    page = await result_of(ana, "browser_navigate", url=site.url)
    await result_of(ana, "browser_console", expression="document.body.style.height = '9000px'")
    await result_of(ana, "browser_scroll", direction="down")
    assert await result_of(ana, "browser_console", expression="scrollY > 0") == "true"
    await result_of(ana, "browser_type", ref=ref(page, 'textbox "Name"'), text="Ana")
    assert "The page asks: Sure?" in await result_of(ana, "browser_press", key="Enter")

    await result_of(world.group("ops").member("ben"), "browser_navigate", url=f"{site.url}/who")
    assert "No page is open" in await result_of(ana, "browser_snapshot")
    profiles = world.home / "cache/browser"
    assert len(list(profiles.iterdir())) == 2
    assert (await world.cli("sessions", "erase-person", f"telegram:{ana.id}", "--yes")).code == 0
    assert len(list(profiles.iterdir())) == 1
