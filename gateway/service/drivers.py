"""Chooses what works on a run: Talaria's own agent loop, or an outside coding agent."""

from core.agent.loop import Driver, run_steps
from core.base.discovery import import_in_thread
from core.runs.execution import Execution
from core.runs.run import RunResult, SourceKind


async def drive(execution: Execution) -> RunResult:
    driver: Driver = run_steps
    if execution.spec.source is SourceKind.CARD and execution.profile.settings.acp_command:
        driver = (await import_in_thread("core.acp.worker")).work_on_card  # loads cryptography
    return await driver(execution)
