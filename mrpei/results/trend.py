"""The table of shares over dates, for any result whose posterior has `TREND_VARIABLE`."""

import pandas as pd
import xarray as xr

from mrpei.core.intervals import summarize_draws

TREND_VARIABLE = "trend_share"


def tabulate_trend(draws: xr.DataArray, ci_prob: float) -> pd.DataFrame:
    """Summarize draws of (chain, draw, date, category). The dates are labelled in ISO format.

    Examples
    --------
    >>> coords = {"chain": [0], "draw": [0, 1], "date": ["2024-07-03"], "party": ["A", "B"]}
    >>> tabulate_trend(xr.DataArray([[[[0.4, 0.6]], [[0.6, 0.4]]]], coords), 0.9)
             date party  share  share_low  share_high
    0  2024-07-03     A    0.5       0.41        0.59
    1  2024-07-03     B    0.5       0.41        0.59
    """
    labels = pd.MultiIndex.from_product([draws.indexes[dim] for dim in draws.dims[2:]])
    return labels.to_frame(index=False).assign(**summarize_draws("share", draws.values, ci_prob))
