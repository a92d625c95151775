"""Draw the true result of an election."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from reading.cases import VOCABULARY, Case


@dataclass(frozen=True)
class Election:
    """The true counts of one contest.

    Attributes
    ----------
    units
        A row for each unit, with ``region``, ``area``, ``area_number``, ``unit`` and ``unit_name``.
    parties, candidates
        The labels of each choice. Two independents have the same party.
    votes
        By unit, choice and mode of voting. NaN where the choice is not on the ballot.
    invalid
        By unit, kind of invalid ballot and mode of voting.
    """

    units: pd.DataFrame
    parties: list[str]
    candidates: list[str]
    votes: np.ndarray
    invalid: np.ndarray
    electorate: np.ndarray


def draw_election(case: Case, office_index: int = 0) -> Election:
    """Draw a contest. Those of one case have the same units, choices and electorate."""
    units, parties = _draw_units(case), _draw_parties(case)
    unit_count, party_count = len(units), len(parties)
    size_rng = np.random.default_rng([case.seed, 0])
    electorate = np.ceil(case["unit_size"] * size_rng.lognormal(0, 0.45, unit_count)).astype(int)

    rng = np.random.default_rng([case.seed, 1 + office_index])
    voters = rng.binomial(electorate, rng.beta(26, 14, unit_count))
    invalid = rng.binomial(voters[:, None] // 2, rng.uniform(0.002, 0.04, 2))
    support = rng.dirichlet(np.full(party_count, 1.5)) * 0.8 ** np.arange(party_count)
    support = support * rng.lognormal(0, 0.35, (unit_count, party_count))
    is_standing = np.ones(support.shape, bool)
    if case["absent_parties"]:
        area_index = pd.factorize(units["area"])[0]
        is_standing[:, 2:] = (rng.random((unit_count, party_count - 2)) < 0.6)[area_index]
    support *= is_standing
    votes = rng.multinomial(voters - invalid.sum(axis=1), support / support.sum(1, keepdims=True))
    _plant_coincidence(case, votes, invalid, electorate, is_standing)

    mode_count = len(case.choose_term("modes"))
    mode_shares = rng.dirichlet([12, 5, 0.5][:mode_count])
    votes, invalid = (rng.multinomial(x, mode_shares).astype(float) for x in (votes, invalid))
    if case["values"] == "prorated":
        votes = (votes * rng.uniform(0.5, 1, (unit_count, 1, 1))).round(2)
    votes[~is_standing] = np.nan
    return Election(units, parties, draw_candidates(case, party_count), votes, invalid, electorate)


def draw_candidates(case: Case, candidate_count: int, area: str = "") -> list[str]:
    """Draw the distinct names of the candidates of `area`, or of all areas."""
    rng = case.create_rng(f"candidates {area}")
    return [
        f"{rng.choice(VOCABULARY['given_names'])} {stem}{rng.choice(['son', 'man', 'er'])}"
        for stem in rng.sample(VOCABULARY["place_stems"], candidate_count)
    ]


def _draw_parties(case: Case) -> list[str]:
    rng = case.create_rng("parties")
    parties = rng.sample(case.get_term("parties"), rng.randint(*case["party_count"]))
    if case["awkward_parties"]:
        for name in rng.sample(VOCABULARY["awkward_parties"], rng.randint(1, 2)):
            parties[rng.randrange(len(parties))] = name
    if case["choice_labels"] == "both, two independents" and case["shape"] != "wide":
        parties = parties[:18] + [case.choose_term("independent")] * 2
    return parties


def _draw_units(case: Case) -> pd.DataFrame:
    rng = case.create_rng("units")
    unit_count = rng.randint(*case["unit_count"])
    parts = VOCABULARY["place_stems"], VOCABULARY["place_infixes"], case.get_term("place_suffixes")
    names = sorted({"".join(x) for x in product(*parts)})
    rng.shuffle(names)
    names += [f"{name} {suffix}" for suffix in ("II", "III") for name in names]
    region_names, area_names, names = names[:10], names[10:50], names[50 : 50 + unit_count]
    if case["awkward_place"]:
        names[rng.randrange(unit_count)] = rng.choice(VOCABULARY["awkward_places"])

    if case["levels"] == "area":
        area_index, area_names = np.arange(unit_count), names
    else:
        area_count = rng.randint(2, max(2, min(40, unit_count // 4)))
        weights = [rng.lognormvariate(0, 0.6) for _ in range(area_count)]
        area_index = np.sort(rng.choices(range(area_count), weights, k=unit_count))
    units = pd.DataFrame({"area": np.array(area_names)[area_index], "unit_name": names})
    units["region"] = np.array(region_names)[area_index // 4 % 10]
    first_number = rng.choice([1, 101, 48_001])
    units["area_number"] = first_number + area_index * (case["levels"] != "unit")
    numbers = np.arange(unit_count) + rng.choice([1, 1, 101, 10_101])
    match case["unit_labels"]:
        case "code":
            template = rng.choice(["P{:02}", "{:04}", "01-{:03}", "{}A"])
            units["unit"] = [template.format(number) for number in numbers]
        case "name":
            units["unit"] = names
        case "number in area" if case["levels"] != "unit":
            units["unit"] = units.groupby("area").cumcount() + 1
        case _:
            units["unit"] = numbers
    return units


def _plant_coincidence(
    case: Case,
    votes: np.ndarray,
    invalid: np.ndarray,
    electorate: np.ndarray,
    is_standing: np.ndarray,
) -> None:
    """Change one unit in place, so that it resembles a total or a copy, or has no votes."""
    if len(votes) < 3:
        return
    index = case.create_rng("coincidence").randrange(2, len(votes))
    match case["coincidence"]:
        case "sum of units" | "equal units" as kind:
            # Chance makes the parties' votes agree only where they are few.
            sources = slice(index - (2 if kind == "sum of units" else 1), index)
            votes[sources, :3] %= 7
            votes[sources, 3:] = 0
            votes[index] = votes[sources].sum(axis=0) * is_standing[index]
            electorate[index] = max(electorate[index], votes[index].sum() + invalid[index].sum())
        case "tie":
            votes[index, :2] = votes[index, :2].min()
        case "empty unit":
            votes[index], invalid[index] = 0, 0
