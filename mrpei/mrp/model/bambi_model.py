"""Convert a fitted Bambi model to a `ModelSpec` and its draws.

Bambi's `predict` holds every draw of every stratum in memory, and gives all unsampled areas one
shared effect. So its terms become blocks, which encode a frame as Bambi encoded the survey.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mrpei.core.arrays import Floats, Ints
from mrpei.core.errors import InputError, format_count, format_labels
from mrpei.core.messages import Message
from mrpei.core.sampling.convergence import Convergence, compute_diagnostics
from mrpei.core.sampling.sampler import Draws, label_variables
from mrpei.data.formula.blocks import TermBlock
from mrpei.data.formula.expressions import (
    Call,
    Column,
    Constant,
    Expression,
    convert_expression,
    map_labels,
)
from mrpei.data.formula.slopes import Contrast, LinearBasis, Slope
from mrpei.data.formula.terms import CONTRAST_FUNCTIONS, Term, TermComponent
from mrpei.data.geography import Geography
from mrpei.data.labels import NEW_ELECTOR, NONVOTER, standardize_answer
from mrpei.data.people import NOT_DEMOGRAPHICS, Survey
from mrpei.data.table import ALL, normalize_name, normalize_text, to_text
from mrpei.mrp.model.choice_model import ModelSpec
from mrpei.mrp.model.design import build_sparse_rows
from mrpei.mrp.model.predictors import FormulaData, compute_means, list_columns, summarize_survey
from mrpei.mrp.model.respondents import VOTER

_FAMILIES = (("categorical", "softmax"), ("bernoulli", "logit"))
_BOOLEANS = {"True": 1, "TRUE": 1, "true": 1, "1": 1, "False": 0, "FALSE": 0, "false": 0, "0": 0}
_TURNOUT_LABELS = {
    **dict.fromkeys(["1", "true", "yes", "voted", VOTER.casefold()], VOTER),
    **dict.fromkeys(["0", "false", "no", NONVOTER.casefold()], NONVOTER),
}


def convert_bambi_fit(model: Any, draws: Any, geography: Geography) -> tuple[ModelSpec, Draws]:
    """Convert a `bambi.Model` and the `draws` that its `fit` returned."""
    from mrpei.data.formula.syntax import parse_description

    family, parameter = model.family, model.parameters[model.family.likelihood.parent]
    if (family.name, link := family.link[parameter.name].name) not in _FAMILIES:
        raise InputError(
            "A Bambi model must be categorical, or bernoulli with the logit link; got "
            f"{family.name!r} with the link {link!r}."
        )
    variables = [x for x in parse_description(model.formula.main).var_names if x in model.data]
    data = model.data.set_axis(range(1, len(model.data) + 1)).dropna(subset=variables)
    name, labels, choices = _read_response(model, data)
    options = (VOTER, NONVOTER) if name == "turnout" else tuple(labels)
    order = [labels.index(option) for option in options]

    bambi_posterior = xr.Dataset(draws["posterior"].data_vars)
    terms = sorted(parameter.terms.values(), key=lambda term: term.name != "Intercept")
    arrays = [_read_draws(term, bambi_posterior, family.name) for term in terms]
    survey = _build_survey(data, variables)
    blocks = [_convert_term(term.term, data, survey) for term in terms]
    if "Intercept" not in parameter.terms:
        zeros = np.zeros_like(arrays[0][0][:, :, :1])
        arrays.insert(0, (zeros, zeros))
        blocks.insert(0, TermBlock.from_survey(Term("Intercept", (), pooled=False), survey))

    predictors, outcomes = _build_predictors(model, tuple(blocks), survey, geography), None
    if predictors.has_respondents:
        outcomes = build_sparse_rows(choices, None, len(options))[:, order]
    text = f"The Bambi {name} model uses {format_count(len(data), 'respondent')}"
    count = len(model.data) - len(data)
    text += f", and leaves out {count:,} for a missing value." if count else "."
    note = Message(text, "respondents_used", affected_count=count, is_warning=count > 0)
    spec = ModelSpec(name, predictors, options, options, outcomes, {}, {}, (note,))

    effect, sigma = (np.concatenate(x, axis=2)[..., order] for x in zip(*arrays, strict=True))
    dims = {"effect": ("level", "option"), "column_spread": ("column", "option")}
    posterior = label_variables({"effect": effect, "column_spread": sigma}, dims, spec.coords)
    diverging = np.asarray(
        draws.get("sample_stats", {}).get("diverging", np.zeros(effect.shape[:2], bool))
    )
    diagnostics = compute_diagnostics(
        f"{name} model", [posterior[x] for x in dims], float(diverging.mean()), effect.shape[1]
    )
    stats = label_variables({"diverging": diverging}, {}, {})
    return spec, Draws(posterior, stats, Convergence((diagnostics,)))


def _read_response(model: Any, data: pd.DataFrame) -> tuple[str, list[str], Ints]:
    """Return the model's name, its options in the order of its effects, and each row's option."""
    response = model.response_term
    columns = [x for x in sorted(response.term.var_names) if x in data]
    is_turnout = list(map(normalize_name, columns)) == ["voted"]
    if model.family.name == "categorical":
        labels, choices = list(map(normalize_text, response.levels)), np.asarray(response.data)
    else:
        choices = 1 - np.asarray(response.data, int).ravel()
        labels = _name_binary_options(response, data[columns], choices, is_turnout)
    if is_turnout:
        options = [_TURNOUT_LABELS.get(standardize_answer(x).casefold(), x) for x in labels]
        if sorted(options) != [NONVOTER, VOTER]:
            raise InputError(
                "The response 'voted' of a turnout model must be 0 and 1, or no and yes; got "
                f"{format_labels(labels)}."
            )
        return "turnout", options, choices
    if invalid := [x for x in labels if standardize_answer(x) in ("", NONVOTER, NEW_ELECTOR)]:
        raise InputError(
            f"The options of a vote model must be parties; got {format_labels(invalid)}. Fit it "
            "without those respondents. The response of a turnout model is named 'voted'."
        )
    return "vote", labels, choices


def _name_binary_options(
    response: Any, data: pd.DataFrame, choices: Ints, is_turnout: bool
) -> list[str]:
    """Name the success and the failure of a Bernoulli response by the values of their rows."""
    success = failure = None
    if data.shape[1] == 1:
        values = to_text(data.iloc[:, 0])
        success, failure = (
            x[0] if len(x := values[choices == index].unique()) == 1 else None for index in (0, 1)
        )
        if not is_turnout and {success, failure} in ({"0", "1"}, {"False", "True"}):
            names = [data.columns[0], f"Not {data.columns[0]}"]
            return names if success in ("1", "True") else names[::-1]
    if success is None:
        success = response.name if failure is None else f"Not {failure}"
    return [success, failure or f"Not {success}"]


def _read_draws(term: Any, posterior: xr.Dataset, family: str) -> tuple[Floats, Floats]:
    """Return a term's effects, and each column's sigma, as (chain, draw, effect, option)."""
    name = term.alias or term.name
    if type(term).__name__ not in ("CommonTerm", "GroupSpecificTerm"):
        raise InputError(
            f"The Bambi model's term {term.name!r} can't be poststratified. Use common and "
            "group-specific terms, such as bs() in place of hsgp()."
        )
    if name not in posterior:
        raise InputError(f"draws has no {name!r}. Pass what this model's fit() returned.")
    template = posterior[name]
    dims = list(map(str, template.dims[2:]))
    option = [x for x in dims if x.endswith("_reduced_dim")]
    group = [x for x in dims if x.endswith("__factor_dim")]
    column = [x for x in dims if x not in option + group]

    def arrange_draws(values: xr.DataArray) -> Floats:
        """Add the reference option: first, or after a Bernoulli model's success."""
        array = values.broadcast_like(template).transpose("chain", "draw", *group, *column, *option)
        sizes = (template.sizes[x[0]] if x else 1 for x in (group, column, option))
        padding = (1, 0) if family == "categorical" else (0, 1)
        return np.pad(array.values.reshape(*array.shape[:2], *sizes), [*[(0, 0)] * 4, padding])

    effects = arrange_draws(template)
    sigma = np.zeros_like(effects[:, :, 0])
    if hasattr(term.term, "factor"):
        if term.prior.name != "Normal" or np.any(term.prior.args.get("mu", 0) != 0):
            raise InputError(
                f"The prior of {term.name!r} must be Normal with mu 0; got {term.prior}."
            )
        sigma_name = f"{name}_{term.hyperprior_alias.get('sigma', 'sigma')}"
        if sigma_name not in posterior:
            raise InputError(f"draws has no {sigma_name!r}, which the effects of new groups need.")
        sigma = arrange_draws(posterior[sigma_name])[:, :, 0]
    return effects.reshape(*effects.shape[:2], -1, effects.shape[-1]), sigma


def _build_survey(data: pd.DataFrame, variables: list[str]) -> pd.DataFrame:
    """Return the formula's columns, the area and the demographics, coded as in a `Table`."""
    columns = {normalize_name(name): name for name in variables}
    if len(columns) < len(variables):
        raise InputError(
            f"The Bambi model's columns must differ by more than letter case; got "
            f"{format_labels(sorted(variables), 20)}. Rename one of them."
        )
    for name in map(str, data.select_dtypes(["number", "bool", "category", "str"])):
        if name in data and normalize_name(name) not in set(NOT_DEMOGRAPHICS) - {"area"}:
            columns.setdefault(normalize_name(name), name)
    survey = pd.DataFrame({key: _normalize_column(key, data[x]) for key, x in columns.items()})
    return survey if "area" in survey and survey["area"].notna().all() else survey.assign(area=ALL)


def _normalize_column(name: str, values: pd.Series) -> pd.Series:
    if values.dtype.kind in "iuf" and name != "area":
        return values.astype(float)
    return _normalize_labels(values).where(values.notna())


def _normalize_labels(values: pd.Series) -> pd.Series:
    text = to_text(values.astype(object))
    return text.replace({x: standardize_answer(x) for x in text.unique() if standardize_answer(x)})


def _convert_term(term: Any, data: pd.DataFrame, survey: pd.DataFrame) -> TermBlock:
    """Convert a term of formulae's. `data` has Bambi's rows, and `survey` their normalized form."""
    is_pooled = hasattr(term, "factor")
    expression = term.expr if is_pooled else term
    slopes: list[Slope] = []
    for source in getattr(expression, "components", ()):
        component = _convert_component(source, data).fit_state(survey)
        if component.grouping:
            names = [f"[{label}]" for label in source.contrast_matrix.labels]
            matrix = np.asarray(source.contrast_matrix.matrix, float)
            slopes.append(Contrast(component, _get_levels(source, component), names, matrix))
        else:
            width = np.size(source.value[0])
            slopes.append(LinearBasis(component, np.zeros(width), np.ones(width)))
    sources = term.factor.components if is_pooled else []
    factors = tuple(_convert_component(x, data).fit_state(survey) for x in sources)
    levels = list(map(_get_levels, sources, factors, strict=True))
    groups = pd.MultiIndex.from_product(levels or [[""]])
    components = (*(slope.component for slope in slopes), *factors)
    block = TermBlock(Term(term.name, components, is_pooled), factors, tuple(slopes), groups)

    indices, weights, _ = block.encode_rows(survey)
    expected = np.reshape(expression.data, (len(survey), -1)).astype(float)
    expected_groups = term.factor.data.argmax(axis=1) if is_pooled else 0
    has_same_columns = weights.shape == expected.shape and np.allclose(weights, expected)
    if not has_same_columns or (indices[:, 0] // block.width != expected_groups).any():
        raise InputError(
            f"The Bambi model's term {term.name!r} no longer gives the columns that were fitted. "
            "Restore the data and the variables that it reads, or compute it as a column."
        )
    return block


def _get_levels(source: Any, component: TermComponent) -> list[str]:
    labels = (to_text if component.call else _normalize_labels)(pd.Series(source.levels))
    if labels.duplicated().any():
        raise InputError(
            f"The Bambi model has several levels of {component.name!r} that mean "
            f"{labels[labels.duplicated()].iloc[0]!r}. Merge them, and fit it again."
        )
    return labels.tolist()


def _convert_component(source: Any, data: pd.DataFrame) -> TermComponent:
    node, is_categorical = getattr(source, "call", source), source.kind == "categoric"
    while getattr(node, "callee", None) in CONTRAST_FUNCTIONS:
        node = node.args[0] if node.args else node.kwargs["data"]
    if hasattr(node, "name") and node.name in data:
        if is_categorical:
            return TermComponent(node.name, (node.name,), grouping=True)
        call = _resolve_variable(node.name, data, {})
        return TermComponent(node.name, (node.name,), None if isinstance(call, Column) else call)
    namespace, columns = source.env.namespace, set()

    def resolve_variable(name: str) -> Expression:
        if name in data:
            columns.add(name)
        return _resolve_variable(name, data, namespace)

    call = convert_expression(node, namespace, resolve_variable)
    return TermComponent(source.name, tuple(sorted(columns)), call, is_categorical)


def _resolve_variable(name: str, data: pd.DataFrame, namespace: Mapping[str, Any]) -> Expression:
    """Return a variable of the caller's as a constant, and a column with its original labels."""
    if name not in data:
        return Constant(namespace[name])
    column, values = Column(normalize_name(name)), data[name].drop_duplicates()
    if values.dtype.kind in "iuf" and column.name != "area":
        return column
    mapping: dict[str, Any] = _BOOLEANS
    if values.dtype.kind != "b":
        mapping = dict(zip(_normalize_labels(values), values, strict=True))
    return Call(name, map_labels, (column, Constant([*mapping]), Constant([*mapping.values()])))


def _build_predictors(
    model: Any, blocks: tuple[TermBlock, ...], survey: pd.DataFrame, geography: Geography
) -> FormulaData:
    terms, covariates = [block.term for block in blocks], geography.get_covariates([]).columns
    columns = list_columns(terms)
    table = Survey("a Bambi model", survey.drop(columns=covariates, errors="ignore"))
    data = survey[list(dict.fromkeys(["area", *columns]))]
    summary = summarize_survey(blocks, data, compute_means(terms, data), table, table)
    booleans = {normalize_name(str(name)) for name in model.data.select_dtypes(["bool", "boolean"])}
    summary = replace(
        summary,
        areas=summary.areas if "area" in columns else [],
        fixed_values={},
        argument_labels={k: x for k, x in summary.argument_labels.items() if k not in booleans},
    )
    # Respondents take their covariates from the table of areas, so it must list their areas.
    is_joinable = geography.covariates is None or {*data["area"]} <= {*geography.covariates.index}
    tables = (table, table) if is_joinable else None
    return FormulaData(model.formula.main, blocks, geography, summary, tables)
