"""Every setting is read somewhere. One that is not would be accepted and do nothing.

A read is `holder.name`, where the holder is traced to a settings class through annotations, assignments and loops.
A list or mapping of sections counts as that section. Attributes of other classes are told apart only by their names.
"""

import ast
import inspect
import typing
from collections import defaultdict

import pytest

from core.settings.section import Section
from gateway.config import schema
from tests.world.gateways import PROJECT

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
SETTINGS = [setting for setting in schema.ROOT.walk() if setting.owner]
# These are read from the parsed file, before validation.
READ_BEFORE_VALIDATION = {"KanbanSection.database_url", "KanbanSection.machine_name", "PluginsSection.load"}
CLASSES = {base.__name__: base for each in SETTINGS for base in each.owner.__mro__ if issubclass(base, Section)}


def definition(section, name):
    """Name a field after the first class that declares it, which is the same for all that inherit it."""
    return [f"{base.__name__}.{name}" for base in section.__mro__ if name in inspect.get_annotations(base)][-1]


def sections_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return {annotation}
    return set().union(*map(sections_in, typing.get_args(annotation)))


def sections_named(annotation):
    names = (node.id for node in ast.walk(annotation) if isinstance(node, ast.Name)) if annotation else ()
    return {CLASSES[name] for name in names if name in CLASSES}


class ReadFinder:
    def __init__(self, sources):
        self.reads = set()
        self.members = defaultdict(set)  # the sections that an attribute or function of this name gives
        trees = [ast.parse(source) for source in sources]
        for tree in trees:
            self.note_members(tree)
        for tree in (*trees, *trees):  # twice, since an attribute may be assigned in a later file than it is read
            self.visit(tree, {})

    def note_members(self, scope):
        for node in scope.body:
            if isinstance(node, FUNCTIONS):
                self.members[node.name] |= sections_named(node.returns)
            elif isinstance(node, ast.AnnAssign) and getattr(scope, "name", None) not in CLASSES:
                self.members[node.target.id] |= sections_named(node.annotation)
            elif isinstance(node, ast.ClassDef):
                self.note_members(node)

    def visit(self, node, variables):
        """Note the reads under `node`, and return the sections that it may evaluate to."""
        match node:
            case ast.ClassDef():
                variables = variables | {"self": sections_named(ast.Name(node.name))}
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
                variables = dict(variables)
            case ast.arg() if node.arg != "self":
                variables[node.arg] = sections_named(node.annotation)
            case ast.Name():
                return variables.get(node.id, self.members[node.id])
            case ast.Attribute():
                return self.read(self.visit(node.value, variables), node.attr)
            case ast.Call():
                arguments = [self.visit(argument, variables) for argument in (*node.args, *node.keywords)]
                is_passed_through = isinstance(node.func, ast.Name) and node.func.id in ("reversed", "sorted", "list")
                return set().union(*arguments) if is_passed_through else self.visit(node.func, variables)
            case ast.Assign():
                for target in node.targets:
                    self.assign(target, node.value, variables)
                return set()
            case ast.NamedExpr():
                return self.assign(node.target, node.value, variables)
            case ast.AnnAssign(target=ast.Name(id=name), value=value) if value:
                variables[name] = self.visit(value, variables) | sections_named(node.annotation)
            case ast.For() | ast.comprehension():
                self.assign(node.target, node.iter, variables)
        children = sorted(ast.iter_child_nodes(node), key=lambda child: not isinstance(child, ast.comprehension))
        return set().union(*(self.visit(child, variables) for child in children))

    def assign(self, target, value, variables):
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple) and len(target.elts) == len(value.elts):
            for pair in zip(target.elts, value.elts, strict=True):
                self.assign(*pair, variables)
            return set()
        sections = self.visit(value, variables)
        for each in target.elts if isinstance(target, ast.Tuple) else [target]:
            if isinstance(each, ast.Name):
                variables[each.id] = sections
            elif isinstance(each, ast.Attribute):
                self.members[each.attr] |= sections
        return sections

    def read(self, holders, name):
        if name in ("get", "items", "values", "model_copy"):
            return holders
        owners = [holder for holder in holders if name in holder.model_fields]
        self.reads |= {definition(owner, name) for owner in owners}
        if owners:
            return set().union(*(sections_in(owner.model_fields[name].annotation) for owner in owners))
        return self.members[name]


def test_every_setting_is_read():
    paths = (path for package in ("core", "adapters", "gateway") for path in (PROJECT / package).rglob("*.py"))
    reads = ReadFinder(path.read_text() for path in paths).reads
    values = (each for each in SETTINGS if not any(child.owner for child in each.walk()))
    assert {definition(each.owner, each.key[-1]) for each in values} - reads == READ_BEFORE_VALIDATION


@pytest.mark.parametrize(
    ("body", "is_read"),
    [
        ("return settings.kanban.failure_limit", True),
        ("kanban, other = settings.kanban, card; return kanban.failure_limit", True),
        ("return card.failure_limit", False),
        ("kanban, other = settings.kanban, card; return other.failure_limit", False),
        ("return 'settings.kanban.failure_limit'", False),
    ],
)
def test_only_a_read_from_the_section_counts(body, is_read):
    reads = ReadFinder([f"def function(settings: Settings, card): {body}"]).reads
    assert any(name.endswith(".failure_limit") for name in reads) == is_read
