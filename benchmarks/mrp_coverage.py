"""How often MRP's 90% intervals cover the truth of simulated countries, as a Markdown table.

    python benchmarks/mrp_coverage.py [--countries N] [--seed N]

The countries are those of `mrpei.simulate`, whose people don't follow the fitted model. Half of
the areas have no respondents, and the frame is a census without past votes.
"""

import argparse

import numpy as np
import pandas as pd

import mrpei

SETTINGS = mrpei.CountrySettings(areas=60, units=20, survey_size=8000)


def add_response_bias(survey: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Resample a survey, with a response propensity that varies by party and area."""
    vote, parties = pd.factorize(survey["vote"])
    area, areas = pd.factorize(survey["area"])
    sd = 0.04 * np.sqrt(SETTINGS.parties)  # 2 points, as the setting counts them
    log_propensity = rng.normal(0, sd, len(parties)) + rng.normal(0, sd, (len(areas), len(parties)))
    propensity = np.exp(log_propensity[area, vote])
    return survey[rng.random(len(survey)) < propensity / propensity.max()]


def measure_coverage(seed: int) -> pd.DataFrame:
    """Fit one country three ways, and return the coverage of the intervals."""
    country, rng = mrpei.simulate(SETTINGS, seed=seed), np.random.default_rng(seed)
    sampled = country.areas["area"][: SETTINGS.areas // 2]
    survey = country.survey[country.survey["area"].isin(sampled)]
    census = country.frame.groupby(["area", "age", "education", "sex"], as_index=False)["n"].sum()
    shared_options = {
        "areas": country.areas,
        "previous": country.before,
        "jobs": 1,
        "progress": False,
    }
    runs = {
        "Fair survey, `--polling-error 0 --no-anchor`": (
            survey,
            {"polling_error": 0, "anchor": False},
        ),
        "Fair survey, defaults": (survey, {}),
        "Survey with a polling error of 2 points, defaults": (add_response_bias(survey, rng), {}),
    }
    tables = []
    for name, (respondents, options) in runs.items():
        shares = mrpei.estimate_shares(respondents, census, **shared_options, **options, seed=seed)
        table = shares.table().merge(country.results)
        truth = table["votes"] / table.groupby("area")["votes"].transform("sum")
        is_covered = truth.between(table["share_low"], table["share_high"])
        coverage = is_covered.groupby(table["area"].isin(sampled)).mean()
        tables.append([name, coverage[True], coverage[False], shares.convergence.converged])
    return pd.DataFrame(tables, columns=["run", "sampled", "unsampled", "converged"])


def main() -> None:
    """Print the mean coverage over countries, with its standard error."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--countries", type=int, default=24)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    outcomes = mrpei.replicate(measure_coverage, arguments.countries, seed=arguments.seed)
    for error in outcomes.failures.values():
        raise error
    print("| Run | Sampled areas | Unsampled areas | Converged |\n|---|---|---|---|")
    for name, scores in pd.concat(outcomes.results).groupby("run", sort=False):
        cells = (
            f"{scores[x].mean():.0%} ± {100 * scores[x].sem():.0f}"
            for x in ("sampled", "unsampled")
        )
        print(f"| {name} | {' | '.join(cells)} | {scores['converged'].sum()} of {len(scores)} |")


if __name__ == "__main__":
    main()
