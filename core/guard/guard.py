"""Decides whether a command, a program or a file write needs approval.

The guard allows what it knows to be harmless and asks about the rest. It only prevents accidents: the sandbox is what
confines a command.
"""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from core.base.text import Phrase, Text, code, join_text
from core.guard.effects import Effects
from core.guard.harms import Harm
from core.guard.languages import python
from core.guard.reader import ShellReader
from core.guard.rights import NO_RIGHTS, UNSANDBOXED, Rights
from core.guard.risks import Code, Command, FileWrite, Shell, text_of
from core.guard.shell.parsing import UnparsableCommand
from core.guard.verdict import Ruling, Verdict
from core.guard.words import for_display

MAX_COMMAND_CHARS = 100_000  # a longer command needs approval without being analysed
MAX_REASONS = 3
_MAX_DETAIL_CHARS = 120  # a longer detail is left out, because a truncated secret would not be masked


def analyze(risk: Command, gateway: Path, deny: Sequence[str] = ()) -> Verdict:
    """Return the verdict on a tool call.

    `gateway` is the Talaria home. Each glob in `deny` is matched against the whole text and against every command in
    it.
    """
    effects = _effects_of(risk, gateway)
    if deny and not isinstance(risk, FileWrite):
        commands = {command.strip().lower() for command in (text_of(risk), *effects.commands)}
        for glob in deny:
            if any(fnmatchcase(command, glob.strip().lower()) for command in commands):
                return Verdict(Ruling.DENY, Phrase("The owner's rule {rule} forbids it.", rule=code(glob)))
    rights = _rights_asked(risk)
    if risk.place.is_unconfined_host and not effects.read_only and not isinstance(risk, FileWrite):
        effects.flag(Harm.BARE)
    if not (effects.harms or rights):
        reason = Phrase("It only reads.") if effects.read_only else Phrase("It is ordinary work in the workspace.")
        return Verdict(Ruling.RUN, reason)
    reasons = [_format_reason(harm, effects.harms[harm]) for harm in Harm if harm in effects.harms][:MAX_REASONS]
    is_dynamic = effects.is_dynamic and (bool(reasons) or UNSANDBOXED in rights)
    reason_text = join_text(" ", reasons) or ""
    return Verdict(Ruling.ASK, reason_text, Harm.GATEWAY in effects.harms, is_dynamic, effects.is_opaque, rights)


def _rights_asked(risk: Command) -> Rights:
    if isinstance(risk, Shell | FileWrite) and risk.unconfined:
        return frozenset({UNSANDBOXED})
    return risk.rights if isinstance(risk, Shell) else NO_RIGHTS


def may_destroy(risk: Command) -> bool:
    """Whether the call may delete or overwrite files, and so needs a checkpoint first."""
    effects = _effects_of(risk, None)
    return effects.destroys or bool(effects.harms)


def _effects_of(risk: Command, gateway: Path | None) -> Effects:
    effects = Effects(risk.place, gateway)
    try:
        if len(text_of(risk)) > MAX_COMMAND_CHARS:
            effects.flag_opaque(Harm.UNPARSED)
        elif isinstance(risk, Shell):
            ShellReader(effects).script(risk.command)
        elif isinstance(risk, Code):
            python.analyze(risk.source, ShellReader(effects))
        elif isinstance(risk, FileWrite):
            effects.write(risk.path)
    except (UnparsableCommand, RecursionError):
        effects.flag_opaque(Harm.UNPARSED)
    return effects


def _format_reason(harm: Harm, detail: str) -> Text:
    has_detail = 0 < len(detail) <= _MAX_DETAIL_CHARS and for_display(detail).isprintable()
    return (harm.value, ": ", code(for_display(detail)), ".") if has_detail else (harm.value, ".")
