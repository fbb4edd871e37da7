"""Where commands run."""

from core.settings.section import Section


class TerminalSettings(Section):
    pass
