"""What the guard concludes."""

from dataclasses import dataclass
from enum import StrEnum

from core.base.text import Text


class Ruling(StrEnum):
    RUN = "run"
    ASK = "ask"
    DENY = "deny"


@dataclass(frozen=True)
class Verdict:
    ruling: Ruling
    reason: Text
    touches_gateway: bool = False  # it reaches for the gateway's own files
    is_dynamic: bool = False  # the same words may do something else next time, so no grant can cover them
    is_opaque: bool = False  # some program in it cannot be named, so deny rules cannot be checked
