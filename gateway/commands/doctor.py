"""`talaria doctor`."""

from collections.abc import Sequence
from typing import Annotated

from core.chat.vocabulary import Role
from core.commands.command import Arg, CommandContext, Reply, Surface, command
from core.refusal import BadConfig
from core.text import Phrase, bold, lines, plain


@command("doctor", role=Role.ADMIN, on=Surface.CLI)
async def examine(ctx: CommandContext, *, json: Annotated[bool, Arg("print one list, at the end")] = False) -> Reply:
    """Check the settings, keys, tokens, tools, databases and service, and suggest fixes. Exits 1 if any is needed."""
    from gateway import doctor

    report: list[dict[str, object]] = []

    def note(area: str, findings: Sequence[doctor.Finding]) -> None:
        report.extend({"area": area, "ok": good, "message": plain(text)} for good, text in findings)
        if not json:
            ctx.show(Reply(lines(bold(area), doctor.drawn(findings))))

    try:
        areas = doctor.examinations(ctx.services)
    except BadConfig as fault:
        areas = {}
        note("Settings", [(False, fault.text)])
    started = {area: ctx.services.tasks.start(doctor.outcome(each)) for area, each in areas.items()}
    for area, task in started.items():
        note(area, await task)
    faults = sum(each["ok"] is False for each in report)
    verdict = Phrase("To fix: {count}.", count=faults) if faults else Phrase("Nothing needs fixing.")
    return Reply(verdict, report, exit_code=int(faults > 0))
