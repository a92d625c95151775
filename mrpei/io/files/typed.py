"""Read the formats whose columns have names and types: DataFrames, Parquet, SPSS and Stata."""

import io
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from mrpei.data.labels import standardize_answer
from mrpei.data.schemas import TABLES, load_schema
from mrpei.data.table import normalize_name, normalize_text, strip_separators, to_text
from mrpei.io.files.arranging import TextTable
from mrpei.io.files.layout import Layout
from mrpei.io.files.limits import require_byte_count, require_table_size
from mrpei.io.files.numbers import list_typed_fractions

type _Column = tuple[pd.Series, set[str]]  # its text, and its part of `TextTable.typed_fractions`

_CHUNK_CELL_COUNT = 10_000_000  # pyreadstat holds each cell as a Python object


def convert_data_frame(name: str, frame: pd.DataFrame) -> TextTable:
    """Convert a DataFrame to text. Its named index counts as columns."""
    require_table_size(name, *frame.shape)
    frame = _flatten_axes(frame)
    columns = [_convert_column(values) for _, values in frame.items()]
    return _build_table(name, frame.columns, columns, "a DataFrame")


def read_parquet(name: str, content: bytes) -> TextTable:
    """Read a Parquet file. A nested value, such as a struct, becomes one text."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    metadata = pq.read_metadata(pa.BufferReader(content))
    require_table_size(name, metadata.num_rows, metadata.num_columns)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(k) for group in groups for k in range(group.num_columns)]
    require_byte_count(name, sum(chunk.total_uncompressed_size for chunk in chunks))
    nested = [chunk.num_values for chunk in chunks if "." in chunk.path_in_schema]
    require_byte_count(name, 8 * sum(nested))
    # As dictionaries, repeated strings are not expanded before their size is known.
    paths = {x.path_in_schema for x in chunks if x.physical_type == "BYTE_ARRAY"}
    table = pq.ParquetFile(pa.BufferReader(content), read_dictionary=list(paths)).read()
    frame = _flatten_axes(table.to_pandas())
    del table
    columns = _convert_columns(name, (values for _, values in frame.items()))
    return _build_table(name, frame.columns, list(columns), "Parquet")


def read_labelled(name: str, content: bytes, layout: Layout, is_stata: bool) -> TextTable:
    """Read an SPSS or Stata file with its value labels. A declared missing value is empty."""
    import pyreadstat

    def read_file(**options: Any) -> Any:
        read = pyreadstat.read_dta if is_stata else pyreadstat.read_sav
        return read(io.BytesIO(content), encoding=layout.encoding, **options)

    metadata = read_file(metadataonly=True)[1]
    names, labels = metadata.column_names, metadata.variable_value_labels
    if (row_count := metadata.number_rows) is None:  # which an SPSS header may omit
        row_count = len(read_file(usecols=names[:1], row_limit=_CHUNK_CELL_COUNT)[0])
    require_table_size(name, row_count, len(names))
    kinds = _get_column_kinds(layout)

    def read_columns() -> Iterator[pd.Series]:
        step = max(1, _CHUNK_CELL_COUNT // max(1, row_count))
        for start in range(0, len(names), step):
            for column, values in read_file(usecols=names[start : start + step])[0].items():
                kind = kinds.get(strip_separators(column))
                yield (
                    _apply_value_labels(values, labels[column], kind)
                    if column in labels
                    else values
                )

    columns = list(_convert_columns(name, read_columns()))
    return _build_table(name, names, columns, "a Stata file" if is_stata else "an SPSS file")


def _get_column_kinds(layout: Layout) -> dict[str, str]:
    """Return the kind of each column that a schema defines, by its name in the source."""
    kinds = {name: x.kind for table in TABLES for name, x in load_schema(table).columns.items()}
    rules = {rule: normalize_name(name) for name, x in layout.columns.items() for rule in x}
    renamed = {rule: kinds[name] for rule, name in rules.items() if name in kinds}
    return {strip_separators(name): kind for name, kind in (kinds | renamed).items()}


def _apply_value_labels(
    values: pd.Series, labels: Mapping[Any, str], kind: str | None
) -> pd.Series:
    """Replace codes by their labels, except on a numeric scale such as 0 (Left) to 10 (Right)."""
    indices, codes = pd.factorize(values)
    codes = codes.infer_objects()
    unlabelled = codes[~codes.isin(list(labels))]
    is_scale = kind != "label" and codes.dtype.kind in "if" and 2 * len(unlabelled) > len(codes)

    def get_label(code: Any) -> Any:
        label = normalize_text(labels.get(code, ""))
        if standardize_answer(label) != label or (
            kind == "flag" and label.casefold() in ("yes", "no")
        ):
            return label
        is_number = kind not in (None, "label") or (
            is_scale
            and (scale_minimum <= code <= scale_maximum or normalize_text(code) in label.split())
        )
        return code if is_number or not label else label

    scale_minimum, scale_maximum = (
        (unlabelled.min() - 1, unlabelled.max() + 1) if is_scale else (0, 0)
    )
    text = pd.Categorical([normalize_text(get_label(code)) for code in codes.tolist()])
    return pd.Series(text.take(indices, allow_fill=True))


def _flatten_axes(frame: pd.DataFrame) -> pd.DataFrame:
    if isinstance(frame.columns, pd.MultiIndex):  # as `pivot_table` returns them
        frame = frame.set_axis([next(filter(None, x[::-1]), "") for x in frame.columns], axis=1)
    ids = [level for level in frame.index.names if level is not None and level not in frame]
    return frame.reset_index(ids) if ids else frame


def _convert_columns(name: str, columns: Iterable[pd.Series]) -> Iterator[_Column]:
    """Convert a file's columns to text, whose length counts towards the limit on its bytes."""
    byte_count = 0
    for values in columns:
        indices, distinct = pd.factorize(_to_hashable(values))
        labels = to_text(pd.Series([*distinct.tolist(), None], dtype=object))
        byte_count += labels.str.len().to_numpy()[indices].sum()
        require_byte_count(name, byte_count)
        yield labels.take(indices), list_typed_fractions(values)


def _convert_column(values: pd.Series) -> _Column:
    return to_text(_to_hashable(values)), list_typed_fractions(values)


def _to_hashable(values: pd.Series) -> pd.Series:
    """Convert the unhashable values of a column, such as lists, to text."""
    if values.dtype != object:
        return values
    return values.map(lambda value: value if isinstance(value, Hashable) else str(value)[:200])


def _build_table(
    name: str, header: Iterable[object], columns: list[_Column], description: str
) -> TextTable:
    text = pd.DataFrame({k: values.array for k, (values, _) in enumerate(columns)}, copy=False)
    text = text.set_axis(range(1, len(text) + 1))  # as messages number the rows
    text = text.set_axis(to_text(pd.Series(header, dtype=object)), axis=1)
    typed_fractions = frozenset(x for _, fractions in columns for x in fractions)
    return TextTable(name, text, description, typed_fractions=typed_fractions)
