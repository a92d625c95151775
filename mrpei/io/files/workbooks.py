"""Read the sheets of a workbook as grids of text."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from itertools import zip_longest

import pandas as pd
import pyarrow as pa

from mrpei.core.errors import InputError, format_labels
from mrpei.core.messages import Argument, Message
from mrpei.data.labels import format_suggestion
from mrpei.io.files.archives import open_archive
from mrpei.io.files.arranging import TextTable
from mrpei.io.files.grid import normalize_grid
from mrpei.io.files.layout import IGNORE
from mrpei.io.files.limits import MAX_CELLS, require_byte_count, require_table_size
from mrpei.io.files.workbook_worker import UNCALCULATED


def read_workbook(name: str, content: bytes, sheet_name: str | None) -> dict[str, TextTable]:
    """Return the grid of `sheet_name`, or for None those of the visible sheets that have values."""
    if content.startswith(b"PK"):
        with open_archive(name, content) as archive:
            require_byte_count(name, sum(part.file_size for part in archive.infolist()))
    arguments = [] if sheet_name is None else [sheet_name]
    process = subprocess.run(
        [sys.executable, "-P", "-m", "mrpei.io.files.workbook_worker", *arguments],
        input=content,
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        check=False,
    )
    if process.returncode:
        raise InputError(
            f"{name} can't be read: the parser exceeded its memory limit or crashed (exit status "
            f"{process.returncode}). Save the sheet as CSV."
        )
    require_byte_count(name, len(process.stdout))
    result = json.loads(process.stdout)
    if "error" in result:
        raise InputError(f"{name} can't be read: {result['error']}.")
    if sheet_name is not None and not result["sheets"]:
        raise InputError(
            f"{name} has no sheet {sheet_name!r}, but {format_labels(result['names'], 20)}."
            + format_suggestion(sheet_name, result["names"])
        )
    sheets, cell_count = {}, 0
    for title, sheet in result["sheets"].items():
        grid = _build_grid(name, sheet.pop("row_numbers"), sheet.pop("rows"))
        if (cell_count := cell_count + grid.size) > MAX_CELLS:
            raise InputError(
                t"{name} has more than {MAX_CELLS:,} cells in its sheets. Name one of "
                t"{format_labels(result['sheets'], 20)} with {Argument('Layout.sheet')}."
            )
        if not grid.empty:
            table = TextTable(name, grid, f"the sheet {title!r}", sheet["has_fractions"])
            sheets[title] = replace(table, typed_fractions=frozenset(sheet["typed_fractions"]))
    return sheets


def require_stored_values(table: TextTable) -> None:
    """Raise an `InputError` if the selected cells have a formula that was never calculated."""
    if table.layout.sheet is None:  # which reading a workbook sets
        return
    for name, column in table.text.items():
        rows = column.index[column.eq(UNCALCULATED)]
        if len(rows) or name == UNCALCULATED:
            row, remedy = table.layout.header, t""
            if name != UNCALCULATED:
                row = rows[0]
                remedy = t" If the column holds no counts, give {replace(IGNORE, value=name)}."
            text = f"{table.name}, row {row}: a formula in column {name!r} has no stored value."
            remedy = t"Open the workbook in a spreadsheet program, and save it.{remedy}"
            raise InputError(
                Message(text, "uncalculated_formula", subject=table.name, remedy=remedy)
            )


def _build_grid(name: str, row_numbers: list[int], rows: list[list[str]]) -> pd.DataFrame:
    require_table_size(name, len(rows), max(map(len, rows), default=0))
    columns = [pa.array(values, pa.large_string()) for values in zip_longest(*rows)]
    return normalize_grid(columns, pd.Index(row_numbers, dtype=int))
