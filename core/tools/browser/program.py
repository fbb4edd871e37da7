"""Drives Chromium with Playwright, inside the sandbox: `program.py CHROMIUM FOLDER PROXY_PORT`.

It reads one request, and writes one reply, as a line of JSON. The gateway never imports it.
"""

import asyncio
import base64
import contextlib
import json
import os
import re
import shutil
import sys
from collections import deque
from pathlib import Path
from typing import Any

from playwright.async_api import BrowserContext, Dialog, Error, Locator, Page, Request, async_playwright

MAX_TABS = 8
MAX_CONSOLE_LINES = 100
MAX_TEXT_CHARACTERS = 2_000_000
MAX_SCREENSHOT_BYTES = 10_000_000
SETTLE_MILLISECONDS = 3000
NAVIGATION_SECONDS = 5

_FLAGS = (
    "--component-updater=url-source=about:blank",  # it calls Google even with updates and background networking off
    "--disable-background-networking",
    "--disable-gpu",
    "--disable-quic",
    "--disk-cache-size=20000000",
)
_CONTROL = re.compile(
    r"^ *- '?(?:link|button|textbox|searchbox|combobox|checkbox|radio|tab|menuitem)\b"
    r".*\[ref=(\w+)\].*\[box=(-?\d+),(-?\d+),",
    re.MULTILINE,
)
_ADD_LABELS = """labels => {
    const layer = document.documentElement.appendChild(document.createElement("div"));
    for (const [ref, x, y] of labels) {
        const label = layer.appendChild(document.createElement("div"));
        label.textContent = ref;
        label.style.cssText = `position:fixed; left:${x}px; top:${Math.max(y - 13, 0)}px; z-index:2147483647;
            font:12px sans-serif; color:white; background:red`;
    }
    return layer;
}"""
_LIST_IMAGES = """() => [...document.images].filter(image => image.currentSrc.startsWith("http"))
    .map(image => `${image.currentSrc} ${image.naturalWidth}x${image.naturalHeight} ${image.alt}`).join("\\n")"""
_IS_PLAIN_LINK = """element => {
    const link = element.closest("a[href]");
    const isScripted = link && link.getAttributeNames().some(name => /^on|method$|^hx-/.test(name));
    return Boolean(link) && !isScripted && /^http/.test(link.href) && !link.getAttribute("href").startsWith("#");
}"""
_HAS_STORAGE = "() => localStorage.length + sessionStorage.length > 0"
_LABEL = "element => element.ariaLabel || element.innerText || element.value || element.name || element.tagName"


class Navigations:
    """The pages that are being fetched. Until a host answers, the old page is shown and a new window is unknown."""

    def __init__(self, context: BrowserContext) -> None:
        self._open: set[Request] = set()
        context.on("request", lambda request: self._open.add(request) if request.is_navigation_request() else None)
        context.on("requestfinished", lambda request: self._open.discard(request))
        context.on("requestfailed", lambda request: self._open.discard(request))

    async def wait(self) -> None:
        """Wait until all have arrived. One that takes too long is not waited for again."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(NAVIGATION_SECONDS):
                while self._open:  # noqa: ASYNC110
                    await asyncio.sleep(0.02)
        self._open.clear()


class Tab:
    """A session's page, and the windows that it opened. Each public coroutine but `run` is an action."""

    def __init__(self, context: BrowserContext, navigations: Navigations) -> None:
        self._context, self._navigations = context, navigations
        self._pages: list[Page] = []
        self._console: deque[str] = deque(maxlen=MAX_CONSOLE_LINES)
        self._dialog: asyncio.Future[Dialog] = asyncio.get_running_loop().create_future()
        self.notes: deque[str] = deque(maxlen=10)

    @property
    def url(self) -> str:
        return self._pages[-1].url if self._pages else ""

    @property
    def _page(self) -> Page:
        if not self._pages:
            raise Error("No page is open. Call browser_navigate first.")
        return self._pages[-1]

    async def run(self, action: str, arguments: dict[str, Any], seconds: float) -> str:
        """Run an action until it ends or a dialog opens, which blocks the page."""
        if action in ("navigate", "dialog") and self._dialog.done():
            dialog, self._dialog = self._dialog.result(), asyncio.get_running_loop().create_future()
            await (dialog.accept(arguments["prompt_text"]) if arguments.get("accept") else dialog.dismiss())
        elif action == "dialog":
            raise Error("No dialog is open.")
        elif action != "render" and self._dialog.done():
            raise Error("A dialog is open. Answer it with browser_dialog.")
        self._context.set_default_timeout(seconds * 1000)
        task: asyncio.Future[Any] = asyncio.ensure_future(getattr(self, action)(**arguments))
        awaited = [task] if action == "render" else [task, self._dialog]
        await asyncio.wait(awaited, timeout=seconds + 1, return_when=asyncio.FIRST_COMPLETED)
        if task.done():
            return str(task.result())
        task.cancel()
        if action != "render" and self._dialog.done():
            return f"The page asks: {self._dialog.result().message}\nAnswer with browser_dialog."
        raise Error(f"The page did not answer within {seconds:g} s.")

    async def close(self) -> None:
        for page in self._pages.copy():
            await page.close()

    async def navigate(self, url: str) -> str:
        if not self._pages:
            self._watch(await self._context.new_page())
        response = await self._page.goto(url, wait_until="domcontentloaded")
        if response and not response.ok:
            self.notes.append(f"The host answered HTTP {response.status}.")
        return await self._settled_snapshot()

    async def snapshot(self) -> str:
        return f"{await self._page.title()}\n{await self._page.aria_snapshot(mode='ai')}"

    async def signed_in_control(self, ref: str) -> str:
        """Return the label of an element, or of the focused one, if using it may act in an account. Otherwise "".

        A page can know the visitor only through a cookie or its own storage, and a plain link only opens a page.
        """
        has_state = await self._context.cookies(self.url) or await self._page.evaluate(_HAS_STORAGE)
        element = await self._element(ref) if ref else self._page.locator("body, :focus").last
        if not has_state or await element.evaluate(_IS_PLAIN_LINK):
            return ""
        return " ".join((await element.evaluate(_LABEL)).split())[:200] or "an element"

    async def click(self, ref: str) -> str:
        await (await self._element(ref)).click()
        return await self._settled_snapshot()

    async def type(self, ref: str, text: str) -> str:
        element = await self._element(ref)
        if await element.evaluate("element => element.tagName") == "SELECT":
            await element.select_option(text)
        else:
            await element.fill(text)
        return "Typed."

    async def press(self, key: str) -> str:
        await self._page.keyboard.press(key)
        return await self._settled_snapshot()

    async def scroll(self, direction: str) -> str:
        await self._page.evaluate("sign => scrollBy(0, sign * innerHeight * 0.8)", 1 if direction == "down" else -1)
        return await self._settled_snapshot()

    async def back(self) -> str:
        if len(self._pages) > 1 and await self._page.evaluate("history.length") == 1:
            await self._page.close()
        else:
            await self._page.go_back(wait_until="domcontentloaded")
        return await self._settled_snapshot()

    async def dialog(self, accept: bool, prompt_text: str) -> str:
        """Show the page after `run` has answered its dialog."""
        return await self._settled_snapshot()

    async def images(self) -> str:
        return str(await self._page.evaluate(_LIST_IMAGES)) or "No images."

    async def screenshot(self, annotate: bool) -> str:
        """Return what is in view as a PNG, in base64."""
        labels = _CONTROL.findall(await self._page.aria_snapshot(mode="ai", boxes=True)) if annotate else []
        layer = await self._page.evaluate_handle(_ADD_LABELS, labels)
        try:
            return base64.b64encode(await self._page.screenshot()).decode()
        finally:
            await layer.evaluate("layer => layer.remove()")

    async def console(self, clear: bool, expression: str) -> str:
        if expression:
            return json.dumps(await self._page.evaluate(expression), ensure_ascii=False, default=str)
        text = "\n".join(self._console) or "No messages."
        if clear:
            self._console.clear()
        return text

    async def render(self, url: str) -> str:
        """Return a page's HTML after its scripts have run. It gets none of the profile's cookies."""
        assert self._context.browser
        async with await self._context.browser.new_context(accept_downloads=False) as context:
            page = await context.new_page()
            response = await page.goto(url, wait_until="domcontentloaded")
            if response and not response.ok:
                raise Error(f"The host answered HTTP {response.status}.")
            await _wait_until_quiet(page)
            return await page.content()

    def _watch(self, page: Page) -> None:
        self._pages.append(page)
        page.on("popup", lambda popup: self._watch(popup))
        page.on("close", lambda closed: self._pages.remove(closed))
        page.on("crash", lambda crashed: crashed.close())
        page.on("dialog", lambda dialog: self._on_dialog(dialog))
        page.on("download", lambda file: self.notes.append(f"The browser saves no files. The download was {file.url}"))
        page.on("console", lambda message: self._console.append(f"{message.type}: {message.text}"))
        page.on("pageerror", lambda error: self._console.append(f"uncaught: {error.message}"))

    async def _on_dialog(self, dialog: Dialog) -> None:
        if dialog.type == "alert":
            self.notes.append(f"The page said: {dialog.message}")
        if dialog.type in ("alert", "beforeunload"):
            await dialog.accept()
        elif self._dialog.done():
            await dialog.dismiss()
        else:
            self._dialog.set_result(dialog)

    async def _element(self, ref: str) -> Locator:
        name = ref.removeprefix("@")
        if name.isalnum():
            with contextlib.suppress(Error):
                if await (element := self._page.locator(f"aria-ref={name}")).count():
                    return element
        raise Error(f"The page has no element {ref}. Call browser_snapshot for the current refs.")

    async def _settled_snapshot(self) -> str:
        await asyncio.sleep(0.3)  # an action's request or window starts a moment after it
        await self._navigations.wait()
        await _wait_until_quiet(self._page)
        return await self.snapshot()


async def _wait_until_quiet(page: Page) -> None:
    with contextlib.suppress(Error):  # some pages never stop loading
        await page.wait_for_load_state("networkidle", timeout=SETTLE_MILLISECONDS)


async def _serve(context: BrowserContext) -> None:
    tabs: dict[str, Tab] = {}  # the most recently used is last
    navigations = Navigations(context)
    while line := await asyncio.to_thread(sys.stdin.readline):
        request = json.loads(line)
        if context.is_closed():
            sys.exit("Chromium has crashed.")
        name = request["tab"]
        tab = tabs[name] = tabs.pop(name) if name in tabs else Tab(context, navigations)
        try:
            if len(tabs) > MAX_TABS:
                await tabs.pop(next(iter(tabs))).close()
            reply = {"text": await tab.run(request["action"], request["arguments"], request["seconds"])}
            limit = MAX_SCREENSHOT_BYTES if request["action"] == "screenshot" else MAX_TEXT_CHARACTERS
            if len(reply["text"]) > limit:
                raise Error(f"The result is over {limit} characters.")
        except Error as error:
            reply = {"error": error.message[:1000]}
        reply |= {"id": request["id"], "url": tab.url, "notes": "\n".join(note[:500] for note in tab.notes)}
        tab.notes.clear()
        sys.stdout.write(json.dumps(reply) + "\n")
        sys.stdout.flush()


async def main(chromium: str, folder: Path, proxy_port: str) -> None:
    shutil.rmtree(folder / "tmp", ignore_errors=True)
    (folder / "tmp").mkdir()
    for stale in folder.glob("profile/Singleton*"):  # the gateway's own lock keeps a second browser out
        stale.unlink()
    os.chdir(folder)
    path = os.environ["PATH"]
    os.environ.clear()
    # Chromium makes a Unix socket in TMPDIR, whose path must be short.
    os.environ.update(PATH=path, HOME=str(folder), TMPDIR=f"/proc/{os.getpid()}/cwd/tmp")
    async with async_playwright() as playwright:
        try:
            context = await playwright.chromium.launch_persistent_context(
                folder / "profile",
                executable_path=chromium,
                args=_FLAGS,
                proxy={"server": f"http://127.0.0.1:{proxy_port}", "bypass": "<-loopback>"},
                chromium_sandbox=False,  # it cannot be set up inside Talaria's sandbox
                accept_downloads=False,
            )
        except Error as error:
            sys.exit(
                " ".join(re.findall(r"(?:FATAL|error while).*", error.message)[:1]) or error.message.split("\n")[0]
            )
        async with context:
            await _serve(context)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], Path(sys.argv[2]), sys.argv[3]))
