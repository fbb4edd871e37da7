"""Follows a shell command as the shell would, without running anything.

Each method returns what its part of the command would print, as far as that is known, because the next program in a
pipeline may run that output. A `stdin` of None means that nothing is piped in.
"""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence

from tree_sitter import Node

from core.guard.effects import Effects
from core.guard.programs import registry
from core.guard.shell.expansion import Expander
from core.guard.shell.parsing import UnparsableCommand, node_text, parse
from core.guard.words import UNKNOWN, is_literal

_MAX_COST = 1_000_000  # in characters read; loops and substitutions can make a short command expand without limit
_STEP_COST = 100  # what a step costs besides its characters
_MAX_VALUE_CHARS = 4096
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_BLOCKS = ("program", "compound_statement", "do_group", "variable_assignments", "elif_clause", "else_clause")
_COMMAND_VARIABLE = re.compile(
    r"\w*(PAGER|EDITOR|_COMMAND|ASKPASS)|VISUAL|BROWSER|GIT_(SSH|EXTERNAL_DIFF)|LESSOPEN|RSYNC_RSH"
)


class ShellReader:
    """Walks a command's syntax tree, tracking variables and the directory, and records its effects."""

    def __init__(self, effects: Effects) -> None:
        self.effects = effects
        self.variables: dict[str, str] = {}
        self._source = b""
        self._expander = Expander(self, b"")
        self._cost = 0

    def script(self, text: str, stdin: str | None = None) -> str:
        """Analyse `text` as a script in the current shell."""
        if not is_literal(text):
            self.effects.mark_opaque()
        outer = self._source, self._expander
        try:
            self._source, root = parse(text)
            self._expander = Expander(self, self._source)
            return self._statement(root, stdin)
        except UnparsableCommand:
            return self.effects.mark_opaque()
        finally:
            self._source, self._expander = outer

    def run(self, words: Sequence[str], stdin: str | None = None) -> str:
        """Analyse one program with its arguments."""
        self._add_cost(sum(map(len, words)) + _STEP_COST * len(words) // 4)
        return registry.analyze_command(self, words, stdin) if words else ""

    def assign(self, name: str, value: str) -> None:
        """Record an assignment. Some variables name a command to run."""
        self.variables[name] = value if len(value) <= _MAX_VALUE_CHARS else UNKNOWN
        if _COMMAND_VARIABLE.fullmatch(name):
            with self.subshell():
                self.script(value)

    @contextlib.contextmanager
    def subshell(self, variables: Mapping[str, str] | None = None) -> Iterator[None]:
        """Undo the enclosed changes to variables and to the directory afterwards."""
        outer, self.variables = self.variables, {**self.variables, **(variables or {})}
        try:
            with self.effects.preserve_directory():
                yield
        finally:
            self.variables = outer

    def sequence(self, nodes: Sequence[Node], stdin: str | None) -> str:
        return "\n".join(filter(None, [self._statement(node, stdin) for node in nodes]))

    def _add_cost(self, characters: int) -> None:
        self._cost += _STEP_COST + characters
        if self._cost > _MAX_COST:
            raise UnparsableCommand

    @contextlib.contextmanager
    def _conditional_branch(self) -> Iterator[None]:
        """Enclose a branch that may not run. Afterwards, whatever it changed is unknown."""
        directory, variables = self.effects.directory, dict(self.variables)
        yield
        if self.effects.directory != directory and any(map(self.effects.is_outside, (directory, "."))):
            self.effects.directory = UNKNOWN
        self.variables |= {name: UNKNOWN for name, value in variables.items() if self.variables.get(name) != value}

    def _statement(self, node: Node, stdin: str | None, redirects: Sequence[Node] = ()) -> str:
        self._add_cost(node.end_byte - node.start_byte)
        if node.type == "redirected_statement":
            body = node.child_by_field_name("body")
            redirects = [*(child for child in node.named_children if child != body), *redirects]
            return self._statement(body, stdin, redirects) if body else self._with_redirects(None, stdin, redirects)
        # The parser attaches a redirect to a whole list or pipeline, but the shell applies it to the last command.
        if node.type == "list":
            return self._list(node, stdin, redirects)
        if node.type == "pipeline":
            return self._pipeline(node, stdin, redirects)
        if node.type == "negated_command":
            return self._statement(node.named_children[-1], stdin, redirects)
        if node.type in _REDIRECTS:  # as in `$(< file)`
            return self._with_redirects(None, stdin, [node])
        if node.type == "command":
            redirects = [*(child for child in node.named_children if child.type in _REDIRECTS), *redirects]
        return self._with_redirects(node, stdin, redirects) if redirects else self._without_redirects(node, stdin, [])

    def _pipeline(self, node: Node, stdin: str | None, redirects: Sequence[Node]) -> str:
        *others, last = [stage for stage in node.named_children if stage.type != "comment"]
        for stage in others:
            with self.subshell():
                stdin = self._statement(stage, stdin)
        with self.subshell():
            return self._statement(last, stdin, redirects)

    def _list(self, node: Node, stdin: str | None, redirects: Sequence[Node]) -> str:
        """Analyse commands joined by `&&` and `||`. Only the first is certain to run."""
        links: list[tuple[Node, bool]] = []
        while node.type == "list":
            links.append((node.named_children[-1], any(child.type == "||" for child in node.children)))
            node = node.named_children[0]
        printed = [self._statement(node, stdin)]
        with self._conditional_branch():
            while links:
                link, is_fallback = links.pop()
                with self._conditional_branch() if is_fallback else contextlib.nullcontext():
                    printed.append(self._statement(link, stdin, () if links else redirects))
        return "\n".join(filter(None, printed))

    def _with_redirects(self, node: Node | None, stdin: str | None, redirects: Sequence[Node]) -> str:
        """Analyse a command and its redirects.

        The parser puts the arguments that follow a redirect inside the redirect's node, and also the commands that
        follow a `<<`. They are collected from there.
        """
        arguments: list[Node] = []
        files: list[str] = []
        following: list[Node] = []
        pending = list(redirects)
        for redirect in pending:
            if redirect.type == "file_redirect":
                stdin = self._file_redirect(redirect, stdin, files)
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
                raise UnparsableCommand
        printed = self._without_redirects(node, stdin, arguments) if node else UNKNOWN
        for file in files:
            self.effects.contents[file] = printed
        return self.sequence(following, printed) if following else printed

    def _file_redirect(self, redirect: Node, stdin: str | None, files: list[str]) -> str | None:
        operator = next(child.type for child in redirect.children if not child.is_named)
        for target in self._expander.words(redirect.children_by_field_name("destination")[:1]):
            if operator.endswith("&") and (target.isdigit() or target == "-"):
                continue
            if operator == "<":
                self.effects.mention(target)
                stdin = UNKNOWN
            elif not target.startswith(f"/dev/fd/{UNKNOWN}"):
                if operator.endswith(">>"):
                    self.effects.write(target, in_place=True)
                else:
                    self.effects.overwrite(target)
                files.append(self.effects.locate(target)[0])
        return stdin

    def _here_document(self, redirect: Node) -> str:
        parts = {child.type: child for child in redirect.named_children}
        body, start, end = parts.get("heredoc_body"), parts.get("heredoc_start"), parts.get("heredoc_end")
        if body is None or start is None or end is None:
            raise UnparsableCommand
        delimiter = re.sub(r"""['"\\]""", "", node_text(start))
        last_line = self._source[self._source.rfind(b"\n", 0, end.start_byte) + 1 :].partition(b"\n")[0]
        indent = "\t" if any(child.type == "<<-" for child in redirect.children) else ""
        if last_line.decode().lstrip(indent) != delimiter:  # the parser is less exact than the shell
            raise UnparsableCommand
        if delimiter != node_text(start):
            return node_text(body)
        return self._expander.interpolate(body, body.start_byte, body.end_byte)

    def _without_redirects(self, node: Node, stdin: str | None, arguments: Sequence[Node]) -> str:
        children = node.named_children
        if node.type == "command":
            return self._command(node, stdin, arguments)
        if arguments:
            raise UnparsableCommand
        match node.type:
            case "compound_statement" if node.children[0].type == "((":
                self._expander.scan(node)
            case kind if kind in _BLOCKS:
                return self.sequence(children, stdin)
            case "subshell":
                with self.subshell():
                    return self.sequence(children, stdin)
            case "if_statement" | "while_statement":
                with self._conditional_branch():
                    self.sequence(children, stdin)
                return UNKNOWN
            case "for_statement" | "c_style_for_statement" | "case_statement" | "case_item" | "function_definition":
                with self._conditional_branch():
                    self._headed_block(node, stdin)
                return UNKNOWN
            case "variable_assignment":
                self._assignment(node)
            case "declaration_command":
                return self._declaration(node)
            case "test_command" | "unset_command":
                if node.children[0].type == "[" and re.search(r"\s[<>]", node_text(node)):  # the shell would redirect
                    raise UnparsableCommand
                self._expander.scan(node)
            case "comment":
                before = self._source[max(0, node.start_byte - 2) : node.start_byte]
                if before and (before[-1:] not in b" \t\n;&|(" or before[:-1] == b"\\"):  # inside a word: no comment
                    raise UnparsableCommand
            case _:
                raise UnparsableCommand
        return ""

    def _headed_block(self, node: Node, stdin: str | None) -> None:
        """Analyse a `for` loop, a `case` statement or a function definition."""
        variable, values = node.child_by_field_name("variable"), node.children_by_field_name("value")
        body = node.children_by_field_name("body")
        if variable:
            for value in self._expander.words(values) or [UNKNOWN]:
                self.assign(node_text(variable), value)
                self.sequence(body, stdin)
            return
        body = body or [child for child in node.named_children if child not in values]
        for child in node.named_children:
            if child.type in _REDIRECTS or child in body:
                self._statement(child, stdin)
            else:
                self._expander.scan(child)

    def _command(self, node: Node, stdin: str | None, arguments: Sequence[Node]) -> str:
        words = []
        for child in node.children:
            if child.type == "subshell":  # as in `time (…)`
                self._statement(child, stdin)
            elif child.type not in ("variable_assignment", *_REDIRECTS):
                words.append(child)
        expanded = self._expander.words([*words, *arguments])
        # An assignment in front of a command affects neither the command's own arguments nor later commands.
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
        self.assign(node_text(name).partition("[")[0], text if is_plain else UNKNOWN)

    def _declaration(self, node: Node) -> str:
        for child in node.named_children:
            if child.type == "variable_assignment":
                self._assignment(child)
                continue
            name, equals, value = self._expander.value(child).partition("=")
            if equals or not is_literal(name):
                self.assign(name, value)
        return UNKNOWN
