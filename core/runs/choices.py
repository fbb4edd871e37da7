"""The profile and the model that a run works with."""

from core.models.model import ModelChoice
from core.runs.run import Run
from core.services import Services
from core.sessions import room_agent
from core.sessions.sessions import Session
from core.settings.profiles import Profile


def profile_of(services: Services, run: Run) -> Profile:
    """Return the profile that the run names, else the process's own. Raises if it has been deleted."""
    return services.profiles.get(run.spec.profile or services.home.profile)


def model_of(services: Services, run: Run, session: Session) -> ModelChoice:
    """Return the model that the run specifies, else the session's, else the room's. The effort falls back likewise."""
    of_run, of_session = run.spec.model, room_agent.model_at(services, run.spec.answers_at, session.choice)
    choice = of_run if of_run.model or of_run.provider else of_session
    return ModelChoice(choice.model, choice.provider, of_run.effort or of_session.effort)
