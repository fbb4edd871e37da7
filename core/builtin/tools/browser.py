"""Tools that use a web browser."""

import base64
import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

from core.approvals.web import fetch_risk, input_risk
from core.base.errors import UserError
from core.base.text import Phrase, shorten
from core.builtin.tools import conditions
from core.guard.risks import Crossing
from core.models.errors import ModelError
from core.sessions import received_files
from core.terminals import stored_files
from core.tools.browser.browsers import Answer, Browsers
from core.tools.images import ask_vision_model
from core.tools.terminal import open_terminal
from core.tools.tool import Effect, RiskFunction, Tool, ToolContext, ToolFunction, tool
from core.tools.web import addresses

MAX_SNAPSHOT_CHARACTERS = 8000
_BARE_CONTAINER = re.compile(r"^ *- generic( \[active\])? \[ref=\w+\]:?\n", re.MULTILINE)
_MOVEMENT_KEY = re.compile(r"(Shift\+)?(Tab|Escape|Home|End|Page(Up|Down)|Arrow[A-Za-z]+)")
_ACTION_KEY = re.compile(r"(Shift\+)?(Enter|Backspace|Delete)")


def _browser_tool(effect: Effect, risk: RiskFunction | None = None) -> Callable[[ToolFunction], Tool]:
    return tool(
        toolset="browser",
        effect=effect,
        risk=risk,
        deferred=True,
        available_if=conditions.has_browser,
    )


async def _navigate_risk(ctx: ToolContext, url: str) -> Crossing | None:
    return await fetch_risk(ctx.execution, [url], in_browser=True)


async def _type_risk(ctx: ToolContext, text: str) -> Crossing | None:
    return await input_risk(ctx.execution, _current_url(ctx), text) if text else None


async def _click_risk(ctx: ToolContext, ref: str) -> Crossing | None:
    return await _control_risk(ctx, "Click", ref)


async def _control_risk(ctx: ToolContext, action: str, ref: str) -> Crossing | None:
    """Using a control where the browser may be signed in can change that account, so it asks as typing does."""
    if not (crossing := await _type_risk(ctx, action)):
        return None
    label = (await _act(ctx, "signed_in_control", ref=ref)).text
    return replace(crossing, content=f"{action}: {label}") if label else None


async def _press_risk(ctx: ToolContext, key: str) -> Crossing | None:
    if _ACTION_KEY.fullmatch(key):
        return await _control_risk(ctx, f"Press {key} in", "")
    return None if _MOVEMENT_KEY.fullmatch(key) else await _type_risk(ctx, key)


async def _dialog_risk(ctx: ToolContext, prompt_text: str) -> Crossing | None:
    return await _type_risk(ctx, prompt_text)


async def _script_risk(ctx: ToolContext, expression: str) -> Crossing | None:
    """A script can send what it holds to any host, so no grant covers it."""
    if not expression:
        return None
    return Crossing(f"{_current_url(ctx)}\n{expression}", Phrase("any website that this script calls"), "web")


@_browser_tool(Effect.REPEATABLE, _navigate_risk)
async def browser_navigate(ctx: ToolContext, url: str) -> str:
    """Open a page in the browser, and list its elements with their refs. To only read a page, use web_extract."""
    address = addresses.parse_url(url)
    await addresses.resolve_allowed(address, ctx.execution.profile.settings.security)  # spares starting a browser
    return _format_page(await ctx.execution.services.get(Browsers).act(ctx.execution, "navigate", url=str(address)))


@_browser_tool(Effect.REPEATABLE)
async def browser_snapshot(ctx: ToolContext, full: bool = False) -> str:
    """List the page's text and elements, with their refs. A long page is cut unless full is set."""
    return _format_page(await _act(ctx, "snapshot"), full=full)


@_browser_tool(Effect.UNREPEATABLE, _click_risk)
async def browser_click(ctx: ToolContext, ref: str) -> str:
    """Click an element of the page, by its ref, such as e5."""
    return _format_page(await _act(ctx, "click", ref=ref))


@_browser_tool(Effect.UNREPEATABLE, _type_risk)
async def browser_type(ctx: ToolContext, ref: str, text: str) -> str:
    """Replace the text in a form's field, or choose the option with this text in a list."""
    return _with_notes(await _act(ctx, "type", ref=ref, text=text))


@_browser_tool(Effect.UNREPEATABLE, _press_risk)
async def browser_press(ctx: ToolContext, key: str) -> str:
    """Press a key in the page, such as Enter, Tab or ArrowDown."""
    return _format_page(await _act(ctx, "press", key=key))


@_browser_tool(Effect.REPEATABLE)
async def browser_scroll(ctx: ToolContext, direction: Literal["up", "down"]) -> str:
    """Scroll the page by one screen."""
    return _format_page(await _act(ctx, "scroll", direction=direction))


@_browser_tool(Effect.REPEATABLE)
async def browser_back(ctx: ToolContext) -> str:
    """Go back to the previous page."""
    return _format_page(await _act(ctx, "back"))


@_browser_tool(Effect.UNREPEATABLE, _dialog_risk)
async def browser_dialog(ctx: ToolContext, action: Literal["accept", "dismiss"], prompt_text: str = "") -> str:
    """Answer the page's confirm or prompt dialog."""
    return _format_page(await _act(ctx, "dialog", accept=action == "accept", prompt_text=prompt_text))


@_browser_tool(Effect.REPEATABLE)
async def browser_get_images(ctx: ToolContext) -> str:
    """List the page's images: address, size and description."""
    return _with_notes(await _act(ctx, "images"))


@_browser_tool(Effect.UNREPEATABLE, _script_risk)
async def browser_console(ctx: ToolContext, clear: bool = False, expression: str = "") -> str:
    """Read the page's console messages and errors, or evaluate JavaScript in it, which the user must confirm."""
    return _with_notes(await _act(ctx, "console", clear=clear, expression=expression))


@_browser_tool(Effect.REPEATABLE)
async def browser_vision(ctx: ToolContext, question: str = "", annotate: bool = False) -> str:
    """Take a screenshot of the page, which send_file can send, and answer a question about it if one is given.
    annotate labels the controls with their refs."""
    execution, answer = ctx.execution, await _act(ctx, "screenshot", annotate=annotate)
    try:
        image = base64.b64decode(answer.text, validate=True)
    except ValueError:  # a dialog opened first, and the text says so
        return answer.text
    folder = stored_files.received_folder(execution.profile, execution.audience, execution.session.id)
    file = folder / f"screenshot-{os.urandom(4).hex()}.png"
    record = partial(received_files.record, home=execution.services.home, path=file)
    await execution.write(lambda tx: record(tx, session=execution.session.id, sender=execution.caller.id))
    path = await stored_files.save(execution.profile, (await open_terminal(execution)).files, file, image)
    try:
        seen = await ask_vision_model(ctx, image, question) if question else ""
    except (UserError, ModelError) as error:
        seen = f"[It could not be looked at: {error}]"
    return f"Saved the screenshot as {path}\n{seen}".strip()


def _current_url(ctx: ToolContext) -> str:
    return ctx.execution.services.get(Browsers).current_url(ctx.execution)


async def _act(ctx: ToolContext, action: str, **arguments: object) -> Answer:
    """Act on the open page. With none open, fail without starting a browser."""
    _current_url(ctx)
    return await ctx.execution.services.get(Browsers).act(ctx.execution, action, **arguments)


def _format_page(answer: Answer, *, full: bool = False) -> str:
    text = _BARE_CONTAINER.sub("", answer.text)
    if not full:
        text = shorten(text, MAX_SNAPSHOT_CHARACTERS, whole="browser_snapshot with full=true")
    return "\n".join((answer.url, text, *(f"[{note}]" for note in answer.notes)))


def _with_notes(answer: Answer) -> str:
    return "\n".join((answer.text, *(f"[{note}]" for note in answer.notes)))
