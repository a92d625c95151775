"""A study's estimates with the true values, and the statistics that compare its methods."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

import pandas as pd

from mrpei.core.errors import InputError, format_labels
from mrpei.results.redaction import build_redactor
from mrpei.storage.files import write_csv, write_directory_atomically
from mrpei.study.design import LOYAL_PARTY, SCENARIOS
from mrpei.study.methods import CONVERGENCE_COLUMNS, Trial

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TRIAL_KEYS = list(Trial._fields)


@dataclass(frozen=True, eq=False)
class Study:
    """The results of a simulation study.

    Attributes
    ----------
    estimates
        For each `scenario`, `data_set`, `method` and cell: the `truth`, the estimated `votes` with
        their interval at the default `ci_prob`, and the `difference`, estimated minus true.
    fits
        For each fit: its `error`, which is the share of all people that it puts in a wrong cell,
        the `coverage` of its intervals, its difference in loyal CSU voters (`loyal_bias`), and its
        convergence. A fit that raised has only its `failure`.
    folder
        Where `run_study` saved these tables and the plots.

    Examples
    --------
    >>> cells = pd.DataFrame({"from": "CSU", "to": ["CSU", "SPD"], "truth": [80, 20]}).assign(
    ...     votes=[70, 30], votes_low=[60, 25], votes_high=[85, 40],
    ...     converged=True, r_hat=1.0, ess=400.0, divergent=0.0,
    ... )
    >>> study = Study.of({Trial("mixture", 1, "paper"): cells}, Path("summary"))
    >>> study.summary()[["method", "error", "coverage", "loyal_bias"]]
      method  error  coverage  loyal_bias
    0  paper    0.1       0.5       -10.0
    """

    estimates: pd.DataFrame
    fits: pd.DataFrame
    folder: Path

    @classmethod
    def of(cls, outcomes: Mapping[Trial, pd.DataFrame | str], folder: Path) -> Self:
        """Score each trial from its cells, or record its error message."""
        fitted = {trial: x for trial, x in outcomes.items() if not isinstance(x, str)}
        cells = pd.concat(fitted, names=_TRIAL_KEYS).reset_index(_TRIAL_KEYS).reset_index(drop=True)
        cells["difference"] = cells["votes"] - cells["truth"]
        scores = {trial: _score_trial(group) for trial, group in cells.groupby(_TRIAL_KEYS)}
        fits = pd.DataFrame(
            trial._asdict() | scores.get(trial, {"converged": False, "failure": outcome})
            for trial, outcome in outcomes.items()
        )
        return cls(cells.drop(columns=CONVERGENCE_COLUMNS), fits, folder)

    def summary(self) -> pd.DataFrame:
        """Return each method's statistics in each scenario, over all its fits, converged or not.

        `error` and `coverage` are means over the data sets, `error_se` is the standard error of
        the first, and `loyal_bias` is a median.
        """
        return self.fits.groupby(["scenario", "method"], sort=False, as_index=False).agg(
            data_sets=("data_set", "size"),
            converged=("converged", "sum"),
            failed=("failure", "count"),
            error=("error", "mean"),
            error_se=("error", "sem"),
            coverage=("coverage", "mean"),
            loyal_bias=("loyal_bias", "median"),
        )

    def plot(self, scenario: str) -> "Figure":
        """Draw each cell's box plots of estimated minus true voters, one for each method."""
        from mrpei.study.plots import plot_differences

        cells = self.estimates[self.estimates["scenario"].eq(scenario)]
        if cells.empty:
            known = format_labels(self.estimates["scenario"].unique())
            raise InputError(f"scenario must be one of {known}; got {scenario!r}.")
        fits = self.fits[self.fits["scenario"].eq(scenario)]
        return plot_differences(cells, fits, SCENARIOS[scenario].title)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the three tables, and each scenario's plot, to a new or empty directory."""
        failures = self.fits["failure"].map(build_redactor({}), na_action="ignore")
        fits = self.fits.assign(failure=failures)
        tables = {"summary": self.summary(), "fits": fits, "estimates": self.estimates}
        with write_directory_atomically(Path(folder)) as staging:
            for name, table in tables.items():
                write_csv(table, staging / f"{name}.csv")
            for scenario in self.estimates["scenario"].unique():
                figure = self.plot(scenario)
                for suffix in ("png", "svg"):
                    figure.savefig(staging / f"study-{scenario}.{suffix}")


def _score_trial(cells: pd.DataFrame) -> dict[str, object]:
    is_loyal = cells["from"].eq(LOYAL_PARTY) & cells["to"].eq(LOYAL_PARTY)
    return {
        # A misallocated person adds to the absolute differences of two cells.
        "error": cells["difference"].abs().sum() / 2 / cells["truth"].sum(),
        "coverage": cells["truth"].between(cells["votes_low"], cells["votes_high"]).mean(),
        "loyal_bias": cells.loc[is_loyal, "difference"].item(),
        **cells[CONVERGENCE_COLUMNS].iloc[0],
        "failure": None,
    }
