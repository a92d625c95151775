"""The validated form of an input table, and the normalization of its values and column names."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mrpei.core.errors import InputError, format_labels, join_truncated, report_error
from mrpei.core.messages import Argument, Message, Text
from mrpei.data.balance import Balance

ALL = "all"  # the area of a table that has no column `area`
_ZERO_WIDTH_TABLE = str.maketrans("", "", "\u200b\ufeff")
_ESCAPED_PREFIXES = ("'=", "'@", "'+", "'-")  # the apostrophe kept a spreadsheet from running it
_UNNORMALIZED_PATTERN = r"[^ -~]|^[ ']|  | $"  # matches all that `normalize_text` may change


@dataclass(frozen=True, eq=False)
class Table:
    """A validated table: labels are text, numbers are floats, and an empty field is NaN.

    `rows` is indexed by the row numbers of the source. `invalid_rows` are those with a value that
    was reported under `collect_errors`. `mapped_labels` has the columns and folded values that the
    user's `answers` map to a label, which are therefore taken at face value.
    """

    name: str
    rows: pd.DataFrame
    notes: tuple[str, ...] = ()
    invalid_rows: frozenset[int] = field(default=frozenset(), kw_only=True)
    balance: Balance | None = field(default=None, kw_only=True)
    mapped_labels: frozenset[tuple[str, str]] = field(default=frozenset(), kw_only=True)

    @property
    def column_names(self) -> list[str]:
        """The names of all columns."""
        return list(self.rows.columns)

    @property
    def has_areas(self) -> bool:
        """Whether any row names an area."""
        return "area" in self.rows and bool(self.rows["area"].ne(ALL).any())

    def build_error(self, row: object, problem: Text) -> InputError:
        """Return an error about one row."""
        text = t"{self.name}, row {row}: {problem}"
        return InputError(Message(text, "invalid_row", subject=self.name))

    def require_columns(self, columns: Iterable[str], purpose: Text) -> None:
        """Raise an `InputError` if one of `columns`, which `purpose` needs, is missing."""
        if missing := [name for name in columns if name not in self.rows]:
            argument = Argument("Layout.columns", {missing[0]: "NAME"})
            text = (
                t"{self.name} has no column {format_labels(missing)}, which {purpose} needs. "
                t"Its columns are {format_labels(self.column_names, 20)}."
            )
            remedy = t"If one of them is meant, give {argument}."
            raise InputError(Message(text, "missing_column", subject=self.name, remedy=remedy))

    def require_unique(self, columns: Iterable[str]) -> pd.Index:
        """Report the rows that duplicate an earlier one in `columns`, and return their index."""
        keys = self.rows[[name for name in columns if name in self.rows]]
        duplicates = keys[mark_duplicates(keys) & bool(len(keys.columns))]
        if len(duplicates):
            key = ", ".join(f"{name} {x!r}" for name, x in duplicates.iloc[0].dropna().items())
            problem = f"{key} has appeared in an earlier row."
            if others := list(map(str, duplicates.index[1:])):
                problem += f" There are more repeats in row {join_truncated(others)}."
            report_error(self.build_error(duplicates.index[0], problem).message)
        return duplicates.index


def normalize_text(value: object) -> str:
    """Convert a value to text with single inner spaces, and ``7`` for 7.0."""
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_ZERO_WIDTH_TABLE)
    text = " ".join(text.replace("\0", " ").split())  # netCDF can't store a NUL
    return text[1:] if text.startswith(_ESCAPED_PREFIXES) else text


def has_only_digits(text: pd.Series) -> bool:
    """Return whether every value is an integer in ASCII digits, which allows for fast paths."""
    is_digits = pc.ascii_is_decimal(pa.array(text.array, pa.large_string()))
    return bool(pc.all(is_digits, skip_nulls=False).as_py())


def to_text(values: pd.Series) -> pd.Series:
    """Apply `normalize_text` to each value. A missing one becomes an empty string."""
    if values.dtype == "str":
        text = pa.array(values.array, pa.large_string())
        words = pc.unique(text.filter(pc.invert(pc.ascii_is_decimal(text))))
        may_change = pc.any(pc.match_substring_regex(words, _UNNORMALIZED_PATTERN)).as_py()
        if not may_change and not text.null_count:
            return values.rename(None)
    codes, distinct = pd.factorize(values)
    labels = pd.array([*map(normalize_text, distinct.tolist()), ""], dtype="str")
    return pd.Series(labels[codes], values.index)


def number_groups(table: pd.DataFrame, columns: Iterable[str] | None = None) -> pd.Series:
    """Enumerate the distinct rows in the order of first occurrence. A missing value is a value.

    With `columns`, only those of them that `table` has are compared.

    Examples
    --------
    >>> number_groups(pd.DataFrame({"area": [*"SSNS"], "unit": [*"abaa"]})).tolist()
    [0, 1, 2, 0]
    """
    keys = table if columns is None else table[[name for name in columns if name in table]]
    groups = np.zeros(len(table), np.int32)
    for _, column in keys.items() if len(table) else ():
        if (group_count := int(groups.max()) + 1) == len(table):
            break
        codes = _factorize_runs(column.array)
        if group_count > 1:
            codes = _factorize_integers(codes.astype(np.int64) * group_count + groups)
        groups = codes
    return pd.Series(groups, table.index, copy=False)


def _factorize_integers(keys: NDArray[np.int64]) -> NDArray[np.int32]:
    """Factorize keys of at least 0. A lookup table is faster and smaller than a hash table."""
    if (key_count := keys.max() + 1) > 4 * len(keys):
        return _factorize_runs(keys)
    rows, first_rows = np.arange(len(keys), dtype=np.int32), np.full(key_count, len(keys), np.int32)
    np.minimum.at(first_rows, keys, rows)
    first_rows = first_rows[keys]
    return (np.cumsum(first_rows == rows, dtype=np.int32) - 1)[first_rows]


def _factorize_runs(values: Any) -> NDArray[np.int32]:
    """Factorize, but hash each run of equal values once, since a unit's rows are adjacent."""
    is_start = np.r_[True, np.asarray(values[1:] != values[:-1])]
    if is_start.all():
        return pd.factorize(values, use_na_sentinel=False)[0].astype(np.int32)
    codes = pd.factorize(values[is_start], use_na_sentinel=False)[0].astype(np.int32)
    return codes[np.cumsum(is_start, dtype=np.int32) - 1]


def mark_duplicates(table: pd.DataFrame, columns: Iterable[str] | None = None) -> NDArray[np.bool]:
    """Return a mask of the rows that repeat an earlier one, in less memory than pandas needs."""
    groups = number_groups(table, columns).to_numpy()
    return groups <= np.maximum.accumulate(np.r_[np.int32(-1), groups[:-1]])


def normalize_name(text: str) -> str:
    """Return the form in which names of columns are compared.

    Examples
    --------
    >>> normalize_name("Past Vote")
    'past_vote'
    """
    return re.sub("[ -]", "_", text.casefold())


def strip_separators(text: str) -> str:
    """Fold a name and remove its separators, which vary where a heading has line breaks."""
    return re.sub("[ _-]", "", text.casefold())


def match_pattern(pattern: str, labels: Collection[str]) -> list[str]:
    """Return the label that `pattern` names, or else those that match its wildcards.

    Examples
    --------
    >>> match_pattern("B*", ["B*", "BIG"]), match_pattern("D[0-9]*", ["D1", "D12", "Date"])
    (['B*'], ['D1', 'D12'])
    """
    pattern = normalize_text(pattern)
    if pattern in labels:
        return [pattern]
    matches = [label for label in labels if label.casefold() == pattern.casefold()]
    return matches or [label for label in labels if fnmatchcase(label, pattern)]


def normalize_names(by: str | Sequence[str]) -> list[str]:
    """Return one or several names of columns as a list, in the form in which they are compared."""
    names = [by] if isinstance(by, str) else by
    return list(dict.fromkeys(normalize_name(name.strip()) for name in names))


def format_date(day: float) -> str:
    """Format a number of days since 1970 as an ISO date."""
    return f"{pd.Timestamp(day, unit='D'):%Y-%m-%d}"
