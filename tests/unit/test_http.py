import subprocess
import sys

from tests.world.gateways import PROJECT

COMPARISON = """
from core.http import tls_context
import ssl
ours, stock = tls_context(), ssl.create_default_context()
assert ours.verify_mode == ssl.CERT_REQUIRED and ours.check_hostname
assert ours.cert_store_stats() == stock.cert_store_stats()
assert "set_default_verify_paths" not in vars(ssl.SSLContext)
"""


def test_the_shared_context_trusts_what_the_system_does():
    assert subprocess.run([sys.executable, "-c", COMPARISON], cwd=PROJECT, check=False).returncode == 0
