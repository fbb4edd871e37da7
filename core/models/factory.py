"""Turns a profile's settings into models."""

import logging
from collections.abc import Callable
from pathlib import Path

from core.models import presets, providers
from core.models.model import DELEGATED, Model, ModelChoice, ModelError, Payer
from core.models.remote import RemoteModel
from core.models.wrappers import FallbackModel, RetryingModel, TimeoutModel
from core.services import Services
from core.settings.models import AuxiliaryTask, AuxiliaryTimeout, ModelConfig
from core.settings.profiles import Profile

log = logging.getLogger(__name__)

DEFAULT_TIMEOUTS = {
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


class ModelFactory:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._cache: dict[str, tuple[Profile, dict[ModelChoice | str, Model]]] = {}

    def choose(self, profile: Profile, choice: ModelChoice = ModelChoice()) -> Model:
        """With retries, fallbacks and budgets. If there is no such model, the error says what to add."""

        def make() -> Model:
            effort = choice.effort or profile.settings.agent.reasoning_effort
            slot = ModelConfig.model_construct(provider=choice.provider, model=choice.model, reasoning_effort=effort)
            if choice.provider == DELEGATED:
                slot = profile.settings.delegation.model_copy(update={"reasoning_effort": effort})
            return self._with_fallbacks(profile, slot)

        return self._get_cached(profile, choice, make)

    def auxiliary(self, profile: Profile, task: str) -> Model:
        """The model under `auxiliary.TASK`, with that task's timeout."""

        def make() -> Model:
            slot: ModelConfig = getattr(profile.settings.auxiliary, task)
            if providers.follows_main(profile, slot) and (preset := presets.preset_name_for(profile, slot)):
                slot = presets.get_valid_preset(profile, preset).aggregator  # a chore needs no advisers
            return self._with_timeout(profile, task, self._with_fallbacks(profile, slot))

        return self._get_cached(profile, task, make)

    async def transcribe(self, profile: Profile, path: Path, payer: Payer) -> str:
        """The words in a recording. If no service is set up, the error says what to add."""
        from core.models.speech import transcribe

        return await transcribe(self._services, profile, path, payer)

    def _get_cached(self, profile: Profile, key: ModelChoice | str, make: Callable[[], Model]) -> Model:
        """A model remembers what its server refused and whether it is down, until the settings change."""
        if profile.name not in self._cache or self._cache[profile.name][0] is not profile:
            self._cache[profile.name] = profile, {}
        made = self._cache[profile.name][1]
        if key not in made:
            made[key] = make()
        return made[key]

    def _with_fallbacks(self, profile: Profile, group: ModelConfig) -> Model:
        chain = [self._build_model(profile, group)]
        for index, spare in enumerate(profile.settings.fallback_providers):
            try:
                chain.append(self._build_model(profile, spare))
            except ModelError as error:
                log.warning("fallback_providers.%d is left out: %s", index, error)
        return FallbackModel(chain) if len(chain) > 1 else chain[0]

    def _build_model(self, profile: Profile, group: ModelConfig) -> Model:
        if (name := presets.preset_name_for(profile, group)) is None:
            return self._build_remote(profile, group, profile.settings.agent.api_max_retries)
        from core.models.mixture import Mixture

        preset = presets.get_valid_preset(profile, name)
        effort = preset.aggregator.reasoning_effort or group.reasoning_effort
        aggregator = self._build_model(profile, preset.aggregator.model_copy(update={"reasoning_effort": effort}))
        return Mixture(
            self._services,
            profile,
            name,
            self._with_timeout(profile, "moa_aggregator", aggregator),
            lambda reference: self._with_timeout(
                profile, "moa_reference", self._build_remote(profile, reference, tries=3)
            ),
        )

    def _build_remote(self, profile: Profile, group: ModelConfig, tries: int) -> Model:
        endpoint = providers.resolve_endpoint(profile, group)
        self._services.secrets.add([endpoint.api_key])
        return RetryingModel(RemoteModel(self._services, profile, endpoint), tries)

    def _with_timeout(self, profile: Profile, task: str, model: Model) -> Model:
        settings: AuxiliaryTask | AuxiliaryTimeout = getattr(profile.settings.auxiliary, task)
        return TimeoutModel(model, settings.timeout or DEFAULT_TIMEOUTS[task])
