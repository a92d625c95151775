"""Read a file or a DataFrame as text under a header, arranged by its layout."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path, PurePath

import pandas as pd
import pyarrow as pa

from mrpei.core.errors import InputError, format_count, format_labels, join_truncated
from mrpei.core.messages import Argument, Message, Notes
from mrpei.data.table import strip_separators
from mrpei.io.files.archives import read_member
from mrpei.io.files.arranging import TextTable, apply_layout, get_layout_columns
from mrpei.io.files.blocks import stack_candidate_blocks
from mrpei.io.files.delimited import has_known_header, read_delimited
from mrpei.io.files.grid import (
    find_footnotes,
    find_grid_header,
    find_repeated_headers,
    has_measure_row,
)
from mrpei.io.files.layout import HEADER, Layout, LayoutSource
from mrpei.io.files.limits import require_byte_count
from mrpei.io.files.option_usage import record_option
from mrpei.io.files.typed import convert_data_frame, read_labelled, read_parquet
from mrpei.io.files.workbooks import read_workbook, require_stored_values

__all__ = ["Source", "TextTable", "read_text_table"]

type Source = str | PathLike[str] | pd.DataFrame | LayoutSource

_TEXT, _WORKBOOK, _PARQUET = "a text file", "a workbook", "a Parquet file"
_SPSS, _STATA, _ARCHIVE = "an SPSS file", "a Stata file", "a zip archive"
_FORMAT_BY_SUFFIX = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], _WORKBOOK),
    **{".csv": _TEXT, ".tsv": _TEXT, ".parquet": _PARQUET},
    **{".sav": _SPSS, ".zsav": _SPSS, ".dta": _STATA},
}
# The layout options that locate a table within a file, and the formats that have them.
_FORMAT_OPTIONS = {
    "sheet": (_WORKBOOK, _ARCHIVE),
    "header": (_WORKBOOK, _TEXT),
    "separator": (_TEXT,),
    "encoding": (_TEXT, _SPSS, _STATA),
}


def read_text_table(
    source: Source | TextTable,
    role: str,
    known: Collection[str],
    may_be_empty: bool = False,
    corner: str = "",
) -> TextTable:
    """Read a table whose header has some `known` column names. A DataFrame is named `role`.

    `corner` names a first column without a header, as a matrix has, unless the name is in use.
    """
    if not isinstance(source, TextTable):
        file = source if isinstance(source, LayoutSource) else LayoutSource(source, Layout())
        table = _read_source(file.source, file.layout, role, known)
        header = list(table.text.columns)
        if corner and header[:1] in ([""], ["Unnamed: 0"]) and corner not in map(str.lower, header):
            table = replace(table, text=table.text.set_axis([corner, *header[1:]], axis=1))
        # The table's layout gains the format options that were detected.
        detected = {x: vars(file.layout)[x] or vars(table.layout)[x] for x in _FORMAT_OPTIONS}
        table = replace(table, layout=replace(file.layout, **detected), is_incomplete=may_be_empty)
        source = apply_layout(stack_candidate_blocks(table) if "votes" in known else table)
        require_stored_values(source)
        pa.default_memory_pool().release_unused()  # the parser's buffers
    if source.text.empty and not may_be_empty:
        raise InputError(f"{source.name} has no rows under its header.")
    return source


def _read_source(source: object, layout: Layout, role: str, known: Collection[str]) -> TextTable:
    if isinstance(source, pd.DataFrame):
        _record_format_options(layout, role, "a DataFrame")
        return convert_data_frame(role, source)
    if not isinstance(source, str | PathLike):
        raise InputError(f"{role} must be a path or a DataFrame; got {type(source).__name__}.")
    path = Path(source)
    expected = {strip_separators(name) for name in (*known, *get_layout_columns(layout)) if name}
    pa.default_memory_pool().release_unused()  # the text of earlier files
    with _guard_file_read(path):
        require_byte_count(path, path.stat().st_size)
        if path.suffix.lower() == ".zip":
            return _read_archive(path, layout, expected)
        return _read_content(str(path), path.name, path.read_bytes(), layout, expected)


@contextmanager
def _guard_file_read(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(
            t"{path} is not text in {error.encoding}. Set {Argument('Layout.encoding')}."
        ) from None
    except Exception as error:  # each format's library has errors of its own
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path} can't be read: {reason}.") from error


def _record_format_options(layout: Layout, name: object, file_format: str) -> None:
    for option, formats in _FORMAT_OPTIONS.items():
        if (value := getattr(layout, option)) is not None:
            reason = f"it is for {' or '.join(formats)}, and {name} is {file_format}"
            record_option(Argument(f"Layout.{option}"), str(value), file_format in formats, reason)


def _get_format(file_name: str) -> str:
    return _FORMAT_BY_SUFFIX.get(PurePath(file_name).suffix.lower(), _TEXT)


def _read_archive(path: Path, layout: Layout, expected: set[str]) -> TextTable:
    notes, has_header = Notes(str(path)), partial(has_known_header, expected=expected)
    member, content, sheet = read_member(path, layout.sheet, _FORMAT_BY_SUFFIX, has_header, notes)
    if layout.sheet not in (None, sheet):
        _record_format_options(Layout(sheet=layout.sheet), path, _ARCHIVE)
    if sheet is not None and _get_format(member) != _WORKBOOK:
        reason = f"{path} has no such member"
        record_option(Argument("Layout.sheet"), sheet, False, reason, [member])
        sheet = None
    prefix = f"{member}/" if notes else ""  # without other members, a sheet's name is sufficient
    table = _read_content(
        str(path), member, content, replace(layout, sheet=sheet), expected, prefix
    )
    description = f"the member {member!r}: {table.format_description}"
    table = replace(table, format_description=description, notes=(*notes, *table.notes))
    selection = table.layout.sheet or (member if notes else None)
    return replace(table, layout=replace(table.layout, sheet=selection))


def _read_content(
    name: str,
    file_name: str,
    content: bytes,
    layout: Layout,
    expected: set[str],
    sheet_prefix: str = "",
) -> TextTable:
    """Parse `content` in the format of `file_name`. Messages call it `name`."""
    _record_format_options(layout, name, file_format := _get_format(file_name))
    if file_format == _PARQUET:
        return read_parquet(name, content)
    if file_format in (_SPSS, _STATA):
        return read_labelled(name, content, layout, is_stata=file_format == _STATA)
    if file_format == _WORKBOOK:
        sheets = read_workbook(name, content, layout.sheet)
        sheet = _select_sheet(name, {sheet_prefix + x: sheets[x] for x in sheets}, expected)
    else:
        sheet = read_delimited(name, content, layout, expected)
    return _locate_table(sheet, layout, expected)


def _select_sheet(name: str, sheets: Mapping[str, TextTable], expected: set[str]) -> TextTable:
    # A sheet with no expected column name may be an imprint or notes.
    titles = [x for x in sheets if find_grid_header(sheets[x].text, expected)[1]] or list(sheets)
    if not titles:
        raise InputError(f"{name} is empty.")
    if len(titles) > 1:
        text = f"{name} has several sheets: {format_labels(sheets, 20)}."
        remedy = t"Name one, as in {Argument('Layout.sheet', titles[0])}."
        raise InputError(Message(text, "several_sheets", subject=name, remedy=remedy))
    sheet = sheets[titles[0]]
    notes = Notes(name, sheet.notes)
    if len(sheets) > 1:
        notes.add("sheet_selected", f"read {sheet.format_description} alone.")
    return replace(sheet, notes=tuple(notes), layout=Layout(sheet=titles[0]))


def _locate_table(sheet: TextTable, layout: Layout, expected: set[str]) -> TextTable:
    """Find the header and the last row of the table in a `sheet` whose text is still a grid."""
    name, grid = sheet.name, sheet.text
    row, name_count = find_grid_header(grid, expected)
    if not row:
        raise InputError(f"{name} is empty.")
    if (row := layout.header or row) > (row_count := grid.index[-1]):
        raise InputError(t"{name} has only {format_count(row_count, 'row')}; {HEADER} is {row}.")
    if row not in grid.index:
        raise InputError(t"{name}: {HEADER} is {row}, but that row is empty.")
    header, body = grid.loc[row], grid.loc[row + 1 :]
    if len(repeated := find_repeated_headers(body, header)):
        body = body.drop(index=repeated)
    is_guess = not (layout.header or name_count)
    if is_guess and any(body[k].eq(text).any() for k, text in header.items() if text):
        # Later errors list the header's fields, which here may be a respondent's values.
        raise InputError(
            t"{name} has no header: row {row} has no known column name, and its values occur in "
            t"other rows. Add a row of column names, or give the number of that row with {HEADER}."
        )
    notes = Notes(name, sheet.notes)
    if has_measure_row(body, header):
        notes.add("measure_row", f"not read, as units of measurement: row {body.index[0]}.")
        body = body.iloc[1:]
    if len(footnotes := find_footnotes(grid.loc[row:])):
        row_numbers = join_truncated(map(str, footnotes))
        notes.add("footnotes", f"not read, as footnotes: row {row_numbers}.")
        body = body.drop(index=footnotes, errors="ignore")
    description = f"{sheet.format_description}, with the header in row {row}"
    text = body.set_axis(header, axis=1)
    sheet = replace(sheet, text=text, format_description=description, notes=tuple(notes))
    return replace(sheet, layout=replace(sheet.layout, header=int(row)))
