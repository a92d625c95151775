"""Reject the numbers and dates of a table that are missing-value codes or typos."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from mrpei.core.errors import format_count, format_labels, join_truncated, report_error
from mrpei.core.messages import Argument, Message, Notes, Text
from mrpei.data.table import Table, format_date, match_pattern, normalize_name
from mrpei.io.files.arranging import TextTable
from mrpei.io.files.missing_counts import MISSING
from mrpei.io.files.option_usage import record_option
from mrpei.io.missing_codes import find_covariate_codes, find_extreme_weights
from mrpei.io.people_words import suggests_total

ACCEPT = Argument("Layout.accept")

_MIN_OUTLIER_DAYS = 21
_MIN_WAVE_SIZE = 20  # as many earlier dates, if close together and not all equal, are a wave
_MIN_YEAR_GAP_DAYS = 300
# A smaller share of the dates, a year or more from most of them, is no wave of the survey.
_MIN_WAVE_SHARE = 0.1
_MAX_WAVE_GAP_DAYS = 3000


def clear_missing_values(source: TextTable) -> TextTable:
    """Empty the fields that match `Layout.missing`, as ``PATTERN`` or ``COLUMN=PATTERN``."""
    text, notes = source.text.copy(deep=False), Notes(source.name, source.notes)
    names = {normalize_name(name): name for name in text}
    for option in source.layout.missing:
        name, _, pattern = option.partition("=")
        column = names.get(normalize_name(name.strip())) if pattern else None
        count = 0
        for name in [column] if column else text.columns:
            is_missing = text[name].isin(
                match_pattern(pattern if column else option, text[name].unique().tolist())
            )
            text[name], count = text[name].mask(is_missing, ""), count + is_missing.sum()
        record_option(MISSING, option, bool(count), f"{source.name} has no such value")
        if count:
            notes.add("missing_values", f"{format_count(count, 'cell')} of {option!r} left empty.")
    return replace(source, text=text, notes=tuple(notes))


def suggest_missing_values(column: str, fields: Iterable[str]) -> Text:
    """Suggest the option that reads `fields` of `column` as empty cells."""
    option = replace(MISSING, value=[f"{column}={field}" for field in fields])
    return t"Correct it, or read it as an empty cell with {option}."


def reject_implausible_values(source: TextTable, table: Table, kind: str) -> None:
    """Report the codes among a table's covariates or weights, and its mistyped dates."""
    rows, outliers = table.rows, dict[str, pd.Series]()
    if kind == "survey" and "weight" in rows:
        outliers["weight"] = rows["weight"].isin(find_extreme_weights(rows["weight"]))
    if kind == "survey" and "date" in rows:
        outliers["date"] = _find_date_outliers(rows["date"]) & ~_find_earlier_waves(rows["date"])
    if kind in ("areas", "covariates"):
        for column, values in rows.select_dtypes(float).items():
            is_code = values.isin(find_covariate_codes(values))
            # A row of totals is far from the others, and is never joined to them.
            ids = rows.loc[is_code, rows.columns.intersection(["area", "unit"])].fillna("")
            is_code.loc[ids.index[ids.map(suggests_total).any(axis=1)]] = False
            outliers[str(column)] = is_code
    for option in source.layout.accept:
        name, _, pattern = option.partition("=")
        name, matches = normalize_name(name.strip()), []
        if name in outliers:
            matches = match_pattern(pattern, source.text[name].unique().tolist())
            outliers[name] &= ~source.text[name].isin(matches)
        reason = f"no covariate, weight or date of {source.name} matches it as COLUMN=VALUE"
        record_option(ACCEPT, option, bool(matches), reason)
    for name, is_outlier in outliers.items():
        _report_values(source, rows[name], is_outlier)


def _report_values(source: TextTable, values: pd.Series, is_outlier: pd.Series) -> None:
    if not is_outlier.any():
        return
    name, rows, others = str(values.name), values.index[is_outlier], values[~is_outlier]
    fields = source.text.loc[rows, name].unique()
    low, high = (
        format_date(x) if name == "date" else f"{x:,.6g}" for x in (others.min(), others.max())
    )
    text = (
        f"{source.name}, row {join_truncated(map(str, rows))}: {name!r} has "
        f"{format_labels(fields)}, far from its other values, {low} to {high}."
    )
    accept = replace(ACCEPT, value=[f"{name}={field}" for field in fields])
    remedy = t"{suggest_missing_values(name, fields)} If it is correct, give {accept}."
    report_error(Message(text, "implausible_value", subject=source.name, remedy=remedy))


def _find_earlier_waves(dates: pd.Series) -> pd.Series:
    """Return a mask of the dates in a period of fieldwork that precedes the median date."""
    ordered = dates.dropna().sort_values()
    periods = ordered.groupby(ordered.diff().gt(_MIN_OUTLIER_DAYS).cumsum())
    first, last = periods.transform("min"), periods.transform("max")
    is_wave = periods.transform("size").ge(_MIN_WAVE_SIZE) & first.lt(last)
    is_wave &= (ordered.median() - last).between(0, _MAX_WAVE_GAP_DAYS)
    return is_wave.reindex(dates.index, fill_value=False)


def _find_date_outliers(dates: pd.Series) -> pd.Series:
    """Return a mask of the dates that are far from the fieldwork, and would bias a trend."""
    first, last = dates.quantile(0.01, "higher"), dates.quantile(0.99, "lower")
    margin = max(_MIN_OUTLIER_DAYS, last - first)
    is_outlier = dates.lt(first - margin) | dates.gt(last + margin)
    if (ordered := dates.dropna().sort_values()).empty:
        return is_outlier
    waves = ordered.groupby(ordered.diff().gt(_MIN_YEAR_GAP_DAYS).cumsum())
    waves = waves.agg(["min", "max", "size"])
    main = waves.loc[waves["size"].idxmax()]
    gaps = np.maximum(waves["min"] - main["max"], main["min"] - waves["max"])
    is_small = waves["size"].lt(_MIN_WAVE_SHARE * len(ordered))
    is_typo = gaps.gt(main["max"] - main["min"]) & (is_small | gaps.gt(_MAX_WAVE_GAP_DAYS))
    for wave in waves[is_typo & (main["size"] > len(ordered) / 2)].itertuples():
        is_outlier |= dates.between(wave.min, wave.max)
    return is_outlier
