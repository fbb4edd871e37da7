"""Runs a route's script, which reads an event's payload as JSON and can change or drop it."""

import json
from dataclasses import replace

from core.base.errors import UserError
from core.cron import scripts
from core.runs.silence import is_silent
from core.services import Services
from core.settings.webhooks import Route
from core.webhooks import routes
from core.webhooks.payloads import WebhookEvent, parse_json


async def transform(services: Services, name: str, route: Route, event: WebhookEvent) -> WebhookEvent | None:
    """Return the event as the script leaves it, or None if the script drops it."""
    settings, caller = services.profile.settings.webhook, routes.caller_of(name, route)
    output = await scripts.run_script(
        services,
        route.script,
        caller,
        session=caller.id,
        seconds=settings.script_timeout_seconds,
        stdin=json.dumps(event.payload).encode(),
        max_bytes=2 * settings.max_body_bytes,
    )
    if is_silent(output) or scripts.declines_to_wake(output):
        return None
    try:
        printed = parse_json(output)
    except UserError:
        printed = None
    if isinstance(printed, dict):
        return None if printed.get("__hermes_ignore__") else replace(event, payload=printed)
    fields = event.payload if isinstance(event.payload, dict) else {"payload": event.payload}
    return replace(event, payload=fields | {"script_output": output})
