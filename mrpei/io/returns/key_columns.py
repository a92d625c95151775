"""Recognise the well-known names of the columns `area`, `unit`, `party` and `votes`."""

from collections.abc import Callable, Collection
from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mrpei.core.errors import InputError, format_labels
from mrpei.core.messages import Message, Notes
from mrpei.data.count_names import classify_label
from mrpei.data.returns_words import Topic, has_word_of, is_name_of
from mrpei.data.schemas import load_schema
from mrpei.data.table import mark_duplicates, normalize_name, number_groups
from mrpei.data.units import ID_COLUMNS
from mrpei.io.files import numbers
from mrpei.io.files.arranging import ROW_NUMBER
from mrpei.io.files.cells import TextTable
from mrpei.io.files.layout import COLUMNS, IGNORE
from mrpei.io.returns.contests import holds_labels, holds_modes

_LABEL_TOPICS: tuple[Topic, ...] = ("party", "candidate")
_MIN_REPEAT_RATE = 0.3  # of the ids of long returns; fewer repeats may be rows of totals
_MAX_PART_LABELS = 10
_SHARE_KINDS = ["percentage"], ["total", "valid"]  # of the columns of long returns in shares


def name_key_columns(source: TextTable) -> TextTable:
    """Give the schema's name to each column that has a well-known one, unless the layout names it.

    A table that has one id gets the other only if it needs that to tell its rows apart.
    """
    schema = load_schema("returns").columns
    names = {x: normalize_name(x) for x in source.text if normalize_name(x) in schema}
    text = source.text.rename(columns=names)
    defined = set(map(normalize_name, source.layout.columns))

    def list_columns(topic: Topic, *qualifiers: Topic) -> list[str]:
        if topic in text or topic in defined:
            return []
        names = [x for x in text if x not in schema and x not in source.layout.rename]
        return [x for x in names if has_word_of(x, topic) and is_name_of(x, topic, *qualifiers)]

    units = list_columns("unit", "area")
    found = _select_ids(text, units, list_columns("area"))
    found |= _select_long_columns(source.name, text.rename(columns=found), list_columns)
    renamed = text.rename(columns=found)
    has_mode_counts = "candidate" in renamed and any(
        is_name_of(x, "mode") and not holds_labels(renamed[x]) for x in renamed
    )
    if has_mode_counts or not {"party", "votes"}.isdisjoint(renamed):
        found |= _select_electorate(renamed, defined)
    elif found and _may_hold_respondents(renamed):
        found = {}

    notes = Notes(source.name, source.notes)
    if found:
        changes = ", ".join(f"{old!r} as {new!r}" for old, new in found.items())
        notes.add("columns_recognised", f"read the column {changes}.")
    text, excluded = (x.rename(columns=names | found) for x in (source.text, source.excluded_rows))
    if "unit" in found.values() and (others := [x for x in units if x not in found]):
        # A unit without a number, such as that of special ballots, may have a name.
        text = text.assign(unit=text["unit"].mask(text["unit"].eq(""), text[others[-1]]))
    return replace(source, text=text, excluded_rows=excluded, notes=tuple(notes))


def _select_long_columns(
    table_name: str, text: pd.DataFrame, list_columns: Callable[[Topic], list[str]]
) -> dict[str, str]:
    """Choose the columns of parties and of votes. In wide returns, such a label is the winner's."""
    parties, candidates = (
        [x for x in list_columns(topic) if holds_labels(text[x])] for topic in _LABEL_TOPICS
    )
    if not parties and not candidates and set(_LABEL_TOPICS).isdisjoint(text):
        return {}
    votes = [x for x in list_columns("votes") if not holds_labels(text[x])]
    repeat_count = mark_duplicates(text, [*ID_COLUMNS, *list_part_columns(text)]).sum()
    has_repeats = repeat_count >= _MIN_REPEAT_RATE * max(1, len(text))
    if not has_repeats and len(text) > 1 and len(_list_party_counts(text.drop(columns=votes))) > 1:
        if "votes" in text:
            raise _build_shape_error(table_name, text)
        return {}
    found = {votes[0]: "votes"} if len(votes) == 1 else {}
    if has_repeats and not votes and "votes" not in text:
        shares, totals = ([x for x in text if classify_label(x) in kinds] for kinds in _SHARE_KINDS)
        if (
            len(shares) == len(totals) == 1
            and not any(is_name_of(x, "mode") for x in text)
            and not _list_party_counts(text)
        ):
            found = {shares[0]: "votes", totals[0]: "valid"}
    if has_repeats:  # a party that is the same in all rows of each unit is its winner
        units = number_groups(text, ID_COLUMNS)
        parties = [x for x in parties if text[x].groupby(units).nunique().max() > 1]
    if parties and (has_repeats or votes or "votes" in text):
        found[max(parties, key=lambda x: text[x].ne("").sum())] = "party"
    return found


def _select_electorate(text: pd.DataFrame, defined: Collection[str]) -> dict[str, str]:
    """Choose the electorate of long returns, which each row of a unit repeats."""
    names = [x for x in text if classify_label(x) == "electorate" and not holds_labels(text[x])]
    if len(names) != 1 or names == ["electorate"] or "electorate" in defined:
        return {}
    values = text[names[0]].loc[lambda x: x.ne("")]
    is_repeated = values.groupby(number_groups(text, ID_COLUMNS)).nunique().le(1).mean() > 0.5
    return {names[0]: "electorate"} if is_repeated else {}


def _may_hold_respondents(text: pd.DataFrame) -> bool:
    """Return whether most rows repeat an id, even with a column of a few labels, such as modes."""
    keys = [*ID_COLUMNS, *list_part_columns(text)]
    if "area" in text:  # which may be given only in the first of its rows
        text = text.assign(area=text["area"].mask(text["area"].eq("")).ffill().fillna(""))
    if mark_duplicates(text, keys).mean() <= 0.5:
        return False
    choices = (x for x in text if text[x].nunique() <= _MAX_PART_LABELS and holds_labels(text[x]))
    return all(mark_duplicates(text, [*keys, x]).mean() > 0.2 for x in choices)


def _list_party_counts(text: pd.DataFrame) -> list[str]:
    """List the columns that hold integers under a name that a party may have."""
    names = [x for x in text if x not in load_schema("returns").columns and not classify_label(x)]
    return [name for name in names if 2 * _count_positive_integers(text[name]) > len(text)]


def _count_positive_integers(column: pd.Series) -> int:
    counts = pc.value_counts(pa.array(column.array, pa.large_string()))
    is_match = pc.match_substring_regex(counts.field("values"), r"^[1-9]\d*([ .,]\d{3})*$")
    return int(pc.sum(counts.field("counts").filter(is_match), min_count=0).as_py())


def _build_shape_error(table_name: str, text: pd.DataFrame) -> InputError:
    counts = _list_party_counts(text)
    problem = (
        f"{table_name} has one row for each unit, with both 'votes' and the counts "
        f"{format_labels(counts)}."
    )
    long_columns = replace(IGNORE, value=[x for x in ("party", "votes") if x in text])
    remedy = (
        t"If those are the parties, give {long_columns}. Otherwise give "
        t"{replace(IGNORE, value=counts)}."
    )
    return InputError(Message(problem, "ambiguous_shape", subject=table_name, remedy=remedy))


def _select_ids(text: pd.DataFrame, units: list[str], areas: list[str]) -> dict[str, str]:
    """Choose, of the columns that may be `units` and `areas`, those that tell most rows apart."""
    keys = [name for name in ID_COLUMNS if name in text]
    has_ids, found = bool(keys), dict[str, str]()

    def count_groups(*names: str) -> int:
        return number_groups(text, [*keys, *names]).nunique()

    def add_best(role: str, choices: list[str]) -> None:
        filled = [x for x in choices if x not in found and text[x].ne("").any()]
        counts = {x: count_groups(x) for x in filled}
        ranks = {
            x: (counts[x], text[x].nunique() > 1, role == "area" and holds_labels(text[x]))
            for x in counts
        }
        if best := max(ranks, key=ranks.__getitem__, default=None):
            is_named_area = not has_ids and text[best].nunique() > 1 and holds_labels(text[best])
            if not keys or counts[best] > count_groups() or (role == "area" and is_named_area):
                found[best] = role
                keys.append(best)

    # A word for a place may also be a candidate's name, so its numbers must precede any counts.
    counts = _list_party_counts(text.drop(columns=list({*units, *areas}))) if areas else []
    first_count = min(map(text.columns.get_loc, counts), default=text.shape[1])
    has_names = bool(areas) and holds_labels(text.iloc[:, 0]) and text.iloc[:, 0].is_unique
    doubtful = {
        x
        for x in areas
        if (has_names or text.columns.get_loc(x) > first_count) and not holds_labels(text[x])
    }
    units, areas = ([x for x in names if x not in doubtful] for names in (units, areas))
    add_best("unit", [x for x in units if x not in areas] or units)
    add_best("area", [x for x in areas if x not in units] or areas)
    if not has_ids and [*found.values()] == ["area"]:  # such as a state and its counties
        # Numbers that start again in each area are no respondents' ids.
        codes = [
            x
            for x in text
            if classify_label(x).endswith("identifier") and not is_name_of(x, "contest")
        ]
        add_best("unit", [*areas, *(x for x in codes if not text[x].is_unique)])
        found = dict(zip(sorted(found, key=text.columns.get_loc), ID_COLUMNS, strict=False))
    return found


def list_part_columns(text: pd.DataFrame) -> list[str]:
    """List the columns of modes or contests, by which wide returns may repeat a unit."""
    return [
        x
        for x in text
        if holds_modes(text[x]) or (is_name_of(x, "contest") and holds_labels(text[x]))
    ]


def has_long_counts(source: TextTable) -> bool:
    """Return whether the column names are those of parties or candidates, and of their votes."""
    names = list(source.text)
    has_labels = any(is_name_of(x, "party", "candidate") for x in names)
    return has_labels and any(is_name_of(x, "votes", "mode") for x in names)


def require_ids(source: TextTable) -> None:
    """Raise an `InputError` if wide returns have several rows and no id."""
    text = source.text
    if len(text) < 2 or not {*ID_COLUMNS, "party", "votes"}.isdisjoint(text):
        return
    columns = text.join(source.excluded_columns, suffixes=("", " "))
    # Rows of totals often have no id.
    given = {name: column[column.ne("")] for name, column in columns.items()}
    # A unit may have a row for each mode of voting.
    parts = list_part_columns(text)
    distinct = [
        x
        for x, values in given.items()
        if 2 * len(values) > len(text)
        and x not in parts
        and not columns.loc[values.index].duplicated([x, *parts]).any()
    ]
    ids = [x for x in distinct if holds_labels(columns[x]) or is_name_of(x, "unit", "area")]
    # Counts are seldom in ascending order, and ids often are.
    ids += [x for x in distinct if numbers.parse_numbers(given[x], ".").is_monotonic_increasing]
    ids += [x for x in distinct[:1] if x == text.columns[0] and given[x].str.isdigit().all()]
    by_number = replace(COLUMNS, value={"unit": ROW_NUMBER})
    remedy = t"If every file has the same units in the same order, number them with {by_number}."
    if ids:
        remedy = t"Name one, as with {replace(COLUMNS, value={'unit': ids[0]})}. {remedy}"
    is_mostly_empty = text.eq("").all().mean() > 0.5
    hint = " Most are empty, as if no unit has been counted yet." if is_mostly_empty else ""
    problem = (
        f"{source.name} has several rows, but no column 'unit' or 'area' to identify them. Its "
        f"columns are {format_labels(text, 20)}.{hint}"
    )
    raise InputError(Message(problem, "missing_column", subject=source.name, remedy=remedy))
