"""Results and maps of any shape, built without a fit, for the tests of charts and the report."""

import numpy as np
import pandas as pd
import xarray as xr
from saved_results import load_fixture

import mrpei
from mrpei.core.sampling.convergence import Diagnostics

SPECIAL_LABELS = ["<script>", "=1+1", "$x$", "NA", "a b.c"]


def make_flows(rows, columns, areas=("all",), failed=(), sizes=1.0):
    """Return a transition result in which parties with the same label have loyal voters."""
    cells = pd.MultiIndex.from_product([areas, rows, columns], names=["area", "from", "to"])
    cells, rng = cells.to_frame(index=False), np.random.default_rng(0)
    mean = (1 + 3 * len(columns) * np.equal.outer(rows, columns)) * sizes * 100
    votes = np.tile(mean.ravel(), len(areas)) * rng.lognormal(0, 0.3, len(cells))
    votes = votes * rng.lognormal(0, 0.1, (2, 20, len(cells)))
    votes[..., cells["area"].isin(failed)] = np.nan
    labels = {x: ("cell", cells[x].to_numpy(object)) for x in cells}
    values = dict.fromkeys(["votes", "model_share"], (("chain", "draw", "cell"), votes))
    constants = xr.Dataset({"lower": ("cell", np.full(len(cells), np.nan))})
    groups = {"posterior": xr.Dataset(values, labels), "constant_data": constants}
    run = Diagnostics("all", 1.0, 500.0, 500.0, 0.0, 20)
    pairs = {x: x for x in rows if x in columns}
    return mrpei.Transitions(
        xr.DataTree.from_dict(groups),
        mrpei.Convergence((run,), dict.fromkeys(failed, "It broke.")),
        (),
        {"before": "2020.csv", "after": "2024.csv"},
        {**load_fixture("2-neighbourhood").settings, "compare": [], "party_pairs": pairs},
    )


def make_shares(areas, parties):
    rng = np.random.default_rng(0)
    means = rng.gamma(np.linspace(8, 2, len(parties)), size=(len(areas), len(parties)))
    votes = rng.gamma(20 * means, size=(2, 20, *means.shape))
    posterior = xr.Dataset(
        {
            "share": (("chain", "draw", "area", "party"), votes / votes.sum(-1, keepdims=True)),
            "voters": (("chain", "draw", "area"), votes.sum(-1)),
        },
        {"area": np.array(areas, object), "party": np.array(parties, object)},
    )
    constants = xr.Dataset({"seats": ("area", np.ones(len(areas), int))})
    draws = xr.DataTree.from_dict({"posterior": posterior, "constant_data": constants})
    settings = {"ci_prob": 0.9, "by": [], "polling_error": 0, "majority": len(areas) // 2 + 1}
    return mrpei.Shares(draws, mrpei.Convergence(), (), {}, settings)


def make_box(left, bottom, right, top):
    return [[left, bottom], [right, bottom], [right, top], [left, top], [left, bottom]]


def make_grid_map(areas):
    """Return GeoJSON with a unit square for each area, in rows of 25."""

    def make_feature(index, area):
        y, x = divmod(index, 25)
        geometry = {"type": "Polygon", "coordinates": [make_box(x, y, x + 1, y + 1)]}
        properties = {"kind": "seat", "code": area}
        return {"type": "Feature", "properties": properties, "geometry": geometry}

    return {"type": "FeatureCollection", "features": [make_feature(*x) for x in enumerate(areas)]}


def get_figure_text(figure):
    return " ".join(text.get_text() for text in figure.texts)
