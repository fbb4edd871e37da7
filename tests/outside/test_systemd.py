"""The system unit under a real systemd, which is the first process of a QEMU guest."""

import sys

import pytest

from tests.outside import guest
from tests.world.gateways import PROJECT

pytestmark = [pytest.mark.outside, pytest.mark.timeout(1900)]

STEPS_UNIT = f"""
[Unit]
After=basic.target
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate
[Service]
Type=oneshot
WorkingDirectory={PROJECT}
ExecStart={sys.executable} -u -m tests.outside.systemd_steps
StandardOutput=tty
TTYPath=/dev/ttyS0
"""
# The checkout is not installed, and an emulated processor starts Python slowly.
IN_THE_GUEST = f"[Service]\nEnvironment=PYTHONPATH={PROJECT}:{PROJECT}/packaging\nTimeoutStartSec=600\n"


def test_the_hardened_unit_under_a_real_systemd(tmp_path):
    files = {
        "/etc/passwd": guest.FILES["/etc/passwd"] + "ana:x:1000:1000::/home/ana:/bin/sh\n",
        "/etc/group": guest.FILES["/etc/group"] + "ana:x:1000:\n",
        "/etc/systemd/system/steps.service": STEPS_UNIT,
        "/etc/systemd/system/talaria.service.d/guest.conf": IN_THE_GUEST,
        "/etc/systemd/system/talaria-dispatcher@.service.d/guest.conf": IN_THE_GUEST,
    }
    init = ["/lib/systemd/systemd", "--unit=steps.service"]
    console = guest.boot(tmp_path, init, files, shared=[sys.base_prefix, sys.prefix, PROJECT])
    assert "All steps passed." in console, console
