"""Arithmetic and conditions on a table's columns. The text is interpreted, and never run."""

import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from mcr_core import MCRError, listed
from mcr_tabular.rules.syntax import Call, Literal, Name, Node, parse, unwrapped
from mcr_tabular.schema import CategoryColumn, Schema, level_key

#: In characters. No rule needs more, and a model file may hold any text.
MAX_LENGTH = 5000
#: The longest range in `x %in% 1:5`, which is tested one number at a time.
MAX_RANGE = 200


class Columns(Protocol):
    """`columns[j]` is an array of the compact matrix's column j."""

    def __getitem__(self, index: int, /) -> np.ndarray: ...


Function = Callable[[Columns], np.ndarray]
Operation = Callable[..., np.ndarray]


def _and(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """False and unknown is false."""
    return np.where((a == 0) | (b == 0), 0.0, np.abs(np.sign(a) * np.sign(b)))


def _or(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """True or unknown is true."""
    return _not(_and(_not(a), _not(b)))


def _not(a: np.ndarray) -> np.ndarray:
    return 1 - np.sign(np.abs(a))


def _ifelse(test: np.ndarray, yes: np.ndarray, no: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(test), np.nan, np.where(test != 0, yes, no))


#: By name and number of arguments.
OPERATORS: dict[tuple[str, int], Operation] = {
    ("+", 1): np.positive,
    ("-", 1): np.negative,
    ("!", 1): _not,
    ("+", 2): np.add,
    ("-", 2): np.subtract,
    ("*", 2): np.multiply,
    ("/", 2): np.divide,
    ("^", 2): np.power,
    ("%%", 2): np.mod,
    ("%/%", 2): np.floor_divide,
    ("&", 2): _and,
    ("|", 2): _or,
}
FUNCTIONS: dict[tuple[str, int], Operation] = {
    **{(name, 1): getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "sqrt")},
    **{(name, 1): getattr(np, name) for name in ("abs", "sign", "sin", "cos", "floor", "round")},
    ("ceiling", 1): np.ceil,
    ("as.numeric", 1): np.positive,
    ("as.integer", 1): np.trunc,
    ("log", 2): lambda x, base: np.log(x) / np.log(base),
    ("ifelse", 3): _ifelse,
}
#: Of two or more values in a row.
EXTREMES = {"pmin": np.minimum, "pmax": np.maximum, "min": np.minimum, "max": np.maximum}
#: R takes these over all rows, so their values would change with the fills.
SUMMARIES = ("min", "max", "mean", "median", "sd", "var", "sum", "quantile", "scale")
COMPARISONS: dict[str, Operation] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
CONDITIONS = (*COMPARISONS, "&", "|", "!", "%in%", "in", "not in")
#: A column of the same name comes first, as in R.
CONSTANTS = {"pi": np.pi, "T": True, "F": False}


class Expression:
    """A function of a table's columns, with the meaning that the text has in R.

    A condition gives 1 or 0, and any result is NaN where a gap leaves it open.
    """

    def __init__(self, text: str, schema: Schema) -> None:
        if not isinstance(text, str) or len(text) > MAX_LENGTH:
            raise MCRError(
                f"Give each expression as a string of at most {MAX_LENGTH:,} characters."
            )
        self.text = text
        self.schema = schema
        self.inputs: set[int] = set()  #: the columns that it uses
        try:
            root = parse(text)
            self._function = self._compiled(root)
        except (SyntaxError, RecursionError):
            raise self._unreadable() from None
        self.column = column_index(root, schema, text)  #: if the text is a bare name
        self.is_condition = self._is_logical(root)

    def __call__(self, columns: Columns) -> np.ndarray:
        with np.errstate(all="ignore"):
            result = np.asarray(self._function(columns), float)
        return np.where(np.isinf(result), np.nan, result)

    def __reduce__(self) -> tuple[type, tuple[str, Schema]]:
        return Expression, (self.text, self.schema)

    def _compiled(self, node: Node) -> Function:
        """The function that evaluates a node of the syntax tree."""
        index = column_index(node, self.schema, self.text)
        if index is not None:
            return self._numbers(index)
        match unwrapped(node):
            case Literal(float() | bool() as value):
                return lambda columns: np.array(value, float)
            case Name(name):
                return lambda columns: np.array(CONSTANTS[name], float)
            case Call(comparison, (left, right), ()) if comparison in COMPARISONS:
                return self._compared(COMPARISONS[comparison], left, right)
            case Call("%in%", (left, right)):
                return self._among(left, self._members(right))
            case Call("in" | "not in" as test, (left, Call("c" | "(", members, ()))) if members:
                found = self._among(left, members)
                return _applied(_not, [found]) if test == "not in" else found
            case Call("log", (argument,), (("base", base),)):
                return _applied(FUNCTIONS["log", 2], self._all_compiled([argument, base]))
            case Call("as.numeric" | "as.integer", (argument,), ()) if self._is_factor(argument):
                raise MCRError(
                    f"In {self.text!r}, R would number the levels of {argument.source}, whatever "
                    "they are called. Give the table a column with the numbers that you mean."
                )
            case Call(name, arguments, ()) if name in EXTREMES and len(arguments) > 1:
                return _folded(EXTREMES[name], self._all_compiled(arguments))
            case Call(name) if name in SUMMARIES:
                raise MCRError(
                    f"In {self.text!r}, {name}() is taken over all rows, so it would change with "
                    "the fills. Write the number instead, as in I(age - 50)."
                )
            case Call(name, arguments, ()):
                key = name, len(arguments)
                if operation := OPERATORS.get(key) or FUNCTIONS.get(key):
                    return _applied(operation, self._all_compiled(arguments))
        raise self._unreadable()

    def _all_compiled(self, nodes: Iterable[Node]) -> list[Function]:
        return [self._compiled(node) for node in nodes]

    def _among(self, node: Node, members: Iterable[Node]) -> Function:
        return _folded(_or, [self._compared(operator.eq, node, member) for member in members])

    def _members(self, node: Node) -> list[Node]:
        """The values to the right of `%in%`. A column is refused: R would search all its rows."""
        match node:
            case Call("c" | "(", arguments, ()) if arguments:
                return [member for argument in arguments for member in self._members(argument)]
            case Call(":", (Literal(float() as first), Literal(float() as last))):
                if 0 <= last - first < MAX_RANGE:
                    return [Literal(float(x), str(x)) for x in np.arange(first, last + 1e-9)]
            case Literal() | Call("-", (Literal(),)):
                return [node]
        raise MCRError(
            f"In {self.text!r}, list the values to look for, as in c(1, 2) or c('a', 'b'). To "
            "compare with a column, use ==."
        )

    def _compared(self, compare: Operation, left: Node, right: Node) -> Function:
        """A comparison of a category with a level, on either side, or else of two numbers."""

        def mirrored(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            return compare(b, a)

        def with_gaps(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            return np.where(np.isnan(a) | np.isnan(b), np.nan, compare(a, b))

        return (
            self._compared_with_level(compare, left, right)
            or self._compared_with_level(mirrored, right, left)
            or _applied(with_gaps, self._all_compiled([left, right]))
        )

    def _compared_with_level(self, compare: Operation, name: Node, level: Node) -> Function | None:
        """A comparison by the levels' order. None unless `name` is a category with `level`."""
        index = column_index(name, self.schema, self.text)
        level = unwrapped(level)
        if index is None or not isinstance(level, Literal):
            return None
        column = self.schema.columns[index]
        if not isinstance(column, CategoryColumn):
            return None
        keys = [level_key(known) for known in column.all_levels]
        key = level_key(level.value)
        if key in keys:
            rank = column.ranks[keys.index(key)]
            return self._looked_up(compare(column.ranks, rank), index)
        if isinstance(level.value, str):
            raise MCRError(
                f"{column.name!r} has no level {level.value!r}, which {self.text!r} uses. "
                f"It has {listed(map(repr, column.all_levels))}."
            )
        return None

    def _numbers(self, index: int) -> Function:
        """A column's values. A category whose levels are numbers gives those numbers."""
        column = self.schema.columns[index]
        if not isinstance(column, CategoryColumn):
            self.inputs.add(index)
            return lambda columns: columns[index]
        if any(isinstance(level, str) for level in column.all_levels):
            raise MCRError(
                f"{column.name!r} is a category, and {self.text!r} uses it as a number. Compare it "
                f"with a level, as in {column.name} == {column.levels[0]!r}."
            )
        return self._looked_up(column.all_levels, index)

    def _looked_up(self, by_level: ArrayLike, index: int) -> Function:
        """The function that gives each row its level's entry of `by_level`, or NaN for a gap."""
        self.inputs.add(index)
        table = np.append(np.asarray(by_level, float), np.nan)
        return lambda columns: table[np.nan_to_num(columns[index], nan=-1).astype(int)]

    def _is_factor(self, node: Node) -> bool:
        """Whether the node is a column of categorical dtype, which R would hold as a factor."""
        index = column_index(node, self.schema, self.text)
        if index is None:
            return False
        column = self.schema.columns[index]
        return isinstance(column, CategoryColumn) and column.categories is not None

    def _is_logical(self, node: Node) -> bool:
        match unwrapped(node):
            case Call("ifelse", (_, yes, no)):
                return self._is_logical(yes) and self._is_logical(no)
            case Call(function):
                return function in CONDITIONS
            case Literal(value):
                return isinstance(value, bool)
        return False

    def _unreadable(self) -> MCRError:
        functions = [*dict.fromkeys(name for name, _ in FUNCTIONS), "pmin", "pmax"]
        return MCRError(
            f"Cannot read {self.text!r}. Use columns, numbers, + - * / ^ %% %/%, comparisons such "
            f"as ==, %in%, & | !, and the functions {listed(functions, len(functions))}. Put "
            "levels in quotes, and names with spaces in `backticks`."
        )


def column_index(node: Node, schema: Schema, text: str) -> int | None:
    """The place of the column, if the node is the name of one. `text` is for messages."""
    node = unwrapped(node)
    if not isinstance(node, Name):
        return None
    names = {str(name): name for name in [*schema.passed, *schema.names]}
    if node.name in CONSTANTS and node.name not in names:
        return None
    return schema.index(names.get(node.name, node.name), f"for {text!r}")


def _applied(operation: Operation, arguments: Iterable[Function]) -> Function:
    """The function that evaluates the arguments, and applies the operation to them."""
    parts = list(arguments)
    return lambda columns: operation(*(part(columns) for part in parts))


def _folded(operation: Operation, arguments: Iterable[Function]) -> Function:
    """As `_applied`, for an operation on two values and any number of arguments."""
    return _applied(lambda *values: reduce(operation, values), arguments)
