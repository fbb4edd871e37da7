"""Turns a profile's settings into models."""

import logging
from collections.abc import Callable
from pathlib import Path

from core.models import presets, providers
from core.models.model import DELEGATED, Choice, Model, ModelError, Payer
from core.models.remote import Remote
from core.models.wrappers import Fallback, Retrying, Timed
from core.services import Services
from core.settings.models import Slot, Task, Timeout
from core.settings.profiles import Profile

log = logging.getLogger(__name__)

TIMEOUTS = {
    "approval": 30,
    "compression": 120,
    "goal_judge": 60,
    "kanban_decomposer": 180,
    "moa_aggregator": 900,
    "moa_reference": 900,
    "title_generation": 30,
    "triage_specifier": 120,
    "vision": 120,
    "web_extract": 360,
}


class Models:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._made: dict[str, tuple[Profile, dict[Choice | str, Model]]] = {}

    def choose(self, profile: Profile, choice: Choice = Choice()) -> Model:
        """With retries, fallbacks and budgets. If there is no such model, the error says what to add."""

        def make() -> Model:
            effort = choice.effort or profile.settings.agent.reasoning_effort
            slot = Slot.model_construct(provider=choice.provider, model=choice.model, reasoning_effort=effort)
            if choice.provider == DELEGATED:
                slot = profile.settings.delegation.model_copy(update={"reasoning_effort": effort})
            return self._with_fallbacks(profile, slot)

        return self._kept(profile, choice, make)

    def auxiliary(self, profile: Profile, task: str) -> Model:
        """The model under `auxiliary.TASK`, with that task's timeout."""

        def make() -> Model:
            slot: Slot = getattr(profile.settings.auxiliary, task)
            if providers.follows_main(profile, slot) and (preset := presets.named_by(profile, slot)):
                slot = presets.checked(profile, preset).aggregator  # a chore needs no advisers
            return self._timed(profile, task, self._with_fallbacks(profile, slot))

        return self._kept(profile, task, make)

    async def transcribe(self, profile: Profile, path: Path, payer: Payer) -> str:
        """The words in a recording. If no service is set up, the error says what to add."""
        from core.models.speech import transcribe

        return await transcribe(self._services, profile, path, payer)

    def _kept(self, profile: Profile, key: Choice | str, make: Callable[[], Model]) -> Model:
        """A model remembers what its server refused and whether it is down, until the settings change."""
        if profile.name not in self._made or self._made[profile.name][0] is not profile:
            self._made[profile.name] = profile, {}
        made = self._made[profile.name][1]
        if key not in made:
            made[key] = make()
        return made[key]

    def _with_fallbacks(self, profile: Profile, slot: Slot) -> Model:
        chain = [self._single(profile, slot)]
        for index, spare in enumerate(profile.settings.fallback_providers):
            try:
                chain.append(self._single(profile, spare))
            except ModelError as error:
                log.warning("fallback_providers.%d is left out: %s", index, error)
        return Fallback(chain) if len(chain) > 1 else chain[0]

    def _single(self, profile: Profile, slot: Slot) -> Model:
        if (name := presets.named_by(profile, slot)) is None:
            return self._direct(profile, slot, profile.settings.agent.api_max_retries)
        from core.models.mixture import Mixture

        preset = presets.checked(profile, name)
        effort = preset.aggregator.reasoning_effort or slot.reasoning_effort
        aggregator = self._single(profile, preset.aggregator.model_copy(update={"reasoning_effort": effort}))
        return Mixture(
            self._services,
            profile,
            name,
            self._timed(profile, "moa_aggregator", aggregator),
            lambda reference: self._timed(profile, "moa_reference", self._direct(profile, reference, tries=3)),
        )

    def _direct(self, profile: Profile, slot: Slot, tries: int) -> Model:
        endpoint = providers.resolve(profile, slot)
        self._services.secrets.add([endpoint.api_key])
        return Retrying(Remote(self._services, profile, endpoint), tries)

    def _timed(self, profile: Profile, task: str, model: Model) -> Model:
        settings: Task | Timeout = getattr(profile.settings.auxiliary, task)
        return Timed(model, settings.timeout or TIMEOUTS[task])
