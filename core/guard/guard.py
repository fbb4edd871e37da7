"""Decides whether a command, a program or a file write needs approval.

The sandbox is what confines a command. The guard only prevents accidents: it asks about what it knows to be destructive
and a checkpoint cannot undo, and lets everything else run.
"""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from core.base.text import Phrase, Text, code, join_text
from core.guard.effects import Effects
from core.guard.harms import Harm
from core.guard.languages import python
from core.guard.reader import ShellReader
from core.guard.rights import UNSANDBOXED, Right, RightKind, Rights
from core.guard.risks import Code, Command, FileWrite, Shell, text_of
from core.guard.shell.parsing import UnparsableCommand
from core.guard.verdict import Ruling, Verdict
from core.guard.words import for_display

MAX_COMMAND_CHARS = 100_000  # a longer command is not analysed
MAX_REASONS = 2
_MAX_DETAIL_CHARS = 120  # a longer detail is left out, because a truncated secret would not be masked


def analyze(risk: Command, gateway: Path, deny: Sequence[str] = ()) -> Verdict:
    """Return the verdict on a tool call.

    `gateway` is the Talaria home. Each glob in `deny` is matched against the whole text and against every command in
    it.
    """
    if isinstance(risk, FileWrite) and risk.unconfined:
        return Verdict(Ruling.ASK, rights=frozenset({Right(RightKind.WRITE, risk.path)}))
    effects = _effects_of(risk, gateway)
    rights = _rights_needed(risk, effects)
    is_confined = risk.place.confined and UNSANDBOXED not in rights
    if not isinstance(risk, FileWrite):
        if rule := _matching_rule(deny, (text_of(risk), *effects.commands)):
            return Verdict(Ruling.DENY, Phrase("The owner's rule {rule} forbids it.", rule=code(rule)))
        if deny and effects.is_opaque:
            effects.flag(Harm.UNCHECKED)
        if not risk.place.confined:
            effects.flag(Harm.NO_SANDBOX)
    harms = [harm for harm in Harm if harm in effects.harms and not (harm is Harm.GATEWAY and is_confined)]
    if not (harms or rights):
        return Verdict(Ruling.RUN, Phrase("It runs inside the sandbox."))
    return Verdict(
        Ruling.ASK,
        join_text(" ", (_format_reason(harm, effects.harms[harm]) for harm in harms[:MAX_REASONS])),
        touches_gateway=Harm.GATEWAY in harms,
        # Outside the sandbox, any command may run a hook or a script that a confined one has changed since.
        is_dynamic=UNSANDBOXED in rights or (effects.is_dynamic and bool(harms)),
        is_opaque=effects.is_opaque,
        rights=rights,
    )


def _effects_of(risk: Command, gateway: Path) -> Effects:
    effects = Effects(risk.place, gateway)
    try:
        if len(text_of(risk)) > MAX_COMMAND_CHARS:
            effects.mark_opaque()
        elif isinstance(risk, Shell):
            ShellReader(effects).script(risk.command)
        elif isinstance(risk, Code):
            python.analyze(risk.source, ShellReader(effects))
        else:
            effects.overwrite(risk.path)
    except (UnparsableCommand, RecursionError):
        effects.mark_opaque()
    return effects


def _rights_needed(risk: Command, effects: Effects) -> Rights:
    if isinstance(risk, Shell) and risk.unconfined:
        return frozenset({UNSANDBOXED})
    wanted = effects.rights | (risk.rights if isinstance(risk, Shell) else set())
    return frozenset(right for right in wanted if not right.is_covered_by(wanted - {right}))


def _matching_rule(deny: Sequence[str], commands: Sequence[str]) -> str | None:
    texts = {command.strip().lower() for command in commands}
    return next((glob for glob in deny if any(fnmatchcase(text, glob.strip().lower()) for text in texts)), None)


def _format_reason(harm: Harm, detail: str) -> Text:
    has_detail = 0 < len(detail) <= _MAX_DETAIL_CHARS and for_display(detail).isprintable()
    return (harm.value, ": ", code(for_display(detail)), ".") if has_detail else (harm.value, ".")
