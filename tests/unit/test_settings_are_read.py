"""A setting that nothing reads would be accepted and do nothing."""

import inspect
import re
from collections import Counter, defaultdict

from gateway.config import schema
from tests.world.gateways import PROJECT

READING = re.compile(r'(\w*)\.(?=(?:get\(")?(\w+))')  # `holder.name`, or `holder.get("name")`


def test_every_setting_is_read():
    """Where several sections have a key of one name, it must be read from this one, in a module that speaks of it."""
    readings = defaultdict(list)
    for path in (path for package in ("core", "adapters", "gateway") for path in (PROJECT / package).rglob("*.py")):
        module = f"{path.relative_to(PROJECT)} {path.read_text()}"
        for holder, name in READING.findall(module):
            readings[name].append((holder, module))

    holders = defaultdict(set)
    for setting in schema.ROOT.walk():
        if setting.owner:
            *parents, name = (part for part in setting.key if part not in (schema.ANY_NAME, schema.ANY_INDEX))
            definer = [base for base in setting.owner.__mro__ if name in inspect.get_annotations(base)][-1].__name__
            if not any(each.owner for each in setting.walk()):
                holders[definer, name] |= {definer, *(parents or ["settings"])}
    uses = Counter(name for _, name in holders)
    sections = {"asyncio", *schema.ROOT.children}

    def is_read(name, own):
        return any(
            uses[name] == 1
            or holder in own
            or (holder not in sections and any(word.split("_")[0].rstrip("s") in module for word in own))
            for holder, module in readings[name]
        )

    assert [f"{definer}.{name}" for (definer, name), own in holders.items() if not is_read(name, own)] == []
