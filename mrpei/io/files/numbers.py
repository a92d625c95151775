"""Parse numbers and dates in any locale's format: 1.234,5 or 1 234,5, and 30.6.2024 or 6/30/24."""

import re
from collections.abc import Collection
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from dateutil.parser import parse

from mrpei.core.errors import InputError
from mrpei.core.messages import Argument
from mrpei.data.labels import standardize_answer
from mrpei.data.table import has_only_digits, to_text
from mrpei.io.files.arranging import TextTable

_GROUP_MARKS = {".": ",", ",": "."}
_FULL_WIDTH_MARKS = str.maketrans("．，％－", ".,%-")
# What statistics packages write for a missing number.
_MISSING_VALUES = ("", "NA", "N/A", "#N/A", "NaN", "nan", "n/a", "NULL", "null")
_ERROR_VALUE_PATTERN = r"#(\S+[!?]|\w/\w|NV)"
_TIME_PATTERN = r"[T :]+\d{1,2}:\d\d.*$"
_YEAR_LAST = re.compile(r"\D*(\d{1,2})[-/., ]+\d{1,2}[-/., ]+\d{2,4}")
_SERIAL_DATE = re.compile(r"(4\d{4})(?:[.,]\d+)?")  # a spreadsheet's day number, from 2009 to 2036
_SERIAL_EPOCH = 25_569  # 1970-01-01
_MAX_DATE_LENGTH = 40
# If both orders of day and month are valid, one must give a fieldwork period this much shorter.
_MIN_SPAN_RATIO = 5


def is_missing(text: pd.Series) -> pd.Series:
    """Return a mask of the fields that are empty, an error value, or a non-answer."""
    distinct = pa.array(text.unique(), pa.large_string())
    words = distinct.filter(pc.match_substring_regex(distinct, r"^\D*$|^#")).to_pylist()
    missing = [x for x in words if x in _MISSING_VALUES or not standardize_answer(x)]
    missing += filter(_is_error_value, words)
    return text.isin(missing) if missing else pd.Series(False, text.index, name=text.name)


def list_error_values(text: pd.Series) -> list[str]:
    """Return the values that a spreadsheet shows for a failed formula, in any of its languages.

    Examples
    --------
    >>> list_error_values(pd.Series(["#DIV/0!", "#BEZUG!", "#N/A", "#1", "#MeToo!"]))
    ['#DIV/0!', '#BEZUG!', '#N/A']
    """
    candidates = text[text.str.startswith("#", na=False)].unique().tolist()
    return list(filter(_is_error_value, candidates))


def _is_error_value(text: str) -> bool:
    return text.isupper() and bool(re.fullmatch(_ERROR_VALUE_PATTERN, text))


def has_leading_zeros(text: pd.Series) -> bool:
    """Return whether a value such as ``007`` shows that the column holds codes, not numbers."""
    return bool(text[text.str.startswith("0")].str.fullmatch(r"0\d+").any())


def parse_numbers(text: pd.Series, decimal: str) -> pd.Series:
    """Parse numbers with the mark `decimal`. Any other text becomes NaN.

    Examples
    --------
    >>> parse_numbers(pd.Series(["1.234,5", "1 000", "12%", "1.5"]), ",").tolist()
    [1234.5, 1000.0, 0.12, nan]
    """
    if has_only_digits(text):
        integers = pa.array(text.array, pa.large_string()).cast(pa.float64())
        return pd.Series(np.array(integers), text.index, name=text.name, copy=False)
    group, mark = f"{_GROUP_MARKS[decimal]} '’", re.escape(decimal)
    integer = rf"\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{2,3}})*[{group}]\d{{3}}"
    scientific = rf"(?:\d+(?:{mark}\d*)?|{mark}\d+)[eE][+-]?\d+"  # which never groups its digits
    number = rf"[+−-]?(?:(?:{integer})(?:{mark}\d*)?|{mark}\d+|{scientific})(?: ?%)?"
    is_number, table = re.compile(number).fullmatch, str.maketrans(f"{decimal}−", ".-", f"{group}%")
    codes, distinct = pd.factorize(text.array)
    distinct = pa.array(distinct, pa.large_string())
    # Most numbers are plain enough for Arrow to convert them all at once.
    is_plain = pc.match_substring_regex(distinct, rf"^[0-9]+(?:{mark}[0-9]+)?$")
    plain = pc.replace_substring(distinct.filter(is_plain), decimal, ".").cast(pa.float64())
    values, mask = np.full(len(distinct) + 1, np.nan), np.asarray(is_plain)
    values[:-1][mask] = plain
    if not mask.all():
        may_be_number = pc.match_substring_regex(distinct, r"^[^\pL]*\pN[^\pL]*([eE][^\pL]+)?$")
        mask = np.asarray(may_be_number) & ~mask
        values[:-1][mask] = [
            float(x.translate(table)) / (100 if x[-1] == "%" else 1) if is_number(x) else np.nan
            for x in (y.translate(_FULL_WIDTH_MARKS) for y in distinct.filter(mask).to_pylist())
        ]
    return pd.Series(values[codes], text.index, name=text.name, copy=False)


def list_typed_fractions(values: pd.Series) -> set[str]:
    """Return the texts of the floats in `values` whose point resembles a thousands separator.

    Examples
    --------
    >>> list_typed_fractions(pd.Series([120.125, 0.5, 7.0, "1.199"]))
    {'120.125'}
    """
    if values.dtype == object:
        values = values[values.map(lambda value: isinstance(value, float))].astype(float)
    if values.dtype.kind != "f":
        return set()
    is_short = values.abs().between(1, 1000) & values.round(3).eq(values) & values.mod(1).gt(0)
    texts = to_text(values[is_short.fillna(False)].drop_duplicates())
    return set(texts[texts.str.fullmatch(r"-?\d+\.\d{3}")])


def detect_decimal_mark(
    source: TextTable, columns: Collection[str], counts: Collection[str], fractions: bool = False
) -> str:
    """Decide between a decimal point and a decimal comma, for the whole file at once.

    `counts` are those of `columns` that hold integers, unless they may be `fractions`.
    """
    if source.layout.decimal:
        return source.layout.decimal

    def list_values(names: Collection[str]) -> pd.Series:
        return pd.concat([pd.Series(dtype=str), *(source.text[x].drop_duplicates() for x in names)])

    values = list_values([x for x in columns if not has_only_digits(source.text[x])])
    values = values[values.str.contains("[.,]")]  # no other value depends on the mark
    if source.typed_fractions and values.isin(source.typed_fractions).any():
        return "."
    point, comma = parse_numbers(values, "."), parse_numbers(values, ",")
    if point.count() != comma.count():
        return "." if point.count() > comma.count() else ","
    if (ambiguous := values[point.notna() & comma.notna() & point.ne(comma)]).empty:
        return "."
    # Counts such as 950 beside 1.234 suggest that the mark is a thousands separator.
    values = list_values(counts)
    marked = values[values.isin(ambiguous)]
    has_points = marked.str.contains(".", regex=False).any()
    has_thousands = len(marked) and values.str.fullmatch(r"[1-9]\d{0,2}").any()
    if source.prefers_point and (fractions or not has_points):
        return "."
    if has_thousands and not source.prefers_point:
        return "," if has_points else "."
    raise InputError(
        t"{source.name}, row {ambiguous.index[0]}: {ambiguous.iloc[0]!r} may have a decimal mark "
        t"or a thousands separator, and no other number decides it. Name the decimal mark, with "
        t"{Argument('Layout.decimal', '.')} or {Argument('Layout.decimal', ',')}"
    )


def parse_dates(text: pd.Series, table: str) -> pd.Series:
    """Parse dates as days since 1970. Any other text becomes NaN.

    Examples
    --------
    >>> parse_dates(pd.Series(["1/2/1970", "13/2/1970 09:30", "1970-01-02", "soon"]), "").tolist()
    [31.0, 43.0, 1.0, nan]
    """
    distinct = pd.Series(text.unique(), dtype=str)
    dates = distinct.str.replace(_TIME_PATTERN, "", regex=True)
    days = {date: _parse_date(date) for date in dates.unique().tolist()}
    orders = np.array([days[date] for date in dates.tolist()]).reshape(-1, 2)
    day_first, month_first = map(pd.Series, orders.T)
    best, other = sorted((day_first, month_first), key=lambda x: (-x.count(), x.max() - x.min()))
    ambiguous = distinct[best.ne(other) & best.notna()]
    span, other_span = best.max() - best.min(), other.max() - other.min()
    if len(ambiguous) and best.count() == other.count() and _MIN_SPAN_RATIO * span > other_span:
        raise InputError(
            f"{table}: the date {ambiguous.iloc[0]!r} may have the day or the month first, and no "
            "other date decides it. Write dates as 2024-06-30."
        )
    return text.map(dict(zip(distinct, best, strict=True))).astype(float)


def parse_times(text: pd.Series, table: str) -> pd.Series:
    """Parse dates, each with an optional time of day, as times in UTC. Other text becomes NaT.

    Examples
    --------
    >>> times = parse_times(pd.Series(["23.06.2024 9:15 PM", "45466.75", "soon"]), "")
    >>> times.dt.hour.tolist()
    [21.0, 18.0, nan]
    """
    times = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce").dt.as_unit("us")
    if (others := text[times.isna() & text.ne("")]).empty:
        return times
    days = parse_dates(others, table)
    is_serial = others.str.fullmatch(_SERIAL_DATE.pattern)
    days[is_serial] = others[is_serial].str.replace(",", ".").astype(float) - _SERIAL_EPOCH
    clocks = others.str.extract(f"({_TIME_PATTERN})")[0].fillna("00:00").str.lstrip("T :")
    offsets = pd.to_datetime("1970-01-01 " + clocks, format="mixed", utc=True, errors="coerce")
    return times.fillna((offsets + pd.to_timedelta(days, "D")).dt.as_unit("us"))


def _parse_date(text: str) -> tuple[float, float]:
    """Return the days since 1970 if the day precedes the month, and if it follows it, or NaN."""
    if serial := _SERIAL_DATE.fullmatch(text):
        return (day := int(serial[1]) - _SERIAL_EPOCH), day
    if text.isdigit() and len(text) < len("YYYYMMDD"):  # whose order nothing shows
        return np.nan, np.nan
    match = _YEAR_LAST.match(text)
    try:
        # The defaults differ, so that a date that lacks a part gives two results.
        first, second = (
            parse(text[:_MAX_DATE_LENGTH], default=default, dayfirst=is_day_first, ignoretz=True)
            for default, is_day_first in (
                (datetime(1, 1, 1), bool(match)),
                (datetime(2, 3, 2), False),
            )
        )
    except ValueError, OverflowError:
        return np.nan, np.nan
    # The parser swaps the day and the month where the requested order is impossible.
    is_valid = (
        [first.day == int(match[1]), second.month == int(match[1])]
        if match
        else [first == second] * 2
    )
    day_first, month_first = (
        (date - datetime(1970, 1, 1)).days if valid and date.year > 1900 else np.nan
        for date, valid in zip((first, second), is_valid, strict=True)
    )
    return day_first, month_first
