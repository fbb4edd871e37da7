"""Runs one terminal chat: the core with the console as its only adapter, beside any gateway and other chats."""

import asyncio
import signal
import sys
from collections.abc import Coroutine
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from adapters.console import seats
from adapters.console.adapter import ConsoleAdapter
from adapters.console.chat import Chat
from adapters.console.piped import Piped
from core.agent.skills import Skills
from core.chat.vocabulary import CONSOLE, OPERATOR
from core.commands.command import Reply
from core.commands.grammar import suggestion
from core.models import menu
from core.models.models import Models
from core.refusal import Misuse, Refusal
from core.services import Services
from core.settings.profiles import Profile
from core.terminals.sandbox import check_workspace
from core.terminals.workspaces import shared_workspace, with_tilde
from core.text import Phrase, Text, bold, code, lines
from core.tools import selection
from gateway import VERSION, logs, prompts
from gateway.printer import Printer
from gateway.serving import serve
from gateway.wiring import Wiring

LOG = "chat"


@dataclass(frozen=True)
class Flags:
    query: str | None
    quiet: bool
    model: str
    provider: str
    toolsets: tuple[str, ...]
    skills: tuple[str, ...]
    resume: str
    latest: bool
    yolo: bool


async def run_chat(services: Services, flags: Flags) -> Reply:
    assert isinstance(services, Wiring)
    has_screen = prompts.is_interactive() and not flags.quiet
    flags = replace(flags, query=_question(flags, has_screen))
    options, work = _options(services, flags), await _work(services, flags, has_screen)
    services.home.create()
    logs.start(services, LOG, to_stderr=False)
    with seats.take(services) as host:
        adapter = ConsoleAdapter(host.name, work)
        services.host, services.adapters = host, {CONSOLE: adapter}
        chat = Chat(services, adapter, options)
        try:
            await services.db.write(partial(chat.open, resume=flags.resume, latest=flags.latest))
            if has_screen:
                return await _beside_the_core(services, _on_screen(chat, flags.query))
            complain = Printer(sys.stderr, services.environ, services.secrets).say
            adapter.view = piped = Piped(chat, complain, quiet=flags.quiet)
            return await _beside_the_core(services, piped.ask(flags.query or ""))
        finally:
            await services.db.write(partial(seats.clear, services, seat=host.name))


async def _on_screen(chat: Chat, question: str | None) -> Reply:
    from adapters.console.screen import Screen

    chat.adapter.view = screen = Screen(chat)
    await screen.run(_greeting(chat), question)
    if question is None:
        return Reply()
    result = await chat.services.db.read(partial(chat.result, question=question))
    return Reply(exit_code=result.exit_code)


async def _beside_the_core(services: Services, talk: Coroutine[Any, Any, Reply]) -> Reply:
    """Whatever is still running when the talk ends is stopped, as no process would come back for it."""
    loop = asyncio.get_running_loop()
    talking, core = asyncio.create_task(talk), asyncio.create_task(serve(services))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, talking.cancel)
    await asyncio.wait([talking, core], return_when=asyncio.FIRST_COMPLETED)
    has_failed = services.lifetime.ending.is_set()
    for task in (talking, core):
        task.cancel()
    await asyncio.wait([talking, core])
    if has_failed:
        raise Refusal("Something went wrong in Talaria. See {log}.", log=str(logs.log_file(services.home, LOG)))
    return Reply(exit_code=128 + signal.SIGINT) if talking.cancelled() else talking.result()


def _question(flags: Flags, has_screen: bool) -> str | None:
    question = flags.query
    if question is None and not has_screen:
        question = "" if sys.stdin.isatty() else sys.stdin.buffer.read().decode("utf-8-sig", "replace")
    if question is not None and not question.strip():
        raise Misuse("There is no question. Give one with {flag}, or on standard input.", flag=code("-q TEXT"))
    return question and question.strip()


def _options(services: Services, flags: Flags) -> dict[str, object]:
    """None takes away what an earlier chat left in a resumed session."""
    options: dict[str, object] = {"yolo": flags.yolo or None, "one_shot": flags.query is not None or None}
    if flags.model or flags.provider:
        choice = menu.meant(services.profile, flags.model, flags.provider)
        services.get(Models).choose(services.profile, choice)
        options |= {"model": choice.model, "provider": choice.provider}
    return options


async def _work(services: Services, flags: Flags, has_screen: bool) -> dict[str, Any]:
    profile = services.profile
    for name in flags.skills:
        await services.get(Skills).get(profile, CONSOLE, name)
    work = {"workspace": _workspace(profile), "skills": flags.skills, "withheld": () if has_screen else ("clarify",)}
    return work | (_toolsets(profile, flags.toolsets) if flags.toolsets else {})


def _toolsets(profile: Profile, names: tuple[str, ...]) -> dict[str, Any]:
    disabled = selection.expand(profile, profile.settings.agent.disabled_toolsets)
    for name in names:
        if not (found := selection.expand(profile, [name])):
            hint = suggestion(name, [*selection.BUILT_IN, *profile.plugins.toolsets, *profile.settings.mcp_servers])
            raise Misuse("There is no toolset named {name}.{hint}", name=name, hint=hint)
        if found <= disabled:
            raise Refusal("{name} is under {key}.", name=name, key=code("agent.disabled_toolsets"))
    further = selection.expand(profile, names) - selection.on_platform(profile, selection.CLI) - disabled
    return {"toolsets": names, "extra_toolsets": tuple(sorted(further))}


def _workspace(profile: Profile) -> str:
    """The current directory; or empty, for the usual one, if that is set, out of the backend's reach, or private."""
    terminal = profile.settings.terminal
    if terminal.cwd != "." or not (terminal.backend == "local" or terminal.docker_mount_cwd_to_workspace):
        return ""
    try:
        check_workspace(profile, OPERATOR, folder := Path.cwd())
    except (Refusal, FileNotFoundError):
        return ""
    return str(folder)


def _greeting(chat: Chat) -> Text:
    profile = chat.services.profile
    place = with_tilde(profile, Path(chat.adapter.work["workspace"] or shared_workspace(profile)))
    if (backend := profile.settings.terminal.backend) != "local":
        place = backend
    return lines(
        (bold(f"Talaria {VERSION}"), " · ", Phrase("working in {place}", place=code(place))),
        Phrase("{command} lists the commands. Alt-Enter adds a line, and Ctrl-D leaves.", command=code("/help")),
    )
