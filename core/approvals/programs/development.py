"""Compilers, test runners, linters and the package managers of projects.

These run a project's own code, which the guard cannot read. It checks where they run and write, and the names of tasks.
"""

import re
from dataclasses import replace

from core.approvals.harms import Harm
from core.approvals.programs.interpreters import JAVASCRIPT, run_python, run_script
from core.approvals.programs.rules import (
    ACTS,
    LOOKS,
    READS,
    Call,
    Function,
    Operands,
    Table,
    Usage,
    Verbs,
    check_tasks,
    only,
)
from core.approvals.programs.wrappers import Wrapper
from core.approvals.words import UNKNOWN

_OUTPUTS = """
    -o --output --out --outdir --out-dir --outDir --outfile --outFile --output-dir --output-file --output-path
    --target-dir --dest --destination --site-dir --junitxml --junit-xml --basetemp -coverprofile
"""
_FROM_AN_ADDRESS = re.compile(r"://|^git[+@]|^git(hub|lab):")

BUILDS = Usage(Operands.READ, values="-D -I -L -l -k -m -t", writes=_OUTPUTS, builds=True)
FORMATS = Usage(Operands.WRITTEN, values="-l --line-length --config", spares="--check --diff --dry-run", builds=True)
LINTS = replace(BUILDS, values="-c --config", edits="--fix --write -w -i -a -A --in-place --autocorrect")
TASKS = Usage(Operands.TASKS, values="-j -D -P -x -e -p -k -c -configuration --tests", builds=True)


def _installs(asks: str = "", writes: str = "", values: str = "") -> Function:
    """Dependencies from a registry, into the project."""
    usage = Usage(values=values, writes=writes, asks=asks, harm=Harm.PACKAGE, builds=True)

    def rule(call: Call) -> str:
        if any(map(_FROM_AN_ADDRESS.search, call.words)) or any(map(call.effects.is_downloaded, call.words)):
            call.flag(Harm.DOWNLOADED)
        return usage(call)

    return rule


def _runs_tool(call: Call) -> str:
    """`npx` and its kin download what the project lacks, so only a tool that is known by name may run."""
    given = call.parse("-p --package --from --with --python -c --call", leading=True)
    name, *words = given.operands or [UNKNOWN]
    name = re.sub(r"(?<=.)(@|==)[\w.]+$", "", name)
    if given.has("-p --package --from --with -c --call") or name not in (*_TOOL_NAMES, "tsx", "ts-node", "prisma"):
        call.flag(Harm.DOWNLOADED)
    return call.reader.run([name, *words], call.stdin)


def _runs_in_project(call: Call) -> str:
    """`uv run`, `poetry run`, `bundle exec` and their kin."""
    valued = "--with --extra --group -p --python --package --env-file -n --name"
    given = call.parse(valued, leading=True)
    call.effects.execute()
    if any(map(_FROM_AN_ADDRESS.search, [*given.values("--with"), *given.operands[:1]])):
        call.flag(Harm.DOWNLOADED)
    is_python = given.has("-m --module") or "".join(given.operands[:1]).endswith(".py")
    return run_python(call, valued) if is_python else Wrapper(valued)(call)


def _runs_task(call: Call) -> str:
    """`npm run NAME`, whose further words are the script's own."""
    name, *words = call.parse("-w --workspace --filter", leading=True).operands or ["."]
    check_tasks(call, [name])
    return run_script(call, ".", words)


def _runs_task_or_tool(call: Call) -> str:
    """`yarn NAME`."""
    name = call.name.rpartition(" ")[2]
    if name in _TOOL_NAMES or name in ("prisma", "rimraf"):
        return call.reader.run([name, *call.words], call.stdin)
    return _runs_task(replace(call, words=[name, *call.words]))


def _runs_package(call: Call) -> str:
    """`go run`, `cargo run` and `deno run`."""
    if any(re.match(r"\w+://|(npm|jsr):|[\w-]+\.\w+/|.*@(latest|v\d)", word) for word in call.parse().operands[:1]):
        return call.flag(Harm.DOWNLOADED)
    return run_script(call, ".", call.words)


def _make(call: Call) -> str:
    usage = replace(TASKS, values="-j -l -o -W -I", reads="-f --file", enters="-C --directory", asks="--eval -E")
    given = call.parse(f"{usage.values} {usage.reads} {usage.enters}")
    for file in given.values(usage.reads):
        call.effects.execute(UNKNOWN if file == "-" else file)
    # `-j` may stand alone, and must not swallow a target.
    words = [word for word in call.words if word != "-j"]
    return replace(usage, operands=Operands.WORDS if given.has("-n --dry-run") else usage.operands)(
        replace(call, words=words)
    )


def _cmake(call: Call) -> str:
    check_tasks(call, call.parse("--target -t -D").values("--target -t"))
    return Usage(values="-D -G -S", writes="-B --build", asks="--install -E -P", harm=Harm.OUTSIDE, builds=True)(call)


def _maven(call: Call) -> str:
    """Its `install` only fills the user's own cache."""
    return replace(TASKS, values="-D -P -pl -f -T -s")(replace(call, words=[w for w in call.words if w != "install"]))


def _java(call: Call) -> str:
    given = call.parse("-cp -classpath --class-path -p -m -D -X", "-jar -version", leading=True)
    return run_script(call, given.operands[0], given.operands[1:]) if given.operands else UNKNOWN


_NODE_INSTALL = _installs("-g --global --location")
_NODE_VERBS: Table = {
    "ls list ll view info show outdated why explain search help root prefix bin fund doctor ping licenses": LOOKS,
    "install i ci add update up upgrade dedupe rebuild uninstall remove rm audit": _NODE_INSTALL,
    "run run-script": _runs_task,
    "test t start pack": BUILDS,
    "exec x dlx": _runs_tool,
    "init": Usage(Operands.NONE, harm=Harm.DOWNLOADED, acts=True),
    "version": ACTS,
    "pkg": Verbs({"get": LOOKS, "set delete fix": ACTS}),
    "config": Verbs(
        {"get list ls": lambda call: call.flag(Harm.SECRET) if "_auth" in "".join(call.words) else UNKNOWN}
    ),
    "publish unpublish deprecate dist-tag owner access npm": Harm.UPLOAD,
    "login logout adduser token": Harm.SECRET,
    "global link unlink cache store self-update setup env set": Harm.PACKAGE,
    "create": Harm.DOWNLOADED,
}
_PIP = Verbs(
    {
        "list show freeze check index inspect debug help tree": LOOKS,
        "install sync": _installs("--user --break-system-packages --system", "-t --target --prefix --root", "-r -c -e"),
        "download wheel compile": replace(BUILDS, writes="-d --dest -w --wheel-dir -o --output-file"),
        "cache": only("dir info list", Harm.PACKAGE),
    },
    Harm.PACKAGE,
)
_PYTHON_PROJECT = Verbs(
    {
        "run": _runs_in_project,
        "install sync add remove lock update": _installs("--system --global -g"),
        "build export check init version test fmt": BUILDS,
        "show tree list graph help": LOOKS,
        "venv": Usage(Operands.CREATED, values="-p --python"),
        "pip": _PIP,
        "env python": only("info list find show dir", Harm.PACKAGE),
        "tool": Verbs({"run": _runs_tool, "list dir": LOOKS}, Harm.PACKAGE),
        "publish": Harm.UPLOAD,
    },
    Harm.PACKAGE,
    enters="--directory --project",
)

_CARGO = Verbs(
    {
        "build b check c test t nextest clippy fmt fix doc bench llvm-cov tarpaulin expand audit deny": BUILDS,
        "clean add remove update fetch new init package": BUILDS,
        "tree metadata search version outdated help": LOOKS,
        "run r": _runs_package,
        "publish yank owner login": Harm.UPLOAD,
    },
    Harm.PACKAGE,
)

# Tools that a project installs, and that `npx` or `uvx` may therefore be asked for.
_TOOLS: Table = {
    """pytest py.test nosetests behave jest vitest mocha ava tap karma c8 nyc cypress rspec cucumber phpunit pest bats
    prove busted robot ginkgo ctest gotestsum tsc vue-tsc vite webpack rollup esbuild parcel swc babel tsup sass lessc
    postcss tailwindcss typedoc knip madge depcheck commitlint cspell
    mypy pyright basedpyright ty pyre pytype pylint flake8 pyflakes pycodestyle pydocstyle bandit vulture radon deptry
    pip-audit pip-compile pipdeptree lint-imports pdoc pyinstaller cython""": BUILDS,
    "black isort autopep8 autoflake yapf pyupgrade docformatter rustfmt gofumpt stylua php-cs-fixer phpcbf": FORMATS,
    """eslint prettier stylelint biome oxlint standard markdownlint markdownlint-cli2 yamllint sqlfluff ansible-lint
    gofmt goimports golint golangci-lint staticcheck govulncheck rubocop standardrb brakeman phpstan psalm phpcs
    clang-format clang-tidy cppcheck shfmt ktlint swiftlint swiftformat taplo semgrep""": LINTS,
    "ruff": Verbs({"format": FORMATS, "check": LINTS, "rule config linter version": LOOKS}, values="--config"),
    "coverage": Verbs({"run": lambda call: run_python(call, "--source --omit --include --rcfile"), "*": BUILDS}),
    "playwright": Verbs({"test show-report": BUILDS}, Harm.PACKAGE),
    "tox nox nx turbo lerna gulp grunt next nuxt astro ng storybook react-scripts svelte-kit": TASKS,
    "pre-commit": Verbs({"run validate-config": BUILDS}),
    "mkdocs jekyll mdbook docusaurus quarto": Verbs({"build serve test render check": BUILDS}, Harm.UPLOAD),
    "sphinx-build": Usage(Operands.INS_OUT, values="-b -M -D -j", builds=True),
    "twine": Verbs({"check": READS}, Harm.UPLOAD),
}
_TOOL_NAMES = frozenset(" ".join(_TOOLS).split())

PROGRAMS: Table = {
    **_TOOLS,
    "pkg-config shellcheck hadolint actionlint jsonlint": READS,
    """gcc g++ cc c++ clang clang++ gfortran nvcc as ld rustc ghc ocamlopt kotlinc scalac swiftc protoc bison flex gcov
    lcov genhtml gcovr doxygen ctags autoreconf autoconf automake pdflatex xelatex lualatex latexmk bibtex tectonic
    typst asciidoctor wasm-pack""": BUILDS,
    "javac hugo": replace(BUILDS, values="-cp -classpath", writes="-d --destination", operands=Operands.TASKS),
    "ar ranlib strip objcopy": Usage(Operands.WRITTEN, writes="-o"),
    "jar": ACTS,
    "java": _java,
    "R": Verbs({"CMD": Verbs({"build check": BUILDS}, Harm.PACKAGE)}, asks="-e -f --file"),
    "make gmake ninja": _make,
    "cmake": _cmake,
    "mvn mvnw": _maven,
    """gradle gradlew ant sbt lein bazel bazelisk meson scons just task mage invoke rake rails mix rebar3 stack cabal
    dune zig swift xcodebuild flutter dart django-admin flask""": TASKS,
    "uvicorn gunicorn hypercorn streamlit": BUILDS,
    "jupyter": Verbs(
        {"nbconvert execute": replace(BUILDS, edits="--inplace"), "kernelspec": only("list", Harm.PACKAGE)}
    ),
    "papermill": Usage(Operands.IN_OUT, values="-p -k", builds=True),
    "go": Verbs(
        {
            "build test vet generate fmt fix tool mod get work": BUILDS,
            "list version doc help": LOOKS,
            "env": Usage(asks="-w -u", harm=Harm.OUTSIDE),
            "run": _runs_package,
            "clean": Usage(asks="-modcache -i", harm=Harm.OUTSIDE, acts=True),
        },
        Harm.PACKAGE,
        enters="-C",
    ),
    "cargo": lambda call: _CARGO(replace(call, words=[word for word in call.words if not word.startswith("+")])),
    "dotnet": Verbs(
        {"build test restore format pack publish clean new add list sln": BUILDS, "run": _runs_package, "ef": Harm.DATA}
    ),
    "npm": Verbs(_NODE_VERBS, values="-w --workspace", enters="--prefix", asks="--location", harm=Harm.PACKAGE),
    "yarn pnpm bun": Verbs(
        {**_NODE_VERBS, "*": _runs_task_or_tool},
        Harm.PACKAGE,
        values="--filter -F",
        enters="--cwd -C --dir",
        asks="-e --eval --print",
        bare=_NODE_INSTALL,
    ),
    "npx pnpx bunx uvx": _runs_tool,
    "deno": Verbs(
        {
            "run test bench check compile": _runs_package,
            "task": _runs_task,
            "fmt lint": FORMATS,
            "eval": lambda call: JAVASCRIPT(replace(call, words=["-e", *call.words])),
        }
    ),
    "pip": _PIP,
    "pipx": Verbs({"run": _runs_tool, "list": LOOKS}, Harm.PACKAGE),
    "uv poetry pdm pipenv hatch rye pixi": _PYTHON_PROJECT,
    "virtualenv": Usage(Operands.CREATED, values="-p --python"),
    "deactivate": LOOKS,
    "conda mamba micromamba": Verbs(
        {
            "list info search activate deactivate": LOOKS,
            "env": only("list export", Harm.PACKAGE),
            "run": _runs_in_project,
        },
        Harm.PACKAGE,
    ),
    "bundle bundler": Verbs(
        {
            "exec": _runs_in_project,
            "install update add lock": _installs("--system"),
            "list show info outdated check": LOOKS,
        },
        Harm.PACKAGE,
        bare=_installs("--system"),
    ),
    "composer": Verbs(
        {
            "install update require dump-autoload": _installs(),
            "show validate outdated audit": LOOKS,
            "test lint run run-script": _runs_task,
        },
        Harm.PACKAGE,
    ),
    "gem rustup nvm fnm pyenv rbenv asdf mise sdk": only(
        "list ls info search outdated show which current version versions env use", Harm.PACKAGE, asks="-g --global"
    ),
}
