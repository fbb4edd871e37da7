"""`talaria doctor`."""

from collections.abc import Sequence
from typing import Annotated

from core.base.errors import ConfigError
from core.base.text import Phrase, bold, lines, plain_text
from core.commands.command import Arg, CommandContext, Reply, Surface, command
from core.platforms.types import Role


@command("doctor", role=Role.ADMIN, on=Surface.CLI)
async def run_doctor(ctx: CommandContext, *, json: Annotated[bool, Arg("print one list, at the end")] = False) -> Reply:
    """Check the settings, keys, tokens, tools, databases and service, and suggest fixes. Exits 1 if any is needed."""
    from gateway.setup import doctor

    report: list[dict[str, object]] = []

    def note(area: str, findings: Sequence[doctor.Finding]) -> None:
        report.extend({"area": area, "ok": good, "message": plain_text(text)} for good, text in findings)
        if not json:
            ctx.show(Reply(lines(bold(area), doctor.format_findings(findings))))

    try:
        areas = doctor.checks_by_area(ctx.services)
    except ConfigError as fault:
        areas = {}
        note("Settings", [(False, fault.text)])
    started = {area: ctx.services.tasks.start(doctor.run_check(each)) for area, each in areas.items()}
    for area, task in started.items():
        note(area, await task)
    faults = sum(each["ok"] is False for each in report)
    verdict = Phrase("To fix: {count}.", count=faults) if faults else Phrase("Nothing needs fixing.")
    return Reply(verdict, report, exit_code=int(faults > 0))
