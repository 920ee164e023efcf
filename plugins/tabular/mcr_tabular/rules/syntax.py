"""R's grammar of expressions, which formulas share, by precedence climbing.

Python's parser cannot serve: it gives `^ & | :` and `%in%` other precedences, or none. Its
spellings are read too wherever R would reject them: `**`, `and`, `or`, `not`, `in`, lists in
brackets and `0 < x <= 1`.
"""

import re
from dataclasses import dataclass, field

TOKEN = re.compile(
    r"""\s*(?:
    (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?L?)
    |(?P<text>"[^"]*"|'[^']*')
    |(?P<operator>not\s+in(?![\w.])|(?:and|or|not|in)(?![\w.])
        |%[^%\s]*%|\*\*|&&|\|\||[<>=!]=|[-+*/^:~<>=!&|(){}\[\],])
    |(?P<name>`[^`]*`|(?:[^\W\d]|\.)[\w.]*)
    )""",
    re.VERBOSE,
)
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=", "in", "not in")
SYNONYMS = {"**": "^", "&&": "&", "and": "&", "||": "|", "or": "|", "not": "!"}
#: Higher binds tighter, as in R's help page "Syntax".
BINARY = {
    "~": 1,
    "|": 2,
    "&": 3,
    **dict.fromkeys(COMPARISONS, 5),
    **dict.fromkeys(("+", "-"), 6),
    **dict.fromkeys(("*", "/"), 7),
    **dict.fromkeys(("%%", "%/%", "%in%"), 8),
    ":": 9,
    "^": 11,
}
UNARY = {"!": 4, "+": 10, "-": 10}
TRUTHS = {"TRUE": True, "True": True, "FALSE": False, "False": False}


@dataclass(frozen=True)
class Literal:
    value: float | bool | str
    source: str = field(compare=False)


@dataclass(frozen=True)
class Name:
    name: str
    source: str = field(compare=False)


@dataclass(frozen=True)
class Call:
    """As in R, an operator is a call, and so is a pair of brackets."""

    function: str
    arguments: tuple["Node", ...]
    named: tuple[tuple[str, "Node"], ...]
    source: str = field(compare=False)


Node = Literal | Name | Call


@dataclass(frozen=True)
class Token:
    kind: str
    text: str
    start: int
    end: int


def parse(text: str) -> Node:
    """The tree of a text. Raises `SyntaxError` if it has none.

    >>> parse("-x^2").function, parse("a + b %in% c").function
    ('-', '+')
    """
    parser = _Parser(text)
    root = parser.expression()
    if parser.next.kind != "end":
        raise SyntaxError(text)
    return root


def unwrapped(node: Node) -> Node:
    """Without the brackets and `I()` around it, which leave a value as it is."""
    while isinstance(node, Call) and node.function in ("(", "I"):
        if len(node.arguments) != 1 or node.named:
            break
        node = node.arguments[0]
    return node


def _tokens(text: str) -> list[Token]:
    tokens = []
    position = 0
    while match := TOKEN.match(text, position):
        kind = str(match.lastgroup)
        spelling = match[kind]
        if kind == "operator":
            spelling = SYNONYMS.get(spelling, " ".join(spelling.split()))
        position = match.end()
        tokens.append(Token(kind, spelling, match.start(kind), position))
    if text[position:].strip():
        raise SyntaxError(text)
    return [*tokens, Token("end", "", len(text), len(text))]


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = _tokens(text)
        self.position = 0

    @property
    def next(self) -> Token:
        return self.tokens[self.position]

    def expression(self, tighter_than: int = 0) -> Node:
        """Read on for as long as the operators have a precedence above `tighter_than`."""
        start = self.next.start
        left = self._operand()
        compared = None  # the right side of the comparison just read
        while BINARY.get(self.next.text, 0) > tighter_than:
            operator = self._take().text
            precedence = BINARY[operator]
            if operator == "^":
                precedence -= 1  # It groups from the right: 2^3^2 is 2^9.
            right = self.expression(precedence)
            if compared is not None and operator in COMPARISONS:
                link = self._call(operator, [compared, right], start)
                left = self._call("&", [left, link], start)
            else:
                left = self._call(operator, [left, right], start)
            compared = right if operator in COMPARISONS else None
        return left

    def _operand(self) -> Node:
        token = self._take()
        if token.kind == "number":
            return Literal(float(token.text.removesuffix("L")), token.text)
        if token.kind == "text":
            return Literal(token.text[1:-1], token.text)
        if token.text in TRUTHS:
            return Literal(TRUTHS[token.text], token.text)
        if token.kind == "name" and self._skip("("):
            return self._list(token.text.removeprefix("np."), ")", token.start)
        if token.kind == "name":
            return Name(token.text.strip("`"), token.text)
        if token.text in UNARY:
            return self._call(token.text, [self.expression(UNARY[token.text])], token.start)
        if token.text == "(":
            return self._list("(", ")", token.start)
        if token.text == "[":
            return self._list("c", "]", token.start)
        if token.text == "{":
            return self._list("I", "}", token.start)
        raise SyntaxError(self.text)

    def _list(self, function: str, closing: str, start: int) -> Call:
        """Read the arguments of a call, up to its `closing` bracket."""
        arguments = []
        named = []
        while not self._skip(closing):
            if self.next.kind == "name" and self.tokens[self.position + 1].text == "=":
                name = self._take().text
                self._take()
                named.append((name, self.expression()))
            else:
                arguments.append(self.expression())
            if not self._skip(",") and self.next.text != closing:
                raise SyntaxError(self.text)
        return Call(function, tuple(arguments), tuple(named), self._since(start))

    def _call(self, function: str, arguments: list[Node], start: int) -> Call:
        return Call(function, tuple(arguments), (), self._since(start))

    def _since(self, start: int) -> str:
        """The text from `start` to the end of the last token that was taken."""
        return self.text[start : self.tokens[self.position - 1].end]

    def _take(self) -> Token:
        token = self.next
        if token.kind == "end":
            raise SyntaxError(self.text)
        self.position += 1
        return token

    def _skip(self, operator: str) -> bool:
        """Take the next token if it is this operator, and say whether it was."""
        if self.next.text != operator:
            return False
        self.position += 1
        return True
