"""The result of the guard's analysis."""

from dataclasses import dataclass, replace
from enum import StrEnum

from core.base.text import Text
from core.guard.rights import NO_RIGHTS, Rights


class Ruling(StrEnum):
    RUN = "run"
    ASK = "ask"
    DENY = "deny"


@dataclass(frozen=True)
class Verdict:
    """Whether a call may run, needs approval or is denied, and why."""

    ruling: Ruling
    reason: Text = ""  # empty if the call needs nothing but `rights`
    touches_gateway: bool = False  # it accesses the gateway's own files
    is_dynamic: bool = False  # the same text may do something else next time, so no grant can cover it
    is_opaque: bool = False  # some program in it cannot be identified, so deny rules cannot be checked
    rights: Rights = NO_RIGHTS  # what an approval would add

    def given(self, granted: Rights) -> "Verdict":
        """Return the verdict for a caller who already has these rights."""
        missing = frozenset(right for right in self.rights if not right.is_covered_by(granted))
        return replace(self, ruling=self.ruling if missing or self.reason else Ruling.RUN, rights=missing)
