"""The web chat in Chromium, from the first run on, and behind a real nginx."""

import asyncio
import contextlib
import re
import subprocess

import pytest
from playwright.async_api import expect

from tests.world.boards import finish, on
from tests.world.dashboard import browser
from tests.world.host import find_program, reserve_port
from tests.world.media import picture
from tests.world.model import Gate, call, fail, say
from tests.world.rig import until

pytestmark = [pytest.mark.platforms("telegram"), pytest.mark.needs("chromium"), pytest.mark.servers]


async def sign_in(page, link):
    await page.goto(link)
    await page.get_by_role("button", name="Sign in").click()


async def write(page, text):
    await page.get_by_role("textbox", name="Message").fill(text)
    await page.keyboard.press("Enter")


def answers(page):
    return page.locator('.message[data-from="bot"]')


@pytest.fixture
def nothing_set_up(world, web_page):
    """An empty home. Every address that the first run may try is the world's own server."""
    for name in ("config.yaml", ".env"):
        (world.home / name).unlink()
    world.platforms.clear()
    world.environ |= {
        "WEB_PORT": str(web_page.port),
        "OLLAMA_HOST": f"{world.url}/model",
        "LLAMA_ARG_HOST": f"{world.url}/nothing",
        "OPENROUTER_BASE_URL": f"{world.url}/model/v1",
    }


async def printed_link(world):
    await world.start()
    return (await until(lambda: re.search(r"http\S+#link=\w+", world.gateway.log.read_text())))[0]


@pytest.mark.process
async def test_from_nothing_and_a_key_to_a_streamed_answer_and_a_finished_card(world, nothing_set_up):
    world.model.will(fail(401, "Bad key."), say("ready"), say("Hello", gate := Gate(), " there."))
    world.model.will(finish, when=on("Write a haiku about Mondays to haiku.txt"))
    async with browser() as page:
        await sign_in(page, link := await printed_link(world))
        await page.get_by_label("Key").fill("wrong-key-0001")
        await page.keyboard.press("Enter")
        await expect(page.locator(".first-run")).to_contain_text("Check the key")
        assert not (world.home / ".env").exists()
        await page.get_by_label("Key").fill('OPENROUTER_API_KEY="right-key-0002"')
        await page.keyboard.press("Enter")
        await write(page, "hi")
        await expect(answers(page)).to_have_text("Hello")
        gate.open()
        await expect(answers(page)).to_have_text("Hello there.")
        await page.get_by_role("link", name="New chat").click()
        await page.get_by_role("button", name="Give the board a card").click()
        await page.keyboard.press("Enter")
        await expect(answers(page).last).to_contain_text("Finished Write a haiku")
    assert world.model.requests[2].headers["authorization"] == "Bearer right-key-0002"
    assert link.partition("=")[2] not in (world.home / "logs" / "gateway.log").read_text()


@pytest.mark.process
async def test_a_local_server_is_found_and_tried_at_once(world, nothing_set_up):
    world.model.service.models, world.model.service.ollama_window = {"small:8b": 0}, 16384
    async with browser() as page:
        await sign_in(page, await printed_link(world))
        await write(page, "hi")
        await expect(answers(page)).to_have_text("OK.")
    saved = (await world.cli("config", "--json")).json["model"]
    assert (saved["default"], saved["context_length"]) == ("small:8b", 16384)


@pytest.mark.process
async def test_an_answer_a_draft_and_an_unsent_message_outlive_a_reload_and_a_kill(world, web_page):
    gate = Gate()
    world.model.always(lambda request: say("Got it.") if "meanwhile" in request.last else say("Half", gate, " whole."))
    async with browser() as page:
        await sign_in(page, await web_page.link_for())
        await write(page, "go")
        await expect(answers(page)).to_have_text("Half")
        await page.get_by_role("textbox", name="Message").fill("meanwhile")
        await page.reload()
        await expect(answers(page)).to_have_text("Half")
        await expect(page.get_by_role("textbox", name="Message")).to_have_value("meanwhile")
        await world.crash()
        await expect(page.locator("body")).to_have_class(re.compile("stale"))
        await page.keyboard.press("Enter")
        await expect(page.locator(".pending")).to_contain_text("Not sent yet")
        world.configure(display={"busy_input_mode": "queue"})
        gate.open()
        await world.start()
        await expect(answers(page).last).to_have_text("Got it.")
        await expect(answers(page).filter(has_text="Half")).to_have_text(["Half whole."])
        await expect(page.locator('.message[data-from="person"]')).to_have_text(["go", "meanwhile"])


async def test_an_unsent_message_does_not_go_to_whoever_signs_in_next(world, web_page):
    async with browser() as page:
        page.on("dialog", lambda dialog: dialog.dismiss())  # the tab is not reloaded
        await sign_in(page, await web_page.link_for())
        await page.route("**/api/chat/messages", lambda route: route.abort())
        await write(page, "the operator's own")
        await expect(page.locator(".pending")).to_contain_text("Not sent yet")
        ben = await web_page.sign_in(world.member())
        await page.evaluate("token => localStorage.setItem('token', token)", ben.token)
        for _ in range(3):  # any try that began before the change has ended by the second of these
            async with page.expect_request("**/api/me"):
                pass
        await page.unroute("**/api/chat/messages")
        for _ in range(2):
            async with page.expect_request("**/api/me"):
                pass
    assert world.rows("SELECT * FROM web_messages") == []


async def test_markdown_is_built_from_data_and_text_stays_text(world, web_page):
    hostile = '<img src=x onerror="alert(1)"> [x](javascript:alert(1)) ![y](https://example.com/y.png)'
    world.model.will(say(f"# Plan\n\n**Bold** `a<b` https://example.com/a.\n\n```py\nx = 1\n```\n\n> {hostile}"))
    async with browser() as page:
        await sign_in(page, await web_page.link_for())
        await write(page, "<b>**mine**</b>")
        answer = answers(page)
        await expect(answer.locator("blockquote")).to_have_text(
            '<img src=x onerror="alert(1)"> x (javascript:alert(1)) y'
        )
        await expect(answer.locator("h3, strong, code, pre")).to_have_text(["Plan", "Bold", "a<b", "x = 1"])
        links = await answer.locator("a").evaluate_all("links => links.map((link) => link.href)")
        assert links == ["https://example.com/a", "https://example.com/y.png"]
        await expect(page.locator('.message[data-from="person"]')).to_have_text("<b>**mine**</b>")
        question, reply = [await each.bounding_box() for each in await page.locator(".message").all()]
        assert question["y"] < reply["y"]
        await expect(page.locator(".message img, .message b")).to_have_count(0)


async def test_commands_approvals_stop_and_live_panels_by_keyboard(world, web_page):
    models = [{"provider": "custom", "model": name} for name in ("first", "second", "writer")]
    world.configure(moa={"presets": {"deep": {"reference_models": models[:2], "aggregator": models[2]}}})
    async with browser() as page:
        await sign_in(page, await web_page.link_for())
        await expect(box := page.get_by_role("textbox", name="Message")).to_be_focused()
        for letters, command in (("/kanb", "/kanban"), ("cre", "/kanban create")):
            await page.keyboard.type(letters)
            await expect(page.locator("#completion b").first).to_have_text(command)
            await page.keyboard.press("Tab")
        await expect(box).to_have_value("/kanban create ")
        world.model.will(lambda _: say(working), finish, when=on("Sweep"))
        working = Gate()
        await page.keyboard.type("Sweep --assignee default\n")
        await expect(answers(page).first).to_contain_text("running", ignore_case=True)
        working.open()
        await expect(answers(page).last).to_contain_text("Finished Sweep.")

        world.model.will(say(advising := Gate(), "Fly."), when=lambda request: request.model == "first")
        await write(page, "/moa how to get to Oslo")
        await expect(panel := answers(page).filter(has_text="custom:first")).to_contain_text("waiting")
        advising.open()
        await expect(panel).not_to_contain_text("waiting")
        await expect(answers(page).last).to_have_text("OK.")

        world.model.will(call("terminal", command="echo outside", unsandboxed=True), say("It ran.", Gate()))
        await write(page, "run it")
        await page.get_by_role("button", name="Once").press("Enter")
        await expect(answers(page).last).to_have_text("It ran.")
        await box.press("Escape")
        await expect(answers(page).last).to_have_text("Stopped.")
        await expect(page.get_by_role("button", name="Stop")).to_be_hidden()


async def test_sessions_and_signing_out_on_a_phone(world, web_page):
    await (ben := world.member()).asks("Asked in Telegram")
    async with browser(viewport={"width": 375, "height": 700}, has_touch=True, is_mobile=True) as page:
        await sign_in(page, link := await web_page.link_for(ben))
        await page.get_by_role("button", name="Sessions").tap()
        await page.get_by_role("link", name="Asked in Telegram").tap()
        await page.get_by_role("button", name="Continue it here").tap()
        await page.get_by_role("textbox", name="Message").fill("w" * 200)
        await page.get_by_role("button", name="Send").tap()
        await expect(page.locator(".message")).to_have_text(
            [re.compile(each) for each in ("Asked", "OK", "Res", "w", "OK")]
        )
        assert await page.evaluate("document.documentElement.scrollWidth") == 375
        await ben.asks("/web sign-out")
        await expect(page.get_by_role("dialog")).to_contain_text("Your sign-in has ended.")
        await page.get_by_label("Link").fill(link)
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("dialog")).to_contain_text("That link has been used")
        await page.get_by_label("Link").fill(await web_page.link_for(ben))
        await page.keyboard.press("Enter")
        await page.get_by_role("button", name="Sign out").tap()
        await expect(page.get_by_role("dialog")).to_contain_text("send /web to the bot")
    assert world.rows("SELECT * FROM web_sign_ins WHERE kind = 'browser'") == []


NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off; client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path other; uwsgi_temp_path other; scgi_temp_path other;
    server {{
        listen 127.0.0.1:{port} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
        location /talaria/ {{
            proxy_pass http://127.0.0.1:{upstream}/;
            proxy_set_header Host $host;
            client_max_body_size 22m;
        }}
    }}
}}
"""


@contextlib.asynccontextmanager
async def nginx(folder, upstream):
    """Yield its port. Its `location` is the manual's."""
    folder.mkdir()
    certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=team.test -days 1"
    command = ["openssl", *certificate.split(), "-keyout", "key.pem", "-out", "cert.pem"]
    await asyncio.to_thread(subprocess.run, command, cwd=folder, check=True, capture_output=True)
    with reserve_port() as reserved:
        port = reserved.getsockname()[1]
        (folder / "nginx.conf").write_text(NGINX.format(port=port, upstream=upstream))
        options = ("-p", folder, "-c", "nginx.conf", "-e", "stderr")
        server = await asyncio.create_subprocess_exec(find_program("nginx"), *options)
        try:
            await until((folder / "nginx.pid").exists)
            yield port
        finally:
            server.kill()
            await server.wait()


@pytest.mark.needs("nginx", "openssl")
async def test_behind_nginx_an_answer_streams_and_files_go_both_ways(world, web_page):
    async with (
        nginx(world.folder / "nginx", web_page.port) as port,
        browser("team.test", ignore_https_errors=True) as page,
    ):
        world.configure(platforms={"web": {"public_url": f"https://team.test:{port}/talaria"}})
        await sign_in(page, await web_page.link_for(world.admin()))
        world.model.will(
            call("write_file", path="sum.txt", content="42"),
            call("send_file", path="sum.txt"),
            say("Half", gate := Gate(), " and whole."),
        )
        await expect(page.get_by_role("textbox", name="Message")).to_be_visible()
        files = {"数据.bin": b"\0" * 3_000_000, "cats.png": picture("cats")}
        await page.locator("#chat [type=file]").set_input_files(
            [{"name": name, "mimeType": "application/octet-stream", "buffer": data} for name, data in files.items()]
        )
        await write(page, "add these up")
        await expect(answers(page).last).to_have_text("Half")
        gate.open()
        await expect(answers(page).last).to_have_text("Half and whole.")
        await expect(page.get_by_role("img", name="cats.png")).to_be_visible()
        assert [path.stat().st_size for path in world.home.glob("audiences/**/*数据.bin")] == [3_000_000]
        async with page.expect_download() as download:
            await page.get_by_role("button", name="sum.txt").click()
        assert (await (await download.value).path()).read_text() == "42"

        async def status(**headers):
            async with web_page.http.get(f"https://127.0.0.1:{port}/talaria/", headers=headers, ssl=False) as response:
                return response.status

        assert await status(Host="team.test", Origin=f"https://team.test:{port}") == 200
        assert await status(Host="other.test") == await status(Host="team.test", Origin="https://other.test") == 403
        await world.stop()
        await expect(page.locator("#banner")).to_contain_text("cannot be reached")
