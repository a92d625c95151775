"""Parse a table of text by its schema."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from mrpei.core.errors import InputError, format_count, format_labels, join_truncated, report_error
from mrpei.core.messages import Argument, Notes, Text
from mrpei.data.labels import normalize_spelling
from mrpei.data.schemas import Column, Schema, load_schema
from mrpei.data.table import Table, has_only_digits, normalize_name
from mrpei.io.files import numbers
from mrpei.io.files.cells import Source, TextTable, read_text_table
from mrpei.io.files.layout import COLUMNS, IGNORE, RENAME, ROWS, SKIP
from mrpei.io.files.limits import require_parsed_size
from mrpei.io.files.missing_counts import EMPTY_COUNTS, clear_error_values, suggest_missing
from mrpei.io.files.option_usage import record_labels, record_option
from mrpei.io.implausible import (
    clear_missing_values,
    reject_implausible_values,
    suggest_missing_values,
)
from mrpei.io.margins import drop_total_rows

_NUMBER_PATTERN = r"[\d\W]*\d[\d\W]*([eE][+-]\d+)?"
_DATE_PATTERN = r"\d{1,2}[./-]\d{1,2}[./-]\d{4}|\d{4}-\d\d-\d\d.*"
_UNIT_ID_COLUMNS = ["unit", "before", "after"]
_MAX_CODE_LENGTH = 3  # distinct areas with codes this short may differ only in letter case
_MAX_INVALID_SHOWN = 12
_SAMPLE_ROW_COUNT = 20
_BOOLEAN_VALUES = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def read_table(
    source: Source | TextTable,
    kind: str,
    role: str = "",
    fractions: bool = False,
    selected: Collection[str] | None = None,
    mapped_labels: Collection[tuple[str, str]] = (),
) -> Table:
    """Read a table by the schema of its `kind`. Messages call a DataFrame `role`.

    With `fractions`, counts are expected to be shares. With `selected`, no other column is parsed,
    so its values reach no note and no error. No row with one of `mapped_labels` is a total.
    """
    schema = load_schema(kind)
    source = read_text_table(source, role or kind, schema.columns)
    if kind != "returns":
        source = clear_missing_values(source)
    notes = Notes(source.name, source.notes)
    # In wide returns the other columns are parties, whose spelling is kept.
    names = {
        name: name if kind == "returns" and normalized not in schema.columns else normalized
        for name in source.text
        if (normalized := normalize_name(name)) in schema.columns or schema.others
        if selected is None or normalized in selected
    }
    parsed = list(names.values())
    if kind != "returns":  # whose reader parses counts before this
        require_parsed_size(source.name, len(source.text), len(parsed))
    if kind != "returns":
        _check_layout(source, parsed, schema, notes)
    required = [name for name, column in schema.columns.items() if column.required]
    text, excluded_rows = (x.rename(columns=names) for x in (source.text, source.excluded_rows))
    Table(source.name, text).require_columns(required, f"every {kind} table")
    counts = [
        name
        for name in parsed
        if (schema.columns[name].kind == "count" if name in schema.columns else kind == "returns")
    ]
    text = clear_error_values(text[parsed], [*counts, "n"])
    source, build_balance = replace(source, text=text, notes=tuple(notes)), None
    decimal = _detect_decimal_mark(source, schema, fractions)
    if kind != "returns":  # whose reader has removed the totals that it could prove
        source = replace(source, excluded_rows=excluded_rows.reindex(columns=parsed).astype(str))
        source, build_balance = drop_total_rows(source, kind, decimal, mapped_labels)
    notes = Notes(source.name, source.notes)
    text = _unify_spellings(source.text, schema, notes)
    table = _parse_values(replace(source, text=text, notes=tuple(notes)), schema, decimal)
    reject_implausible_values(source, table, kind)
    if build_balance and not table.invalid_rows:
        table = replace(table, balance=build_balance(table.rows))

    keys = [x for x in schema.key if x in text and not schema.columns[x].may_be_empty]
    keyed = replace(table, rows=table.rows.dropna(subset=keys))
    if keyed.rows.index.empty:
        raise InputError(f"{table.name} has no row with {format_labels(keys)} filled in.")
    duplicates = keyed.require_unique(schema.key)
    if "area" in text:
        record_labels("area", table.rows["area"].dropna().unique())
    if kind == "ballot":
        record_labels("party", table.rows["party"].dropna().unique())
    return replace(table, rows=keyed.rows.drop(duplicates) if len(duplicates) else keyed.rows)


def apply_aliases(source: TextTable, aliases: Mapping[str, str]) -> TextTable:
    """Rename each column that is a key of `aliases`, unless the table has the new name already."""
    for name in source.text:
        new_name = aliases.get(normalize_name(name))
        if new_name and new_name not in map(normalize_name, source.text):
            source = replace(source, text=source.text.rename(columns={name: new_name}))
    return source


def _check_layout(source: TextTable, parsed: list[str], schema: Schema, notes: Notes) -> None:
    """Check the effect of each layout option on a table that holds no returns."""
    for option in ("parties", "rename", "link"):
        if getattr(source.layout, option):
            raise InputError(
                t"{source.name} holds no returns, so {Argument(f'Layout.{option}')} is not for it. "
                t"Answers are mapped with {Argument('answers', {'COLUMN:OLD': 'NEW'})}."
            )
    if count := len(source.excluded_rows):
        text = t"{ROWS} and {SKIP} leave out {format_count(count, 'row')}."
        if source.layout.unique or source.column_groups is not None:
            text = t"The options leave out {format_count(count, 'row')}."
        notes.add("rows_excluded", text, warn=True)
    reason, choices = f"no column of that name is used from {source.name}", [*schema.columns]
    for name, rules in source.layout.columns.items():
        if any(rules):
            record_option(COLUMNS, name, normalize_name(name) in parsed, reason, choices + parsed)


def _unify_spellings(text: pd.DataFrame, schema: Schema, notes: Notes) -> pd.DataFrame:
    """Replace a rare variant of a label, such as ``LABOUR.``, by the most frequent one."""
    keys = [name for name in schema.key if name in text]
    for name in text.columns.difference(_UNIT_ID_COLUMNS, sort=False):
        if name not in schema.columns and (schema.name == "returns" or not schema.others):
            continue
        variants = map_spelling_variants(text[name])
        if name == "area":
            variants = {old: new for old, new in variants.items() if len(old) > _MAX_CODE_LENGTH}
        if not variants:
            continue
        unified = text.replace({name: variants})
        if name not in keys or not unified.duplicated(keys).any():
            changes = join_truncated(f"{old!r} as {new!r}" for old, new in variants.items())
            notes.add("spelling_unified", f"in {name!r}, read {changes}.", warn=True)
            text = unified
    return text


def map_spelling_variants(labels: pd.Series) -> dict[str, str]:
    """Map each label to a more frequent one with the same `normalize_spelling`, if there is one.

    Examples
    --------
    >>> map_spelling_variants(pd.Series(["Red", "Red", "RED.", "Blue", "blue"]))
    {'RED.': 'Red'}
    """
    variants = defaultdict(list)
    for label in labels.unique().tolist():
        variants[normalize_spelling(label)].append(label)
    groups = [group for key, group in variants.items() if len(group) > 1 and key.islower()]
    counts = labels.value_counts().to_dict() if groups else {}
    modes = {label: max(group, key=counts.__getitem__) for group in groups for label in group}
    return {old: new for old, new in modes.items() if counts[old] < counts[new]}


def _detect_decimal_mark(source: TextTable, schema: Schema, fractions: bool) -> str:
    columns = _get_column_schemas(source, schema)
    numeric = [name for name, column in columns.items() if column.kind not in ("label", "date")]
    numeric += [name for name in source.text if name not in columns]
    counts = [name for name, column in columns.items() if column.kind == "count" or name == "n"]
    return numbers.detect_decimal_mark(source, numeric, counts, fractions)


def _parse_values(source: TextTable, schema: Schema, decimal: str) -> Table:
    """Convert each column to its type, and report the invalid values."""
    table, text = Table(source.name, source.text, source.notes), source.text
    columns = _get_column_schemas(source, schema)
    values, invalid_rows = dict(text.items()), set[int]()
    for name in text:
        if name in columns:
            values[name], invalid = _parse_column(table, name, columns[name], decimal)
            invalid_rows.update(invalid)
        elif schema.name != "returns":
            is_strict = schema.name in ("areas", "covariates")
            values[name] = _infer_column(table, name, decimal, is_strict)
    rows = pd.DataFrame(values, text.index)
    return replace(table, rows=rows, invalid_rows=frozenset(invalid_rows))


def parse_counts(source: TextTable, names: Collection[str], decimal: str) -> pd.DataFrame:
    """Parse the columns `names` as votes, and report the invalid values."""
    table, column = Table(source.name, source.text), load_schema("returns").columns["votes"]
    return pd.DataFrame({name: _parse_column(table, name, column, decimal)[0] for name in names})


def _get_column_schemas(source: TextTable, schema: Schema) -> dict[str, Column]:
    """Return the definition of each column that has one, as a party's has in wide returns."""
    columns = {name: column for name, column in schema.columns.items() if name in source.text}
    if schema.name == "returns" and not {"party", "votes"} & set(columns):
        for name, text in source.text.drop(columns=list(columns)).items():
            if name not in source.rule_columns and _holds_counts(text):
                columns[name] = schema.columns["votes"]
    return columns


def _holds_counts(text: pd.Series) -> bool:
    """Return whether a column has any number, or else no value at all."""
    if any(x.isascii() and x.isdigit() for x in text.array[:_SAMPLE_ROW_COUNT].tolist()):
        return True
    text = text.drop_duplicates()
    is_number = text.str.fullmatch(_NUMBER_PATTERN) & ~text.str.fullmatch(_DATE_PATTERN)
    return bool(is_number.any() or numbers.is_missing(text).all())


def _parse_column(
    table: Table, name: str, column: Column, decimal: str
) -> tuple[pd.Series, pd.Index]:
    """Return a column's values, and the rows whose values were reported as invalid."""
    text = table.rows[name]
    if column.kind == "count" and not column.positive and has_only_digits(text):
        counts = (values := numbers.parse_numbers(text, decimal)).to_numpy()
        if column.minimum <= counts.min() and counts.max() <= column.maximum:
            return values, text.index[:0]
    if column.may_be_prorated:  # where a non-answer such as n/a may stand for votes
        is_empty = text.isin(EMPTY_COUNTS)
    else:
        is_empty = text.eq("") if column.kind == "label" else numbers.is_missing(text)
        if column.kind == "count" or name == "n":
            is_empty &= ~text.isin(numbers.list_error_values(text))
    if column.kind in ("label", "date"):
        is_label = column.kind == "label"
        values = _mask_values(text, is_empty) if is_label else numbers.parse_dates(text, table.name)
        is_valid = values.notna()
    elif column.kind == "flag":
        values = numbers.parse_numbers(text.str.casefold().replace(_BOOLEAN_VALUES), decimal)
        is_valid = values.isin([0, 1])
    else:
        values = numbers.parse_numbers(text, decimal)
        is_valid = values.between(column.minimum, column.maximum) & np.isfinite(values)
        if column.kind == "count" and column.may_be_prorated:
            is_percentage = text.str.endswith("%")
            is_valid &= ~is_percentage | (is_percentage.sum() > values.gt(0).sum() / 2)
        elif column.kind == "count":
            is_valid &= values.mod(1).eq(0) & ~text.str.endswith("%")
        if column.positive:
            is_valid &= values.gt(0)
    invalid = text[is_invalid := ~is_valid & ~(is_empty & column.may_be_empty)]
    if len(invalid):
        shown = invalid.head(_MAX_INVALID_SHOWN).map(lambda x: repr(x) if x else "an empty cell")
        problem = f"{name!r} must be {column.allowed_values}; got {shown.iloc[0]}"
        if len(invalid) > 1:
            problem += ", and " + ", ".join(f"{x} in row {k}" for k, x in shown.iloc[1:].items())
        if len(invalid) > _MAX_INVALID_SHOWN:
            problem += f" ({len(invalid):,} such rows)"
        remedy = _suggest_remedy(name, column, len(invalid) / len(text))
        may_be_code = column.may_be_empty and column.kind in ("flag", "number", "date")
        if may_be_code and invalid.nunique() <= _MAX_INVALID_SHOWN:
            remedy = t" {suggest_missing_values(name, invalid.unique())}"
        if column.may_be_prorated:
            remedy = t"{suggest_missing(invalid)}{remedy}"
            if values.mod(1).gt(0).mean() > 0.5 and not suggest_missing(invalid):
                remedy = t" If it holds no counts, give {replace(IGNORE, value=name)}."
        if numbers.list_error_values(invalid):
            remedy = t" Repair the spreadsheet's formula, or enter its value.{remedy}"
        report_error(table.build_error(invalid.index[0], t"{problem}.{remedy}").message)
    return _mask_values(values, is_invalid), invalid.index


def _mask_values(values: pd.Series, mask: pd.Series) -> pd.Series:
    """Replace values by NaN, with no copy of the column if `mask` has none."""
    return values.mask(mask) if mask.any() else values


def _suggest_remedy(name: str, column: Column, invalid_share: float) -> Text:
    if column.kind == "count" and invalid_share > 0.5:
        return t" If it holds no counts, leave it out with {replace(IGNORE, value=name)}."
    if column.kind != "label":
        return ""
    rename = t" If such rows are invalid ballots, give {replace(RENAME, value={'': 'invalid'})}."
    return (
        t"{rename if name == 'party' else ''} {Argument('Layout.fill_down', name)} repeats the "
        t"value above, and {replace(SKIP, value={name: ''})} drops the row."
    )


def _infer_column(table: Table, name: str, decimal: str, is_strict: bool) -> pd.Series:
    """Parse a column as numbers if it holds nothing else, and otherwise as labels."""
    text = table.rows[name]
    values, is_given = numbers.parse_numbers(text, decimal), ~numbers.is_missing(text)
    invalid = text[is_given & ~np.isfinite(values)]
    if not numbers.has_leading_zeros(text):
        if is_given.any() and invalid.empty:
            return values
        # One typo must not turn a covariate into a grouping.
        if is_strict and 0 < len(invalid) < is_given.sum() / 2:
            problem = f"{name!r} holds numbers in most rows; got {invalid.iloc[0]!r}."
            remedy = suggest_missing_values(name, invalid.unique()[:_MAX_INVALID_SHOWN])
            report_error(table.build_error(invalid.index[0], t"{problem} {remedy}").message)
    return text.where(text.ne(""))
