"""CPU time of terminal commands on a Hermes user's files. Give the path of `hermes` to time it in the same run."""

import json
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROJECT = Path(__file__).parents[2]
COMMANDS = (
    *("--version", "config get model.default", "moa list", "gateway status", "sessions list"),
    *("--help", "status", "cron list", "tools list", "mcp list", "config check"),
    *("kanban list", "kanban create Card"),
)
ROUNDS = 9


def cpu_milliseconds(line, environ):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    ran = subprocess.run(line, env=environ, stdin=subprocess.DEVNULL, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert ran.stdout, ran
    return 1000 * (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def main():
    programs = {"talaria": [sys.executable, "-m", "talaria"]} | ({"hermes": sys.argv[1:]} if sys.argv[1:] else {})
    with tempfile.TemporaryDirectory() as folder:
        environ = {"PATH": folder, "HOME": folder, "PYTHONPATH": str(PROJECT)}
        for name in programs:
            (home := Path(folder, name)).mkdir()
            shutil.copy(PROJECT / "tests/samples/hermes-config.yaml", home / "config.yaml")
            shutil.copy(PROJECT / "tests/samples/hermes.env", home / ".env")
            # With this note, `hermes --version` does not look for an update.
            (home / ".update_check").write_text(json.dumps({"ts": time.time(), "ver": "0.19.0", "behind": 0}))
            environ[f"{name.upper()}_HOME"] = str(home)
        for command in COMMANDS:
            rounds = [
                [cpu_milliseconds([*program, *command.split()], environ) for program in programs.values()]
                for _ in range(ROUNDS)
            ]
            medians = map(statistics.median, zip(*rounds, strict=True))
            print(f"{command:26}", *(f"{name} {cpu:5.0f} ms " for name, cpu in zip(programs, medians, strict=True)))


if __name__ == "__main__":
    main()
