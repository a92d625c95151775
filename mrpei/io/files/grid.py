"""Locate the table in a grid: the fields of a text file or a sheet, indexed by row number."""

import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mrpei.data.returns_words import ROW_TOPICS, is_name_of
from mrpei.data.table import normalize_text, strip_separators, to_text
from mrpei.io.files.limits import MAX_COLUMNS

MAX_HEADER_ROWS = 50
_WORD = re.compile(r"[^\d\s.,%+-]")
_DASHES = "-–—"
_FOOTNOTE_PATTERN = r"\w+: |[©*#`]"


def normalize_grid(
    columns: list[pa.Array | pa.ChunkedArray], row_numbers: pd.Index
) -> pd.DataFrame:
    """Return the normalized text of `columns`, in which null is empty, without its empty rows.

    The list is emptied, so that each column is freed as soon as it has been copied.
    """
    has_value = np.zeros(len(row_numbers), bool)
    for values in columns:
        if not has_value.all():
            has_value |= np.asarray(pc.fill_null(pc.not_equal(values, ""), False))
    text, index = {}, row_numbers if has_value.all() else row_numbers[has_value]
    for column in range(len(columns)):
        values = columns.pop(0) if has_value.all() else columns.pop(0).filter(has_value)
        values = pc.fill_null(values, "") if values.null_count else values
        text[column] = to_text(pd.Series(values, index, dtype="str"))
    return pd.DataFrame(text, index, copy=False)


def find_header(
    records: Iterable[tuple[int, Sequence[str]]], expected: Collection[str]
) -> tuple[int, int]:
    """Return the likeliest header row, which titles may precede, and its count of known names.

    The row is 0 if all records are empty.
    """
    scores = {}
    for row_number, fields in records:
        if fields := [text for text in map(normalize_text, fields[:MAX_COLUMNS]) if text]:
            word_count = sum(bool(_WORD.search(text)) for text in fields)
            # An `N` among numbers is more likely a value than the name of a column.
            names = {x for x in map(strip_separators, fields) if x in expected}
            name_count = sum(len(x) > 1 or word_count == len(fields) for x in names)
            if not name_count and 2 * word_count > len(fields):
                known_count = len({x for x in fields if is_name_of(x, *ROW_TOPICS, "votes")})
                name_count = int(known_count > 1)  # a title may have one such name
            scores[row_number] = name_count, word_count
    row_number = max(scores, key=scores.__getitem__, default=0)
    return row_number, scores[row_number][0] if scores else 0


def find_grid_header(grid: pd.DataFrame, expected: Collection[str]) -> tuple[int, int]:
    """Apply `find_header` to the first rows of a grid."""
    head = grid.head(MAX_HEADER_ROWS)
    return find_header(zip(head.index, head.to_numpy().tolist(), strict=True), expected)


def find_repeated_headers(body: pd.DataFrame, header: pd.Series) -> pd.Index:
    """Find the rows that equal the header, as where it is repeated on each page."""
    is_equal = np.ones(len(body), bool)  # selecting rows instead would copy each column
    for column, name in header.items():
        if not (is_equal := is_equal & body[column].eq(name).to_numpy()).any():
            break
    return body.index[is_equal]


def has_measure_row(body: pd.DataFrame, header: pd.Series) -> bool:
    """Return whether the first row has nothing but units of measurement, such as ``%``, or dashes.

    A row that tells apart columns of the same name is part of the header, and does not count.
    """
    if len(body) < 2 or body.iat[0, 0].strip(_DASHES):  # an id or a count starts a row of data
        return False
    fields = body.iloc[0].loc[lambda x: x.ne("")]
    names = header[fields.index]
    if len(fields) == len(header) or names.eq("").any() or not names.is_unique:
        return False
    words = [x for x in fields.unique() if x.strip(_DASHES)]
    return all(is_name_of(x, "measure") and not re.search(r"\d", x) for x in words)


def find_footnotes(body: pd.DataFrame) -> pd.Index:
    """Find the lines of text that end a file, after an empty row or a word such as ``Source:``."""
    tail = body.tail(MAX_HEADER_ROWS)
    follows_gap = tail.index.to_series().diff().gt(1)
    is_single_field = (tail.to_numpy()[:, 1:] == "").all(axis=1)
    lines = tail.iloc[:, 0][np.minimum.accumulate(is_single_field[::-1])[::-1]]
    has_started = (
        follows_gap[lines.index] | lines.eq("") | lines.str.match(_FOOTNOTE_PATTERN)
    ).cummax()
    return lines.index[has_started & lines.str.contains(r"\S \S|^```") & (body.shape[1] > 1)]
