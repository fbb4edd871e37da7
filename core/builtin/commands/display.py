"""Commands that choose what a conversation shows. A choice outlasts `/new`; `--global` sets it for everyone."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Literal

from core.base.errors import UsageError, UserError, admin_required_error
from core.base.text import Phrase, code, lines
from core.chat.source import ChatSource
from core.commands.command import Arg, CommandContext, Reply, Surface, command
from core.models.errors import ModelError
from core.models.factory import ModelFactory
from core.platforms.types import Role
from core.sessions import room_agent, sessions
from core.settings.models import EFFORTS
from core.storage.sqlite import Tx

if TYPE_CHECKING:
    from core.settings.chat import Display

Global = Annotated[bool, Arg("save it in the settings, for everyone")]

_NEXT_PROGRESS_MODE = {"off": "new", "new": "all", "all": "verbose"}
_VISIBILITY = {"show": True, "on": True, "hide": False, "off": False}


@command("verbose", role=Role.MEMBER, on=Surface.CHAT)
async def verbose(
    ctx: CommandContext, mode: Literal["off", "new", "all", "verbose"] | None = None, *, global_: Global = False
) -> Reply:
    """Choose how much detail is shown about tool calls."""
    display = await _display(ctx)
    if not display.tool_progress_command:
        raise UserError(
            "That command is disabled. An admin can set {key} to true.", key=code("display.tool_progress_command")
        )
    display = await _set_display_option(
        ctx, "tool_progress", mode or _NEXT_PROGRESS_MODE.get(display.tool_progress, "off"), global_
    )
    return Reply(Phrase("Tool progress: {mode}", mode=code(display.tool_progress)))


@command("busy", role=Role.MEMBER, on=Surface.CHAT)
async def busy(
    ctx: CommandContext, mode: Literal["queue", "steer", "interrupt", "status"] = "status", *, global_: Global = False
) -> Reply:
    """Choose what happens to messages that you send during a reply."""
    display = await (_display(ctx) if mode == "status" else _set_display_option(ctx, "busy_input_mode", mode, global_))
    meanings = {
        "steer": Phrase("Messages sent during a reply are added to it at its next step."),
        "queue": Phrase("Messages sent during a reply are queued until it ends."),
        "interrupt": Phrase("Messages sent during a reply stop it and start a new one."),
    }
    return Reply(meanings[display.busy_input_mode], {"mode": display.busy_input_mode})


@command("footer", role=Role.MEMBER, on=Surface.CHAT)
async def footer(
    ctx: CommandContext, state: Literal["on", "off", "status"] | None = None, *, global_: Global = False
) -> Reply:
    """Show or hide the footer under each answer."""
    shown = (await _display(ctx)).runtime_footer
    if state != "status":
        on = state == "on" if state else not shown.enabled
        shown = (await _set_display_option(ctx, "runtime_footer.enabled", on, global_)).runtime_footer
    if not shown.enabled:
        return Reply(Phrase("The footer is off."))
    return Reply(Phrase("The footer is on, with {fields}.", fields=", ".join(shown.fields)))


@command("reasoning", role=Role.MEMBER, on=Surface.CHAT)
async def reasoning(
    ctx: CommandContext, choice: Annotated[str, Arg(metavar="LEVEL|show|hide")] = "", *, global_: Global = False
) -> Reply:
    """Set the model's reasoning effort, or show or hide its reasoning."""
    services, choice = ctx.services, choice.lower()
    if choice in _VISIBILITY:
        await _set_display_option(ctx, "show_reasoning", _VISIBILITY[choice], global_)
    elif choice in (*EFFORTS, "default"):
        effort = None if choice == "default" else choice
        if global_:
            _save_globally(ctx, {"agent.reasoning_effort": effort})
        session_effort = None if global_ else effort
        await services.db.write(lambda tx: sessions.set_options(tx, ctx.chat.session(tx), effort=session_effort))
    elif choice:
        raise UsageError("Choose one of: {choices}.", choices=", ".join((*EFFORTS, "default", "show", "hide")))
    level = (await _options(ctx)).get("effort") or services.profile.settings.agent.reasoning_effort or "default"
    is_shown, in_force = (await _display(ctx)).show_reasoning, await _effort_in_force(ctx)
    is_fitted = in_force not in ("", level)
    text = lines(
        Phrase("Reasoning effort: {level}", level=code(level)),
        Phrase("This model gets the nearest level that it has: {level}", level=code(in_force)) if is_fitted else None,
        Phrase("Reasoning is shown.") if is_shown else Phrase("Reasoning is hidden."),
    )
    return Reply(text, {"effort": level, "shown": is_shown})


async def _effort_in_force(ctx: CommandContext) -> str:
    session = await ctx.services.db.write(ctx.chat.load_session)
    choice = room_agent.model_at(ctx.services, ctx.chat.to, session.choice)
    try:
        return ctx.services.get(ModelFactory).choose(ctx.profile, choice).choice.effort
    except ModelError:  # the level can be set before any model is
        return ""


async def _options(ctx: CommandContext) -> dict[str, Any]:
    return await ctx.services.db.read(lambda tx: sessions.current_options(tx, ctx.chat.conversation))


async def _display(ctx: CommandContext) -> Display:
    return ctx.services.profile.settings.display_for(ctx.chat.to.platform, (await _options(ctx)).get("display"))


async def _set_display_option(ctx: CommandContext, key: str, value: object, for_everyone: bool) -> Display:
    """Set a display option for this conversation, or in the settings for everyone. Returns the result."""
    if for_everyone:
        platform, changes = ctx.chat.to.platform, {f"display.{key}": value}
        if platform in ctx.services.profile.settings.display.platforms:  # that section would override the change
            changes[f"display.platforms.{platform}.{key}"] = value
        _save_globally(ctx, changes)
    patch = None if for_everyone else value  # None removes the conversation's own choice
    for part in reversed(key.split(".")):
        patch = {part: patch}

    def store(tx: Tx) -> str:
        session = ctx.chat.session(tx)
        sessions.set_options(tx, session, display=patch)
        return session

    session = await ctx.services.db.write(store)
    display = await _display(ctx)
    ctx.services.get(ChatSource).update_display(session, display)
    return display


def _save_globally(ctx: CommandContext, changes: dict[str, object]) -> None:
    if not ctx.caller.is_admin:
        raise admin_required_error()
    ctx.services.profiles.edit(
        ctx.services.profile.name, {tuple(key.split(".")): value for key, value in changes.items()}
    )
