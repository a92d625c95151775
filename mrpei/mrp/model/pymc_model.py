"""A choice model in plain PyMC: for users to extend, and for priors that the kernel lacks."""

from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from scipy.special import softmax

from mrpei.core.errors import InputError, format_labels
from mrpei.core.numerics.compiling import ensure_pytensor_cache
from mrpei.mrp.model.choice_model import ModelSpec
from mrpei.mrp.model.option_terms import PARTY_SLOPE
from mrpei.mrp.model.priors import Prior

ensure_pytensor_cache()

import pymc as pm  # noqa: E402
import pytensor.tensor as pt  # noqa: E402
from pytensor import shared, sparse  # noqa: E402
from pytensor.graph import ancestors  # noqa: E402


def list_recorded_variables(model: ModelSpec) -> list[str]:
    """Return the names of the variables whose draws a fit stores."""
    return ["effect", "spread", "option_spread", *model.survey_design[1].features]


def draw_prior(model: ModelSpec, draw_count: int, rng: np.random.Generator) -> dict[str, Any]:
    """Return one chain of draws from the prior of each recorded variable."""
    graph, names = build_pymc_model(model), list_recorded_variables(model)
    draws = pm.draw([graph[name] for name in names], draw_count, random_seed=rng)
    return {name: values[None] for name, values in zip(names, draws, strict=True)}


def build_pymc_model(model: ModelSpec) -> pm.Model:
    """Return the model, whose observed `choices` are the counts of `model.aggregated_data`."""
    model.require_priors()
    (design, counts), option_terms = model.aggregated_data, model.survey_design[1]
    coords = {**model.coords, "with_effects": model.options[: model.free_option_count]}
    with pm.Model(coords=coords) as graph:
        terms = (_add_term(model, block.term.name, block.size) for block in model.blocks)
        effects, sigmas, option_sigmas = zip(*terms, strict=True)
        is_estimated = np.concatenate([block.is_estimated for block in model.blocks])[:, None]
        effect = pt.concatenate(effects) * is_estimated
        effect = pm.Deterministic("effect", effect, dims=("level", "with_effects"))
        pm.Deterministic("spread", pt.stack(sigmas), dims="term")
        pm.Deterministic("option_spread", pt.stack(option_sigmas), dims=("term", "with_effects"))
        slopes = {
            x: _add_variable(x, model.priors[x], dims="option" if x == PARTY_SLOPE else None)
            for x in option_terms.features
        }
        padded_effect = effect @ np.eye(model.free_option_count, len(model.options))
        table = pt.concatenate([padded_effect, option_terms.compute_effects(slopes)])
        matrix = sparse.as_sparse_variable(csr_matrix(design.to_matrix()))
        # Weighted counts are not integers, which pm.Multinomial requires.
        pm.CustomDist(
            "choices",
            sparse.structured_dot(matrix, table),
            logp=lambda value, utility: (value * pt.special.log_softmax(utility, axis=-1)).sum(-1),
            random=lambda utility, rng, size: _draw_choice_counts(utility, counts.sum(axis=1), rng),
            signature="(n)->(n)",
            observed=counts,
        )
    return graph


def _draw_choice_counts(utility: Any, sizes: Any, rng: np.random.Generator) -> Any:
    trials = np.maximum(sizes.round(), 1).astype(int)
    return rng.multinomial(trials, softmax(utility, axis=-1)) * (sizes / trials)[:, None]


def _add_term(model: ModelSpec, name: str, size: int) -> tuple[Any, Any, Any]:
    """Return a term's effects, its sigma, and each option's sigma."""
    prior, option_count, name = model.priors[name], model.free_option_count, name.replace("/", "∕")
    shape = size, option_count
    if prior.sigma_prior is None:
        sigmas = pt.as_tensor(np.ones(option_count) * prior.args.get("sigma", 1.0))
        return _add_variable(f"{name}_effect", prior, shape=shape), sigmas.mean(), sigmas
    sigma = _add_variable(f"{name}_sigma", prior.sigma_prior, shape=())
    sigmas = sigma * np.ones(option_count)
    if deviation := model.party_deviation:
        sigmas *= pt.exp(pm.ZeroSumNormal(f"{name}_deviation", deviation, shape=option_count))
    return pm.Normal(f"{name}_offset", shape=shape) * sigmas, sigma, sigmas


def _add_variable(name: str, prior: Prior, **options: Any) -> Any:
    try:
        distribution = getattr(pm, prior.name)
        variable = distribution(name, **prior.args, **options)
        # PyMC accepts any keyword, so find the arguments that are in the distribution's graph.
        arguments = {key: shared(np.asarray(x, float)) for key, x in prior.args.items()}
        graph_inputs = set(ancestors([distribution.dist(**arguments)]))
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"PyMC can't make the prior {prior} of {name!r}: {error}") from error
    if unused := [key for key, argument in arguments.items() if argument not in graph_inputs]:
        raise InputError(
            f"In the prior {prior} of {name!r}, {format_labels(unused)} has no effect. Give one "
            f"parametrization of pymc.{prior.name}, and no other argument."
        )
    return variable
