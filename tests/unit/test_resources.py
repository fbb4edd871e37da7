"""The two process-wide settings, each against the stock behaviour in a process of its own."""

import platform
import subprocess
import sys
from pathlib import Path

import pytest

KEPT_MEGABYTES = """
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096 // 2**20

before = resident()
for _ in range(3):
    buffer = bytearray(19_000_000)
    del buffer
print(resident() - before)
"""
SCANNED_OBJECTS = """
import gc, weakref

class Cycle:
    pass

cycle = Cycle()
cycle.itself, reference = cycle, weakref.ref(cycle)
del cycle
gc.collect()
assert reference() is None
print(len(gc.get_objects()))
"""


def with_and_without(setting, program):
    def run(setup):
        source = f"from gateway.service import resources\n{setup}\n{program}"
        return int(subprocess.check_output([sys.executable, "-c", source], cwd=Path(__file__).parents[2]))

    return run(f"resources.{setting}()"), run("")


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the setting is glibc's")
def test_a_freed_large_buffer_is_returned_to_the_system():
    tuned, stock = with_and_without("return_large_buffers", KEPT_MEGABYTES)
    assert tuned < 2 and stock > 15


def test_a_collection_skips_loaded_code_and_still_frees_new_garbage():
    tuned, stock = with_and_without("freeze_loaded_code", SCANNED_OBJECTS)
    assert tuned < stock / 10
