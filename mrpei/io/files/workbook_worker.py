"""The subprocess that parses a workbook: bytes on standard input, JSON on standard output.

Calamine allocates every cell between a sheet's corners and copies each shared string to each of its
cells. It aborts the process if that fails, so it runs here, under a memory limit.
"""

import io
import json
import re
import sys
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from python_calamine import CalamineSheet, CalamineWorkbook, CellError, SheetVisibleEnum

MAX_MEMORY_BYTES = 1_400_000_000
UNCALCULATED = "#UNCALCULATED!"  # the text of a formula that has no stored value

_MAX_DENSE_CELLS = 1_000_000
_DIMENSION = re.compile(rb'dimension ref="(?:\w+:)?([A-Z]+)(\d+)"')
_CELL_REFERENCE = re.compile(rb'(?<=[<:]c )([^>]*?\br=")([A-Z]+)(\d+)(?="[^>]*(?<!/)>)')
_FORMULA_CELL = re.compile(
    rb"<(?:\w+:)?c\b([^>]*)>\s*<(?:\w+:)?f\b[^>]*>(?:[^<]*</(?:\w+:)?f>)?\s*"
    rb"(?:<(?:\w+:)?v\b[^>]*>(?:([^<]*)</(?:\w+:)?v>)?\s*)?</(?:\w+:)?c>"
)

type _Axes = tuple[Sequence[int], Sequence[int]]  # the original index of each row and column
_IDENTITY_AXES = range(2**31), range(2**31)


def read_sheets(content: bytes, sheet_name: str | None) -> dict[str, Any]:
    """Return all sheet ``names``, and the records of the named sheet or of the visible ones."""
    content, axes = _prepare_xlsx(content)
    sheets = {}
    with CalamineWorkbook.from_filelike(io.BytesIO(content)) as book:
        has_merges = b"opendocument.spreadsheet" not in content[:200]  # calamine lists none in ODS
        for metadata in book.sheets_metadata:
            is_selected = metadata.visible == SheetVisibleEnum.Visible
            if sheet_name is not None:
                is_selected = metadata.name.strip().casefold() == sheet_name.strip().casefold()
            if is_selected:
                sheet = book.get_sheet_by_name(metadata.name, load_merged_cells=has_merges)
                sheets[metadata.name] = _read_sheet(sheet, axes, has_merges)
        return {"names": book.sheet_names, "sheets": sheets}


def _read_sheet(sheet: CalamineSheet, axes: _Axes, has_merges: bool) -> dict[str, Any]:
    rows: dict[int, list[str]] = {}
    typed_fractions: set[str] = set()
    has_fractions, left = False, sheet.start[1] if sheet.start else 0
    sheet_rows: Iterable[Sequence[Any]] = (
        sheet.iter_rows(preserve_errors=True) if sheet.start else []
    )
    for row, values in zip(axes[0], sheet_rows, strict=False):
        fields: list[str] = []
        for column, value in enumerate(values, left):
            if type(value) is float:
                has_fractions |= not value.is_integer()
                text = str(int(value) if value.is_integer() else value)
                if text[-4:-3] == ".":
                    typed_fractions.add(text)
            elif not (text := value.value if type(value) is CellError else str(value).strip()):
                continue
            fields += [""] * (axes[1][column] - len(fields))
            fields.append(text)
        if fields:
            rows[row] = fields
    # A merged label is repeated in each of its rows, but no number, which may be a count.
    for (top, column), (bottom, _) in sheet.merged_cell_ranges if has_merges else ():
        label = "".join(rows.get(top, ())[column : column + 1])
        for row in range(top + 1, bottom + 1) if any(map(str.isalpha, label)) else ():
            if row in rows:
                rows[row] += [""] * (column + 1 - len(rows[row]))
                rows[row][column] = label
    return {
        "row_numbers": [k + 1 for k in rows],
        "rows": list(rows.values()),
        "has_fractions": has_fractions,
        "typed_fractions": list(typed_fractions),
    }


def _prepare_xlsx(content: bytes) -> tuple[bytes, _Axes]:
    """Mark the formulas that have no value, and remove the empty rows and columns if sparse."""
    if not content.startswith(b"PK"):
        return content, _IDENTITY_AXES
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        parts = {x.filename: archive.read(x) for x in archive.infolist()}
    sheets = {name: x for name, x in parts.items() if re.search(r"worksheets/[^/]+\.xml$", name)}
    is_stale = b'fullCalcOnLoad="1"' in parts.get("xl/workbook.xml", b"")
    sheets = {name: _mark_uncalculated(xml, is_stale) for name, xml in sheets.items()}
    axes: _Axes = _IDENTITY_AXES
    if any(map(_may_be_sparse, sheets.values())):
        sheets, axes = _compact_sheets(sheets)
    if all(xml is parts[name] for name, xml in sheets.items()):
        return content, axes
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, part in (parts | sheets).items():
            archive.writestr(name, part)
    return buffer.getvalue(), axes


def _mark_uncalculated(xml: bytes, is_stale: bool) -> bytes:
    """Replace each formula that has no value. If `is_stale`, 0 is XlsxWriter's placeholder."""

    def replace_cell(match: re.Match[bytes]) -> bytes:
        attributes, value = match.groups()
        if (value or b't="str"' in attributes) and not (is_stale and value == b"0"):
            return match[0]
        attributes = re.sub(rb'\st="\w+"', b"", attributes)
        return b'<c%b t="str"><v>%b</v></c>' % (attributes, UNCALCULATED.encode())

    return _FORMULA_CELL.sub(replace_cell, xml) if b"</f>" in xml or b":f>" in xml else xml


def _may_be_sparse(xml: bytes) -> bool:
    if not (match := _DIMENSION.search(xml, 0, 10_000)):
        return True
    cell_count = (_parse_column(match[1]) + 1) * int(match[2])
    return cell_count > max(_MAX_DENSE_CELLS, len(xml) // 10)


def _compact_sheets(sheets: dict[str, bytes]) -> tuple[dict[str, bytes], _Axes]:
    """Renumber the rows and columns that have a value in any sheet consecutively."""
    used_rows, used_columns = set(), set()
    for xml in sheets.values():
        for match in _CELL_REFERENCE.finditer(xml):
            used_columns.add(match[2])
            used_rows.add(match[3])
    rows, columns = sorted(used_rows, key=int), sorted(used_columns, key=_parse_column)
    # References are optional, and renumbering has a cost of its own.
    if not rows or int(rows[-1]) * (_parse_column(columns[-1]) + 1) < 2 * len(rows) * len(columns):
        return sheets, _IDENTITY_AXES
    new_names = {x: b"%d" % k for k, x in enumerate(rows, 1)}
    new_names |= {x: _format_column(k) for k, x in enumerate(columns)}
    sheets = {
        name: _CELL_REFERENCE.sub(lambda x: x[1] + new_names[x[2]] + new_names[x[3]], xml)
        for name, xml in sheets.items()
    }
    return sheets, ([int(x) - 1 for x in rows], list(map(_parse_column, columns)))


def _parse_column(letters: bytes) -> int:
    return (_parse_column(letters[:-1]) + 1) * 26 + letters[-1] - ord("A") if letters else -1


def _format_column(index: int) -> bytes:
    return _format_column(index // 26 - 1) + b"%c" % (ord("A") + index % 26) if index >= 0 else b""


def run_worker() -> None:
    """Parse standard input. The only argument, if there is one, is the name of a sheet."""
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(ValueError):  # the inherited limit is lower
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    try:
        result = read_sheets(sys.stdin.buffer.read(), next(iter(sys.argv[1:]), None))
    except MemoryError:
        raise
    except Exception as error:  # each format has errors of its own
        result = {"error": str(error)}
    sys.stdout.buffer.write(json.dumps(result, separators=(",", ":"), ensure_ascii=False).encode())


if __name__ == "__main__":
    run_worker()
