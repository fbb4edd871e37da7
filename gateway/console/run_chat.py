"""Runs one terminal chat: the core with the console as its only adapter, alongside any gateway and other chats."""

import asyncio
import signal
import sys
from collections.abc import Coroutine
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from adapters.console.adapter import ConsoleAdapter
from core.agent.skills import SkillLibrary
from core.base.errors import UsageError, UserError
from core.base.text import Phrase, Text, bold, code, lines
from core.commands.command import Reply
from core.commands.grammar import did_you_mean
from core.models import choices
from core.models.factory import ModelFactory
from core.platforms.audience import TERMINAL
from core.platforms.types import CONSOLE, OPERATOR
from core.services import Services
from core.settings.profiles import Profile
from core.terminals.sandbox import check_workspace
from core.terminals.workspaces import with_tilde, workspace_of
from core.tools import toolset_names
from gateway import VERSION
from gateway.console.conversation import TerminalChat
from gateway.console.piped import PipedView
from gateway.service import logs, open_chats
from gateway.service.supervisor import serve
from gateway.tty import prompts
from gateway.tty.printer import Printer
from gateway.wiring import Wiring

LOG_NAME = "chat"


@dataclass(frozen=True)
class ChatFlags:
    """The command-line flags of `talaria chat`."""

    query: str | None
    quiet: bool
    model: str
    provider: str
    toolsets: tuple[str, ...]
    skills: tuple[str, ...]
    resume: str
    latest: bool
    yolo: bool


async def run_chat(services: Services, flags: ChatFlags) -> Reply:
    assert isinstance(services, Wiring)
    has_screen = prompts.is_interactive() and not flags.quiet
    flags = replace(flags, query=_read_question(flags, has_screen))
    options, overrides = _session_options(services, flags), await _spec_overrides(services, flags, has_screen)
    services.home.create()
    logs.start(services, LOG_NAME, to_stderr=False)
    with open_chats.open_chat(services) as host:
        adapter = ConsoleAdapter(host.name, overrides)
        services.host, services.adapters = host, {CONSOLE: adapter}
        chat = TerminalChat(services, adapter, options)
        try:
            await services.db.write(partial(chat.open, resume=flags.resume, latest=flags.latest))
            if has_screen:
                return await _run_with_core(services, _run_interactive(chat, flags.query))
            print_error = Printer(sys.stderr, services.environ, services.secrets).print_text
            adapter.view = piped = PipedView(chat, print_error, quiet=flags.quiet)
            return await _run_with_core(services, piped.ask(flags.query or ""))
        finally:
            await services.db.write(partial(open_chats.clear, services, chat_id=host.name))


async def _run_interactive(chat: TerminalChat, question: str | None) -> Reply:
    from gateway.console.screen import Screen  # loads prompt_toolkit

    chat.adapter.view = screen = Screen(chat)
    await screen.run(_greeting(chat), question)
    if question is None:
        return Reply()
    result = await chat.services.db.read(partial(chat.result, question=question))
    return Reply(exit_code=result.exit_code)


async def _run_with_core(services: Services, frontend: Coroutine[Any, Any, Reply]) -> Reply:
    """Serve the core until `frontend` ends. Runs that are still open are then stopped: no process would resume them."""
    loop = asyncio.get_running_loop()
    frontend_task, core_task = asyncio.create_task(frontend), asyncio.create_task(serve(services))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, frontend_task.cancel)
    await asyncio.wait([frontend_task, core_task], return_when=asyncio.FIRST_COMPLETED)
    has_failed = services.lifetime.stopping.is_set()
    for task in (frontend_task, core_task):
        task.cancel()
    await asyncio.wait([frontend_task, core_task])
    if has_failed:
        raise UserError("Something went wrong in Talaria. See {log}.", log=str(logs.log_file(services.home, LOG_NAME)))
    return Reply(exit_code=128 + signal.SIGINT) if frontend_task.cancelled() else frontend_task.result()


def _read_question(flags: ChatFlags, has_screen: bool) -> str | None:
    """Return the one-shot question from `-q` or standard input, or None for an interactive chat."""
    question = flags.query
    if question is None and not has_screen:
        question = "" if sys.stdin.isatty() else sys.stdin.buffer.read().decode("utf-8-sig", "replace")
    if question is not None and not question.strip():
        raise UsageError("There is no question. Give one with {flag}, or on standard input.", flag=code("-q TEXT"))
    return question and question.strip()


def _session_options(services: Services, flags: ChatFlags) -> dict[str, object]:
    """Return the session options that the flags ask for. None removes what an earlier chat set in a resumed session."""
    options: dict[str, object] = {"yolo": flags.yolo or None, "one_shot": None if flags.query is None else True}
    if flags.model or flags.provider:
        choice = choices.resolve_choice(services.profile, flags.model, flags.provider)
        services.get(ModelFactory).choose(services.profile, choice)  # raises if the model cannot be used
        options |= {"model": choice.model, "provider": choice.provider}
    return options


async def _spec_overrides(services: Services, flags: ChatFlags, has_screen: bool) -> dict[str, Any]:
    """Return the `RunSpec` fields that the flags ask for. An unknown skill or toolset raises."""
    profile = services.profile
    for name in flags.skills:
        await services.get(SkillLibrary).get(profile, TERMINAL, CONSOLE, name)
    overrides = {
        "workspace": _choose_workspace(profile),
        "skills": flags.skills,
        "withheld": () if has_screen else ("clarify",),
    }
    return overrides | (_toolset_overrides(profile, flags.toolsets) if flags.toolsets else {})


def _toolset_overrides(profile: Profile, names: tuple[str, ...]) -> dict[str, Any]:
    disabled = toolset_names.expand(profile, profile.settings.agent.disabled_toolsets)
    for name in names:
        if not (found := toolset_names.expand(profile, [name])):
            known = [*toolset_names.BUILT_IN, *profile.plugins.toolsets, *profile.settings.mcp_servers]
            raise UsageError("There is no toolset named {name}.{hint}", name=name, hint=did_you_mean(name, known))
        if found <= disabled:
            raise UserError("{name} is under {key}.", name=name, key=code("agent.disabled_toolsets"))
    usual = toolset_names.toolsets_for_platform(profile, toolset_names.CLI)
    extra = toolset_names.expand(profile, names) - usual - disabled
    return {"toolsets": names, "extra_toolsets": tuple(sorted(extra))}


def _choose_workspace(profile: Profile) -> str:
    """Return the current directory, or an empty string to use the default workspace.

    The default applies if `terminal.cwd` is set, if the backend cannot reach the directory, or if the directory is
    private to Talaria.
    """
    terminal = profile.settings.terminal
    if terminal.cwd != "." or not (terminal.backend == "local" or terminal.docker_mount_cwd_to_workspace):
        return ""
    try:
        check_workspace(profile, OPERATOR, TERMINAL, folder := Path.cwd())
    except (UserError, FileNotFoundError):
        return ""
    return str(folder)


def _greeting(chat: TerminalChat) -> Text:
    profile = chat.services.profile
    place = with_tilde(
        profile, Path(chat.adapter.run_options["workspace"] or workspace_of(profile, OPERATOR, TERMINAL))
    )
    if (backend := profile.settings.terminal.backend) != "local":
        place = backend
    return lines(
        (bold(f"Talaria {VERSION}"), " · ", Phrase("working in {place}", place=code(place))),
        Phrase("{command} lists the commands. Alt-Enter adds a line, and Ctrl-D leaves.", command=code("/help")),
    )
