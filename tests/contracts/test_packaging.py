import re
import subprocess
import sys
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gateway.service.units import TALARIA_COMMAND
from tests.world.gateways import PROJECT

PACKAGES = ("adapters", "core", "gateway")


def read_sources():
    return [file.read_text() for folder in PACKAGES for file in (PROJECT / folder).rglob("*.py")]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=PROJECT, check=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_source_file_under_one_import_name(wheel):
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    sources = (file for folder in PACKAGES for file in (PROJECT / folder).rglob("*.*"))
    assert {f"talaria/app/{file.relative_to(PROJECT)}" for file in sources if "__pycache__" not in file.parts} <= packed
    assert "talaria/app/gateway/service/systemd/talaria.service" in packed  # in the repository, that folder is a link
    assert {name.partition("/")[0] for name in packed} == {"talaria"}


def test_the_installed_wheel_and_another_package_named_gateway_both_run(wheel, tmp_path):
    venv.create(environment := tmp_path / "venv", symlinks=True)
    python, talaria = environment / "bin" / "python", environment / "bin" / "talaria"
    site = next(environment.glob("lib/*/site-packages"))
    # This shares the dependencies but not the clone, because the `.pth` files of such a folder are not read.
    (site / "dependencies.pth").write_text(str(Path(pytest.__file__).parents[1]))
    (site / "gateway").mkdir()
    (site / "gateway" / "__init__.py").write_text("NAME = 'the other gateway'")
    (site / "gateway" / "config.py").write_text("from gateway import NAME\nprint(NAME)")

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, env={"TALARIA_HOME": str(tmp_path / "home")}, text=True)

    run(python, "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile", "--ignore-installed", wheel)
    assert "t_" in run(talaria, "kanban", "create", "From the wheel")
    assert "From the wheel" in run(
        python, *TALARIA_COMMAND[1:], "kanban", "list"
    )  # as units and child processes start it
    assert run(python, "-m", "gateway.config") == "the other gateway\n"


def test_the_locks_meet_the_requirements_and_name_no_registry():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())
    needed = project["project"]["dependencies"]
    extras = [each for extra in project["project"]["optional-dependencies"].values() for each in extra]
    for_tests = [*needed, *extras, *project["dependency-groups"]["dev"]]
    for lock, requirements in (("requirements.lock", needed), ("tests/requirements.lock", for_tests)):
        text = (PROJECT / lock).read_text()
        versions = dict(re.findall(r"^([\w-]+)==(\S+).*\\\n +--hash=", text, re.MULTILINE))
        assert "://" not in text
        for each in map(Requirement, requirements):
            assert each.specifier.contains(versions[canonicalize_name(each.name)]), f"run `make lock` for {each}"


def test_a_group_that_is_repeated_possessively_is_atomic():
    """Before 3.11.5, as on Debian 12, Python can match `(?:…)*+` wrongly. It matches `(?>…)*+` correctly."""
    lines = (line for source in read_sources() for line in source.splitlines())
    assert [line for line in lines if re.search(r"\)[*+?]\+", line) and "(?>" not in line] == []


def test_every_package_that_is_imported_is_declared():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    groups = (project["dependencies"], *project["optional-dependencies"].values())
    declared = {canonicalize_name(Requirement(each).name) for group in groups for each in group}
    sources = read_sources()
    imports = re.compile(r"^ *(?:import|from(?= [\w.]+ import )) (\w+)", re.MULTILINE)
    outside = {name for source in sources for name in imports.findall(source)} - {*PACKAGES, *sys.stdlib_module_names}
    renamed = {"discord": "discord.py", "dotenv": "python-dotenv", "pydantic_core": "pydantic", "yaml": "pyyaml"}
    renamed |= {"ruamel": "ruamel.yaml", "anydoc": "firecrawl-anydoc", "PIL": "pillow"}
    renamed |= {"google": "google-auth", "azure": "azure-identity"}
    undeclared = {canonicalize_name(renamed.get(name, name)) for name in outside} - declared
    assert undeclared == {"genai-prices"}  # only for remaking the table of prices
