"""The size limits of an input, within which it is read or refused in under 2 GB of memory."""

from mrpei.core.errors import InputError
from mrpei.io.files.layout import IGNORE

MAX_BYTES = 200_000_000
MAX_ROWS = 3_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 45_000_000
MAX_PARSED_CELLS = 15_000_000  # a parsed cell takes several times the memory of an unused one


def require_byte_count(name: object, byte_count: int) -> None:
    """Raise an `InputError` if a file, or its content once decompressed, exceeds `MAX_BYTES`."""
    if byte_count > MAX_BYTES:
        raise InputError(
            f"{name} holds at least {byte_count:,} bytes of data, and at most {MAX_BYTES:,} are "
            "read. Save a copy without the rows or columns that are not needed."
        )


def require_table_size(name: object, row_count: int, column_count: int) -> None:
    """Raise an `InputError` if a table exceeds `MAX_ROWS`, `MAX_COLUMNS` or `MAX_CELLS`."""
    if row_count > MAX_ROWS or column_count > MAX_COLUMNS or row_count * column_count > MAX_CELLS:
        raise InputError(
            f"{name} has at least {row_count:,} rows and {column_count:,} columns. A table may "
            f"have at most {MAX_COLUMNS:,} columns, {MAX_ROWS:,} rows and {MAX_CELLS:,} cells. "
            "Save a copy without the rows or columns that are not needed."
        )


def require_parsed_size(name: object, row_count: int, column_count: int) -> None:
    """Raise an `InputError` if the columns to be parsed exceed `MAX_PARSED_CELLS`."""
    if row_count * column_count > MAX_PARSED_CELLS:
        raise InputError(
            t"{name} has {row_count:,} rows and {column_count:,} columns to parse, which may be at "
            t"most {MAX_PARSED_CELLS:,} cells. Leave out columns with {IGNORE}, or split the file."
        )
