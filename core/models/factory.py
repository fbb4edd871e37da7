"""Builds models from a profile's settings."""

import logging
from collections.abc import Callable
from pathlib import Path

from core.models import presets, providers
from core.models.errors import ModelError
from core.models.model import DELEGATED, Model, ModelChoice, Payer
from core.models.remote import RemoteModel
from core.models.reprompting import RepromptingModel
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
    """Builds and caches each profile's models."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._cache: dict[str, tuple[Profile, dict[ModelChoice | str, Model]]] = {}

    def choose(self, profile: Profile, choice: ModelChoice = ModelChoice()) -> Model:
        """Return the chosen model, with retries, fallbacks and budgets. Raises `ModelError` if it is not set up."""

        def build() -> Model:
            effort = choice.effort or profile.settings.agent.reasoning_effort
            config = ModelConfig.model_construct(provider=choice.provider, model=choice.model, reasoning_effort=effort)
            if choice.provider == DELEGATED:
                config = profile.settings.delegation.model_copy(update={"reasoning_effort": effort})
            return self._with_fallbacks(profile, config)

        return self._get_cached(profile, choice, build)

    def auxiliary(self, profile: Profile, task: str) -> Model:
        """Return the model configured under `auxiliary.TASK`, with that task's timeout."""

        def build() -> Model:
            config: ModelConfig = getattr(profile.settings.auxiliary, task)
            if providers.follows_main(profile, config) and (preset := presets.preset_name_for(profile, config)):
                config = presets.get_valid_preset(profile, preset).aggregator  # auxiliary tasks need no advisers
            return self._with_timeout(profile, task, self._with_fallbacks(profile, config))

        return self._get_cached(profile, task, build)

    async def transcribe(self, profile: Profile, path: Path, payer: Payer) -> str:
        """Return the text of a recording. Raises `ModelError` if no transcription service is set up."""
        from core.models.speech import transcribe  # loads httpx

        return await transcribe(self._services, profile, path, payer)

    def _get_cached(self, profile: Profile, key: ModelChoice | str, build: Callable[[], Model]) -> Model:
        """Return the cached model, building it first if it is new or the settings have changed.

        Models are reused because they remember which fields their server rejects and whether it is down.
        """
        if profile.name not in self._cache or self._cache[profile.name][0] is not profile:
            self._cache[profile.name] = profile, {}
        models = self._cache[profile.name][1]
        if key not in models:
            models[key] = build()
        return models[key]

    def _with_fallbacks(self, profile: Profile, config: ModelConfig) -> Model:
        chain = [self._build_model(profile, config)]
        for index, fallback in enumerate(profile.settings.fallback_providers):
            try:
                chain.append(self._build_model(profile, fallback))
            except ModelError as error:
                log.warning("fallback_providers.%d is ignored: %s", index, error)
        return FallbackModel(chain) if len(chain) > 1 else chain[0]

    def _build_model(self, profile: Profile, config: ModelConfig) -> Model:
        if (name := presets.preset_name_for(profile, config)) is None:
            return self._build_remote(profile, config, profile.settings.agent.api_max_retries)

        from core.models.mixture import Mixture

        preset = presets.get_valid_preset(profile, name)
        effort = preset.aggregator.reasoning_effort or config.reasoning_effort
        aggregator = self._build_model(profile, preset.aggregator.model_copy(update={"reasoning_effort": effort}))
        return Mixture(
            self._services,
            profile,
            name,
            self._with_timeout(profile, "moa_aggregator", aggregator),
            lambda reference: self._with_timeout(
                profile, "moa_reference", self._build_remote(profile, reference, max_attempts=3)
            ),
        )

    def _build_remote(self, profile: Profile, config: ModelConfig, max_attempts: int) -> Model:
        endpoint = providers.resolve_endpoint(profile, config)
        self._services.secrets.add([endpoint.api_key])
        return RetryingModel(RepromptingModel(RemoteModel(self._services, profile, endpoint)), max_attempts)

    def _with_timeout(self, profile: Profile, task: str, model: Model) -> Model:
        settings: AuxiliaryTask | AuxiliaryTimeout = getattr(profile.settings.auxiliary, task)
        return TimeoutModel(model, settings.timeout or DEFAULT_TIMEOUTS[task])
