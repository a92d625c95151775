"""How far people's demographics are from the composition of their area."""

import numpy as np
import pandas as pd

from mrpei.core.arrays import Floats, Ints
from mrpei.data.table import Table, to_text
from mrpei.mrp.model.default_formula import classify_demographics
from mrpei.mrp.model.design import build_sparse_rows

_MAX_LEVELS = 50  # a demographic with more is left out


def encode_deviations(people: Table, frame: Table, area_index: Ints, areas: pd.Index) -> Floats:
    """Return the demographics of `people` less their area's mean in `frame`, or 0 if missing.

    `area_index` has each person's index in `areas`.
    """
    frame_index = areas.get_indexer(frame.rows["area"])
    rows, frame_index = frame.rows[frame_index >= 0], frame_index[frame_index >= 0]
    sizes = rows["n"].to_numpy() / np.bincount(frame_index, rows["n"])[frame_index]
    averaging = build_sparse_rows(frame_index[:, None], sizes, len(areas)).T
    columns = [np.zeros((len(area_index), 1))]
    for name, kind in classify_demographics(people, frame).items():
        if kind == "number":
            means = averaging @ rows[name].fillna(rows[name].mean()).to_numpy()
            deviation = (people.rows[name] - means[area_index]) / rows[name].std()
            columns.append(deviation.fillna(0).to_numpy()[:, None])
            continue
        codes, levels = pd.factorize(to_text(rows[name]))
        if len(levels) <= _MAX_LEVELS:
            means = (averaging @ build_sparse_rows(codes, None, len(levels))).toarray()
            level = levels.get_indexer(pd.Index(to_text(people.rows[name])))[:, None]
            columns.append(((level == np.arange(len(levels))) - means[area_index]) * (level >= 0))
    return np.hstack(columns)
