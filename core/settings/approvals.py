"""What needs an admin's yes."""

from core.settings.section import Section


class ApprovalSettings(Section):
    pass
