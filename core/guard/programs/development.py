"""Compilers, test runners, linters and the package managers of projects.

These run a project's own code, which the guard cannot read. It checks where they run and write, and the names of tasks.
"""

import re
from dataclasses import replace

from core.guard.harms import Harm
from core.guard.programs.interpreters import JAVASCRIPT, run_python, run_script
from core.guard.programs.rules import (
    CHANGES_FILES,
    HARMLESS,
    READS_FILES,
    Operands,
    ProgramCall,
    ProgramRule,
    RuleFunction,
    RuleTable,
    Subcommands,
    allow_only,
    check_tasks,
)
from core.guard.programs.wrappers import Wrapper
from core.guard.words import UNKNOWN

_OUTPUTS = """
    -o --output --out --outdir --out-dir --outDir --outfile --outFile --output-dir --output-file --output-path
    --target-dir --dest --destination --site-dir --junitxml --junit-xml --basetemp -coverprofile
"""
_URL_DEPENDENCY = re.compile(r"://|^git[+@]|^git(hub|lab):")

BUILDS = ProgramRule(Operands.READ, values="-D -I -L -l -k -m -t", writes=_OUTPUTS, runs_project_code=True)
FORMATS = ProgramRule(
    Operands.WRITTEN,
    values="-l --line-length --config",
    read_only_flags="--check --diff --dry-run",
    runs_project_code=True,
)
LINTS = replace(BUILDS, values="-c --config", in_place_flags="--fix --write -w -i -a -A --in-place --autocorrect")
TASKS = ProgramRule(Operands.TASKS, values="-j -D -P -x -e -p -k -c -configuration --tests", runs_project_code=True)


def _install_rule(risky_flags: str = "", writes: str = "", values: str = "") -> RuleFunction:
    """Dependencies from a registry, into the project."""
    usage = ProgramRule(
        values=values, writes=writes, risky_flags=risky_flags, harm=Harm.PACKAGE, runs_project_code=True
    )

    def rule(call: ProgramCall) -> str:
        if any(map(_URL_DEPENDENCY.search, call.words)) or any(map(call.effects.is_downloaded, call.words)):
            call.flag(Harm.DOWNLOADED)
        return usage(call)

    return rule


def _runs_tool(call: ProgramCall) -> str:
    """`npx` and similar programs download what the project lacks, so only a tool that is known by name may run."""
    given = call.parse("-p --package --from --with --python -c --call", stop_at_operand=True)
    name, *words = given.operands or [UNKNOWN]
    name = re.sub(r"(?<=.)(@|==)[\w.]+$", "", name)
    if given.has("-p --package --from --with -c --call") or name not in (*_TOOL_NAMES, "tsx", "ts-node", "prisma"):
        call.flag(Harm.DOWNLOADED)
    return call.reader.run([name, *words], call.stdin)


def _runs_in_project(call: ProgramCall) -> str:
    """`uv run`, `poetry run`, `bundle exec` and similar commands."""
    valued = "--with --extra --group -p --python --package --env-file -n --name"
    given = call.parse(valued, stop_at_operand=True)
    call.effects.execute()
    if any(map(_URL_DEPENDENCY.search, [*given.values("--with"), *given.operands[:1]])):
        call.flag(Harm.DOWNLOADED)
    is_python = given.has("-m --module") or "".join(given.operands[:1]).endswith(".py")
    return run_python(call, valued) if is_python else Wrapper(valued)(call)


def _runs_task(call: ProgramCall) -> str:
    """`npm run NAME`, whose further words are the script's own."""
    name, *words = call.parse("-w --workspace --filter", stop_at_operand=True).operands or ["."]
    check_tasks(call, [name])
    return run_script(call, ".", words)


def _runs_task_or_tool(call: ProgramCall) -> str:
    """`yarn NAME`."""
    name = call.name.rpartition(" ")[2]
    if name in _TOOL_NAMES or name in ("prisma", "rimraf"):
        return call.reader.run([name, *call.words], call.stdin)
    return _runs_task(replace(call, words=[name, *call.words]))


def _runs_package(call: ProgramCall) -> str:
    """`go run`, `cargo run` and `deno run`."""
    if any(re.match(r"\w+://|(npm|jsr):|[\w-]+\.\w+/|.*@(latest|v\d)", word) for word in call.parse().operands[:1]):
        return call.flag(Harm.DOWNLOADED)
    return run_script(call, ".", call.words)


def _make(call: ProgramCall) -> str:
    usage = replace(
        TASKS, values="-j -l -o -W -I", reads="-f --file", chdir_flags="-C --directory", risky_flags="--eval -E"
    )
    given = call.parse(f"{usage.values} {usage.reads} {usage.chdir_flags}")
    for file in given.values(usage.reads):
        call.effects.execute(UNKNOWN if file == "-" else file)
    # `-j` may stand alone, and must not swallow a target.
    words = [word for word in call.words if word != "-j"]
    return replace(usage, operands=Operands.WORDS if given.has("-n --dry-run") else usage.operands)(
        replace(call, words=words)
    )


def _cmake(call: ProgramCall) -> str:
    check_tasks(call, call.parse("--target -t -D").values("--target -t"))
    return ProgramRule(
        values="-D -G -S", writes="-B --build", risky_flags="--install -E -P", harm=Harm.OUTSIDE, runs_project_code=True
    )(call)


def _maven(call: ProgramCall) -> str:
    """Its `install` only fills the user's own cache."""
    return replace(TASKS, values="-D -P -pl -f -T -s")(replace(call, words=[w for w in call.words if w != "install"]))


def _java(call: ProgramCall) -> str:
    given = call.parse("-cp -classpath --class-path -p -m -D -X", "-jar -version", stop_at_operand=True)
    return run_script(call, given.operands[0], given.operands[1:]) if given.operands else UNKNOWN


_NODE_INSTALL = _install_rule("-g --global --location")
_NODE_VERBS: RuleTable = {
    "ls list ll view info show outdated why explain search help root prefix bin fund doctor ping licenses": HARMLESS,
    "install i ci add update up upgrade dedupe rebuild uninstall remove rm audit": _NODE_INSTALL,
    "run run-script": _runs_task,
    "test t start pack": BUILDS,
    "exec x dlx": _runs_tool,
    "init": ProgramRule(Operands.NONE, harm=Harm.DOWNLOADED, changes_files=True),
    "version": CHANGES_FILES,
    "pkg": Subcommands({"get": HARMLESS, "set delete fix": CHANGES_FILES}),
    "config": Subcommands(
        {"get list ls": lambda call: call.flag(Harm.SECRET) if "_auth" in "".join(call.words) else UNKNOWN}
    ),
    "publish unpublish deprecate dist-tag owner access npm": Harm.UPLOAD,
    "login logout adduser token": Harm.SECRET,
    "global link unlink cache store self-update setup env set": Harm.PACKAGE,
    "create": Harm.DOWNLOADED,
}
_PIP = Subcommands(
    {
        "list show freeze check index inspect debug help tree": HARMLESS,
        "install sync": _install_rule(
            "--user --break-system-packages --system", "-t --target --prefix --root", "-r -c -e"
        ),
        "download wheel compile": replace(BUILDS, writes="-d --dest -w --wheel-dir -o --output-file"),
        "cache": allow_only("dir info list", Harm.PACKAGE),
    },
    Harm.PACKAGE,
)
_PYTHON_PROJECT = Subcommands(
    {
        "run": _runs_in_project,
        "install sync add remove lock update": _install_rule("--system --global -g"),
        "build export check init version test fmt": BUILDS,
        "show tree list graph help": HARMLESS,
        "venv": ProgramRule(Operands.CREATED, values="-p --python"),
        "pip": _PIP,
        "env python": allow_only("info list find show dir", Harm.PACKAGE),
        "tool": Subcommands({"run": _runs_tool, "list dir": HARMLESS}, Harm.PACKAGE),
        "publish": Harm.UPLOAD,
    },
    Harm.PACKAGE,
    chdir_flags="--directory --project",
)

_CARGO = Subcommands(
    {
        "build b check c test t nextest clippy fmt fix doc bench llvm-cov tarpaulin expand audit deny": BUILDS,
        "clean add remove update fetch new init package": BUILDS,
        "tree metadata search version outdated help": HARMLESS,
        "run r": _runs_package,
        "publish yank owner login": Harm.UPLOAD,
    },
    Harm.PACKAGE,
)

# Tools that a project installs, and that `npx` or `uvx` may therefore be asked for.
_TOOLS: RuleTable = {
    """pytest py.test nosetests behave jest vitest mocha ava tap karma c8 nyc cypress rspec cucumber phpunit pest bats
    prove busted robot ginkgo ctest gotestsum tsc vue-tsc vite webpack rollup esbuild parcel swc babel tsup sass lessc
    postcss tailwindcss typedoc knip madge depcheck commitlint cspell
    mypy pyright basedpyright ty pyre pytype pylint flake8 pyflakes pycodestyle pydocstyle bandit vulture radon deptry
    pip-audit pip-compile pipdeptree lint-imports pdoc pyinstaller cython""": BUILDS,
    "black isort autopep8 autoflake yapf pyupgrade docformatter rustfmt gofumpt stylua php-cs-fixer phpcbf": FORMATS,
    """eslint prettier stylelint biome oxlint standard markdownlint markdownlint-cli2 yamllint sqlfluff ansible-lint
    gofmt goimports golint golangci-lint staticcheck govulncheck rubocop standardrb brakeman phpstan psalm phpcs
    clang-format clang-tidy cppcheck shfmt ktlint swiftlint swiftformat taplo semgrep""": LINTS,
    "ruff": Subcommands({"format": FORMATS, "check": LINTS, "rule config linter version": HARMLESS}, values="--config"),
    "coverage": Subcommands({"run": lambda call: run_python(call, "--source --omit --include --rcfile"), "*": BUILDS}),
    "playwright": Subcommands({"test show-report": BUILDS}, Harm.PACKAGE),
    "tox nox nx turbo lerna gulp grunt next nuxt astro ng storybook react-scripts svelte-kit": TASKS,
    "pre-commit": Subcommands({"run validate-config": BUILDS}),
    "mkdocs jekyll mdbook docusaurus quarto": Subcommands({"build serve test render check": BUILDS}, Harm.UPLOAD),
    "sphinx-build": ProgramRule(Operands.INS_OUT, values="-b -M -D -j", runs_project_code=True),
    "twine": Subcommands({"check": READS_FILES}, Harm.UPLOAD),
}
_TOOL_NAMES = frozenset(" ".join(_TOOLS).split())

PROGRAMS: RuleTable = {
    **_TOOLS,
    "pkg-config shellcheck hadolint actionlint jsonlint": READS_FILES,
    """gcc g++ cc c++ clang clang++ gfortran nvcc as ld rustc ghc ocamlopt kotlinc scalac swiftc protoc bison flex gcov
    lcov genhtml gcovr doxygen ctags autoreconf autoconf automake pdflatex xelatex lualatex latexmk bibtex tectonic
    typst asciidoctor wasm-pack""": BUILDS,
    "javac hugo": replace(BUILDS, values="-cp -classpath", writes="-d --destination", operands=Operands.TASKS),
    "ar ranlib strip objcopy": ProgramRule(Operands.WRITTEN, writes="-o"),
    "jar": CHANGES_FILES,
    "java": _java,
    "R": Subcommands({"CMD": Subcommands({"build check": BUILDS}, Harm.PACKAGE)}, risky_flags="-e -f --file"),
    "make gmake ninja": _make,
    "cmake": _cmake,
    "mvn mvnw": _maven,
    """gradle gradlew ant sbt lein bazel bazelisk meson scons just task mage invoke rake rails mix rebar3 stack cabal
    dune zig swift xcodebuild flutter dart django-admin flask""": TASKS,
    "uvicorn gunicorn hypercorn streamlit": BUILDS,
    "jupyter": Subcommands(
        {
            "nbconvert execute": replace(BUILDS, in_place_flags="--inplace"),
            "kernelspec": allow_only("list", Harm.PACKAGE),
        }
    ),
    "papermill": ProgramRule(Operands.IN_OUT, values="-p -k", runs_project_code=True),
    "go": Subcommands(
        {
            "build test vet generate fmt fix tool mod get work": BUILDS,
            "list version doc help": HARMLESS,
            "env": ProgramRule(risky_flags="-w -u", harm=Harm.OUTSIDE),
            "run": _runs_package,
            "clean": ProgramRule(risky_flags="-modcache -i", harm=Harm.OUTSIDE, changes_files=True),
        },
        Harm.PACKAGE,
        chdir_flags="-C",
    ),
    "cargo": lambda call: _CARGO(replace(call, words=[word for word in call.words if not word.startswith("+")])),
    "dotnet": Subcommands(
        {"build test restore format pack publish clean new add list sln": BUILDS, "run": _runs_package, "ef": Harm.DATA}
    ),
    "npm": Subcommands(
        _NODE_VERBS, values="-w --workspace", chdir_flags="--prefix", risky_flags="--location", harm=Harm.PACKAGE
    ),
    "yarn pnpm bun": Subcommands(
        {**_NODE_VERBS, "*": _runs_task_or_tool},
        Harm.PACKAGE,
        values="--filter -F",
        chdir_flags="--cwd -C --dir",
        risky_flags="-e --eval --print",
        default=_NODE_INSTALL,
    ),
    "npx pnpx bunx uvx": _runs_tool,
    "deno": Subcommands(
        {
            "run test bench check compile": _runs_package,
            "task": _runs_task,
            "fmt lint": FORMATS,
            "eval": lambda call: JAVASCRIPT(replace(call, words=["-e", *call.words])),
        }
    ),
    "pip": _PIP,
    "pipx": Subcommands({"run": _runs_tool, "list": HARMLESS}, Harm.PACKAGE),
    "uv poetry pdm pipenv hatch rye pixi": _PYTHON_PROJECT,
    "virtualenv": ProgramRule(Operands.CREATED, values="-p --python"),
    "deactivate": HARMLESS,
    "conda mamba micromamba": Subcommands(
        {
            "list info search activate deactivate": HARMLESS,
            "env": allow_only("list export", Harm.PACKAGE),
            "run": _runs_in_project,
        },
        Harm.PACKAGE,
    ),
    "bundle bundler": Subcommands(
        {
            "exec": _runs_in_project,
            "install update add lock": _install_rule("--system"),
            "list show info outdated check": HARMLESS,
        },
        Harm.PACKAGE,
        default=_install_rule("--system"),
    ),
    "composer": Subcommands(
        {
            "install update require dump-autoload": _install_rule(),
            "show validate outdated audit": HARMLESS,
            "test lint run run-script": _runs_task,
        },
        Harm.PACKAGE,
    ),
    "gem rustup nvm fnm pyenv rbenv asdf mise sdk": allow_only(
        "list ls info search outdated show which current version versions env use",
        Harm.PACKAGE,
        risky_flags="-g --global",
    ),
}
