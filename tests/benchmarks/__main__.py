"""Runs every benchmark, each in a process of its own. The figures mean something only on a quiet machine."""

import pkgutil
import subprocess
import sys
from pathlib import Path

failed = []
for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
    if module.name not in ("__main__", "peers"):  # `make bench-peers` installs what that one needs
        print(f"\n== {module.name}", flush=True)
        if subprocess.run([sys.executable, "-m", f"tests.benchmarks.{module.name}"], check=False).returncode:
            failed.append(module.name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
