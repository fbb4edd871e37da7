"""Models round models: trying again, trying another, and giving up in time."""

import asyncio
import logging
import time
from collections.abc import Sequence

from core.models.messages import Assistant
from core.models.model import (
    Choice,
    Listener,
    Model,
    ModelError,
    OverRunBudget,
    Request,
    Restart,
    Transient,
    Unavailable,
    unheard,
)
from core.retry import Backoff
from core.text import Text, lines

log = logging.getLogger(__name__)

FIRST_WAIT = 0.5
MAX_BACKOFF_SECONDS = 8
LONGEST_WAIT = 60  # seconds; told to wait longer, it is better to fall back or to say so
REST_SECONDS = 60  # for which a model that was unavailable is tried last


class Wrapper:
    def __init__(self, inner: Model) -> None:
        self.inner = inner

    @property
    def choice(self) -> Choice:
        return self.inner.choice

    @property
    def context_length(self) -> int:
        return self.inner.context_length


class Retrying(Wrapper):
    def __init__(self, inner: Model, tries: int) -> None:
        super().__init__(inner)
        self._tries = tries

    async def answer(self, request: Request, listener: Listener = unheard) -> Assistant:
        backoff = Backoff(FIRST_WAIT, MAX_BACKOFF_SECONDS, jitter=True)
        for _ in range(self._tries - 1):
            try:
                return await self.inner.answer(request, listener)
            except Transient as error:
                wait = backoff.next_delay() if error.wait is None else error.wait
                if not wait <= LONGEST_WAIT:
                    raise
                log.warning("%s Trying again in %.1f s.", error, wait)
            listener(Restart())
            await asyncio.sleep(wait)
        return await self.inner.answer(request, listener)


class Fallback(Wrapper):
    def __init__(self, models: Sequence[Model]) -> None:
        super().__init__(models[0])
        self._resting_until = dict.fromkeys(models, 0.0)

    async def answer(self, request: Request, listener: Listener = unheard) -> Assistant:
        causes: list[Text] = []
        now = time.monotonic()
        for model in sorted(self._resting_until, key=lambda model: self._resting_until[model] > now):
            if causes:
                log.warning("Falling back to %s:%s.", model.choice.provider, model.choice.model)
                listener(Restart())
            try:
                return await model.answer(request, listener)
            except OverRunBudget:
                raise
            except ModelError as error:
                if model is self.inner and not isinstance(error, Unavailable):
                    raise  # whatever is wrong with a spare, the next model may still answer
                self._resting_until[model] = time.monotonic() + REST_SECONDS
                causes.append(error.text)
        raise Unavailable("No model could answer.\n{causes}", causes=lines(*causes))


class Timed(Wrapper):
    def __init__(self, inner: Model, seconds: float) -> None:
        super().__init__(inner)
        self._seconds = seconds

    async def answer(self, request: Request, listener: Listener = unheard) -> Assistant:
        try:
            async with asyncio.timeout(self._seconds):
                return await self.inner.answer(request, listener)
        except TimeoutError:
            seconds = f"{self._seconds:g}"
            raise Unavailable(
                "{model} did not answer in {seconds} s.", model=self.choice.model, seconds=seconds
            ) from None
