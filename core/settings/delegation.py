"""Subagents and scheduled jobs."""

from core.settings.section import Section


class DelegationSettings(Section):
    pass
