"""Everything that knows no platform."""

import sys

# httpx would import click and rich for a command line of its own.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
