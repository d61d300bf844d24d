"""Turns a syntax tree into the SDK's expressions. What names mean is left to a `Scope`.

No operator is applied to what the text holds: even `2 ** 99` only becomes an expression.
"""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from tensorwire._core.dtypes import MAX_RANK
from tensorwire._core.errors import error, invalid_plan, label
from tensorwire._core.expressions import (
    Column,
    Expression,
    OnColumns,
    Operators,
    Param,
    apply_operator,
    expression,
)
from tensorwire._core.info import checked_name
from tensorwire._core.values import Several

from ...ops.catalog import OPS
from ...ops.framework.declaration import Op
from . import keywords
from .calls import Outputs, bind_arguments, op_called
from .syntax import MAX_LEVELS, TOO_DEEP, ParsedText

# The attributes that every value has.
ARRAY_ATTRIBUTES = ("T", "shape")
COLUMN_FUNCTION = 'column("table", "name")'
TOO_MANY = "with the steps that its text stands for, the plan exceeds max_steps"

_BITWISE = (ast.BitAnd, ast.BitOr, ast.BitXor)
_BINARY: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "true_divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.MatMult: "matmul",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
}
_COMPARISONS: dict[type, str] = {
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
}
_WAYS_OUT: dict[type, str] = {
    ast.IfExp: "write where(condition, a, b)",
    ast.BinOp: "multiply or divide by a power of 2 in place of a shift",
    ast.NamedExpr: "give the value a step of its own",
}
_NOT_FINITE = ("inf", "-inf", "infinity", "-infinity", "nan")
# Beyond these bits no dtype holds an integer.
_MOST_BITS = 1023
# One name may be copied into each of thousands of inputs.
_LONGEST_NAME = 256


class Scope(Protocol):
    """Both methods give a lazy value, a number or `Outputs`, or raise."""

    def name(self, name: str) -> Any: ...

    def member(self, owner: str, name: str) -> Any:
        """What `owner.name` is. None stands for one of the `ARRAY_ATTRIBUTES` of `owner`."""


@dataclass(frozen=True, eq=False)
class Operation:
    expression: Expression
    op: Op
    node: ast.expr


def translate(text: ParsedText, scope: Scope, room: float) -> tuple[Any, list[Operation]]:
    """The text's value, and the operations that give it, each after its operands.

    It stops as soon as these are sure to be more than `room`.
    """
    translator = _Translator(text, scope, room)
    result = translator.result(text.tree)
    if not isinstance(result, Outputs):
        with text.placing(text.tree):
            result = Outputs(_checked_operand(result))
    # `a @ b.T` has no use for the transposition.
    needed, operations = {getattr(result.step, "_key", None)}, []
    for key, operation in reversed(translator.operations.items()):
        if key in needed:
            needed.update(each._key for each in _expressions_in(operation.expression))
            operations.append(operation)
    return result, operations[::-1]


class _Translator:
    def __init__(self, text: ParsedText, scope: Scope, room: float) -> None:
        self._text, self._scope, self._room = text, scope, room
        self._level = 0
        # By the key of each one's expression.
        self.operations: dict[object, Operation] = {}

    def result(self, node: ast.expr, may_be_shape: bool = False) -> Any:
        """A lazy value, a literal, or `Outputs`."""
        if self._level > MAX_LEVELS:
            raise self._text.refusal(node, TOO_DEEP)
        self._level += 1
        result = self._dispatch(node, may_be_shape)
        self._level -= 1
        return result

    def _dispatch(self, node: ast.expr, may_be_shape: bool) -> Any:
        match node:
            case ast.Constant(int(number)) if number.bit_length() > _MOST_BITS:
                raise self._text.refusal(node, "no dtype holds this integer")
            case ast.Constant(None | int() | float() | str() as literal):
                return literal
            case ast.List(items):
                return list(map(self._value, items))
            case ast.Tuple(items):
                return tuple(map(self._value, items))
            case ast.Name():
                name = self._identifier(node)
                with self._text.placing(node):
                    return self._scope.name(name)
            case ast.Attribute():
                return self._attribute(node, may_be_shape)
            case ast.Subscript():
                return self._subscript(node)
            case ast.Call():
                return self._call(node)
            case ast.UnaryOp():
                return self._unary(node)
            case ast.BinOp(op=operator) if type(operator) in _BINARY:
                return self._binary(node)
            case ast.BoolOp(operator, [first, *others]):
                op = keywords.AND if isinstance(operator, ast.And) else keywords.OR
                result = self._operand(first)
                for other in others:
                    result = self._apply(op, node, x=result, y=self._operand(other))
                return result
            case ast.Compare():
                return self._chain(node)
        way_out = _WAYS_OUT.get(type(node), "use operators, indexing and calls of ops")
        raise self._text.refusal(node, f"this syntax is not allowed; {way_out}")

    def _value(self, node: ast.expr, may_be_shape: bool = False) -> Any:
        if not isinstance(result := self.result(node, may_be_shape), Outputs):
            return result
        with self._text.placing(node):
            return result.only()

    def _operand(self, node: ast.expr) -> Any:
        value = self._value(node)
        with self._text.placing(node):
            return _checked_operand(value)

    def _apply(
        self, op: Op, node: ast.expr, attributes: Mapping[str, Any] = {}, /, **inputs: Any
    ) -> Any:
        return self._record(expression(op.name, inputs, attributes), node, op)

    def _record(self, value: Any, node: ast.expr, op: Op | None = None) -> Any:
        """Notes the node as the place of each new expression behind the value."""
        if isinstance(value, Expression) and value._key not in self.operations:
            for operand in _expressions_in(value):
                self._record(operand, node)
            self.operations[value._key] = Operation(value, op or OPS[value._op], node)
            self._room -= value._op != "transpose"  # That may yet be folded into a product.
            if self._room < 0:
                raise error("limit_exceeded", f"{self._text.origin(node).title()}: {TOO_MANY}")
        return value

    def _identifier(self, node: ast.Name | ast.Attribute) -> str:
        name = node.id if isinstance(node, ast.Name) else node.attr
        if len(name) > _LONGEST_NAME:
            raise self._text.refusal(node, f"a name has at most {_LONGEST_NAME} characters")
        if not self._text.written(node).endswith(name):
            raise self._text.refusal(
                node,
                f"Python reads this name as {name!a}, which may be another; use plainer letters, "
                f"or {COLUMN_FUNCTION}",
            )
        return name

    def _attribute(self, node: ast.Attribute, may_be_shape: bool) -> Any:
        name, owner = self._identifier(node), node.value
        if isinstance(owner, ast.Name):
            owners_name = self._identifier(owner)
            with self._text.placing(node):
                if (member := self._scope.member(owners_name, name)) is not None:
                    return member
        x = self.result(owner)
        with self._text.placing(node):
            if name not in ARRAY_ATTRIBUTES:
                return _member_of(x, name, is_path=isinstance(owner, ast.Attribute))
            x = _checked_operand(x.only() if isinstance(x, Outputs) else x)
        if name == "shape" and not may_be_shape:  # Python would join tuples where we would add.
            raise self._text.refusal(
                node,
                "a shape can only be indexed by one axis, or be an argument. Write shape(x) for "
                f"a vector, or {COLUMN_FUNCTION} for a column called shape",
            )
        return self._apply(OPS["shape" if name == "shape" else "transpose"], node, x=x)

    def _subscript(self, node: ast.Subscript) -> Any:
        x = self.result(node.value, may_be_shape=not isinstance(node.slice, ast.Slice | ast.Tuple))
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if len(parts) > 2 * MAX_RANK + 1:
            raise self._text.refusal(node, f"no value has more than {MAX_RANK} axes to index")
        key = tuple(map(self._index, parts))
        position = key[0] if len(key) == 1 else None
        if isinstance(x, Expression) and x._op == "shape" and type(position) in (int, Param):
            self._room += 1  # The whole shape is not needed.
            return self._apply(OPS["size"], node, {"axis": position}, **x._inputs)
        with self._text.placing(node):
            if isinstance(x, Outputs) and not x.is_single:
                return x.at(position)
            x = _checked_operand(x.only() if isinstance(x, Outputs) else x)
            indexed = vars(Operators)["__getitem__"](x, key)  # x may be a list.
        return self._record(indexed, node)

    def _index(self, node: ast.expr) -> Any:
        match node:
            case ast.Slice(lower, upper, step):
                return slice(*(bound and self._value(bound) for bound in (lower, upper, step)))
            case ast.Constant(value) if value is None or value is ...:
                return value
        return self._operand(node)

    def _call(self, node: ast.Call) -> Any:
        name, text = self._callee(node.func), self._text
        if name == "column":
            return self._column(node)
        match name, node.args, node.keywords:
            case "float", [ast.Constant(str(word))], [] if word.lower() in _NOT_FINITE:
                return float(word)
        with text.placing(node):
            op = op_called(name, is_method=isinstance(node.func, ast.Attribute))
        arguments = [self._value(each, may_be_shape=True) for each in node.args]
        by_name: dict[str, Any] = {}
        for keyword in node.keywords:
            if keyword.arg is None or keyword.arg in by_name:
                raise text.refusal(keyword, "give each argument once, and with no **")
            by_name[keyword.arg] = self._value(keyword.value, may_be_shape=True)
        with text.placing(node):
            inputs, attributes = bind_arguments(op, arguments, by_name)
            for given in inputs.values():
                for each in given if isinstance(given, Several) else [given] * (given is not None):
                    _checked_operand(each)
            _check_attributes(attributes)
        return Outputs.of(self._apply(op, node, attributes, **inputs), op, attributes)

    def _callee(self, node: ast.expr) -> str:
        match node:
            case ast.Name(name):
                return name
            case ast.Attribute(ast.Name(owner), name):
                return f"{owner}.{name}"
            case ast.Attribute(_, name):
                return f".{name}"
        raise self._text.refusal(node, "only ops can be called")

    def _column(self, node: ast.Call) -> Column:
        names = [getattr(each, "value", None) for each in node.args]
        are_words = all(isinstance(name, str) and len(name) <= _LONGEST_NAME for name in names)
        if node.keywords or len(names) not in (1, 2) or not are_words:
            raise self._text.refusal(
                node, f"write {COLUMN_FUNCTION}, with strings of at most {_LONGEST_NAME} characters"
            )
        with self._text.placing(node):
            return Column(checked_name(str(names[0]), "table"), *names[1:])

    def _unary(self, node: ast.UnaryOp) -> Any:
        x = self._operand(node.operand)
        match node.op:
            case ast.UAdd():
                return x
            case ast.USub():
                return -x if type(x) in (int, float) else self._apply(OPS["negative"], node, x=x)
            case ast.Not():
                return self._apply(keywords.NOT, node, x=x)
        return self._apply(OPS["invert"], node, x=x)

    def _binary(self, node: ast.BinOp) -> Any:
        operands = [self._operand(node.left), self._operand(node.right)]
        is_literal = not any(isinstance(each, Operators) for each in operands)
        if is_literal and not all(isinstance(each, int | float) for each in operands):
            raise self._text.refusal(node, "lists and strings cannot be joined or repeated here")
        # The SDK refuses Python's True as a likely mistake, but in text it is meant.
        if type(node.op) in _BITWISE:
            operands = [np.bool_(x) if type(x) is bool else x for x in operands]
        with self._text.placing(node):
            result = apply_operator(_BINARY[type(node.op)], *operands)
        return self._record(result, node)

    def _chain(self, node: ast.Compare) -> Any:
        """`a < b < c` is `a < b and b < c`."""
        result, x = None, self._operand(node.left)
        sides = pairwise([node.left, *node.comparators])
        for operator, (left, right) in zip(node.ops, sides, strict=True):
            self._check_parentheses(left, right)
            if isinstance(operator, ast.Is | ast.IsNot):
                if right is not node.comparators[-1] or self._value(right) is not None:
                    raise self._text.refusal(node, "`is` takes only None; compare with ==")
                test, y = self._apply(OPS["is_null"], node, x=x), None
            elif isinstance(operator, ast.In | ast.NotIn):
                test = self._membership(x, y := self._operand(right), node)
            else:
                y = self._operand(right)
                test = self._apply(OPS[_COMPARISONS[type(operator)]], node, x=x, y=y)
            if isinstance(operator, ast.IsNot | ast.NotIn):
                test = self._apply(keywords.NOT, node, x=test)
            result = test if result is None else self._apply(keywords.AND, node, x=result, y=test)
            x = y
        return result

    def _check_parentheses(self, left: ast.expr, right: ast.expr) -> None:
        gap = self._text.between(left, right)
        for side, is_enclosed in ((left, gap.startswith(b")")), (right, gap.endswith(b"("))):
            if isinstance(side, ast.BinOp) and type(side.op) in _BITWISE and not is_enclosed:
                raise self._text.refusal(
                    side,
                    "&, | and ^ bind more tightly than a comparison. Join conditions with `and` "
                    "and `or`, or put this in parentheses if it is meant",
                )

    def _membership(self, x: Any, among: Any, node: ast.Compare) -> Any:
        if isinstance(among, Column):
            if isinstance(x, OnColumns):
                x = self._apply(OPS["expand_dims"], node, {"axis": -1}, x=x)
            matches = self._apply(keywords.EQUAL_IN_LISTS, node, x=among, y=x)
            return self._apply(keywords.ANY_MATCH, node, {"axis": 1}, x=matches)
        if isinstance(among, str | int | float):
            raise self._text.refusal(node, "`in` takes a list on its right; compare with ==")
        op = OPS["isin"] if isinstance(among, list | tuple | Param) else keywords.IN_ONE_LIST
        return self._apply(op, node, x=x, values=among)


def _expressions_in(value: Expression) -> Iterator[Expression]:
    return (each for each in value._operands() if isinstance(each, Expression))


def _member_of(x: Any, name: str, is_path: bool) -> Any:
    if isinstance(x, Outputs) and (x.has(name) or not x.is_single):
        return x.named(name)
    if is_path and isinstance(x, Column) and x.name and len(x.name + name) < _LONGEST_NAME:
        return Column(x.table, f"{x.name}.{name}")
    hint = f"; write {name}(x)" if name in OPS else ""
    raise invalid_plan(f"a value has the attributes T and shape, but not {label(name)}{hint}")


def _checked_operand(value: Any) -> Any:
    if value is None:
        raise invalid_plan("None is not a value here; test for it with `is None`")
    if isinstance(value, list | tuple):
        for item in value:
            if isinstance(_checked_operand(item), Operators):
                raise invalid_plan(
                    "this list can hold only numbers or strings. Join values with stack(a, b), or "
                    "give the whole list as one parameter"
                )
    return value


def _check_attributes(attributes: dict[str, Any]) -> None:
    """In a step's attributes, "$k" would be the parameter k."""
    for name, given in attributes.items():
        for item in given if isinstance(given, list | tuple) else [given]:
            if isinstance(item, str) and item.startswith("$"):
                raise invalid_plan(
                    f"{name} cannot be a string that begins with $. Give such text as a "
                    "parameter, and write a parameter's name with no quotes and no $"
                )
