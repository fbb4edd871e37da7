import asyncio
import os
import ssl
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from core.base.http import tls_context
from core.network.certificates import CertificateAuthority
from tests.world.gateways import PROJECT

# It needs a process of its own, because aiohttp reads the system's certificates when it is imported.
FETCH = """
import asyncio, sys
from core.base.http import ConnectionPool
from core.base.httpx_client import create_httpx_client

async def fetch():
    pool = ConnectionPool({})
    try:
        print((await create_httpx_client(pool).get(sys.argv[1])).status_code)
    except Exception as error:
        print(error)
    await pool.close()

asyncio.run(fetch())
"""


def test_the_shared_context_trusts_what_the_system_does():
    context = tls_context()
    assert context.verify_mode == ssl.CERT_REQUIRED and context.check_hostname
    assert context.cert_store_stats() == ssl.create_default_context().cert_store_stats()


@pytest.mark.parametrize(
    ("is_trusted", "name", "outcome"),
    [(True, "127.0.0.1", "404"), (False, "127.0.0.1", "VERIFY_FAILED"), (True, "other.test", "mismatch")],
)
async def test_the_shared_client_verifies_certificates(tmp_path, is_trusted, name, outcome):
    authority, server = CertificateAuthority(), TestServer(web.Application())
    (tmp_path / "ca.pem").write_text((authority if is_trusted else CertificateAuthority()).pem)
    await server.start_server(ssl=authority.server_context(name))
    environ = os.environ | {"SSL_CERT_FILE": str(tmp_path / "ca.pem"), "PYTHONPATH": str(PROJECT)}
    try:
        command = (sys.executable, "-c", FETCH, f"https://127.0.0.1:{server.port}/")
        process = await asyncio.create_subprocess_exec(*command, env=environ, stdout=asyncio.subprocess.PIPE)
        printed, _ = await process.communicate()
    finally:
        await server.close()
    assert outcome in printed.decode()
