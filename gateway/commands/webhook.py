"""Webhook routes and their events."""

import os
import time
from dataclasses import asdict
from typing import Annotated, Any

from core.base.errors import UserError
from core.base.host import HostKind
from core.base.text import Text, lines, truncate_line
from core.commands.command import Arg, CommandContext, Reply, Surface, command
from core.platforms.types import Role
from core.settings.webhooks import Route
from core.webhooks import events, routes
from core.webhooks.comments import GITHUB_COMMENT
from core.webhooks.events import StoredEvent
from core.webhooks.intake import Intake, key_of, work_of
from core.webhooks.payloads import WebhookEvent, parse_json
from core.webhooks.routes import Routes
from gateway.service import instance

Name = Annotated[str, Arg(metavar="NAME")]
DryRun = Annotated[bool, Arg("only show what the route would do, without its script")]

_TEST_PAYLOAD = '{"test": true, "message": "Hello from talaria webhook test"}'


@command("webhook subscribe", role=Role.ADMIN, on=Surface.CLI, aliases=("webhook add",))
async def subscribe(
    ctx: CommandContext,
    name: Name,
    *,
    prompt: Annotated[str, Arg("a template, with fields such as {issue.title}")] = "",
    events: Annotated[str, Arg("the types of event to take, with commas between them")] = "",
    description: str = "",
    skills: Annotated[str, Arg("skills to load, with commas between them")] = "",
    deliver: Annotated[str, Arg("log, PLATFORM[:CHAT[:THREAD]] or github_comment")] = routes.LOG,
    deliver_chat_id: Annotated[str, Arg("the chat on that platform, in place of its home channel")] = "",
    secret: Annotated[str, Arg("what the sender signs with; by default a new one is made")] = "",
    deliver_only: Annotated[bool, Arg("post the filled prompt, with no model")] = False,
    script: Annotated[str, Arg("a file in the home's scripts folder, which can change or drop each event")] = "",
    key: Annotated[str, Arg("a template; events with the same key join one thread or card")] = "",
    card: Annotated[str, Arg("make a card for this profile, in place of a run", metavar="PROFILE")] = "",
) -> Reply:
    """Add or replace a route."""
    if deliver_only and deliver == routes.LOG:
        raise UserError("--deliver-only needs a platform in --deliver.")
    given: dict[str, Any] = {
        "description": description,
        "events": _split(events),
        "secret": secret or os.urandom(24).hex(),
        "prompt": prompt,
        "skills": _split(skills),
        "deliver": deliver,
        "deliver_extra": deliver_chat_id and {"chat_id": deliver_chat_id},
        "deliver_only": deliver_only,
        "script": script,
        "key": key,
        "card": card and {"assignee": card},
    }
    fields, name = {field: value for field, value in given.items() if value}, _normalize(name)
    if "{" not in deliver + deliver_chat_id and deliver != GITHUB_COMMENT:
        routes.chat_of(ctx.services, Route.model_validate(fields), WebhookEvent("", {}))
    ctx.services.get(Routes).save(name, fields)
    settings = ctx.services.profile.settings.webhook
    data = {"name": name, "url": routes.url_of(settings, name)} | ({} if secret else {"secret": fields["secret"]})
    text = lines(f"URL:    {data['url']}", None if secret else f"Secret: {data['secret']}")
    return Reply(text, data, warnings=_listener_warnings(ctx))


@command("webhook remove", role=Role.ADMIN, on=Surface.CLI, aliases=("webhook rm",))
async def remove(ctx: CommandContext, name: Name) -> Reply:
    """Remove a route that `webhook subscribe` added."""
    name, _ = _find(ctx, name)
    ctx.services.get(Routes).save(name, None)
    return Reply(f"Removed the route {name}.", {"removed": name})


@command("webhook list", role=Role.ADMIN, on=Surface.CLI, aliases=("webhook", "webhook ls"))
async def list_routes(
    ctx: CommandContext, name: Name | None = None, *, limit: Annotated[int, Arg("how many events to show")] = 20
) -> Reply:
    """List the routes, and what became of their latest events."""
    found = dict([_find(ctx, name)]) if name else ctx.services.get(Routes).all()
    only = next(iter(found)) if name else None
    recent = await ctx.services.db.read(lambda tx: events.list_recent(tx, only, max(limit, 0)))
    described = [_describe_route(ctx, each, route) for each, route in found.items()]
    text = lines(
        *map(_format_route, described),
        None if found else "There are no routes. Add one with `talaria webhook subscribe NAME`.",
        *(("", *map(_format_event, recent)) if recent else ()),
    )
    warnings = _listener_warnings(ctx) if any(not route.watch for route in found.values()) else ()
    return Reply(text, {"routes": described, "events": list(map(asdict, recent))}, warnings=warnings)


@command("webhook test", role=Role.ADMIN, on=Surface.CLI)
async def send_test(
    ctx: CommandContext,
    name: Name,
    *,
    payload: Annotated[str, Arg(metavar="JSON")] = _TEST_PAYLOAD,
    event: Annotated[str, Arg("its type; by default the route's first", metavar="TYPE")] = "",
    dry_run: DryRun = False,
) -> Reply:
    """Give a route an event, as if a sender had."""
    name, route = _find(ctx, name)
    event_type = event or next(iter(route.events), "test")
    return await _submit(ctx, name, route, WebhookEvent(event_type, parse_json(payload)), dry_run)


@command("webhook replay", role=Role.ADMIN, on=Surface.CLI)
async def replay(ctx: CommandContext, event: Annotated[int, Arg(metavar="EVENT")], *, dry_run: DryRun = False) -> Reply:
    """Give a route one of its events again, under its current settings."""
    stored, body = await ctx.services.db.read(lambda tx: (events.get(tx, event), events.load_body(tx, event)))
    if not (stored and body):
        raise UserError(
            "Event {id} is not stored. A route keeps its latest {count}.", id=event, count=events.KEPT_BODIES
        )
    return await _submit(ctx, *_find(ctx, stored.route), body, dry_run)


async def _submit(ctx: CommandContext, name: str, route: Route, event: WebhookEvent, dry_run: bool) -> Reply:
    """Show what the route makes of an event, and store it unless this is a dry run."""
    intake = ctx.services.get(Intake)
    if reason := intake.reason_to_ignore(route, event):
        return Reply(f"The route ignores this event: {reason}.", {"ignored": reason}, exit_code=1)
    to = routes.chat_of(ctx.services, route, event)
    key, work = key_of(route, event), work_of(route, event)
    data = {"action": _action(route), "to": to.label if to else routes.LOG, "key": key, "text": work.text, "id": None}
    text = lines(f"{data['action']} → {data['to']}" + (f", with the key {key}" if key else ""), work.text)
    if dry_run:
        return Reply(text, data)
    event_id = await ctx.services.db.write(lambda tx: intake.accept_anew(tx, name, route, event))
    is_running = instance.find(ctx.services.home, HostKind.GATEWAY)
    return Reply(
        lines(text, "", f"Stored as event {event_id}. `talaria webhook list` shows what becomes of it."),
        data | {"id": event_id},
        warnings=() if is_running else ("The gateway is not running, so the event waits.",),
    )


def _find(ctx: CommandContext, name: str) -> tuple[str, Route]:
    known = ctx.services.get(Routes)
    name = name if known.get(name) else _normalize(name)
    return name, known.require(name)


def _normalize(name: str) -> str:
    return name.strip().lower().replace(" ", "-")


def _split(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]


def _action(route: Route) -> str:
    if route.card:
        return "card"
    return "post" if route.deliver_only else "run"


def _describe_route(ctx: CommandContext, name: str, route: Route) -> dict[str, Any]:
    settings = ctx.services.profile.settings.webhook
    problem = "" if route.enabled else "The route is turned off."
    if not route.watch:
        try:
            routes.secret_of(settings, route)
        except UserError as error:
            problem = str(error)
    deliver = route.watch if route.watch and route.deliver == routes.LOG else route.deliver
    return {
        "name": name,
        "description": route.description,
        "source": route.watch or routes.url_of(settings, name),
        "events": list(route.events),
        "action": _action(route),
        "deliver": ":".join(filter(None, (deliver, route.deliver_extra.chat_id))),
        "problem": problem,
    }


def _format_route(route: dict[str, Any]) -> Text:
    types = f" ({', '.join(route['events'])})" if route["events"] else ""
    notes = (f"  {note}" for note in (route["description"], route["problem"]) if note)
    return lines(f"{route['name']}: {route['source']}{types}: {route['action']} → {route['deliver']}", *notes)


def _format_event(event: StoredEvent) -> str:
    at = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(event.at))
    outcome = ": ".join(filter(None, (event.state, truncate_line(event.detail, 200))))
    return f"{event.id:>6}  {at}  {event.route}  {event.type}  {outcome}"


def _listener_warnings(ctx: CommandContext) -> tuple[Text, ...]:
    if ctx.services.profile.settings.webhook.enabled:
        return ()
    return ("Nothing listens yet. Run `talaria config set webhook.enabled true`, and restart the gateway.",)
