"""Expressions of a formula, as trees whose value for a row depends on that row alone.

`fit_expression` replaces all that an expression takes from other rows, such as a mean or a
spline's knots, with constants from the survey. The result has no state, and is saved as JSON.
"""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from mrpei.core.errors import InputError
from mrpei.data.table import normalize_name, to_text

_PROBE_ROW_COUNT = 12  # per column, in the test that rows are independent


@dataclass(frozen=True, eq=False)
class Column:
    """A column of the data, by its name as `normalize_name` gives it."""

    name: str


@dataclass(frozen=True, eq=False)
class Constant:
    """A literal, or a statistic of the survey."""

    value: Any


@dataclass(frozen=True, eq=False)
class Call:
    """A function or an operator, with its arguments. `name` is for error messages."""

    name: str
    function: Callable[..., Any]
    args: tuple[Expression, ...]
    kwargs: Mapping[str, Expression] = field(default_factory=dict)


type Expression = Column | Constant | Call


def _return_unchanged(values: Any) -> Any:
    return values


def _clamp_spline_argument(values: Any, lower: float, upper: float) -> Any:
    return np.clip(values, lower, upper)


def _evaluate_spline(values: Any, **parameters: Any) -> Any:
    from formulae.transforms import BSpline

    return BSpline()(values, **parameters)


def _evaluate_polynomial(values: Any, degree: int, raw: bool, alpha: Any, norms: Any) -> Any:
    from formulae.transforms import Polynomial

    transform = Polynomial()
    transform.alpha, transform.norms2 = dict(enumerate(alpha)), dict(enumerate(norms))
    return transform(values, degree, raw)


def map_labels(values: pd.Series, labels: Any, replacements: Any) -> pd.Series:
    """Replace each of `labels` with the item of `replacements` at the same index."""
    mapping = dict(zip(labels, np.asarray(replacements).tolist(), strict=True))
    return to_text(values).map(lambda label: mapping.get(label, label))


# The only functions that a saved fit can name, so that loading one runs no other code.
_SERIALIZABLE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"np.{name}": x for name, x in vars(np).items() if isinstance(x, np.ufunc)},
    **{f"np.{name}": getattr(np, name) for name in ("clip", "round", "where")},
    **{
        name: getattr(operator, name)
        for name in "add sub mul truediv pow pos neg eq ne lt le gt ge".split()  # noqa: SIM905
    },
    "identity": _return_unchanged,
    "clamp": _clamp_spline_argument,
    "spline": _evaluate_spline,
    "polynomial": _evaluate_polynomial,
    "map_labels": map_labels,
}


def convert_expression(
    node: Any,
    namespace: Any = None,
    resolve_variable: Callable[[str], Expression] = lambda name: Column(normalize_name(name)),
) -> Expression:
    """Convert a node of formulae's. Functions are looked up in `namespace`, if it is given."""
    from formulae.terms.call_resolver import LazyOperator, LazyValue, LazyVariable
    from formulae.transforms import TRANSFORMS

    if isinstance(node, LazyValue):
        return Constant(node.value)
    if isinstance(node, LazyVariable):
        return resolve_variable(node.name)
    if namespace is None:
        namespace = {**TRANSFORMS, "np": np, "log": np.log, "exp": np.exp, "sqrt": np.sqrt}
    args = tuple(convert_expression(x, namespace, resolve_variable) for x in node.args)
    if isinstance(node, LazyOperator):
        return Call(node.symbol, node.op, args)
    root, *attributes = node.callee.split(".")
    try:
        function = namespace[root]
        for attribute in attributes:
            function = getattr(function, attribute)
    except AttributeError, KeyError:
        raise InputError(
            f"The formula's {str(node)!r} can't be evaluated: {node.callee!r} is not a function "
            "that is allowed here. If it is a column, add '+' after it."
        ) from None
    kwargs = {k: convert_expression(x, namespace, resolve_variable) for k, x in node.kwargs.items()}
    # NumPy takes a further argument as the array to write to, so that it has no effect.
    if isinstance(function, np.ufunc) and (len(args) > function.nin or kwargs):
        raise InputError(
            f"In the formula's {str(node)!r}, {node.callee} takes {function.nin} positional "
            "argument(s) and no keyword. Remove the others."
        )
    function = _return_unchanged if function is TRANSFORMS["I"] else function
    return Call(node.callee, function, args, kwargs)


def walk_expression(expression: Expression) -> Iterator[Expression]:
    """Yield `expression` and all its subexpressions."""
    yield expression
    if isinstance(expression, Call):
        for argument in (*expression.args, *expression.kwargs.values()):
            yield from walk_expression(argument)


def evaluate_expression(expression: Expression, data: pd.DataFrame) -> Any:
    """Return the value of a fitted expression for the rows of `data`."""
    match expression:
        case Column(name):
            return data[name].copy()
        case Constant(value):
            return value
    args, kwargs = _evaluate_arguments(expression, data)
    with np.errstate(all="ignore"):
        return expression.function(*args, **kwargs)


def _evaluate_arguments(call: Call, data: pd.DataFrame) -> tuple[list[Any], dict[str, Any]]:
    args = [evaluate_expression(x, data) for x in call.args]
    return args, {name: evaluate_expression(x, data) for name, x in call.kwargs.items()}


def fit_expression(
    expression: Expression, survey: pd.DataFrame, clamp_splines: bool = True
) -> Expression:
    """Replace the state of each transform, and each summary of rows, with constants."""
    if not isinstance(expression, Call):
        return expression
    call = replace(
        expression,
        args=tuple(fit_expression(x, survey, clamp_splines) for x in expression.args),
        kwargs={k: fit_expression(x, survey, clamp_splines) for k, x in expression.kwargs.items()},
    )
    call = _fit_transform(call, survey, clamp_splines)
    value = evaluate_expression(call, survey)
    return call if np.shape(value)[:1] == (len(survey),) else Constant(value)


def _fit_transform(call: Call, survey: pd.DataFrame, clamp_splines: bool) -> Call:
    """Return a call with no state that equals `call` on `survey`."""
    from formulae import transforms

    is_class = isinstance(call.function, type)
    is_stateful = is_class and hasattr(call.function, "__stateful_transform__")
    if not is_stateful and call.function is not transforms.binary:
        return call
    transform = call.function() if is_stateful else call.function
    args, kwargs = _evaluate_arguments(call, survey)
    with np.errstate(all="ignore"):
        result = transform(*args, **kwargs)
    argument = call.args[0] if call.args else call.kwargs["x"]
    values = np.asarray(evaluate_expression(argument, survey))

    def build_call(function: Any, first: Expression, /, *others: Any, **keywords: Any) -> Call:
        constants = {name: Constant(x) for name, x in keywords.items()}
        return Call(call.name, function, (first, *map(Constant, others)), constants)

    if transform is transforms.binary:
        return build_call(
            np.where, build_call(operator.eq, argument, values[result.argmax()]), 1, 0
        )
    match transform:
        case transforms.Center(mean=mean):
            return build_call(operator.sub, argument, mean)
        case transforms.Scale(mean=mean, std=std):
            return build_call(operator.truediv, build_call(operator.sub, argument, mean), std)
        case transforms.Polynomial(degree=degree, raw=raw, alpha=alpha, norms2=norms):
            alpha, norms = (np.array([x[k] for k in range(len(x))]) for x in (alpha, norms))
            return build_call(_evaluate_polynomial, argument, degree, raw, alpha, norms)
        case transforms.BSpline(_knots=knots, _degree=degree, _intercept=intercept):
            if clamp_splines:
                argument = build_call(_clamp_spline_argument, argument, values.min(), values.max())
            return build_call(
                _evaluate_spline,
                argument,
                knots=knots[degree + 1 : -degree - 1],
                degree=degree,
                intercept=intercept,
                lower_bound=knots[0],
                upper_bound=knots[-1],
            )
    return replace(call, function=transform)


def is_row_independent(expression: Expression, data: pd.DataFrame) -> bool:
    """Return whether each row's value is the same in subsets and permutations of `data`."""
    expected = np.asarray(evaluate_expression(expression, data))
    indices = np.arange(len(data))
    subsets = [indices[::-1], indices[::2]]
    quantiles = np.linspace(0, len(data) - 1, _PROBE_ROW_COUNT).astype(int)
    for name in {x.name for x in walk_expression(expression) if isinstance(x, Column)}:
        order = pd.factorize(data[name], sort=True)[0].argsort()
        subsets += [order[: len(order) // 2 + 1], *(order[[k, k]] for k in quantiles)]
    for subset in subsets:
        try:
            actual = np.asarray(evaluate_expression(expression, data.iloc[subset]))
        except Exception:  # it succeeded for all rows, so it needs the other rows
            return False
        if actual.shape != expected[subset].shape or not _are_equal(actual, expected[subset]):
            return False
    return True


def _are_equal(actual: np.ndarray, expected: np.ndarray) -> bool:
    if actual.dtype.kind == expected.dtype.kind == "f":
        tolerance = 1e-12 * np.abs(expected[np.isfinite(expected)]).max(initial=0)
        return np.allclose(actual, expected, rtol=1e-9, atol=tolerance, equal_nan=True)
    return to_text(pd.Series(actual.ravel())).equals(to_text(pd.Series(expected.ravel())))


def find_clamped_rows(
    expression: Expression, data: pd.DataFrame
) -> Iterator[tuple[int, float, float]]:
    """Yield (row count, lower, upper) for each spline that has rows outside the survey's range."""
    for node in walk_expression(expression):
        if isinstance(node, Call) and node.function is _clamp_spline_argument:
            (values, lower, upper), _ = _evaluate_arguments(node, data)
            if row_count := int(((values < lower) | (values > upper)).sum()):
                yield row_count, lower, upper


def require_safe_functions(expression: Expression) -> None:
    """Reject an unfitted expression from a saved fit, if fitting it could run arbitrary code."""
    from formulae.transforms import TRANSFORMS

    for node in walk_expression(expression):
        if isinstance(node, Call) and node.function not in TRANSFORMS.values():
            _get_function_name(node)


def _get_function_name(call: Call) -> str:
    for name, function in _SERIALIZABLE_FUNCTIONS.items():
        if function is call.function:
            return name
    raise _build_unsafe_function_error(call.name)


def _build_unsafe_function_error(name: str) -> InputError:
    return InputError(
        "A saved model's formula may call formulae's transforms and NumPy's elementwise "
        f"functions; got {name!r}. Compute it as a column of the survey and the frame instead."
    )


def serialize_expression(expression: Expression) -> dict[str, Any]:
    """Return a fitted expression as JSON data."""
    match expression:
        case Column(name):
            return {"column": name}
        case Constant(value):
            return {"value": np.asarray(value).tolist()}
    return {
        "function": _get_function_name(expression),
        "args": list(map(serialize_expression, expression.args)),
        "kwargs": {name: serialize_expression(x) for name, x in expression.kwargs.items()},
    }


def deserialize_expression(stored: Mapping[str, Any]) -> Expression:
    """Invert `serialize_expression`."""
    if "column" in stored:
        return Column(stored["column"])
    if "value" in stored:
        value = stored["value"]
        return Constant(np.array(value) if isinstance(value, list) else value)
    if (name := stored["function"]) not in _SERIALIZABLE_FUNCTIONS:
        raise _build_unsafe_function_error(name)
    args = tuple(map(deserialize_expression, stored["args"]))
    kwargs = {key: deserialize_expression(x) for key, x in stored["kwargs"].items()}
    return Call(name, _SERIALIZABLE_FUNCTIONS[name], args, kwargs)
