"""Run the command line on elections whose answer is known, and print a Markdown table.

    python benchmarks/accuracy.py [--seed N] [--command PATH] [RUN ...]

The elections are read from the directory that MRPEI_DATA names, by default ../shared/data.
"""

import argparse
import filecmp
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

import mrpei
from elections import DATA_DIRECTORY, MISSING_DATA_MESSAGE, read_labeled_csv

TRANSITIONS_COMMAND = "transitions before.csv after.csv"
UK_FLOWS_COMMAND = "transitions previous.csv results.csv"
SPLIT_TICKETS = ("nz2002", "nz2008", "nz2014", "nz2017", "scotland2007")
OTHER_KINDS = ("carolina", "pima_senate", "pima_sheriff", "england")
RUNS = {
    **{
        x: (f"split_ticket/{x}", TRANSITIONS_COMMAND)
        for x in (*SPLIT_TICKETS, "nz2017_all_parties")
    },
    **{
        f"{x}+alone": (f"split_ticket/{x}", f"{TRANSITIONS_COMMAND} --no-pooling")
        for x in SPLIT_TICKETS
    },
    **{
        f"{x}+{name}": (f"split_ticket/{x}", f"{TRANSITIONS_COMMAND} --survey {file}")
        for name, file in (("survey", "survey.csv"), ("biased", "survey_biased.csv"))
        for x in SPLIT_TICKETS[:4]
    },
    "nz2017+paper": ("split_ticket/nz2017", f"{TRANSITIONS_COMMAND} --model paper"),
    "nz2017+paper+survey": (
        "split_ticket/nz2017",
        f"{TRANSITIONS_COMMAND} --model paper --survey survey.csv",
    ),
    **{x: (f"other_kinds/{x}", TRANSITIONS_COMMAND) for x in OTHER_KINDS},
    "simulated_city": ("simulated_city", TRANSITIONS_COMMAND),
    "simulated_city+poll": ("simulated_city", f"{TRANSITIONS_COMMAND} --poll poll.csv"),
    "simulated_city+paper": ("simulated_city", f"{TRANSITIONS_COMMAND} --model paper"),
    "simulated_city+paper+poll": (
        "simulated_city",
        f"{TRANSITIONS_COMMAND} --model paper --poll poll.csv",
    ),
    "uk2019+flows": ("uk2019", f"{UK_FLOWS_COMMAND} --survey survey.csv --frame frame.csv"),
    "berlin": ("berlin", "transitions 2021.csv 2023.csv"),
}


def score_flows(output_directory: Path, election_directory: Path) -> tuple[str, str]:
    """Return the misallocated votes, and the coverage of large cells: by area, and in total."""
    if not (election_directory / "truth.csv").exists():
        return "no truth is known", ""
    truth = read_labeled_csv(election_directory / "truth.csv").rename(columns={"votes": "true"})
    cells = (
        read_labeled_csv(output_directory / "flows.csv")
        .merge(truth, how="outer")
        .fillna({"true": 0, "votes": 0})
    )
    size = cells.groupby("area")["true"].transform("sum")
    residuals = cells["votes"] - cells["true"]
    margin_error = max(
        residuals.groupby([cells["area"], cells[x]]).sum().abs().max() for x in ("from", "to")
    )
    if margin_error > 2:  # a truth may be rounded
        sys.exit(f"The flows of {election_directory.name} miss a margin by {margin_error} votes.")
    misallocated = (residuals.abs() / 2 / size).groupby(cells["area"]).sum().mean()
    error, coverage = f"{misallocated:.2%}", f"{check_coverage(cells).mean():.0%}"
    if (election_directory / "peers.csv").exists():
        peers = read_labeled_csv(election_directory / "peers.csv").groupby("peer")["error"].mean()
        error += f" ({100 * misallocated / peers.min():.2f} × {peers.idxmin()})"
    if (output_directory / "flows_total.csv").exists():
        by_party = mrpei.Transitions.open(output_directory).parties.label_by_party(truth)
        sums = by_party.groupby(["from", "to"], as_index=False)["true"].sum()
        is_covered = check_coverage(
            read_labeled_csv(output_directory / "flows_total.csv").merge(sums)
        )
        coverage += f"; {is_covered.sum()} of {len(is_covered)} totals"
    return error, coverage


def check_coverage(cells: pd.DataFrame) -> pd.Series:
    """Return, for each cell with 1% of its area's votes, whether its interval covers the truth."""
    large = cells[cells["true"] >= cells.groupby("area")["true"].transform("sum") / 100]
    return large["true"].between(large["votes_low"], large["votes_high"])


def get_cpu_seconds() -> float:
    """Return the processor time of the commands that have finished."""
    return os.times().children_user + os.times().children_system


def main() -> None:
    """Time each run as a whole process, and score its output."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=list(RUNS), help=", ".join(RUNS))
    parser.add_argument("--seed", default="0")
    parser.add_argument("--command", default=Path(sys.executable).with_name("mrpei"))
    options = parser.parse_args()
    if not DATA_DIRECTORY.is_dir():
        print(f"Skipped: {MISSING_DATA_MESSAGE}")
        return
    print("| Run | Error | Coverage | Converged | CPU s |\n|---|---|---|---|---|")
    for name in options.runs:
        data_set, arguments = RUNS[name]
        with tempfile.TemporaryDirectory() as temporary_directory:
            output_directory = Path(temporary_directory, "out")
            argv = arguments.split()
            command = [options.command, *argv, "--seed", options.seed, "--out", output_directory]
            start = get_cpu_seconds()
            process = subprocess.run(
                command, cwd=DATA_DIRECTORY / data_set, stdout=subprocess.DEVNULL
            )
            seconds = get_cpu_seconds() - start
            if process.returncode not in (0, 3):
                sys.exit(f"{name} failed.")
            run = json.loads((output_directory / "run.json").read_bytes())
            error, coverage = score_flows(output_directory, DATA_DIRECTORY / data_set)
            if arguments.startswith(UK_FLOWS_COMMAND):
                refit_argv = [
                    *UK_FLOWS_COMMAND.split(),
                    "--prior",
                    output_directory / "prior.nc",
                    "--out",
                    output_directory / "again",
                ]
                command = [options.command, *refit_argv, "--seed", options.seed]
                subprocess.run(command, cwd=DATA_DIRECTORY / data_set, stdout=subprocess.DEVNULL)
                is_equal = filecmp.cmp(
                    output_directory / "flows.csv",
                    output_directory / "again" / "flows.csv",
                    shallow=False,
                )
                error += f"; its saved prior {'repeats' if is_equal else 'DOES NOT repeat'} it"
        converged = "yes" if run["convergence"]["converged"] else "no"
        print(f"| {name} | {error} | {coverage} | {converged} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
