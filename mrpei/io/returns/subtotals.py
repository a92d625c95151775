"""Decide by arithmetic which places in returns are sums of others, so that none counts twice."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mrpei.io.returns.sums import (
    MIN_LOG_ODDS,
    MIN_UNIT_COUNT,
    Counts,
    Hashes,
    Mask,
    compute_log_odds,
    find_addends,
    hash_rows,
    is_near,
    list_subset_sums,
)

type Indices = NDArray[np.intp]

_MIN_TOTAL, _MIN_TOTAL_ODDS = 50, 1000
_MAX_CANDIDATES = 50  # rows for which a subset of other rows is sought
_MAX_ENUMERATED_ROWS = 28  # whose subsets are all tried, by meeting in the middle
_MAX_SUMMARY_ROWS = 200  # at one end of a file, among which a partition is sought
_MAX_PARTITIONS = 6  # ways in which a file sums the same units
_MAX_ERROR = 0.1  # of a row with a total's name, for it to be taken for an inexact total
_MIN_SIZE_RATIO = 1.5  # of the mean summary row to the mean unit


@dataclass(frozen=True)
class Places:
    """The units and totals of a file, in its order.

    Attributes
    ----------
    counts
        A row for each place, with NaN where a count is not given.
    stated_totals
        Each place's votes for all parties, or NaN if they are not given.
    areas, units
        Integer codes of the ids.
    hints
        What the ids suggest: a kind of total of `classify_label`, ``blank`` for an empty id,
        ``area`` for a unit that has its area's name, or else an empty string.
    tolerance
        By how much rounded counts may miss their sum.
    """

    counts: Counts
    stated_totals: Counts
    areas: Indices
    units: Indices
    hints: NDArray[np.str_]
    tolerance: float


class TotalSearch:
    """Finds the totals among `places`.

    Attributes
    ----------
    is_total
        Whether a place is proved to be a sum of others.
    is_suspect
        Whether it is probably a sum, but not proved to be.
    mismatches
        For each place that should be a sum but differs from it, that sum.
    """

    def __init__(self, places: Places) -> None:
        self._places = places
        self._counts = (
            np.nan_to_num(places.counts) if np.isnan(places.counts).any() else places.counts
        )
        self._hashes, self._sizes = hash_rows(self._counts), self._counts.sum(axis=1)
        self._is_labelled = places.hints == "total"
        self._is_hinted = ~np.isin(places.hints, ["", "area"])
        self.is_total, self.is_suspect = np.zeros((2, len(self._sizes)), bool)
        self.mismatches: dict[int, Counts] = {}
        self._find_area_totals()
        # Early, since the other steps would remove the grand total that proves the other levels.
        self._find_adjacent_totals()
        self._find_hinted_totals()
        for groups in (places.areas, np.zeros_like(places.areas)):
            self._find_group_totals(groups)
            self._find_partitions(groups)
        self._find_isolated_totals()
        self._verify_labelled_totals()
        self._suspect_hinted_units()
        self._suspect_total_of_one_unit()
        self.is_suspect &= ~self.is_total
        self.mismatches = {k: x for k, x in self.mismatches.items() if not self.is_total[k]}

    def _list_units(self) -> Indices:
        """Return the places that have votes and may be units."""
        is_unit = ~self.is_total & ~self._is_labelled & (self._sizes > 0)
        is_unit[list(self.mismatches)] = False
        return np.flatnonzero(is_unit)

    def _is_improbable(self, counts: Counts, trial_count: float) -> bool:
        """Return whether chance is unlikely to match `counts` in `trial_count` trials."""
        is_vector = bool(np.count_nonzero(counts) >= 2)
        return is_vector and bool(compute_log_odds(counts) > MIN_LOG_ODDS + np.log(trial_count))

    def _is_conclusive(self, counts: Counts) -> bool:
        """Return whether a match is proof even if each count n is matched once in √n times."""
        return bool(np.log1p(counts).sum() / 2 > np.log(_MIN_TOTAL_ODDS * len(self._sizes)))

    def _find_adjacent_totals(self) -> None:
        """Find totals of any label and level, just above or below the rows that they sum.

        One such row may be chance, unless its counts are many and large. Several that account for
        most of the file are not.
        """
        indices = self._list_units()
        counts, hashes, sizes = self._counts[indices], self._hashes[indices], self._sizes[indices]
        may_be_total = (sizes >= _MIN_TOTAL) & (np.count_nonzero(counts, axis=1) >= 2)
        may_be_total |= self._is_hinted[indices]
        is_total, is_sum, is_part = np.zeros((3, len(counts)), bool)
        while True:
            rows = np.flatnonzero(~is_total)
            ranges = _find_summed_ranges(hashes[rows], may_be_total[rows])
            if not (ranges := {k: x for k, x in ranges.items() if _has_variety(counts[rows[x]])}):
                break
            for total, parts in ranges.items():
                is_total[rows[total]] = is_sum[rows[total]] = is_part[rows[parts]] = True
            # The subtotal of a district with one unit equals that unit.
            is_free = ~is_total & ~is_part
            is_above = np.argmax(is_total) < np.argmax(is_part)
            for row in np.flatnonzero(is_free[:-1] & is_free[1:] & (hashes[:-1] == hashes[1:])):
                is_total[row + 1 - is_above] = is_part[row + is_above] = True
        is_part &= ~is_total
        is_free = ~is_total & ~is_part
        if is_sum.sum() < 2 or is_part.sum() <= is_free.sum():
            for row in np.flatnonzero(is_sum):
                self.is_total[indices[row]] = self._is_conclusive(counts[row])
                self.is_suspect[indices[row]] |= self._is_improbable(counts[row], len(counts))
            return
        # A union of districts need not be adjacent to them.
        for row in np.flatnonzero(is_free & (sizes > sizes[is_total].min()))[:_MAX_CANDIDATES]:
            is_total[row] = find_addends(counts[row], counts[is_total].T) is not None
        self.is_total[indices] = is_total
        self.is_suspect[indices] |= is_free & (sizes > sizes[is_part].max())

    def _find_hinted_totals(self) -> None:
        """Find the places such as ``All`` or ``North total`` that do equal a sum of units."""
        units = self._list_units()
        is_hinted = self._is_hinted[units]
        self._prove_totals(units[is_hinted], units[~is_hinted])

    def _find_area_totals(self) -> None:
        """Find the totals that have their area's name, unless that is mostly a town's."""
        units = self._list_units()
        is_named = self._places.hints[units] == "area"
        sums = self._sum_by_group(self._places.areas, units[is_named], units[~is_named])
        candidates, sums = units[is_named][sums.any(axis=1)], sums[sums.any(axis=1)]
        is_equal = (np.abs(self._counts[candidates] - sums) <= self._places.tolerance).all(axis=1)
        if 2 * is_equal.sum() <= len(candidates):
            return
        if self._is_improbable(sums[is_equal].ravel(), 1):
            self.is_total[candidates[is_equal]] = True
            self.mismatches |= dict(zip(candidates[~is_equal], sums[~is_equal], strict=True))
        else:
            self.is_suspect[candidates[is_equal]] = True

    def _find_group_totals(self, groups: Indices) -> None:
        """Find the places that equal, or nearly equal, the sum of all others in their group."""
        units = self._list_units()
        counts, groups = self._counts[units], groups[units]
        group_sizes = np.bincount(groups, self._sizes[units])[groups]
        part_counts = np.bincount(groups)[groups] - 1
        sums = pd.DataFrame(counts, copy=False).groupby(groups).sum()
        is_candidate = (part_counts >= 2) & (np.abs(self._sizes[units] / group_sizes - 0.5) < 0.1)
        group_count, matches = len(sums), []
        near_matches: dict[int, Counts] = {}
        rows = np.flatnonzero(is_candidate)
        for row, group_sum in zip(rows, sums.loc[groups[rows]].to_numpy(), strict=True):
            place, others = units[row], group_sum - counts[row]
            is_given = ~np.isnan(self._places.counts[place])
            gaps = np.abs(counts[row] - others)
            errors = (gaps * (gaps > self._places.tolerance) / np.maximum(others, 1))[is_given]
            matched = counts[row][is_given][errors == 0]
            has_many_parts = part_counts[row] >= MIN_UNIT_COUNT
            if not errors.any():
                matches.append(place)
                self.is_total[place] = self._is_improbable(matched, group_count)
                self.is_suspect[place] |= has_many_parts and group_count == 1
            elif (self._is_hinted[place] and errors.max() <= _MAX_ERROR) or (
                has_many_parts
                and (matched >= _MIN_TOTAL).sum() >= (1 if errors.max() <= 0.01 else 2)
            ):
                self.mismatches[int(place)] = others
            elif (
                has_many_parts
                and (others >= _MIN_TOTAL).sum() >= 2
                and is_near(counts[row], others)[is_given].all()
            ):
                near_matches[int(place)] = others
        # Among many groups, a few have a unit of half their size by chance.
        if 2 * (len(near_matches) + len(matches)) >= len(
            set(groups[part_counts >= MIN_UNIT_COUNT])
        ):
            self.mismatches |= near_matches
        if len(matches) >= max(MIN_UNIT_COUNT, len(set(groups[part_counts >= 2])) / 2):
            self.is_total[matches] = True

    def _find_partitions(self, groups: Indices) -> None:
        """Find blocks of summary rows that sum all units of a group, in one way or in several."""
        positions = np.arange(len(groups))
        for key in (positions, -positions, self._sizes):
            units = self._list_units()
            units = units[np.lexsort((key[units], groups[units]))]
            bounds = np.flatnonzero(np.diff(groups[units], prepend=-1, append=-1))
            starts, stops = (np.repeat(x, np.diff(bounds)) for x in (bounds[:-1], bounds[1:]))
            sums = np.cumulative_sum(self._hashes[units], include_initial=True)
            heads, tails = sums[1:] - sums[starts], sums[stops] - sums[1:]
            for multiple in range(1, _MAX_PARTITIONS + 1):
                for row in np.flatnonzero(heads * np.uint64(multiple) == tails):
                    head, tail = units[starts[row] : row + 1], units[row + 1 : stops[row]]
                    self._mark_partition(head, tail, multiple)
            if len(bounds) == 2:
                self._find_partial_summary(units)

    def _find_partial_summary(self, rows: Indices) -> None:
        """Find a partition among the last of `rows`. The other rows there may be sums too."""
        sums = np.cumulative_sum(self._hashes[rows], include_initial=True)
        first = max(MIN_UNIT_COUNT, len(rows) - _MAX_SUMMARY_ROWS)
        has_match = np.isin(sums[first:-2, None] + sums[first:], sums[first:]).any(axis=1)
        for split in first + np.flatnonzero(has_match):
            tail_sums = sums[split:]
            if len(starts := np.flatnonzero(np.isin(tail_sums + sums[split], tail_sums))):
                stop = np.argmax(tail_sums == (tail_sums + sums[split])[starts[0]])
                if self._mark_partition(rows[:split], rows[split:][starts[0] : stop], 1):
                    self.is_suspect[rows[split:]] = True
                    return

    def _mark_partition(self, units: Indices, summary: Indices, multiple: int) -> bool:
        """Mark `summary`, whose sum is `multiple` times that of `units`, unless that is chance."""
        total = self._counts[units].sum(axis=0)
        if (
            len(summary) < 2
            or multiple * len(units) < _MIN_SIZE_RATIO * len(summary)
            or np.isin(self._hashes[units] * np.uint64(multiple), self._hashes[summary]).all()
            or self.is_total[units].any()
            or not _has_variety(self._counts[units])
            or not self._is_improbable(total, len(self._sizes))
        ):
            return False
        (self.is_total if len(summary) < len(units) else self.is_suspect)[summary] = True
        return True

    def _find_isolated_totals(self) -> None:
        """Suspect the largest places if they equal a sum of units that are not adjacent to them."""
        units = self._list_units()
        hashes, sizes = self._hashes[units], self._sizes[units]
        sums = np.cumulative_sum(hashes, include_initial=True)
        if len(units) <= MIN_UNIT_COUNT or not (index := pd.Index(sums)).is_unique:
            return
        unit_counts = self._counts.T.take(units, axis=1).T  # in column-major order
        largest = np.argsort(-sizes)[:_MAX_CANDIDATES]
        for row in largest[sizes[largest] > _MIN_SIZE_RATIO * np.median(sizes)]:
            counts, stops = self._counts[units[row]], index.get_indexer(sums + hashes[row])
            is_sum = (stops > np.arange(len(sums)) + 1).any()
            is_sum = is_sum and self._is_improbable(counts, len(units) * _MAX_CANDIDATES)
            parts = hashes[(unit_counts <= counts).all(axis=1) & (sizes < sizes[row])]
            # Few subsets have about the right size, so this overstates the number of trials.
            if len(parts) <= _MAX_ENUMERATED_ROWS and self._is_improbable(
                counts, 1.5 ** len(parts)
            ):
                left, right = map(list_subset_sums, np.array_split(parts, 2))
                is_sum = is_sum or np.isin(hashes[row] - left, right).any()
            self.is_suspect[units[row]] |= is_sum

    def _verify_labelled_totals(self) -> None:
        """Prove each place that is labelled as a total, or else record what it should be."""
        units, labelled = self._list_units(), np.flatnonzero(self._is_labelled)
        self._prove_totals(labelled, units)
        unproved = labelled[~self.is_total[labelled]]
        by_area = self._sum_by_group(self._places.areas, unproved, units)
        for index, (place, sums) in enumerate(zip(unproved, by_area, strict=True)):
            counts = self._counts[place]
            if index < _MAX_CANDIDATES and counts.any() and len(units) <= _MAX_ENUMERATED_ROWS:
                is_subset_sum = find_addends(counts, self._counts[units].T) is not None
                self.is_total[place] = is_subset_sum and np.count_nonzero(counts) >= 2
            self.mismatches[int(place)] = sums if sums.any() else self._counts[units].sum(axis=0)

    def _suspect_hinted_units(self) -> None:
        """Suspect the units with a total's name that are also as large as a total would be."""
        units, hints = self._list_units(), self._places.hints
        is_hinted = np.isin(hints[units], ["subtotal", "ambiguous_total"])
        candidates, others = units[is_hinted], units[~is_hinted]
        if not len(candidates) or len(others) < 2:
            return
        sizes = pd.Series(self._sizes[others])
        by_area = sizes.groupby(self._places.areas[others]).agg(["max", "sum"])
        bounds = by_area.reindex(self._places.areas[candidates]).fillna(sizes.agg(["max", "sum"]))
        is_largest = self._sizes[candidates] > bounds["max"].to_numpy()
        is_near_sum = np.abs(self._sizes[candidates] / bounds["sum"].to_numpy() - 1) <= _MAX_ERROR
        self.is_suspect[candidates] |= is_largest & (
            is_near_sum | (hints[candidates] == "subtotal")
        )

    def _suspect_total_of_one_unit(self) -> None:
        """Suspect the second of only two places if it repeats the first beyond chance."""
        if len(units := self._list_units()) == 2:
            first, second = self._counts[units]
            self.is_suspect[units[1]] |= (first == second).all() and self._is_improbable(first, 1)

    def _prove_totals(self, candidates: Indices, units: Indices) -> None:
        """Mark the `candidates` that sum all `units`, those with the same id, or adjacent ones."""
        if not len(candidates):
            return
        places, counts = self._places, self._places.counts[candidates]
        is_labelled, stated = self._is_labelled[candidates], places.stated_totals[candidates]
        is_empty = np.isnan(counts).all(axis=1)
        is_proved = is_labelled & (self._sizes[candidates] == 0) & ~(stated > 0)
        # A unit called "All" may equal one other unit by chance, unless its counts are large.
        may_be_copy = is_labelled | [self._is_improbable(x, 0.01) for x in self._counts[candidates]]
        for groups in (places.areas, places.units, np.zeros_like(places.areas)):
            sums = self._sum_by_group(groups, candidates, units)
            is_equal = ((np.abs(counts - sums) <= places.tolerance) | np.isnan(counts)).all(axis=1)
            is_equal = np.where(is_empty, sums.sum(axis=1) == stated, is_equal)
            part_counts = np.bincount(groups[units], minlength=len(groups))[groups[candidates]]
            is_proved |= is_equal & (part_counts >= np.where(may_be_copy, 1, 2))
        prefixes = np.cumulative_sum(self._hashes[units], include_initial=True)
        adjacent, hashes = prefixes[np.searchsorted(units, candidates)], self._hashes[candidates]
        is_range_sum = np.isin(adjacent + hashes, prefixes) | np.isin(adjacent - hashes, prefixes)
        self.is_total[candidates] = is_proved | (is_range_sum & may_be_copy & (hashes != 0))

    def _sum_by_group(self, groups: Indices, candidates: Indices, units: Indices) -> Counts:
        """Return for each of `candidates` the sum of the `units` in its group."""
        units = units[np.isin(groups[units], groups[candidates])]
        sums = pd.DataFrame(self._counts[units], copy=False).groupby(groups[units]).sum()
        return sums.reindex(groups[candidates], fill_value=0).to_numpy()


def _has_variety(counts: Counts) -> bool:
    """Return whether the rows are not all proportional, as those of a made-up example may be."""
    return bool((counts * counts[0].sum() != np.outer(counts.sum(axis=1), counts[0])).any())


def _find_summed_ranges(hashes: Hashes, mask: Mask) -> dict[int, slice]:
    """Map each row of `mask` that sums two or more rows just below or above it to those rows."""
    sums = np.cumulative_sum(hashes, include_initial=True)
    if not (index := pd.Index(sums)).is_unique:
        return {}
    rows = np.arange(len(hashes))
    stops, starts = index.get_indexer(sums[1:] + hashes), index.get_indexer(sums[:-1] - hashes)
    below = {k: slice(k + 1, stops[k]) for k in rows[mask & (stops > rows + 2)]}
    above = {k: slice(starts[k], k) for k in rows[mask & (starts >= 0) & (starts < rows - 1)]}
    return above | below
