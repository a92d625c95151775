"""Sum the columns that divide a party's votes by mode of voting."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from mrpei.core.errors import InputError, collect_errors, format_labels
from mrpei.core.messages import Message, Notes, Text
from mrpei.data.balance import BalanceEntry, Status
from mrpei.data.count_names import classify_label
from mrpei.data.returns_words import has_word_of, is_name_of, split_mode_name
from mrpei.data.schemas import load_schema
from mrpei.data.table import match_pattern, normalize_name, number_groups
from mrpei.data.units import ID_COLUMNS
from mrpei.io.files import numbers
from mrpei.io.files.cells import TextTable
from mrpei.io.files.layout import COLUMNS, IGNORE, PARTIES
from mrpei.io.files.missing_counts import EMPTY_COUNTS
from mrpei.io.returns.contests import holds_labels
from mrpei.io.returns.parts import find_part_sums, note_empty_counts, suggest_summing
from mrpei.io.returns.total_rows import PARTY_KINDS
from mrpei.io.tables import parse_counts


def sum_mode_columns(
    source: TextTable, original: TextTable
) -> tuple[TextTable, list[BalanceEntry]]:
    """Replace them by `votes` in long returns, and in wide returns by a column for each party.

    Returns the entries of the columns that were proved to be totals, too. `original` has the
    file's own column names.
    """
    is_long = "party" in source.text
    modes = _find_long_modes(source) if is_long else _find_wide_modes(source)
    if not modes:
        return source, []
    notes, entries = Notes(source.name, source.notes), list[BalanceEntry]()
    columns = [name for names in modes.values() for name in names]
    decimal = numbers.detect_decimal_mark(source, columns, columns)

    def replace_columns(text: pd.DataFrame) -> pd.DataFrame:
        counts = parse_counts(replace(source, text=text), columns, decimal)
        for party, names in modes.items():
            sums, totals, status = _sum_columns(
                counts[names], source.name, party, suggest_summing(original)
            )
            entries.extend(BalanceEntry(status, f"the column {k!r}", x) for k, x in totals.items())
            fields = sums.round(6).astype(str).str.removesuffix(".0").str.replace(".", decimal)
            text = text.rename(columns={names[0]: party}).drop(columns=names[1:], errors="ignore")
            text = text.assign(**{party: fields.where(sums.notna(), "")})
        return text

    excluded = source.excluded_rows
    if len(excluded):
        with collect_errors():  # an invalid value in an excluded row is no error
            excluded = replace_columns(excluded)
        entries.clear()
    text = replace_columns(source.text)
    is_empty = [source.text[names].isin(EMPTY_COUNTS) for names in modes.values()]
    note_empty_counts(sum(int(x[~x.all(axis=1)].sum().sum()) for x in is_empty), notes)
    notes.add("modes_summed", f"read as modes of voting: {format_labels(columns, 12)}.")
    return replace(source, text=text, excluded_rows=excluded, notes=tuple(notes)), entries


def _sum_columns(
    counts: pd.DataFrame, table_name: str, party: str = "", summing_remedy: Text | None = None
) -> tuple[pd.Series, pd.Series, Status]:
    """Return each row's sum without its totals, each column's sum of totals, and their status."""

    def names_total(label: str) -> bool:
        return label == party or has_word_of(label.replace(party, "", 1), "total")

    def suggest_exclusion(label: str) -> Text:
        others = replace(IGNORE, value=[name for name in counts if name != label])
        own = replace(IGNORE, value=label)
        return t"To read it alone, give {others}. To read only the others, give {own}."

    cells = pd.Series(counts.to_numpy().ravel(), pd.MultiIndex.from_product(counts.axes))
    groups = pd.Series(np.arange(len(counts)).repeat(counts.shape[1]), cells.index)
    labels = pd.Series(cells.index.get_level_values(1), cells.index)
    is_sum, status = find_part_sums(
        cells.to_frame(), groups, labels, table_name, suggest_exclusion, summing_remedy, names_total
    )
    mask = is_sum.to_numpy().reshape(counts.shape)
    totals = counts.where(mask).sum()
    return counts.mask(mask).sum(axis=1, min_count=1), totals[totals.gt(0)], status


def _find_wide_modes(source: TextTable) -> dict[str, list[str]]:
    """Group names such as ``Red mail`` by party, if several parties have several modes."""
    modes = defaultdict[str, list[str]](list)
    for name in source.text if "votes" not in source.text else ():
        modes[split_mode_name(name)].append(name)
    groups = {party: names for party, names in modes.items() if party and len(names) > 1}
    grouped = [name for names in groups.values() for name in names if name not in groups]
    if len(groups) < 2 or any(match_pattern(x, grouped) for x in source.layout.rename):
        return {}
    # A column with the party's bare name must come first, since it is kept, and is the total.
    return {party: sorted(names, key=lambda x: x != party) for party, names in groups.items()}


def _find_long_modes(source: TextTable) -> dict[str, list[str]]:
    text, layout = source.text, source.layout
    if "votes" in map(normalize_name, layout.columns):
        return {}
    others = [
        x for x in text if x not in load_schema("returns").columns and x not in source.rule_columns
    ]
    if "votes" in text:
        named = [x for x in others if is_name_of(x, "mode") and _holds_votes(text, x)]
        # Its name makes it the total, which the modes must add up to.
        return {"votes": ["votes", *named]} if named else {}
    counts = others if layout.parties else [x for x in others if _holds_votes(text, x)]
    if not counts:
        return {}
    is_known = all(is_name_of(x, "mode", "total", "votes") for x in counts)
    if layout.parties or is_known or _has_total_column(source, counts):
        return {"votes": counts}
    choice = next((x for x in counts if is_name_of(x, "votes", "total")), counts[0])
    remedy = t"Name it, as with {replace(COLUMNS, value={'votes': choice})}."
    if len(counts) > 1:
        add = t"If they are modes of voting, sum them with {replace(PARTIES, value=counts)}."
        remedy = t"{remedy} {add}" if is_name_of(choice, "votes") else t"{add} Otherwise: {remedy}"
    problem = f"{source.name} has no column 'votes', which may be {format_labels(counts)}."
    raise InputError(Message(problem, "missing_column", subject=source.name, remedy=remedy))


def list_unread_counts(source: TextTable) -> list[str]:
    """List the columns of long returns that are outside the schema and may hold votes."""
    text, schema = source.text, load_schema("returns").columns
    names = [x for x in text if x not in schema and x not in source.rule_columns]
    kinds = (*PARTY_KINDS, "part")
    return [
        x for x in names if "votes" in text and classify_label(x) in kinds and _holds_votes(text, x)
    ]


def _holds_votes(text: pd.DataFrame, name: str) -> bool:
    """Return whether a column holds counts that are neither a unit's nor a candidate's id."""
    if classify_label(name).endswith("identifier") and not is_name_of(name, "mode", "votes"):
        return False
    column = text[name]
    values = column.drop_duplicates().loc[lambda x: ~numbers.is_missing(x)]
    if not values.str.fullmatch(r"\d+([ .,'’]\d{3})*([.,]0+)?").mean() >= 0.5:
        return is_name_of(name, "mode", "votes") and len(values) > 0 and not holds_labels(values)
    if is_name_of(name, "mode") and "votes" not in text:
        return True
    for keys in (ID_COLUMNS, ["party", "candidate"]):
        groups = number_groups(text, keys)
        if not groups.is_unique and column.groupby(groups).nunique().max() == 1:
            return False
    return True


def _has_total_column(source: TextTable, columns: list[str]) -> bool:
    """Return whether one of three or more `columns` is the sum of the others in every row."""
    decimal = numbers.detect_decimal_mark(source, columns, columns)
    counts = source.text[columns].apply(numbers.parse_numbers, decimal=decimal)
    with collect_errors() as errors:
        _, totals, _ = _sum_columns(counts, source.name)
    return len(columns) > 2 and not errors and np.isclose(2 * totals, counts.sum().sum()).any()
