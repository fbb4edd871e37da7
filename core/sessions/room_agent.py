"""The profile and the model that answer in a room."""

from core.models.model import ModelChoice
from core.platforms.types import Address
from core.services import Services
from core.settings.effective import agent_at
from core.settings.profiles import Profile


def profile_at(services: Services, at: Address | None) -> Profile:
    """Return the profile that answers at an address. Raises if the settings name one that does not exist."""
    name = agent_at(services.profile.settings, at).profile if at else ""
    return services.profiles.get(name) if name else services.profile


def model_at(services: Services, at: Address | None, chosen: ModelChoice) -> ModelChoice:
    """Return a session's choice of model, or the room's model if the session has chosen none."""
    if chosen.model or chosen.provider or at is None:
        return chosen
    agent = agent_at(services.profile.settings, at)
    return ModelChoice(agent.model, agent.provider, chosen.effort)
