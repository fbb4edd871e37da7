"""Scheduling jobs by asking the agent. A script, a folder or a model can be given only by command."""

import json
from typing import Any, Literal

from core.refusal import Refusal
from core.runs.run import SourceKind
from core.storage.sqlite import Tx
from core.tools.tool import Effect, ToolContext, tool
from core.tools.toolbox import Toolbox

MOST_LISTED = 50


@tool(
    toolset="cronjob",
    effect=Effect.UNREPEATABLE,
    offered=lambda turn: turn.work.source is not SourceKind.CARD,
    rare=True,
)
async def cronjob(
    ctx: ToolContext,
    action: Literal["create", "list", "update", "pause", "resume", "run", "remove"],
    job_id: str = "",
    schedule: str | None = None,
    prompt: str | None = None,
    name: str | None = None,
    repeat: int | None = None,
    skills: list[str] | None = None,
    deliver: str | None = None,
) -> str:
    """Manage reminders and scheduled jobs. schedule: 30m (once), every 2h, five-field cron or an ISO time. A job
    knows only its prompt, and its answer comes to this chat unless deliver is local or PLATFORM[:CHAT[:THREAD]]."""
    from core.cron import places, views
    from core.cron.desk import Desk
    from core.cron.jobs import Stored

    turn, services = ctx.turn, ctx.turn.services
    desk, toolsets = Desk(services, turn.caller, turn.work.origin), services.get(Toolbox).toolsets(turn)
    if deliver and deliver not in (places.ORIGIN, places.LOCAL) and "messaging" not in toolsets:
        raise Refusal("Delivering to another chat needs the messaging toolset.")
    fields = {"schedule": schedule, "prompt": prompt, "name": name, "repeat": repeat, "deliver": deliver or None}
    given: dict[str, Any] = {key: value for key, value in fields.items() if value is not None}
    if skills is not None:
        given["skills"] = await desk.known_skills(skills)
    if given.keys() & {"prompt", "skills"}:  # what this turn wrote runs with no more than this turn has
        given["toolsets"] = tuple(sorted(toolsets))

    def act(tx: Tx) -> list[Stored]:
        if action in ("update", "resume", "run") and ((job := desk.find(tx, job_id).job).script or job.workdir):
            # No guard sees its script, and its prompt can write all over its folder.
            raise Refusal("A job with a script or a folder is changed or started only by command. Ask for /cron.")
        match action:
            case "list":
                return desk.visible(tx)[:MOST_LISTED]
            case "create":
                return [desk.create(tx, **{"schedule": "", **given})]
            case "update":
                return [desk.edit(tx, job_id, **given)]
        return [
            {"pause": desk.pause, "resume": desk.resume, "run": desk.run, "remove": desk.remove}[action](tx, job_id)
        ]

    found = await turn.write(lambda tx: [views.as_data(services, tx, each) for each in act(tx)])
    if action == "remove":
        return "Removed."
    return json.dumps([{key: value for key, value in each.items() if value} for each in found], ensure_ascii=False)
