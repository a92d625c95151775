"""Find the later options that were not on a unit's ballot, and so say nothing of any flow."""

import numpy as np
from numpy.typing import NDArray

from mrpei.data.elections import Elections, Margins
from mrpei.data.labels import NOT_PARTIES

# No vote in a unit of this size, with this many expected at the area's share, is no local weakness.
_MIN_UNIT_SIZE, _MIN_EXPECTED_VOTES = 5000, 100
# Nor is it chance with this many expected at the party's lowest share in any other unit.
_MIN_VOTES_AT_LOWEST_SHARE = 10


def find_absent_options(margins: Margins, elections: Elections) -> NDArray[np.bool_]:
    """Return a mask of shape (later options, units): unlisted, or implausibly without a vote."""
    votes = margins.to_arrays()[1]
    sizes = votes.sum(axis=0)
    expected = votes.sum(axis=1, keepdims=True) * sizes / sizes.sum()
    is_absent = (sizes >= _MIN_UNIT_SIZE) & (expected >= _MIN_EXPECTED_VOTES)
    lowest_shares = np.min(votes / np.maximum(sizes, 1), axis=1, where=votes > 0, initial=1)
    lowest_shares *= ~margins.after.columns.isin(NOT_PARTIES)
    is_absent |= np.outer(lowest_shares, sizes) >= _MIN_VOTES_AT_LOWEST_SHARE
    if elections.unlisted is not None:
        unlisted = elections.unlisted.loc[margins.area]
        is_absent |= unlisted.loc[margins.after.index, margins.after.columns].to_numpy().T
    return np.asarray(is_absent & (votes == 0))
