"""When a built-in tool is offered or deferred. The index of tools names these, so they must import little."""

from core.agent.memory import enabled_targets
from core.platforms.adapter import AddsReactions
from core.platforms.audience import AudienceKind
from core.runs.execution import Execution
from core.runs.run import SourceKind
from core.tools.browser.chromium import Chromium


def is_attended(execution: Execution) -> bool:
    return execution.spec.attended


def has_chat(execution: Execution) -> bool:
    return execution.spec.origin is not None


def is_outside_rooms(execution: Execution) -> bool:
    return execution.audience.kind is not AudienceKind.ROOM


def is_not_private(execution: Execution) -> bool:
    return not execution.audience.is_person


def is_card(execution: Execution) -> bool:
    return execution.spec.source is SourceKind.CARD


def is_not_card(execution: Execution) -> bool:
    return not is_card(execution)


def can_react(execution: Execution) -> bool:
    origin = execution.spec.origin
    adapter = execution.services.adapters.get(origin.platform) if origin else None
    return execution.spec.source is SourceKind.CHAT and adapter is not None and isinstance(adapter, AddsReactions)


def can_delegate(execution: Execution) -> bool:
    return execution.profile.settings.delegation.max_spawn_depth > 0


def has_memory(execution: Execution) -> bool:
    return bool(enabled_targets(execution.profile))


def has_browser(execution: Execution) -> bool:
    return bool(execution.services.get(Chromium).find(execution.profile))
