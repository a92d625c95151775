"""Disclosure control: which groups' observed shares may be published."""

import numpy as np
from numpy.typing import NDArray

MIN_SAMPLE_SIZE = 10
# With fewer outside the largest category, they could infer everybody else's answer from their own.
MIN_MINORITY_SIZE = 3


def is_disclosive(counts: NDArray[np.float64]) -> NDArray[np.bool]:
    """Return for each group whether its shares would reveal a respondent's answer.

    The last axis of `counts` has the unweighted number of respondents in each category.

    Examples
    --------
    >>> is_disclosive(np.array([[7, 3], [4, 4], [48, 2], [0, 0]])).tolist()
    [False, True, True, False]
    """
    size = counts.sum(axis=-1)
    is_small = (size < MIN_SAMPLE_SIZE) | (size - counts.max(axis=-1) < MIN_MINORITY_SIZE)
    return np.asarray((size > 0) & is_small)


def find_suppressed_groups(counts: NDArray[np.float64]) -> NDArray[np.bool]:
    """Return a mask of the rows of `counts` whose shares must not be published beside the total.

    The total less the published groups is the sum of the suppressed ones. If that sum is itself
    disclosive, the smallest other group is suppressed too, which makes it safe.

    Examples
    --------
    >>> find_suppressed_groups(np.array([[1, 0], [30, 20], [9, 6]])).tolist()
    [True, False, True]
    """
    suppressed, sizes = is_disclosive(counts), counts.sum(axis=1)
    published = np.flatnonzero(~suppressed & (sizes > 0))
    if is_disclosive(counts[suppressed].sum(axis=0)) and len(published):
        suppressed[published[sizes[published].argmin()]] = True
    return suppressed
