"""The metrics that `cross_validate` reports beside the true ones, as a Markdown table.

    python benchmarks/cross_validation.py [--countries N] [--design NAME] [--seed N]

The true metrics are those of the same held-out estimates, against a simulated country's result.
"""

import argparse
from functools import partial

import pandas as pd

import mrpei
from mrpei.results.scoring import score_shares

DESIGNS = {
    "dense": mrpei.CountrySettings(areas=60, units=5, survey_size=12_000),
    "thin": mrpei.CountrySettings(areas=150, units=3, survey_size=2000),
}
FORMULAS = {
    "With `(1\\|area)`": "vote ~ (1|age) + education + (1|past_vote) + urban + (1|area)",
    "Without": "vote ~ (1|age) + education + (1|past_vote) + urban",
}
SAMPLING = mrpei.Sampling(chains=2, warmup=60, draws=120, max_extension=1)


def validate_country(settings: mrpei.CountrySettings, seed: int) -> pd.DataFrame:
    """Return the table of one country, with the true error and coverage of each row."""
    country = mrpei.simulate(settings, seed=seed)
    validation = mrpei.cross_validate(
        country.survey,
        country.frame,
        areas=country.areas,
        previous=country.before,
        formula=list(FORMULAS.values()),
        turnout_formula="voted ~ (1|age) + education + (1|past_vote)",
        folds=3,
        polling_error=0,  # the simulated survey has none
        anchor=False,
        sampling=SAMPLING,
        seed=seed,
        jobs=1,
        progress=False,
    )
    table = validation.table().set_index("method")
    for method, shares in validation.tabulate_shares().groupby("method"):
        truth = country.results[country.results["area"].isin(shares["area"])]
        score = score_shares(shares, truth).overall
        table.loc[method, ["true_error", "true_coverage"]] = score["error"], score["coverage"]
    table["true_coverage"] = table["true_coverage"].where(table["coverage"].notna())
    return table.rename({formula: name for name, formula in FORMULAS.items()})


def format_metric(rows: pd.DataFrame, name: str, scale: float, digits: int) -> str:
    """Format the true mean, the reported one ± its mean standard error, and the hits at 2 SE."""
    truth, value, se = (scale * rows[x] for x in (f"true_{name}", name, f"{name}_se"))
    if value.isna().all():
        return " | | "
    hit_count = (value - truth).abs().le(2 * se).sum()
    means = (f"{x.mean():.{digits}f}" for x in (truth, value, se))
    return "{} | {} ± {} | {}".format(*means, hit_count)


def main() -> None:
    """Print each method's means over countries, and how often the two formulas are separated."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--countries", type=int, default=10)
    parser.add_argument("--design", choices=DESIGNS, default="dense")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    work = partial(validate_country, DESIGNS[arguments.design])
    outcomes = mrpei.replicate(work, arguments.countries, seed=arguments.seed, jobs=1)
    for error in outcomes.failures.values():
        raise error
    tables = pd.concat(outcomes.results.values())
    header = "True error | Reported | Within 2 SE | True coverage | Reported | Within 2 SE"
    print(f"| Method | {header} | Reliable |\n{'|---' * 8}|")
    for method, rows in tables.groupby("method", sort=False):
        cells = format_metric(rows, "error", 1, 2), format_metric(rows, "coverage", 100, 0)
        print(f"| {method} | {' | '.join(cells)} | {rows['reliable'].sum()} |")
    rows = tables[tables.index == "Without"]
    count = rows["coverage_difference"].lt(-2 * rows["coverage_difference_se"]).sum()
    print(f"\nThe second formula's coverage is lower by 2 SE in {count} of {len(rows)} countries.")


if __name__ == "__main__":
    main()
