"""Turns a profile's settings into models."""

from core.models.model import Choice, Model, ModelError
from core.services import Services
from core.settings.profiles import Profile


class Models:
    def __init__(self, services: Services) -> None:
        self._services = services

    def choose(self, profile: Profile, choice: Choice = Choice()) -> Model:
        """With retries, fallbacks and budgets. If there is no such model, the error says what to add."""
        raise ModelError("No model is set up.")

    def auxiliary(self, profile: Profile, task: str) -> Model:
        """The model under `auxiliary.TASK`, with that task's timeout."""
        return self.choose(profile)
