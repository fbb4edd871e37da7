"""Models that wrap other models to add retries, fallback and timeouts."""

import asyncio
import logging
import time
from collections.abc import Sequence
from functools import partial

from core.base.retry import Backoff
from core.base.text import Text, lines
from core.models.errors import ModelError, ModelUnavailable, OverRunBudget, RetryableError
from core.models.messages import Assistant
from core.models.model import DeltaListener, Model, ModelChoice, ModelRequest, Restart, ignore_delta
from core.storage.tasks import retry_storage

log = logging.getLogger(__name__)

INITIAL_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 8
MAX_RETRY_AFTER_SECONDS = 60  # if a provider asks for a longer wait, fall back or report the error instead
COOLDOWN_SECONDS = 60  # how long a model that failed is tried last


class ModelWrapper:
    """Base class for a model that delegates to `inner`."""

    def __init__(self, inner: Model) -> None:
        self.inner = inner

    @property
    def choice(self) -> ModelChoice:
        return self.inner.choice

    @property
    def context_length(self) -> int:
        return self.inner.context_length


class RetryingModel(ModelWrapper):
    """Retries after a `RetryableError`, with backoff or after the delay that the provider asks for."""

    def __init__(self, inner: Model, max_attempts: int) -> None:
        super().__init__(inner)
        self._max_attempts = max_attempts

    async def answer(self, request: ModelRequest, listener: DeltaListener = ignore_delta) -> Assistant:
        # A fault of this host, such as a lack of descriptors, is not the provider's, and uses up no attempt.
        attempt = partial(retry_storage, partial(self.inner.answer, request, listener))
        backoff = Backoff(INITIAL_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS, jitter=True)
        for _ in range(self._max_attempts - 1):
            try:
                return await attempt()
            except RetryableError as error:
                delay = backoff.next_delay() if error.retry_after is None else error.retry_after
                if not delay <= MAX_RETRY_AFTER_SECONDS:  # also true for NaN
                    raise
                log.warning("%s Retrying in %.1f s.", error, delay)
            listener(Restart())
            await asyncio.sleep(delay)
        return await attempt()


class FallbackModel(ModelWrapper):
    """Tries each model in order until one answers. Models that failed recently are tried last."""

    def __init__(self, models: Sequence[Model]) -> None:
        super().__init__(models[0])
        self._cooldown_until = dict.fromkeys(models, 0.0)

    async def answer(self, request: ModelRequest, listener: DeltaListener = ignore_delta) -> Assistant:
        causes: list[Text] = []
        now = time.monotonic()
        for model in sorted(self._cooldown_until, key=lambda model: self._cooldown_until[model] > now):
            if causes:
                log.warning("Falling back to %s:%s.", model.choice.provider, model.choice.model)
                listener(Restart())
            try:
                return await model.answer(request, listener)
            except OverRunBudget:
                raise
            except ModelError as error:
                # Fall back from the first model only if it is unavailable, but from the others after any error.
                if model is self.inner and not isinstance(error, ModelUnavailable):
                    raise
                self._cooldown_until[model] = time.monotonic() + COOLDOWN_SECONDS
                causes.append(error.text)
        raise ModelUnavailable("No model could answer.\n{causes}", causes=lines(*causes))


class TimeoutModel(ModelWrapper):
    """Raises `ModelUnavailable` if the answer takes longer than a time limit."""

    def __init__(self, inner: Model, seconds: float) -> None:
        super().__init__(inner)
        self._seconds = seconds

    async def answer(self, request: ModelRequest, listener: DeltaListener = ignore_delta) -> Assistant:
        try:
            async with asyncio.timeout(self._seconds):
                return await self.inner.answer(request, listener)
        except TimeoutError:
            seconds = f"{self._seconds:g}"
            raise ModelUnavailable(
                "{model} did not answer in {seconds} s.", model=self.choice.model, seconds=seconds
            ) from None
