"""False recall: some respondents report their present vote as their past vote."""

from mrpei.core.arrays import Floats

# Their share before any data are seen: a judgement, which both models update.
TYPICAL_FALSE_RECALL = 0.1


def split_reports(
    table: Floats, loyal_mask: Floats | float, false_recall: Floats | float
) -> tuple[Floats, Floats]:
    """Return the true and the false part of P(reported past vote | vote).

    `table` has the true counts by past vote and vote. A share `false_recall` of each column reports
    the row that `loyal_mask` marks for it, whatever the true row is.

    Examples
    --------
    >>> import numpy as np
    >>> true, false = split_reports(np.array([[60.0, 10], [40, 90]]), np.eye(2), 0.1)
    >>> (true + false).round(2).tolist()
    [[0.64, 0.09], [0.36, 0.91]]
    """
    loyal = loyal_mask * table  # after a merger, a column has several loyal rows
    false = false_recall * loyal / loyal.sum(axis=0).clip(1e-300)
    return (1 - false.sum(axis=0)) * table / table.sum(axis=0), false
