"""Read the records of a delimited text file, such as CSV or TSV."""

import csv
import io
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import chain, islice, tee

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mrpei.core.errors import InputError
from mrpei.core.messages import Notes
from mrpei.io.files.arranging import TextTable
from mrpei.io.files.encoding import detect_encoding
from mrpei.io.files.grid import MAX_HEADER_ROWS, find_header, normalize_grid
from mrpei.io.files.layout import Layout
from mrpei.io.files.limits import require_byte_count, require_table_size

MAX_RECORD_BYTES = 5_000_000
_SAMPLE_BYTES = 100_000
_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_UNIT_SEPARATOR = "\x1f"  # replaces a separator that is not ASCII, which Arrow does not accept


def read_delimited(
    name: str, content: bytes, layout: Layout, expected: Collection[str]
) -> TextTable:
    """Return the grid of a text file, whose header may have some `expected` column names."""
    notes = Notes(name)
    encoding = layout.encoding or detect_encoding(content, notes)
    if encoding != "UTF-8" or not content.isascii():
        content = content.decode(encoding).removeprefix("\ufeff").encode()
        require_byte_count(name, len(content))
    separator = delimiter = layout.separator or _detect_separator(_sample_lines(content), expected)
    if not separator.isascii():
        content = content.replace(separator.encode(), (delimiter := _UNIT_SEPARATOR).encode())
    content = _remove_padding(content, delimiter)
    line_count = content.count(b"\n") + (not content.endswith((b"\n", b"\r")))
    if b"\r" in content:
        line_count += content.count(b"\r") - content.count(b"\r\n")
    table = _parse_records(name, content, delimiter, line_count)
    if b'"' in content and (table.num_rows < line_count or content.count(b'"') % 2):
        _require_closed_quotes(name, content, delimiter)
    columns, row_numbers = table.columns, pd.RangeIndex(1, table.num_rows + 1)
    del content, table
    grid = normalize_grid(columns, row_numbers)
    description = f"{encoding} text, separated by {_SEPARATORS.get(separator, repr(separator))}"
    detected = Layout(separator=separator, encoding=encoding)
    return TextTable(name, grid, description, separator == ",", tuple(notes), detected)


def has_known_header(content: bytes, expected: Collection[str]) -> bool:
    """Return whether the start of a file is delimited text with an `expected` column name."""
    lines = _sample_lines(content.replace(b"\0", b""))  # in UTF-16 too, since the names are ASCII
    return any(_count_known_names(lines, expected).values())


def _sample_lines(content: bytes) -> list[str]:
    lines = content[:_SAMPLE_BYTES].decode(errors="ignore").splitlines()
    return list(islice(filter(None, lines), MAX_HEADER_ROWS))


def _count_known_names(lines: list[str], expected: Collection[str]) -> dict[str, int]:
    """Count the `expected` names in the header under each separator that `lines` may have."""
    return {
        separator: find_header(enumerate(csv.reader(lines, delimiter=separator), 1), expected)[1]
        for separator in _SEPARATORS
        if separator == "," or any(separator in line for line in lines)
    }


def _detect_separator(lines: list[str], expected: Collection[str]) -> str:
    """Select among the separators under which the header has most `expected` column names."""
    name_counts = _count_known_names(lines, expected)
    candidates = [x for x, count in name_counts.items() if count == max(name_counts.values())]
    if len(candidates) == 1:
        return candidates[0]
    import clevercsv  # which is slow to import

    dialect = clevercsv.Detector().detect("\n".join(lines), delimiters=candidates)
    return getattr(dialect, "delimiter", "") or candidates[0]


def _remove_padding(content: bytes, separator: str) -> bytes:
    """Remove the spaces before quoted values, and a long run of final empty rows."""
    if b'"' in content and b' "' in content:
        pattern = rf'(?m)(^|\x{ord(separator):02x}) *("(?:[^"]|"")*")'
        content = pc.replace_substring_regex(pa.scalar(content), pattern, r"\1\2").as_py()
    padding = f"{separator}\r\n".encode()
    return content if content[-_SAMPLE_BYTES:].strip(padding) else content.rstrip(padding) + b"\n"


def _parse_records(name: str, content: bytes, separator: str, line_count: int) -> pa.Table:
    """Return a row for each record, padded with nulls to the width of the widest."""
    width = 0
    # Arrow needs the width in advance, and reports the rows that exceed this estimate.
    max_width = max(map(len, csv.reader(_sample_lines(content), delimiter=separator)), default=1)

    def record_width(row: pyarrow.csv.InvalidRow) -> str:
        nonlocal max_width
        max_width = max(max_width, row.actual_columns)
        return "skip"

    while width < max_width:
        require_table_size(name, line_count, width := max_width)
        names = list(map(str, range(width)))
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=MAX_RECORD_BYTES, column_names=names
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=record_width,
                    pad_short_rows=True,
                ),
                pyarrow.csv.ConvertOptions(default_column_type=pa.large_string()),
            )
        except pa.ArrowInvalid:  # whose message may quote a respondent's values
            raise InputError(
                f"{name} has a row of more than {MAX_RECORD_BYTES:,} bytes, or a quotation mark "
                "that is not closed. Delete the column that is so long, or close the mark."
            ) from None
    return table


def _require_closed_quotes(name: str, content: bytes, separator: str) -> None:
    """Raise an `InputError` for a quotation mark that joins several rows into one value."""
    # The added line joins the last record if that has an open quotation mark.
    stream, copy = tee(chain(io.TextIOWrapper(io.BytesIO(content), "utf-8"), ["\n"]))
    reader, width, line_count = csv.reader(stream, delimiter=separator), 0, 0
    with _raise_field_size_limit():
        known_fields = _sample_fields(content, separator)
        for row_number, fields in enumerate(reader, 1):
            lines, line_count = list(islice(copy, reader.line_num - line_count)), reader.line_num
            if len(lines) > 1 and _has_unclosed_quote(lines, separator, width, known_fields):
                # The value is not quoted in the message, since it may identify a respondent.
                column = next(k for k, text in enumerate(fields, 1) if "\n" in text)
                raise InputError(
                    f"{name}, row {row_number}: the quotation mark in column {column} is not "
                    "closed. Close it, or delete it."
                )
            width = len(fields) or width


@contextmanager
def _raise_field_size_limit() -> Iterator[None]:
    previous_limit = csv.field_size_limit(2 * MAX_RECORD_BYTES)
    try:
        yield
    finally:
        csv.field_size_limit(previous_limit)


def _sample_fields(content: bytes, separator: str) -> set[tuple[int, str]]:
    """Return the column index and the text of each field in the first records."""
    lines = content[:_SAMPLE_BYTES].decode(errors="ignore").splitlines()
    records = csv.reader(lines, delimiter=separator)
    return {(k, text.strip()) for x in records for k, text in enumerate(x) if text.strip()}


def _has_unclosed_quote(
    lines: list[str], separator: str, width: int, known_fields: set[tuple[int, str]]
) -> bool:
    """Return whether a record of several `lines` is invalid, or is rows of `width` fields."""
    try:
        fields = next(csv.reader(lines, delimiter=separator, strict=True))
    except csv.Error:
        return True
    # Two stray marks make a valid record, whose value has the fields of the rows between them.
    column, value = next((k, text) for k, text in enumerate(fields) if "\n" in text)
    known_counts, has_number = [], False
    for line_index, line in enumerate(value.split("\n")[:MAX_HEADER_ROWS]):
        cells = enumerate(map(str.strip, line.split(separator)), 0 if line_index else column)
        others = [(index, text) for index, text in cells if index != column]
        known_counts.append(len(known_fields.intersection(others)))
        has_number |= any(text.isdigit() for _, text in others)
    is_row = [x.count(separator) + 1 == width for x in lines[:MAX_HEADER_ROWS] if x.strip()]
    is_aligned = sum(is_row) > max(1, len(is_row) / 2)
    return max(known_counts) > 1 or (is_aligned and (has_number or any(known_counts)))
