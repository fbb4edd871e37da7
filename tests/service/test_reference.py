import re

import pytest

from gateway.reference import generate_files
from tests.world.gateways import PROJECT


@pytest.fixture(scope="module")
def texts():
    return generate_files()


def test_no_generated_file_is_stale(texts):
    stale = [name for name, text in texts.items() if (PROJECT / name).read_text(encoding="utf-8") != text]
    assert not stale, "Run `python -m gateway.reference`."


def test_every_setting_is_explained(texts):
    assert re.findall(r"^\| (`\S+`) \|.*\|  \|$", texts["docs/configuration.md"], re.MULTILINE) == []


async def test_the_example_shows_the_true_defaults(machine, texts):
    del machine.environ["WEB_PORT"]
    machine.config.write_text("")
    defaults = (await machine.cli("config", "show", "--all", "--json")).json
    text = texts["config.example.yaml"]
    uncommented = re.sub(
        r"^( *)# (?!chat_id|name|thread_id)([a-z_]+: [\[{\"\d\-ntf].*)$", r"\1\2", text, flags=re.MULTILINE
    )
    assert uncommented.count("#") < text.count("#") - 100
    for each in (text, uncommented):
        machine.config.write_text(each)
        assert (await machine.cli("config", "check", "--json")).json["remarks"] == []
        assert (await machine.cli("config", "show", "--all", "--json")).json == defaults
