import re
import subprocess
import sys
import tomllib
import zipfile

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.world.gateways import PROJECT


def test_the_wheel_works_away_from_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=PROJECT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
        packed = set(wheel.namelist())
    sources = (file for folder in ("adapters", "core", "gateway") for file in (PROJECT / folder).rglob("*.*"))
    assert {str(file.relative_to(PROJECT)) for file in sources if "__pycache__" not in file.parts} <= packed

    command = [sys.executable, "-m", "gateway", "kanban", "create", "From the wheel"]
    assert "t_" in subprocess.check_output(command, cwd=site, env={"TALARIA_HOME": str(tmp_path / "home")}, text=True)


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


def test_every_package_that_is_imported_is_declared():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    groups = (project["dependencies"], *project["optional-dependencies"].values())
    declared = {canonicalize_name(Requirement(each).name) for group in groups for each in group}
    own = ("adapters", "core", "gateway")
    sources = (file.read_text() for folder in own for file in (PROJECT / folder).rglob("*.py"))
    imports = re.compile(r"^ *(?:import|from(?= [\w.]+ import )) (\w+)", re.MULTILINE)
    outside = {name for source in sources for name in imports.findall(source)} - {*own, *sys.stdlib_module_names}
    renamed = {"discord": "discord.py", "dotenv": "python-dotenv", "pydantic_core": "pydantic", "yaml": "pyyaml"}
    undeclared = {canonicalize_name(renamed.get(name, name)) for name in outside} - declared
    assert undeclared == {"genai-prices"}  # only for remaking the table of prices
