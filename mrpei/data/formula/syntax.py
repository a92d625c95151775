"""Strict parsing of a formula: each token takes effect, or is an error that gives its position.

formulae stops at the first token that does not continue an expression, and its operators discard
operands that they do not support. These subclasses of its scanner, parser and resolver raise
an error instead.
"""

import operator
from typing import Any

from formulae.expr import Assign, Binary, Grouping, Literal, Unary, Variable
from formulae.parser import ParseError, Parser
from formulae.resolver import Resolver
from formulae.scanner import ScanError, Scanner
from formulae.terms import GroupSpecificTerm, Intercept, Model, NegatedIntercept, Response, Term
from formulae.token import Token

from mrpei.core.errors import InputError

_OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    ":": operator.matmul,
    "*": operator.mul,
    "/": operator.truediv,
    "**": operator.pow,
    "|": operator.or_,
}
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_ARITHMETIC_REMEDY = "Put arithmetic and comparisons inside I(), as in I(age**2) or I(age > 30)."
_GROUP_REMEDY = "Add each group-specific term in its own parentheses, as in sex + (1|area)."
_DEFAULT_REMEDY = "Join terms with '+', and put backticks around a column name that is not a word."
_NOTHING_TO_REMOVE = (
    "'-' removes no earlier term. Write a difference as I(a - b), and put backticks around a "
    "column name that has a hyphen."
)
_REMEDIES = {
    "|": _GROUP_REMEDY,
    ",": "Join terms with '+', not with commas.",
    ")": "Remove it, or add the matching '(' or the missing term.",
    "^": "Write a power with '**', as in I(age**2).",
    "~": "A formula has at most one '~', after the response.",
    ".": "List the columns, joined with '+'.",
    "": "Add the missing term or ')'.",
    **dict.fromkeys(("=", *_COMPARISONS), _ARITHMETIC_REMEDY),
}


class _PositionedError(Exception):
    """A syntax error, with the arguments (position, message)."""


def _build_token_error(position: int, text: str) -> _PositionedError:
    problem = f"unexpected {text!r}" if text else "unexpected end"
    return _PositionedError(position, f"{problem}. {_REMEDIES.get(text, _DEFAULT_REMEDY)}")


class _StrictScanner(Scanner):
    """Gives each token its `position` in the formula."""

    def scan_token(self) -> None:
        try:
            super().scan_token()
        except (ScanError, ValueError) as error:
            raise _build_token_error(self.start, self.code[self.start]) from error

    def add_token(self, kind: str, literal: Any = None) -> None:
        super().add_token(kind, literal)
        self.tokens[-1].position = self.start
        if kind == "TILDE" and any(token.kind == kind for token in self.tokens[:-1]):
            raise _build_token_error(self.start, "~")

    def char(self) -> None:
        self.add_token("STRING", self._read_quoted_text())

    def backquote(self) -> None:
        self._read_quoted_text()
        self.add_token("BQNAME")

    def _read_quoted_text(self) -> str:
        quote = self.code[self.start]
        if (end := self.code.find(quote, self.start + 1)) < 0:
            raise _PositionedError(self.start, f"unclosed quote. Add the closing {quote}.")
        self.current = end + 1
        return self.code[self.start + 1 : end]


class _StrictParser(Parser):
    """Consumes every token, and gives each operand its `position`."""

    def parse_formula(self) -> tuple[Any, Any]:
        """Return the response, which may be None, and the right side with its intercept."""
        try:
            response = None
            if any(token.kind == "TILDE" for token in self.tokens):
                if not self.check("TILDE"):
                    is_subscripted = self.tokens[self.current + 1].kind == "LEFT_BRACKET"
                    response = super().primary() if is_subscripted else self.call()
                self.consume("TILDE", "")
            implicit = [Token("NUMBER", "1", 1), Token("PLUS", "+")]
            for token in implicit:
                token.position = self.peek().position
            self.tokens[self.current : self.current] = implicit
            right_side = self.addition()
            if not self.at_end():
                raise ParseError
        except ParseError as error:
            raise _build_token_error(self.peek().position, self.peek().lexeme) from error
        return response, right_side

    def primary(self) -> Any:
        position = self.peek().position
        node = super().primary()
        node.position = position
        if isinstance(node, Variable) and node.level is not None:
            remedy = f"I({node.name.lexeme} == {node.level.value!r})"
            raise _PositionedError(position, f"a predictor takes no [level]. Write {remedy}.")
        return node

    def finishcall(self, expr: Any) -> Any:
        position = self.previous().position
        call = super().finishcall(expr)
        if not isinstance(expr, Variable) or any(_has_operator(x, "|") for x in call.args):
            raise _PositionedError(position, "unexpected '('. Add '+' before it.")
        keywords = [x.name.name.lexeme for x in call.args if isinstance(x, Assign)]
        if len(set(keywords)) < len(keywords):
            raise _PositionedError(position, "a keyword argument is repeated. Give each once.")
        call.position = expr.position
        return call

    def comparison(self) -> Any:
        node = super().comparison()
        if _has_operator(node, *_COMPARISONS) and _has_operator(node.left, *_COMPARISONS):
            raise _PositionedError(
                node.operator.position,
                "comparisons can't be chained. Multiply them, as in I((18 < age) * (age < 30)).",
            )
        return node

    def multiple_interaction(self) -> Any:
        node = super().multiple_interaction()
        # formulae reads -x**2 as (-x)**2 and x**y**z as (x**y)**z, unlike Python and R.
        if _has_operator(node, "**") and isinstance(node.left, Unary | Binary):
            raise _PositionedError(
                node.operator.position,
                "the base of '**' is ambiguous. Add parentheses, as in I(-(age**2)).",
            )
        return node


def _has_operator(node: Any, *symbols: str) -> bool:
    return isinstance(node, Binary) and node.operator.lexeme in symbols


class _StrictResolver(Resolver):
    """Rejects each operation that would discard one of its operands."""

    def __init__(self) -> None:
        super().__init__(None)
        self._depth = 0

    def visitGroupingExpr(self, expr: Grouping) -> Any:  # noqa: N802
        self._depth += 1
        terms = super().visitGroupingExpr(expr)
        self._depth -= 1
        return terms

    def visitAssignExpr(self, expr: Assign) -> Any:  # noqa: N802
        raise _build_token_error(expr.name.position, "=")

    def visitUnaryExpr(self, expr: Unary) -> Any:  # noqa: N802
        if expr.operator.lexeme == "-" and not isinstance(expr.right, Literal):
            raise _PositionedError(expr.operator.position, _NOTHING_TO_REMOVE)
        return super().visitUnaryExpr(expr)

    def visitLiteralExpr(self, expr: Literal) -> Any:  # noqa: N802
        if not isinstance(expr.value, str) and expr.value not in (0, 1):
            raise _PositionedError(expr.position, f"{expr.value} is no term. {_ARITHMETIC_REMEDY}")
        return super().visitLiteralExpr(expr)

    def visitBinaryExpr(self, expr: Binary) -> Any:  # noqa: N802
        symbol, position = expr.operator.lexeme, expr.operator.position
        if symbol not in _OPERATORS:
            raise _build_token_error(position, symbol)
        left = expr.left.accept(self)
        if symbol == "**":
            exponent = getattr(expr.right, "value", None)
            if not isinstance(exponent, int) or exponent < 2 or len(_list_terms(left)) < 2:
                raise _PositionedError(
                    position,
                    f"'**' crosses a sum of terms, as in (age + sex)**2. {_ARITHMETIC_REMEDY}",
                )
            right = super().visitLiteralExpr(expr.right)
        else:
            right = expr.right.accept(self)
        if problem := self._find_problem(symbol, _list_terms(left), _list_terms(right)):
            raise _PositionedError(position, problem)
        try:
            return _OPERATORS[symbol](left, right)
        except (AttributeError, TypeError, ValueError) as error:
            problem = f"{symbol!r} does not support these operands. {_GROUP_REMEDY}"
            raise _PositionedError(position, problem) from error

    def _find_problem(self, symbol: str, left: list[Any], right: list[Any]) -> str | None:
        """Return why the operator would ignore a part of its operands, if it would."""
        if self._depth and (
            (symbol == "+" and _contains_type(right, NegatedIntercept))
            or (symbol == "-" and _contains_type(right, Intercept))
            or (
                symbol == "|"
                and _contains_type(left, Intercept)
                and _contains_type(left, NegatedIntercept)
            )
        ):
            return "to omit a group's intercept, start with 0 and add no 1, as in (0 + age|area)."
        if symbol == "+":
            return None
        if symbol == "-":
            is_removed = all(isinstance(term, Intercept) or term in left for term in right)
            return None if is_removed else _NOTHING_TO_REMOVE
        if _contains_type(left + right, GroupSpecificTerm):
            return f"{symbol!r} can't take a group-specific term. {_GROUP_REMEDY}"
        predictors = right if symbol == "|" else left + right
        if not left or not right or _contains_type(predictors, Intercept | NegatedIntercept):
            return f"{symbol!r} needs columns as its operands. {_ARITHMETIC_REMEDY}"
        if symbol in (":", "*", "/"):
            first, second = ({x.name for term in y for x in term.components} for y in (left, right))
            if first == second or (len(left) == len(right) == 1 and first & second):
                return f"{symbol!r} combines a term with itself. {_ARITHMETIC_REMEDY}"
        if symbol == "/" and min(len(left), len(right)) > 1 and any(":" in x.name for x in right):
            return "'/' can't nest this interaction. Write out the terms with ':'."
        return None


def _list_terms(operand: Any) -> list[Any]:
    return list(operand.terms) if isinstance(operand, Model) else [operand]


def _contains_type(terms: list[Any], term_type: Any) -> bool:
    return any(isinstance(term, term_type) for term in terms)


def parse_description(formula: str) -> Model:
    """Return formulae's description of `formula`, or raise an `InputError` with a position."""
    if not isinstance(formula, str) or not formula.strip():
        raise InputError(f"A formula must be a non-empty string; got {formula!r}.")
    try:
        tokens = _StrictScanner(formula).scan(add_intercept=False)
        tokens[-1].position = len(formula)
        response, right_side = _StrictParser(tokens).parse_formula()
        resolver = _StrictResolver()
        description = Model(*_list_terms(right_side.accept(resolver)))
        if response is not None and isinstance(term := response.accept(resolver), Term):
            description.add_response(Response(term))
    except _PositionedError as error:
        position, problem = error.args
        raise InputError(
            f"The formula {formula!r} can't be read at character {position + 1}: {problem}"
        ) from error
    except Exception as error:  # formulae's resolver of calls raises several types
        raise InputError(f"The formula {formula!r} can't be read: {error}") from error
    return description
