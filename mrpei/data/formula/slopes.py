"""The columns on which a term has slopes: standardized numbers, smooths and contrasts."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from mrpei.core.arrays import Floats
from mrpei.core.errors import InputError, format_labels
from mrpei.data.formula.terms import TermComponent
from mrpei.data.labels import NOT_STATED, require_known, standardize_answer
from mrpei.data.ranges import get_positions
from mrpei.data.table import to_text

type LabelParser = Callable[[Iterable[str]], dict[str, float] | None]


@dataclass(frozen=True)
class EncodingRules:
    """The rules by which terms take their state from a survey. Older formats have others."""

    parse_labels: LabelParser
    max_smooth_steps: int
    clamp_splines: bool
    max_date_steps: int | None = None  # None if dates are smoothed like any other number


DEFAULT_RULES = EncodingRules(
    get_positions, max_smooth_steps=10, clamp_splines=True, max_date_steps=40
)
# Half of the variance of a walk over dates is uniform in log(time before the last day + this
# fraction of the period). A late swing has few respondents after it, and a walk that is uniform in
# time would smooth it away. Chosen on simulated waves: flat, drifting, and with late swings.
_DATE_OFFSET = 0.01
# A long, calm history makes the walk's scale small. So each `_CAMPAIGN_DAYS` of fieldwork beyond
# the first add the walk's variance again, decaying with the days before the last.
_CAMPAIGN_DAYS, _MAX_LATE_VARIANCE, _LATE_DECAY_DAYS = 60, 5, 7


@dataclass(frozen=True, eq=False)
class LinearBasis:
    """Numbers, standardized over the respondents so that one prior suits any unit of measure."""

    component: TermComponent
    mean: Floats
    scale: Floats

    @property
    def names(self) -> list[str]:
        """A suffix for each column."""
        return [f"#{k}" for k in range(len(self.mean))] if len(self.mean) > 1 else [""]

    def encode_rows(self, data: pd.DataFrame) -> Floats:
        """Return the columns."""
        return (_evaluate_numeric(self.component, data) - self.mean) / self.scale


@dataclass(frozen=True, eq=False)
class RandomWalkBasis:
    """A random walk along ordered groups or numbers, as a sum of ramps from knot to knot.

    The ramps are scaled so that coefficients of standard deviation s give a curve of about that
    standard deviation. It is constant beyond the knots, and rows with a missing value form one
    more group. `label_positions` has the position of each of the survey's labels. The columns are
    the ramps times `matrix`, if there is one.
    """

    component: TermComponent
    knots: Floats
    names: list[str]
    mean: Floats
    label_positions: Mapping[str, float]
    matrix: Floats | None = None

    def encode_rows(self, data: pd.DataFrame) -> Floats:
        """Return the columns."""
        positions, _ = _locate_rows(self.component, data, self.label_positions, get_positions)
        ramps = np.nan_to_num(_compute_ramps(positions, self.knots) - self.mean)
        if self.matrix is not None:
            ramps = ramps @ self.matrix
        return np.column_stack([ramps, np.isnan(positions)])[:, : len(self.names)]


@dataclass(frozen=True, eq=False)
class Contrast:
    """Bambi's coding of a factor: a row of `matrix` for each level, and a column for each name."""

    component: TermComponent
    levels: list[str]
    names: list[str]
    matrix: Floats

    def encode_rows(self, data: pd.DataFrame) -> Floats:
        """Return the columns."""
        labels, name = self.component.get_group_labels(data), self.component.name
        problem = f"The model has no effect for these values of {name!r}"
        remedy = f"Recode them, or fit the term as (1|{name})."
        require_known(labels.unique(), self.levels, problem, remedy)
        return self.matrix[pd.Index(self.levels).get_indexer(labels)]


type Slope = LinearBasis | RandomWalkBasis | Contrast


def build_slope(component: TermComponent, survey: pd.DataFrame, rules: EncodingRules) -> Slope:
    """Take a slope's scale, or a smooth's knots, from the survey."""
    if not component.is_smooth:
        values = _evaluate_numeric(component, survey)
        # A constant column gets an infinite scale, and so a weight of 0.
        scale = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), np.inf)
        return LinearBasis(component, values.mean(axis=0), scale)
    positions, label_positions = _locate_rows(component, survey, {}, rules.parse_labels)
    knots = np.unique(positions[~np.isnan(positions)])
    if component.order:
        knots = np.arange(len(component.order), dtype=float)
    if len(knots) < 2:
        raise InputError(
            f"The formula's {component.name!r} needs at least two values in the survey."
        )
    matrix = None
    if component.column_keys == ["date"] and rules.max_date_steps and not label_positions:
        knots, matrix = _build_date_walk(positions[~np.isnan(positions)], rules.max_date_steps)
    elif len(knots) > rules.max_smooth_steps + 1:
        quantiles = np.linspace(0, 1, rules.max_smooth_steps + 1)
        knots = np.unique(np.nanquantile(knots if component.order else positions, quantiles))
    noun = "step" if matrix is None else "component"
    names = [f"[{noun} {k + 1}]" for k in range(len(knots) - 1)]
    if np.isnan(positions).any():
        names.append(f"[{NOT_STATED}]")
    mean = np.nanmean(_compute_ramps(positions, knots), axis=0)
    return RandomWalkBasis(component, knots, names, mean, label_positions, matrix)


def _build_date_walk(dates: Floats, max_steps: int) -> tuple[Floats, Floats]:
    """Return the knots and the `matrix` of a walk that is faster towards the last of `dates`.

    Its columns are rotated to be uncorrelated over the respondents. That leaves the prior
    unchanged, and the sampler is then efficient without coupling so many coefficients.
    """
    days, counts = np.unique(dates, return_counts=True)
    remaining = (days[-1] - days) / (days[-1] - days[0])
    times = 1 - (remaining + np.log1p(remaining / _DATE_OFFSET) / np.log1p(1 / _DATE_OFFSET)) / 2
    indices = np.arange(len(days))
    if len(days) > max_steps + 1:
        indices = np.unique(
            np.abs(times[:, None] - np.linspace(0, 1, max_steps + 1)).argmin(axis=0)
        )
    late_variance = np.clip(np.ptp(days) / _CAMPAIGN_DAYS - 1, 0, _MAX_LATE_VARIANCE)
    times += late_variance * np.exp((days - days[-1]) / _LATE_DECAY_DAYS)
    scales = np.sqrt(np.diff(times[indices]) / -np.diff(remaining[indices]))
    ramps = _compute_ramps(days, days[indices]) * scales
    _, axes = np.linalg.eigh(np.atleast_2d(np.cov(ramps.T, fweights=counts)))
    return days[indices], scales[:, None] * axes[:, ::-1]


def _locate_rows(
    smooth: TermComponent, data: pd.DataFrame, known: Mapping[str, float], parse_labels: LabelParser
) -> tuple[Floats, dict[str, float]]:
    """Return the position of each row, and of each label, on the scale of the `known` labels."""
    values = data[smooth.column_keys[0]]
    if not smooth.order and is_numeric_dtype(values):
        return values.to_numpy(float), dict(known)
    text = to_text(values)
    labels = list(filter(_is_stated, text.unique()))
    if smooth.order:
        positions = {label: float(index) for index, label in enumerate(smooth.order)}
    else:
        positions = parse_labels(sorted({*known, *labels})) or {}
        if not known.items() <= positions.items():
            positions = dict(known)
    if unordered := sorted(set(labels).difference(positions)):
        reason = "" if smooth.order else " They are not disjoint numbers or ranges in one unit."
        raise InputError(
            f"The formula's {smooth.name!r} can't put {format_labels(unordered, 20)} in order."
            f"{reason} List all the groups after the column, as in smooth({smooth.columns[0]}, "
            "'Low', 'Middle', 'High')."
        )
    positions = {label: x for label, x in positions.items() if _is_stated(label)}
    return text.map(positions).to_numpy(float), positions


def _is_stated(label: str) -> bool:
    return standardize_answer(label) not in ("", NOT_STATED)


def _compute_ramps(positions: Floats, knots: Floats) -> Floats:
    gaps = np.diff(knots)
    # A walk of unit variance over its whole length has a variance of 1/6 about its own mean.
    return np.clip((positions[:, None] - knots[:-1]) / gaps, 0, 1) * np.sqrt(6 * gaps / gaps.sum())


def _evaluate_numeric(component: TermComponent, data: pd.DataFrame) -> Floats:
    name, values = component.name, component.evaluate_rows(data)
    if not is_numeric_dtype(values.dtype):
        raise InputError(
            f"{name!r} holds numbers in the survey, but text in the frame. Write (1|{name}) to "
            "take its values as groups."
        )
    values = values.astype(float).reshape(len(data), -1)
    if len(invalid_rows := np.flatnonzero(~np.isfinite(values).all(axis=1))):
        row = map(float, data[component.column_keys].iloc[invalid_rows[0]])
        arguments = dict(zip(component.columns, row, strict=True))
        raise InputError(f"The formula's {name!r} is not a finite number where {arguments}.")
    return values
