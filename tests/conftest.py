import gc
import logging
import signal
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from core.terminals import landlock

pytest.register_assert_rewrite("tests.world")

from tests.world.authorities import cached_trusted_authorities  # noqa: E402
from tests.world.boards import engine, kanban, postgres  # noqa: E402, F401
from tests.world.clock import skip_ahead, within_one_day  # noqa: E402, F401
from tests.world.coding_agents import coder  # noqa: E402, F401
from tests.world.forges import github, gitlab  # noqa: E402, F401
from tests.world.gitea import gitea  # noqa: E402, F401
from tests.world.host import find_program, skip_for_lack_of  # noqa: E402
from tests.world.internet import internet  # noqa: E402, F401
from tests.world.new_databases import copied_databases  # noqa: E402, F401
from tests.world.platforms import platforms_for  # noqa: E402
from tests.world.sample import sample_plugin, sample_plugin_folder  # noqa: E402, F401
from tests.world.web_page import web_page  # noqa: E402, F401
from tests.world.world import World  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A shell starts a background job with Ctrl-C ignored, and the processes that tests interrupt would inherit that.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

# Each test builds a gateway and drops it. At Python's default, collecting garbage takes a twelfth of the suite's time.
gc.set_threshold(20_000)

ENGINES = {
    "sqlite": "sqlite",
    "postgres": pytest.param("postgres", marks=pytest.mark.needs("initdb")),
    "postgres among the servers": pytest.param("postgres", marks=[pytest.mark.needs("initdb"), pytest.mark.servers]),
}


def pytest_runtest_setup(item):
    needs = [name for mark in item.iter_markers("needs") for name in mark.args]
    if missing := [name for name in needs if not _is_available(name)]:
        skip_for_lack_of(", ".join(missing))


def _is_available(need):
    """Return whether this machine has `need`, which is a program's name or `landlock`."""
    return landlock.version() if need == "landlock" else find_program(need)


def pytest_generate_tests(metafunc):
    if "platform_name" in metafunc.fixturenames:
        mark = metafunc.definition.get_closest_marker("platforms")
        metafunc.parametrize("platform_name", platforms_for(metafunc.definition.path, mark.args if mark else ()))
    if "engine_name" in metafunc.fixturenames:
        mark = metafunc.definition.get_closest_marker("engines")
        metafunc.parametrize("engine_name", [ENGINES[name] for name in (mark.args if mark else ("sqlite", "postgres"))])


@pytest.fixture(scope="session", autouse=True)
def long_lookup_timeouts():
    """Lengthen the timeouts after which the gateway goes on without a lookup, so that a busy machine trips none."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("adapters.slack.parsing.LOOKUP_TIMEOUT_SECONDS", 30)
        patch.setattr("adapters.slack.listener.CATCH_UP_TIMEOUT_SECONDS", 30)
        patch.setattr("core.chat.backfill.TIMEOUT_SECONDS", 30)
        patch.setattr("core.chat.titles.MAX_WAIT_SECONDS", 30)
        patch.setattr("core.history.rooms.DESCRIBE_TIMEOUT_SECONDS", 30)
        yield


@pytest.fixture(scope="session", autouse=True)
def no_menu_by_default():
    """Once its menu is published, Discord sends commands as interactions. That must not depend on a test's speed."""
    with mock.patch("core.chat.connections.MENU_DELAY_SECONDS", 3600):
        yield


@pytest.fixture(scope="session", autouse=True)
def no_real_registries():
    """Keep the proxy from reading this machine's package registries. The `internet` fixture brings its own."""
    with mock.patch("core.network.registries.find_registries", mock.AsyncMock(return_value=set())):
        yield


@pytest.fixture(scope="session", autouse=True)
def authorities_read_once():
    with mock.patch("core.network.certificates.trusted_authorities", cached_trusted_authorities):
        yield


@pytest.fixture
async def world(request, tmp_path, platform_name, caplog):
    """A test that uses it runs once for each platform, and fails if the gateway logs a traceback."""
    process = request.node.get_closest_marker("process") is not None
    world = World(tmp_path, platform_name, process=process)
    world.platform.require(*(ability for mark in request.node.iter_markers("abilities") for ability in mark.args))
    async with world:
        yield world
    if not request.node.get_closest_marker("tracebacks"):
        failures = [
            record for record in caplog.get_records("call") if record.exc_info and record.levelno >= logging.ERROR
        ]
        assert not failures, "\n".join(map(logging.Formatter().format, failures))
        assert not process or world.state == "new" or "Traceback" not in (log := world.gateway.log.read_text()), log
