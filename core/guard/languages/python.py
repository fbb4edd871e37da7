"""Python, from `execute_code` or a command line. It may compute, read, and write where a command could."""

from __future__ import annotations

import ast
import posixpath
import re
import warnings
from collections.abc import Sequence

from core.guard.harms import Harm
from core.guard.languages import python_names as known
from core.guard.languages import sql
from core.guard.shell.context import ShellContext
from core.guard.words import ANY_NAME, UNKNOWN

_MAX_VALUE_CHARS = 20_000
_SIDE_EFFECT_FUNCTIONS = (
    known.SUBPROCESS_FUNCTIONS | known.COPY_FUNCTIONS | known.MOVE_FUNCTIONS | known.DELETE_FUNCTIONS
)


def analyze(source: str, reader: ShellContext, arguments: Sequence[str] = ()) -> None:
    effects = reader.effects
    effects.read_only = False
    for argument in arguments:
        effects.read(argument)
    try:
        with warnings.catch_warnings(action="ignore"):  # about the escapes in its strings
            tree = ast.parse(source.replace(ANY_NAME, "*"))
    except (SyntaxError, ValueError, MemoryError):
        effects.flag_opaque(Harm.UNPARSED)
        return
    with effects.preserve_directory():
        _PythonAnalyzer(reader, arguments).visit(tree)
    if effects.read_environment and re.search(r"""["'](KEY|TOKEN|SECRET|PASS\w*)["']""", source, re.IGNORECASE):
        effects.flag(Harm.SECRET, "os.environ")


class _PythonAnalyzer(ast.NodeVisitor):
    def __init__(self, reader: ShellContext, arguments: Sequence[str]) -> None:
        self._reader, self._effects, self._arguments = reader, reader.effects, arguments
        self._imports: dict[str, str] = {}
        self._values: dict[str, str] = {}
        self._databases_are_writable = True

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            package = alias.name.partition(".")[0]
            self._imports[alias.asname or package] = alias.name if alias.asname else package

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        for alias in node.names:
            self._imports[alias.asname or alias.name] = f"{node.module}.{alias.name}"
            if alias.name == "*" and not _is_pure_module(node.module or ""):
                self._effects.flag_opaque(Harm.UNKNOWN, f"{node.module}.*")

    def visit_Assign(self, node: ast.Assign) -> None:
        self.visit(node.value)
        for target in node.targets:
            self._bind(target, self._value(node.value))

    def visit_For(self, node: ast.For) -> None:
        self._loop(node.target, node.iter, [*node.body, *node.orelse])

    def visit_ListComp(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp) -> None:
        first, *others = node.generators
        self._loop(first.target, first.iter, [*first.ifs, *others, node.elt])

    visit_SetComp = visit_GeneratorExp = visit_ListComp

    def visit_arg(self, node: ast.arg) -> None:
        self._values[node.arg] = UNKNOWN

    def visit_Constant(self, node: ast.Constant) -> None:
        if not isinstance(node.value, str) or " " in node.value or "://" in node.value:
            return
        if "/" in node.value.strip("/") and "\0" not in node.value:  # wherever it ends up being opened
            self._effects.read(node.value)

    def visit_Name(self, node: ast.Name) -> None:
        if not isinstance(node.ctx, ast.Load):
            self._values[node.id] = UNKNOWN
        elif node.id in known.EVAL_NAMES and node.id not in (*self._imports, *self._values):
            self._effects.flag_opaque(Harm.DOWNLOADED if self._effects.fetched else Harm.UNRESOLVED, node.id)
        else:
            self._check_reference(node)

    def visit_Attribute(self, node: ast.Attribute) -> None:
        self.visit(node.value)
        self._check_reference(node)

    def visit_Subscript(self, node: ast.Subscript) -> None:
        self.generic_visit(node)
        if self._qualified_name(node.value) == "os.environ":
            self._effects.read_variable(self._value(node.slice))

    def visit_Call(self, node: ast.Call) -> None:
        function = node.func
        if isinstance(function, ast.Attribute):
            self.visit(function.value)
        elif not isinstance(function, ast.Name) or function.id in known.EVAL_NAMES:
            self.visit(function)
        for argument in (*node.args, *node.keywords):
            self.visit(argument)
        name = self._qualified_name(function)
        last = name.rpartition(".")[2] or getattr(function, "attr", None) or getattr(function, "id", "")
        if last in known.HARMFUL_NAMES and name not in known.SUBPROCESS_FUNCTIONS:
            self._effects.flag(known.HARMFUL_NAMES[last], name or last)
        elif name and not _is_pure_module(name):
            self._check_module_call(name, node)
        else:
            self._check_call_by_last_name(name, last, node)
        if name in ("os.getenv", "os.environ.get"):
            self._effects.read_variable(self._argument(node, 0))

    def _check_reference(self, node: ast.Name | ast.Attribute) -> None:
        """A function that is passed on, not called, would be called with arguments that nobody checked."""
        name = self._qualified_name(node)
        last = name.rpartition(".")[2] or getattr(node, "attr", getattr(node, "id", ""))
        is_member = bool(name) or isinstance(node, ast.Attribute)
        self._effects.read_environment |= name == "os.environ"
        if (
            name in _SIDE_EFFECT_FUNCTIONS
            or last == "open"
            or (is_member and last in (*known.HARMFUL_NAMES, "unlink", "write_text"))
        ):
            self._effects.flag_opaque(known.HARMFUL_NAMES.get(last, Harm.UNRESOLVED), name or last)

    def _check_module_call(self, name: str, node: ast.Call) -> None:
        effects, first, second = self._effects, self._argument(node, 0), self._argument(node, 1)
        if name in known.SUBPROCESS_FUNCTIONS:
            self._check_subprocess(node)
        elif name in known.FETCH_FUNCTIONS:
            effects.fetch(first)
            if len(node.args) > 1 or {each.arg for each in node.keywords} & {"data", "json", "files", "method", None}:
                effects.flag(Harm.UPLOAD, name)
        elif name in known.COPY_FUNCTIONS or name in known.MOVE_FUNCTIONS:
            (effects.write if name in known.MOVE_FUNCTIONS else effects.read)(first)
            effects.write(second)
        elif name in known.DELETE_FUNCTIONS:
            effects.delete(first)
        elif name in known.CREATE_FUNCTIONS:
            effects.create_or_append(first)
        elif name == "os.chdir":
            effects.change_directory(first)
        elif name not in known.READ_ONLY_FUNCTIONS and not name.endswith((".get_version", ".version")):
            effects.flag(Harm.UNKNOWN, name)

    def _check_call_by_last_name(self, name: str, last: str, node: ast.Call) -> None:
        effects, first = self._effects, self._argument(node, 0)
        is_method = isinstance(node.func, ast.Attribute) and not name
        owner = self._value(node.func.value) if isinstance(node.func, ast.Attribute) else UNKNOWN
        if last in known.OPEN_NAMES:
            mode = self._argument(node, 0 if is_method else 1, "mode", "r").partition(":")[0]  # as in `r:xz`
            (effects.write if {*mode} & {*"wax+", UNKNOWN} else effects.read)(owner if is_method else first)
        elif last in known.SAVE_NAMES:
            effects.write(self._argument(node, 0, "path_or_buf path fname file excel_writer", "-"))
        elif last in ("extractall", "extract") and (last != "extract" or len(node.args) > 1):
            effects.write(self._argument(node, int(last == "extract"), "path", "."))
        elif last in known.SQL_NAMES:
            sql.analyze(first, effects, may_add=self._databases_are_writable)
        elif last == "connect":
            effects.read(first)
            self._databases_are_writable &= effects.is_in_writable_zone(first)
        elif last in known.PATH_WRITE_METHODS:
            (effects.write if last.startswith("write") else effects.create_or_append)(owner)
        elif last in ("unlink", "rmdir"):
            effects.delete(owner)
        elif last in ("rename", "replace") and is_method and _takes_one_path(node):
            effects.write(owner)
            effects.write(first)
        elif last == "system" and is_method:
            effects.flag_opaque(Harm.UNRESOLVED, last)
        elif last in ("read_text", "read_bytes"):
            effects.read(owner)
        elif last.startswith(("read", "scan_")) or last in ("load", "loadtxt", "parse"):
            (effects.fetch if "://" in first else effects.read)(first)

    def _check_subprocess(self, node: ast.Call) -> None:
        command = node.args[0] if node.args else None
        stdin = UNKNOWN if any(each.arg in ("input", "stdin") for each in node.keywords) else None
        with self._reader.subshell():
            self._effects.change_directory(self._argument(node, 99, "cwd", "."))
            if isinstance(command, ast.List | ast.Tuple):
                self._reader.run([self._value(word) for word in command.elts], stdin)
            else:
                self._reader.script(self._argument(node, 0), stdin)

    def _loop(self, target: ast.expr, items: ast.expr, body: Sequence[ast.AST]) -> None:
        self.visit(items)
        self._bind(target, self._item_of(items))
        for node in body:
            self.visit(node)

    def _bind(self, target: ast.expr, value: str) -> None:
        """A name that is given two values may hold either."""
        if isinstance(target, ast.Name):
            is_known = self._values.get(target.id, value) == value and len(value) < _MAX_VALUE_CHARS
            self._values[target.id] = value if is_known else UNKNOWN
        else:
            self.visit(target)

    def _qualified_name(self, node: ast.expr) -> str:
        """In full, if it leads into an imported module."""
        if isinstance(node, ast.Attribute):
            owner = self._qualified_name(node.value)
            return owner and f"{owner}.{node.attr}"
        return self._imports.get(node.id, "") if isinstance(node, ast.Name) else ""

    def _argument(self, node: ast.Call, index: int, keywords: str = "", default: str = UNKNOWN) -> str:
        named = [each.value for each in node.keywords if each.arg is None or each.arg in keywords.split()]
        given = [*node.args[index : index + 1], *named]
        return self._value(given[0]) if given else default

    def _item_of(self, node: ast.expr) -> str:
        match node:
            case ast.Call(ast.Name("sorted" | "list" | "reversed"), [inner, *_]):
                return self._item_of(inner)
            case ast.Call(ast.Name("range")):
                return ANY_NAME
            case ast.Call(function, [pattern, *_]) if self._qualified_name(function) in ("glob.glob", "glob.iglob"):
                return self._value(pattern)
            case ast.Call(function) if self._qualified_name(function) == "os.listdir":
                return ANY_NAME
            case ast.Call(ast.Attribute(folder, "glob" | "rglob" | "iterdir")):
                return posixpath.join(self._value(folder), ANY_NAME, self._argument(node, 0, default=ANY_NAME))
        return UNKNOWN

    def _value(self, node: ast.expr) -> str:
        """The string or path that an expression comes to."""
        match node:
            case ast.Constant(str(text)):
                return text.replace("\0", UNKNOWN)
            case ast.Name(name):
                return self._values.get(name, UNKNOWN)
            case ast.JoinedStr(parts):
                return "".join(map(self._value, parts))
            case ast.FormattedValue(inner) | ast.Call(ast.Name("str"), [inner]):
                return self._value(inner)
            case ast.BinOp(left, ast.Add(), right):
                return self._value(left) + self._value(right)
            case ast.BinOp(left, ast.Div(), right):
                return posixpath.join(self._value(left), self._value(right))
            case ast.Attribute(_, "name" | "stem" | "suffix"):
                return ANY_NAME
            case ast.Attribute(inner, "parent"):
                return posixpath.join(self._value(inner), "..")
            case ast.Attribute() if self._qualified_name(node) in ("sys.executable", "sys.stdout"):
                return "python" if node.attr == "executable" else "-"
            case ast.Subscript(inner, ast.Constant(int(index))) if self._qualified_name(inner) == "sys.argv":
                return self._arguments[index - 1] if 0 < index <= len(self._arguments) else UNKNOWN
            case ast.Call():
                return self._call_value(node)
        return UNKNOWN

    def _call_value(self, node: ast.Call) -> str:
        match self._qualified_name(node.func), node.func:
            case "pathlib.Path" | "os.path.join" | "os.path.expanduser" | "os.path.abspath", _:
                return posixpath.join(*map(self._value, node.args)) if node.args else "."
            case "pathlib.Path.home", _:
                return "~"
            case "pathlib.Path.cwd" | "os.getcwd", _:
                return "."
            case "tempfile.mkdtemp" | "tempfile.gettempdir", _:
                return f"/tmp/{ANY_NAME}"
            case "", ast.Attribute(owner, "with_suffix" | "with_name" | "with_stem"):
                return posixpath.join(self._value(owner), "..", ANY_NAME)
            case "", ast.Attribute(owner, method) if method in known.SAME_PATH_METHODS:
                return self._value(owner)
        return UNKNOWN


def _takes_one_path(node: ast.Call) -> bool:
    """Unlike the methods of the same name on a string, a date or a table."""
    return len(node.args) == 1 and not isinstance(node.args[0], ast.Dict)


def _is_pure_module(name: str) -> bool:
    parts = name.split(".")
    reaches_on = {"os", "subprocess", "shutil"}.intersection(parts[1:])  # as in `pathlib.os.system`
    return not reaches_on and any(".".join(parts[:end]) in known.PURE_MODULES for end in (1, 2, 3))
