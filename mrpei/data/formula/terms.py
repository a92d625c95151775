"""Bambi-style formulas, parsed into terms and their components."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mrpei.core.errors import InputError, format_labels
from mrpei.data.formula.expressions import (
    Expression,
    convert_expression,
    evaluate_expression,
    fit_expression,
    is_row_independent,
)
from mrpei.data.labels import NOT_STATED
from mrpei.data.table import normalize_name, normalize_text, to_text

CONTRAST_FUNCTIONS = ("C", "S", "T")


@dataclass(frozen=True, eq=False)
class TermComponent:
    """A column, or a call such as ``log(density)``, within a term.

    Columns are matched in any letter case. A call can be evaluated only after `fit_state`.
    """

    name: str
    columns: tuple[str, ...]
    call: Expression | None = None
    grouping: bool = False  # is categorical, even if it holds numbers
    order: tuple[str, ...] | None = None  # for ``smooth``: the groups, if they are listed
    reference: str | None = None  # the reference level, if the formula names one
    is_sum_coded: bool = False

    @property
    def column_keys(self) -> list[str]:
        """The names of `columns` in a table."""
        return list(map(normalize_name, self.columns))

    @property
    def is_smooth(self) -> bool:
        """Whether the component is a call of ``smooth``."""
        return self.order is not None

    def is_categorical(self, data: pd.DataFrame) -> bool:
        """Return whether the component has groups, and not a slope."""
        if self.is_smooth:
            return False
        return self.grouping or not pd.api.types.is_numeric_dtype(self.evaluate_rows(data).dtype)

    def fit_state(self, survey: pd.DataFrame, clamp_splines: bool = True) -> TermComponent:
        """Fix the call's state from `survey`, and reject a call that still reads other rows."""
        if self.call is None:
            return self
        with self._report_errors():
            call = fit_expression(self.call, survey, clamp_splines)
        fitted = replace(self, call=call)
        fitted.evaluate_rows(survey)
        if not is_row_independent(call, survey):
            raise InputError(
                f"The value of the formula's {self.name!r} for a row depends on the other rows, so "
                "a frame can't be encoded as the survey was. Use center(), scale() or constants, "
                "or compute it as a column of each table."
            )
        return fitted

    def evaluate_rows(self, data: pd.DataFrame) -> Any:
        """Return a value, or a row of values, for each row of the data."""
        if self.call is None:
            return data[self.column_keys[0]].to_numpy()
        with self._report_errors():
            values = np.asarray(evaluate_expression(self.call, data))
        if values.shape[:1] != (len(data),):
            raise InputError(f"The formula's {self.name!r} must give a value for each row.")
        return values

    def get_group_labels(self, data: pd.DataFrame) -> pd.Series:
        """Return each row's group."""
        if (values := self.evaluate_rows(data)).ndim > 1:
            raise InputError(f"The formula's {self.name!r} has several columns, so it is no group.")
        return to_text(pd.Series(values)).replace("", NOT_STATED)

    @contextmanager
    def _report_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a formula is code, and can fail in any way
            raise InputError(f"The formula's {self.name!r} can't be evaluated: {error}") from error


@dataclass(frozen=True, eq=False)
class Term:
    """A product of components. The sigma of a pooled term is estimated from the data."""

    name: str
    components: tuple[TermComponent, ...]
    pooled: bool

    @property
    def columns(self) -> list[str]:
        """The columns that the term reads."""
        return [name for component in self.components for name in component.column_keys]

    @property
    def has_reference(self) -> bool:
        """Whether the formula names a reference level for one of the components."""
        return any(component.reference is not None for component in self.components)


def parse_formula(formula: str, response: str | None) -> list[Term]:
    """Return a formula's terms, starting with the intercept. With no `response`, it has none."""
    from mrpei.data.formula.syntax import parse_description

    description = parse_description(formula)
    sources = description.response.term.components if description.response else []
    if response is None and sources:
        raise InputError(f"A formula for covariates has nothing before '~'; got {formula!r}.")
    has_level = any(getattr(x, "reference", None) is not None for x in sources)
    components = _build_components(description.response.term) if sources and not has_level else ()
    responses = [normalize_name(x.name) for x in components if x.reference is None]
    if response is not None and responses != [response]:
        raise InputError(f"The formula must start with '{response} ~'; got {formula!r}.")
    for term in description.terms:
        for factor in (term.expr, term.factor) if hasattr(term, "factor") else (term,):
            for component in getattr(factor, "components", ()):
                _require_used_arguments(component)
    terms = build_terms(description)
    if not terms or terms[0].components:
        raise InputError(f"The formula must keep its intercept; got {formula!r}.")
    names = [term.name for term in terms]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise InputError(
            f"The formula {formula!r} has several terms named {format_labels(repeated)}, which "
            "differ in their parentheses. Compute one of them as a column."
        )
    return terms


def build_terms(description: Any) -> list[Term]:
    """Return the terms of formulae's `description`, starting with the intercept."""
    terms = []
    for term in description.common_terms:
        components = _build_components(term)
        terms.append(Term(term.name, components, any(x.is_smooth for x in components)))
    for term in description.group_terms:
        components = _build_components(term.expr) + _build_components(term.factor, grouping=True)
        terms.append(Term(term.name, components, pooled=True))
    return sorted(terms, key=lambda term: bool(term.components))


def _build_components(term: Any, grouping: bool = False) -> tuple[TermComponent, ...]:
    return tuple(_convert_component(x, grouping) for x in getattr(term, "components", ()))


def _convert_component(source: Any, grouping: bool) -> TermComponent:
    name, columns = source.name, tuple(sorted(source.var_names - {""}))
    if (call := getattr(source, "call", None)) is None:
        return TermComponent(name, columns, grouping=grouping)
    if call.callee == "smooth" and not grouping:
        return TermComponent(name, columns, order=tuple(str(x.value) for x in call.args[1:]))
    if call.callee not in CONTRAST_FUNCTIONS:
        return TermComponent(name, columns, convert_expression(call), grouping)
    if hasattr(argument := call.args[0], "name"):
        factor = TermComponent(argument.name, (argument.name,), grouping=True)
    else:
        factor = TermComponent(name, columns, convert_expression(argument), grouping=True)
    return replace(factor, reference=_get_reference(call), is_sum_coded=call.callee == "S")


def _get_reference(call: Any) -> str | None:
    """Return the level of ``T(x, level)`` or ``C(x, Treatment(level))``, or else None."""
    match call.callee, [*call.args[1:], *call.kwargs.values()], list(call.kwargs):
        case "T", [level], [] | ["ref"]:
            pass
        case "C", [contrast], [] | ["contrast"] if getattr(contrast, "callee", "") == "Treatment":
            level = next(iter([*contrast.args, *contrast.kwargs.values()]), None)
        case _:
            return None
    return normalize_text(level.value) if hasattr(level, "value") else None


def _require_used_arguments(component: Any) -> None:
    """Reject a call with an argument that the model would ignore."""
    if (call := getattr(component, "call", None)) is None:
        return
    if call.callee == "offset":
        raise InputError(f"Formulas can't have offsets; got {component.name!r}.")
    if call.callee == "smooth":
        order = [getattr(x, "value", None) for x in call.args[1:]]
        has_column = call.args and hasattr(call.args[0], "name")
        if not has_column or call.kwargs or None in order or len(set(order)) < len(order):
            raise InputError(
                "smooth takes a column, and then each of its groups once, in order, unless they "
                "hold numbers: smooth(education, 'None', 'Some', 'Degree'); got "
                f"{component.name!r}."
            )
    if call.callee in CONTRAST_FUNCTIONS:
        has_options = len(call.args) != 1 or call.kwargs
        if not call.args or (has_options and _get_reference(call) is None):
            raise InputError(
                f"The formula's {component.name!r} has unsupported arguments. Write C(column), or "
                "T(column, 'level') to name the reference level."
            )


def quote_column(column: str) -> str:
    """Quote a column's name for a formula, which is evaluated as code."""
    if "`" in column:
        raise InputError(f"A column's name can't hold a backtick; got {column!r}.")
    return column if re.fullmatch(r"[a-z][a-z0-9_]*", column) else f"`{column}`"
