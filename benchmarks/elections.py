"""Where the real elections are, and how the benchmarks read tables without mrpei."""

import os
from pathlib import Path

import pandas as pd

DATA_DIRECTORY = Path(
    os.environ.get("MRPEI_DATA", Path(__file__).resolve().parents[2] / "shared" / "data")
)
MISSING_DATA_MESSAGE = f"the elections are not in {DATA_DIRECTORY}. Set MRPEI_DATA to their folder."
ELECTION_NAMES = ("before", "after")
# The arguments for each directory under transitions/.
TRANSITION_KINDS = {
    "elections": {"kind": "parties", "voters": "different"},
    "followed": {"kind": "parties", "voters": "different"},
    "run_offs": {"kind": "run-off", "voters": "different"},
    "ranked": {"kind": "run-off", "voters": "same"},
    "groups": {"kind": "groups"},
}


def read_labeled_csv(path: Path) -> pd.DataFrame:
    """Read a table whose labels are text."""
    labels = dict.fromkeys(("area", "unit", "from", "to", "party"), str)
    return pd.read_csv(path, dtype=labels, keep_default_na=False, na_values=[""])


def read_returns(folder: Path) -> list[pd.DataFrame]:
    """Read the two elections of a folder, as long tables with an area."""

    def to_long(side: pd.DataFrame) -> pd.DataFrame:
        side = side if "area" in side else side.assign(area="all")
        ids = ["area", "unit"]
        return side if "party" in side else side.melt(ids, var_name="party", value_name="votes")

    return [to_long(read_labeled_csv(folder / f"{side}.csv")) for side in ELECTION_NAMES]


def write_returns(sides: list[pd.DataFrame], folder: Path) -> Path:
    """Write what `read_returns` reads."""
    folder.mkdir()
    for name, side in zip(ELECTION_NAMES, sides, strict=True):
        side.to_csv(folder / f"{name}.csv", index=False)
    return folder


def read_area_tables(folder: Path) -> dict[str, list[pd.DataFrame]]:
    """Return each area's two elections, as the units by the options that anybody is in."""

    def to_wide(side: pd.DataFrame, area: str) -> pd.DataFrame:
        own = side[side["area"].eq(area) & side["votes"].gt(0)]
        return own.pivot_table("votes", "unit", "party", aggfunc="sum", fill_value=0).astype(int)

    sides = read_returns(folder)
    return {area: [to_wide(side, area) for side in sides] for area in sorted(set(sides[0]["area"]))}
