"""Find the vectors of counts that are sums of others, and weigh the evidence against chance."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Counts = NDArray[np.float64]
type Mask = NDArray[np.bool]
type Hashes = NDArray[np.uint64]

# An equality is taken to be no coincidence at these log odds, after allowing for the number tried.
MIN_LOG_ODDS = np.log(1e4)
MIN_UNIT_COUNT = 4  # in fewer units, a made-up count often equals a sum of others
_MAX_RELATIVE_GAP, _MAX_ABSOLUTE_GAP = 0.05, 2  # between an inexact total and the sum
_MAX_EQUATIONS = 2000  # that are solved; a solution is then verified on all
_MAX_SOLVER_NODES = 2000


def compute_log_odds(counts: Counts) -> float:
    """Return the log odds against matching all of `counts` by chance, about 1 in n for each.

    Round numbers are matched more easily, so their common divisor is removed.

    Examples
    --------
    >>> compute_log_odds(np.array([300.0, 100])) == compute_log_odds(np.array([3.0, 1]))
    True
    """
    integers = np.rint(counts).astype(np.int64)
    return float(np.log1p(np.abs(integers) / max(1, np.gcd.reduce(integers, initial=0))).sum())


def is_near(counts: Counts, sums: Counts) -> Mask:
    """Return a mask of the `counts` that equal `sums` but for a typo or a few late ballots."""
    return np.abs(counts - sums) <= np.maximum(_MAX_RELATIVE_GAP * sums, _MAX_ABSOLUTE_GAP)


def hash_rows(counts: Counts) -> Hashes:
    """Return a linear hash of each row: that of a sum of rows is the sum of theirs, modulo 2⁶⁴."""
    weights = np.random.default_rng(0).integers(2**64, size=counts.shape[1], dtype=np.uint64)
    return np.rint(counts).astype(np.int64).view(np.uint64) @ weights


def find_addends(target: Counts, columns: Counts, tolerance: float = 0) -> Mask | None:
    """Return a mask of `columns` that add up to `target`, or None if none is found.

    Examples
    --------
    >>> find_addends(np.array([5.0, 9, 4]), np.array([[1.0, 2, 4], [7, 3, 2], [1, 1, 3]]))
    array([ True, False,  True])
    """
    is_addend = (columns <= target[:, None] + tolerance).all(axis=0) & columns.any(axis=0)
    candidates = columns[:, is_addend]
    surplus = candidates.sum(axis=1) - target
    if not is_addend.any() or (surplus < -tolerance).any():
        return None
    if (surplus > tolerance).any():
        equations = np.union1d(np.arange(len(target))[:_MAX_EQUATIONS], candidates.argmax(axis=0))
        is_selected = _solve_selection(target[equations], candidates[equations], tolerance)
        if (np.abs(candidates @ is_selected - target) > tolerance).any():
            return None
        is_addend[is_addend] = is_selected
    return is_addend


def _solve_selection(target: Counts, columns: Counts, tolerance: float) -> Mask:
    """Return the likeliest selection of `columns` that adds up to `target`."""
    weights, _, rank, _ = np.linalg.lstsq(columns, target)
    if rank == len(weights) or np.abs(columns @ weights - target).max() > tolerance + 0.1:
        return np.asarray(weights > 0.5)
    from scipy.optimize import Bounds, LinearConstraint, milp  # which is slow to import

    ones = np.ones(len(weights), int)
    equality = LinearConstraint(columns, target - tolerance, target + tolerance)
    limits: Any = {"node_limit": _MAX_SOLVER_NODES}
    with _discard_native_stdout():
        result = milp(
            -ones, integrality=ones, bounds=Bounds(0, 1), constraints=equality, options=limits
        )
    return np.zeros(len(weights), bool) if result.x is None else result.x > 0.5


@contextmanager
def _discard_native_stdout() -> Iterator[None]:
    """Discard writes to file descriptor 1. HiGHS has a ``printf`` that no option turns off."""
    flush = ctypes.CDLL(None if os.name == "posix" else "ucrtbase").fflush
    with Path(os.devnull).open("wb") as sink:  # which is descriptor 1 itself if that was closed
        flush(None)
        original = os.dup(1)
        os.dup2(sink.fileno(), 1)
        try:
            yield
        finally:
            flush(None)
            os.dup2(original, 1)
            os.close(original)


def list_subset_sums(hashes: Hashes) -> Hashes:
    """Return the sum of each of the 2ⁿ subsets of `hashes`."""
    sums = np.zeros(1, np.uint64)
    for value in hashes:
        sums = np.concatenate([sums, sums + value])
    return sums
