"""Unit keys: the (area, unit) pairs that index returns."""

from collections.abc import Iterable

import pandas as pd

from mrpei.core.errors import InputError, join_truncated
from mrpei.data.table import ALL, Table

ID_COLUMNS = ["area", "unit"]


def format_unit_key(key: tuple[str, str]) -> str:
    """Name a unit in a message."""
    area, unit = key
    if ALL in key:
        return repr(area if unit == ALL else unit)
    return f"{unit!r} in {area!r}"


def format_unit_keys(keys: Iterable[tuple[str, str]]) -> str:
    """List units in a message."""
    return join_truncated(map(format_unit_key, keys))


def get_area_by_unit(units: pd.DataFrame, table: str) -> pd.Series:
    """Return each unit's area, for a table that names only the unit."""
    areas = units.set_index("unit")["area"]
    if len(duplicates := areas.index[areas.index.duplicated()]):
        raise InputError(
            f"{table} needs a column 'area', since the unit {duplicates[0]!r} is in several areas."
        )
    return areas


def align_unit_rows(table: Table, units: pd.MultiIndex) -> pd.DataFrame:
    """Return a table's row for each (area, unit), joined by as many ids as both have."""
    table.require_columns(["unit"], "a table of covariates")
    keys = units.to_frame(index=False)
    if "area" in table.rows and keys["area"].ne(ALL).any():
        ids, index = ID_COLUMNS, units
    else:
        ids, index = ["unit"], get_area_by_unit(keys, table.name).index
    table.require_unique(ids)
    rows = table.rows.set_index(ids).drop(columns="area", errors="ignore")
    if len(missing := units[~index.isin(rows.index)]):
        raise InputError(f"{table.name} lacks units of the returns: {format_unit_keys(missing)}.")
    return rows.loc[index].set_axis(units)
