"""Models round models: trying again, trying another, and giving up in time."""

import asyncio
import logging
import time
from collections.abc import Sequence

from core.base.retry import Backoff
from core.base.text import Text, lines
from core.models.messages import Assistant
from core.models.model import (
    DeltaListener,
    Model,
    ModelChoice,
    ModelError,
    ModelRequest,
    ModelUnavailable,
    OverRunBudget,
    Restart,
    RetryableError,
    ignore_delta,
)

log = logging.getLogger(__name__)

INITIAL_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 8
MAX_RETRY_AFTER_SECONDS = 60  # seconds; told to wait longer, it is better to fall back or to say so
COOLDOWN_SECONDS = 60  # for which a model that was unavailable is tried last


class ModelWrapper:
    def __init__(self, inner: Model) -> None:
        self.inner = inner

    @property
    def choice(self) -> ModelChoice:
        return self.inner.choice

    @property
    def context_length(self) -> int:
        return self.inner.context_length


class RetryingModel(ModelWrapper):
    def __init__(self, inner: Model, tries: int) -> None:
        super().__init__(inner)
        self._max_attempts = tries

    async def answer(self, request: ModelRequest, listener: DeltaListener = ignore_delta) -> Assistant:
        backoff = Backoff(INITIAL_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS, jitter=True)
        for _ in range(self._max_attempts - 1):
            try:
                return await self.inner.answer(request, listener)
            except RetryableError as error:
                wait = backoff.next_delay() if error.retry_after is None else error.retry_after
                if not wait <= MAX_RETRY_AFTER_SECONDS:
                    raise
                log.warning("%s Trying again in %.1f s.", error, wait)
            listener(Restart())
            await asyncio.sleep(wait)
        return await self.inner.answer(request, listener)


class FallbackModel(ModelWrapper):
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
                if model is self.inner and not isinstance(error, ModelUnavailable):
                    raise  # whatever is wrong with a spare, the next model may still answer
                self._cooldown_until[model] = time.monotonic() + COOLDOWN_SECONDS
                causes.append(error.text)
        raise ModelUnavailable("No model could answer.\n{causes}", causes=lines(*causes))


class TimeoutModel(ModelWrapper):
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
