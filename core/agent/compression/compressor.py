"""Compresses sessions: in the background ahead of need, and at once when a prompt no longer fits."""

from __future__ import annotations

import asyncio
import logging
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from core.agent import prompt_context
from core.agent.compression.plan import CompressionPlan, CompressionTarget, count_tokens, plan_compression
from core.agent.compression.summary import summarise
from core.agent.refresh import refresh_transcript
from core.base.errors import UserError
from core.base.text import Phrase
from core.models import tokens
from core.models.factory import ModelFactory
from core.models.messages import Assistant
from core.models.model import ContextOverflow, ModelRequest, Payer
from core.platforms.types import Post
from core.runs.source import source_of
from core.services import Services
from core.sessions import sessions, transcript
from core.sessions.transcript import StoredEntry
from core.settings.profiles import Profile
from core.storage.sqlite import Tx

if TYPE_CHECKING:
    from core.agent.prompt import PromptBuilder
    from core.runs.execution import Execution

log = logging.getLogger(__name__)

FULL_WINDOW_SHARE = 0.9  # of the window; from here on a turn waits for the summary
MIN_SAVING_SHARE = 0.1  # of the threshold; a smaller saving is not worth a summary and a cold cache
COOLDOWN_SECONDS = 300  # after a failure, unless the provider refuses the prompt


@dataclass(frozen=True)
class ContextSize:
    messages: int
    tokens: int

    @classmethod
    def of(cls, lines: list[StoredEntry]) -> ContextSize:
        return cls(len(transcript.messages_in(line.entry for line in lines)), count_tokens(lines))


class Compressor:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._cooldowns: dict[str, tuple[Profile, float]] = {}

    async def ask_model(self, execution: Execution, prompt: PromptBuilder) -> Assistant:
        """The model's next answer, from a context that is kept within its window."""
        model, settings = execution.model, execution.profile.settings.compression
        request = await prompt.request()
        if not settings.enabled:
            return await model.answer(request, execution.on_delta)
        threshold = int(model.context_length * settings.threshold)
        if _estimate_prompt_tokens(request) >= max(model.context_length * FULL_WINDOW_SHARE, threshold):
            await self._compress_in_background(execution, request, threshold, wait=True)
            await refresh_transcript(execution)
            request = await prompt.request()
        try:
            answer = await model.answer(request, execution.on_delta)
        except ContextOverflow as overflow:
            if not await self._compress_after_overflow(
                execution, request, min(threshold, tokens.estimate_request(request) // 2)
            ):
                advice = Phrase(
                    "This is too long for the model, and no more can be summarised. Send less, or start /new."
                )
                raise ContextOverflow("{cause}", cause=(advice, "\n", overflow.text)) from None
            answer = await model.answer(request := await prompt.request(), execution.on_delta)
        is_long = len(request.messages) + 1 >= settings.hygiene_hard_message_limit
        goes_on = answer.calls or execution.session.conversation  # a job's or a subagent's session ends with its answer
        if goes_on and (is_long or answer.usage.input + answer.usage.output >= threshold):
            await self._compress_in_background(execution, request, threshold, wait=False)
        return answer

    async def apply_plan(
        self,
        profile: Profile,
        payer: Payer,
        session: str,
        lines: list[StoredEntry],
        chosen: CompressionPlan,
        focus: str = "",
    ) -> ContextSize | None:
        """Nothing changes unless it all works. None if the context was changed meanwhile, other than by growing."""
        summary = ""
        if messages := transcript.messages_in(line.entry for line in chosen.middle):
            model = self._services.get(ModelFactory).auxiliary(profile, "compression")
            summary = await summarise(model, payer, messages, max_tokens=count_tokens(chosen.middle) // 5, focus=focus)

        def store(tx: Tx) -> ContextSize | None:
            now = transcript.load_stored(tx, session)
            if [line.id for line in now[: len(lines)]] != [line.id for line in lines]:
                return None
            todos = sessions.get(tx, session).options.get("todos")
            text = "\n".join([summary, "Your todo list:", *todos]) if todos else summary
            transcript.replace_context(
                tx, session, context := chosen.build_context(self._services.secrets.mask(text), now[len(lines) :])
            )
            prompt_context.invalidate(tx, session=session)
            return ContextSize.of(context)

        return await self._services.db.write(store)

    async def _compress_in_background(
        self, execution: Execution, request: ModelRequest, threshold: int, *, wait: bool
    ) -> None:
        session, now = execution.session.id, time.monotonic()
        self._cooldowns = {key: rest for key, rest in self._cooldowns.items() if rest[1] > now}
        is_resting = session in self._cooldowns and self._cooldowns[session][0] is execution.profile
        if session not in self._tasks and not is_resting:
            self._tasks[session] = self._services.tasks.start(
                self._compress_or_notify(execution, request, threshold, must=wait)
            )
            self._tasks[session].add_done_callback(lambda _: self._tasks.pop(session))
        if wait and session in self._tasks:
            await asyncio.wait([self._tasks[session]])

    async def _compress_or_notify(
        self, execution: Execution, request: ModelRequest, threshold: int, *, must: bool
    ) -> None:
        try:
            await self._compress(execution, request, threshold, must=must)
        except UserError as error:
            log.warning("Session %s was not compressed: %s", execution.session.id, error)
            self._cooldowns[execution.session.id] = execution.profile, time.monotonic() + COOLDOWN_SECONDS
            notice = Phrase(
                "This long conversation could not be summarised. Nothing was lost. {cause}", cause=error.text
            )
            await self._services.db.write(
                partial(source_of(execution.services, execution.run).notify, run=execution.run, post=Post(notice))
            )

    async def _compress_after_overflow(self, execution: Execution, request: ModelRequest, threshold: int) -> bool:
        """Whether any was made. The provider has refused the prompt, so its window may be smaller than was thought."""
        edition = execution.transcript_version
        if working := self._tasks.get(execution.session.id):
            await asyncio.wait([working])
        if await self._services.db.read(partial(transcript.context_version, session=execution.session.id)) == edition:
            try:
                await self._compress(execution, request, threshold, must=True)
            except UserError as error:
                raise type(error)(
                    "This is too long for the model, and could not be summarised. Nothing was lost. {cause}",
                    cause=error.text,
                ) from None
        await refresh_transcript(execution)
        return execution.transcript_version != edition

    async def _compress(self, execution: Execution, request: ModelRequest, threshold: int, *, must: bool) -> None:
        settings = execution.profile.settings.compression
        lines = await self._services.db.read(partial(transcript.load_stored, session=execution.session.id))
        room = max(threshold - tokens.estimate_request(replace(request, messages=())), threshold // 4)
        most = settings.hygiene_hard_message_limit
        aim = CompressionTarget(
            room * 2 // 3,
            settings.protect_first_n,
            settings.protect_last_n,
            int(threshold * settings.target_ratio),
            int(most * settings.target_ratio),
        )
        chosen = plan_compression(lines, aim)
        if must and chosen.kept_tokens > room:
            chosen = plan_compression(lines, replace(aim, keep_first=0, keep_last=0))
        is_worth_it = (
            chosen.saved_tokens >= threshold * MIN_SAVING_SHARE or len(chosen.middle) >= most * MIN_SAVING_SHARE
        )
        if is_worth_it or (must and chosen.saved_tokens):
            await self.apply_plan(execution.profile, execution.payer, execution.session.id, lines, chosen)


def _estimate_prompt_tokens(request: ModelRequest) -> int:
    """The provider's last count, and an estimate of what came after it."""
    later = 0
    for message in reversed(request.messages):
        if isinstance(message, Assistant) and message.usage.input:
            return message.usage.input + message.usage.output + later
        later += tokens.estimate_message(message)
    return later + tokens.estimate_request(replace(request, messages=()))
