"""The reasons for which the guard asks for approval."""

from enum import Enum

from core.base.text import Phrase


class Harm(Enum):
    """The most serious come first, because a verdict lists only the first few that apply.

    A grant stores its reason and applies only while the text matches, so rewording one of these voids existing grants.
    """

    GATEWAY = Phrase("It reaches for the gateway's own settings or data")
    DELETION = Phrase("No checkpoint could bring back what it deletes or overwrites")
    DATA = Phrase("It may change or drop stored data")
    HISTORY = Phrase("It may destroy git history or uncommitted work")
    PUBLISH = Phrase("It publishes something, which cannot be taken back")
    UPLOAD = Phrase("It sends something to another machine")
    SERVICE = Phrase("It changes a service or infrastructure")
    PACKAGE = Phrase("It changes the system's packages")
    ACCESS = Phrase("It changes users or permissions")
    NETWORK = Phrase("It changes the network or the firewall")
    SYSTEM = Phrase("It changes the system")
    UNCHECKED = Phrase("It cannot be checked against the deny rules")
    NO_SANDBOX = Phrase("There is no sandbox here, and it may do more than read")
