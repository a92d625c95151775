"""The uncertainty that an extended frame adds to the shares, as a Markdown table.

    python benchmarks/frame_extension.py [--countries N] [--seed N]

A simulated census is extended by past vote, and one fit is poststratified on it and on the true
frame. The difference is the extension's whole error: sampling noise and misspecification.
"""

import argparse

import numpy as np
import pandas as pd

import mrpei

SETTINGS = mrpei.CountrySettings(areas=30, units=10, survey_size=4000)
FORMULA = "vote ~ (1|age) + education + sex + (1|past_vote) + (1|area)"
SAMPLING = mrpei.Sampling(chains=2, warmup=100, draws=150, max_extension=1)


def measure_extension(seed: int) -> pd.DataFrame:
    """Return the mean squared difference and posterior variance of each level's shares."""
    country = mrpei.simulate(SETTINGS, seed=seed)
    census = country.frame.groupby(["area", "age", "education", "sex"], as_index=False)["n"].sum()
    frame = mrpei.add_past_vote(census, country.survey, country.before)
    options = {"sampling": SAMPLING, "seed": seed, "jobs": 1, "progress": False}
    vote = mrpei.fit_vote(FORMULA, country.survey, **options)
    turnout = mrpei.fit_turnout("voted ~ (1|age) + (1|past_vote)", country.survey, **options)
    exact, extended = (
        mrpei.poststratify(vote, x, turnout=turnout, by="age", polling_error=0, jobs=1)
        for x in (country.frame, frame)
    )
    rows = {}
    for level, get_table in {
        "Nation": mrpei.Shares.totals,
        "Areas": lambda x: x.table("area"),
        "Age groups": lambda x: x.table("age"),
    }.items():
        tables = [get_table(x) for x in (exact, extended)]
        sds = [(x["share_high"] - x["share_low"]) / 3.29 for x in tables]
        differences = tables[1]["share"] - tables[0]["share"]
        rows[level] = [np.mean(x**2) for x in (differences, *sds)]
    return pd.DataFrame(rows, ["error", "exact", "extended"]).T


def main() -> None:
    """Print root mean squares over countries, in points."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--countries", type=int, default=6)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    outcomes = mrpei.replicate(measure_extension, arguments.countries, seed=arguments.seed, jobs=1)
    for error in outcomes.failures.values():
        raise error
    table = 100 * np.sqrt(pd.concat(outcomes.results.values()).groupby(level=0, sort=False).mean())
    print(
        "| Shares of | Error of the extension | SD, true frame | SD needed | SD, extended frame |"
    )
    print("|---" * 5 + "|")
    for level, error, exact, extended in table.itertuples():
        values = error, exact, np.hypot(error, exact), extended
        print(f"| {level} | {' | '.join(f'{x:.2f}' for x in values)} |")


if __name__ == "__main__":
    main()
