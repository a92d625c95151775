"""Surveys of any size from a multilevel multinomial logit, with a frame and the true shares."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

DEMOGRAPHICS = {
    "age": [f"{low}-{low + 5}" for low in range(18, 84, 6)],
    "education": ["None", "School", "College", "Degree"],
    "sex": ["Female", "Male"],
}


def write_country(directory: Path, respondents: int, parties: int, areas: int, seed: int) -> Path:
    """Write a survey, a frame with past votes, the areas, and each area's true result.

    The effect of education varies by area. The frame has 88 × (parties + 1) cells in each.
    """
    rng = np.random.default_rng(seed)
    names = [f"Party {chr(65 + k)}" for k in range(parties)]
    area_table = pd.DataFrame({"area": [f"Area {k:04}" for k in range(areas)]})
    region, urban = rng.integers(0, 11, areas), rng.normal(size=areas).round(3)
    area_table = area_table.assign(region=[f"Region {chr(65 + k)}" for k in region], urban=urban)
    levels = {"area": area_table["area"], **DEMOGRAPHICS, "past_vote": [*names, "Did not vote"]}
    cells = pd.MultiIndex.from_product(list(levels.values()), names=list(levels))
    area, age, education, sex, past = np.indices(cells.levshape).reshape(len(levels), -1)

    def draw_effects(sd: float, *shape: int) -> np.ndarray:
        return rng.normal(0, sd, (*shape, parties))

    intercepts = -0.4 * np.arange(parties)
    past_shares = np.column_stack(
        [softmax(intercepts + draw_effects(0.5, areas), axis=1), np.full(areas, 0.4)]
    )
    people = rng.poisson(600 * past_shares[area, past] * rng.gamma(8, 1 / 8, len(cells))) + 1
    area_effects = (
        draw_effects(0.2, 11)[region]
        + urban[:, None] * draw_effects(0.2)
        + draw_effects(0.25, areas)
    )
    utility = (
        intercepts
        + (area_effects[:, None] + draw_effects(0.15, areas, 4) + draw_effects(0.3, 4))[
            area, education
        ]
        + draw_effects(0.12, 11).cumsum(axis=0)[age]
        + draw_effects(0.1, 2)[sex]
        + (draw_effects(0.4, parties + 1) + 2.2 * np.eye(parties + 1, parties))[past]
    )
    vote_probability = softmax(utility, axis=1)
    turnout = expit(0.8 + 0.1 * age - 2 * (past == parties) + rng.normal(0, 0.2, areas)[area])

    frame = cells.to_frame(index=False)
    sample_index = rng.choice(len(cells), respondents, p=people * turnout / (people @ turnout))
    vote = (vote_probability[sample_index].cumsum(axis=1) < rng.random((respondents, 1))).sum(
        axis=1
    )
    turnout_index = rng.choice(len(cells), respondents // 5, p=people / people.sum())
    votes = pd.DataFrame(
        vote_probability * (people * turnout)[:, None], columns=pd.Index(names, name="party")
    )
    tables = {
        "survey": frame.iloc[sample_index].assign(vote=np.array(names)[vote]),
        "turnout_survey": frame.iloc[turnout_index].assign(
            voted=rng.binomial(1, turnout[turnout_index])
        ),
        "frame": frame.assign(n=people),
        "areas": area_table,
        "results": votes.groupby(frame["area"]).sum().stack().rename("votes").reset_index(),
    }
    directory.mkdir()
    for name, table in tables.items():
        table.to_csv(directory / f"{name}.csv", index=False)
    return directory
