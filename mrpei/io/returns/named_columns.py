"""Prepare the columns of returns that have a well-known name, before they are parsed."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from mrpei.data.count_names import classify_label
from mrpei.data.schemas import load_schema
from mrpei.data.table import normalize_name, strip_separators
from mrpei.data.units import ID_COLUMNS
from mrpei.io.files import numbers
from mrpei.io.files.cells import TextTable
from mrpei.io.files.layout import COLUMNS
from mrpei.io.files.option_usage import record_option
from mrpei.io.returns.sums import MIN_UNIT_COUNT

_MAX_PERCENTAGE = 100


def restore_valid_columns(source: TextTable) -> TextTable:
    """Read the valid votes though `parties` does not list them, since they check that list."""
    layout, text = source.layout, source.text
    rules = {normalize_name(name): rule for name, rule in layout.columns.items()}
    for name in (*text, *source.excluded_columns):
        if (kind := classify_label(name)) in rules and not any(rules[kind]):
            record_option(COLUMNS, f"{kind}=", True, "")
    if "valid" in rules or "valid" in text:
        return source
    ignored = set(map(strip_separators, layout.ignore))
    restored = [
        name
        for name in source.excluded_columns
        if classify_label(name) == "valid" and strip_separators(name) not in ignored
    ]
    text = text.join(source.excluded_columns[restored]) if restored else text
    if "party" in text:  # then a unit's valid votes are repeated in each of its rows
        keys = [text[name] for name in ID_COLUMNS if name in text] or np.zeros(len(text))
        names = [name for name in text if classify_label(name) == "valid"]
        if len(names) == 1 and text[names[0]].groupby(keys).nunique().max() == 1:
            text = text.rename(columns={names[0]: "valid"})
    return replace(
        source, text=text, excluded_columns=source.excluded_columns.drop(columns=restored)
    )


def exclude_non_counts(source: TextTable) -> TextTable:
    """Leave unparsed the identifiers and percentages of wide returns, if their values agree."""
    text, schema = source.text, load_schema("returns").columns
    if "party" in text or "votes" in text:
        return source
    names = [x for x in text if x not in schema and x not in source.layout.rename]
    # The percentage of an ignored column is no party either, unless the layout lists it as one.
    header = (
        text.columns
        if source.layout.parties
        else text.columns.union(source.excluded_columns.columns)
    )
    excluded = {name for name in names if _holds_no_counts(name, text, header)}
    return replace(source, rule_columns=source.rule_columns | excluded)


def _holds_no_counts(name: str, text: pd.DataFrame, header: pd.Index) -> bool:
    kind = classify_label(name)
    if kind.endswith("identifier"):
        has_codes = text[name].str.fullmatch(r"\d+-?[A-Z]|[A-Z]+-?\d+").sum() >= MIN_UNIT_COUNT
        return bool(has_codes) or sum_count_column(text[name]) is None
    if kind not in ("percentage", "turnout") and not _names_percentage(name, header):
        return False
    fields = text[name].drop_duplicates()
    values = np.fmin(*(numbers.parse_numbers(fields, mark) for mark in ".,"))
    # Where postal votes are counted with a unit's own, its turnout may exceed 100%.
    return bool(not np.mean(values.dropna() > _MAX_PERCENTAGE) > 0.1) if values.count() else True


def _names_percentage(name: str, columns: pd.Index) -> bool:
    """Return whether `name` is that of another column, with a word such as ``%`` added."""
    for boundary in re.finditer(r"[ _]+|(?<=\w)(?=[%(])|(?<=%)(?=\w)", name):
        head, tail = name[: boundary.start()], name[boundary.end() :]
        for stem, affix in ((head, tail), (tail, head)):
            if stem in columns and classify_label(affix.strip("()")) == "percentage":
                return True
    return False


def sum_count_column(column: pd.Series) -> float | None:
    """Sum a column if it holds mostly counts, with whichever decimal mark makes them integers."""
    frequencies = column.value_counts()
    distinct = frequencies.index.to_series()
    point, comma = (numbers.parse_numbers(distinct, mark).to_numpy() for mark in ".,")
    values = np.fmax(*(np.where(np.floor(x) == x, x, np.nan) for x in (point, comma)))
    is_count = (
        np.isfinite(values)
        & (values >= 0)
        & (values <= load_schema("returns").columns["votes"].maximum)
    )
    if 2 * is_count.sum() <= (~numbers.is_missing(distinct)).sum():
        return None
    if numbers.has_leading_zeros(distinct):
        return None
    return float(values[is_count] @ frequencies.to_numpy()[is_count])
