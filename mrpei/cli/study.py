"""The command that runs the simulation studies."""

from pathlib import Path
from typing import Annotated

import pandas as pd
from cyclopts import Parameter

import mrpei
from mrpei.cli.display import print_line, print_table
from mrpei.cli.flags import EXIT_NOT_CONVERGED, EXIT_OK
from mrpei.cli.options import RepeatedOption
from mrpei.core.errors import format_count, join_truncated
from mrpei.core.intervals import DEFAULT_CI_PROB, format_ci_prob
from mrpei.core.sampling.sampler import Sampling
from mrpei.study.design import LOYAL_PARTY, SCENARIOS
from mrpei.study.methods import METHODS
from mrpei.study.run import DEFAULT_DATA_SETS, STUDY_SAMPLING

_SamplerOption = Annotated[int, Parameter(group="Sampler")]


def run_study(
    *,
    out: Path,
    data_sets: int = DEFAULT_DATA_SETS,
    scenario: RepeatedOption = (),
    method: RepeatedOption = (),
    units: int | None = None,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    chains: _SamplerOption = STUDY_SAMPLING.chains,
    warmup: _SamplerOption = STUDY_SAMPLING.warmup,
    draws: _SamplerOption = STUDY_SAMPLING.draws,
    max_extension: _SamplerOption = STUDY_SAMPLING.max_extension,
) -> int:
    """Compare the transition models with the truth, in two simulation studies.

    Parameters
    ----------
    out
        A new or empty directory, or that of a study to continue or extend.
    data_sets
        How many of each scenario.
    scenario
        heterogeneous or homogeneous, which are study I, or mixture, which is study II. Can be
        repeated; all by default.
    method
        paper, paper-poll, default, default-poll or combiner. Can be repeated; all by default.
    units
        In each data set. By default 200 in study I, and 600 in study II.
    seed
        The same seed gives the same numbers, wherever the fits run.
    jobs
        Cores to use; all by default.
    scheduler
        The address of a Dask scheduler, whose workers then make the fits.
    chains
        Independent chains of each fit.
    warmup
        Draws that each chain spends on adapting.
    draws
        Draws kept from each chain.
    max_extension
        A fit that has not converged goes on, to at most this many times --draws.
    """
    try:
        result = mrpei.run_study(
            out,
            data_sets=data_sets,
            scenarios=scenario,
            methods=method,
            units=units,
            sampling=Sampling(chains, warmup, draws, max_extension),
            seed=seed,
            jobs=jobs,
            scheduler=scheduler,
        )
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(f"Finished fits are kept in {out}, and the same command resumes.")
        raise
    _print_summary(result)
    _print_convergence(result.fits)
    print_line(f"Wrote the tables and the box plots to {result.folder}.")
    return EXIT_OK if result.fits["converged"].all() else EXIT_NOT_CONVERGED


def _print_summary(result: mrpei.Study) -> None:
    def format_value(value: float, specification: str) -> str:
        return "" if pd.isna(value) else format(value, specification)

    header = ["Method", "Error", "Coverage", f"Loyal {LOYAL_PARTY}", "Converged"]
    for name, methods in result.summary().groupby("scenario", sort=False):
        rows = (
            [
                METHODS[row.method].title,
                format_value(row.error, ".2%"),
                format_value(row.coverage, ".0%"),
                format_value(row.loyal_bias, "+,.0f"),
                f"{row.converged} of {row.data_sets}",
            ]
            for row in methods.itertuples()
        )
        print_table(SCENARIOS[name].title, header, rows)
    print_line(
        "\nError is the share of all electors put in a wrong cell, and coverage is that of the "
        f"cells' {format_ci_prob(DEFAULT_CI_PROB)} intervals. Loyal {LOYAL_PARTY} is the median "
        "of estimated minus true voters."
    )


def _print_convergence(fits: pd.DataFrame) -> None:
    failures = fits["failure"].dropna()
    if unconverged := (~fits["converged"]).sum() - len(failures):
        print_line(
            f"NOT CONVERGED: {format_count(unconverged, 'fit')}, named in fits.csv and included in "
            "every figure. A longer --warmup or more --draws, in a new directory, may help.",
            style="bold red",
        )
    if len(failures):
        print_line(
            f"FAILED, and left out of the figures: {format_count(len(failures), 'fit')} "
            f"({join_truncated(failures.unique())}). The same command tries again.",
            style="bold red",
        )
