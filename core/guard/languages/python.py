"""Finds the deletions and the shell commands in Python code, from `execute_code` or a command line."""

import ast
import posixpath
import warnings

from core.guard.shell.context import ShellContext
from core.guard.words import ANY_NAME, UNKNOWN, word_set

_MAX_VALUE_CHARS = 20_000
_RUNS_COMMAND = word_set(
    """
    os.system os.popen subprocess.run subprocess.call subprocess.check_call subprocess.check_output subprocess.Popen
    subprocess.getoutput subprocess.getstatusoutput
    """
)
_JOINS_PATHS = word_set("pathlib.Path os.path.join os.path.expanduser os.path.abspath")


def analyze(source: str, reader: ShellContext) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):  # about the escapes in its strings
            tree = ast.parse(source.replace(ANY_NAME, "*"))
    except (SyntaxError, ValueError, MemoryError):
        reader.effects.mark_opaque()
        return
    with reader.effects.preserve_directory():
        _Analyzer(reader).visit(tree)


class _Analyzer(ast.NodeVisitor):
    def __init__(self, reader: ShellContext) -> None:
        self._reader, self._effects = reader, reader.effects
        self._imports: dict[str, str] = {}
        self._values: dict[str, str] = {}

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            package = alias.name.partition(".")[0]
            self._imports[alias.asname or package] = alias.name if alias.asname else package

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        for alias in node.names:
            self._imports[alias.asname or alias.name] = f"{node.module}.{alias.name}"

    def visit_Assign(self, node: ast.Assign) -> None:
        value = self._value(node.value)
        self.generic_visit(node)
        for target in node.targets:
            if isinstance(target, ast.Name) and len(value) < _MAX_VALUE_CHARS:
                self._values[target.id] = value

    def visit_Name(self, node: ast.Name) -> None:
        if not isinstance(node.ctx, ast.Load):
            self._values.pop(node.id, None)
        elif node.id in ("eval", "exec") or self._qualified_name(node) in _RUNS_COMMAND:
            self._effects.mark_opaque()

    def visit_Attribute(self, node: ast.Attribute) -> None:
        if self._qualified_name(node) in _RUNS_COMMAND:  # passed on, to be called with arguments that nobody checked
            self._effects.mark_opaque()
        self.generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> None:
        if isinstance(node.value, str) and "/" in node.value and " " not in node.value:
            self._effects.mention(self._value(node))

    def visit_Call(self, node: ast.Call) -> None:
        name, first = self._qualified_name(node.func), self._value(node.args[0]) if node.args else UNKNOWN
        for child in (*node.args, *node.keywords, *(() if name else (node.func,))):
            self.visit(child)
        if name in _RUNS_COMMAND:
            self._run_command(node, first)
        elif name in ("shutil.rmtree", "os.remove", "os.unlink"):
            self._effects.delete(first, recursive=name == "shutil.rmtree")
        elif name == "os.chdir":
            self._effects.change_directory(first)
        elif isinstance(node.func, ast.Attribute) and node.func.attr == "unlink":
            self._effects.delete(self._value(node.func.value))

    def _run_command(self, node: ast.Call, first: str) -> None:
        keywords = {each.arg: self._value(each.value) for each in node.keywords}
        with self._reader.subshell():
            self._effects.change_directory(keywords.get("cwd", "."))
            if node.args and isinstance(words := node.args[0], ast.List | ast.Tuple):
                self._reader.run([self._value(word) for word in words.elts], keywords.get("input"))
            else:
                self._reader.script(first, keywords.get("input"))

    def _qualified_name(self, node: ast.expr) -> str:
        """Return the full name if it leads into an imported module, or else ""."""
        if isinstance(node, ast.Attribute):
            owner = self._qualified_name(node.value)
            return owner and f"{owner}.{node.attr}"
        return self._imports.get(node.id, "") if isinstance(node, ast.Name) else ""

    def _value(self, node: ast.expr) -> str:
        """Return the string or path that an expression evaluates to, with placeholders for the unknown parts."""
        match node:
            case ast.Constant(str(text)):
                return text.replace("\0", UNKNOWN).encode(errors="replace").decode()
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
            case ast.Attribute() if self._qualified_name(node) == "sys.executable":
                return "python"
            case ast.Call(function, arguments) if self._qualified_name(function) in _JOINS_PATHS:
                return posixpath.join(*map(self._value, arguments)) if arguments else "."
            case ast.Call(function) if self._qualified_name(function) == "pathlib.Path.home":
                return "~"
            case ast.Call(function) if self._qualified_name(function) == "tempfile.mkdtemp":
                return f"/tmp/{ANY_NAME}"
        return UNKNOWN
