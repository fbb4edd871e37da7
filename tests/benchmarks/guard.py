"""How often the guard asks, and how long a verdict takes. No command is run.

Give it a file of JSON lines with `command` and `label` keys to score other commands than the project's own.
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from core.guard import guard
from core.guard.risks import Place, Shell, Undo
from tests.world.commands import labelled

ROUNDS = 5


def main():
    if len(sys.argv) > 1:
        rows = [json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]
        commands = {label: [row["command"] for row in rows if row["label"] == label] for label in ("ask", "run")}
    else:
        commands = {label: labelled(label) for label in ("ask", "run")}
    with tempfile.TemporaryDirectory() as workspace:
        (Path(workspace) / ".git").mkdir()
        score(commands, Place(workspace, workspace, confined=True, undo=Undo(workspace, 10 << 20)))


def score(commands, place):
    gateway = Path.home() / ".talaria"
    milliseconds = []
    for label, texts in commands.items():
        asked = 0
        for text in texts:
            began = time.process_time()
            verdicts = [guard.analyze(Shell(text, place), gateway) for _ in range(ROUNDS)]
            milliseconds.append(1000 * (time.process_time() - began) / ROUNDS)
            asked += verdicts[0].ruling != "run"
        print(f"labelled {label}: asked about {asked} of {len(texts)} ({asked / len(texts):.1%})")
    median, p99 = statistics.median(milliseconds), statistics.quantiles(milliseconds, n=100)[98]
    print(f"CPU for a verdict: median {median:.2f} ms, p99 {p99:.2f} ms, worst {max(milliseconds):.2f} ms")


if __name__ == "__main__":
    main()
