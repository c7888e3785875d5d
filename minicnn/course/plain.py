"""An op's source as plain array code: one special case of it, with its helpers written out.

A rule is "pattern -> replacement", both Python expressions. A name such as `_x` stands for any
expression. An assignment goes if a rule turns its target into a constant, or into its value.
When an op changes, print its exercise with --solution, and mend its rules in lessons.py.
"""

import ast
import copy
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from .. import backend

RULES = """
    total(_x, _axis) -> _x.sum(_axis, keepdims=True)
    sum_over(xp, _axis, _f, _x) -> total(_f(xp, _x), _axis)
    sum_over(xp, _axis, _f, _x, _y) -> total(_f(xp, _x, _y), _axis)
    dot_over(xp, _axis, _x, _y) -> total(_x * _y, _axis)
    column_sums(xp, _x) -> _x.sum(0)
    gather_dot(xp, _x, _table, _ids) -> (_x[:, None] * _table[_ids]).sum(2)
    gather_sum(xp, _weights, _table, _ids) -> (_weights[:, :, None] * _table[_ids]).sum(1)
    raw(_op) -> _op;  backend.normal_cdf -> normal_cdf;  backend.add_at -> add_at
    math.sqrt(_x) -> _x**0.5;  math.pi -> np.pi
    wide(_dtype) -> _dtype;  _x.astype(_dtype, copy=False) -> _x;  g.shape == shape -> False
    _x if True else _y -> _x;  _x if False else _y -> _y
    _x * 1 -> _x;  1 * _x -> _x;  _x - 0 -> _x
"""
# These are clearer as functions.
KEPT_APART = "normal_cdf", "logistic", "gelu_gradient", "scatter_sum", "unbroadcast"


class Rewriter:
    def __init__(self, rules: str = "") -> None:
        own = split(rules)
        self.rules = {rule: [*map(expression, rule.split("->"))] for rule in own + split(RULES)}
        self.unused = set(own)  # any left at the end were written for an older op
        self.scope: dict[str, Any] = dict(vars(backend))  # what the names in the code mean

    def load(self, function: Callable[..., Any]) -> Any:
        """Its definition. A backward pass that is a lambda becomes an inner function."""
        function = inspect.unwrap(function)
        self.scope = function.__globals__ | self.scope
        node: Any = ast.parse(inspect.getsource(function)).body[0]
        del node.body[: bool(ast.get_docstring(node))]
        result = getattr(node.body[-1].value, "elts", [])  # what it returns
        if result and isinstance(result[-1], ast.Lambda):
            inner = f"def backward(g): return {ast.unparse(result[-1].body)}"
            node.body.insert(-1, ast.parse(inner).body[0])
            result[-1] = ast.Name("backward")
        return node

    def body(self, statements: list[Any]) -> list[Any]:
        return [simple for statement in statements for simple in self.statement(statement)]

    def statement(self, node: Any) -> list[Any]:
        """None, one or several plain statements that do what this one does."""
        if isinstance(node, ast.If):  # it either refuses bad input, or a rule decides it
            refuses = isinstance(node.body[-1], ast.Raise)
            runs = not refuses and ast.literal_eval(self.visit(node.test))
            return self.body(node.body if runs else node.orelse)
        if isinstance(node, (ast.FunctionDef, ast.For)):
            node.body = self.body(node.body)
            return [self.visit(node) if isinstance(node, ast.For) else node]
        if ast.unparse(node).startswith("backend.check_"):
            return []
        node = self.visit(node)
        return (
            self.assignment(node.targets[0], node.value) if isinstance(node, ast.Assign) else [node]
        )

    def assignment(self, target: Any, value: Any) -> list[Any]:
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            return self.body([assign(*pair) for pair in zip(target.elts, value.elts)])
        is_place = isinstance(target, (ast.Name, ast.Tuple, ast.Subscript))
        if not is_place or ast.unparse(target) == ast.unparse(value):
            return []
        if not (helper := self.helper(value)):
            return [assign(target, value)]
        first, names = arguments(helper, value)
        *steps, last = (fill(step, names) for step in helper.body)
        if steps and isinstance(steps[-1], ast.FunctionDef):  # y, its_backward = another_op(...)
            self.scope[target.elts[1].id] = steps.pop()
            last.value.elts[1] = target.elts[1]
        return self.body([*first, *steps, assign(target, last.value)])

    def helper(self, node: Any) -> Any:
        """The definition of the function that this node calls, if it is to be written out."""
        name = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
        found = None if name in KEPT_APART else self.scope.get(name)
        return self.load(found) if inspect.isfunction(found) else found

    def visit(self, node: Any) -> Any:
        """Apply the rules, from the outside in, until none fits."""
        before = ast.dump(node)
        for rule, (pattern, replacement) in self.rules.items():
            names: dict[str, Any] = {}
            if matches(pattern, node, names):
                self.unused.discard(rule)
                return self.visit(fill(replacement, names))
        if (helper := self.helper(node)) and len(helper.body) == 1:
            first, names = arguments(helper, node, inside_expression=True)
            if not first:
                return self.visit(fill(helper.body[0].value, names))
        node = with_children(node, self.visit)
        return node if ast.dump(node) == before else self.visit(node)


def arguments(
    helper: Any, call: Any, inside_expression: bool = False
) -> tuple[list[Any], dict[str, Any]]:
    """Assignments for the arguments that need a name, and what to put for the other parameters."""
    names, given = [a.arg for a in helper.args.args], list(call.args)
    first, others = [], helper.args.kwonlyargs
    values = dict(zip(names[::-1], helper.args.defaults[::-1]))
    values |= dict(zip((a.arg for a in others), helper.args.kw_defaults))
    if isinstance(given[-1], ast.Starred):
        rest = given.pop().value
        if isinstance(rest, ast.Tuple):
            given += rest.elts
        else:
            first.append(assign(expression(", ".join(names[len(given) :])), rest))
    if helper.args.vararg:
        values[helper.args.vararg.arg] = ast.Tuple(given[len(names) :])
    for name, value in zip(names, given):
        if (
            isinstance(value, ast.Call)
            and mentions(helper.body).count(name) > 1
            and not inside_expression
        ):
            first.append(assign(ast.Name(name), value))
        else:
            values[name] = value
    return first, values


def matches(pattern: Any, node: Any, names: dict[str, Any]) -> bool:
    """Whether the node has the pattern's form. `names` gets what each `_x` stands for."""
    if isinstance(pattern, ast.Name) and pattern.id.startswith("_"):
        names[pattern.id] = node
        return isinstance(node, ast.expr)
    if type(pattern) is not type(node):
        return False
    if isinstance(pattern, list):
        return len(pattern) == len(node) and all(
            matches(*both, names) for both in zip(pattern, node)
        )
    if isinstance(pattern, ast.AST):
        fields = (field for field in pattern._fields if field != "ctx")
        return all(
            matches(getattr(pattern, f, None), getattr(node, f, None), names) for f in fields
        )
    return bool(pattern == node)


def fill(node: Any, names: dict[str, Any]) -> Any:
    """A copy, with these expressions in place of those names."""
    if isinstance(node, ast.Name):
        return copy.deepcopy(names.get(node.id, node))
    return with_children(node, lambda child: fill(child, names))


def with_children(node: Any, change: Callable[[Any], Any]) -> Any:
    def changed(x: Any) -> Any:
        return (
            [*map(changed, x)]
            if isinstance(x, list)
            else change(x)
            if isinstance(x, ast.AST)
            else x
        )

    node = copy.copy(node)
    vars(node).update({field: changed(value) for field, value in ast.iter_fields(node)})
    return node


def mentions(nodes: Iterable[Any]) -> list[str]:
    return [x.id for node in nodes for x in ast.walk(node) if isinstance(x, ast.Name)]


def assign(target: Any, value: Any) -> ast.Assign:
    return ast.Assign([target], value, lineno=0)


def expression(text: str) -> Any:
    return ast.parse(text.strip(), mode="eval").body


def split(rules: str) -> list[str]:
    return [rule.strip() for rule in rules.replace(";", "\n").splitlines() if rule.strip()]
