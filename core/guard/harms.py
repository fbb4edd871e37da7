"""The reasons for which the guard asks for approval."""

from enum import Enum

from core.base.text import Phrase


class Harm(Enum):
    """The most serious come first, because a verdict lists only the first few that apply.

    A grant stores its reason and applies only while the text matches, so rewording one of these voids existing grants.
    """

    GATEWAY = Phrase("It reaches for the gateway's own settings or data")
    SECRET = Phrase("It reads credentials")
    DOWNLOADED = Phrase("It runs downloaded code")
    DELETION = Phrase("It deletes recursively, in bulk or for good")
    DATA = Phrase("It may change or drop stored data")
    HISTORY = Phrase("It may destroy git history or uncommitted work")
    OUTSIDE = Phrase("It changes files outside the workspace")
    UPLOAD = Phrase("It sends something to another machine")
    SERVICE = Phrase("It changes a service or infrastructure")
    PACKAGE = Phrase("It changes the system's packages")
    ACCESS = Phrase("It changes users or permissions")
    NETWORK = Phrase("It changes the network or the firewall")
    SYSTEM = Phrase("It changes the system")
    KILL = Phrase("It ends processes")
    PRIVILEGE = Phrase("It runs as another user")
    FOREIGN = Phrase("It runs code from outside the workspace")
    TASK = Phrase("Its name suggests a deployment or a loss of data")
    UNRESOLVED = Phrase("What it would do is not known until it runs")
    UNPARSED = Phrase("It is too long or too complex to check")
    UNKNOWN = Phrase("It is not known to be harmless")
    BARE = Phrase("There is no sandbox here, and it may do more than read")
