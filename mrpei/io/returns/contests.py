"""Decide what rows of one unit and party differ in: a candidate, a mode of voting, or a contest.

Only rows that differ in `candidate` or `mode` are summed. Any other difference is a question.
"""

from dataclasses import replace
from functools import reduce

import pandas as pd

from mrpei.core.errors import InputError, format_labels
from mrpei.core.messages import Message, Text
from mrpei.data.returns_words import has_word_of, is_name_of
from mrpei.data.schemas import load_schema
from mrpei.data.table import mark_duplicates, number_groups
from mrpei.data.units import ID_COLUMNS
from mrpei.io.files import numbers
from mrpei.io.files.cells import TextTable
from mrpei.io.files.layout import COLUMNS, IGNORE, ROWS
from mrpei.io.tables import map_spelling_variants

PART_COLUMNS = ["candidate", "mode"]
_MAX_MODES = 30


def label_parts(source: TextTable) -> TextTable:
    """Derive `candidate` and `mode` from columns of other names, and fill an empty `party`."""
    text, excluded = source.text, source.excluded_rows
    others = [name for name in text if name not in load_schema("returns").columns]
    ids = [name for name in ID_COLUMNS if name in text]
    has_mode_columns = sum(is_name_of(name, "mode") for name in others) > 1
    is_long = (
        "party" in text
        or "votes" in text
        or (has_mode_columns and mark_duplicates(text, ids).any())
    )
    rules = {}
    if is_long and "candidate" not in text:
        rules["candidate"] = [x for x in others if _holds_candidates(text, x, ids)]
    if others and "mode" not in text and mark_duplicates(text, [*ids, "party"]).any():
        rules["mode"] = [x for x in others if holds_modes(text[x])][:1]
    if "votes" in text and "party" not in text:
        units = number_groups(text, ids)
        # A label that is the same in all rows of each unit, as its winner is, names no party.
        varying = [
            x for x in others if units.is_unique or text[x].groupby(units).nunique().max() > 1
        ]
        _require_no_party_column(source.name, varying)

    def derive_columns(rows: pd.DataFrame) -> pd.DataFrame:
        for name, columns in rules.items():
            if columns:
                joined = reduce(lambda x, y: x + " " + y, (rows[x] for x in columns))
                rows = rows.drop(columns=columns).assign(**{name: joined.str.strip()})
        if is_long and "candidate" in rows:
            party = rows.get("party", rows["candidate"])
            rows = rows.assign(party=party.mask(party.eq(""), rows["candidate"]))
        return rows

    excluded = derive_columns(excluded) if len(excluded) else excluded
    return replace(source, text=derive_columns(text), excluded_rows=excluded)


def _require_no_party_column(table_name: str, columns: list[str]) -> None:
    """Ask for the column of parties, if `columns` has any that may be it."""
    if choices := [name for name in columns if has_word_of(name, "party")]:
        text = f"{table_name} has no column 'party', which may be {format_labels(choices)}."
        remedy = t"Name it, as with {replace(COLUMNS, value={'party': choices[-1]})}."
        raise InputError(Message(text, "missing_column", subject=table_name, remedy=remedy))


def _holds_candidates(text: pd.DataFrame, name: str, ids: list[str]) -> bool:
    """Return whether a column is named as candidates are. `Name` alone may be the unit's."""
    if not is_name_of(name, "candidate"):
        return False
    units = number_groups(text, ids)
    if units.is_unique:
        return True
    is_constant = text[name].groupby(units).nunique().max() == 1
    return not is_constant and not _is_shared(text, name, ids)


def holds_modes(column: pd.Series) -> bool:
    """Return whether a column's name, or else all its values, are those of modes of voting."""
    is_named = is_name_of(str(column.name), "mode_column")
    if not is_named and any(x.isdigit() for x in column.array[:1].tolist()):
        return False
    labels = pd.Series(column.unique(), dtype=str).loc[lambda x: x.ne("")]
    if is_named:
        return labels.empty or not all(len(x) > 1 and x.isdigit() for x in labels)
    return 1 < len(labels) <= _MAX_MODES and all(is_name_of(x, "mode", "total") for x in labels)


def _is_shared(text: pd.DataFrame, name: str, ids: list[str]) -> bool:
    """Return whether a value is mostly shared by several parties of a unit, as an office is."""
    if "party" not in text:
        return False
    return bool(
        text["party"].groupby(number_groups(text, [*ids, name])).transform("nunique").gt(1).mean()
        > 0.5
    )


def require_one_contest(source: TextTable) -> None:
    """Raise an `InputError` if a column with a name such as ``office`` differs within a unit."""
    text = source.text
    for name in text if ("party" in text) == ("votes" in text) else ():
        if is_name_of(name, "contest") and ("votes" in text or holds_labels(text[name])):
            given = text[name][text[name].ne("")]
            given = given.replace(map_spelling_variants(given))
            if given.groupby(number_groups(text, ID_COLUMNS)).nunique().max() > 1:
                remedy = t"Select one, as with {replace(ROWS, value={name: given.iloc[0]})}."
                problem = f"several contests, {format_labels(given.unique())}"
                raise _build_error(source, name, problem, remedy)


def require_explained_repeats(source: TextTable) -> None:
    """Raise an `InputError` if a column outside the schema tells apart rows to be summed."""
    text, is_long = source.text, "party" in source.text
    if not (others := [name for name in text if name not in load_schema("returns").columns]):
        return
    ids = [name for name in ID_COLUMNS if name in text]
    keys, text = [*ids, "party"], text[text[ids].ne("").all(axis=1)]  # empty ids are errors later
    if is_long != ("votes" in text) or not mark_duplicates(text, keys).any():
        return
    units = number_groups(text, ids)
    groups, parts = number_groups(text, keys), number_groups(text, [*keys, *PART_COLUMNS])
    is_duplicate = parts.duplicated(keep=False)
    others = [name for name in others if is_long or holds_labels(text[name])]
    # The column that tells most rows apart comes first.
    distinct = {x: (~pd.concat([parts, text[x]], axis=1).duplicated()).sum() for x in others}
    others.sort(key=lambda x: (-distinct[x], not holds_labels(text[x]), -text[x].nunique()))
    for name in others:
        if is_long and not _is_shared(text, name, ids):
            continue
        is_split = text[name].groupby(groups).transform("nunique").gt(1)
        split_counts = groups[is_split].groupby(units[is_split]).nunique()
        # Several candidates of one party may differ in anything, but seldom those of most parties.
        splits_parties = is_long and "candidate" in text and split_counts.gt(1).mean() > 0.5
        if splits_parties or distinct[name] > parts.nunique():
            remedy = _suggest_roles(text, name, ids, is_duplicate.any())
            raise _build_error(source, name, "several rows for one unit and party", remedy)
    for name in others if is_duplicate.any() and "candidate" not in text else ():
        if distinct[name] == len(text) and holds_labels(text[name]):
            option = replace(COLUMNS, value={"candidate": name})
            remedy = t"If those are candidates, whose votes are to be summed, give {option}."
            raise _build_error(source, name, "several rows for one unit and party", remedy)


def holds_labels(column: pd.Series) -> bool:
    """Return whether a column holds text, years or codes, which are not counts."""
    values = column[column.ne("")].drop_duplicates()
    is_year = is_name_of(str(column.name), "contest") and values.str.fullmatch(r"\d|\d{4}").all()
    is_text = all(numbers.parse_numbers(values, mark).isna().mean() > 0.5 for mark in ".,")
    return bool(is_text or is_year or numbers.has_leading_zeros(values))


def _suggest_roles(text: pd.DataFrame, name: str, ids: list[str], has_duplicates: bool) -> Text:
    """Word the options that say what the column `name` is, with the likeliest first."""
    first = text[name][text[name].ne("")].iloc[0]
    select = t"If they are contests, select one, as with {replace(ROWS, value={name: first})}."
    if text[name].nunique() > len(text) / 2:  # such values may identify respondents
        select = t""
    option = replace(IGNORE, value=name)
    if has_duplicates:
        option = replace(COLUMNS, value={"mode": name})
    add = t"If their votes are to be summed, give {option}."
    if "party" not in text:
        long_option = replace(COLUMNS, value={"party": name})
        add = t"{add} If they are parties, give {long_option}."
        if len(counts := [x for x in text if x not in ids and not holds_labels(text[x])]) == 1:
            long_option = replace(COLUMNS, value={"party": name, "votes": counts[0]})
            return t"If they are parties, give {long_option}."
    if missing := [x for x in ("unit", "area") if x not in ids]:
        locate = t"If they are {missing[0]}s, give {replace(COLUMNS, value={missing[0]: name})}."
        # A mode or a contest is in most units, and an area has only some of them.
        coverage = text[name].groupby(number_groups(text, ids)).nunique().mean()
        if "unit" not in ids or coverage < text[name].nunique() / 2:
            return t"{locate} {add} {select}"
        return t"{add} {select} {locate}"
    return t"{add} {select}"


def _build_error(source: TextTable, name: str, problem: str, remedy: Text) -> InputError:
    text = f"{source.name} has {problem}, which differ in {name!r}."
    return InputError(Message(text, "ambiguous_rows", subject=source.name, remedy=remedy))
