"""The neighbourhood model's constants for each kind of table, and the variants to average.

`benchmarks/transition_priors.py` measures the error of choosing them without each country in turn.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mrpei.data.elections import TableKind, TransitionData
from mrpei.data.labels import NOT_PARTIES
from mrpei.ei.neighbourhood.settings import NeighbourhoodModel

# Log odds per unit of each predictor, fitted to 234 national election studies by
# `benchmarks/switching_prior.py`. The coefficient of a pair is the setting `loyalty`.
SWITCHING_COEFFICIENTS = {
    "pair_size": -0.69,
    "pair_change": -0.99,
    "pair_party_count": 0.57,
    "nonvoter_pair": -0.93,
    "remainder_pair": 0.29,
    "remainder_change": -1.54,
    "between_parties": -0.28,
    "between_large_parties": -0.4,
    "loser_to_gainer": 0.39,
    "nonvoter_to_gainer": -0.37,
    "gainer_to_nonvoter": 0.44,
}
PROXIMITY_COEFFICIENTS = {"same_bloc": 0.66, "order_distance": -1.94}
# A finalist keeps about 97%. Non-voters, and those who were asked to support one, are less certain.
_RUN_OFF_COEFFICIENTS = {"nonvoter_pair": -1.0, "remainder_pair": -1.0, "secondary_pair": -2.0}

# Chosen on the official cross-tables of New Zealand and Scotland.
_SPLIT_TICKET = {
    "loyalty": 2.3,
    "loyalty_doubt": 0.5,
    "party_doubt": 0.5,
    "affinity_doubt": 0.7,
    "stranger_doubt": 1.3,
    "proximity_weight": 0.0,
    "size_weight": 0.5,
    "cell_spread": 0.28,
    "remainder_spread": 0.25,
    "neighbourhood": 0.85,
    "neighbourhood_doubt": 0.12,
    "neighbourhood_spread": 0.08,
    "leaning_spread": 0.65,
    "common_distortion": 0.15,
    "pair_distortion": 0.2,
    "log_dispersion": -6.5,
    "dispersion_spread": 1.0,
    "log_shock": -5.3,
    "shock_spread": 0.7,
    "most_units": 400,
}
# Chosen on 24 pairs of elections. Here the returns can't tell λ from loyalty, and misfit would
# decide between them. So λ is nearly fixed, and `common_distortion` has the doubt about it.
_TWO_ELECTIONS = {
    "loyalty": 2.55,  # above the regression's 2.43, since the doubts make the mean table less loyal
    "loyalty_doubt": 0.55,
    "party_doubt": 0.35,
    "affinity_doubt": 0.5,
    "stranger_doubt": 0.6,
    "proximity_weight": 0.85,
    "size_weight": 1.0,
    "cell_spread": 0.2,
    "remainder_spread": 0.5,
    "neighbourhood": 0.95,
    "neighbourhood_doubt": 0.04,
    "neighbourhood_spread": 0.04,
    "leaning_spread": 0.4,
    "common_distortion": 0.55,
    "pair_distortion": 0.45,
    "log_dispersion": -8.0,
    "dispersion_spread": 1.5,
    "log_shock": -7.0,
    "shock_spread": 1.5,
    "most_units": 60,
}
# Large units have real shocks, and too little counting noise for its misfit to move λ. These
# replace the values above gradually, between the two sizes.
_LARGE_UNIT_SETTINGS = {"log_shock": -4.3, "neighbourhood_doubt": 0.25}
_LARGE_UNIT_SIZES = (3000, 30_000)
# Chosen on two run-offs and three sets of ranked ballots.
_RUN_OFF = _TWO_ELECTIONS | {
    "loyalty": 3.6,
    "loyalty_doubt": 0.3,
    "affinity_doubt": 0.8,
    "stranger_doubt": 1.0,
    "proximity_weight": 1.0,
    "neighbourhood": 0.6,
    "neighbourhood_doubt": 0.12,
    "common_distortion": 0.4,
    "pair_distortion": 0.25,
}
# Chosen on seven exact tables. Whatever else differs between units is confounded with their
# composition, so a slope across any number of them is no more certain than one across 20.
_GROUPS = _SPLIT_TICKET | {
    "stranger_doubt": 0.2,
    "size_weight": 1.0,
    "cell_spread": 0.2,
    "neighbourhood": 0.0,
    "leaning_spread": 0.15,
    "pair_distortion": 0.05,
    "log_shock": -4.3,
    "most_units": 20,
}
# Groups that live apart differ more. This is added to `stranger_doubt`, times their segregation.
_SEGREGATION_WEIGHT = 2.0
# Aggregation bias grows with the size of the units. The distortions above are for this size.
_REFERENCE_UNIT_SIZE, _DISTORTION_EXPONENT = 1000, 0.05

# Units with less noise than real ones would otherwise be fitted with a very high loyalty.
_LOW_NOISE_SETTINGS: dict[str, Any] = {
    "log_dispersion": -8.0,
    "dispersion_spread": 3.0,
    "log_shock": -10.0,
    "shock_spread": 2.5,
}
_NO_EFFECT_SETTINGS: dict[str, Any] = dict.fromkeys(
    ("neighbourhood", "neighbourhood_doubt", "neighbourhood_spread", "leaning_spread"), 0.0
)
# Returns without such effects are unlike those that the narrow priors and limits were chosen on.
# Groups keep theirs, since their main variant has next to no such effects either.
_UNCONFOUNDED_MINIMA = {
    name: _SPLIT_TICKET[name]
    for name in ("party_doubt", "affinity_doubt", "stranger_doubt", "cell_spread", "most_units")
}


def get_coefficients(kind: TableKind) -> Mapping[str, float]:
    """Return the fixed coefficients of the prior's mean, by the name of their predictor."""
    if kind.name == "run-off":
        return _RUN_OFF_COEFFICIENTS | PROXIMITY_COEFFICIENTS
    is_two_elections = kind.name == "parties" and not kind.same_voters
    return (SWITCHING_COEFFICIENTS if is_two_elections else {}) | PROXIMITY_COEFFICIENTS


def fill_defaults(model: NeighbourhoodModel, data: TransitionData) -> NeighbourhoodModel:
    """Return `model` with a value for each setting that it leaves to the kind of table."""
    parties = _SPLIT_TICKET if data.kind.same_voters else _TWO_ELECTIONS
    kinds = {"parties": parties, "run-off": _RUN_OFF, "groups": _GROUPS}
    defaults: dict[str, Any] = dict(kinds[data.kind.name])
    before = data.elections.before.fillna(0)
    sizes = before.sum(axis=1).to_numpy()
    unit_size = np.exp(np.average(np.log(sizes.clip(1)), weights=sizes))
    for name in ("common_distortion", "pair_distortion"):
        defaults[name] *= float(unit_size / _REFERENCE_UNIT_SIZE) ** _DISTORTION_EXPONENT
    if kinds[data.kind.name] is _TWO_ELECTIONS:
        for name, value in _LARGE_UNIT_SETTINGS.items():
            levels = defaults[name], value
            defaults[name] = float(np.interp(np.log(unit_size), np.log(_LARGE_UNIT_SIZES), levels))
    if data.kind.name == "groups":
        counts = before.drop(columns=list(NOT_PARTIES), errors="ignore").to_numpy()
        defaults["stranger_doubt"] += _SEGREGATION_WEIGHT * _compute_segregation(counts)
    return replace(model, **{x: y for x, y in defaults.items() if getattr(model, x) is None})


def _compute_segregation(counts: np.ndarray) -> float:
    """Return the root of the share of the groups' variance that lies between units (eta)."""
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    sizes, shares = counts.sum(axis=1), counts.sum(axis=0) / counts.sum()
    between = np.average((counts / sizes[:, None] - shares) ** 2, axis=0, weights=sizes)
    return float(np.sqrt(between.sum() / max(shares @ (1 - shares), 1e-9)))


def build_variants(
    model: NeighbourhoodModel, data: TransitionData
) -> dict[str, NeighbourhoodModel]:
    """Return the model with its defaults filled in, and the alternatives to average it with."""
    main = fill_defaults(model, data)
    variants = {"main": main}
    if (main.shock_spread or 0) < _TWO_ELECTIONS["shock_spread"]:  # else it allows low noise itself
        variants["low_noise"] = replace(main, **_LOW_NOISE_SETTINGS)
    if model.neighbourhood is None:
        wider: dict[str, Any] = {
            name: max(minimum, getattr(main, name))
            for name, minimum in _UNCONFOUNDED_MINIMA.items()
            if getattr(model, name) is None and data.kind.name != "groups"
        }
        variants["no_effect"] = replace(main, **_LOW_NOISE_SETTINGS, **_NO_EFFECT_SETTINGS, **wider)
    return variants
