"""Providers, models and budgets."""

from core.settings.section import Section


class ModelSettings(Section):
    pass
