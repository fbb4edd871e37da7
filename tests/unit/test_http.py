import ssl

from core.base.http import tls_context


def test_the_shared_context_trusts_what_the_system_does():
    context = tls_context()
    assert context.verify_mode == ssl.CERT_REQUIRED and context.check_hostname
    assert context.cert_store_stats() == ssl.create_default_context().cert_store_stats()
