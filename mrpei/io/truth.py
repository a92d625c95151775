"""Read a known transition table, long or as a matrix."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from mrpei.core.errors import InputError, format_labels
from mrpei.core.messages import Notes
from mrpei.data.elections import CELL_KEYS
from mrpei.data.labels import standardize_nonvoter
from mrpei.data.schemas import load_schema
from mrpei.data.table import ALL, Table, match_pattern, normalize_name
from mrpei.io.files.cells import Source, TextTable, read_text_table
from mrpei.io.files.layout import RENAME
from mrpei.io.files.missing_counts import EMPTY_COUNTS, clear_missing_counts
from mrpei.io.files.numbers import detect_decimal_mark
from mrpei.io.files.option_usage import record_option
from mrpei.io.people_words import suggests_total
from mrpei.io.tables import map_spelling_variants, parse_counts

_TOTAL_TOLERANCE = 0.02  # relative, for cells that were rounded


def read_true_flows(source: Source, options: Collection[str]) -> Table:
    """Return `CELL_KEYS`, ``votes`` and any ``se``. No label in `options` is taken for a total."""
    columns = load_schema("truth").columns
    if isinstance(source, pd.DataFrame) and source.index.inferred_type == "string":
        source = source.rename_axis(source.index.name or "from")
    text_table = clear_missing_counts(read_text_table(source, "truth", columns, corner="from"))
    names = {x: normalize_name(x) for x in text_table.text if normalize_name(x) in columns}
    text_table = replace(text_table, text=text_table.text.rename(columns=names))
    is_long = "votes" in text_table.text or {"from", "to"} <= set(text_table.text)
    table = _parse_long_table(text_table) if is_long else _parse_matrix(text_table)
    notes = Notes(table.name, table.notes)
    rows = _validate_labels(table, notes).reset_index(drop=True).fillna(0)
    for axis in ("from", "to"):
        rows = _drop_totals(rows, axis, options, notes)
    return Table(table.name, _merge_options(rows, text_table), tuple(notes))


def _validate_labels(table: Table, notes: Notes) -> pd.DataFrame:
    """Return the rows with one spelling of each label, less any total that lacks a label."""
    rows = table.rows.assign(area=table.rows.get("area", ALL))
    is_unlabelled = rows[CELL_KEYS].eq("").any(axis=1).to_numpy()
    for number, labels in table.rows.filter(CELL_KEYS)[is_unlabelled].iterrows():
        if labels.eq("").sum() < len(labels) - 1 or not any(map(suggests_total, labels)):
            raise table.build_error(number, "an area or an option has no label.")
        notes.add("total_rows", f"excluded as a total: row {number}.")
    rows = rows[~is_unlabelled]
    rows = rows.replace({key: map_spelling_variants(rows[key]) for key in CELL_KEYS})
    replace(table, rows=rows).require_unique(CELL_KEYS)
    return rows


def _parse_values(source: TextTable, names: list[str]) -> pd.DataFrame:
    return parse_counts(source, names, detect_decimal_mark(source, names, names))


def _parse_long_table(source: TextTable) -> Table:
    table = Table(source.name, source.text, source.notes)
    table.require_columns(["from", "to", "votes"], "a long transition table")
    values = _parse_values(source, list(source.text.filter(["votes", "se"])))
    if (is_empty := values["votes"].isna()).any():
        raise table.build_error(is_empty.idxmax(), "'votes' must be a count; got an empty cell.")
    return replace(table, rows=source.text.filter(CELL_KEYS).join(values))


def _may_hold_counts(fields: pd.Series) -> bool:
    return bool(fields.str.contains(r"\d").any() or fields.isin(EMPTY_COUNTS).all())


def _parse_matrix(source: TextTable) -> Table:
    text = source.text
    if {"from", "to"}.isdisjoint(text) and len(names := text.columns.drop("area", "ignore")):
        text = text.rename(columns={names[0]: "from"})
    keys = text.filter(CELL_KEYS)
    # A column without a number holds remarks. An empty one is an option without votes.
    names = [x for x in text.drop(columns=keys.columns) if _may_hold_counts(text[x])]
    if not names:
        raise InputError(
            f"{source.name} needs the columns 'from', 'to' and 'votes', or one for each later "
            f"option. Its columns are {format_labels(source.text)}."
        )
    values = keys.join(_parse_values(replace(source, text=text), names))
    column_axis = "from" if "to" in keys else "to"
    rows = values.melt(list(keys), var_name=column_axis, value_name="votes", ignore_index=False)
    return Table(source.name, rows, source.notes)


def _drop_totals(
    rows: pd.DataFrame, axis: str, options: Collection[str], notes: Notes
) -> pd.DataFrame:
    """Drop each label of `axis` that is named like a total, and is the sum of the others."""
    keys = [name for name in CELL_KEYS if name != axis]
    for label in rows[axis].unique():
        if label not in options and suggests_total(label):
            is_total = rows[axis].eq(label)
            totals, parts = (rows[x].groupby(keys)["votes"].sum() for x in (is_total, ~is_total))
            sums = parts.reindex(totals.index, fill_value=0)
            if not np.allclose(totals, sums, _TOTAL_TOLERANCE):
                raise InputError(f"{notes.name}: {label!r} is not the sum of the other options.")
            notes.add("total_rows", f"excluded as a total: {label!r} in {axis!r}.")
            rows = rows[~is_total]
    return rows


def _merge_options(rows: pd.DataFrame, source: TextTable) -> pd.DataFrame:
    """Apply the layout's `rename`, and sum the cells that then have the same labels."""
    labels = {*rows["from"], *rows["to"]}
    new_labels: dict[str, str] = {}
    for pattern, new in source.layout.rename.items():
        matches = match_pattern(pattern, labels)
        record_option(RENAME, pattern, bool(matches), f"{source.name} has no such option", labels)
        new_labels = dict.fromkeys(matches, new) | new_labels
    new_labels = {x: standardize_nonvoter(new_labels.get(x, x)) for x in labels}
    keys = [rows["area"], rows["from"].map(new_labels), rows["to"].map(new_labels)]
    merged = rows.groupby(keys, sort=False)[["votes"]].sum()
    if "se" in rows:
        merged["se"] = np.sqrt(rows["se"].pow(2).groupby(keys, sort=False).sum())
    return merged.reset_index()
