"""Allows what it understands to be harmless, and asks about the rest."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from core.approvals.risks import Code, FileWrite, Place, Risk, Shell
from core.approvals.verdict import Ruling, Verdict
from core.text import Phrase

_PLAIN = re.compile(r"(echo|ls|pwd|sleep|date|true|false|env|wc|touch|mkdir)( [\w .-]*)?")


def text_of(risk: Risk) -> str:
    return risk.command if isinstance(risk, Shell) else risk.source if isinstance(risk, Code) else risk.path


def is_bare(place: Place) -> bool:
    """On the gateway's own machine, with no sandbox."""
    return place.on_host and not place.confined


def judge(risk: Risk, gateway: Path, deny: Sequence[str] = ()) -> Verdict:
    for glob in deny:
        if fnmatchcase(text_of(risk).lower(), glob.lower()):
            return Verdict(Ruling.DENY, Phrase("The owner's rule {rule} forbids it.", rule=glob))
    if isinstance(risk, FileWrite) and Path(risk.path).is_relative_to(risk.place.workspace):
        return Verdict(Ruling.RUN, Phrase("It stays in the workspace."))
    if isinstance(risk, Shell) and not risk.unconfined and _PLAIN.fullmatch(risk.command):
        return Verdict(Ruling.RUN, Phrase("It stays in the workspace."))
    return Verdict(Ruling.ASK, Phrase("It is not known to be harmless."))


def may_destroy(risk: Risk) -> bool:
    """Whether it may delete or overwrite files, so that a checkpoint is due."""
    return not _PLAIN.fullmatch(text_of(risk))
