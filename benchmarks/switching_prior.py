"""Fit the prior of two elections to national election studies, and print its coefficients.

    python benchmarks/switching_prior.py

Each study's table is a Poisson regression with free row and column effects. The output is
`SWITCHING_COEFFICIENTS` and `PROXIMITY_COEFFICIENTS` of mrpei/ei/neighbourhood/defaults.py.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from elections import DATA_DIRECTORY, MISSING_DATA_MESSAGE
from mrpei.core.numerics.raking import rake_tables
from mrpei.ei.neighbourhood.evidence import build_margin_design
from mrpei.ei.priors.predictors import build_proximity_predictors, build_size_predictors

TABLES_DIRECTORY = DATA_DIRECTORY / "transitions" / "national_tables"
MIN_OPTION_SHARE = 1e-3
# The studies' party families, from left to right. Ethnic and single-issue parties have no place.
LEFT_FAMILIES, RIGHT_FAMILIES = ("lef", "eco", "soc"), ("lib", "agr", "mrp", "nat")
MAX_STEP, TOLERANCE = 0.5, 1e-3


@dataclass(frozen=True)
class NationalTable:
    """A study's shares of the electorate, and the predictors of their log odds."""

    country: str
    shares: np.ndarray
    predictors: dict[str, np.ndarray]

    def predict_shares(self, coefficients: pd.Series) -> np.ndarray:
        """Return the table with these coefficients and the study's margins."""
        odds = np.exp(np.tensordot(coefficients, self.stack_predictors(coefficients.index), 1))
        margins = (self.shares.sum(axis=axis)[:, None] for axis in (1, 0))
        return rake_tables(odds[..., None], *margins)[..., 0]

    def stack_predictors(self, names: Sequence[str] | pd.Index) -> np.ndarray:
        """Return an array of shape (names, R, C)."""
        return np.array([self.predictors[name] for name in names])


def read_national_tables() -> list[NationalTable]:
    """Read the studies, with blocs and an order from their parties' families."""
    families = pd.read_csv(TABLES_DIRECTORY / "parties.csv", index_col=["election", "party"])
    tables = []
    for election, cells in pd.read_csv(TABLES_DIRECTORY / "tables.csv").groupby("election"):
        table = cells.pivot(index="from", columns="to", values="share").fillna(0)
        table = table.loc[table.sum(axis=1) > MIN_OPTION_SHARE, table.sum() > MIN_OPTION_SHARE]
        pair_mask = np.equal.outer(list(table.index), list(table.columns)).astype(float)
        totals, family = (table.sum(axis=1), table.sum(), pair_mask), families["family"][election]
        blocs = [
            [party for name in names for party in family.index[family.eq(name)]]
            for names in (LEFT_FAMILIES, RIGHT_FAMILIES)
        ]
        predictors = build_size_predictors(*totals)
        predictors |= build_proximity_predictors(*totals, blocs, [])
        predictors |= build_proximity_predictors(*totals, [], [*blocs[0], *blocs[1]])
        shares = table.to_numpy() / table.sum(axis=None)
        tables.append(NationalTable(str(election).split("-")[0], shares, predictors))
    return tables


def fit_coefficients(tables: Sequence[NationalTable], start: pd.Series) -> pd.Series:
    """Maximise the Poisson likelihood by Newton's method. Each study has the same weight."""
    coefficients, step = start, np.inf
    while np.abs(step).max() > TOLERANCE:
        information, score = np.zeros((len(start), len(start))), np.zeros(len(start))
        for table in tables:
            expected = table.predict_shares(coefficients).ravel()
            design = table.stack_predictors(start.index).reshape(len(start), -1).T
            margins = build_margin_design(*table.shares.shape)[:, 1:]
            weighted = margins.T * expected
            design -= margins @ np.linalg.solve(weighted @ margins, weighted @ design)
            information += design.T * expected @ design
            score += design.T @ (table.shares.ravel() - expected)
        step = np.linalg.solve(information, score)
        coefficients = coefficients + step * min(1, MAX_STEP / np.abs(step).max())
    return coefficients


def compute_left_out_error(tables: Sequence[NationalTable], coefficients: pd.Series) -> float:
    """Return the mean percentage of people in a wrong cell, with each country left out in turn."""
    errors = []
    for country in {table.country for table in tables}:
        fitted = fit_coefficients([x for x in tables if x.country != country], coefficients)
        left_out = (table for table in tables if table.country == country)
        errors += [50 * abs(x.predict_shares(fitted) - x.shares).sum() for x in left_out]
    return float(np.mean(errors))


def main() -> None:
    """Print each model's new coefficients, and its error in countries that it has not seen."""
    if not TABLES_DIRECTORY.is_dir():
        print(f"Skipped: {MISSING_DATA_MESSAGE}")
        return
    tables, proximity_names = read_national_tables(), ["same_bloc", "order_distance"]
    size_names = [name for name in tables[0].predictors if name not in proximity_names]
    models = {"Loyalty alone": ["pair"], "Sizes and changes": size_names}
    models |= {f"With {name}": [*size_names, name] for name in proximity_names}
    print(f"{len(tables)} studies\n\n| Model | Error | Coefficients |\n|---|---|---|")
    for title, names in models.items():
        coefficients = fit_coefficients(tables, pd.Series(0.0, names))
        shown = coefficients[-1:] if names[-1] in proximity_names else coefficients
        error = compute_left_out_error(tables, coefficients)
        print(f"| {title} | {error:.2f} | {shown.round(2).to_dict()} |", flush=True)


if __name__ == "__main__":
    main()
