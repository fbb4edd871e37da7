"""Follows a shell command as the shell would, running nothing.

Each step returns what it would print, as far as that is known, because the next program of a pipeline may run it.
Input of None means that nothing is piped in.
"""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from core.approvals.effects import Effects
from core.approvals.harms import Harm
from core.approvals.programs import catalogue
from core.approvals.shell.expansion import Expander, Unreadable, text_of
from core.approvals.words import UNKNOWN, is_literal

MOST_STEPS = 5000

_BASH = Language(tree_sitter_bash.language())
_CONTROL = re.compile("[\x00\x03-\x08\x0b-\x1f\ud800-\udfff]")
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_CHAINS = ("list", "pipeline", "negated_command")
_BLOCKS = ("program", "compound_statement", "do_group", "variable_assignments", "elif_clause", "else_clause")
_NAMES_A_COMMAND = re.compile(
    r"\w*(PAGER|EDITOR|_COMMAND|ASKPASS)|VISUAL|BROWSER|GIT_(SSH|EXTERNAL_DIFF)|LESSOPEN|RSYNC_RSH"
)
_REDIRECTS_PROGRAMS = re.compile(
    r"LD_(PRELOAD|AUDIT)|BASH_ENV|BASH_FUNC.*|PS[0-4]|CDPATH|HOME|PERL5OPT|TAR_OPTIONS|GIT_(DIR|WORK_TREE|EXEC_PATH|CONFIG\w*)"
)
_INERT = re.compile(r"[a-z_0-9]+|LC_\w+|LANG|TZ|IFS")


class Reader:
    def __init__(self, effects: Effects) -> None:
        self.effects = effects
        self.variables: dict[str, str] = {}
        self.functions: set[str] = set()
        self._source = b""
        self._expander = Expander(self, b"")
        self._steps = 0

    def script(self, text: str, stdin: str | None = None) -> str:
        """Read `text` in the current shell."""
        if not is_literal(text):
            self.effects.give_up(Harm.DOWNLOADED if self.effects.fetched else Harm.UNRESOLVED)
        outer = self._source, self._expander
        try:
            if _CONTROL.search(text):
                raise Unreadable
            self._source = text.encode() + b"\n"
            self._expander = Expander(self, self._source)
            root = Parser(_BASH).parse(self._source).root_node
            if root.has_error:
                raise Unreadable
            return self._statement(root, stdin)
        except Unreadable:
            self.effects.give_up(Harm.UNPARSED)
            return UNKNOWN
        finally:
            self._source, self._expander = outer

    def run(self, words: Sequence[str], stdin: str | None = None) -> str:
        return catalogue.run(self, words, stdin) if words else ""

    def assign(self, name: str, value: str) -> None:
        self.variables[name] = value
        self.effects.read_only &= bool(_INERT.fullmatch(name))
        if _NAMES_A_COMMAND.fullmatch(name):
            with self.subshell():
                self.script(value)
        elif _REDIRECTS_PROGRAMS.fullmatch(name) or not is_literal(name):
            self.effects.flag(Harm.UNRESOLVED, name)

    @contextlib.contextmanager
    def subshell(self, variables: Mapping[str, str] | None = None) -> Iterator[None]:
        outer, self.variables = self.variables, {**self.variables, **(variables or {})}
        try:
            with self.effects.keeping_directory():
                yield
        finally:
            self.variables = outer

    def sequence(self, nodes: Sequence[Node], stdin: str | None) -> str:
        return "\n".join(filter(None, [self._statement(node, stdin) for node in nodes]))

    @contextlib.contextmanager
    def _perhaps(self) -> Iterator[None]:
        """For a branch that may not be taken: afterwards, whatever it changed is in doubt."""
        directory, variables = self.effects.directory, dict(self.variables)
        yield
        if self.effects.directory != directory and not (self.effects.is_ours(directory) and self.effects.is_ours(".")):
            self.effects.directory = UNKNOWN
        self.variables |= {name: UNKNOWN for name, value in variables.items() if self.variables.get(name) != value}

    def _statement(self, node: Node, stdin: str | None, redirects: Sequence[Node] = ()) -> str:
        self._steps += 1
        if self._steps > MOST_STEPS:
            raise Unreadable
        if node.type == "redirected_statement":
            body = node.child_by_field_name("body")
            redirects = [*(child for child in node.named_children if child != body), *redirects]
            self._check_one_line([*([body] if body else []), *redirects[:1]])
            return self._statement(body, stdin, redirects) if body else self._redirected(None, stdin, redirects)
        if node.type in _CHAINS:  # the parser hangs a redirect on the whole chain, the shell on its last command
            return self._chain(node, stdin, redirects)
        if node.type in _REDIRECTS:  # as in `$(< file)`
            return self._redirected(None, stdin, [node])
        if node.type == "command":
            redirects = [*(child for child in node.named_children if child.type in _REDIRECTS), *redirects]
        return self._redirected(node, stdin, redirects) if redirects else self._unredirected(node, stdin, [])

    def _chain(self, node: Node, stdin: str | None, redirects: Sequence[Node]) -> str:
        *others, last = node.named_children
        if node.type == "pipeline":
            for stage in others:
                with self.subshell():
                    printed = self._statement(stage, stdin)
                stdin = stdin if stage.type == "comment" else printed
            with self.subshell():
                return self._statement(last, stdin, redirects)
        first = self.sequence(others, stdin)
        with self._perhaps() if any(child.type == "||" for child in node.children) else contextlib.nullcontext():
            return "\n".join(filter(None, [first, self._statement(last, stdin, redirects)]))

    def _redirected(self, node: Node | None, stdin: str | None, redirects: Sequence[Node]) -> str:
        """The parser also files under a redirect the arguments, and after a `<<` the commands, that follow it."""
        arguments: list[Node] = []
        files: list[str] = []
        following: list[Node] = []
        pending = list(redirects)
        for redirect in pending:
            if redirect.type == "file_redirect":
                stdin = self._open(redirect, stdin, files)
                arguments += redirect.children_by_field_name("destination")[1:]
            elif redirect.type == "herestring_redirect":
                stdin = self._expander.value(redirect.named_children[-1])
            elif redirect.type == "heredoc_redirect":
                stdin = self._here_document(redirect)
                arguments += redirect.children_by_field_name("argument")
                pending += redirect.children_by_field_name("redirect")
                following += [child for child in redirect.named_children if child.type == "pipeline"]
                following += [child for child in redirect.children_by_field_name("right") if child not in following]
            else:
                raise Unreadable
        printed = self._unredirected(node, stdin, arguments) if node else UNKNOWN
        for file in files:
            self.effects.contents[file] = printed
            if self.effects.fetched:
                self.effects.download(file)
        return self.sequence(following, printed) if following else printed

    def _open(self, redirect: Node, stdin: str | None, files: list[str]) -> str | None:
        self._check_one_line(redirect.children)
        operator = next(child.type for child in redirect.children if not child.is_named)
        for target in self._expander.words(redirect.children_by_field_name("destination")[:1]):
            if operator.endswith("&") and (target.isdigit() or target == "-"):
                continue
            if operator == "<":
                self.effects.read(target)
                stdin = UNKNOWN
            elif not target.startswith(f"/dev/fd/{UNKNOWN}"):
                (self.effects.add_to if operator.endswith(">>") else self.effects.write)(target)
                files.append(self.effects.locate(target)[0])
        return stdin

    def _here_document(self, redirect: Node) -> str:
        parts = {child.type: child for child in redirect.named_children}
        body, start, end = parts.get("heredoc_body"), parts.get("heredoc_start"), parts.get("heredoc_end")
        if body is None or start is None or end is None:
            raise Unreadable
        delimiter = re.sub(r"""['"\\]""", "", text_of(start))
        last_line = self._source[self._source.rfind(b"\n", 0, end.start_byte) + 1 :].partition(b"\n")[0]
        indent = "\t" if any(child.type == "<<-" for child in redirect.children) else ""
        if last_line.decode().lstrip(indent) != delimiter:  # the parser is less exact than the shell
            raise Unreadable
        if delimiter != text_of(start):
            return text_of(body)
        return self._expander.interpolated(body, body.start_byte, body.end_byte)

    def _unredirected(self, node: Node, stdin: str | None, arguments: Sequence[Node]) -> str:
        children = node.named_children
        if node.type == "command":
            return self._command(node, stdin, arguments)
        if arguments:
            raise Unreadable
        match node.type:
            case "compound_statement" if node.children[0].type == "((":
                self._expander.scan(node)
            case kind if kind in _BLOCKS:
                return self.sequence(children, stdin)
            case "subshell":
                with self.subshell():
                    return self.sequence(children, stdin)
            case "if_statement" | "while_statement":
                with self._perhaps():
                    self.sequence(children, stdin)
                return UNKNOWN
            case "for_statement" | "c_style_for_statement" | "case_statement" | "case_item" | "function_definition":
                with self._perhaps():
                    self._headed_block(node, stdin)
                return UNKNOWN
            case "variable_assignment":
                self._assignment(node)
            case "declaration_command":
                return self._declaration(node)
            case "test_command" | "unset_command":
                if node.children[0].type == "[" and re.search(r"\s[<>]", text_of(node)):  # a redirect, to the shell
                    raise Unreadable
                self._expander.scan(node)
            case "comment":
                before = self._source[max(0, node.start_byte - 2) : node.start_byte]
                if before and (before[-1:] not in b" \t\n;&|(" or before[:-1] == b"\\"):  # part of a word, to the shell
                    raise Unreadable
            case _:
                raise Unreadable
        return ""

    def _headed_block(self, node: Node, stdin: str | None) -> None:
        variable, values = node.child_by_field_name("variable"), node.children_by_field_name("value")
        body = node.children_by_field_name("body")
        if variable:
            for value in self._expander.words(values) or [UNKNOWN]:
                self.assign(text_of(variable), value)
                self.sequence(body, stdin)
            return
        body = body or [child for child in node.named_children if child not in values]
        for child in node.named_children:
            if child.type in _REDIRECTS or child in body:
                self._statement(child, stdin)
            else:
                self._expander.scan(child)
        if name := node.child_by_field_name("name"):
            self.functions.add(text_of(name))

    def _command(self, node: Node, stdin: str | None, arguments: Sequence[Node]) -> str:
        self._check_one_line(node.children)
        words = []
        for child in node.children:
            if child.type == "subshell":  # as in `time (…)`
                self._statement(child, stdin)
            elif child.type not in ("variable_assignment", *_REDIRECTS):
                words.append(child)
        expanded = self._expander.words([*words, *arguments])
        # An assignment in front of a command does not reach the command's own words, nor later ones.
        assignments = [child for child in node.children if child.type == "variable_assignment"]
        if assignments:
            with self.subshell():
                self.sequence(assignments, None)
        return self.run(expanded, stdin)

    def _assignment(self, node: Node) -> None:
        name, value = node.named_children[0], node.child_by_field_name("value")
        self._expander.scan(name)
        text = self._expander.value(value) if value else ""
        is_plain = name.type == "variable_name" and node.children[1].type == "="
        self.assign(text_of(name).partition("[")[0], text if is_plain else UNKNOWN)

    def _declaration(self, node: Node) -> str:
        self._check_one_line(node.children)
        for child in node.named_children:
            if child.type == "variable_assignment":
                self._assignment(child)
                continue
            name, equals, value = self._expander.value(child).partition("=")
            if equals or not is_literal(name):
                self.assign(name, value)
        self.effects.saw_environment |= all(text_of(child).startswith("-") for child in node.named_children)
        return UNKNOWN

    def _check_one_line(self, nodes: Sequence[Node]) -> None:
        """After some pipelines the parser takes the next line for more arguments."""
        for left, right in pairwise(nodes):
            if b"\n" in self._source[left.end_byte : right.start_byte].replace(b"\\\n", b""):
                raise Unreadable
