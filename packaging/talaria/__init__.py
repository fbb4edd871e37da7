"""The only import name that installing Talaria adds.

The wheel keeps `gateway`, `adapters` and `core` in `talaria/app`, because other programs have packages with those
names; Hermes Agent has a `gateway`. Importing `talaria` puts that folder first on this process's import path.
"""

import sys
from pathlib import Path

_APP = Path(__file__).with_name("app")

if _APP.is_dir():  # An editable install has no such folder: the clone itself is on the path.
    sys.path.insert(0, str(_APP))
