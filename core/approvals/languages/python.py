"""Python, from `execute_code` or a command line. It may compute, read, and write where a command could."""

from __future__ import annotations

import ast
import posixpath
import re
import warnings
from collections.abc import Sequence

from core.approvals.harms import Harm
from core.approvals.languages import python_names as known
from core.approvals.languages import sql
from core.approvals.shell.context import ShellContext
from core.approvals.words import NAME, UNKNOWN

_LONGEST_VALUE = 20_000
_ACTING = known.RUNNING | known.COPYING | known.MOVING | known.DELETING


def judge(source: str, reader: ShellContext, arguments: Sequence[str] = ()) -> None:
    effects = reader.effects
    effects.read_only = False
    for argument in arguments:
        effects.read(argument)
    try:
        with warnings.catch_warnings(action="ignore"):  # about the escapes in its strings
            tree = ast.parse(source.replace(NAME, "*"))
    except (SyntaxError, ValueError, MemoryError):
        effects.give_up(Harm.UNPARSED)
        return
    with effects.keeping_directory():
        _Program(reader, arguments).visit(tree)
    if effects.saw_environment and re.search(r"""["'](KEY|TOKEN|SECRET|PASS\w*)["']""", source, re.IGNORECASE):
        effects.flag(Harm.SECRET, "os.environ")


class _Program(ast.NodeVisitor):
    def __init__(self, reader: ShellContext, arguments: Sequence[str]) -> None:
        self._reader, self._effects, self._arguments = reader, reader.effects, arguments
        self._imports: dict[str, str] = {}
        self._values: dict[str, str] = {}
        self._databases_are_ours = True

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            package = alias.name.partition(".")[0]
            self._imports[alias.asname or package] = alias.name if alias.asname else package

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        for alias in node.names:
            self._imports[alias.asname or alias.name] = f"{node.module}.{alias.name}"
            if alias.name == "*" and not _computes(node.module or ""):
                self._effects.give_up(Harm.UNKNOWN, f"{node.module}.*")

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
        elif node.id in known.EVALUATING and node.id not in (*self._imports, *self._values):
            self._effects.give_up(Harm.DOWNLOADED if self._effects.fetched else Harm.UNRESOLVED, node.id)
        else:
            self._mention(node)

    def visit_Attribute(self, node: ast.Attribute) -> None:
        self.visit(node.value)
        self._mention(node)

    def visit_Subscript(self, node: ast.Subscript) -> None:
        self.generic_visit(node)
        if self._name(node.value) == "os.environ":
            self._effects.read_variable(self._value(node.slice))

    def visit_Call(self, node: ast.Call) -> None:
        function = node.func
        if isinstance(function, ast.Attribute):
            self.visit(function.value)
        elif not isinstance(function, ast.Name) or function.id in known.EVALUATING:
            self.visit(function)
        for argument in (*node.args, *node.keywords):
            self.visit(argument)
        name = self._name(function)
        last = name.rpartition(".")[2] or getattr(function, "attr", None) or getattr(function, "id", "")
        if last in known.HARMFUL and name not in known.RUNNING:
            self._effects.flag(known.HARMFUL[last], name or last)
        elif name and not _computes(name):
            self._call_outside(name, node)
        else:
            self._call_by_last_name(name, last, node)
        if name in ("os.getenv", "os.environ.get"):
            self._effects.read_variable(self._argument(node, 0))

    def _mention(self, node: ast.Name | ast.Attribute) -> None:
        """A function that is passed on, not called, would be called with arguments that nobody checked."""
        name = self._name(node)
        last = name.rpartition(".")[2] or getattr(node, "attr", getattr(node, "id", ""))
        is_member = bool(name) or isinstance(node, ast.Attribute)
        self._effects.saw_environment |= name == "os.environ"
        if name in _ACTING or last == "open" or (is_member and last in (*known.HARMFUL, "unlink", "write_text")):
            self._effects.give_up(known.HARMFUL.get(last, Harm.UNRESOLVED), name or last)

    def _call_outside(self, name: str, node: ast.Call) -> None:
        effects, first, second = self._effects, self._argument(node, 0), self._argument(node, 1)
        if name in known.RUNNING:
            self._run(node)
        elif name in known.FETCHING:
            effects.fetch(first)
            if len(node.args) > 1 or {each.arg for each in node.keywords} & {"data", "json", "files", "method", None}:
                effects.flag(Harm.UPLOAD, name)
        elif name in known.COPYING or name in known.MOVING:
            (effects.write if name in known.MOVING else effects.read)(first)
            effects.write(second)
        elif name in known.DELETING:
            effects.delete(first)
        elif name in known.CREATING:
            effects.add_to(first)
        elif name == "os.chdir":
            effects.enter(first)
        elif name not in known.LOOKING and not name.endswith((".get_version", ".version")):
            effects.flag(Harm.UNKNOWN, name)

    def _call_by_last_name(self, name: str, last: str, node: ast.Call) -> None:
        effects, first = self._effects, self._argument(node, 0)
        is_method = isinstance(node.func, ast.Attribute) and not name
        owner = self._value(node.func.value) if isinstance(node.func, ast.Attribute) else UNKNOWN
        if last in known.OPENING:
            mode = self._argument(node, 0 if is_method else 1, "mode", "r").partition(":")[0]  # as in `r:xz`
            (effects.write if {*mode} & {*"wax+", UNKNOWN} else effects.read)(owner if is_method else first)
        elif last in known.SAVING:
            effects.write(self._argument(node, 0, "path_or_buf path fname file excel_writer", "-"))
        elif last in ("extractall", "extract") and (last != "extract" or len(node.args) > 1):
            effects.write(self._argument(node, int(last == "extract"), "path", "."))
        elif last in known.QUERYING:
            sql.judge(first, effects, may_add=self._databases_are_ours)
        elif last == "connect":
            effects.read(first)
            self._databases_are_ours &= effects.is_ours(first)
        elif last in known.PATH_WRITING:
            (effects.write if last.startswith("write") else effects.add_to)(owner)
        elif last in ("unlink", "rmdir"):
            effects.delete(owner)
        elif last in ("rename", "replace") and is_method and _takes_one_path(node):
            effects.write(owner)
            effects.write(first)
        elif last == "system" and is_method:
            effects.give_up(Harm.UNRESOLVED, last)
        elif last in ("read_text", "read_bytes"):
            effects.read(owner)
        elif last.startswith(("read", "scan_")) or last in ("load", "loadtxt", "parse"):
            (effects.fetch if "://" in first else effects.read)(first)

    def _run(self, node: ast.Call) -> None:
        command = node.args[0] if node.args else None
        stdin = UNKNOWN if any(each.arg in ("input", "stdin") for each in node.keywords) else None
        with self._reader.subshell():
            self._effects.enter(self._argument(node, 99, "cwd", "."))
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
            is_known = self._values.get(target.id, value) == value and len(value) < _LONGEST_VALUE
            self._values[target.id] = value if is_known else UNKNOWN
        else:
            self.visit(target)

    def _name(self, node: ast.expr) -> str:
        """In full, if it leads into an imported module."""
        if isinstance(node, ast.Attribute):
            owner = self._name(node.value)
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
                return NAME
            case ast.Call(function, [pattern, *_]) if self._name(function) in ("glob.glob", "glob.iglob"):
                return self._value(pattern)
            case ast.Call(function) if self._name(function) == "os.listdir":
                return NAME
            case ast.Call(ast.Attribute(folder, "glob" | "rglob" | "iterdir")):
                return posixpath.join(self._value(folder), NAME, self._argument(node, 0, default=NAME))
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
                return NAME
            case ast.Attribute(inner, "parent"):
                return posixpath.join(self._value(inner), "..")
            case ast.Attribute() if self._name(node) in ("sys.executable", "sys.stdout"):
                return "python" if node.attr == "executable" else "-"
            case ast.Subscript(inner, ast.Constant(int(index))) if self._name(inner) == "sys.argv":
                return self._arguments[index - 1] if 0 < index <= len(self._arguments) else UNKNOWN
            case ast.Call():
                return self._result(node)
        return UNKNOWN

    def _result(self, node: ast.Call) -> str:
        match self._name(node.func), node.func:
            case "pathlib.Path" | "os.path.join" | "os.path.expanduser" | "os.path.abspath", _:
                return posixpath.join(*map(self._value, node.args)) if node.args else "."
            case "pathlib.Path.home", _:
                return "~"
            case "pathlib.Path.cwd" | "os.getcwd", _:
                return "."
            case "tempfile.mkdtemp" | "tempfile.gettempdir", _:
                return f"/tmp/{NAME}"
            case "", ast.Attribute(owner, "with_suffix" | "with_name" | "with_stem"):
                return posixpath.join(self._value(owner), "..", NAME)
            case "", ast.Attribute(owner, method) if method in known.PATH_KEEPING:
                return self._value(owner)
        return UNKNOWN


def _takes_one_path(node: ast.Call) -> bool:
    """Unlike the methods of the same name on a string, a date or a table."""
    return len(node.args) == 1 and not isinstance(node.args[0], ast.Dict)


def _computes(name: str) -> bool:
    parts = name.split(".")
    reaches_on = {"os", "subprocess", "shutil"}.intersection(parts[1:])  # as in `pathlib.os.system`
    return not reaches_on and any(".".join(parts[:end]) in known.COMPUTING for end in (1, 2, 3))
