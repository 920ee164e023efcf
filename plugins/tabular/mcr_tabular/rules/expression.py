"""Arithmetic and conditions on a table's columns. The text is interpreted, and never run."""

import ast
import operator
import re
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from mcr_core import MCRError, listed
from mcr_tabular.schema import CategoryColumn, Schema, level_key

MAX_LENGTH = 5000
TOKEN = re.compile(
    r"""`[^`]*`|"[^"]*"|'[^']*'|[\d.]+(?:[eE][-+]?\d+)?|[^\W\d][\w.]*|&+|\|+|!=?|\^"""
)
#: Python's spelling of what R and Stata users type.
SPELLINGS = {"&": " and ", "|": " or ", "!": " not ", "^": "**", "TRUE": "True", "FALSE": "False"}
KEYWORDS = {"and", "or", "not", "in", "True", "False", "!="}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs")},
    "I": np.positive,
    "min": lambda *terms: reduce(np.minimum, terms),
    "max": lambda *terms: reduce(np.maximum, terms),
}
OPERATORS: dict[type, Callable[..., Any]] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide},
    **{ast.Pow: np.power, ast.USub: np.negative, ast.UAdd: np.positive},
    ast.Not: lambda a: 1 - np.sign(np.abs(a)),
    # False and unknown is false; true or unknown is true.
    ast.And: lambda a, b: np.where((a == 0) | (b == 0), 0, np.sign(np.abs(a * b))),
    ast.Or: lambda a, b: np.where((abs(a) > 0) | (abs(b) > 0), 1, np.abs(a) + np.abs(b)),
}
COMPARISONS: dict[type, Callable[..., Any]] = {
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le},
    **{ast.Gt: operator.gt, ast.GtE: operator.ge, ast.In: operator.eq, ast.NotIn: operator.ne},
}
Function = Callable[[Any], Any]


class Expression:
    """A function of `columns`, where `columns[j]` is an array of the compact matrix's column j.

    A condition gives 1 or 0, and any result is NaN where a gap leaves it open.
    """

    def __init__(self, text: str, schema: Schema) -> None:
        if not isinstance(text, str) or len(text) > MAX_LENGTH:
            raise MCRError(f"An expression is a text of at most {MAX_LENGTH:,} characters.")
        self.text, self.schema = text, schema
        self.inputs: set[int] = set()
        try:
            root = ast.parse(TOKEN.sub(self._respelt, text).strip(), mode="eval").body
            self._function = self._compiled(root)
        except (SyntaxError, RecursionError, OverflowError):
            raise self._unreadable() from None
        self.column = _column(root)  #: if the text is a bare name
        self.is_condition = isinstance(root, ast.Compare | ast.BoolOp)

    def __call__(self, columns: Any) -> np.ndarray:
        with np.errstate(all="ignore"):
            result = np.asarray(self._function(columns), float)
        return np.where(np.isinf(result), np.nan, result)

    def __reduce__(self) -> tuple[type, tuple[str, Schema]]:
        return Expression, (self.text, self.schema)

    def _respelt(self, match: re.Match[str]) -> str:
        token = match[0]
        if token[0] in "'\".0123456789" or token in KEYWORDS:
            return token
        if spelling := SPELLINGS.get(token[0] if token[0] in "&|" else token):
            return spelling
        if match.string[match.end() :].lstrip().startswith("("):
            return token.removeprefix("np.")
        name = token.strip("`")
        names = {str(each): each for each in [*self.schema.passed, *self.schema.names]}
        self.inputs.add(index := self.schema.index(names.get(name, name), f"for {self.text!r}"))
        return f" _{index} "

    def _compiled(self, node: ast.expr) -> Function:
        match node:
            case ast.Constant(value=int() | float() as value):
                number = np.float64(value)
                return lambda columns: number
            case ast.Name() if (index := _column(node)) is not None:
                return self._numbers(index)
            case ast.BinOp(left, op, right) if type(op) in OPERATORS:
                return _applied(OPERATORS[type(op)], map(self._compiled, (left, right)))
            case ast.UnaryOp(op, operand) if type(op) in OPERATORS:
                return _applied(OPERATORS[type(op)], [self._compiled(operand)])
            case ast.BoolOp(op, values):
                return _joined(type(op), map(self._compiled, values))
            case ast.Compare(left, ops, rest) if all(type(op) in COMPARISONS for op in ops):
                return _joined(ast.And, map(self._compared, [left, *rest], ops, rest))
            case ast.Call(ast.Name(name), [_, *more] as terms, []) if name in FUNCTIONS:
                if not more or name in ("min", "max"):
                    return _applied(FUNCTIONS[name], map(self._compiled, terms))
        raise self._unreadable()

    def _compared(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Function:
        if isinstance(op, ast.In | ast.NotIn) and isinstance(right, ast.List | ast.Tuple):
            tests = [self._compared(left, op, each) for each in right.elts or [ast.Name("")]]
            return _joined(ast.Or if isinstance(op, ast.In) else ast.And, tests)
        compare, index = COMPARISONS[type(op)], _column(left)
        column = None if index is None else self.schema.columns[index]
        if isinstance(column, CategoryColumn) and isinstance(right, ast.Constant):
            keys = [level_key(level) for level in column.all_levels]
            if (key := level_key(right.value)) in keys:
                return _looked_up(compare(column.ranks, column.ranks[keys.index(key)]), index)
            if isinstance(right.value, str):
                raise MCRError(
                    f"{column.name!r} has no level {right.value!r}, as {self.text!r} says. "
                    f"It has {listed(map(repr, column.all_levels))}."
                )
        sides = map(self._compiled, (left, right))
        return _applied(lambda a, b: np.where(np.isnan(a + b), np.nan, compare(a, b)), sides)

    def _numbers(self, index: int) -> Function:
        column = self.schema.columns[index]
        if not isinstance(column, CategoryColumn):
            return lambda columns: columns[index]
        if any(isinstance(level, str) for level in column.all_levels):
            raise MCRError(
                f"{column.name!r} is a category, and {self.text!r} uses it as a number. Compare it "
                f"with a level, as in {column.name} == {column.levels[0]!r}."
            )
        return _looked_up(column.all_levels, index)

    def _unreadable(self) -> MCRError:
        return MCRError(
            f"Cannot read {self.text!r}. Use columns, numbers, + - * / **, comparisons such as ==, "
            f"and, or, not, and the functions {listed(FUNCTIONS, 20)}. Put levels in quotes, and "
            "names with spaces in `backticks`."
        )


def _column(node: ast.expr) -> int | None:
    return int(node.id[1:]) if isinstance(node, ast.Name) and node.id.startswith("_") else None


def _applied(function: Callable[..., Any], terms: Any) -> Function:
    parts = list(terms)
    return lambda columns: function(*(part(columns) for part in parts))


def _joined(op: type, terms: Any) -> Function:
    return _applied(lambda *values: reduce(OPERATORS[op], values), terms)


def _looked_up(by_level: Any, index: int | None) -> Function:
    table = np.append(np.asarray(by_level, float), np.nan)
    return lambda columns: table[np.nan_to_num(columns[index], nan=-1).astype(int)]
