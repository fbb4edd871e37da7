"""Writes traces of mixture calls: the input and output of each model, as JSON lines."""

import asyncio
import json
import logging
import os
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from core.base.files import expand_user
from core.base.secrets import Secrets
from core.models.advice import Advice
from core.models.messages import Assistant, Message, ToolResult, User
from core.models.model import ModelRequest
from core.settings.models import ModelConfig
from core.settings.profiles import Profile

log = logging.getLogger(__name__)


async def save(
    profile: Profile,
    secrets: Secrets,
    advice: Advice,
    question: ModelRequest,
    request: ModelRequest,
    answer: Assistant | None,
) -> None:
    """Append a trace if `save_traces` is on.

    `question` was sent to the advisers and `request` to the aggregator. `answer` is None if the aggregator failed.
    """
    moa = profile.settings.moa
    preset = moa.presets[advice.preset]
    if not (moa.save_traces if preset.save_traces is None else preset.save_traces):
        return
    references = [
        _format_call(config, question, report.text)
        | {"usage": {f"{kind}_tokens": count for kind, count in asdict(report.usage).items() if kind != "dollars"}}
        | {"cost_usd": report.usage.dollars, "state": report.state, "error": report.cause or None}
        for config, report in zip(preset.reference_models, advice.reports, strict=True)
    ]
    aggregator = _format_call(preset.aggregator, request, answer.text if answer else None) | {"streamed": True}
    trace = {"ts": time.time(), "session_id": request.payer.session, "preset": advice.preset}
    trace |= {"references": references, "aggregator": aggregator}
    try:
        await asyncio.to_thread(_append, trace_file(profile, request.payer.session or "no-session"), trace, secrets)
    except OSError as error:
        log.error("Cannot save a mixture's trace: %s", error)


def trace_file(profile: Profile, session: str) -> Path:
    return profile.home.path / expand_user(profile.settings.moa.trace_dir or "sessions") / f"{session}.jsonl"


def _format_call(config: ModelConfig, request: ModelRequest, output: str | None) -> dict[str, Any]:
    messages = list(request.messages)
    if request.ephemeral_note:
        messages.append(User(request.ephemeral_note))
    return {
        "label": f"{config.provider}:{config.model}",
        "provider": config.provider,
        "model": config.model,
        "temperature": request.temperature,
        "input_messages": [{"role": "system", "content": request.system}, *map(_format_message, messages)],
        "output": output,
    }


def _format_message(message: Message) -> dict[str, Any]:
    if isinstance(message, ToolResult):
        return {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
    if isinstance(message, User):
        return {"role": "user", "content": f"{message.preface}\n\n{message.text}".strip()}
    calls = {"tool_calls": [asdict(call) for call in message.calls]} if message.calls else {}
    return {"role": "assistant", "content": message.text, **calls}


def _append(file: Path, trace: dict[str, Any], secrets: Secrets) -> None:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    line = secrets.mask(json.dumps(trace, ensure_ascii=False)) + "\n"
    with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "wb") as out:
        out.write(line.encode(errors="replace"))
