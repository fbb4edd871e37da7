"""Reads the system's certificates once. Each gateway's proxy would, which takes as long as the rest of a short test."""

import functools

from core.network.certificates import BUNDLE_VARIABLES, trusted_authorities


def cached_trusted_authorities(env):
    return _read(tuple((name, env[name]) for name in BUNDLE_VARIABLES if name in env))


@functools.cache
def _read(variables):
    return trusted_authorities(dict(variables))
