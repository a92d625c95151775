"""Choose the constants of anchoring by leaving one election out, and print a Markdown table.

    python benchmarks/anchor_constants.py

Each of the six elections is fitted once, with short chains. Its draws are then anchored with each
combination of `GRID`, without and with the national result. An election's row is for the
combination that has the lowest product of the mean errors and interval scores of the other five.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

import mrpei
from elections import DATA_DIRECTORY, MISSING_DATA_MESSAGE
from mrpei.api.share_inputs import PoststratificationOptions, ShareInputs, prepare_shares
from mrpei.core.intervals import DEFAULT_CI_PROB, summarize_draws
from mrpei.data.geography import CalibrationTargets
from mrpei.io.files.option_usage import track_options
from mrpei.mrp.frames.composition import add_composition
from mrpei.mrp.frames.extension import split_frame
from mrpei.mrp.poststratify.adjustments import adjust_counter
from mrpei.mrp.poststratify.anchoring import anchor_draws, fit_anchor, get_previous_result
from mrpei.mrp.poststratify.settings import ANCHOR_SETTINGS, AnchorSettings
from mrpei.results.scoring import score_shares
from share_accuracy import SIX_ELECTIONS, get_input_paths, print_metrics, read_truth

GRID = {
    "base_error": (1.75, 2.25),
    "undecided_error": (0.0, 0.15),
    "local_error_ratio": (1.25, 1.75),
    "area_change": (4.0, 5.0),
    "area_change_per_swing": (0.4, 0.8),
    "size_exponent": (0.3, 0.45),
}
SAMPLING = mrpei.Sampling(chains=2, warmup=100, draws=150, max_extension=1)


@track_options()
def fit_election(election: str) -> Callable[[AnchorSettings, bool], dict[str, float]]:
    """Return a function that scores the election's draws, anchored with the given settings."""
    inputs, options = ShareInputs(**get_input_paths(election)), PoststratificationOptions()
    models, spec = prepare_shares(inputs, options, SAMPLING.chains * SAMPLING.draws, split_frame)
    models[0] = add_composition(models[0], spec.frame)
    fits = (mrpei.fit_model(x, SAMPLING, jobs=1, progress=False) for x in models)
    adjusted = adjust_counter(next(fits), next(fits, None), spec)
    (votes,) = adjusted.counter.count_votes([adjusted.counter.area_index])
    areas, parties, truth = list(spec.seats.by_area.index), models[0].options, read_truth(election)
    previous = get_previous_result(models[0].metadata.geography, areas, parties)
    national = truth.groupby("party")["votes"].sum().reindex(parties).to_numpy(float)
    targets = CalibrationTargets(election, np.zeros(len(areas), int), national[None])
    labels = pd.MultiIndex.from_product([areas, parties], names=["area", "party"]).to_frame(False)

    def score_settings(settings: AnchorSettings, is_known: bool) -> dict[str, float]:
        draws, known = votes.copy(), targets if is_known else None
        points = adjusted.discrepancy.compute_polling_error(True, settings)
        anchor = fit_anchor(draws.mean(axis=(0, 1)), *previous, points, known, settings)
        anchor_draws(draws, anchor, points, known, seed=0)
        draws /= draws.sum(axis=-1, keepdims=True)
        table = labels.assign(**summarize_draws("share", draws, DEFAULT_CI_PROB))
        return score_shares(table, truth).overall

    return score_settings


def main() -> None:
    """Print the left-out metrics, and the combination that is best without each election."""
    if not DATA_DIRECTORY.is_dir():
        print(f"Skipped: {MISSING_DATA_MESSAGE}")
        return
    combinations = [dict(zip(GRID, x, strict=True)) for x in itertools.product(*GRID.values())]
    metrics = {}
    for election in SIX_ELECTIONS:
        score_settings = fit_election(election)
        for (index, values), is_known in itertools.product(enumerate(combinations), (False, True)):
            settings = replace(ANCHOR_SETTINGS, **values)
            metrics[index, is_known, election] = score_settings(settings, is_known)
    table = pd.DataFrame.from_dict(metrics, orient="index")[["error", "interval_score"]]

    def select_best(elections: set[str]) -> int:
        means = table[table.index.isin(elections, level=2)].groupby(level=[0, 1]).mean()
        return means.prod(axis=1).groupby(level=0).prod().idxmin()

    best = {x: select_best(set(SIX_ELECTIONS) - {x}) for x in SIX_ELECTIONS}
    runs = itertools.product((False, True), SIX_ELECTIONS)
    print_metrics({run: metrics[best[run[1]], *run] for run in runs})
    print(f"\nOn all six: {combinations[select_best(set(SIX_ELECTIONS))]}")
    for election, index in best.items():
        print(f"Without {election}: {combinations[index]}")


if __name__ == "__main__":
    main()
