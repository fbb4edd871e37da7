"""`talaria migrate hermes`: import a Hermes home."""

from pathlib import Path
from typing import Annotated

from core.base.errors import UserError
from core.base.text import Phrase, Text, bold, code, join_text, lines, plain_text
from core.commands.command import Arg, CommandContext, Reply, Surface, command
from core.platforms.types import Role
from gateway.config.profiles import hermes_home
from gateway.tty.progress import progress_line

MAX_SKIPPED_SHOWN = 40

_KINDS = {
    "files": Phrase("files"),
    "sessions": Phrase("sessions"),
    "messages": Phrase("messages"),
    "paired": Phrase("paired users"),
    "jobs": Phrase("jobs"),
    "boards": Phrase("boards"),
    "cards": Phrase("cards"),
}


@command("migrate hermes", role=Role.ADMIN, on=Surface.CLI)
async def hermes(
    ctx: CommandContext,
    *,
    from_: Annotated[Path | None, Arg("if not HERMES_HOME or ~/.hermes", metavar="DIR")] = None,
    dry_run: Annotated[bool, Arg("only say what would come over")] = False,
) -> Reply:
    """Copy a Hermes home into this one. It can be run again, and never changes Hermes's files."""
    from gateway.hermes import homes  # loads pydantic

    source = (from_ or hermes_home(ctx.services.environ)).absolute()
    try:
        with progress_line() as progress:
            report = await homes.import_home(ctx.services, source, progress, dry_run=dry_run)
    except OSError as error:
        raise UserError("The import stopped: {cause}. Put that right, and run it again.", cause=str(error)) from None
    counts = {kind: report.imported[kind] for kind in _KINDS}
    rows: list[Text] = [_summary(str(source), counts, dry_run)]
    if report.skipped:
        rows += [
            "",
            bold(Phrase("Left behind")),
            *(("  ", what, ": ", why) for what, why in report.skipped[:MAX_SKIPPED_SHOWN]),
        ]
    if len(report.skipped) > MAX_SKIPPED_SHOWN:
        rows.append(Phrase("…and {count} more, which --json lists.", count=len(report.skipped) - MAX_SKIPPED_SHOWN))
    steps = {"check": code("talaria doctor"), "start": code("talaria gateway start")}
    next_steps = () if dry_run else (Phrase("Stop Hermes's gateway, then run {check} and {start}.", **steps),)
    if report.notes or next_steps:
        rows += ["", *report.notes, *next_steps]
    data = {"from": str(source), "dry_run": dry_run, "brought": counts, "notes": list(map(plain_text, report.notes))}
    return Reply(
        lines(*rows), data | {"left": [{"what": what, "why": plain_text(why)} for what, why in report.skipped]}
    )


def _summary(source: str, counts: dict[str, int], dry_run: bool) -> Text:
    table = join_text("\n", ((f"{count:>9,}  ", _KINDS[kind]) for kind, count in counts.items() if count))
    if not table:
        return Phrase("There is nothing new to bring from {path}.", path=source)
    heading = (
        Phrase("Would bring from {path}:", path=source) if dry_run else Phrase("Brought from {path}:", path=source)
    )
    return lines(heading, table)
