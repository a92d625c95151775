"""Tell an empty count from text such as ``*`` or ``Counted with 3``, which may stand for votes."""

import re
from collections.abc import Collection
from dataclasses import replace

import pandas as pd

from mrpei.core.errors import format_count, format_labels
from mrpei.core.messages import Argument, Notes, Text
from mrpei.data.table import match_pattern
from mrpei.io.files import numbers
from mrpei.io.files.arranging import TextTable
from mrpei.io.files.option_usage import record_option

MISSING = Argument("Layout.missing")
# What programs write for an empty cell, and what statistical tables print for nil.
EMPTY_COUNTS = ("", "NA", "NaN", "nan", "NULL", "null", "-", "–", "—")
_LABEL_COLUMNS = ["area", "unit", "party", "candidate", "mode"]
_MAX_SUGGESTIONS = 12


def clear_missing_counts(source: TextTable) -> TextTable:
    """Empty the fields that match `Layout.missing`. A number or a label never does."""
    if not source.layout.missing:
        return source
    fields = source.text.drop(columns=_LABEL_COLUMNS, errors="ignore")
    labels, matched = _list_text_values(fields.stack()), []
    for pattern in source.layout.missing:
        # A bare wildcard would match any typo, so it stands for itself.
        matches = match_pattern(pattern if pattern.strip("*?") else _escape(pattern), labels)
        reason = f"no count of {source.name} is that text"
        record_option(MISSING, pattern, bool(matches) or source.is_incomplete, reason, labels)
        matched += matches
    is_missing, notes = fields.isin(matched), Notes(source.name, source.notes)
    if matched:
        cells = format_count(is_missing.sum(axis=None), "cell")
        text = f"{cells} read as empty, without any votes they stand for: {format_labels(matched)}."
        notes.add("missing_counts", text, warn=True)
    text = source.text.assign(**fields.mask(is_missing, ""))
    return replace(source, text=text, notes=tuple(notes))


def clear_error_values(text: pd.DataFrame, count_columns: Collection[str]) -> pd.DataFrame:
    """Empty the values such as ``#REF!``, except in `count_columns`, where they are invalid."""
    errors = {x: numbers.list_error_values(text[x]) for x in text if x not in count_columns}
    return text.assign(**{x: text[x].replace(values, "") for x, values in errors.items() if values})


def suggest_missing(invalid: pd.Series) -> Text:
    """Suggest the option that reads the text among the `invalid` counts as empty cells."""
    by_pattern: dict[str, list[str]] = {}
    for label in _list_text_values(invalid):
        has_word = re.search(r"[^\W\d]{3}", label)
        by_pattern.setdefault(
            re.sub(r"\d.*", "*", _escape(label)) if has_word else label, []
        ).append(label)
    patterns = [
        label
        for pattern, labels in by_pattern.items()
        for label in ([pattern] if len(labels) > 1 and pattern != "*" else labels)
    ]
    if not 0 < len(patterns) <= _MAX_SUGGESTIONS:
        return ""
    return t" If such text stands for an empty cell, give {replace(MISSING, value=patterns)}."


def _list_text_values(fields: pd.Series) -> list[str]:
    values = fields.drop_duplicates().loc[lambda x: ~x.isin(EMPTY_COUNTS)]
    is_text = numbers.parse_numbers(values, ".").isna() & numbers.parse_numbers(values, ",").isna()
    return list(values[is_text])


def _escape(label: str) -> str:
    return re.sub(r"[*?[]", r"[\g<0>]", label)
