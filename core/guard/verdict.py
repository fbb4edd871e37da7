"""The result of the guard's analysis."""

from dataclasses import dataclass
from enum import StrEnum

from core.base.text import Text


class Ruling(StrEnum):
    RUN = "run"
    ASK = "ask"
    DENY = "deny"


@dataclass(frozen=True)
class Verdict:
    """Whether a call may run, needs approval or is denied, and why."""

    ruling: Ruling
    reason: Text
    touches_gateway: bool = False  # it accesses the gateway's own files
    is_dynamic: bool = False  # the same text may do something else next time, so no grant can cover them
    is_opaque: bool = False  # some program in it cannot be identified, so deny rules cannot be checked
