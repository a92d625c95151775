"""Elections drawn from the transition models themselves."""

from dataclasses import dataclass
from string import ascii_uppercase

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class PaperElection:
    """Long returns, an exit poll, and the area's true shares as (from, to)."""

    before: pd.DataFrame
    after: pd.DataFrame
    poll: pd.DataFrame
    shares: np.ndarray


def draw_election(
    alpha: np.ndarray, unit_count: int, unit_size: int, polled: float, rng: np.random.Generator
) -> PaperElection:
    """Draw `unit_count` units of `unit_size` people, and poll a fraction of every other unit.

    Options are named in the order of `alpha`, as "from 00", "to 00" and so on.
    """
    before = 1 + rng.multinomial(unit_size, rng.dirichlet(np.full(len(alpha), 5.0), unit_count))
    rows = np.stack([rng.dirichlet(row, unit_count) for row in alpha], axis=1)
    sample_sizes = rng.binomial(before - 1, polled * (np.arange(unit_count)[:, None] % 2))
    respondents, unpolled = rng.multinomial(sample_sizes, rows), before - sample_sizes
    theta = np.einsum("ir,irc->ic", unpolled / unpolled.sum(axis=1, keepdims=True), rows)
    after = respondents.sum(axis=1) + rng.multinomial(unpolled.sum(axis=1), theta)

    def to_long_table(counts: np.ndarray, value: str, **prefixes: str) -> pd.DataFrame:
        labels = [
            [f"{prefix} {k:02}" for k in range(size)]
            for prefix, size in zip(("unit", *prefixes.values()), counts.shape, strict=True)
        ]
        index = pd.MultiIndex.from_product(labels, names=["unit", *prefixes])
        return pd.DataFrame({value: counts.ravel()}, index).reset_index()

    return PaperElection(
        to_long_table(before, "votes", party="from"),
        to_long_table(after, "votes", party="to"),
        to_long_table(respondents, "n", past_vote="from", vote="to").query("n > 0"),
        np.einsum("ir,irc->rc", before / before.sum(axis=0), rows),
    )


@dataclass(frozen=True)
class NeighbourhoodElection:
    """Wide returns, an exit poll, and the true flows."""

    before: pd.DataFrame
    after: pd.DataFrame
    poll: pd.DataFrame
    truth: pd.DataFrame


def draw_neighbourhoods(
    odds: np.ndarray,
    unit_count: int,
    unit_size: int,
    rng: np.random.Generator,
    neighbourhood: float = 0.85,
    tilt: np.ndarray | float = 0.0,
    polled: np.ndarray | float = 0.0,
) -> NeighbourhoodElection:
    """Draw returns with a neighbourhood effect, and poll the fraction `polled` of each column.

    Options are named A, B and so on. `tilt` adds to each unit's log odds.
    """
    before = rng.multinomial(unit_size, rng.dirichlet(np.full(len(odds), 4.0), unit_count))
    rows = np.exp(odds) / np.exp(odds).sum(axis=1, keepdims=True)
    expected_votes = (before + 1) @ rows
    context_effects = (before / unit_size - 1 / len(odds)) @ rng.normal(
        0, 0.3 * len(odds) ** 0.5, odds.shape
    )
    shocks = (neighbourhood > 0) * (context_effects + rng.normal(0, 0.07, expected_votes.shape))
    column_odds = (expected_votes / expected_votes.mean(axis=0)) ** neighbourhood * np.exp(
        tilt + shocks
    )
    weights = rng.gamma(500 * rows * column_odds[:, None] / (column_odds @ rows.T)[..., None])
    flows = rng.multinomial(before, weights / weights.sum(axis=2, keepdims=True))
    names = [f"unit {k:03}" for k in range(unit_count)], *(ascii_uppercase[:n] for n in odds.shape)
    index = pd.MultiIndex.from_product(map(list, names), names=["unit", "from", "to"])
    cells = pd.Series(flows.ravel(), index, name="votes")
    poll = pd.Series(rng.binomial(flows, polled).ravel(), index, name="n")
    return NeighbourhoodElection(
        *(
            cells.groupby(["unit", dim]).sum().unstack().rename_axis(columns=None)
            for dim in ("from", "to")
        ),
        poll[poll > 0].rename_axis(["unit", "past_vote", "vote"]).reset_index(),
        cells.groupby(["from", "to"]).sum().reset_index(),
    )
