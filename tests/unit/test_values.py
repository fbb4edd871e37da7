"""Values are shared between tasks and threads, and some of them carry permissions, so they must not change."""

from dataclasses import FrozenInstanceError

import pytest

from core.platforms.types import Caller, Role


def test_a_callers_role_cannot_be_changed():
    caller = Caller("telegram:10", "ben", Role.MEMBER)
    with pytest.raises(FrozenInstanceError):
        caller.role = Role.ADMIN
    assert not caller.is_admin
