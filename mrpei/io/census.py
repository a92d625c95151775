"""Reshape a wide census table, which has a column for each group of people, into a frame."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from mrpei.core.errors import InputError, format_count, format_labels
from mrpei.core.messages import Message, Notes
from mrpei.data.schemas import load_schema
from mrpei.data.table import Table, normalize_name
from mrpei.io.ages import parse_ages
from mrpei.io.files import numbers
from mrpei.io.files.arranging import TextTable
from mrpei.io.files.layout import COLUMNS, IGNORE
from mrpei.io.people_words import Topic, has_word, is_word, suggests_total

type _Stratum = dict[str, str]  # a label for each dimension that a column is split by

_PATH_SEPARATOR = "!!"  # as in Estimate!!Total:!!Male:!!18 to 24 years
_UNKNOWN_DIMENSION = "group"
_NAME_BY_TOPIC: dict[Topic, str] = {
    "education": "education",
    "ethnicity": "ethnicity",
    "life_stage": "age",
}
_SAMPLE_ROW_COUNT = 1000


def has_census_paths(source: TextTable) -> bool:
    """Return whether the header, or the row under it, has a path of labels for each column."""
    return _find_headings(source)[0].str.contains(_PATH_SEPARATOR).sum() > 1


def melt_census(source: TextTable) -> TextTable:
    """Return a frame with a row for each count. Any table but a wide one is unchanged.

    A column that sums others gets the label ``Total``, and stays until its counts prove it.
    """
    if "n" in map(normalize_name, source.text):
        return source
    headings, heading_rows = _find_headings(source)
    fields = pd.concat([source.text, source.excluded_rows]).join(
        source.excluded_columns, suffixes=("", " ")
    )
    fields = fields.drop(heading_rows).fillna("")
    labels = [x for x in source.text if normalize_name(x) in load_schema("frame").columns]
    others = [x for x in source.text if x not in labels]
    if has_census_paths(source):
        strata = _parse_paths(headings[headings.str.contains(_PATH_SEPARATOR)])
        ids = [x for x in others if _PATH_SEPARATOR not in headings[x]]
        if "area" not in map(normalize_name, labels) and ids:
            fields, labels = fields.rename(columns={ids[0]: "area"}), ["area", *labels]
    else:
        counts = [x for x in fields.columns.drop(labels) if _has_counts(fields[x])]
        labels += [x for x in others if x not in counts]
        strata = _parse_headings(source, fields[counts])
    if len(strata.keys() & set(others)) < 2 or fields.empty:
        return source
    _require_counts(source, fields[[x for x in others if x in strata]])
    if labels:
        Table(source.name, fields[fields.index.isin(source.text.index)]).require_unique(labels)
    return _melt_columns(source, fields, labels, strata)


def _find_headings(source: TextTable) -> tuple[pd.Series, pd.Index]:
    """Return each column's heading, and the row that holds them if it is not the header."""
    rows = source.text.head(1)
    if len(source.excluded_rows):
        rows = pd.concat([rows, source.excluded_rows.head(1)]).sort_index().head(1)
    rows = rows.join(source.excluded_columns.head(1), suffixes=("", " ")).fillna("")
    if len(rows) and sum(_PATH_SEPARATOR in field for field in rows.iloc[0]) > 1:
        return rows.iloc[0], rows.index
    return rows.columns.to_series().astype(str), rows.index[:0]


def _is_number(text: pd.Series) -> pd.Series:
    return numbers.parse_numbers(text, ".").ge(0) | numbers.parse_numbers(text, ",").ge(0)


def _has_counts(text: pd.Series) -> bool:
    sample = text.head(_SAMPLE_ROW_COUNT)
    return bool(_is_number(sample).mean() > 0.5) and not numbers.has_leading_zeros(sample)


def _require_counts(source: TextTable, counts: pd.DataFrame) -> None:
    for name, text in counts[counts.index.isin(source.text.index)].items():
        text = text[~text.str.isdigit()]
        if len(invalid := text[~_is_number(text)]):
            problem = f"{name!r} must be a number of at least 0; got {invalid.iloc[0]!r}."
            raise Table(source.name, counts).build_error(invalid.index[0], problem)


def _parse_paths(headings: pd.Series) -> dict[str, _Stratum]:
    """Parse headings such as ``Estimate!!Total:!!Male:``, whose levels become the dimensions."""
    paths = {
        str(name): [part.strip(" :") for part in heading.split(_PATH_SEPARATOR)]
        for name, heading in headings.items()
        if not has_word(heading.partition(_PATH_SEPARATOR)[0], "annotation")
    }
    while len({tuple(x[:1]) for x in paths.values()}) == 1 and any(paths.values()):
        paths = {name: path[1:] for name, path in paths.items()}
    names: list[str] = []
    for level in range(max(map(len, paths.values()), default=0)):
        name = _name_dimension([*{path[level] for path in paths.values() if len(path) > level}])
        names.append(f"{name}_{level + 1}" if name in names else name)
    return {column: dict(zip(names, path, strict=False)) for column, path in paths.items()}


def _name_dimension(labels: list[str]) -> str:
    """Return the usual name of a column with these `labels`."""
    labels = [x for x in labels if not is_word(x, "remainder")]
    if all(is_word(x, "sex") for x in labels):
        return "sex"
    if len(parse_ages(labels)) == len(labels):
        return "age"
    for topic, name in _NAME_BY_TOPIC.items():
        if sum(has_word(x, topic) for x in labels) > len(labels) / 2:
            return name
    return _UNKNOWN_DIMENSION


def _parse_headings(source: TextTable, counts: pd.DataFrame) -> dict[str, _Stratum]:
    """Parse headings such as ``Male 18-29``. Return nothing unless they are groups of people."""
    strata = {name: _parse_heading(name) for name in counts}
    selected = [name for name in counts if name in source.text]
    total = _find_sum_column(counts) or _find_sum_column(counts[selected])
    if total:
        strata[total] = {}
    labels = {name: x[""] for name, x in strata.items() if "" in x}
    ages = parse_ages({x for x in labels.values() if not re.fullmatch(r"\D*\d{4,}\D*", x)})
    unknown = [
        name
        for name, x in labels.items()
        if x not in ages and not has_word(x, *_NAME_BY_TOPIC, "remainder")
    ]
    if not total:
        if len(set(selected).difference(unknown)) < 2:
            return {}
        if unread := [name for name in unknown if name in selected]:
            text = (
                f"{source.name} has a column for each group of people, but {format_labels(unread)} "
                "may be none, and no column of totals proves it."
            )
            remedy = t"To leave them out, give {replace(IGNORE, value=unread)}."
            raise InputError(Message(text, "unknown_groups", subject=source.name, remedy=remedy))
        strata = {name: x for name, x in strata.items() if name not in unknown}
    known = [*{x for name, x in labels.items() if name in strata and name in selected}]
    dimension = _name_dimension(known) if known else _UNKNOWN_DIMENSION
    strata = {name: {k or dimension: x for k, x in y.items()} for name, y in strata.items()}
    _require_one_partition(source, {x: strata[x] for x in selected}, ages)
    return strata


def _parse_heading(heading: str) -> _Stratum:
    """Split a heading into its dimensions. That of a label whose dimension is unknown is empty."""
    if re.fullmatch(r"[^:;]+: [^;]+(; [^:;]+: [^;]+)+", heading):  # "Sex: Male; Age: 16-24"
        pairs = (part.split(": ", 1) for part in heading.split("; "))
        return {normalize_name(name): x for name, x in pairs if not suggests_total(x)}
    text = re.sub(r"(?<=\d)_(?=\d)", "-", heading).replace("_", " ")
    stratum = {}
    for word in re.finditer(r"[^\W\d]+", text):
        if is_word(word[0], "sex"):
            stratum["sex"], text = word[0], text[: word.start()] + text[word.end() :]
            break
    label = text.strip(" ,:;/-")
    if (prefix := re.match(r"([^\W\d]+)\W*(?=\d)", label)) and is_word(prefix[1], "age"):
        label = label[prefix.end() :]
    is_total = suggests_total(label) and not re.search(r"\d", label)
    return stratum | ({"": label} if label and not is_total else {})


def _find_sum_column(counts: pd.DataFrame) -> str | None:
    """Return the column that is the sum of all others, if there are two or more of those."""
    if counts.shape[1] < 3:
        return None
    digits = counts.head(_SAMPLE_ROW_COUNT).replace(r"\W", "", regex=True)
    values = digits.apply(numbers.parse_numbers, decimal=".")
    largest = str(values.sum().idxmax())
    return largest if (2 * values[largest]).eq(values.sum(axis=1)).all() else None


def _require_one_partition(
    source: TextTable, strata: dict[str, _Stratum], ages: Collection[str]
) -> None:
    """Reject columns by sex beside columns by age, which count the same people twice."""
    by_dimensions: dict[frozenset[str], list[str]] = {}
    for name, stratum in strata.items():
        dimensions = frozenset("age" if x in ages else key for key, x in stratum.items())
        by_dimensions.setdefault(dimensions, []).append(name)
    finest = [x for key, x in by_dimensions.items() if not any(key < y for y in by_dimensions)]
    if len(finest) > 1:
        first, second = finest[:2]
        text = (
            f"{source.name} counts its people by {format_labels(first)}, and again by "
            f"{format_labels(second)}. A frame needs each person in one cell."
        )
        remedy = t"Give {replace(IGNORE, value=first)}, or {replace(IGNORE, value=second)}."
        raise InputError(Message(text, "overlapping_groups", subject=source.name, remedy=remedy))


def _melt_columns(
    source: TextTable, fields: pd.DataFrame, labels: list[str], strata: dict[str, _Stratum]
) -> TextTable:
    groups = pd.DataFrame(list(strata.values()), list(strata), dtype="str")
    groups = groups.loc[:, groups.nunique(dropna=False).gt(1)]  # such as "measures: Value"
    items = [set(stratum.items()) for stratum in strata.values()]
    is_total = np.array([any(x < y for y in items) for x in items])
    groups.loc[is_total] = groups.loc[is_total].fillna("Total")
    groups = groups.fillna("")
    row_index, column_index = np.divmod(np.arange(len(fields) * len(groups)), len(groups))
    counts = pd.concat([fields[name] for name in strata], ignore_index=True)
    parts = (
        fields[labels].iloc[row_index],
        groups.iloc[column_index],
        counts.iloc[column_index * len(fields) + row_index].rename("n"),
    )
    text = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
    is_selected = fields.index.isin(source.text.index)[row_index]
    is_selected &= groups.index.isin(source.text.columns)[column_index]

    notes = Notes(source.name, source.notes)
    columns = format_count(groups.index.isin(source.text.columns).sum(), "column")
    unknown = [name for name in groups if name.startswith(_UNKNOWN_DIMENSION)]
    rename = replace(COLUMNS, value=dict.fromkeys(unknown, "NAME"))
    notes.add(
        "census_reshaped",
        f"read {columns} of counts as groups by {format_labels(groups)}.",
        remedy=t"Give the survey's columns those names, with {rename}." if unknown else "",
        warn=bool(unknown),
    )
    return replace(
        source,
        text=text[is_selected],
        notes=tuple(notes),
        excluded_rows=text[~is_selected],
        excluded_columns=pd.DataFrame(),
        column_groups=groups,
    )
