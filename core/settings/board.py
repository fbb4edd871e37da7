"""The kanban board."""

from core.settings.section import Section


class BoardSettings(Section):
    pass
