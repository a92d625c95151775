"""Run `mrpei mrp` on elections whose result is known, and print a Markdown table.

    python benchmarks/share_accuracy.py [--seed N] [--command PATH] [ELECTION ...]

Each election is run with every input that it has, and again with its national result as --known.
`--command` may be another release's.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from elections import DATA_DIRECTORY, MISSING_DATA_MESSAGE, read_labeled_csv
from mrpei.results.scoring import score_shares

# The elections with a previous result and a sample that is not self-selected.
SIX_ELECTIONS = (
    "uk2019",
    "canada2015",
    "spain2016",
    "australia2019",
    "us2020",
    "us2024",
)
ELECTIONS = (*SIX_ELECTIONS, "australia2019_optin", "us2016")
METRIC_FORMATS = {
    "error": "{:.2f}",
    "swing_error": "{:.2f}",
    "coverage": "{:.0%}",
    "interval_score": "{:.1f}",
    "winners_right": "{:.0f}",
    "cpu_seconds": "{:.0f}",
}


def get_input_paths(election: str) -> dict[str, Path]:
    """Return the path of each input of MRP that an election has, by argument."""
    directory = DATA_DIRECTORY / election
    directory = directory if directory.is_dir() else DATA_DIRECTORY / "mrp" / election
    paths = {x: directory / f"{x}.csv" for x in ("survey", "frame", "areas", "previous", "ballot")}
    return {name: path for name, path in paths.items() if path.exists()}


def read_truth(election: str) -> pd.DataFrame:
    """Return an election's votes by area and party."""
    return read_labeled_csv(get_input_paths(election)["survey"].with_name("results.csv"))


def score_uniform_swing(election: str, is_known: bool) -> float:
    """Return the error of one change for each party, wherever it stands.

    The change is to the national result if `is_known`, or else to the survey's weighted shares.
    """
    paths, truth = get_input_paths(election), read_truth(election)
    previous, survey = (read_labeled_csv(paths[x]) for x in ("previous", "survey"))
    earlier, later = (x.pivot_table("votes", "area", "party", "sum") for x in (previous, truth))
    weights = survey.get("weight", pd.Series(1, survey.index)).fillna(1)
    national = later.sum() if is_known else weights.groupby(survey["vote"]).sum()[later.columns]
    change = (national / national.sum()).sub(earlier.sum() / earlier.sum().sum(), fill_value=0)
    shares = earlier.div(earlier.sum(axis=1), axis=0).reindex_like(later).fillna(0)
    shares = (shares + change[later.columns]).clip(lower=0).where(later.notna())
    swing = shares.div(shares.sum(axis=1), axis=0).stack()
    table = pd.DataFrame(dict.fromkeys(("share", "share_low", "share_high"), swing))
    return score_shares(table.reset_index(), truth).overall["error"]


def run_election(election: str, is_known: bool, command: str, seed: str) -> dict[str, float]:
    """Run the command as a process, and return its metrics and the error of uniform swing."""
    paths, truth = get_input_paths(election), read_truth(election)
    with tempfile.TemporaryDirectory() as directory:
        output_directory = Path(directory, "out")
        if is_known:
            paths["known"] = Path(directory, "national.csv")
            truth.groupby("party")["votes"].sum().to_csv(paths["known"])
        argv = [command, "mrp", paths.pop("survey"), paths.pop("frame"), "--seed", seed]
        argv += [f"--{name}={path}" for name, path in paths.items()]
        start = sum(os.times()[2:4])
        process = subprocess.run([*argv, "--out", output_directory], stdout=subprocess.DEVNULL)
        if process.returncode not in (0, 3):
            sys.exit(f"{election} failed.")
        if process.returncode:
            print(f"{election} did not converge.", file=sys.stderr)
        shares = read_labeled_csv(output_directory / "shares.csv")
    metrics = score_shares(shares, truth).overall | {"cpu_seconds": sum(os.times()[2:4]) - start}
    if "previous" in paths:
        metrics["swing_error"] = score_uniform_swing(election, is_known)
    return metrics


def print_metrics(metrics: dict[tuple[bool, str], dict[str, float]]) -> None:
    """Print the rows without and with the national result, each with the mean of the six."""
    table = pd.DataFrame.from_dict(metrics, orient="index").filter(list(METRIC_FORMATS))
    print(f"| run | {' | '.join(table)} |\n{'|---' * (table.shape[1] + 1)}|")
    for is_known, group in table.groupby(level=0):
        rows = group.droplevel(0).astype(float)
        if set(SIX_ELECTIONS) <= set(rows.index):
            rows.loc["mean of six"] = rows.loc[list(SIX_ELECTIONS)].mean()
        for name, row in rows.iterrows():
            cells = ("" if pd.isna(x) else METRIC_FORMATS[key].format(x) for key, x in row.items())
            print(f"| {name}{'+known' if is_known else ''} | {' | '.join(cells)} |")


def main() -> None:
    """Score each election's two runs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("elections", nargs="*", default=ELECTIONS, help=", ".join(ELECTIONS))
    parser.add_argument("--seed", default="0")
    parser.add_argument("--command", default=Path(sys.executable).with_name("mrpei"))
    options = parser.parse_args()
    if not DATA_DIRECTORY.is_dir():
        print(f"Skipped: {MISSING_DATA_MESSAGE}")
        return
    runs = [(is_known, name) for is_known in (False, True) for name in options.elections]
    print_metrics({x: run_election(x[1], x[0], options.command, options.seed) for x in runs})


if __name__ == "__main__":
    main()
