"""Allows what it understands to be harmless, and asks about the rest. It prevents accidents; the sandbox confines."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from core.approvals.effects import Effects
from core.approvals.harms import Harm
from core.approvals.languages import python
from core.approvals.risks import Code, FileWrite, Risk, ServerCall, Shell, leaves_sandbox, text_of
from core.approvals.shell.parsing import Unreadable
from core.approvals.shell.reader import Reader
from core.approvals.verdict import Ruling, Verdict
from core.approvals.words import shown
from core.text import Phrase, Text, code, joined

LONGEST = 100_000  # characters; anything longer asks unread
MOST_REASONS = 3
_LONGEST_DETAIL = 120  # a longer one is left out, since a secret that is cut short would escape masking


def judge(risk: Risk, gateway: Path, deny: Sequence[str] = ()) -> Verdict:
    """`gateway` is the Talaria home. Each glob of `deny` is tried on the whole text and on every command in it."""
    if isinstance(risk, ServerCall):
        declared = Phrase("Its MCP server says that it may change or destroy something.")
        suggested = Phrase("Its name suggests that it changes or destroys something.")
        return Verdict(Ruling.ASK, declared if risk.declared else suggested)
    effects = _effects_of(risk, gateway)
    if deny and not isinstance(risk, FileWrite):
        commands = {command.strip().lower() for command in (text_of(risk), *effects.commands)}
        for glob in deny:
            if any(fnmatchcase(command, glob.strip().lower()) for command in commands):
                return Verdict(Ruling.DENY, Phrase("The owner's rule {rule} forbids it.", rule=code(glob)))
    if leaves_sandbox(risk):
        effects.flag(Harm.UNCONFINED)
    if risk.place.is_bare and not effects.read_only and not isinstance(risk, FileWrite):
        effects.flag(Harm.BARE)
    if not effects.harms:
        reason = Phrase("It only reads.") if effects.read_only else Phrase("It is ordinary work in the workspace.")
        return Verdict(Ruling.RUN, reason)
    reasons = [_reason(harm, effects.harms[harm]) for harm in Harm if harm in effects.harms][:MOST_REASONS]
    return Verdict(Ruling.ASK, joined(" ", reasons), Harm.GATEWAY in effects.harms, effects.variable, effects.opaque)


def may_destroy(risk: Risk) -> bool:
    """Whether it may delete or overwrite files, so that a checkpoint is due."""
    effects = _effects_of(risk, None)
    return effects.destroys or bool(effects.harms)


def _effects_of(risk: Risk, gateway: Path | None) -> Effects:
    effects = Effects(risk.place, gateway)
    try:
        if len(text_of(risk)) > LONGEST:
            effects.give_up(Harm.UNPARSED)
        elif isinstance(risk, Shell):
            Reader(effects).script(risk.command)
        elif isinstance(risk, Code):
            python.judge(risk.source, Reader(effects))
        elif isinstance(risk, FileWrite):
            effects.write(risk.path)
    except (Unreadable, RecursionError):
        effects.give_up(Harm.UNPARSED)
    return effects


def _reason(harm: Harm, detail: str) -> Text:
    has_detail = 0 < len(detail) <= _LONGEST_DETAIL and shown(detail).isprintable()
    return (harm.value, ": ", code(shown(detail)), ".") if has_detail else (harm.value, ".")
