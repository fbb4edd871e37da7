"""A mixture of agents: reference models (the advisers) answer in parallel, and an aggregator writes the reply."""

import asyncio
import hashlib
import json
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from core.base.errors import UserError
from core.models import advice, tokens, traces
from core.models.advice import Advice, AdviserReport, AdviserState
from core.models.messages import Assistant, Message, ToolResult, is_from_person
from core.models.model import (
    Delta,
    DeltaListener,
    Model,
    ModelChoice,
    ModelRequest,
    Payer,
    ReasoningDelta,
    Restart,
    TextDelta,
    UsageDelta,
    ignore_delta,
)
from core.models.providers import MOA
from core.services import Services
from core.settings.models import ModelConfig
from core.settings.profiles import Profile
from core.storage import records

log = logging.getLogger(__name__)

MAX_PARALLEL_ADVISERS = 8
IDLE_TIMEOUT_FACTOR = 3  # all advisers are dropped when none has written for this many times `straggler_seconds`
MAX_WINDOW_SHARE = 0.75  # how much of an adviser's context window the conversation may fill


class Mixture:
    """A model that asks a preset's advisers first, and then passes the request and their advice to the aggregator."""

    def __init__(
        self,
        services: Services,
        profile: Profile,
        name: str,
        aggregator: Model,
        build_adviser: Callable[[ModelConfig], Model],
    ) -> None:
        self.choice = ModelChoice(name, MOA, aggregator.choice.effort)
        self._services, self._profile, self._aggregator = services, profile, aggregator
        self._preset = preset = profile.settings.moa.presets[name]
        # Each adviser is built on first use, so that a missing key fails only that adviser.
        self._adviser = cache(lambda index: build_adviser(preset.reference_models[index]))

    @property
    def context_length(self) -> int:
        return self._aggregator.context_length

    async def answer(self, request: ModelRequest, listener: DeltaListener = ignore_delta) -> Assistant:
        preset = self._preset
        if preset.aggregator_temperature is not None:
            request = replace(request, temperature=preset.aggregator_temperature)
        if not preset.enabled:
            return await self._aggregator.answer(request, listener)
        every_step = preset.fanout == "per_iteration"
        visible = advice.messages_for_advisers(request.messages, with_tools=every_step)
        # Advice is keyed by the person's message, so a summary before it or a gateway note after it does not ask the
        # advisers again.
        recent = _since_last_person_message(request.messages)
        stale = not every_step and any(isinstance(message, ToolResult) for message in recent)
        advice_id = self._advice_id(request.payer, visible if every_step else recent[:1])
        if stored := await self._services.db.read(lambda tx: advice.load(tx, advice_id)):
            note = advice.format_for_aggregator(stored.advice, stale=stale)
            return await self._aggregator.answer(replace(request, ephemeral_note=note), listener)

        max_tokens, temperature = preset.reference_max_tokens or None, preset.reference_temperature
        question = ModelRequest(request.payer, advice.INSTRUCTION, visible, (), max_tokens, temperature)
        reports = tuple(AdviserReport(f"{config.provider}:{config.model}") for config in preset.reference_models)
        new_advice = Advice(advice_id, self.choice.model, reports)
        await self._ask_advisers(question, reports, lambda: listener(advice.render_panel(new_advice, final=False)))
        # Queue the final panel's write before saving the advice: after a restart, saved advice is not shown again.
        listener(advice.render_panel(new_advice, final=True))
        await asyncio.sleep(0)
        await self._save_advice(request.payer, new_advice)
        request = replace(request, ephemeral_note=advice.format_for_aggregator(new_advice, stale=stale))
        answer = None
        try:
            answer = await self._aggregator.answer(request, listener)
            return answer
        finally:
            await traces.save(self._profile, self._services.secrets, new_advice, question, request, answer)

    def _advice_id(self, payer: Payer, subject: Sequence[Message]) -> str:
        identity = [payer.person, payer.session, payer.run, self.choice.model, list(map(records.dump, subject))]
        return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:24]

    async def _ask_advisers(
        self, question: ModelRequest, reports: Sequence[AdviserReport], update_panel: Callable[[], None]
    ) -> None:
        """Ask the advisers in parallel and fill in their reports.

        Once half of those that have not failed have answered, the rest get `straggler_seconds` more.
        """
        semaphore = asyncio.Semaphore(MAX_PARALLEL_ADVISERS)
        grace_seconds = self._preset.straggler_seconds
        idle_seconds = IDLE_TIMEOUT_FACTOR * grace_seconds
        loop = asyncio.get_running_loop()
        is_deadline_final = False

        def set_deadline(seconds: float) -> None:
            if seconds and not (is_deadline_final or deadline.expired()):
                deadline.reschedule(loop.time() + seconds)

        async def ask(index: int) -> None:
            nonlocal is_deadline_final
            async with semaphore:
                set_deadline(idle_seconds)
                await self._ask_adviser(
                    index, question, reports[index], update_panel, lambda: set_deadline(idle_seconds)
                )
            update_panel()
            not_failed = [report for report in reports if report.state is not AdviserState.FAILED]
            answered = sum(report.state in (AdviserState.ANSWERED, AdviserState.CUT_SHORT) for report in not_failed)
            if 2 * answered >= len(not_failed):
                set_deadline(grace_seconds)
                is_deadline_final = True

        update_panel()
        try:
            async with asyncio.timeout(None) as deadline, asyncio.TaskGroup() as group:
                for index in range(len(reports)):
                    group.create_task(ask(index))
        except TimeoutError:
            log.info("Continuing without the slowest advisers of %s.", self.choice.model)
        finally:
            for report in reports:
                if report.state in (AdviserState.WAITING, AdviserState.WRITING):
                    report.state = AdviserState.CUT_SHORT
            update_panel()

    async def _ask_adviser(
        self,
        index: int,
        question: ModelRequest,
        report: AdviserReport,
        update_panel: Callable[[], None],
        on_activity: Callable[[], None],
    ) -> None:
        text_parts: list[str] = []

        def on_delta(delta: Delta) -> None:
            if isinstance(delta, TextDelta | ReasoningDelta):
                on_activity()
            if isinstance(delta, TextDelta):
                text_parts.append(delta.text)
                if report.state is AdviserState.WAITING:
                    report.state = AdviserState.WRITING
                    update_panel()
            elif isinstance(delta, Restart):
                text_parts.clear()
            elif isinstance(delta, UsageDelta):
                report.usage += delta.usage

        started_at, secrets = time.monotonic(), self._services.secrets
        try:
            model = self._adviser(index)
            answer = await model.answer(_fit_to_window(question, model.context_length), on_delta)
            report.state = AdviserState.CUT_SHORT if answer.cut_short else AdviserState.ANSWERED
        except Exception as error:
            log.warning("Adviser %s failed: %s", report.label, error, exc_info=not isinstance(error, UserError))
            report.state, report.cause = AdviserState.FAILED, secrets.mask(str(error))
            text_parts.clear()
        finally:
            report.text, report.seconds = secrets.mask("".join(text_parts).strip()), time.monotonic() - started_at

    async def _save_advice(self, payer: Payer, new_advice: Advice) -> None:
        """Store the advice.

        A call outside any session has no later step and no buttons, so nothing is stored for it.
        """
        query = "REPLACE INTO advice SELECT ?, id, ?, ?, ? FROM sessions WHERE id = ?"
        await self._services.db.run(
            query, new_advice.id, payer.run, payer.person, records.dump(new_advice), payer.session
        )


def _since_last_person_message(messages: Sequence[Message]) -> Sequence[Message]:
    """Return the newest message from a person and everything after it."""
    indexes = (index for index, message in enumerate(messages) if is_from_person(message))
    return messages[max(indexes, default=0) :]


def _fit_to_window(question: ModelRequest, window: int) -> ModelRequest:
    """Drop the oldest messages until the rest fit an adviser's context window. The newest is always kept."""
    start = len(question.messages) - 1
    remaining = window * MAX_WINDOW_SHARE - tokens.estimate_message(question.messages[start])
    while start > 0:
        remaining -= tokens.estimate_message(question.messages[start - 1])
        if remaining <= 0:
            break
        start -= 1
    return replace(question, messages=question.messages[start:])
