"""`talaria doctor`: run every check and print the findings."""

from collections.abc import Sequence
from typing import Annotated

from core.base.errors import ConfigError
from core.base.text import Phrase, bold, lines, plain_text
from core.commands.command import Arg, CommandContext, Reply, Surface, command
from core.platforms.types import Role


@command("doctor", role=Role.ADMIN, on=Surface.CLI)
async def run_doctor(ctx: CommandContext, *, json: Annotated[bool, Arg("print one list, at the end")] = False) -> Reply:
    """Check the settings, keys, tokens, tools, databases and service, and suggest fixes. Exits 1 if any is needed."""
    from gateway.setup import doctor  # loads pydantic

    report: list[dict[str, object]] = []

    def record(area: str, findings: Sequence[doctor.Finding]) -> None:
        report.extend({"area": area, "ok": passed, "message": plain_text(text)} for passed, text in findings)
        if not json:
            ctx.show(Reply(lines(bold(area), doctor.format_findings(findings))))

    try:
        areas = doctor.checks_by_area(ctx.services)
    except ConfigError as error:
        areas = {}
        record("Settings", [(False, error.text)])
    started = {area: ctx.services.tasks.start(doctor.run_check(check)) for area, check in areas.items()}
    for area, task in started.items():
        record(area, await task)
    failures = sum(entry["ok"] is False for entry in report)
    summary = Phrase("To fix: {count}.", count=failures) if failures else Phrase("Nothing needs fixing.")
    return Reply(summary, report, exit_code=int(failures > 0))
