"""Limits on the size of an area's table."""

from mrpei.core.errors import InputError
from mrpei.core.messages import Argument
from mrpei.data.elections import Elections

# A multinomial-Dirichlet chain holds dozens of vectors of this length: several GB at the limit.
MAX_UNIT_CELLS = 2_000_000
# The neighbourhood model works on matrices with three rows and columns for each cell.
MAX_TABLE_CELLS = 625


def require_size_limits(elections: Elections, is_paper_model: bool = False) -> None:
    """Reject an area whose table exceeds the limits of the model."""
    remedy = t"Merge small parties, as with {Argument('merge_below', 0.03)}"
    before, after = (
        x.groupby("area", sort=False).max() for x in (elections.before, elections.after)
    )
    unit_counts = elections.before.groupby("area", sort=False).size()
    unit_cells = unit_counts * before.count(axis=1) * after.count(axis=1)
    table_cells = before.gt(0).sum(axis=1) * after.gt(0).sum(axis=1)
    for area in unit_counts.index[unit_cells.gt(MAX_UNIT_CELLS) | table_cells.gt(MAX_TABLE_CELLS)]:
        if (cell_count := unit_cells[area]) > MAX_UNIT_CELLS:
            raise InputError(
                t"Units × earlier options × later options may be at most {MAX_UNIT_CELLS:,} in one "
                t"area; got {cell_count:,} in {area!r}. {remedy}, or split it."
            )
        cell_count = table_cells[area]
        if cell_count > MAX_TABLE_CELLS and not is_paper_model:
            raise InputError(
                t"Earlier options × later options may be at most {MAX_TABLE_CELLS} in one area; "
                t"got {cell_count:,} in {area!r}. {remedy}."
            )
