"""Command line: run the chosen scenarios on each gateway in turn."""

from __future__ import annotations

import argparse
import asyncio
import json
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from tests.benchmarks.peers.gateways import LAUNCHERS, Gateway
from tests.benchmarks.peers.isolation import isolate
from tests.benchmarks.peers.report import table
from tests.benchmarks.peers.rig import GatewayFailed, Rig
from tests.benchmarks.peers.scenarios import SCENARIOS, Figures
from tests.benchmarks.peers.script import WORD


def _gateway(argument: str) -> Gateway:
    name, _, location = argument.partition("=")
    if name not in LAUNCHERS or not Path(location).is_dir() or not location:
        raise argparse.ArgumentTypeError(f"expected NAME=DIRECTORY, NAME being one of {', '.join(LAUNCHERS)}")
    return Gateway(name, Path(location).absolute())


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m tests.benchmarks.peers", description="Measure chat gateways side by side."
    )
    parser.add_argument("--gateway", action="append", required=True, type=_gateway, metavar="NAME=DIRECTORY")
    parser.add_argument("--scenario", action="append", choices=[*SCENARIOS, "crowd"], help="default: all")
    parser.add_argument("--json", type=Path, help="write the figures, with details, to this file")
    parser.add_argument("--keep", type=Path, help="keep homes, logs and final chats under this directory")
    parser.add_argument("--patience", type=float, default=1.0, help="multiply every time limit by this")
    return parser.parse_args()


async def _measure(scenario: str, rig: Rig) -> Figures:
    try:
        async with rig.running():
            return await SCENARIOS[scenario](rig)
    except (GatewayFailed, FileNotFoundError) as failure:
        return {"failed": str(failure)}
    finally:
        chats = {
            chat_id: {"final": [each.content.text for each in chat.messages.values()], "frames": chat.frames}
            for chat_id, chat in rig.telegram.chats.items()
        }
        (rig.home / "chats.json").write_text(json.dumps(chats, indent=1))


def _details(rig: Rig) -> dict[str, Any]:
    texts = (message.content.text for chat in rig.telegram.chats.values() for message in chat.messages.values())
    return {
        "load average": os.getloadavg()[0],
        "telegram calls": rig.telegram.calls,
        "telegram refusals": rig.telegram.refusals,
        "model calls": Counter("turn" if call.is_turn else "side" for call in rig.model.calls),
        "other messages": dict(Counter(text[:200] for text in texts if not WORD.search(text)).most_common(8)),
    }


async def _run(options: argparse.Namespace, homes: Path) -> int:
    wanted = options.scenario or SCENARIOS
    figures: dict[str, dict[str, Figures]] = {}
    details: dict[str, dict[str, object]] = {}
    for scenario in (name for name in SCENARIOS if name in wanted or name.rstrip("0123456789") in wanted):
        for gateway in options.gateway:
            began = time.monotonic()
            home = Path(tempfile.mkdtemp(prefix=f"{scenario}-{gateway.name}-", dir=homes))
            rig = Rig(gateway, home, options.patience)
            figures.setdefault(scenario, {})[gateway.name] = await _measure(scenario, rig)
            details.setdefault(scenario, {})[gateway.name] = _details(rig)
            print(f"{scenario} on {gateway.name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
            if options.json:
                options.json.write_text(json.dumps({"figures": figures, "details": details}, indent=1) + "\n")
    print(table(figures))
    return any("failed" in each for by_gateway in figures.values() for each in by_gateway.values())


def main() -> int:
    options = _arguments()
    isolate()
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
        return asyncio.run(_run(options, options.keep.absolute()))
    with tempfile.TemporaryDirectory(prefix="benchmark-", ignore_cleanup_errors=True) as homes:
        return asyncio.run(_run(options, Path(homes)))


if __name__ == "__main__":
    sys.exit(main())
