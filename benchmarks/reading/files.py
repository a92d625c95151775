"""Write a table as a text file or a workbook."""

import csv
import io
import math
from pathlib import Path

from openpyxl import Workbook

from reading.cases import Case
from reading.layouts import Cell, Count, Share


def write_table(case: Case, table: list[list[Cell]], directory: Path) -> Path:
    """Write `table` with the case's titles, footnote and format, and return the path."""
    titles = [[title] for title in case.get_term("title")] if case["title"] else []
    if titles:
        rng = case.create_rng("title")
        titles = titles[: rng.randint(1, len(titles))] + [[]] * rng.randint(0, 1)
    footnotes = [[], [case.choose_term("footnote")]] if case["footnote"] else []
    rows = [*titles, *table, *footnotes]
    if case["separator"] == "workbook":
        return _write_workbook(case, rows, directory / f"{case.seed}.xlsx")
    if case.create_rng("padding").random() < 0.5:  # as a spreadsheet exports its rows
        rows = [row + [""] * (len(table[0]) - len(row)) for row in rows]
    return _write_text(case, rows, directory / f"{case.seed}.csv")


def _evaluate_cell(case: Case, cell: Cell) -> str | float:
    """Return the number in `cell`, or the text that stands for it."""
    match cell:
        case Count(value) if math.isnan(value):
            return ""
        case Count(value):
            return round(float(value), 2) if value or case["zero"] == "0" else case["zero"]
        case Share(numerator, denominator) if math.isnan(numerator) or not denominator:
            return ""
        case Share(numerator, denominator, is_percentage):
            ratio = float(numerator / denominator)
            return round(100 * ratio, 1 + case.seed % 2) if is_percentage else round(ratio, 9)
    return cell


def _write_workbook(case: Case, rows: list[list[Cell]], path: Path) -> Path:
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("Results")
    for row in rows:
        values = (_evaluate_cell(case, cell) for cell in row)
        sheet.append([None if value == "" else value for value in values])
    workbook.save(path)
    return path


def _write_text(case: Case, rows: list[list[Cell]], path: Path) -> Path:
    decimal, thousands = case.get_term("decimal"), case.get_term("thousands")
    if case["separator"] == "," or case["number_style"] == "float":
        decimal, thousands = ".", ","
    marks = str.maketrans(
        {".": decimal, ",": thousands if case["number_style"] == "grouped" else ""}
    )
    percent_sign = case.create_rng("percent sign").choice(["", "%"])

    def format_cell(cell: Cell) -> str:
        value = _evaluate_cell(case, cell)
        if not isinstance(value, float):
            return str(value)
        if isinstance(cell, Share) and cell.is_percentage:
            return f"{value}{percent_sign}".translate(marks)
        text = f"{value:,.9f}" if isinstance(cell, Share) else f"{value:,}"
        return (text if case["number_style"] == "float" else text.removesuffix(".0")).translate(
            marks
        )

    buffer = io.StringIO()
    csv.writer(
        buffer,
        delimiter=case["separator"],
        lineterminator=case["line_ending"],
        quoting=csv.QUOTE_ALL if case["quote_all"] else csv.QUOTE_MINIMAL,
    ).writerows([*map(format_cell, row), *[""] * case["trailing_separator"]] for row in rows)
    encoding = (
        case.get_term("legacy_encoding") if case["encoding"] == "legacy" else case["encoding"]
    )
    path.write_bytes(buffer.getvalue().encode(encoding))
    return path
