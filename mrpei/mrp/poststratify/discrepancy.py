"""How far a survey is from what is known of the population, and the polling error that follows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mrpei.core.messages import Message
from mrpei.data.table import Table, to_text
from mrpei.mrp.poststratify.polling_error import MAX_POLLING_ERROR
from mrpei.mrp.poststratify.recall import RecallCorrection
from mrpei.mrp.poststratify.settings import ANCHOR_SETTINGS, AnchorSettings

# The random and quota samples of docs/accuracy.md are within 0.7, and the opt-in one is at 1.2.
_MAX_ORDINARY_SELECTION = 0.8


@dataclass(frozen=True, eq=False)
class Discrepancy:
    """A survey's distance from the frame.

    Attributes
    ----------
    margin_misses
        By demographic, the fraction of respondents who would have to change group.
    selection
        The distance over all demographics in standard deviations, less its sampling error. It is
        the root of the summed symmetric Kullback-Leibler divergences.
    undecided_share
        The share of its voters who are undecided.
    recall
        The comparison of the past vote, if the model has it.
    """

    margin_misses: Mapping[str, float]
    selection: float
    undecided_share: float = 0.0
    recall: RecallCorrection | None = None

    def compute_polling_error(
        self, has_previous: bool, settings: AnchorSettings = ANCHOR_SETTINGS
    ) -> float:
        """Return the polling error in points, to one decimal."""
        points = math.hypot(
            settings.base_error if has_previous else settings.unanchored_error,
            settings.selection_error * self.selection**2,
            settings.undecided_error * 100 * self.undecided_share,
            settings.past_vote_error * (self.recall.excess_miss if self.recall else 0),
        )
        return min(round(points, 1), MAX_POLLING_ERROR)

    def build_notes(self, survey_name: str, points: float, is_estimated: bool) -> list[Message]:
        """Return notes on each miss, and on the polling error of `points`."""
        misses = [f"{x!r} by {100 * miss:.0f} points" for x, miss in self.margin_misses.items()]
        notes = []
        if self.recall:
            misses.append(f"the past vote by {self.recall.miss:.1f} points")
            text = (
                f"{survey_name}: an estimated {self.recall.rate:.0%} of respondents report their "
                "vote as their past vote, which is corrected."
            )
            notes.append(Message(text, "false_recall", subject=survey_name))
        text = f"{survey_name} can't be compared with the frame."
        if misses:
            text = f"{survey_name} misses the frame in {', '.join(misses)}."
        if is_far := self.selection > _MAX_ORDINARY_SELECTION:
            text += " That is as far as a self-selected sample, so its votes may be far off too."
        if self.undecided_share:
            text += f" {self.undecided_share:.0%} of its voters are undecided."
        verb = "is estimated at" if is_estimated else "was set to"
        text += f" The polling error {verb} {points:g} points."
        return [*notes, Message(text, "survey_discrepancy", subject=survey_name, is_warning=is_far)]


def measure_discrepancy(
    margins: Mapping[str, Mapping[str, float]], sample_size: int, frame: Table
) -> Discrepancy:
    """Compare the survey's weighted `margins` with those of `frame`, except the past vote."""
    misses, divergence = {}, 0.0
    for column in sorted(set(margins).intersection(frame.rows) - {"past_vote"}):
        people = frame.rows["n"].groupby(to_text(frame.rows[column])).sum().loc[lambda x: x > 0]
        shares = pd.Series(margins[column], dtype=float).reindex(people.index, fill_value=0)
        if not shares.any():  # the survey has numbers where the frame has ranges, or the reverse
            continue
        expected, observed = (x / x.sum() for x in (people, shares + 0.5 / sample_size))
        misses[column] = float((observed - expected).abs().sum() / 2)
        divergence += (observed - expected) @ np.log(observed / expected)
        divergence -= (len(people) - 1) / sample_size
    return Discrepancy(misses, math.sqrt(max(divergence, 0)))
