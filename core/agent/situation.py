"""Tells the model who it works for, where, who will read its answer, and what its commands can reach."""

from core.base.text import truncate
from core.history.quoting import name_label
from core.history.rooms import Rooms
from core.platforms.audience import AudienceKind
from core.platforms.types import CONSOLE, Address
from core.repos.access import usable_repos
from core.runs.execution import Execution
from core.runs.run import SourceKind
from core.runs.silence import SILENT
from core.sessions.sessions import Conversation
from core.terminals.isolation import Isolation
from core.tools.turn_tools import TurnTools

MAX_PROFILES_CHARACTERS = 300
_SANDBOX = (
    "Commands run in a sandbox: they write only there and in $TMPDIR, and can download from package registries and"
    " public code hosts. Other paths and hosts need an admin's approval."
)
_MANNERS = f"If a message is small talk, is meant for someone else or needs no reply, answer only {SILENT}."
_REPOS = (
    "Repositories: {names}. For any work on one, call kanban_create with repo, the assignee {assignee} unless another"
    " is named, and a body that stands alone. Its worker gets a checkout, and the chat gets the pull request."
    " To ask for changes to that, call kanban_reopen(task_id, instruction) through use_tool."
)
_NO_SANDBOX = "Commands run on the gateway's host with no sandbox."


async def describe(execution: Execution, tools: TurnTools) -> str:
    """Return a few lines for the system prompt. They are the same for everyone with one role in a shared session."""
    in_group_chat = execution.spec.source is SourceKind.CHAT and not execution.audience.is_person
    lines = (
        _describe_caller(execution),
        await _describe_place(execution, tools),
        _MANNERS if in_group_chat else "",
        _describe_machine(execution, tools),
        _list_profiles(execution) if "kanban_create" in tools.builtin else "",
        describe_repos(execution, tools),
    )
    return "\n".join(filter(None, lines))


def describe_repos(execution: Execution, tools: TurnTools) -> str:
    """Name the repositories that the caller may use here, so that a request for a change takes one tool call."""
    settings = execution.services.profile.settings
    if not settings.repos or "kanban_create" not in tools.builtin or execution.payer.source == SourceKind.CARD:
        return ""
    repos = usable_repos(settings, execution.caller, execution.audience, is_agent=True)
    names = (f"{name} ({repo.description or repo.url})" for name, repo in repos.items())
    assignee = settings.kanban.default_assignee or execution.profile.name
    return _REPOS.format(names=", ".join(names), assignee=assignee) if repos else ""


def _is_shared(execution: Execution) -> bool:
    conversation = execution.session.conversation
    return not (execution.audience.is_person or conversation is None or Conversation.from_key(conversation).person)


def _describe_caller(execution: Execution) -> str:
    caller, zone = execution.caller, execution.effective.timezone
    if _is_shared(execution):
        return "Several people write in this session. The line above each message has its author, role and local time."
    role = "an admin" if caller.is_admin else "a member, not an admin"
    return (
        f"You work for {name_label(caller.name)} ({caller.id}), {role}{f', in the time zone {zone}' if zone else ''}."
    )


async def _describe_place(execution: Execution, tools: TurnTools) -> str:
    audience, origin = execution.audience, execution.spec.origin
    if audience.kind is AudienceKind.TEAM:
        return "Anyone on the team may read your answer."
    if audience.is_person:
        if origin is None or origin.platform == CONSOLE:
            return "Only they read your answer, in a terminal." if origin else "Only they read your answer."
        return f"Only they read your answer, in a private chat on {origin.platform.title()}."
    at = Address.parse(audience.id)
    room = await execution.services.get(Rooms).describe(at)
    name = f"{name_label(room.name)} ({at.label})" if room.name else at.label
    place = f"the room {name}"
    if at.thread or (origin and origin.thread):
        place = f"{'a private thread' if at.thread else 'a thread'} of {place}"
    history = "chat_history reads it." if "chat_history" in tools.builtin else "You cannot read the rest."
    return (
        f"You are on {at.platform.title()}, in {place}. Everyone there reads your answer."
        f" You are shown only part of what is said there. {history} {room.problem}"
    ).rstrip()


def _list_profiles(execution: Execution) -> str:
    names = truncate(", ".join(execution.services.home.profiles()), MAX_PROFILES_CHARACTERS)
    return f"Profiles here: {names}."


def _describe_machine(execution: Execution, tools: TurnTools) -> str:
    profile, caller, terminal = execution.profile, execution.caller, execution.profile.settings.terminal
    has_shell = "terminal" in tools.builtin
    if not (has_shell or "read_file" in tools.builtin):
        return ""
    if terminal.backend != "local":
        return f"Relative paths start in your workspace, on the {terminal.backend} backend."
    if _is_shared(execution) and not caller.is_admin:
        workspace = "Each member has their own workspace, where relative paths start."
    else:
        workspace = f"Your workspace is {execution.workspace}."
    if not has_shell:
        return f"{workspace} You have no shell."
    if not execution.services.get(Isolation).is_confined(profile, caller):
        return f"{workspace} {_NO_SANDBOX}"
    if terminal.open_network and caller.is_admin:
        return f"{workspace} Commands run in a sandbox: they write only there and in $TMPDIR. The network is open."
    return f"{workspace} {_SANDBOX}"
