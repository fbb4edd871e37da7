"""`talaria chat`: talk to the agent in the terminal."""

from typing import Annotated

from core.commands.command import Arg, CommandContext, Reply, Surface, command
from core.platforms.types import Role


@command("chat", role=Role.ADMIN, on=Surface.CLI)
async def chat(
    ctx: CommandContext,
    *,
    query: Annotated[str | None, Arg("answer this once, and exit", ("-q",), "TEXT")] = None,
    quiet: Annotated[bool, Arg("print only the answer", ("-Q",))] = False,
    oneshot: Annotated[str | None, Arg("the same as -Q -q TEXT", ("-z",), "TEXT")] = None,
    model: Annotated[str, Arg("a model, PROVIDER:MODEL or a mixture's preset", ("-m",))] = "",
    provider: Annotated[str, Arg("the model's provider")] = "",
    toolsets: Annotated[list[str] | None, Arg("only these toolsets, with commas between", ("-t",), "NAMES")] = None,
    skills: Annotated[list[str] | None, Arg("skills to load first, with commas between", ("-s",), "NAMES")] = None,
    resume: Annotated[str, Arg("reopen a session, by its id or title", ("-r",), "ID")] = "",
    continue_: Annotated[bool, Arg("reopen the latest session", ("-c",))] = False,
    yolo: Annotated[bool, Arg("run risky commands without asking")] = False,
    json: Annotated[bool, Arg("print the answer, its outcome and the session's id as JSON")] = False,
) -> Reply:
    """Talk to the agent here, with the same slash commands as in any chat.

    Without a terminal, the question is read from standard input.
    """
    from gateway.console.run_chat import ChatFlags, run_chat  # loads pydantic

    if oneshot is not None:
        query, quiet = oneshot, True
    flags = ChatFlags(
        query, quiet or json, model, provider, _split_names(toolsets), _split_names(skills), resume, continue_, yolo
    )
    return await run_chat(ctx.services, flags)


def _split_names(values: list[str] | None) -> tuple[str, ...]:
    """Flatten a repeatable flag whose values may each list several names, separated by commas or spaces."""
    return tuple(name for value in values or () for name in value.replace(",", " ").split())
