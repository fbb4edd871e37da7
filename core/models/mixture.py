"""A mixture of agents: reference models advise side by side, and the aggregator answers."""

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
IDLE_TIMEOUT_FACTOR = 3  # of `straggler_seconds`, with no word from any reference, before they are all given up
MAX_WINDOW_SHARE = 0.75  # of a reference's window that the conversation may fill


class Mixture:
    def __init__(
        self,
        services: Services,
        profile: Profile,
        name: str,
        aggregator: Model,
        reference: Callable[[ModelConfig], Model],
    ) -> None:
        self.choice = ModelChoice(name, MOA, aggregator.choice.effort)
        self._services, self._profile, self._aggregator = services, profile, aggregator
        self._preset = preset = profile.settings.moa.presets[name]
        # Made when first asked, so that one which lacks a key fails alone.
        self._reference = cache(lambda index: reference(preset.reference_models[index]))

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
        seen = advice.messages_for_advisers(request.messages, with_tools=every_step)
        # Advice belongs to a person's message. A summary before it, or the gateway's note after it, changes nothing.
        turn = _last_turn(request.messages)
        stale = not every_step and any(isinstance(message, ToolResult) for message in turn)
        advice_id = self._advice_id(request.payer, seen if every_step else turn[:1])
        if stored := await self._services.db.read(lambda tx: advice.load(tx, advice_id)):
            aside = advice.format_for_aggregator(stored.advice, stale=stale)
            return await self._aggregator.answer(replace(request, ephemeral_note=aside), listener)

        cap, temperature = preset.reference_max_tokens or None, preset.reference_temperature
        question = ModelRequest(request.payer, advice.INSTRUCTION, seen, (), cap, temperature)
        reports = tuple(AdviserReport(f"{slot.provider}:{slot.model}") for slot in preset.reference_models)
        given = Advice(advice_id, self.choice.model, reports)
        await self._ask_advisers(question, reports, lambda: listener(advice.render_panel(given, final=False)))
        # Stored advice is never shown again, so its panel must be queued for the disk first.
        listener(advice.render_panel(given, final=True))
        await asyncio.sleep(0)
        await self._save_advice(request.payer, given)
        request, answer = replace(request, ephemeral_note=advice.format_for_aggregator(given, stale=stale)), None
        try:
            return (answer := await self._aggregator.answer(request, listener))
        finally:
            await traces.save(self._profile, self._services.secrets, given, question, request, answer)

    def _advice_id(self, payer: Payer, subject: Sequence[Message]) -> str:
        asked = [payer.person, payer.session, payer.run, self.choice.model, list(map(records.dump, subject))]
        return hashlib.sha256(json.dumps(asked).encode()).hexdigest()[:24]

    async def _ask_advisers(
        self, question: ModelRequest, reports: Sequence[AdviserReport], show: Callable[[], None]
    ) -> None:
        places, patience = asyncio.Semaphore(MAX_PARALLEL_ADVISERS), self._preset.straggler_seconds

        loop, is_last_call = asyncio.get_running_loop(), False

        def allow(seconds: float) -> None:
            if seconds and not (is_last_call or deadline.expired()):
                deadline.reschedule(loop.time() + seconds)

        async def ask(index: int) -> None:
            nonlocal is_last_call
            async with places:
                allow(IDLE_TIMEOUT_FACTOR * patience)
                await self._ask_adviser(
                    index, question, reports[index], show, lambda: allow(IDLE_TIMEOUT_FACTOR * patience)
                )
            show()
            hopeful = [report for report in reports if report.state is not AdviserState.FAILED]
            answered = sum(report.state in (AdviserState.ANSWERED, AdviserState.CUT_SHORT) for report in hopeful)
            if 2 * answered >= len(hopeful):
                allow(patience)
                is_last_call = True

        show()
        try:
            async with asyncio.timeout(None) as deadline, asyncio.TaskGroup() as group:
                for index in range(len(reports)):
                    group.create_task(ask(index))
        except TimeoutError:
            log.info("Going on without the slowest advisers of %s.", self.choice.model)
        finally:
            for report in reports:
                if report.state in (AdviserState.WAITING, AdviserState.WRITING):
                    report.state = AdviserState.CUT_SHORT
            show()

    async def _ask_adviser(
        self,
        index: int,
        question: ModelRequest,
        report: AdviserReport,
        show: Callable[[], None],
        stir: Callable[[], None],
    ) -> None:
        words: list[str] = []

        def hear(delta: Delta) -> None:
            if isinstance(delta, TextDelta | ReasoningDelta):
                stir()
            if isinstance(delta, TextDelta):
                words.append(delta.text)
                if report.state is AdviserState.WAITING:
                    report.state = AdviserState.WRITING
                    show()
            elif isinstance(delta, Restart):
                words.clear()
            elif isinstance(delta, UsageDelta):
                report.usage += delta.usage

        began, secrets = time.monotonic(), self._services.secrets
        try:
            model = self._reference(index)
            answer = await model.answer(_fit_to_window(question, model.context_length), hear)
            report.state = AdviserState.CUT_SHORT if answer.cut_short else AdviserState.ANSWERED
        except Exception as error:
            log.warning("Adviser %s failed: %s", report.label, error, exc_info=not isinstance(error, UserError))
            report.state, report.cause = AdviserState.FAILED, secrets.mask(str(error))
            words.clear()
        finally:
            report.text, report.seconds = secrets.mask("".join(words).strip()), time.monotonic() - began

    async def _save_advice(self, payer: Payer, given: Advice) -> None:
        """Work that belongs to no session has no later step and no buttons, so nothing is kept of it."""
        query = "REPLACE INTO advice SELECT ?, id, ?, ?, ? FROM sessions WHERE id = ?"
        await self._services.db.run(query, given.id, payer.run, payer.person, records.dump(given), payer.session)


def _last_turn(messages: Sequence[Message]) -> Sequence[Message]:
    """The newest message from a person, and all that follows it."""
    said = (at for at, message in enumerate(messages) if is_from_person(message))
    return messages[max(said, default=0) :]


def _fit_to_window(question: ModelRequest, window: int) -> ModelRequest:
    """A reference with a small window is shown the newest messages."""
    room, start = window * MAX_WINDOW_SHARE, len(question.messages) - 1
    room -= tokens.estimate_message(question.messages[start])
    while start and (room := room - tokens.estimate_message(question.messages[start - 1])) > 0:
        start -= 1
    return replace(question, messages=question.messages[start:])
