"""Replay election nights in several orders, and score the forecasts beside uniform swing.

    python benchmarks/replay.py [--out PICTURE] [--seed N]

It prints two Markdown tables, and plots error and coverage against the share of votes counted.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

import mrpei
from elections import DATA_DIRECTORY, MISSING_DATA_MESSAGE, read_labeled_csv

DECLARED_FRACTIONS = (0.02, 0.05, 0.1, 0.2, 0.4, 0.7)  # of the areas or units
LINE_STYLES = {
    "Survey and returns": {"color": "#0072b2", "marker": "s"},
    "Returns": {"color": "black", "marker": "o"},
    "Uniform swing": {"color": "#d55e00", "marker": "^", "linestyle": "--"},
}


@dataclass(frozen=True)
class ReplayCase:
    """An election: votes by area or unit and party, the orders of declaration, and other inputs.

    With `by_area`, the error is that of the outstanding areas' shares of the large parties, and
    otherwise that of every party's share of the whole.
    """

    name: str
    before: pd.DataFrame
    after: pd.DataFrame
    orders: dict[str, pd.Index]
    by_area: bool
    forecast_options: dict[str, Any] = field(default_factory=dict)
    fit: mrpei.Shares | None = None

    def score_methods(self, declared: pd.Index) -> Iterator[tuple[str, float, float]]:
        """Yield each method's error in points, and its coverage."""
        if self.by_area:
            large_parties = self.after.columns[self.after.sum() >= self.after.sum(axis=None) / 20]
            truth = normalize_rows(self.after).drop(declared)[large_parties].stack().dropna()
        else:
            truth = self.after.sum() / self.after.sum(axis=None)

        def compute_error(estimates: pd.Series) -> float:
            return 100 * (estimates[truth.index] - truth).abs().groupby(level=-1).mean().mean()

        fits = {"Survey and returns": self.fit} if self.fit else {}
        for method, fit in (fits | {"Returns": None}).items():
            forecast = mrpei.forecast_shares(
                declared=self.after.loc[declared], fit=fit, **self.forecast_options
            )
            table = forecast.table() if self.by_area else forecast.totals()
            table = table.set_index(["area", "party"] if self.by_area else "party").loc[truth.index]
            yield (
                method,
                compute_error(table["share"]),
                truth.between(table["share_low"], table["share_high"]).mean(),
            )
        swing_shares = self.apply_uniform_swing(declared)
        votes = swing_shares.mul(self.before.sum(axis=1), axis=0)
        votes *= self.after.loc[declared].sum(axis=None) / self.before.loc[declared].sum(axis=None)
        votes.loc[declared] = self.after.loc[declared]
        national_shares = votes.sum() / votes.sum(axis=None)
        yield (
            "Uniform swing",
            compute_error(swing_shares.stack() if self.by_area else national_shares),
            np.nan,
        )
        if self.fit:
            yield (
                "Survey",
                compute_error(self.fit.table().set_index(["area", "party"])["share"]),
                np.nan,
            )

    def apply_uniform_swing(self, declared: pd.Index) -> pd.DataFrame:
        """Add each party's change in the declared rows to its share where it is on the ballot."""
        previous_shares = (
            normalize_rows(self.before)
            .reindex(columns=self.after.columns)
            .fillna(0)
            .where(self.after.notna())
        )
        weights = self.after.notna().mul(self.after.sum(axis=1), axis=0).loc[declared]
        swing = (
            (normalize_rows(self.after) - previous_shares).loc[declared] * weights
        ).sum() / weights.sum()
        return normalize_rows((previous_shares + swing.fillna(0)).clip(lower=0))


def normalize_rows(votes: pd.DataFrame) -> pd.DataFrame:
    """Divide each row by its sum."""
    return votes.div(votes.sum(axis=1), axis=0)


def build_orders(
    after: pd.DataFrame, rng: np.random.Generator, **keys: pd.Series
) -> dict[str, pd.Index]:
    """Order the rows at random, by their votes, and by each key, with ties broken at random."""
    shuffled = after.index[rng.permutation(len(after))]
    keys = {"fewest votes first": after.sum(axis=1)} | {x.replace("_", " "): keys[x] for x in keys}
    ordered = {name: key[shuffled].sort_values(kind="stable").index for name, key in keys.items()}
    return {"at random": shuffled} | ordered


def load_britain(rng: np.random.Generator) -> ReplayCase:
    """Return 2019, by seat."""
    directory = DATA_DIRECTORY / "uk2019"
    options = {
        name: read_labeled_csv(directory / f"{name}.csv")
        for name in ("previous", "areas", "ballot")
    }
    before, after = (
        x.pivot(index="area", columns="party", values="votes")
        for x in (options["previous"], read_labeled_csv(directory / "results.csv"))
    )
    orders = build_orders(after, rng, region_by_region=options["areas"].set_index("area")["region"])
    fit = mrpei.estimate_shares(directory / "survey.csv", directory / "frame.csv", **options)
    return ReplayCase("Britain, outstanding seats", before, after, orders, True, options, fit)


def load_berlin(rng: np.random.Generator) -> ReplayCase:
    """Return 2023, by unit. A unit's id starts with its district."""
    previous, after = (
        read_labeled_csv(DATA_DIRECTORY / "berlin" / f"{x}.csv").set_index("unit")
        for x in (2021, 2023)
    )
    before, after = (x.drop(columns="electorate") for x in (previous, after))
    orders = build_orders(after, rng, district_by_district=after.index.to_series().str[:2])
    return ReplayCase("Berlin, the city", before, after, orders, False, {"previous": previous})


def simulate_postal(rng: np.random.Generator) -> ReplayCase:
    """Return a simulated country in which a quarter of the units are postal, and swing apart."""
    country = mrpei.simulate(
        mrpei.CountrySettings(areas=1, units=600), seed=int(rng.integers(1000))
    )
    before, after = (
        x.pivot(index="unit", columns="party", values="votes")
        for x in (country.before, country.after)
    )
    is_postal = pd.Series(rng.random(len(after)) < 0.25, after.index, name="postal").astype(int)
    after = (after * np.exp(np.outer(is_postal, rng.normal(0, 0.1, after.shape[1])))).round()
    orders = {"postal votes last": build_orders(after, rng, late=is_postal)["late"]}
    options = {"previous": before, "covariates": is_postal.to_frame()}
    return ReplayCase("Simulated, the nation", before, after, orders, False, options)


def plot_replays(replays: pd.DataFrame) -> Figure:
    """Draw a row for each night and order, with the error on the left and coverage on the right."""
    panels = list(replays.groupby(["night", "order"], sort=False))
    figure = Figure(figsize=(9, 1 + 1.9 * len(panels)), layout="constrained")
    grid = figure.subplots(len(panels), 2, sharex=True, width_ratios=(3, 2))
    for (left, right), ((case, order), scores) in zip(grid, panels, strict=True):
        for method, style in LINE_STYLES.items():
            line = scores[scores["method"].eq(method)]
            left.plot(line["counted"], line["error"], label=method, markersize=4, **style)
            right.plot(line["counted"], line["coverage"], markersize=4, **style)
        left.set_title(f"{case}: {order}", loc="left", fontsize="medium")
        left.set(ylabel="Error, points", ylim=(0, 1.1 * left.get_ylim()[1]))
        right.axhline(0.9, color="0.7", zorder=0)
        right.set(ylabel="Coverage", ylim=(0, 1.08))
        right.yaxis.set_major_formatter(PercentFormatter(1))
        for panel in (left, right):
            panel.spines[["top", "right"]].set_visible(False)
            panel.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.supxlabel("Votes counted", fontsize="medium")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def main() -> None:
    """Replay each night, and then Britain's with 63 seats drawn at random ten times."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--out", type=Path, default=Path(__file__).parents[1] / "docs" / "replay.png"
    )
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if not DATA_DIRECTORY.is_dir():
        print(f"Skipped: {MISSING_DATA_MESSAGE}")
        return
    rng, rows = np.random.default_rng(arguments.seed), []
    cases = [load_case(rng) for load_case in (load_britain, load_berlin, simulate_postal)]
    for case in cases:
        for order, ordered_ids in case.orders.items():
            for step in DECLARED_FRACTIONS:
                declared = ordered_ids[: round(step * len(ordered_ids))]
                counted = case.after.loc[declared].sum(axis=None) / case.after.sum(axis=None)
                rows += [
                    (case.name, order, step, counted, *x) for x in case.score_methods(declared)
                ]
    columns = ["night", "order", "step", "counted", "method", "error", "coverage"]
    replays = pd.DataFrame(rows, columns=columns)
    plot_replays(replays).savefig(arguments.out, dpi=90)

    print("| After a tenth of the places | Order | Forecast | Coverage | Uniform swing |")
    print("|---" * 5 + "|")
    for (name, order), scores in replays.query("step == 0.1").groupby(
        ["night", "order"], sort=False
    ):
        best, swing = scores.iloc[0], scores.set_index("method")["error"]["Uniform swing"]
        print(f"| {name} | {order} | {best['error']:.2f} | {best['coverage']:.0%} | {swing:.2f} |")
    seats = cases[0].after.index
    draws = [
        x
        for _ in range(10)
        for x in cases[0].score_methods(seats[rng.permutation(len(seats))[:63]])
    ]
    print("\n| From | Error | Coverage |\n|---|---|---|")
    for method, scores in pd.DataFrame(draws, columns=columns[-3:]).groupby("method", sort=False):
        coverage = "" if scores["coverage"].isna().all() else f"{scores['coverage'].mean():.0%}"
        print(f"| {method} | {scores['error'].mean():.2f} | {coverage} |")


if __name__ == "__main__":
    main()
