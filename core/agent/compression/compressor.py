"""Compresses sessions: in the background as they near the limit, and immediately when a prompt no longer fits."""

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
from core.models.errors import ContextOverflow
from core.models.factory import ModelFactory
from core.models.messages import Assistant
from core.models.model import ModelRequest, Payer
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

FULL_WINDOW_SHARE = 0.9  # once a prompt fills this much of the context window, the run waits for the summary
MIN_SAVING_SHARE = 0.1  # of the threshold; a smaller saving is not worth a summary and a prompt cache miss
COOLDOWN_SECONDS = 300  # no new attempt for this long after a failure, unless the provider rejects the prompt


@dataclass(frozen=True)
class ContextSize:
    """The size of a session's context."""

    messages: int
    tokens: int

    @classmethod
    def of(cls, entries: list[StoredEntry]) -> ContextSize:
        return cls(len(transcript.messages_in(stored.entry for stored in entries)), count_tokens(entries))


class Compressor:
    """Keeps sessions within their model's context window, with at most one background compression for each."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._cooldowns: dict[str, tuple[Profile, float]] = {}

    async def ask_model(self, execution: Execution, prompt: PromptBuilder) -> Assistant:
        """Return the model's next answer, compressing the context before or after the call as needed."""
        model, settings = execution.model, execution.profile.settings.compression
        request = await prompt.request()
        if not settings.enabled:
            return await model.answer(request, execution.on_delta)
        threshold = int(model.context_length * settings.threshold)
        if tokens.estimate_prompt(request) >= max(model.context_length * FULL_WINDOW_SHARE, threshold):
            await self._compress_in_background(execution, request, threshold, wait=True)
            await refresh_transcript(execution)
            request = await prompt.request()
        try:
            answer = await model.answer(request, execution.on_delta)
        except ContextOverflow as overflow:
            lower_threshold = min(threshold, tokens.estimate_request(request) // 2)
            if not await self._compress_after_overflow(execution, request, lower_threshold):
                advice = Phrase(
                    "This is too long for the model, and no more can be summarised. Send less, or start /new."
                )
                raise ContextOverflow("{cause}", cause=(advice, "\n", overflow.text)) from None
            request = await prompt.request()
            answer = await model.answer(request, execution.on_delta)
        is_long = len(request.messages) + 1 >= settings.hygiene_hard_message_limit
        # A job's or a subagent's session ends with its answer.
        continues = answer.calls or execution.session.conversation
        if continues and (is_long or answer.usage.input + answer.usage.output >= threshold):
            await self._compress_in_background(execution, request, threshold, wait=False)
        return answer

    async def apply_plan(
        self,
        profile: Profile,
        payer: Payer,
        session: str,
        entries: list[StoredEntry],
        plan: CompressionPlan,
        focus: str = "",
    ) -> ContextSize | None:
        """Summarise the plan's middle, replace the session's context atomically, and return its new size.

        Entries added in the meantime are kept. If the context changed in any other way, nothing is stored and the
        result is None.
        """
        summary = ""
        if messages := transcript.messages_in(stored.entry for stored in plan.middle):
            model = self._services.get(ModelFactory).auxiliary(profile, "compression")
            summary = await summarise(model, payer, messages, max_tokens=count_tokens(plan.middle) // 5, focus=focus)

        def store(tx: Tx) -> ContextSize | None:
            current = transcript.load_stored(tx, session)
            if [stored.id for stored in current[: len(entries)]] != [stored.id for stored in entries]:
                return None
            todos = sessions.get(tx, session).options.get("todos")
            text = "\n".join([summary, "Your todo list:", *todos]) if todos else summary
            context = plan.build_context(self._services.secrets.mask(text), current[len(entries) :])
            transcript.replace_context(tx, session, context)
            prompt_context.invalidate(tx, session=session)
            return ContextSize.of(context)

        return await self._services.db.write(store)

    async def _compress_in_background(
        self, execution: Execution, request: ModelRequest, threshold: int, *, wait: bool
    ) -> None:
        """Start a compression, unless one is running or one failed recently under the same settings."""
        session, now = execution.session.id, time.monotonic()
        self._cooldowns = {key: cooldown for key, cooldown in self._cooldowns.items() if cooldown[1] > now}
        is_cooling_down = session in self._cooldowns and self._cooldowns[session][0] is execution.profile
        if session not in self._tasks and not is_cooling_down:
            self._tasks[session] = self._services.tasks.start(
                self._compress_or_notify(execution, request, threshold, required=wait)
            )
            self._tasks[session].add_done_callback(lambda _: self._tasks.pop(session))
        if wait and session in self._tasks:
            await asyncio.wait([self._tasks[session]])

    async def _compress_or_notify(
        self, execution: Execution, request: ModelRequest, threshold: int, *, required: bool
    ) -> None:
        try:
            await self._compress(execution, request, threshold, required=required)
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
        """Compress after the provider has rejected a prompt as too long, and return whether the context changed.

        The model's real context window may be smaller than the configured one.
        """
        version = execution.transcript_version
        if task := self._tasks.get(execution.session.id):
            await asyncio.wait([task])
        if await self._services.db.read(partial(transcript.context_version, session=execution.session.id)) == version:
            try:
                await self._compress(execution, request, threshold, required=True)
            except UserError as error:
                raise type(error)(
                    "This is too long for the model, and could not be summarised. Nothing was lost. {cause}",
                    cause=error.text,
                ) from None
        await refresh_transcript(execution)
        return execution.transcript_version != version

    async def _compress(self, execution: Execution, request: ModelRequest, threshold: int, *, required: bool) -> None:
        """Compress if it saves enough.

        If `required`, any saving is enough, and protected messages may be summarised.
        """
        settings = execution.profile.settings.compression
        entries = await self._services.db.read(partial(transcript.load_stored, session=execution.session.id))
        available_tokens = max(threshold - tokens.estimate_request(replace(request, messages=())), threshold // 4)
        max_messages = settings.hygiene_hard_message_limit
        target = CompressionTarget(
            max_tokens=available_tokens * 2 // 3,
            keep_first=settings.protect_first_n,
            keep_last=settings.protect_last_n,
            tail_tokens=int(threshold * settings.target_ratio),
            tail_messages=int(max_messages * settings.target_ratio),
        )
        plan = plan_compression(entries, target)
        if required and plan.kept_tokens > available_tokens:
            plan = plan_compression(entries, replace(target, keep_first=0, keep_last=0))
        is_worth_it = (
            plan.saved_tokens >= threshold * MIN_SAVING_SHARE or len(plan.middle) >= max_messages * MIN_SAVING_SHARE
        )
        if is_worth_it or (required and plan.saved_tokens):
            await self.apply_plan(execution.profile, execution.payer, execution.session.id, entries, plan)
